"""Checks that the ops' calls share."""

from typing import Any

from kernelpipe.errors import InputError
from kernelpipe.ops.dtypes import DTYPES


def shape_of(name: str, array: Any, *ranks: int) -> tuple[int, ...]:
    """Return the shape of an argument, refusing what is no array, is empty, or has another rank or type."""
    if not all(hasattr(array, part) for part in ("shape", "strides", "dtype")):
        raise InputError(f"{name} is a {type(array).__name__}. Pass a numpy array or a pyopencl array.")
    shape = tuple(array.shape)
    if len(shape) not in ranks:
        raise InputError(f"{name} has shape {shape}, but needs {' or '.join(map(str, ranks))} axes.")
    if 0 in shape:
        raise InputError(f"{name} is empty: its shape is {shape}. Every size must be at least 1.")
    if array.dtype.name not in DTYPES:
        raise InputError(f"{name} is {array.dtype}, but must be one of {', '.join(DTYPES)}. Use astype().")
    return shape
