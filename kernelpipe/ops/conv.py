"""2-D convolution: a cross-correlation with `k` filters of `r`×`s`, then bias, and ReLU or an epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelpipe.errors import InputError, suggest
from kernelpipe.ops import conv_cases
from kernelpipe.ops.dtypes import DTYPES
from kernelpipe.ops.epilogue import after_bias
from kernelpipe.ops.expression import parse
from kernelpipe.ops.format_1 import CONV_OPTIONAL, conv_shape
from kernelpipe.ops.problem import LARGEST_EXTENT, Arrays, Reader, Tensor, scaled, shrunk_size
from kernelpipe.ops.products import SumOfProducts

LAYOUTS = ("nchw", "nhwc")
DIRECTIONS = ("forward", "backward_data", "backward_weights")
_SHORTHANDS = {
    "stride": (("stride_h",), ("stride_w",)),
    "dilation": (("dilation_h",), ("dilation_w",)),
    "pad": (("pad_top", "pad_bottom"), ("pad_left", "pad_right")),
}


@dataclass(frozen=True, kw_only=True)
class Conv(SumOfProducts):
    """`x` is n×c×h×w, `w` is k×(c/groups)×r×s and `y` is n×k×out_h×out_w. `nhwc` puts channels last in all.

    A negative `pad_bottom` or `pad_right` crops the input. With `residual`, the old `y` is added before ReLU.
    A backward `direction` gives an instance of a class of conv_backward.py, which has other tensors.
    """

    op = "conv"
    form_fields = ("dtype", "layout", "tf32")
    batch_field = "n"
    aliases = tuple(_SHORTHANDS)
    optional = CONV_OPTIONAL

    n: int
    c: int
    h: int
    w: int
    k: int
    r: int
    s: int
    stride_h: int = 1
    stride_w: int = 1
    dilation_h: int = 1
    dilation_w: int = 1
    pad_top: int = 0
    pad_bottom: int = 0
    pad_left: int = 0
    pad_right: int = 0
    groups: int = 1
    bias: bool = False
    relu: bool = False
    layout: str = "nchw"
    residual: bool = False
    direction: str = "forward"

    def __new__(cls, *_: Any, **fields: Any) -> Any:
        from kernelpipe.ops.conv_backward import GRADIENTS

        return super().__new__(
            GRADIENTS.get(str(fields.get("direction")).lower(), cls) if cls is Conv else cls
        )

    @classmethod
    def expand(cls, fields: dict[str, Any]) -> dict[str, Any]:
        expanded: dict[str, Any] = {}
        for key, axes in _SHORTHANDS.items():
            if key in fields:
                pair = fields[key] if isinstance(fields[key], list | tuple) else [fields[key]] * 2
                if len(pair) != 2:
                    sides = ", ".join(name for names in axes for name in names)
                    raise InputError(f"{key} takes a number, or [height, width]. Or give {sides}.")
                expanded |= {name: value for names, value in zip(axes, pair, strict=True) for name in names}
        return expanded | {key: value for key, value in fields.items() if key not in _SHORTHANDS}

    def check(self) -> None:
        super().check()
        if self.epilogue:
            self._spell_epilogue()
        self.require_positive(*"nchwkrs", "stride_h", "stride_w", "dilation_h", "dilation_w", "groups")
        if self.layout not in LAYOUTS:
            raise InputError(f"'{self.layout}' is no layout. {suggest(self.layout, LAYOUTS)}")
        if self.direction not in DIRECTIONS and type(self) is Conv:
            raise InputError(f"'{self.direction}' is no direction. {suggest(self.direction, DIRECTIONS)}")
        if self.pad_top < 0 or self.pad_left < 0:
            raise InputError("pad is negative. Make it 0 or more.")
        if (
            max(self.pad_top + self.h + self.pad_bottom, self.pad_left + self.w + self.pad_right)
            > LARGEST_EXTENT
        ):
            raise InputError(f"the padded input is wider than the limit of {LARGEST_EXTENT}.")
        if self.c % self.groups or self.k % self.groups:
            raise InputError(
                f"{self.groups} groups do not divide {self.c} channels and {self.k} filters. "
                "Give c and k as totals over all groups."
            )
        if self.out_h < 1 or self.out_w < 1:
            dilated = f" at dilation {self.dilation_h}×{self.dilation_w}"
            raise InputError(
                f"a {self.r}×{self.s} filter{dilated if self.dilation_h * self.dilation_w > 1 else ''} does "
                f"not fit a {self.h}×{self.w} input with pad {self.pad_top}. Raise pad or shrink the filter."
            )

    def _spell_epilogue(self) -> None:
        """Move what `bias` and `relu` can say into them, so that a problem has one id."""
        expression, settle = parse(self.epilogue), self.__dict__.update
        if self.relu:
            raise InputError("relu and epilogue are both given. Write relu(...) in the epilogue.")
        if "bias" in expression.names:
            if not (rest := after_bias(expression)):
                raise InputError("conv takes its bias as `sum + bias`. Name another vector `shift`.")
            settle(bias=True, epilogue=str(rest))
        if self.epilogue in ("sum", "relu(sum)"):
            settle(relu=self.epilogue != "sum", epilogue="")

    @property
    def channel_steps(self) -> tuple[int, int]:
        return self.out_h * self.out_w if self.layout == "nchw" else 1, self.k

    @property
    def out_h(self) -> int:
        reach = (self.r - 1) * self.dilation_h + 1
        return (self.pad_top + self.h + self.pad_bottom - reach) // self.stride_h + 1

    @property
    def out_w(self) -> int:
        reach = (self.s - 1) * self.dilation_w + 1
        return (self.pad_left + self.w + self.pad_right - reach) // self.stride_w + 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The launch argument that kernels read as the `ConvShape` of `conv_shape.h`."""
        return conv_shape(self)

    def tensors(self) -> dict[str, Tensor]:
        tensors = {
            "x": Tensor(self._stored(self.n, self.c, self.h, self.w), "in", self.dtype),
            "w": Tensor(self._stored(self.k, self.c // self.groups, self.r, self.s), "in", self.dtype),
            "bias": Tensor((self.k,), "in" if self.bias else "zeros", self.dtype),
            "y": Tensor(
                self._stored(self.n, self.k, self.out_h, self.out_w),
                "inout" if self.residual else "out",
                self.dtype,
            ),
        }
        return self.with_extras(tensors)

    @property
    def extents(self) -> tuple[int, int, int, int]:
        pixels = self.n * self.out_h * self.out_w
        return self.groups, self.k // self.groups, pixels, self.c // self.groups * self.r * self.s

    @property
    def fewest_terms(self) -> int:
        return self.c // self.groups

    @property
    def flops(self) -> int:
        groups, filters, pixels, terms = self.extents
        return 2 * groups * filters * pixels * terms

    @property
    def mirrored(self) -> tuple[str, ...]:
        return ("w", *["bias"] * self.bias, *["y"] * self.residual) if self.relu else ()

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        x, w = inputs["x"], inputs["w"]
        bias = inputs["bias"] if self.bias else np.zeros(self.k)
        exact, magnitude = self._correlate(x, w, bias), self._correlate(np.abs(x), np.abs(w), np.abs(bias))
        if self.residual:
            exact, magnitude = exact + inputs["y"], magnitude + np.abs(inputs["y"])
        return self.after_epilogue(exact, magnitude, inputs)

    def reference_launch(self) -> tuple[str, int, tuple[Any, ...]] | None:
        groups, filters, pixels, _ = self.extents
        storage = DTYPES[self.dtype].code, int(self.layout == "nhwc")
        arguments = ("x", "w", "bias", "y", "expected", "magnitude", self.shape, *storage)
        return "conv_reference", groups * -(-filters // 8) * pixels, arguments

    def reference_at(self, read: Reader, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tensors, channels = self.tensors(), self.c // self.groups
        index = np.unravel_index(where[:, None], tensors["y"].shape)
        image, k, y, x = index if self.layout == "nchw" else (index[0], index[3], index[1], index[2])
        c, r, s = np.unravel_index(np.arange(channels * self.r * self.s), (channels, self.r, self.s))
        row = y * self.stride_h + r * self.dilation_h - self.pad_top
        column = x * self.stride_w + s * self.dilation_w - self.pad_left
        x_at = self._stored(image, k // (self.k // self.groups) * channels + c, row, column)
        terms = read("x", np.ravel_multi_index(x_at, tensors["x"].shape, mode="clip"))
        terms *= (row >= 0) & (row < self.h) & (column >= 0) & (column < self.w)
        terms *= read("w", np.ravel_multi_index(self._stored(k, c, r, s), tensors["w"].shape))
        bias = read("bias", k[:, 0]) if self.bias else 0.0
        old = read("y", where) if self.residual else 0.0
        return terms.sum(1) + bias + old, np.abs(terms).sum(1) + np.abs(bias) + np.abs(old)

    def suspects(self, inputs: Arrays) -> dict[str, np.ndarray]:
        changes = {"the bias is not added": {"bias": np.zeros(self.k)}} if self.bias else {}
        flipped = np.flip(inputs["w"], (2, 3) if self.layout == "nchw" else (1, 2))
        changes["the filters are flipped"] = {"w": flipped}
        return {cause: self.reference({**inputs, **change})[0] for cause, change in changes.items()}

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Any]:
        return conv_cases.forward(cls.op, tiles) + (conv_cases.backward(tiles) if cls.op == Conv.op else [])

    @classmethod
    def long_sums(cls, length: int) -> list[Self]:
        forward = [
            cls(n=1, c=length // r**2, h=r, w=r + more, k=2, r=r, s=r) for more in (1, 0) for r in (1, 3, 5)
        ]
        # A gradient for weights sums over the pixels.
        large = cls(n=1, c=2, h=length // 256 + 2, w=258, k=2, r=3, s=3, direction="backward_weights")
        return [*forward, large.replace(groups=2), large, large.replace(c=16, k=16)]

    @property
    def finite_inputs(self) -> tuple[str, ...]:
        # A weight over the padding may be skipped, or be multiplied by 0.
        return ("w",) if max(self.pad_top, self.pad_bottom, self.pad_left, self.pad_right) > 0 else ()

    def nearby(self, rng: np.random.Generator) -> Self:
        zoom = 2 ** rng.uniform(-1, 1) if self.out_h * self.out_w > 1 else 1.0
        h = max(round(self.h * zoom), self.h - (self.out_h - 1) * self.stride_h)
        w = max(round(self.w * zoom), self.w - (self.out_w - 1) * self.stride_w)
        groups = scaled(self.groups, rng) if self.groups > 4 else self.groups
        c, k = (size // self.groups for size in (self.c, self.k))
        if self.groups <= 4:
            c, k = scaled(c, rng) if c > 4 else c, scaled(k, rng)
        return self.replace(n=scaled(self.n, rng), h=h, w=w, groups=groups, c=c * groups, k=k * groups)

    def shrunk(self, limit: int) -> Self:
        # Dropping 8 outputs at a time keeps the planes as aligned or ragged as they were.
        h = self.h - max(0, self.out_h - limit // 4) // 8 * 8 * self.stride_h
        w = self.w - max(0, self.out_w - limit // 4) // 8 * 8 * self.stride_w
        groups = shrunk_size(self.groups, limit)
        c, k = (groups * shrunk_size(size // self.groups, limit) for size in (self.c, self.k))
        return self.replace(n=min(self.n, 2), h=max(h, 1), w=max(w, 1), groups=groups, c=c, k=k)

    def lopsided(self, limit: int) -> list[Self]:
        small = self.shrunk(limit)
        deep = small.replace(c=self.c // self.groups * small.groups)
        return [deep, *(small.replace(n=shrunk_size(self.n, most)) for most in (32, 64))]

    def _stored(self, outer: Any, channel: Any, row: Any, column: Any) -> tuple[Any, ...]:
        return (outer, channel, row, column) if self.layout == "nchw" else (outer, row, column, channel)

    def _correlate(self, x: np.ndarray, w: np.ndarray, bias: np.ndarray) -> np.ndarray:
        if self.layout == "nhwc":
            x, w = x.transpose(0, 3, 1, 2), w.transpose(0, 3, 1, 2)
        pads = (self.pad_top, max(self.pad_bottom, 0)), (self.pad_left, max(self.pad_right, 0))
        x = np.pad(x, ((0, 0), (0, 0), *pads))
        w = w.reshape(self.groups, self.k // self.groups, -1, self.r, self.s)
        y = np.zeros((self.n, self.groups, self.k // self.groups, self.out_h * self.out_w))
        for r, s in np.ndindex(self.r, self.s):
            taps = x[:, :, r * self.dilation_h :: self.stride_h, s * self.dilation_w :: self.stride_w]
            taps = taps[:, :, : self.out_h, : self.out_w].reshape(self.n, self.groups, -1, y.shape[-1])
            y += np.ascontiguousarray(w[..., r, s]) @ taps
        y = y.reshape(self.n, self.k, self.out_h, self.out_w) + bias[:, None, None]
        return y if self.layout == "nchw" else y.transpose(0, 2, 3, 1)
