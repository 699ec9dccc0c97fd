"""Every function and type of the expressions, in scalars and in vectors, against numpy."""

import numpy as np
import pytest
from direct import assert_matches_float64, build, execute

from kernelpipe import Elementwise
from kernelpipe.ops.dtypes import numpy_type
from kernelpipe.ops.elementwise import Operand
from kernelpipe.ops.expected import expected_outputs, share_of_bound
from kernelpipe.ops.expression import CASTS, FUNCTIONS
from kernelpipe.ops.inputs import for_reference, host_inputs
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import find_solver, load_solver

POINTS = {
    "plain": {},
    "cpu": {},
    "tiles": {"SIDE": 32},
    "packs": {"WIDTH": 8, "DEPTH": 2, "GROUP": 128},
}
SPECIAL = [0.0, -0.0, 1, -1, 0.5, 2, -3, np.inf, -np.inf, np.nan, 88.5, -100, 1e30, 1e-30]
ON_FLOATS = [name for name, row in FUNCTIONS.items() if getattr(row, "floats", True)]
ON_INTEGERS = [name for name, row in FUNCTIONS.items() if getattr(row, "integers", name in ("mod", "clip"))]


def variant_of(name, device, **changes):
    if name == "cpu" and device.narrow:
        pytest.skip("needs a driver that compiles for the CPU's whole width")
    return Variant(load_solver(find_solver(f"elementwise_{name}"), device), POINTS[name] | changes)


def assert_right(queue, variant, problem, inputs, labels=None):
    got = execute(queue, build(queue, variant.built_for(problem)), variant, problem, inputs)
    expected = expected_outputs(problem, for_reference(inputs))["out"]
    for row, label in enumerate(labels or [problem.expression]):
        at = row if labels else ...
        part = expected._replace(values=expected.values[at], magnitudes=expected.magnitudes[at])
        assert share_of_bound(got[at], part, problem.error_terms) <= 1, label
        assert (part.magnitudes < 0).mean() < 0.1, label


def one_row_each(texts, length, dtype):
    """Return a problem whose rows take these expressions, so that one build tries them all."""
    text = (
        f"r = {texts[0]}; " + "".join(f"r = where(row == {at}, {t}, r); " for at, t in enumerate(texts)) + "r"
    )
    operands = {"row": Operand((len(texts), 1), "int32")}
    problem = Elementwise.of(text, (len(texts), length), dtype, operands)
    return problem, host_inputs(problem) | {"row": np.arange(len(texts), dtype=np.int32)[:, None]}


def calls(names):
    return [f"{name}({', '.join('abc'[: FUNCTIONS[name].arity])})" for name in names]


@pytest.mark.parametrize("name", ["plain", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("half", [0, 1])
def test_float_functions_keep_to_their_bounds(name, half, queue, device):
    texts = [*calls(ON_FLOATS), "a ** 3", "float16(a) + bfloat16(b)", "int32(a)", "bool(a) ^ (b > 0)"][
        half::2
    ]
    problem, inputs = one_row_each(texts, 4096, "float32")
    rng, count = np.random.default_rng(0), len(SPECIAL)
    for at, key in enumerate("abc"):
        inputs[key] = (rng.normal(size=problem.shape) * 4 ** rng.uniform(-3, 2, problem.shape)).astype("f")
        inputs[key][:, : count**2] = (np.tile(SPECIAL, count), np.repeat(SPECIAL, count), 0.5)[at]
    assert_right(queue, variant_of(name, device), problem, inputs, texts)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("plain", "int8"), ("plain", "uint64"), pytest.param("cpu", "int64", marks=pytest.mark.slow)],
)
def test_integer_functions_are_exact(name, dtype, queue, device):
    texts = [f"{dtype}({text})" for text in calls(ON_INTEGERS)]
    problem, inputs = one_row_each(texts, 512, dtype)
    inputs["a"][:, :2], inputs["b"][:, :2] = np.iinfo(dtype).min, np.array([-1, 0]).astype(dtype)
    assert_right(queue, variant_of(name, device), problem, inputs, texts)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *(("plain", "bool"), ("cpu", "float16")),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [("packs", "bool"), ("tiles", "float16")]),
    ],
)
def test_every_type_is_read_in_one_expression(name, dtype, queue, device):
    operands = {f"x_{each}": Operand(dtype=each) for each in CASTS}
    operands |= {f"x_{each}": Operand(dtype=each, strides=(1, 3)) for each in ("float16", "int8", "int64")}
    terms = [f"x_{each} % 7" if numpy_type(each).kind in "iu" else f"x_{each}" for each in CASTS]
    text = " + ".join(terms) + " > 25" * (dtype == "bool")
    problem = Elementwise.of(text, (3, 40), dtype, operands)
    assert_right(queue, variant_of(name, device), problem, host_inputs(problem))


@pytest.mark.parametrize(
    ("name", "changes"), [*((name, {}) for name in POINTS), ("packs", {"WIDTH": 1, "DEPTH": 4, "GROUP": 256})]
)
def test_edge_shapes_and_views(name, changes, queue, device):
    variant = variant_of(name, device, **changes)
    cases = Elementwise.edge_cases([tile for tile in variant.solver.tiles(variant.params) if tile > 1])
    assert assert_matches_float64(queue, variant, cases, np.random.default_rng(0)) > 5
