"""A bias that dwarfs the sum, as after folding a batch normalisation, costs no solver its error bound."""

import re

import numpy as np
import pytest
from direct import build, error_share, execute, random_inputs
from portable import SOLVERS, accepted, small_variants

from kernelpipe import Conv

PROBLEMS = [
    Conv(n=1, c=256, h=12, w=12, k=16, r=3, s=3, bias=True),
    Conv(n=1, c=64, h=12, w=12, k=16, r=3, s=3, bias=True),
    Conv(n=2, c=256, h=3, w=3, k=64, r=3, s=3, bias=True),
    Conv(n=1, c=8, h=30, w=30, k=8, r=15, s=15, groups=8, bias=True),
    Conv(n=1, c=8, h=30, w=30, k=8, r=3, s=3, groups=8, bias=True),
]


@pytest.mark.parametrize("name", [name for name in SOLVERS if re.match("conv_(?!weights)", name)])
def test_solver_keeps_its_bound_with_small_weights(name, device, queue):
    variant, rng = small_variants(name, device)[0], np.random.default_rng(0)
    problem = accepted(variant, PROBLEMS)[0]
    inputs = random_inputs(problem, rng)
    inputs["w"] *= 0.001
    got = execute(queue, build(queue, variant), variant, problem, inputs)
    assert error_share(problem, inputs, got) <= variant.solver.error_factor(variant.params)
