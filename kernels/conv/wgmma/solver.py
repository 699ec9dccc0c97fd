"""Convolution on Hopper's wgmma. Its copy engine gathers the windows."""

from .data_gradients import data_gradients
from .tensor_cores import points
from .wgmma import NAMES, TYPES, WgmmaSolver


@data_gradients
class ConvWgmma(WgmmaSolver):
    op = "conv"
    guesses = points(
        NAMES,
        TYPES,
        (128, 128, 128, 5, 4, 1, 256),
        (128, 64, 128, 3, 2, 1, 256),
        (128, 192, 128, 5, 1, 8, 1),
        (64, 128, 128, 4, 1, 8, 256),
        (256, 64, 128, 5, 1, 8, 1),
        (128, 256, 128, 3, 4, 1, 1),
        (64, 64, 256, 6, 1, 8, 256),
        (192, 128, 128, 4, 2, 1, 1),
        (192, 64, 128, 6, 1, 8, 1),
        (64, 128, 128, 3, 4, 1, 1),
        (128, 128, 128, 6, 2, 8, 256),
        (128, 192, 128, 4, 4, 8, 1),
        (256, 64, 128, 4, 4, 8, 1),
        (64, 64, 128, 6, 1, 8, 256),
    )
