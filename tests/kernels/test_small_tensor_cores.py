"""The tensor-core solvers for first layers and for small products against float64, on the emulation."""

import emulated
import numpy as np
import pytest
from direct import error_share, random_inputs

from kernelpipe import Conv
from kernelpipe.ops import OPS
from kernelpipe.solver import Variant

EPILOGUE = "silu(sum) * scale + gate"
KERNELS = {"conv_image_mma": 2, "conv_small_mma": 2, "gemm_small_mma": 5}


@pytest.mark.parametrize(
    ("guess", "epilogue"),
    [(0, ""), *(pytest.param(*each, marks=pytest.mark.slow) for each in ((3, ""), (4, ""), (7, EPILOGUE)))],
)
@pytest.mark.parametrize("name", KERNELS)
def test_edge_shapes_match_float64(name, guess, epilogue, device, tmp_path):
    solver = emulated.on_hopper(name, device, tmp_path)
    variant, rng = Variant(solver, solver.guesses[guess]), np.random.default_rng(guess)
    form = {"dtype": variant.params["TYPE"].lower()} | ({"layout": "nhwc"} if solver.op == "conv" else {})
    cases = [case.replace(**form) for case in OPS[solver.op].edge_cases([32])]
    if epilogue:
        cases = cases[0].replace(epilogue=epilogue).lend_epilogue(cases)
    problems = [*filter(variant.applies, cases)]
    assert len({launch.kernel for p in problems for launch in variant.plan(p).launches}) == KERNELS[name]
    library = emulated.build(variant.built_for(problems[0]), tmp_path)
    for problem in problems:
        inputs = random_inputs(problem, rng)
        assert error_share(problem, inputs, emulated.execute(library, variant, problem, inputs)) <= 1, (
            problem.id
        )


def test_a_nan_in_an_image_reaches_only_its_own_windows(device, tmp_path):
    solver = emulated.on_hopper("conv_image_mma", device, tmp_path)
    variant = Variant(solver, solver.guesses[0])
    problem = Conv(n=1, c=3, h=9, w=9, k=8, r=3, s=3, dtype="float16", layout="nhwc")
    inputs = random_inputs(problem, np.random.default_rng(0))
    inputs["x"][0, 4, 4, 0] = np.nan
    assert (
        np.isnan(emulated.execute(emulated.build(variant, tmp_path), variant, problem, inputs)).sum() == 9 * 8
    )
