"""Convolution in float32 on Hopper's tensor cores, from bfloat16 parts or in TF32."""

from .data_gradients import data_gradients
from .parts import PartsSolver


@data_gradients
class ConvParts(PartsSolver):
    op = "conv"
