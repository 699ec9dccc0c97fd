"""Steps of a network that need no op of their own, as tensor_ops whose `b` is one number."""

import math
from collections.abc import Sequence

from kernelpipe.ops.tensor_op import TensorOp
from kernelpipe.ops.views import Axis, merged, packed_strides


def bound(fn: str, shape: Sequence[int], dtype: str) -> TensorOp:
    """Return the `max` or `min` with a number. ReLU is the first, with 0."""
    return TensorOp(fn=fn, shape=(math.prod(shape),), b_shape=(1,), dtype=dtype)


def copy(
    shape: Sequence[int],
    source: Sequence[int],
    target: Sequence[int],
    dtype: str,
    offsets: Sequence[int] = (0, 0),
) -> TensorOp:
    """Return a copy from one set of strides to another: a product with 1, which changes no value."""
    axes = merged([*map(Axis, shape, source, [0] * len(shape), target)])
    sizes, a, _, c = zip(*axes[::-1], strict=True)
    where = {"a_strides": a, "c_strides": c, "a_offset": offsets[0], "c_offset": offsets[1]}
    return TensorOp(fn="mul", shape=sizes, b_shape=(1,) * len(sizes), dtype=dtype, **where)  # type: ignore[arg-type]


def pieces(shapes: Sequence[Sequence[int]], axis: int, dtype: str, split: bool = False) -> list[TensorOp]:
    """Return the copies that join tensors along an axis, or that split their whole into them."""
    whole = packed_strides([*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :]])
    found, start = [], 0
    for shape in shapes:
        own = packed_strides(shape)
        found.append(
            copy(shape, whole, own, dtype, (start, 0))
            if split
            else copy(shape, own, whole, dtype, (0, start))
        )
        start += shape[axis] * whole[axis]
    return found
