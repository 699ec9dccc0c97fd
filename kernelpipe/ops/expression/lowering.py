"""An expression as primitives whose operands have the right types. numpy and OpenCL both follow this."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.ops.dtypes import FLOATS
from kernelpipe.ops.expression.functions import CASTS, FUNCTIONS, Defined, Primitive
from kernelpipe.ops.expression.tree import CONSTANT, INPUT, Expression, Number, Step, parse

FLOAT = "float32"
# Powers that are quicker as products. Exporters write them in GELU and the normalisations.
_POWERS = {1: "x", 2: "x * x", 3: "x * x * x", 4: "s = x * x; s * s", -1: "1 / x", 0.5: "sqrt(x)"}


class Typed(NamedTuple):
    step: Step
    dtype: str  # float32, bool or an integer type


@functools.lru_cache(maxsize=1024)
def lowered(expression: Expression, dtypes: tuple[str, ...], result: str | None = None) -> tuple[Typed, ...]:
    """`dtypes` are those of the expression's names. The last step is the result, fit to store as `result`."""
    program = _Program()
    for name, dtype in zip(expression.names, dtypes, strict=True):
        if dtype not in CASTS:
            raise InputError(f"'{name}' is {dtype}, but an expression takes {', '.join(CASTS)}.")
        program.add(Step(INPUT, word=name), computed_as(dtype))
    last = program.inline(expression, {name: at for at, name in enumerate(expression.names)})
    dtype = computed_as(result or program.steps[last].dtype)
    return (*program.steps, Typed(Step(dtype, (last,)), dtype))


def result_type(expression: Expression, dtypes: Mapping[str, str]) -> str:
    """Return float32, bool or an integer type. Raises InputError if the types do not suit the functions."""
    return lowered(expression, tuple(dtypes[name] for name in expression.names))[-1].dtype


def computed_as(dtype: str) -> str:
    return FLOAT if dtype in FLOATS else dtype


def primitive(fn: str) -> Primitive:
    row = FUNCTIONS[fn]
    assert isinstance(row, Primitive)
    return row


class _Program:
    def __init__(self) -> None:
        self.steps: list[Typed] = []
        self._places: dict[Typed, int] = {}

    def add(self, step: Step, dtype: str) -> int:
        if (typed := Typed(step, dtype)) not in self._places:
            self._places[typed] = len(self.steps)
            self.steps.append(typed)
        return self._places[typed]

    def inline(self, expression: Expression, inputs: Mapping[str, int]) -> int:
        places: list[int] = []
        for step in expression.steps:
            if step.fn == INPUT:
                places.append(inputs[step.word])
            elif step.fn == CONSTANT:
                places.append(self.add(step, _type_of(step.number)))
            else:
                places.append(self._apply(step.fn, [places[at] for at in step.args]))
        return places[-1]

    def _apply(self, fn: str, args: list[int]) -> int:
        if fn in CASTS:
            return self.add(Step(fn, (self._as(computed_as(fn), args[0]),)), computed_as(fn))
        row = FUNCTIONS[fn]
        if isinstance(row, Defined):
            return self.inline(parse(row.text), dict(zip(row.parameters.split(), args, strict=True)))
        conditions = [self._as("bool", args.pop(0))] if fn == "where" else []
        dtype = self._common(fn, row, [self.steps[at] for at in args])
        last = self.steps[args[-1]].step
        if fn == "pow" and dtype == FLOAT and last.fn == CONSTANT and last.number in _POWERS:
            return self.inline(parse(_POWERS[last.number]), {"x": self._as(FLOAT, args[0])})
        terms = {self.steps[at].step.fn: self.steps[at].step for at in args}
        if fn == "add" and terms.keys() == {"erf", CONSTANT} and terms[CONSTANT].number == 1:
            return self.add(Step("one_plus_erf", terms["erf"].args), FLOAT)  # as in a decomposed GELU
        operands = *conditions, *(self._as(dtype, at) for at in args)
        return self.add(Step(fn, operands), "bool" if row.tests else dtype)

    def _as(self, dtype: str, at: int) -> int:
        return at if self.steps[at].dtype == dtype else self.add(Step(dtype, (at,)), dtype)

    @staticmethod
    def _common(fn: str, row: Primitive, operands: Sequence[Typed]) -> str:
        dtypes = {operand.dtype for operand in operands}
        if FLOAT in dtypes or not row.integers:
            if not row.floats:
                raise InputError(f"{fn} takes no floats. Cast them, as in int64(x) or bool(x).")
            return FLOAT
        if dtypes == {"bool"}:
            return "bool" if row.booleans else "int64"
        # A constant takes the type of the other operand, if that holds it.
        sized = [o.dtype for o in operands if o.step.fn != CONSTANT and o.dtype != "bool"]
        common = np.result_type(*sized or dtypes).name
        common = "uint64" if common in FLOATS else common
        limits, numbers = np.iinfo(common), [o.step.number for o in operands if o.step.fn == CONSTANT]
        return common if all(limits.min <= number <= limits.max for number in numbers) else "int64"


def _type_of(number: Number) -> str:
    if isinstance(number, float):
        return FLOAT
    return "bool" if isinstance(number, bool) else "int64" if number < 2**63 else "uint64"
