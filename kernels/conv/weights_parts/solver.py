"""A weight gradient in float32 on Hopper's tensor cores, from bfloat16 parts or in TF32."""

from .parts import PartsSolver
from .weight_gradients import weight_gradients


@weight_gradients
class ConvWeightsParts(PartsSolver):
    pass
