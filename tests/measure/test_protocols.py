"""Measuring through real workers and a real store, without Snakemake."""

import dataclasses
import errno
import math
import shutil
from pathlib import Path

import pytest
from emulated import hopper
from project import SOLVERS

from kernelpipe import Conv, Gemm, InputError
from kernelpipe.baselines import load_baseline
from kernelpipe.measure import reference
from kernelpipe.measure.bench import Bench, Candidate
from kernelpipe.measure.builds import ensure_builds
from kernelpipe.measure.fixture import Fixture
from kernelpipe.measure.harness import harness_for
from kernelpipe.measure.protocols import final, screen
from kernelpipe.pipeline.config import Timing
from kernelpipe.results.store import Store
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import find_solver, load_solver
from kernelpipe.tuning.verdicts import judge

PROBLEM = Gemm(m=6, n=10, k=12)
FAULTS = {
    "before_start": ("out_of_bounds", "4 bytes before the start of 'c'"),
    "scratch_end": ("out_of_bounds", "past the end of 'notes'"),
    "scratch_read": ("ok", "NaN"),
    "once_by_scratch": ("ok", "right at first, but wrong when it was launched again"),
    "once_by_output": ("ok", "right at first, but wrong when it was launched again"),
    "refused": ("launch_error", "INVALID_WORK"),
    "raises": ("solver_error", "solver.py, line"),
}


@pytest.fixture(scope="module")
def bench(device, tmp_path_factory):
    store, timing = Store(tmp_path_factory.mktemp("store")), Timing(budget_s=0.01)
    with Bench(device, store, timing, [SOLVERS / "gemm_planted", SOLVERS / "conv_planted"]) as bench:
        yield bench


@pytest.fixture(scope="module")
def built(bench):
    gemm, conv = (load_solver(SOLVERS / f"{op}_planted", bench.device) for op in ("gemm", "conv"))
    variants = {fault: Variant(gemm, {"FAULT": fault}) for fault in ("none", "slow", *FAULTS)}
    variants |= {f"lost {lost}": Variant(conv, {"LOST": lost}) for lost in (0, 1)}
    builds = ensure_builds(list(variants.values()), bench.device, bench.store, 300, threads=2)
    return {name: Candidate.of(v, build) for (name, v), build in zip(variants.items(), builds, strict=True)}


def verdict(bench, candidate, problem=PROBLEM):
    return judge(screen(bench, candidate, problem, math.inf), 1.0)


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_named(bench, built, fault):
    record = screen(bench, built[fault], PROBLEM, math.inf, reuse=True)
    assert (record["status"], judge(record, 1.0)[0]) == (FAULTS[fault][0], "fail")
    assert FAULTS[fault][1] in judge(record, 1.0)[1]
    if record["status"] == "out_of_bounds":
        assert not bench._worker.usable


def test_relu_hides_no_error(bench, built):
    problems = [Conv(n=1, c=c, h=1, w=1, k=1, r=1, s=1, relu=True) for c in range(12, 20)]
    assert {verdict(bench, built["lost 0"], problem)[0] for problem in problems} == {"pass"}
    verdicts, reasons = zip(*(verdict(bench, built["lost 1"], problem) for problem in problems), strict=True)
    assert set(verdicts) == {"fail"}
    assert any("signs before its ReLU flipped" in reason for reason in reasons)


def test_in_place_output_is_restored_between_launches(bench, built):
    record = screen(bench, built["none"], PROBLEM.replace(beta=2.0), math.inf)
    assert judge(record, 1.0)[0] == "pass" and len(record["samples"]) > 1


def test_far_slower_variant_is_dropped_after_one_launch_but_still_checked(bench, built):
    record = screen(bench, built["slow"], Gemm(m=32, n=32, k=2), best=1e-6)
    assert judge(record, 1.0)[0] == "pass" and len(record["samples"]) == 1


def test_finalists_take_turns(bench, built, monkeypatch):
    turns, burst = [], bench.launch
    monkeypatch.setattr(bench, "launch", lambda who, *args: turns.append(who.id) or burst(who, *args))
    records = final(bench, [(built["none"], 1e-5), (built["slow"], 1e-2)], PROBLEM)
    assert sum(a != b for a, b in zip(turns, turns[1:], strict=False)) >= 4
    for record in records.values():
        assert len(record["samples"]) >= 3 and (record["low"] is None) == (len(record["samples"]) < 6)
    assert records[built["none"].id]["low"] <= records[built["none"].id]["high"]


@pytest.mark.parametrize("beside_baseline", [False, True])
def test_rivals_of_a_cpus_library_are_timed_by_its_clock(bench, built, monkeypatch, beside_baseline):
    if bench.device.kind != "cpu" or load_baseline("openblas").missing():
        pytest.skip("needs a CPU and OpenBLAS")
    clocks, launch = set(), bench.launch
    monkeypatch.setattr(bench, "launch", lambda *args: clocks.add(args[-1].args[-1]) or launch(*args))
    rivals = [
        (built["none"], 1e-5),
        *[(Candidate("openblas-gemm", 1, baseline="openblas"), 0)] * beside_baseline,
    ]
    records = final(bench, rivals, PROBLEM.replace(m=7))
    assert clocks == {beside_baseline} and all(record["samples"] for record in records.values())


