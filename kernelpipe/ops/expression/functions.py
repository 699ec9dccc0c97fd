"""The functions of expressions, one row each."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.ops.dtypes import TYPES

CASTS = tuple(name for name in TYPES if name != "float64")


class Primitive(NamedTuple):
    """A function with OpenCL text for each kind of operand that it takes. Other kinds are converted.

    In the text {0} and {1} are the operands and {T} is their type. kernels/shared/elementwise/expression.h
    defines the capitals. The text serves scalars and vectors.
    """

    arity: int
    numpy: Callable[..., Any]
    floats: str = ""
    integers: str = ""
    booleans: str = ""
    ulps: float = 0  # how far a float result may be off: for a driver's function, OpenCL's limit
    tests: bool = False  # it gives a boolean
    partial: bool = False  # it gives NaN for some finite operands
    floor: float = 0  # a smaller result may be off by as much as one of this size


class Defined(NamedTuple):
    """A function that is an expression of others."""

    parameters: str
    text: str

    @property
    def arity(self) -> int:
        return len(self.parameters.split())


_ERF_STEP = 1 / 128
_ERF_AT = np.array([math.erf(i * _ERF_STEP) for i in range(6 * 128 + 1)])


def _erf(x: np.ndarray) -> np.ndarray:
    """numpy has none. This is Taylor's series about the nearest tabled point, good to 1e-10."""
    size = np.minimum(np.abs(x), 6)
    nearest = np.rint(np.fmin(size, 6) / _ERF_STEP)
    at = nearest * _ERF_STEP
    h = size - at
    series = h * (1 - h * (at - h * (2 * at * at - 1) / 3))
    return np.copysign(_ERF_AT[nearest.astype(int)] + 2 / math.sqrt(math.pi) * np.exp(-at * at) * series, x)


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where((b < 0) & (a != 1) & (a != -1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b


def _math(name: str, numpy: Callable[..., Any], ulps: float, partial: bool = False) -> Primitive:
    return Primitive(1, numpy, name + "({0})", ulps=ulps, partial=partial)


def _arithmetic(sign: str, numpy: Callable[..., Any]) -> Primitive:
    return Primitive(2, numpy, f"{{0}} {sign} {{1}}", f"WRAPPING({{T}}, {{0}}, {sign}, {{1}})", ulps=1)


def _comparison(sign: str, numpy: Callable[..., Any]) -> Primitive:
    text = f"{{0}} {sign} {{1}}"
    return Primitive(2, numpy, text, f"TO(int)({text})", tests=True)


def _bitwise(sign: str, numpy: Callable[..., Any]) -> Primitive:
    return Primitive(2, numpy, "", f"{{0}} {sign} {{1}}", f"{{0}} {sign} {{1}}")


def _rounding(name: str, numpy: Callable[..., Any]) -> Primitive:
    return Primitive(1, lambda x: numpy(x) if x.dtype.kind == "f" else x, name + "({0})", "{0}")


FUNCTIONS: dict[str, Primitive | Defined] = {
    "add": _arithmetic("+", np.add),
    "sub": _arithmetic("-", np.subtract),
    "mul": _arithmetic("*", np.multiply),
    "div": Primitive(2, np.divide, "{0} / {1}", ulps=2.5),
    "neg": Primitive(1, np.negative, "-{0}", "WRAPPING({T}, (V({T}))(0), -, {0})"),
    "abs": Primitive(1, np.abs, "fabs({0})", "TO({T})(abs({0}))"),
    "sign": Primitive(1, np.sign, "{0} != {0} ? {0} : sign({0})", "clamp({0}, LEAST_SIGN_{T}, ({T})1)"),
    # A NaN in either operand comes through.
    "min": Primitive(2, np.minimum, "({1} < {0} || {1} != {1}) ? {1} : {0}", "min({0}, {1})", "{0} & {1}"),
    "max": Primitive(2, np.maximum, "({0} < {1} || {1} != {1}) ? {1} : {0}", "max({0}, {1})", "{0} | {1}"),
    "pow": Primitive(2, _power, "pow({0}, {1})", "power_{T}({0}, {1})", ulps=16, partial=True),
    # These truncate, as C does. An integer divided by 0 gives 0.
    "quotient": Primitive(2, _quotient, "", "quotient_{T}({0}, {1})"),
    "fmod": Primitive(2, np.fmod, "fmod({0}, {1})", "remainder_{T}({0}, {1})"),
    # This has the sign of b, as in Python.
    "mod": Defined("a b", "r = fmod(a, b); where((r != 0) & ((r < 0) != (b < 0)), r + b, r)"),
    "floor": _rounding("floor", np.floor),
    "ceil": _rounding("ceil", np.ceil),
    "trunc": _rounding("trunc", np.trunc),
    "round": _rounding("rint", np.rint),  # ties go to the even number
    "sqrt": _math("sqrt", np.sqrt, 3, partial=True),
    "rsqrt": _math("rsqrt", lambda x: 1 / np.sqrt(x), 2, partial=True),
    "reciprocal": Defined("x", "1 / x"),
    "exp": _math("EXP", np.exp, 3),
    "expm1": _math("expm1", np.expm1, 3),
    "log": _math("log", np.log, 3, partial=True),
    "log1p": _math("log1p", np.log1p, 2, partial=True),
    "erf": _math("ERF", _erf, 16),
    "one_plus_erf": Primitive(1, lambda x: 1 + _erf(x), "ONE_PLUS_ERF({0})", ulps=8, floor=1),
    "sin": _math("SIN", np.sin, 4),
    "cos": _math("COS", np.cos, 4),
    "tan": _math("TAN", np.tan, 5),
    "asin": _math("asin", np.arcsin, 4, partial=True),
    "acos": _math("acos", np.arccos, 4, partial=True),
    "atan": _math("atan", np.arctan, 5),
    "sinh": _math("sinh", np.sinh, 4),
    "cosh": _math("cosh", np.cosh, 4),
    "tanh": _math("TANH", np.tanh, 7),
    "asinh": _math("asinh", np.arcsinh, 4),
    "acosh": _math("acosh", np.arccosh, 4, partial=True),
    "atanh": _math("atanh", np.arctanh, 5, partial=True),
    "lt": _comparison("<", np.less),
    "le": _comparison("<=", np.less_equal),
    "gt": _comparison(">", np.greater),
    "ge": _comparison(">=", np.greater_equal),
    "eq": _comparison("==", np.equal),
    "ne": _comparison("!=", np.not_equal),
    "isnan": Defined("x", "x != x"),
    "isinf": Defined("x", "abs(x) == inf"),
    # Bit by bit on integers, and logic on booleans.
    "bit_and": _bitwise("&", np.bitwise_and),
    "bit_or": _bitwise("|", np.bitwise_or),
    "bit_xor": _bitwise("^", np.bitwise_xor),
    "invert": Primitive(1, np.invert, "", "~{0}", "!{0}"),
    "shift_left": Primitive(2, np.left_shift, "", "TO(ulong)({1}) < 64 ? {0} << {1} : 0"),
    "shift_right": Primitive(2, np.right_shift, "", "TO(ulong)({1}) < 64 ? {0} >> {1} : {0} >> 63 >> 1"),
    "where": Primitive(3, np.where, "{0} ? {1} : {2}", "TO(long)({0}) ? {1} : {2}", "{0} ? {1} : {2}"),
    "clip": Defined("x low high", "min(max(x, low), high)"),
    "relu": Defined("x", "max(x, 0)"),
    "leaky_relu": Defined("x slope", "where(x < 0, x * slope, x)"),
    "thresholded_relu": Defined("x limit", "where(x > limit, x, 0)"),
    "elu": Defined("x alpha", "where(x < 0, alpha * expm1(x), x)"),
    "selu": Defined("x alpha gamma", "gamma * elu(x, alpha)"),
    "celu": Defined("x alpha", "max(x, 0) + min(alpha * expm1(x / alpha), 0)"),
    "shrink": Defined("x limit bias", "where(x < -limit, x + bias, where(x > limit, x - bias, 0))"),
    "sigmoid": Defined("x", "1 / (1 + exp(-x))"),
    "silu": Defined("x", "x / (1 + exp(-x))"),
    "hard_sigmoid": Defined("x alpha beta", "clip(x * alpha + beta, 0, 1)"),
    "hard_swish": Defined("x", f"x * hard_sigmoid(x, {1 / 6}, 0.5)"),
    "softplus": Defined("x", "max(x, 0) + log1p(exp(-abs(x)))"),
    "softsign": Defined("x", "x / (1 + abs(x))"),
    "mish": Defined("x", "x * tanh(softplus(x))"),
    "gelu": Defined("x", f"0.5 * x * one_plus_erf(x * {math.sqrt(0.5)})"),
    # 1 + tanh(u) is 2·sigmoid(2u), which is quicker and does not cancel.
    "gelu_tanh": Defined("x", f"x / (1 + exp(x * {-math.sqrt(8 / math.pi)} * (1 + 0.044715 * x * x)))"),
}
