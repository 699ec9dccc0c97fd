"""A small 1×1 convolution in NHWC in one short launch, on the tensor cores of NVIDIA's cards."""

from kernelpipe import Conv
from kernelpipe.solver import Params

from .products import is_pointwise
from .small_products import SmallProductSolver, Strided


class ConvSmallMma(SmallProductSolver):
    op = "conv"
    layouts = ("nhwc",)
    features = ("epilogue", "residual")

    def applies(self, params: Params, problem: Conv) -> bool:
        return is_pointwise(problem) and super().applies(params, problem)

    def operands(self, problem: Conv) -> dict[str, Strided]:
        return {"x": Strided(0, 0, problem.c, 1), "w": Strided(0, 0, problem.c, 1)}
