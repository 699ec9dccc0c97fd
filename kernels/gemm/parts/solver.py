"""GEMM in float32 on Hopper's tensor cores, from bfloat16 parts or in TF32."""

from kernelpipe import Gemm

from .parts import PartsSolver


class GemmParts(PartsSolver):
    op = "gemm"
    features = ("epilogue", *Gemm.placement)
