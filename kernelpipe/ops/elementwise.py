"""Any expression over broadcast or strided inputs.

    {op: elementwise, expression: "gelu(a + b)", shape: [64, 768], operands: {b: {shape: [768]}}}

    Elementwise.of("where(m, a, -inf)", (8, 4, 4), "float16", {
        "m": Operand(shape=(4, 4), dtype="bool"),       # broadcast, as in numpy
        "a": Operand(strides=(16, 1, 4), offset=32),    # a view of a flat buffer, in elements
    })

The buffers are the expression's names in alphabetical order, then `out`. `dtype` is the type of `out`, and
of each operand that gives none. `out_strides` and `out_offset` write a view, and leave its gaps as they are.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from kernelpipe.errors import InputError, suggest
from kernelpipe.ops.dtypes import FLOATS, TYPES
from kernelpipe.ops.expression import CASTS, Expression, parse
from kernelpipe.ops.expression.opencl import held_as, statements
from kernelpipe.ops.expression.verifying import id_words, is_partial, referenced, telling_values
from kernelpipe.ops.fields import LARGEST_EXTENT, coerced
from kernelpipe.ops.problem import Arrays, Problem, Tensor, scaled, shrunk_shape
from kernelpipe.ops.views import View, merged_axes, packed_strides

OUT = "out"
MOST_INPUTS = 12
MOST_AXES = 8  # after merging those that are contiguous in every tensor
_BITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


class Operand(NamedTuple):
    """How an input lies in its buffer. By default it is packed, with the problem's shape and type."""

    shape: Sequence[int] | None = None
    dtype: str | None = None
    strides: Sequence[int] | None = None  # one for each axis of its own shape; any may be 0 or negative
    offset: int = 0


