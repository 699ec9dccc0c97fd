"""GEMV, and GEMM with few rows or few columns."""

from kernelpipe import Gemm

from .gemm_skinny import SkinnyGemm
from .sizes import STORAGE


class GemmSkinny(SkinnyGemm):
    op = "gemm"
    dtypes = tuple(STORAGE)
    features = ("epilogue", *Gemm.placement)
