"""A new op: the sum of each row of a matrix."""

from dataclasses import dataclass

import numpy as np

from kernelpipe import Problem, Tensor


@dataclass(frozen=True, kw_only=True)
class RowSum(Problem):
    op = "row_sum"
    size_fields = ("rows", "columns")

    rows: int
    columns: int

    def tensors(self):
        return {"x": Tensor((self.rows, self.columns)), "sums": Tensor((self.rows,), "out")}

    @property
    def flops(self):
        return self.rows * self.columns

    def reference(self, inputs):
        # The roundoff of a long sum grows with its terms, not with the result, so their magnitudes come too.
        return inputs["x"].sum(axis=1), np.abs(inputs["x"]).sum(axis=1)
