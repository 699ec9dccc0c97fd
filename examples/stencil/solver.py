"""A new op and its solver: one step of heat diffusion on a grid, with the five-point stencil."""

from dataclasses import dataclass

import numpy as np

from kernelpipe import Launch, Problem, Solver, Tensor


@dataclass(frozen=True, kw_only=True)
class Stencil(Problem):
    op = "stencil"
    size_fields = ("h", "w")

    h: int
    w: int
    rate: float = 0.125

    def tensors(self):
        return {"x": Tensor((self.h, self.w)), "y": Tensor((self.h, self.w), "out")}

    @property
    def flops(self):
        return 7 * self.h * self.w

    def reference(self, inputs):
        x = inputs["x"]
        padded = np.pad(x, 1, mode="edge")
        around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        return x + self.rate * (around - 4 * x)


class Columns(Solver):
    op = "stencil"
    space = {"GROUP": [16, 64, 256], "ROWS": [1, 2, 4, 8]}

    def allows(self, params, device):
        return params["GROUP"] <= device.max_work_group_size

    def launches(self, params, problem):
        group, rows = params["GROUP"], params["ROWS"]
        grid = (-(-problem.w // group) * group, -(-problem.h // rows))
        return [Launch("stencil", grid, (group, 1), args=("x", "y", problem.h, problem.w, problem.rate))]
