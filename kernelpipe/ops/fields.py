"""The values of an op's fields: their plain Python types, and their spelling in an id."""

import numbers
from typing import Any

import numpy as np

from kernelpipe.errors import InputError

LARGEST_EXTENT = 2**31 - 1
FLOAT32_MAX = float(np.finfo(np.float32).max)

# A field's type is text in a module with `from __future__ import annotations`.
_SPELT = {"bool": bool, "int": int, "float": float, "str": str, "tuple[int, ...]": tuple[int, ...]}


def id_word(key: str, value: Any) -> str:
    if key in ("op", "dtype"):
        return value
    if isinstance(value, bool):
        return key if value else f"no_{key}"
    if isinstance(value, tuple):
        return key + "x".join(map(str, value))
    return f"{key}_{value}" if isinstance(value, str) else f"{key}{value}"


def coerced(name: str, value: Any, kind: Any) -> Any:
    """Return the value as the field's plain Python type, so that equal problems have equal ids."""
    if type(value) is kind and (kind is bool or (kind is int and abs(value) <= LARGEST_EXTENT)):
        return value
    kind = _SPELT.get(kind, kind)
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if kind is bool:
        if not (isinstance(value, bool | np.bool_) or (number and value in (0, 1))):
            raise InputError(f"{name} is {value!r}, but must be true or false.")
        return bool(value)
    if kind is int:
        if not number or value % 1:
            raise InputError(f"{name} is {value!r}, but must be a whole number.")
        if abs(value) > LARGEST_EXTENT:
            raise InputError(f"{name} is {value}, above the limit of {LARGEST_EXTENT}.")
        return int(value)
    if kind is float:
        if not number or not abs(value) <= FLOAT32_MAX:
            raise InputError(f"{name} is {value!r}, but must be a finite number, such as 0.5.")
        return float(value) + 0.0
    if kind is str:
        if not isinstance(value, str):
            raise InputError(f"{name} is {value!r}, but must be a word.")
        return value.lower()
    if kind == tuple[int, ...]:
        if not isinstance(value, list | tuple):
            raise InputError(f"{name} is {value!r}, but must be a list of whole numbers.")
        return tuple(coerced(name, item, int) for item in value)
    return value
