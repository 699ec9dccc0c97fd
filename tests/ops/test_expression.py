import math

import numpy as np
import pytest

from kernelpipe import Elementwise, InputError
from kernelpipe.ops import problem_from
from kernelpipe.ops.expression import call, evaluate, parse, result_type, statements

X = np.linspace(-7, 7, 1001)
ERF = np.vectorize(math.erf)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("erf(x)", ERF(X)),
        ("(erf(x) + 1) * (2 + erf(x))", (ERF(X) + 1) * (2 + ERF(X))),
        ("gelu(x)", X * (1 + ERF(X / 2**0.5)) / 2),
        ("gelu_tanh(x)", X * (1 + np.tanh((2 / np.pi) ** 0.5 * (X + 0.044715 * X**3))) / 2),
        ("silu(x) - x * sigmoid(x) + mish(x)", X * np.tanh(np.log(1 + np.exp(X)))),
        ("hard_swish(x)", X * np.clip(X + 3, 0, 6) / 6),
        ("celu(x, 2)", np.where(X > 0, X, 2 * (np.exp(X / 2) - 1))),
        ("x % -2.5 + x ** 3", X % -2.5 + X**3),
        ("t = x + 1; where(t > 0, t, -t) * (x < 3)", np.abs(X + 1) * (X < 3)),
    ],
)
def test_functions_have_their_textbook_values(text, expected):
    np.testing.assert_allclose(evaluate(parse(text), {"x": X}).values, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("text", "fused"), [("1 + erf(x)", True), ("erf(x) + 1.0", True), ("erf(x) + 2", False)]
)
def test_a_decomposed_gelu_gets_the_quick_function(text, fused):
    assert ("ONE_PLUS_ERF" in statements(parse(text), ["float32"], ["x"], "float32")) == fused


def test_integers_wrap_and_divide_as_stated():
    a, b = np.array([7, -7, 127, -128, 5], np.int8), np.array([2, 2, 1, -1, 0], np.int8)
    for text, expected in {
        "a + b": [9, -5, -128, 127, 5],
        "quotient(a, b)": [3, -3, 127, -128, 0],
        "a % b": [1, 1, 0, 0, 0],
        "a + 1000": [1007, 993, 1127, 872, 1005],
        "~(a > b) | (b == 0)": [False, True, False, True, True],
    }.items():
        assert evaluate(parse(text), {"a": a, "b": b}).values.tolist() == expected, text
    assert result_type(parse("a / b"), {"a": "int8", "b": "int8"}) == "float32"


def test_the_bound_is_tight_and_knows_when_rounding_decides():
    values, errors = evaluate(parse("gelu(x + 1)"), {"x": X})
    assert (errors <= 2e-6 * np.abs(X + 1)).all() and errors.max() > 0
    compared = evaluate(parse("a * 3 > b"), {"a": np.array([0.1, 0.2]), "b": np.array([0.3, 0.3])})
    assert compared.errors.tolist() == [np.inf, 0]


def test_text_reads_back_as_the_same_expression():
    shared = parse("a")
    for _ in range(100):
        shared = call("add", call("mul", shared, shared), -0.1)
    chain = parse(" - ".join(f"{n}.5 * a" for n in range(60)))
    for expression in shared, chain, parse("(-2) ** -a"), parse("a * b").substitute({"b": parse("a + true")}):
        assert parse(str(expression)) == expression


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gleu(a)", "gelu"),
        ("clip(a, 0)", "takes 3"),
        ("a.b", "not supported"),
        ("a + 'b'", "not supported"),
        ("import os", "must end with its result"),
        ("a +", "no expression"),
        ("", "must end"),
        ("a & 1", "takes no floats"),
        ("out + 1", "none is named"),
        ("-" * 10000 + "a", "too deeply|steps"),
        ("a" * 20000, "limit"),
    ],
    ids=lambda text: text[:12],
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Elementwise(expression=text, shape=(4,))


def test_spellings_of_a_problem_have_one_id_and_sizes_are_no_part_of_a_build():
    spec = {
        "op": "elementwise",
        "expression": "gelu(a+b)",
        "shape": [4, 6],
        "operands": {"b": {"shape": [6]}},
    }
    problem = problem_from(spec)
    assert problem == Elementwise(expression="gelu((a + b))", shape=(4, 6), strides=(6, 1, 0, 1))
    assert problem == problem_from(problem.spec()) and problem.id.startswith("elementwise-4x6-gelu_add_")
    assert problem.kernel_macros == Elementwise.of("gelu(u + v)", (9,)).kernel_macros
    for operands, message in [
        ({"b": {"shape": [4]}}, "does not broadcast"),
        ({"c": {}}, "no input 'c'"),
        ({"b": {"strides": [-6, 1]}}, "before its buffer"),
        ({"b": {"dtype": "float64"}}, "float64"),
        ({"b": {"size": 3}}, "must be a mapping"),
    ]:
        with pytest.raises(InputError, match=message):
            problem_from(spec | {"operands": operands})
