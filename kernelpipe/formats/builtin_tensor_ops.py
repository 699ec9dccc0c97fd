"""A problem for each of the twelve kernels of MIOpen's OpTensor, at two sizes."""

from collections.abc import Iterator

from kernelpipe.errors import InputError
from kernelpipe.formats.common import Item
from kernelpipe.ops import TensorOp
from kernelpipe.ops.views import packed_strides

# By rank. A large tensor is 256 MiB in float32.
_SHAPES = {
    "small": [(1024,), (64, 32), (20, 16, 8), (16, 20, 16, 8), (32, 16, 8, 4, 4)],
    "large": [(2**26,), (8192, 8192), (256, 512, 512), (64, 256, 64, 64), (32, 64, 32, 32, 32)],
}
_SQUASHED = {"small": (1, 64, 256), "large": (1, 4096, 16384)}
# The function, a 1 for each axis that b keeps, and whether a and c have gaps between their planes.
_PATTERNS = {
    "OpTensorFwdBias": ("add", (0, 1, 0, 0), False),
    "OpTensorFwdBiasGeneric": ("add", (0, 1, 0, 0), True),
    "Op4dTensorLite": ("add", (1, 1, 1, 1), False),
    "OpTensorLeadingOnes": ("mul", (1, 1, 0, 0), False),
    "OpTensorLeadingOnesGeneric": ("mul", (1, 1, 0, 0), True),
    "Op5dTensorGeneric": ("mul", (0, 1, 1, 0, 0), False),
    "Op4dTensorGeneric": ("mul", (0, 1, 1, 0), False),
    "Op3dTensorGeneric": ("max", (0, 1, 0), False),
    "Op2dTensorGeneric": ("min", (1, 0), False),
    "Op1dTensorGeneric": ("mul", (1,), False),
}


def patterns(size: str) -> dict[str, TensorOp]:
    """Return the `small` or the `large` problems, by the name of the kernel that MIOpen would take."""
    found = {}
    for name, (fn, kept, gaps) in _PATTERNS.items():
        shape = _SHAPES[size][len(kept) - 1]
        b_shape = tuple(extent if keep else 1 for extent, keep in zip(shape, kept, strict=True))
        strides = packed_strides([*shape[:2], shape[2] + 2, shape[3]]) if gaps else ()
        found[name] = TensorOp(fn=fn, shape=shape, b_shape=b_shape, a_strides=strides, c_strides=strides)
    rows, width = _SHAPES[size][1]
    found["Op2dTensorLite"] = TensorOp(fn="add", shape=(1, rows, width), b_shape=(1, 1, width))
    tall = _SQUASHED[size]
    found["Op2dTensorSquash"] = TensorOp(fn="add", shape=(1, 1, tall[2]), b_shape=tall, squash=True)
    return found


def _items(batch: int, *sizes: str) -> Iterator[Item]:
    if batch != 1:
        raise InputError("the tensor operations have no batch size. Leave batch out.")
    return (Item(problem, f"{name}:{size}") for size in sizes for name, problem in patterns(size).items())


def tensor_ops(n: int) -> Iterator[Item]:
    return _items(n, "small", "large")


def tensor_ops_small(n: int) -> Iterator[Item]:
    return _items(n, "small")
