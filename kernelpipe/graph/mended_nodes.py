"""Constant nodes that ONNX's reference evaluator gets wrong, refuses or loops over, in 1.23 or 1.24.

Each takes that evaluator, the node's attributes and its inputs, with None for one that is omitted.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Results = list[np.ndarray]


def _gather_nd(own: Any, attributes: Any, x: Any, at: Any) -> Results:
    return own(x, at) if attributes.get("batch_dims") else [x[*np.moveaxis(at, -1, 0)]]


def _gather_elements(_: Any, attributes: Any, x: Any, at: Any) -> Results:
    places = [*np.indices(at.shape, sparse=True)]
    places[attributes.get("axis", 0)] = at
    return [x[*places]]


def _slice(own: Any, _: Any, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Results:
    """A start before the first element is the first, even backwards."""
    sizes = np.take(x.shape, range(len(starts)) if axes is None else axes)
    return own(x, np.maximum(starts, -sizes).astype(starts.dtype), ends, axes, steps)


def _pad(own: Any, _: Any, x: Any, pads: Any, value: Any = None, axes: Any = None) -> Results:
    """Negative pads crop."""
    [x], kept = own(x, np.maximum(pads, 0), value, axes), [slice(None)] * x.ndim
    for axis, before, after in zip(
        range(x.ndim) if axes is None else axes, *pads.reshape(2, -1), strict=True
    ):
        kept[axis] = slice(max(-before, 0), x.shape[axis] + min(after, 0))
    return [x[*kept]]


def _layer_norm(own: Any, _: Any, *arrays: Any) -> Results:
    """Squares overflow in float16."""
    y, *statistics = own(*(a.astype("f4") if a is not None and a.itemsize < 4 else a for a in arrays))
    return [y.astype(arrays[0].dtype), *statistics]


def _lp_norm(_: Any, attributes: Any, x: Any) -> Results:
    norms = np.linalg.norm(x.astype("f8"), attributes.get("p", 2), attributes.get("axis", -1), keepdims=True)
    return [(x.astype("f8") / np.where(norms == 0, 1, norms)).astype(x.dtype)]


MENDED: dict[str, Callable[..., Results]] = {
    "CumSum": lambda own, _, x, axis: own(x, axis.reshape(())),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "Mean": lambda own, _, *arrays: own(*np.broadcast_arrays(*arrays)),
    "Pad": _pad,
    "Slice": _slice,
    "Softsign": lambda _, __, x: [x / (1 + np.abs(x))],
}
