"""The tensor-core solver for first layers against float64, on the emulation."""

import emulated
import numpy as np
import pytest
from direct import error_share, random_inputs
from marks import slow

from kernelpipe import Conv
from kernelpipe.solver import Variant


@pytest.mark.parametrize("guess", [0, *slow(3, 4, 7)])
def test_first_layers_match_float64_and_a_nan_stays_in_its_windows(guess, device, tmp_path):
    solver = emulated.on_hopper("conv_image_mma", device, tmp_path)
    variant, rng = Variant(solver, solver.guesses[guess]), np.random.default_rng(guess)
    form = {"dtype": variant.params["TYPE"].lower(), "layout": "nhwc"}
    problems = [p for case in Conv.edge_cases([]) if variant.applies(p := case.replace(**form))]
    assert len(problems) >= 6
    if guess == 7:
        problems = [p.replace(relu=False, epilogue="silu(sum) * scale + gate") for p in problems]
    library = emulated.build(variant.built_for(problems[0]), tmp_path)
    for problem in problems:
        inputs = random_inputs(problem, rng)
        assert error_share(problem, inputs, emulated.execute(library, variant, problem, inputs)) <= 1, (
            problem.id
        )
    problem = Conv(n=1, c=3, h=9, w=9, k=8, r=3, s=3, epilogue=problem.epilogue, **form)
    inputs = random_inputs(problem, rng)
    inputs["x"][0, 4, 4, 0] = np.nan
    assert np.isnan(emulated.execute(library, variant, problem, inputs).astype("f")).sum() == 9 * 8
