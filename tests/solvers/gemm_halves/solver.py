"""A GEMM with two launches and a scratch buffer, whose loads need aligned rows."""

from kernelpipe import Launch, Solver

from .sizes import round_up


class Halves(Solver):
    op = "gemm"
    space = {"GROUP": [4, 16]}

    def applies(self, params, problem):
        return problem.k % 4 == 0 and problem.batch == 1 and not (problem.trans_a or problem.trans_b)

    def scratch(self, params, problem):
        return {"parts": 8 * problem.m * problem.n}

    def options(self, params):
        return ["-DPARTS=2"]

    def launches(self, params, problem):
        p, group = problem, params["GROUP"]
        items = round_up(p.m * p.n, group)
        return [
            Launch("multiply", (items, 2), (group, 1), ("a", "b", "parts", (p.m, p.n, p.k))),
            Launch("add", (items,), (group,), ("parts", "c", p.m * p.n, p.alpha, p.beta)),
        ]
