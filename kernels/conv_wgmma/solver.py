"""Convolution on Hopper's wgmma. Its copy engine gathers the windows."""

from .tensor_cores import points
from .wgmma import NAMES, TYPES, WgmmaSolver


class ConvWgmma(WgmmaSolver):
    op = "conv"
    guesses = points(
        NAMES,
        TYPES,
        (128, 128, 6, 2, 8, 256),
        (128, 256, 4, 2, 8, 1),
        (256, 64, 5, 1, 8, 1),
        (64, 256, 5, 2, 8, 1),
        (128, 64, 4, 1, 8, 256),
        (64, 128, 4, 1, 8, 256),
        (256, 128, 4, 2, 8, 1),
        (128, 192, 5, 1, 8, 1),
        (64, 64, 6, 1, 8, 256),
        (128, 128, 3, 2, 8, 1),
    )
