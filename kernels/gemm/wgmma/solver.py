"""GEMM on Hopper's wgmma, fed by its copy engine."""

from kernelpipe import Gemm

from .tensor_cores import points
from .wgmma import NAMES, TYPES, WgmmaSolver


class GemmWgmma(WgmmaSolver):
    op = "gemm"
    features = ("epilogue", *Gemm.placement)
    guesses = points(
        NAMES,
        TYPES,
        (128, 256, 128, 4, 2, 8, 256),
        (64, 64, 256, 6, 1, 8, 256),
        (128, 128, 128, 6, 2, 8, 256),
        (128, 256, 128, 3, 4, 8, 1),
        (64, 128, 256, 4, 2, 8, 256),
        (64, 32, 512, 4, 1, 8, 256),
        (128, 192, 128, 4, 4, 8, 256),
        (192, 128, 128, 5, 1, 8, 256),
        (64, 256, 128, 5, 2, 8, 256),
        (128, 128, 128, 5, 4, 8, 1),
        (64, 32, 256, 8, 1, 8, 256),
        (64, 128, 128, 8, 2, 8, 1),
        (128, 64, 256, 4, 1, 8, 256),
    )