def test_cold_cache_is_labelled_and_stored_apart(bench, built, monkeypatch):
    warm = screen(bench, built["none"], PROBLEM, math.inf)
    monkeypatch.setattr(bench, "timing", Timing(budget_s=0.01, cache="cold"))
    cold = screen(bench, built["none"], PROBLEM, math.inf)
    assert (warm["cache"], cold["cache"], judge(cold, 1.0)[0]) == ("warm", "cold", "pass")
    assert warm["keys"] != cold["keys"]


@pytest.mark.parametrize(
    ("problem", "size"),
    [
        (Gemm(m=50_000, n=50_000, k=1), "2,500,000,000 elements, too many for the solver's 32-bit"),
        (Gemm(m=1, n=1 << 15, k=1 << 15), "'b' needs 4.0 GiB, and the device's largest buffer is 1.0 GiB"),
        (Gemm(m=1, n=1 << 14, k=3 << 12), "running and checking it needs 1.5 GiB"),
    ],
)
def test_too_large_problem_is_refused_with_its_size_before_any_allocation(bench, built, problem, size):
    small = dataclasses.replace(bench.device, max_mem_alloc_size=1 << 30, global_mem_size=1 << 30)
    with Bench(small, bench.store, bench.timing, []) as other:
        said, reason = verdict(other, built["none"], problem)
        assert said == "unverified" and size in reason and other._worker is None


def test_full_disk_ends_the_job_and_spoils_no_entry(bench, built, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    problem, before = PROBLEM.replace(k=13), sorted(bench.store.unused([]))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", write_half)
        verdict(bench, built["none"], problem)
    assert sorted(bench.store.unused([])) == before
    assert verdict(bench, built["none"], problem)[0] == "pass"


def test_failure_beside_a_full_temporary_disk_is_not_blamed_on_the_variant(bench, built, monkeypatch):
    before, usage = sorted(bench.store.unused([])), shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    with pytest.raises(InputError, match="is full"):
        verdict(bench, built["refused"], PROBLEM.replace(k=14))
    assert sorted(bench.store.unused([])) == before


def test_job_refuses_another_driver_and_says_how_to_refresh(bench, built):
    other = Bench(dataclasses.replace(bench.device, driver="0.1"), bench.store, bench.timing, [])
    with other, pytest.raises(InputError, match=r"driver 0\.1.*--forcerun devices"):
        verdict(other, built["none"], PROBLEM.replace(k=15))


LARGE = [
    Gemm(m=13, n=21, k=34, batch=2, trans_a=True, alpha=-2.0, beta=0.5),
    Gemm(m=5, n=3, k=700, trans_b=True, dtype="float16"),
    Conv(n=2, c=6, h=9, w=8, k=22, r=3, s=2, groups=2, stride_h=2, dilation_w=2, pad_top=2, bias=True),
    Conv(n=2, c=5, h=6, w=7, k=9, r=3, s=3, pad_left=1, pad_bottom=-1, layout="nhwc", relu=True),
]


@pytest.mark.parametrize("problem", LARGE, ids=lambda problem: problem.id)
def test_reference_from_a_kernel_agrees_with_numpy_on_every_element(problem, queue, monkeypatch):
    monkeypatch.setattr(reference, "HOST_FLOPS", {True: 0, False: 0})
    fixture = Fixture(harness_for(queue), problem)
    inputs = {name: array.astype(float) for name, array in fixture.host_inputs().items()}
    exact = problem.reference(inputs)[0]
    output = (exact.clip(0) if problem.mirrored else exact).astype(problem.dtype, order="C")
    fixture.buffers[problem.output].write(output)
    evidence = fixture.check({})
    assert (evidence["reference"], evidence["wrong"]) == ("device", 0)
    output.flat[11] += 0.5
    fixture.buffers[problem.output].write(output)
    assert fixture.check({})["wrong"] == 1


def test_reference_kernel_that_float64_contradicts_verifies_nothing(queue, monkeypatch):
    monkeypatch.setattr(reference, "HOST_FLOPS", {True: 0, False: 0})
    launch = Gemm.reference_launch
    monkeypatch.setattr(Gemm, "reference_launch", lambda self: launch(self.replace(alpha=1.001)))
    evidence = Fixture(harness_for(queue), PROBLEM).check({})
    said, reason = judge({"status": "ok", "reference": None} | evidence, 1.0)
    assert said == "unverified" and "where float64 gives" in reason


@pytest.mark.parametrize("name", ["gemm_mma", "gemm_wgmma"])
def test_a_worker_imports_a_solver_before_a_plan_that_holds_its_records(bench, built, name):
    """The plan is for a card and the binary is another, so the worker gets as far as the kernel name."""
    solver = load_solver(find_solver(name), hopper(bench.device, 132))
    candidate = Candidate.of(Variant(solver, solver.guesses[0]), built["none"].build)
    record = screen(bench, candidate, Gemm(m=64, n=64, k=64, dtype="float16"), math.inf)
    assert record["status"] == "launch_error" and "INVALID_KERNEL_NAME" in record["log"]