@dataclass(frozen=True, kw_only=True)
class Elementwise(Problem):
    """`strides`, `offsets` and `input_dtypes` list the inputs in order. `operands` is easier to write."""

    op = "elementwise"
    aliases = ("operands",)
    memory_bound = True
    known_dtypes = CASTS
    may_give_nan = True

    expression: str
    shape: tuple[int, ...]
    input_dtypes: str = ""  # with spaces between
    strides: tuple[int, ...] = ()  # for each input, one for each axis of `shape`
    offsets: tuple[int, ...] = ()
    out_strides: tuple[int, ...] = ()
    out_offset: int = 0

    @classmethod
    def of(
        cls,
        expression: Expression | str,
        shape: Sequence[int],
        dtype: str = "float32",
        operands: Mapping[str, Operand] | None = None,
        **output: Any,
    ) -> Self:
        fields = {"expression": str(expression), "shape": tuple(shape), "dtype": dtype, "operands": operands}
        return cls(**cls.expand(fields), **output)

    @classmethod
    def expand(cls, fields: dict[str, Any]) -> dict[str, Any]:
        given = fields.pop("operands", None)
        if given is None or not fields.keys() >= {"expression", "shape"}:
            return fields
        if not isinstance(given, Mapping) or fields.keys() & {"input_dtypes", "strides", "offsets"}:
            raise InputError("operands must be like {b: {shape: [768]}}, in place of strides and offsets.")
        names = parse(coerced("expression", fields["expression"], str)).names
        for name in given.keys() - names:
            raise InputError(f"the expression has no input '{name}'. {suggest(name, names)}")
        shape = coerced("shape", fields["shape"], tuple[int, ...]) or (1,)
        operands = {name: _operand(name, given.get(name, Operand())) for name in names}
        dtype = fields.get("dtype", cls.dtype)
        return fields | {
            "input_dtypes": " ".join(str(each.dtype or dtype) for each in operands.values()),
            "strides": [step for name in names for step in _broadcast(name, operands[name], shape)],
            "offsets": [each.offset for each in operands.values()],
        }

    def check(self) -> None:
        settle = self.__dict__.update  # so that equal problems have one id
        settle(shape=self.shape or (1,))
        count, rank = len(self.names), len(self.shape)
        if min(self.shape) < 1 or rank > 32 or self.size >= 2**62:
            raise InputError(f"shape is {list(self.shape)[:33]}, but needs up to 32 sizes of at least 1.")
        if OUT in self.names or count > MOST_INPUTS:
            raise InputError(f"an expression has up to {MOST_INPUTS} inputs, and none is named '{OUT}'.")
        lengths = {"strides": count * rank, "offsets": count, "out_strides": rank}
        for name, length in lengths.items():
            if len(getattr(self, name)) not in (0, length):
                raise InputError(f"{name} needs {length} numbers.")
        if len(self.dtypes) != count:
            raise InputError(f"input_dtypes needs {count} types.")
        settle(expression=_compiled(self.expression, self.dtypes, self.dtype)[0])
        *inputs, out = self.views.values()
        for name, view in self.views.items():
            if view.start < 0:
                raise InputError(f"'{name}' begins before its buffer. Raise its offset by {-view.start}.")
            if max(view.steps) > LARGEST_EXTENT:
                raise InputError(f"a stride of '{name}' is above the limit of {LARGEST_EXTENT}. Split it.")
        if not out.nested:
            raise InputError(f"out_strides {list(out.strides)} make rows overlap or interleave. Widen them.")
        if len(self.axes) > MOST_AXES:
            raise InputError(f"{len(self.axes)} axes do not merge, and the limit is {MOST_AXES}. Split it.")
        packed = View(self.shape, packed_strides(self.shape)).steps
        settle(
            input_dtypes=" ".join(self.dtypes) if set(self.dtypes) - {self.dtype} else "",
            strides=sum((v.steps for v in inputs), ()) if any(v.steps != packed for v in inputs) else (),
            offsets=self.offsets if any(self.offsets) else (),
            out_strides=out.steps if out.steps != packed else (),
        )

    @cached_property
    def tree(self) -> Expression:
        return parse(self.expression)

    @property
    def names(self) -> tuple[str, ...]:
        return self.tree.names

    @property
    def dtypes(self) -> tuple[str, ...]:
        """The inputs' types."""
        return tuple(self.input_dtypes.split()) or (self.dtype,) * len(self.names)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def views(self) -> dict[str, View]:
        """Where each tensor's elements lie in its buffer, the output's last. All have the problem's shape."""
        rank, packed = len(self.shape), packed_strides(self.shape)
        views = {
            name: View(self.shape, self.strides[at * rank : (at + 1) * rank] or packed, offset)
            for at, (name, offset) in enumerate(
                zip(self.names, self.offsets or [0] * len(self.names), strict=True)
            )
        }
        return views | {OUT: View(self.shape, self.out_strides or packed, self.out_offset)}

    @cached_property
    def axes(self) -> list[tuple[int, ...]]:
        """The merged axes, the innermost first: each one's size, then its step in each of `views`."""
        return merged_axes([*zip(self.shape, *(view.steps for view in self.views.values()), strict=True)])

    def tensors(self) -> dict[str, Tensor]:
        found = {}
        for (name, view), dtype in zip(self.views.items(), (*self.dtypes, self.dtype), strict=True):
            own = view.unbroadcast
            found[name] = Tensor(own.shape if own.packed else (view.end,), "in", dtype)
        return found | {OUT: found[OUT]._replace(role="out" if self.views[OUT].packed else "inout")}

    @cached_property
    def kernel_macros(self) -> str:
        return _compiled(self.expression, self.dtypes, self.dtype)[1]

    @cached_property
    def id(self) -> str:
        dtype = [self.dtype] * (self.dtype != "float32")
        return "-".join([self.op, *dtype, "x".join(map(str, self.shape)), id_words(self.tree, self.spec())])

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return 1, self.size // self.axes[0][0], self.axes[0][0], 1

    @property
    def flops(self) -> int:
        return self.size * max(1, sum(bool(step.args) for step in self.tree.steps))

    @property
    def bytes(self) -> int:
        pairs = zip(self.views.values(), (*self.dtypes, self.dtype), strict=True)
        return sum(view.distinct * TYPES[dtype].size for view, dtype in pairs)

    def inputs(self, rng: np.random.Generator) -> Arrays:
        tensors, partial = self.tensors(), is_partial(self.tree, self.dtypes)
        chosen = [name for name in self.names if partial or tensors[name].dtype not in FLOATS]
        return {name: telling_values(tensors[name], rng) for name in chosen}

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        arrays = {name: self.views[name].of(inputs[name]) for name in self.names}
        results, out = referenced(self.tree, arrays, self.shape, self.dtype), self.views[OUT]
        if out.packed:
            return results
        exact, magnitude = inputs[OUT].copy(), np.zeros(out.end)
        out.of(exact)[...], out.of(magnitude)[...] = results
        return exact, magnitude

    @classmethod
    def forms(cls, dtypes: Sequence[str], layouts: Sequence[str]) -> list[dict[str, Any]]:
        """Each type is a build of its own, which a library checks before its first use."""
        return super().forms(dtypes[:2], layouts)

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        """They share one expression, since each expression is a build."""
        shapes = [(1,), (7,), (8,), (1031,), (3, 5), (5, 24), (2, 3, 16), (3, 2, 5, 7), (2, 3, 2, 3, 2, 8)]
        shapes += [(2, tile + 1, 2 * tile + 3) for tile in tiles if tile <= 64]
        cases = []
        for shape in shapes + [(size,) for tile in tiles for size in (tile - 1, 8 * tile + 9)]:
            wide = packed_strides([*shape[:-1], shape[-1] + 8])
            turned = Operand(strides=packed_strides(shape[::-1])[::-1], offset=3)
            backwards = Operand(strides=[-s for s in packed_strides(shape)], offset=math.prod(shape) - 1)
            rows, columns = Operand((*shape[:-1], 1)), Operand(shape[-1:])
            odd = Operand([size if at % 2 else 1 for at, size in enumerate(shape)])
            pairs = [(Operand(), Operand()), (Operand(), rows), (columns, Operand(())), (turned, odd)]
            for a, b in pairs if shape in shapes else pairs[:1]:
                cases.append(cls.of("a * b - a", shape, operands={"a": a, "b": b}))
            if shape in ((1031,), (5, 24), (3, 2, 5, 7)):
                for b, offset in (Operand(strides=wide, offset=16), 8), (backwards, 1):
                    cases.append(
                        cls.of("a * b - a", shape, operands={"b": b}, out_strides=wide, out_offset=offset)
                    )
        return cases

    def nearby(self, rng: np.random.Generator) -> Self:
        return self._resized([scaled(size, rng) if size > 1 else 1 for size in self.shape])

    def shrunk(self, limit: int) -> Self:
        return self._resized(shrunk_shape(self.shape, limit))

    def _resized(self, shape: list[int]) -> Self:
        found = [view.steps_for(shape) for view in self.views.values()]
        return self.replace(shape=shape, strides=sum(found[:-1], ()), out_strides=found[-1])


