"""2-D pooling: the maximum or the mean of each window."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from kernelpipe.errors import InputError, suggest
from kernelpipe.ops.conv import Conv
from kernelpipe.ops.format_1 import pool_shape
from kernelpipe.ops.problem import LARGEST_EXTENT, Arrays, Problem, Tensor, problem_from, scaled, shrunk_size

FUNCTIONS = ("max", "avg")
SURVEYED_ELEMENTS = 2**22  # the reference runs on the host, so generated shapes stay near this size


class Windows(NamedTuple):
    """The windows along one axis."""

    extent: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil: bool

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def number(self) -> int:
        room = self.before + self.extent + self.after - self.reach
        last = -(-room // self.stride) if self.ceil else room // self.stride
        return last + (last * self.stride < self.before + self.extent)

    def positions(self) -> np.ndarray:
        """Return where each tap of each window lies in the input."""
        starts = np.arange(self.number) * self.stride - self.before
        return starts[:, None] + np.arange(self.taps) * self.dilation


@dataclass(frozen=True, kw_only=True)
class Pool(Problem):
    """`x` is n×c×h×w and `y` is n×c×out_h×out_w, with c last if `channels_last`. A window is r×s.

    `ceil` keeps a last window that hangs over the padding, if it starts in the input. A mean is over the taps
    in the input or, with `count_pad`, over those in the padded input.
    """

    op = "pool"
    aliases = Conv.aliases

    fn: str
    n: int
    c: int
    h: int
    w: int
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
    ceil: bool = False
    count_pad: bool = False
    channels_last: bool = False

    @classmethod
    def expand(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return Conv.expand(fields)

    def check(self) -> None:
        if self.fn not in FUNCTIONS:
            raise InputError(f"'{self.fn}' is no fn of pool. {suggest(self.fn, FUNCTIONS)}")
        self.require_positive(*"nchwrs", "stride_h", "stride_w", "dilation_h", "dilation_w")
        if self.channels_last and self.op != Pool.op:
            raise InputError(f"{self.op} does not take channels_last. Leave it out.")
        for axis in self.windows:
            pads = axis.before, axis.after
            if min(pads) < 0:
                raise InputError("pad is negative. Make it 0 or more.")
            if max(pads) >= axis.reach or (axis.before and axis.taps > 1 and axis.dilation > axis.extent):
                raise InputError("a window could lie wholly in the padding. Lower pad, or widen the window.")
            if axis.extent + sum(pads) + axis.stride > LARGEST_EXTENT:
                raise InputError(f"the padded input is wider than the limit of {LARGEST_EXTENT}.")
            if axis.number < 1:
                raise InputError(
                    f"a {self.r}×{self.s} window does not fit a {self.h}×{self.w} input with pad "
                    f"{self.pad_top}. Raise pad or shrink the window."
                )

    @property
    def windows(self) -> tuple[Windows, Windows]:
        return (
            Windows(self.h, self.r, self.stride_h, self.dilation_h, self.pad_top, self.pad_bottom, self.ceil),
            Windows(self.w, self.s, self.stride_w, self.dilation_w, self.pad_left, self.pad_right, self.ceil),
        )

    @property
    def out_h(self) -> int:
        return self.windows[0].number

    @property
    def out_w(self) -> int:
        return self.windows[1].number

    @property
    def shape(self) -> tuple[int, ...]:
        """The launch argument that kernels read as the `PoolShape` of `pool.h`."""
        return pool_shape(self)

    def _stored(self, h: int, w: int) -> tuple[int, ...]:
        return (self.n, h, w, self.c) if self.channels_last else (self.n, self.c, h, w)

    def tensors(self) -> dict[str, Tensor]:
        return {
            "x": Tensor(self._stored(self.h, self.w), "in", self.dtype),
            "y": Tensor(self._stored(self.out_h, self.out_w), "out", self.dtype),
        }

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return 1, self.n * self.c, self.out_h * self.out_w, self.r * self.s

    @property
    def flops(self) -> int:
        return self.n * self.c * self.out_h * self.out_w * self.r * self.s

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        if self.fn == "max":
            return self._reduce(inputs["x"], np.maximum, -np.inf), np.zeros(())
        exact, magnitude = (self._reduce(x, np.add, 0) for x in (inputs["x"], np.abs(inputs["x"])))
        counts = self.counts()[..., None] if self.channels_last else self.counts()
        return exact / counts, magnitude / counts

    def counts(self) -> np.ndarray:
        """Return how many taps count in each window's mean."""
        counts = []
        for axis in self.windows:
            at, low, high = axis.positions(), -axis.before * self.count_pad, axis.after * self.count_pad
            counts.append(((at >= low) & (at < axis.extent + high)).sum(1))
        return np.outer(*counts)

    def _reduce(self, x: np.ndarray, fn: np.ufunc, neutral: float) -> np.ndarray:
        for place, axis in enumerate(self.windows, 2 - self.channels_last):
            result: Any = neutral
            for at in axis.positions().T:
                inside = ((at >= 0) & (at < axis.extent)).reshape(-1, *[1] * (3 - place))
                result = fn(result, np.where(inside, x.take(at, place, mode="clip"), neutral))
            x = result
        return x

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Any]:
        sizes = [(1, 1, 1, 1), (3, 5, 7, 7), (2, 3, 13, 9), *((1, t + 1, min(t, 40) + 1, 3) for t in tiles)]
        sizes.append((1, 2, 3, 71))  # rows of several vectors
        options: list[dict[str, Any]] = [
            *({"r": 3, "s": 3, "stride": 2, "pad": 1}, {"r": 2, "s": 2, "stride": 2, "ceil": True}),
            {"r": 3, "s": 3, "stride": 2, "pad_top": 1, "pad_right": 2, "ceil": True, "count_pad": True},
            {"r": 5, "s": 2, "stride": [1, 3], "pad": [2, 1], "count_pad": True},
        ]
        specs = [{"n": 2, "c": 3, "h": 11, "w": 10, "r": 3, "s": 3, "dilation": [2, 3], "pad": 1}]
        for n, c, h, w in sizes:
            specs += [{"n": n, "c": c, "h": h, "w": w} | more for more in ({"r": h, "s": w}, *options)]
        if cls.op == Pool.op:
            specs += [spec | {"c": c, "channels_last": True} for spec in specs[:11:2] for c in (3, 24)]
        return [problem_from({"op": cls.op, "fn": fn} | spec) for spec in specs for fn in FUNCTIONS]

    def shrunk(self, limit: int) -> Self:
        return self.replace(n=min(self.n, 2), c=shrunk_size(self.c, limit))

    def nearby(self, rng: np.random.Generator) -> Self:
        return with_other_planes(self, rng)


def with_other_planes(problem: Any, rng: np.random.Generator) -> Any:
    """Return a problem on n×c×h×w with another n and c."""
    c = scaled(problem.c, rng)
    most = max(1, SURVEYED_ELEMENTS // (c * problem.h * problem.w))
    return problem.replace(n=min(scaled(problem.n, rng), most), c=c)
