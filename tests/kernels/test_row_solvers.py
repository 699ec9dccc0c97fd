"""What the edge shapes of attention, normalisations and reductions do not show."""

import numpy as np
import pytest
from direct import build, execute, random_inputs
from marks import slow
from portable import small_variants

from kernelpipe.measure.fixture import Fixture
from kernelpipe.measure.harness import harness_for
from kernelpipe.ops import Attention, Norm, Reduce
from kernelpipe.ops.attention_cases import options
from kernelpipe.ops.inputs import for_reference


def runner(name, device, queue):
    variant = small_variants(name, device)[0]
    program = build(queue, variant)
    return lambda problem, **inputs: execute(queue, program, variant, problem, inputs)


@pytest.mark.parametrize("name", ["norm_plain", *slow("norm_cpu", "norm_rows", "norm_split", "norm_twice")])
def test_large_mean_costs_a_normalisation_no_digits(name, device, queue):
    x = (4096 + np.random.default_rng(0).normal(size=(3, 512))).astype(np.float32)
    y = runner(name, device, queue)(Norm(n=3, c=512), x=x)
    np.testing.assert_allclose(y.std(1), 1, rtol=1e-3)


@pytest.mark.parametrize(
    "name", ["attention_plain", *slow("attention_cpu", "attention_tiled", "attention_split")]
)
def test_hidden_row_gives_zeros_and_a_row_of_the_lowest_number_gives_the_mean(name, device, queue):
    problem = Attention(q_len=9, k_len=150, width=64, mask="additive")
    inputs = random_inputs(problem, np.random.default_rng(0))
    inputs["mask"][..., 0, :], inputs["mask"][..., 1, :] = -np.inf, np.finfo(np.float32).min
    o = runner(name, device, queue)(problem, **inputs)[0, 0]
    assert not o[0].any()
    np.testing.assert_allclose(o[1], inputs["v"][0, 0].mean(0), atol=1e-6)


@pytest.mark.parametrize("name", ["reduce_plain", *slow("reduce_lanes")])
def test_nan_and_infinities_reduce_as_in_numpy(name, device, queue):
    run, x = runner(name, device, queue), np.full((3, 5000), -np.inf, np.float32)
    x[1, [7, 4000]], x[2, [9, 4500]] = np.nan, np.inf
    for fn, last, expected in [
        ("argmax", False, [0, 7, 9]),
        ("argmax", True, [4999, 4000, 4500]),
        ("argmin", False, [0, 7, 0]),
        ("min", False, [-np.inf, np.nan, -np.inf]),
        ("log_sum_exp", False, [-np.inf, np.nan, np.inf]),
    ]:
        got = run(Reduce(fn=fn, shape=x.shape, axes=(1,), last=last), x=x)
        np.testing.assert_array_equal(got.ravel(), expected, fn)


def test_reference_kernel_of_attention_agrees_with_numpy(queue, monkeypatch):
    monkeypatch.setattr("kernelpipe.measure.reference.HOST_FLOPS", {True: 0, False: 0})
    harness = harness_for(queue)
    plain = Attention(batch=2, heads=4, kv_heads=2, q_len=5, k_len=9, width=6, v_width=35, dtype="float16")
    problems = [p for option in options(plain) if (p := plain.replace(**option)).reference_launch()]
    assert len(problems) > 8
    for problem in problems:
        fixture = Fixture(harness, problem)
        assert fixture.reference.kind == "device", fixture.reference.note
        on_host = problem.reference(for_reference(fixture.host_inputs()))
        for buffer, expected in zip(fixture.reference.outputs["o"], on_host, strict=True):
            got = harness.backend.read(buffer, np.empty(expected.shape, np.float32))
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-9)
