"""Scaled dot-product attention."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from kernelpipe.errors import InputError, suggest
from kernelpipe.ops.attention_cases import edge_cases
from kernelpipe.ops.dtypes import DTYPES, TYPES
from kernelpipe.ops.fields import coerced
from kernelpipe.ops.problem import ROUNDOFFS, Arrays, Problem, Reader, Tensor, scaled, shrunk_size
from kernelpipe.ops.views import View, packed_strides

MASKS = ("none", "additive", "boolean")  # in the order of the numbers by which kernels know them
WIDEST = 256
REFERENCE_COLUMNS = 32  # as in attention.cl
REFERENCE_SCORES = 1 << 22  # numpy holds about this many at once
SURVEYED_FLOPS = 2**31


@dataclass(frozen=True, kw_only=True)
class Attention(Problem):
    """o = softmax(scale · q·kᵀ + mask) · v, for each head of each batch.

    | q | batch × heads × q_len × width      | k | batch × kv_heads × k_len × width   |
    | o | batch × heads × q_len × v_width    | v | batch × kv_heads × k_len × v_width |

    `kv_heads`, `k_len` and `v_width` default to `heads`, `q_len` and `width`, and `scale` to 1/√width. Each
    heads/kv_heads neighbouring heads share their keys and values. With `causal`, query i sees the keys up to
    i + `diagonal`. With a `softcap`, a scaled score s becomes softcap·tanh(s/softcap) before the mask.

    `mask` is none, additive (of q's type) or boolean (true keeps a key). `mask_shape` is batch × heads ×
    q_len × k_len by default, and each of its sizes may be 1. A query that sees no key gives zeros.

    A tensor with four strides or an offset, in elements, is a view of a flat buffer.
    """

    op = "attention"
    batch_field = "batch"
    optional = ("softcap",)

    batch: int = 1
    heads: int = 1
    kv_heads: int = 0
    q_len: int
    k_len: int = 0
    width: int
    v_width: int = 0
    causal: bool = False
    diagonal: int = 0
    scale: float | None = None
    softcap: float = 0.0
    mask: str = "none"
    mask_shape: tuple[int, ...] = ()
    q_strides: tuple[int, ...] = ()
    k_strides: tuple[int, ...] = ()
    v_strides: tuple[int, ...] = ()
    o_strides: tuple[int, ...] = ()
    mask_strides: tuple[int, ...] = ()
    q_offset: int = 0
    k_offset: int = 0
    v_offset: int = 0
    o_offset: int = 0
    mask_offset: int = 0

    def check(self) -> None:
        for name, default in ("kv_heads", self.heads), ("k_len", self.q_len), ("v_width", self.width):
            self._settle(name, getattr(self, name) or default)
        self.require_positive("batch", "heads", "kv_heads", "q_len", "k_len", "width", "v_width")
        if (widest := max(self.width, self.v_width)) > WIDEST:
            raise InputError(f"a head is {widest} wide, above the limit of {WIDEST}.")
        if self.heads % self.kv_heads:
            raise InputError(f"heads is {self.heads}, but must be a multiple of kv_heads, {self.kv_heads}.")
        if self.diagonal and not (self.causal and -self.q_len <= self.diagonal <= self.k_len):
            raise InputError(f"diagonal needs causal, and a value from {-self.q_len} to {self.k_len}.")
        if self.softcap < 0:
            raise InputError(f"softcap is {self.softcap}. Make it positive, or 0 for none.")
        if self.scale is not None:
            scale = coerced("scale", self.scale, float)
            self._settle("scale", None if np.float32(scale) == np.float32(self.width**-0.5) else scale)
        self._check_mask()
        for name, view in self._views().items():
            self._settle(f"{name}_strides", view.checked_strides(f"{name}_strides", f"{name}_offset"))
        if not self.views["o"].nested:
            raise InputError(f"o_strides {list(self.o_strides)} make the rows of o overlap. Widen them.")

    def _settle(self, name: str, value: Any) -> None:
        """Give a field the one spelling of its value, so that equal problems have one id."""
        object.__setattr__(self, name, value)

    def _check_mask(self) -> None:
        if self.mask not in MASKS:
            raise InputError(f"'{self.mask}' is no mask of attention. {suggest(self.mask, MASKS)}")
        if self.mask == "none" and (self.mask_shape or self.mask_strides or self.mask_offset):
            raise InputError("the mask has a shape or a view, but no kind. Set mask to additive or boolean.")
        shape, whole = self.mask_shape or self.scores, self.scores
        if len(shape) != 4 or any(size not in (1, full) for size, full in zip(shape, whole, strict=True)):
            raise InputError(
                f"the mask has shape {list(shape)}. It needs {list(whole)}, with 1 for any size."
            )
        self._settle("mask_shape", () if shape == whole else shape)

    @property
    def scores(self) -> tuple[int, int, int, int]:
        return self.batch, self.heads, self.q_len, self.k_len

    @property
    def factor(self) -> float:
        """The scale, as kernels receive it."""
        return float(np.float32(self.width**-0.5 if self.scale is None else self.scale))

    def _views(self) -> dict[str, View]:
        queries, keys = self.scores[:3], (self.batch, self.kv_heads, self.k_len)
        shapes: dict[str, tuple[int, ...]] = {
            "q": (*queries, self.width),
            "k": (*keys, self.width),
            "v": (*keys, self.v_width),
            **({} if self.mask == "none" else {"mask": self.mask_shape or self.scores}),
            "o": (*queries, self.v_width),
        }
        return {
            name: View(
                s, getattr(self, f"{name}_strides") or packed_strides(s), getattr(self, f"{name}_offset")
            )
            for name, s in shapes.items()
        }

    @cached_property
    def views(self) -> dict[str, View]:
        """Where the elements of q, k, v, any mask, and o lie in their buffers."""
        return self._views()

    def tensors(self) -> dict[str, Tensor]:
        found = {name: Tensor(view.buffer_shape, "in", self.dtype) for name, view in self.views.items()}
        if self.mask == "boolean":
            found["mask"] = found["mask"]._replace(dtype="bool")
        return found | {"o": found["o"]._replace(role="inout" if self._has_gaps else "out")}

    @property
    def _has_gaps(self) -> bool:
        return self.views["o"].distinct < self.views["o"].end

    @cached_property
    def arguments(self) -> tuple[Any, ...]:
        """The launch arguments that kernels declare as the `ATTENTION_ARGUMENTS` of `attention.h`."""
        shape = [self.batch, self.heads, self.heads // self.kv_heads, self.q_len, self.k_len]
        shape += [self.width, self.v_width, self.diagonal if self.causal else self.k_len]
        shape += [MASKS.index(self.mask)]
        for view in (self.views.get(name, self.views["q"]) for name in ("q", "k", "v", "mask", "o")):
            shape += [view.offset, *view.steps]
        return "q", "k", "v", "q" if self.mask == "none" else "mask", "o", tuple(shape), self.factor

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return self.batch * self.heads, self.q_len, self.v_width, self.k_len

    @property
    def flops(self) -> int:
        """Those of the two products, over the pairs that `causal` leaves."""
        pairs = self.q_len * self.k_len
        if self.causal:
            ends = (self.diagonal + self.q_len, self.diagonal)
            seen = [(k := min(max(end, 0), self.k_len)) * (k + 1) // 2 + (end - k) * k for end in ends]
            pairs = max(seen[0] - seen[1], 1)
        return 2 * self.batch * self.heads * pairs * (self.width + self.v_width)

    @property
    def bytes(self) -> int:
        return sum(self.views[name].distinct * TYPES[t.dtype].size for name, t in self.tensors().items())

    @property
    def finite_inputs(self) -> tuple[str, ...]:
        return ("k", "v") if self.mask == "none" else ("q", "k", "v")

    def inputs(self, rng: np.random.Generator) -> Mapping[str, Any]:
        """A mask hides a third of the keys. Some rows have none, and some have only the last few."""
        if self.mask == "none":
            return {}
        shape = self.views["mask"].buffer_shape
        kept = rng.random(shape, np.float32) < 2 / 3
        if len(shape) == 4:
            kept[rng.random(shape[:3]) < 0.1, :-3] = False
            kept[(rng.random(shape[:3]) < 0.1) & (math.prod(shape[:3]) > 1)] = False
        return {
            "mask": kept if self.mask == "boolean" else np.where(kept, rng.uniform(-4, 4, shape), -np.inf)
        }

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        q, k, v, *mask = (view.of(inputs[name]) for name, view in self.views.items() if name != "o")
        mask = [np.broadcast_to(each, self.scores) for each in mask]
        out, step = self.views["o"], max(1, REFERENCE_SCORES // self.k_len)
        exact = inputs["o"].copy() if self._has_gaps else np.empty(out.buffer_shape)
        magnitude = np.zeros(out.buffer_shape)
        for batch, head, row in itertools.product(*map(range, self.scores[:2]), range(0, self.q_len, step)):
            at, shared = (batch, head, slice(row, row + step)), (batch, head * self.kv_heads // self.heads)
            found = self._attend(row, q[at], k[shared], v[shared], *(each[at] for each in mask))
            out.of(exact)[at], out.of(magnitude)[at] = found
        return exact, magnitude

    def _attend(
        self, first: int, q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: Any = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs of one head's rows from `first` on. docs/attention.md explains the bound."""
        scores, sizes = self.factor * (q @ k.T), abs(self.factor) * (np.abs(q) @ np.abs(k).T)
        if self.softcap:
            scores = float(np.float32(self.softcap)) * np.tanh(scores / float(np.float32(self.softcap)))
        seen = np.arange(self.k_len) <= (first + np.arange(len(q)))[:, None] + self.diagonal
        seen |= not self.causal
        seen &= mask != 0 if self.mask == "boolean" else mask != -np.inf
        if self.mask == "additive":
            scores, sizes = scores + mask, sizes + np.abs(mask)
        scores, sizes = np.where(seen, scores, -np.inf), np.where(seen, sizes, 0)
        weights = np.exp(scores - np.nan_to_num(scores.max(1, keepdims=True), neginf=0))
        total = np.maximum(weights.sum(1, keepdims=True), 1)
        exact, moved = weights @ v / total, weights * (1 + sizes / 2) / total
        growth = math.sqrt(self.k_len) / 32
        magnitude = (1 + growth) * (moved @ np.abs(v) + moved.sum(1, keepdims=True) * np.abs(exact))
        if self._rounding:
            magnitude += self._rounding * np.sqrt((np.square(weights) + 2**-28 * seen) @ np.square(v)) / total
        return exact, magnitude

    @property
    def _rounding(self) -> float:
        """Tensor cores take weights that are rounded to q's type. This is their share of the magnitude."""
        roundoff = TYPES[self.dtype].roundoff
        return 4 * roundoff / (ROUNDOFFS * DTYPES["float32"].roundoff) * (TYPES[self.dtype].size == 2)

    def reference_launch(self) -> tuple[str, int, tuple[Any, ...]] | None:
        if self._has_gaps or self.mask == "boolean":  # the spot check reads only floats
            return None
        items = self.batch * self.heads * self.q_len * -(-self.v_width // REFERENCE_COLUMNS)
        more = self.softcap, self._rounding, "expected", "magnitude", DTYPES[self.dtype].code
        return "attention_reference", items, (*self.arguments, *more)

    def reference_at(self, read: Reader, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def part(name: str, *index: Any) -> np.ndarray:
            view = self.views[name]
            return read(
                name,
                np.asarray(
                    view.offset + sum(np.multiply(*pair) for pair in zip(index, view.steps, strict=True))
                ),
            )

        out, keys, across = self.views["o"], np.arange(self.k_len)[:, None], np.arange(self.width)[None]
        found = []
        for at in where:
            batch, head, row, column = (
                at // max(s, 1) % n for n, s in zip(out.shape, out.steps, strict=True)
            )
            shared = batch, head * self.kv_heads // self.heads, keys
            q, k, v = (
                part("q", batch, head, row, across),
                part("k", *shared, across),
                part("v", *shared, column),
            )
            mask = [part("mask", batch, head, row, keys.T)] if self.mask != "none" else []
            found.append(self._attend(row, q, k, v, *mask))
        exact, magnitude = np.reshape(found, (-1, 2)).T
        return exact, magnitude

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        return edge_cases(cls, tiles)

    def nearby(self, rng: np.random.Generator) -> Self:
        q_len = scaled(self.q_len, rng) if self.q_len > 1 else 1
        k_len = q_len if self.k_len == self.q_len > 1 else scaled(self.k_len, rng)
        each = 2 * self.heads * q_len * k_len * (self.width + self.v_width)
        batch = min(scaled(self.batch, rng), max(1, max(SURVEYED_FLOPS, self.flops) // each))
        scores = batch, self.heads, q_len, k_len
        mask_shape = [new if old > 1 else 1 for new, old in zip(scores, self.mask_shape, strict=False)]
        packed = {
            f"{name}_{part}": value for name in self.views for part, value in (("strides", ()), ("offset", 0))
        }
        diagonal = k_len - q_len if self.diagonal else 0
        return self.replace(
            batch=batch, q_len=q_len, k_len=k_len, mask_shape=mask_shape, diagonal=diagonal, **packed
        )

    def shrunk(self, limit: int) -> Self:
        batch, kv_heads = min(self.batch, 2), min(self.kv_heads, 2)
        q_len, k_len = shrunk_size(self.q_len, limit), shrunk_size(self.k_len, limit)
        scores = batch, self.heads // self.kv_heads * kv_heads, q_len, k_len
        mask_shape = [new if old > 1 else 1 for new, old in zip(scores, self.mask_shape, strict=False)]
        small = self.replace(
            **dict(zip(("batch", "heads", "q_len", "k_len"), scores, strict=True)),
            **{f"{name}_strides": () for name in self.views},
            **{f"{name}_offset": view.offset % 64 for name, view in self.views.items()},
            kv_heads=kv_heads,
            mask_shape=mask_shape,
            diagonal=k_len - q_len if self.diagonal else 0,
        )
        views = self.views.items()
        return small.replace(**{f"{n}_strides": view.steps_for(small.views[n].shape) for n, view in views})
