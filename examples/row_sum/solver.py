"""A reduction in two launches: PARTS partial sums a row go to scratch, and are then added up."""

from kernelpipe import Launch, Solver

from .op import RowSum


class Tree(Solver):
    op = RowSum.op
    space = {"GROUP": [16, 64, 256], "PARTS": [1, 4, 16]}

    def allows(self, params, device):
        return params["GROUP"] <= device.max_work_group_size

    def tiles(self, params):
        return [params["GROUP"], params["GROUP"] * params["PARTS"]]

    def scratch(self, params, problem):
        return {"partial": 4 * problem.rows * params["PARTS"]} if params["PARTS"] > 1 else {}

    def launches(self, params, problem):
        group, parts = params["GROUP"], params["PARTS"]

        def add_up(source, target, columns, parts):
            return Launch("row_sum", (parts * group, problem.rows), (group, 1), (source, target, columns))

        if parts == 1:
            return [add_up("x", "sums", problem.columns, 1)]
        return [add_up("x", "partial", problem.columns, parts), add_up("partial", "sums", parts, 1)]
