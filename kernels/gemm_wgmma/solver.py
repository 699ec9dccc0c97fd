"""GEMM on Hopper's wgmma, fed by its copy engine."""

from .tensor_cores import points
from .wgmma import NAMES, TYPES, WgmmaSolver


class GemmWgmma(WgmmaSolver):
    op = "gemm"
    guesses = points(
        NAMES,
        TYPES,
        (128, 256, 4, 2, 16, 256),
        (64, 64, 12, 1, 8, 256),
        (128, 128, 6, 2, 8, 256),
        (64, 128, 8, 2, 8, 256),
        (64, 32, 16, 1, 8, 256),
        (128, 192, 5, 1, 8, 256),
        (256, 128, 4, 2, 8, 1),
        (128, 64, 8, 1, 8, 256),
        (128, 256, 3, 4, 8, 1),
        (64, 64, 6, 1, 8, 1),
        (128, 256, 4, 1, 8, 1),
        (64, 256, 5, 2, 8, 256),
    )