@lru_cache(maxsize=1024)
def _compiled(text: str, dtypes: tuple[str, ...], result: str) -> tuple[str, str]:
    """Return an expression's usual text and the macros of walk.h. Raises InputError for wrong types."""
    tree = parse(text)
    *inputs, output = (
        f"F({at}, {held_as(dtype)}, {_BITS[TYPES[dtype].size]}, {dtype})"
        for at, dtype in enumerate((*dtypes, result))
    )
    body = statements(tree, dtypes, [f"x{at}" for at in range(len(inputs))], result)
    return str(tree), (
        f"#define INPUTS {len(inputs)}\n#define EACH_INPUT(F) {' '.join(inputs)}\n"
        f"#define OUTPUT(F) {output}\n#define EXPRESSION {body}\n"
    )


def _operand(name: str, given: Any) -> Operand:
    if isinstance(given, Operand):
        return given
    if not isinstance(given, Mapping) or given.keys() - Operand._fields:
        raise InputError(f"the operand '{name}' must be a mapping with some of {', '.join(Operand._fields)}.")
    return Operand(**given)


def _broadcast(name: str, operand: Operand, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return an operand's step along each axis of the shape."""
    own = shape if operand.shape is None else coerced(f"{name}'s shape", operand.shape, tuple[int, ...])
    if len(own) > len(shape) or any(
        size not in (1, full) for size, full in zip(own[::-1], shape[::-1], strict=False)
    ):
        raise InputError(f"'{name}' has the shape {list(own)}, which does not broadcast to {list(shape)}.")
    strides = packed_strides(own)[: len(own)] if operand.strides is None else operand.strides
    if len(strides := coerced(f"{name}'s strides", strides, tuple[int, ...])) != len(own):
        raise InputError(f"'{name}' needs {len(own)} strides.")
    return (0,) * (len(shape) - len(own)) + View(own, strides).steps
