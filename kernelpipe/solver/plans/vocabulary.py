"""All that a stored plan can name outside itself. A word never changes its meaning."""

import builtins
import dataclasses
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelpipe.solver import Computed, Launch, Local

BINARY: dict[str, Callable[[Any, Any], Any]] = {
    name: getattr(operator, name)
    for name in (
        *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and_", "or_", "xor"),
        *("eq", "ne", "lt", "le", "gt", "ge", "is_", "iadd", "ior", "getitem"),
    )
} | {"within": lambda item, items: item in items}
UNARY: dict[str, Callable[[Any], Any]] = {
    "not_": operator.not_,
    "neg": operator.neg,
    "invert": operator.invert,
}

SCALARS = tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)) + (
    "float32",
    "float64",
)
_BUILTINS = (
    *(
        "abs",
        "all",
        "any",
        "bool",
        "dict",
        "divmod",
        "enumerate",
        "float",
        "getattr",
        "hasattr",
        "int",
        "len",
    ),
    *(
        "isinstance",
        "list",
        "map",
        "max",
        "min",
        "next",
        "range",
        "reversed",
        "round",
        "set",
        "sorted",
        "str",
    ),
    *("sum", "tuple", "type", "zip"),
)
WORDS: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in _BUILTINS},
    **{name: getattr(math, name) for name in ("ceil", "floor", "gcd", "isqrt", "log2", "prod", "sqrt")},
    **{name: getattr(np, name) for name in SCALARS},
    "product": itertools.product,
    "replace": dataclasses.replace,
    "Launch": Launch,
    "Computed": Computed,
    "Local": Local,
}
ITERATORS = ("enumerate", "map", "product", "reversed", "zip")  # which give lists, as they do in C
# Words that the host supplies, which `kernelpipe.backends.hopper` defines.
MAPS = ("boxes_argument", "windows_argument", "map_of_boxes", "map_of_windows")
HOOKS = {"unavailable": "unavailable", "rewrite": "retarget"}  # a solver's methods, and that module's
# Of tuples, lists, dicts, integers and texts.
METHODS = (
    *("__getitem__", "_replace", "append", "bit_count", "bit_length", "count", "extend", "get", "index"),
    *(
        "insert",
        "items",
        "join",
        "keys",
        "lower",
        "pop",
        "popitem",
        "remove",
        "startswith",
        "upper",
        "values",
    ),
)
# What the runtime asks of a solver.
PLANNING = ("allows", "applies", "scratch", "launches", "error_factor")
SETTINGS = ("op", "dtypes", "layouts", "features", "kinds", "index_bits")
