"""The solvers of a convolution's gradients, against float64."""

import itertools

import numpy as np
import pytest
from direct import assert_matches_float64
from marks import slow
from portable import small_variants
from random_problems import random_gradient

from kernelpipe import Conv
from kernelpipe.measure.fixture import Fixture
from kernelpipe.measure.harness import harness_for
from kernelpipe.ops.inputs import for_reference

DIRECTIONS = ("backward_data", "backward_weights")
FORMS = [
    {"dtype": dtype, "layout": layout} for dtype in ("float16", "bfloat16") for layout in ("nchw", "nhwc")
]
SLOW_TO_BUILD = slow("cpu", "cpu_depthwise", "tiled", "3x3", "direct", "winograd", "depthwise")
SLOW_TO_BUILD += slow("cpu_winograd", "cpu_depthwise_planes")
SLOW_TO_BUILD += slow("weights_tiled", "weights_winograd", "weights_depthwise")
DRAWN = 20


def accepted_gradients(variant):
    """Draw until there are enough: conv_weights_winograd accepts about one problem in 250."""
    rng = np.random.default_rng(4)
    drawn = (random_gradient(direction, rng) for _ in range(20_000) for direction in DIRECTIONS)
    return [*itertools.islice(filter(variant.applies, drawn), DRAWN)]


@pytest.mark.parametrize("name", ["plain", "weights_cpu", *SLOW_TO_BUILD])
def test_solver_matches_float64(name, device, queue):
    rng = np.random.default_rng(5)
    for variant in small_variants(f"conv_{name}", device):
        edges = Conv.edge_cases([tile for tile in variant.solver.tiles(variant.params) if tile > 1])
        problems = [
            problem for problem in edges if problem.direction != "forward" and variant.applies(problem)
        ]
        problems += accepted_gradients(variant)
        problems += [problem.replace(**FORMS[at % 4]) for at, problem in enumerate(problems[::3])]
        assert assert_matches_float64(queue, variant, problems, rng) > DRAWN


@pytest.mark.parametrize(
    ("name", "direction"), [("conv_cpu", DIRECTIONS[0]), ("conv_weights_cpu", DIRECTIONS[1])]
)
def test_no_work_on_a_gradient_is_left_out_of_its_time(name, direction, device):
    problem = Conv(n=1, c=8, h=9, w=9, k=8, r=3, s=3, dtype="float16", direction=direction)
    assert not any(launch.prepare for launch in small_variants(name, device)[0].plan(problem).launches)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_reference_kernel_agrees_with_numpy(direction, queue, monkeypatch):
    monkeypatch.setattr("kernelpipe.measure.reference.HOST_FLOPS", {True: 0, False: 0})
    rng = np.random.default_rng(6)
    for form in {}, *FORMS:
        problem = random_gradient(direction, rng).replace(**form, bias=direction == "backward_data")
        fixture = Fixture(harness_for(queue), problem)
        assert fixture.reference.kind == "device", fixture.reference.note
        wanted = problem.exact(for_reference(fixture.host_inputs()))
        for buffer, part in zip(fixture.reference.outputs[problem.output], wanted, strict=True):
            found = fixture.harness.backend.read(buffer, np.empty(part.shape, np.float32))
            np.testing.assert_allclose(found, part, rtol=1e-6, atol=1e-9)
