"""A plain GEMM with one planted fault to a variant. Hangs and wild writes are for CPU devices only."""

from kernelpipe import Launch, Solver

FAULTS = """
none slow syntax crash endless past_end before_start input unwritten one_percent last_k last_k_too
transposed ten_bits reads_c nothing once_by_scratch once_by_output edge refused raises scratch_end
scratch_read reads_past_end race
"""


class Planted(Solver):
    op = "gemm"
    space = {"FAULT": FAULTS.split()}

    def allows(self, params, device):
        return device.kind == "cpu"

    def scratch(self, params, problem):
        return {"notes": 4 * problem.tensors()["c"].size}

    def launches(self, params, problem):
        p, items = problem, -(-problem.tensors()["c"].size // 16) * 16
        if params["FAULT"] == "raises":
            return [1 / 0]
        group = 1 << 20 if params["FAULT"] == "refused" else 16
        args = ("a", "b", "c", "notes", *p.extents, *p.strides, p.alpha, p.beta)
        return [Launch("planted", (max(items, group),), (group,), args)]
