"""An epilogue: the expression that turns a product's sums into its output, before the one rounding.

    Gemm(m=64, n=64, k=64, epilogue="gelu(sum + bias)")
    Conv(..., bias=True, epilogue="silu(sum) * scale + residual")

`sum` is what the problem gives without one. Each other name is a further input, of the problem's type.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelpipe.errors import InputError, suggest
from kernelpipe.ops.expression import Bounded, Expression, call, parse, result_type, statements
from kernelpipe.ops.expression.opencl import bounded_statements
from kernelpipe.ops.expression.verifying import referenced

SUM = "sum"
PER_CHANNEL = ("bias", "scale", "shift")  # one value for each column of a GEMM, or filter of a convolution
WHOLE = ("residual", "gate")  # of the output's shape
_BIASED = (parse("sum + bias").steps, parse("bias + sum").steps)


def checked(text: str) -> Expression:
    expression, known = parse(text), (SUM, *PER_CHANNEL, *WHOLE)
    for name in expression.names:
        if name not in known:
            raise InputError(f"an epilogue has no input '{name}'. {suggest(name, known)}")
    if SUM not in expression.names:
        raise InputError(f"the epilogue '{expression}' does not use '{SUM}', the product's result.")
    result_type(expression, dict.fromkeys(known, "float32"))
    return expression


@functools.lru_cache(maxsize=256)
def extras(text: str) -> tuple[str, ...]:
    """Return the inputs that an epilogue adds, in the order in which an invoker takes them."""
    return tuple(name for name in (*PER_CHANNEL, *WHOLE) if text and name in parse(text).names)


def after_bias(expression: Expression) -> Expression | None:
    """Return it as an expression of `sum + bias`, named `sum`, if it uses neither in another way."""
    parts: list[Any] = []
    for step in expression.steps:
        args = [parts[at] for at in step.args]
        parts.append(call(step.fn, *args) if args else Expression((step,)))
        if parts[-1].steps in _BIASED:
            parts[-1] = parse("biased")
    return None if {SUM, "bias"} & {*parts[-1].names} else parts[-1].substitute({"biased": SUM})


@functools.lru_cache(maxsize=256)
def macros(text: str) -> str:
    """Return the macros of kernels/shared/elementwise/epilogue.h."""
    expression, names = parse(text), extras(text)
    values = [name if name == SUM else f"e{names.index(name)}" for name in expression.names]
    body = statements(expression, ["float32"] * len(values), values, "float32")
    each = " ".join(f"F({at}, {int(name in WHOLE)})" for at, name in enumerate(names))
    return f"#define EACH_EXTRA(F) {each}\n#define EPILOGUE {body}\n"


def bounded_steps(text: str) -> str | None:
    """Return the STEPS of kernelpipe/measure/epilogue_reference.cl, if it can follow this epilogue."""
    inputs = {name: (f"{'WHOLE' if name in WHOLE else 'PER_CHANNEL'}({name})", "0") for name in extras(text)}
    return bounded_statements(parse(text), inputs | {SUM: ("sum", "sum_error")})


def applied(
    text: str, sums: np.ndarray, errors: np.ndarray, inputs: Mapping[str, np.ndarray], dtype: str, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the outputs, and their magnitudes in units of this error. `inputs` broadcast to the sums."""
    # A right kernel may have NaN for an infinite sum.
    errors = np.where(np.isfinite(sums), errors, np.where(np.isnan(sums), 0, np.inf))
    values, magnitudes = referenced(
        parse(text), {**inputs, SUM: Bounded(sums, errors)}, sums.shape, dtype, unit
    )
    # A solver's error factor may carry a sum out of a flat stretch, such as ReLU's, so the sum's bound stays.
    return values, np.where(
        magnitudes < 0, magnitudes, np.maximum(magnitudes, np.where(errors < np.inf, errors / unit, 0))
    )
