"""A small GEMM in one short launch, on the tensor cores of any NVIDIA card from Ampere on."""

from kernelpipe import Gemm

from .small_products import SmallProductSolver, Strided


class GemmSmallMma(SmallProductSolver):
    op = "gemm"
    features = ("epilogue", *Gemm.placement)

    def operands(self, problem: Gemm) -> dict[str, Strided]:
        (a, b), (a_m, a_k, b_k, b_n) = map(problem.matrices, "ab"), problem.strides
        return {"a": Strided(a.offset, a.stride, a_m, a_k), "b": Strided(b.offset, b.stride, b_n, b_k)}
