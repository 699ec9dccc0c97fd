"""A convolution's gradients, which `Conv(direction=...)` gives. The fields describe the forward one."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.ops.conv import Conv
from kernelpipe.ops.dtypes import DTYPES
from kernelpipe.ops.format_1 import FIELDS
from kernelpipe.ops.problem import Arrays, Reader, Tensor

_TAKEN = {*FIELDS["conv"], "op", "dtype", "direction"} - {"relu", "residual"}


class Backward(Conv):
    """What both gradients share. `dy` has the shape of the forward convolution's `y`."""

    def check(self) -> None:
        super().check()
        for name in sorted(self.spec().keys() - _TAKEN):
            raise InputError(f"{name} is for a forward convolution, and direction is {self.direction}.")

    def replace(self, **changes: Any) -> Any:
        return Conv(**self.fields() | changes)

    @cached_property
    def forward(self) -> Conv:
        return self.replace(direction="forward")

    @property
    def flops(self) -> int:
        return self.forward.flops

    def reference_launch(self) -> tuple[str, int, tuple[Any, ...]] | None:
        if self.output_names[1:]:
            return None
        inputs = [name for name in self.tensors() if name != self.output]
        storage = DTYPES[self.dtype].code, int(self.layout == "nhwc")
        arguments = (*inputs, "expected", "magnitude", self.shape, *storage)
        return f"{self.direction}_reference", self.tensors()[self.output].size, arguments

    def _like(self, name: str, role: Any = "in") -> Tensor:
        return self.forward.tensors()[name]._replace(role=role)

    def _grouped(self, array: np.ndarray) -> np.ndarray:
        """Return an image tensor as n, groups, channels of a group, rows and columns."""
        array = array if self.layout == "nchw" else array.transpose(0, 3, 1, 2)
        return array.reshape(self.n, self.groups, -1, *array.shape[2:])

    def _in_layout(self, array: np.ndarray) -> np.ndarray:
        return array if self.layout == "nchw" else array.transpose(0, 2, 3, 1)

    def _padded(self) -> tuple[np.ndarray, np.ndarray]:
        """Return zeros for the padded, grouped input, and the view of them that is the input itself."""
        rows = self.pad_top + self.h + max(self.pad_bottom, 0)
        columns = self.pad_left + self.w + max(self.pad_right, 0)
        padded = np.zeros((self.n, self.groups, self.c // self.groups, rows, columns))
        return padded, padded[..., self.pad_top :, self.pad_left :][..., : self.h, : self.w]

    def _taps(self, padded: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
        """Yield each tap of the filter, with a view of the pixels that it meets."""
        for r, s in np.ndindex(self.r, self.s):
            met = padded[..., r * self.dilation_h :: self.stride_h, s * self.dilation_w :: self.stride_w]
            yield r, s, met[..., : self.out_h, : self.out_w]

    def _coordinates(self, where: np.ndarray) -> tuple[np.ndarray, ...]:
        index = np.unravel_index(where[:, None], self.tensors()[self.output].shape)
        return index if self.layout == "nchw" else (index[0], index[3], index[1], index[2])

    def _read(self, read: Reader, name: str, *index: Any) -> np.ndarray:
        return read(name, np.ravel_multi_index(self._stored(*index), self.tensors()[name].shape, mode="clip"))


class BackwardData(Backward):
    """`dx` from `dy` and `w`: a transposed convolution. With `bias`, each channel of `dx` gains one value."""

    def tensors(self) -> dict[str, Tensor]:
        bias = Tensor((self.c,), "in" if self.bias else "zeros", self.dtype)
        return {"dy": self._like("y"), "w": self._like("w"), "bias": bias, "dx": self._like("x", "out")}

    @property
    def extents(self) -> tuple[int, int, int, int]:
        axes = (self.r, self.stride_h, self.dilation_h), (self.s, self.stride_w, self.dilation_w)
        taps = math.prod(-(-size * math.gcd(stride, dilation) // stride) for size, stride, dilation in axes)
        return self.groups, self.c // self.groups, self.n * self.h * self.w, self.k // self.groups * taps

    @property
    def fewest_terms(self) -> int:
        return self.k // self.groups

    @property
    def finite_inputs(self) -> tuple[str, ...]:
        # A weight that meets no element of dy may be skipped, or be multiplied by 0.
        return ("w",)

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        operands = inputs["dy"], inputs["w"], inputs["bias"] if self.bias else np.zeros(self.c)
        return self._scatter(*operands), self._scatter(*map(np.abs, operands))

    def reference_at(self, read: Reader, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        image, c, y, x = self._coordinates(where)
        channels, filters = self.c // self.groups, self.k // self.groups
        k, r, s = np.unravel_index(np.arange(filters * self.r * self.s), (filters, self.r, self.s))
        row, row_rest = np.divmod(y + self.pad_top - r * self.dilation_h, self.stride_h)
        column, column_rest = np.divmod(x + self.pad_left - s * self.dilation_w, self.stride_w)
        k = c // channels * filters + k
        terms = self._read(read, "dy", image, k, row, column) * self._read(read, "w", k, c % channels, r, s)
        terms *= (row_rest == 0) & (row >= 0) & (row < self.out_h)
        terms *= (column_rest == 0) & (column >= 0) & (column < self.out_w)
        bias = read("bias", c[:, 0]) if self.bias else 0.0
        return terms.sum(1) + bias, np.abs(terms).sum(1) + np.abs(bias)

    def suspects(self, inputs: Arrays) -> dict[str, np.ndarray]:
        flipped = np.flip(inputs["w"], (2, 3) if self.layout == "nchw" else (1, 2))
        return {"the filters are flipped": self.reference({**inputs, "w": flipped})[0]}

    @classmethod
    def long_sums(cls, length: int) -> list[Self]:
        sizes = [{"k": length // r**2, "h": 2 * r, "w": 2 * r, "r": r, "s": r} for r in (1, 3, 5)]
        return [cls(n=1, c=2, direction="backward_data", **size) for size in sizes]  # type: ignore[arg-type]

    def _scatter(self, dy: np.ndarray, w: np.ndarray, bias: np.ndarray) -> np.ndarray:
        w = w if self.layout == "nchw" else w.transpose(0, 3, 1, 2)
        w = w.reshape(self.groups, self.k // self.groups, -1, self.r, self.s)
        dy = self._grouped(dy).reshape(self.n, self.groups, self.k // self.groups, -1)
        padded, dx = self._padded()
        for r, s, met in self._taps(padded):
            met += (np.ascontiguousarray(w[..., r, s].swapaxes(1, 2)) @ dy).reshape(met.shape)
        return self._in_layout(dx.reshape(self.n, self.c, self.h, self.w) + bias[:, None, None])


class BackwardWeights(Backward):
    """`dw` from `x` and `dy`. With `bias`, `dbias` is a second output: the sum of each channel of `dy`."""

    def tensors(self) -> dict[str, Tensor]:
        tensors = {"x": self._like("x"), "dy": self._like("y"), "dw": self._like("w", "out")}
        return tensors | ({"dbias": self._like("bias", "out")} if self.bias else {})

    @property
    def extents(self) -> tuple[int, int, int, int]:
        groups, filters, pixels, taps = self.forward.extents
        return groups, filters, taps, pixels

    @property
    def fewest_terms(self) -> int:
        return self.n

    @property
    def finite_inputs(self) -> tuple[str, ...]:
        # An element of dy that meets the padding may be skipped, or be multiplied by 0.
        return ("dy",) if super().finite_inputs else ()

    def reference(self, inputs: Arrays) -> Any:
        x, dy = inputs["x"], inputs["dy"]
        outputs = {"dw": (self._gather(x, dy), self._gather(np.abs(x), np.abs(dy)))}
        if self.bias:
            others = (0, 2, 3) if self.layout == "nchw" else (0, 1, 2)
            outputs["dbias"] = dy.sum(others), np.abs(dy).sum(others)
        return outputs

    def reference_at(self, read: Reader, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        k, c, r, s = self._coordinates(where)
        image, y, x = np.unravel_index(np.arange(self.extents[3]), (self.n, self.out_h, self.out_w))
        row = y * self.stride_h + r * self.dilation_h - self.pad_top
        column = x * self.stride_w + s * self.dilation_w - self.pad_left
        c = k // (self.k // self.groups) * (self.c // self.groups) + c
        terms = self._read(read, "x", image, c, row, column) * self._read(read, "dy", image, k, y, x)
        terms *= (row >= 0) & (row < self.h) & (column >= 0) & (column < self.w)
        return terms.sum(1), np.abs(terms).sum(1)

    def suspects(self, inputs: Arrays) -> dict[str, np.ndarray]:
        taps = (2, 3) if self.layout == "nchw" else (1, 2)
        return {"the filters are flipped": np.flip(self._gather(inputs["x"], inputs["dy"]), taps)}

    @classmethod
    def long_sums(cls, length: int) -> list[Self]:
        base: dict[str, Any] = {"n": 3, "direction": "backward_weights", "bias": True}
        return [
            cls(**base, c=c, k=c, h=length // 3 // 13 + r, w=12 + r, r=r, s=r, groups=groups)
            for c, groups, r in ((2, 1, 1), (2, 2, 3), (16, 1, 3))
        ]

    def _gather(self, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
        padded, inside = self._padded()
        inside[...] = self._grouped(x)
        dy = self._grouped(dy).transpose(1, 2, 0, 3, 4).reshape(self.groups, self.k // self.groups, -1)
        dw = np.empty((*dy.shape[:2], self.c // self.groups, self.r, self.s))
        for r, s, met in self._taps(padded):
            pixels = met.transpose(1, 2, 0, 3, 4).reshape(self.groups, -1, dy.shape[-1])
            dw[..., r, s] = dy @ pixels.swapaxes(1, 2)
        return self._in_layout(dw.reshape(self.k, -1, self.r, self.s))


GRADIENTS: dict[str, type[Conv]] = {"backward_data": BackwardData, "backward_weights": BackwardWeights}
