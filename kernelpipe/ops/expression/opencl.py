"""An expression as OpenCL C, in the terms of kernels/shared/elementwise/expression.h.

None of a user's text gets here: inputs go by the names that the caller gives, and constants are numbers.
"""

import math
from collections.abc import Mapping, Sequence

from kernelpipe.ops.dtypes import TYPES
from kernelpipe.ops.expression.evaluation import ULP
from kernelpipe.ops.expression.functions import CASTS
from kernelpipe.ops.expression.lowering import FLOAT, Typed, computed_as, lowered, primitive
from kernelpipe.ops.expression.tree import CONSTANT, INPUT, Expression, Number

_NARROW = {"int8": "char", "uint8": "uchar", "int16": "short", "uint16": "ushort"}
_NARROW |= {"int32": "int", "uint32": "uint"}


def held_as(dtype: str) -> str:
    """Return the OpenCL type of a variable that holds values of this type."""
    return {FLOAT: "float", "bool": "int", "uint64": "ulong"}.get(computed_as(dtype), "long")


def statements(expression: Expression, dtypes: Sequence[str], values: Sequence[str], result: str) -> str:
    """Return a function's body, on one line. `dtypes` and `values` are those of the expression's names."""
    program, lines = lowered(expression, tuple(dtypes), result), []
    for at, (step, dtype) in enumerate(program):
        if step.fn == INPUT:
            text = values[expression.names.index(step.word)]
        elif step.fn == CONSTANT:
            text = _constant(step.number, dtype)
        elif step.fn in CASTS:
            text = _cast(f"v{step.args[0]}", program[step.args[0]].dtype, step.fn)
        else:
            text = _call(program[at], program[step.args[-1]].dtype)
        lines.append(f"const V({held_as(dtype)}) v{at} = {text};")
    return " ".join([*lines, f"return v{len(program) - 1};"])


def bounded_statements(expression: Expression, inputs: Mapping[str, tuple[str, str]]) -> str | None:
    """Return `evaluate` in float64, or None if the expression has more than floats and their functions.

    `inputs` has the text of each one's value and error. measure/epilogue_reference.cl has the rest.
    """
    program, lines = lowered(expression, (FLOAT,) * len(expression.names), FLOAT), []
    for at, (step, dtype) in enumerate(program):
        if step.fn == INPUT:
            value, error = inputs[step.word]
        elif step.fn == CONSTANT:
            value, error = _constant(float(step.number), FLOAT), "0"
        elif step.fn == FLOAT:
            value, error = f"v{step.args[0]}", f"e{step.args[0]}"
        elif dtype != FLOAT or step.fn in CASTS or step.fn == "where":
            return None
        else:
            row, names = primitive(step.fn), [f"v{arg}" for arg in step.args]
            value = row.floats.format(*names)
            error = (
                f"{row.ulps * ULP} * fmax(fabs(v{at}), {row.floor:f}) + {bool(row.ulps) * TYPES[FLOAT].tiny}"
            )
            for i, arg in enumerate(step.args):
                ends = (row.floats.format(*names[:i], f"(v{arg} {s} e{arg})", *names[i + 1 :]) for s in "+-")
                error += f" + change(v{at}, {', '.join(ends)})"
        lines.append(f"const double v{at} = {value}, e{at} = {error}; usual &= fabs(v{at}) + e{at} < 1e38;")
    return " ".join([*lines, f"value = v{at}, error = e{at};"])


def _constant(number: Number, dtype: str) -> str:
    if dtype == "bool":
        return f"(V(int))({int(number)}) != 0"
    if dtype != FLOAT:
        return f"({held_as(dtype)}){number % 2**64}UL"
    return f"{number!r}f" if math.isfinite(number) else str(number).upper().replace("INF", "INFINITY")


def _cast(value: str, old: str, new: str) -> str:
    if old == new:
        return value
    if new == "bool":
        return f"TO(int)({value} != 0)"
    if new != computed_as(new):
        return f"decode_{new}(encode_{new}({value}))"
    saturates = "_SATURATED" if old == FLOAT else ""
    return _wrapped(f"TO{saturates}({held_as(new)})({value}{' & 1' * (old == 'bool')})", new)


def _call(typed: Typed, operands: str) -> str:
    row = primitive(typed.step.fn)
    text = row.floats if operands == FLOAT else row.booleans if operands == "bool" else row.integers
    return _wrapped(text.format(*(f"v{at}" for at in typed.step.args), T=held_as(operands)), typed.dtype)


def _wrapped(text: str, dtype: str) -> str:
    return f"TO(long)(TO({_NARROW[dtype]})({text}))" if dtype in _NARROW else text
