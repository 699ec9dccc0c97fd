"""What solvers of format 1 rely on: the ops' fields, and the structs that their kernels are launched with.

A stored library brings its own kernels and planning, but takes these from the installed package. A change
here would make it compute wrong results in silence, so nothing here may change. A kernel that needs more
takes a further argument. tests/test_released.py holds the package to the plans that 0.1.0 made.
"""

import dataclasses
import functools
from typing import Any

from kernelpipe.ops.problem import Problem
from kernelpipe.ops.views import Axis, divisor

# Released solvers say `features = TensorOp.optional`, so a name added here would be claimed by them.
CONV_OPTIONAL = ("residual",)
TENSOR_OP_OPTIONAL = (
    *("a_strides", "b_strides", "c_strides", "a_offset", "b_offset", "c_offset"),
    *("in_place", "squash", "relu"),
)
_WINDOW = (
    *("n", "c", "h", "w", "r", "s", "stride_h", "stride_w", "dilation_h", "dilation_w"),
    *("pad_top", "pad_bottom", "pad_left", "pad_right"),
)
# Besides `dtype`, which every op has.
FIELDS = {
    "gemm": ("tf32", "m", "n", "k", "batch", "trans_a", "trans_b", "alpha", "beta"),
    "conv": ("tf32", *_WINDOW, "k", "groups", "bias", "relu", "layout", *CONV_OPTIONAL),
    "pool": ("fn", *_WINDOW, "ceil", "count_pad"),
    "softmax": ("n", "c", "h", "w"),
    "lrn": ("n", "c", "h", "w", "size", "alpha", "beta", "base"),
    "tensor_op": ("fn", "shape", "b_shape", "alpha0", "alpha1", "beta", *TENSOR_OP_OPTIONAL),
}
# The values of `fn`, in the order of the numbers by which kernels know them.
FUNCTIONS = {"pool": ("max", "avg"), "tensor_op": ("add", "mul", "min", "max")}
MOST_AXES = 5


def watched_fields(kind: type[Problem]) -> set[str]:
    """Return an op's fields that are `optional` or newer than format 1."""
    # A user's op inherits new fields too, from Problem or from the built-in op that it extends.
    base = next((each for each in kind.__mro__ if getattr(each, "op", None) in FIELDS), Problem)
    released = {"dtype", *FIELDS.get(getattr(base, "op", ""), ())}
    return {field.name for field in dataclasses.fields(base)} - released | {*kind.optional}


@functools.lru_cache(4096)  # a search asks for every variant that it considers
def features_needed(problem: Problem) -> frozenset[str]:
    """Return what a solver's `features` must name for it to be offered this problem.

    That is each watched field that is away from its default, and a newer `fn`.
    """
    spec = problem.spec()
    needed = spec.keys() & watched_fields(type(problem))
    if problem.op in FUNCTIONS and spec["fn"] not in FUNCTIONS[problem.op]:
        needed.add(spec["fn"])
    return frozenset(needed)


def conv_shape(p: Any) -> tuple[int, ...]:
    """Return the `ConvShape` of `conv_shape.h`."""
    return (
        *(p.n, p.c, p.h, p.w, p.k, p.r, p.s, p.out_h, p.out_w),
        *(p.stride_h, p.stride_w, p.dilation_h, p.dilation_w, p.pad_top, p.pad_left),
        *(p.groups, int(p.bias), int(p.relu), int(p.residual)),
    )


def pool_shape(p: Any) -> tuple[int, ...]:
    """Return the `PoolShape` of `pool.h`."""
    return (
        *(p.n, p.c),
        *(p.h, p.r, p.stride_h, p.dilation_h, p.pad_top, p.pad_bottom, p.out_h),
        *(p.w, p.s, p.stride_w, p.dilation_w, p.pad_left, p.pad_right, p.out_w),
        *(FUNCTIONS["pool"].index(p.fn), int(p.count_pad)),
    )


def tensor_op_arguments(p: Any) -> tuple[Any, ...]:
    """Return the `TENSOR_OP_ARGUMENTS` of `tensor_op.h`."""
    walk = [FUNCTIONS["tensor_op"].index(p.fn), int(p.relu), *p.rows, len(p.axes)]
    walk += [p.view(name).offset for name in "abc"]
    for axis in [*p.axes, *[Axis(1, 0, 0, 0)] * (MOST_AXES - len(p.axes))]:
        walk += [*axis, *divisor(axis.size)]
    return p.a_buffer, "b", "c", tuple(walk), p.alpha0, p.alpha1, p.beta
