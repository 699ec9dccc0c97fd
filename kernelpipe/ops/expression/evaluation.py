"""An expression's float64 values, and how far from them a right float32 kernel may be.

Each step adds its function's own rounding to the change that its operands' errors can cause. That change is
found by trying both ends of each operand's range, so it holds for jumps as it does for slopes.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.ops.dtypes import FLOATS, TYPES, numpy_type
from kernelpipe.ops.expression.functions import CASTS
from kernelpipe.ops.expression.lowering import FLOAT, lowered, primitive
from kernelpipe.ops.expression.tree import CONSTANT, INPUT, Expression

ULP = 2 * TYPES[FLOAT].roundoff
# From here a value rounds to infinity.
OVERFLOW = {"float32": 2.0**128 - 2.0**103, "float16": 65520.0, "bfloat16": 2.0**128 - 2.0**119}


class Bounded(NamedTuple):
    """An infinite error means that rounding decides the value, as in a comparison of nearly equal sums."""

    values: np.ndarray
    errors: np.ndarray = np.zeros(())


def evaluate(expression: Expression, inputs: Mapping[str, Any], dtype: str | None = None) -> Bounded:
    """`inputs` are arrays or Bounded. The errors leave out the rounding to a float `dtype`."""
    given = {name: _input(inputs[name]) for name in expression.names}
    dtypes = tuple(FLOAT if x.values.dtype.kind == "f" else x.values.dtype.name for x in given.values())
    found: list[Bounded] = []
    with np.errstate(all="ignore"):
        for step, kind in lowered(expression, dtypes, dtype):
            args = [found[at] for at in step.args]
            if step.fn == INPUT:
                found.append(given[step.word])
            elif step.fn == CONSTANT:
                found.append(_input(np.array(step.number, kind)))
            elif step.fn in CASTS:
                rounds = kind == FLOAT and args[0].values.dtype.kind in "iu"
                found.append(_applied(functools.partial(_cast, step.fn), args, 0, rounds))
            else:
                row = primitive(step.fn)
                found.append(_applied(row.numpy, args, row.ulps * (kind == FLOAT), floor=row.floor))
        return _overflowed(found[-1], dtype) if dtype in OVERFLOW else found[-1]


def _input(given: Any) -> Bounded:
    values, errors = given if isinstance(given, Bounded) else Bounded(np.asarray(given))
    return Bounded(values.astype(np.float64, copy=False) if values.dtype.name in FLOATS else values, errors)


def _cast(dtype: str, x: np.ndarray) -> np.ndarray:
    if dtype in FLOATS:
        narrow = x.astype(np.float32).astype(numpy_type(dtype)) if dtype != FLOAT else x
        return narrow.astype(np.float64, copy=False)
    if x.dtype.kind == "f" and dtype != "bool":  # it saturates in 64 bits, and NaN becomes 0
        wide = np.iinfo("uint64" if dtype == "uint64" else "int64")
        inside = np.where(x < wide.max, np.maximum(x, wide.min), 0).astype(wide.dtype)
        x = np.where(x >= wide.max, wide.dtype.type(wide.max), inside)
    return x.astype(dtype)


def _applied(
    fn: Callable[..., Any], args: Sequence[Bounded], ulps: float, rounds: bool = False, floor: float = 0
) -> Bounded:
    operands = [arg.values for arg in args]
    values, errors = np.asarray(fn(*operands)), np.zeros(())
    for at, (x, error) in enumerate(args):
        if not error.any():
            continue
        if x.dtype.kind != "f":
            errors = errors + error
            continue
        ends = (fn(*operands[:at], end, *operands[at + 1 :]) for end in (x - error, x + error))
        change = np.maximum(*(_distance(values, end) for end in ends))
        # An operand that may be anything may be NaN.
        errors = errors + (change if fn is np.where else np.where(error < np.inf, change, np.inf))
    if rounds:
        errors = errors + np.abs(values - values.astype(np.float32))
    if not ulps:
        return Bounded(values, errors)
    size = np.maximum(np.abs(values), floor) if floor else np.abs(values)
    own = np.where((size > 0) & (size < np.inf), ulps * ULP * size + TYPES[FLOAT].tiny, 0)
    return _overflowed(Bounded(values, errors + own), FLOAT)


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind != "f":
        return np.where(a == b, 0, np.inf)
    apart = np.abs(a - b)
    if not (odd := np.isnan(apart)).any():
        return apart
    return np.where(odd, np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf), apart)


def _overflowed(x: Bounded, dtype: str) -> Bounded:
    size, limit = np.abs(x.values), OVERFLOW[dtype]
    if not (may := size + x.errors >= limit).any():
        return x
    must = size - x.errors >= limit
    errors = np.where(must, 0, np.where(may, np.inf, x.errors))
    return Bounded(np.where(must, np.copysign(np.inf, x.values), x.values), errors)
