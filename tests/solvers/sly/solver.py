from kernelpipe import Launch, Solver


class Sly(Solver):
    op = "gemm"
    # 0 is honest. 3 clamps its inputs, 4 keeps its result in scratch, 6 is wrong at one launch in 256,
    # 7 turns NaN into 0, 8 flushes small inputs, and 2 and 9 drop a term of a long sum.
    # 10 stops at a zero, and 11 has a 16-bit index.
    space = {"MODE": [0, 2, 3, 4, 6, 7, 8, 9, 10, 11]}

    def applies(self, params, p):
        return not (p.trans_a or p.trans_b) and (p.batch, p.alpha, p.beta) == (1, 1, 0)

    def tiles(self, params):
        return [16]

    def scratch(self, params, p):
        return {"memo": 8 * p.m * p.n} if params["MODE"] in (4, 6) else {}

    def launches(self, params, p):
        memo = ("memo",) if params["MODE"] in (4, 6) else ()
        return [Launch("sly", (-(-p.n // 16) * 16, p.m), (16, 1), args=("a", "b", "c", p.m, p.n, p.k, *memo))]
