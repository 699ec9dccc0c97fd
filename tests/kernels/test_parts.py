"""float32 on the tensor cores against float64: on an emulation, and on a card that has them."""

import itertools
import random

import direct
import emulated
import numpy as np
import pytest
from direct import error_share, random_inputs
from marks import slow
from random_problems import pick, random_conv, random_gemm, random_gradient, randomly_placed

from kernelpipe import Conv, Gemm
from kernelpipe.backends.opencl.devices import list_devices, open_queue
from kernelpipe.ops.conv import DIRECTIONS
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import find_solver, load_solver
from kernelpipe.tuning.search import propose

SOLVERS = ["gemm_parts", "conv_parts", "conv_weights_parts", "conv_winograd_parts"]
# Between them these reach each way of gathering, with either operand held.
FIXED = [
    *(
        Gemm(m=m, n=n, k=72, trans_a=a, trans_b=b)
        for m, n in [(136, 40), (36, 140)]
        for a in (False, True)
        for b in (False, True)
    ),
    Gemm(m=3, n=5, k=1051, trans_b=True, alpha=-0.5, beta=2),
    Gemm(m=520, n=8, k=200),
    *(
        Conv(n=2, c=c, h=h, w=h, k=32, r=r, s=r, pad_top=r // 2, pad_left=r // 2, layout=layout, direction=d)
        for c, h, r in [(40, 6, 1), (32, 7, 3), (32, 2, 3), (3, 8, 5)]
        for layout in ("nchw", "nhwc")
        for d in DIRECTIONS
    ),
]


def draw(rng):
    if rng.random() < 0.3:
        return pick(rng, lambda p, _: p, randomly_placed)(random_gemm(rng), rng)
    direction, layout = pick(rng, *DIRECTIONS), pick(rng, "nchw", "nhwc")
    if direction == "forward":
        return random_conv(rng).replace(layout=layout, residual=rng.random() < 0.2)
    return random_gradient(direction, rng).replace(layout=layout)


def problems_for(variant, rng, count, most_work):
    def work(p):
        batches, rows, columns, steps = p.extents
        return batches * (rows + 64) * (columns + 64) * (steps + 32)

    form = {"tf32": variant.params["PARTS"] == 1}
    drawn = (draw(rng).replace(**form) for _ in itertools.count())
    found = list(itertools.islice((p for p in drawn if work(p) < most_work and variant.applies(p)), count))
    return found + [p for each in FIXED if variant.applies(p := each.replace(**form))]


def variant_of(solver, seed):
    if seed < 2:
        return Variant(solver, solver.guesses[seed])
    allows = lambda params: solver.allows(params, solver.device)  # noqa: E731
    return Variant(solver, propose(solver.space, allows, [], [], [], 1, random.Random(seed))[0])


@pytest.fixture(params=["emulation", "card"])
def runner(request, device, tmp_path):
    """Gives a variant, and a function that returns its output for a problem and its inputs."""

    def on_the_emulation(name, seed, epilogue=None):
        variant = variant_of(emulated.eagerly_splitting(name, device, tmp_path), seed)
        library = emulated.build(variant.built_for(epilogue) if epilogue else variant, tmp_path)
        return variant, lambda problem, inputs: emulated.execute(library, variant, problem, inputs)

    def on_a_card(name, seed, epilogue=None):
        solver = load_solver(find_solver(name))
        cards = [card for card, _ in list_devices() if solver.allows(solver.guesses[0], card)]
        if not cards:
            pytest.skip("needs an H100 or H200")
        solver.device, queue = cards[0], open_queue(cards[0])
        variant = variant_of(solver, seed)
        program = direct.build(queue, variant.built_for(epilogue) if epilogue else variant)
        return variant, lambda problem, inputs: direct.execute(queue, program, variant, problem, inputs)

    return on_the_emulation if request.param == "emulation" else on_a_card


@pytest.mark.parametrize("seed", [0, *slow(1, 2, 3)])
@pytest.mark.parametrize("name", [*SOLVERS[:2], *slow(*SOLVERS[2:])])
def test_variant_matches_float64(name, seed, runner):
    (variant, run), rng = runner(name, seed), np.random.default_rng(seed)
    for problem in problems_for(variant, rng, 8, 4e6):
        inputs = random_inputs(problem, rng)
        share = error_share(problem, inputs, run(problem, inputs))
        assert share <= variant.solver.error_factor(variant.params), (dict(variant.params), problem.id)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SOLVERS if "weights" not in name])
def test_an_epilogue_matches_float64(name, runner):
    op, rng = name.partition("_")[0], np.random.default_rng(0)
    forward = [p for p in FIXED if p.op == op and getattr(p, "direction", "forward") == "forward"]
    problems = [p.replace(epilogue="gelu(sum) * scale + residual") for p in forward]
    variant, run = runner(name, 0, problems[0])
    inputs = {problem: random_inputs(problem, rng) for problem in problems if variant.applies(problem)}
    shares = {
        problem.id: error_share(problem, given, run(problem, given)) for problem, given in inputs.items()
    }
    assert shares and all(
        share <= variant.solver.error_factor(variant.params) for share in shares.values()
    ), shares


def test_each_pair_of_unusual_values_gives_float32s_product(runner):
    """A sum of one term. A value that is too large for bfloat16 stays finite, and an infinity stays one."""
    most = np.finfo(np.float32).max
    sizes = np.array([0, 1, 0.3, 1.2345678e-20, 1234567.1, 7654321.9, 3.1415927e30, most, np.inf], np.float32)
    values = np.array([*sizes, *-sizes, np.nan], np.float32)
    _, run = runner("gemm_parts", 0)
    got = run(Gemm(m=len(values), n=len(values), k=1), {"a": values, "b": values}).reshape(len(values), -1)
    with np.errstate(all="ignore"):
        exact = np.outer(values, values)
        # Parts may overflow in either direction where the whole product does.
        meant = np.isfinite(exact) | ~np.outer(np.isfinite(values), np.isfinite(values))
    np.testing.assert_allclose(got[meant], exact[meant], rtol=2.0**-22, atol=1e-37)
    assert not np.isfinite(got[~meant]).any()


def test_one_part_serves_only_a_problem_that_asks_for_tf32(device):
    solver, problem = (
        load_solver(find_solver("gemm_parts"), emulated.hopper(device, 132)),
        Gemm(m=9, n=9, k=9),
    )
    three, one = (Variant(solver, solver.guesses[0] | {"PARTS": parts}) for parts in (3, 1))
    assert three.applies(problem) and not one.applies(problem)
    assert three.applies(problem.replace(tf32=True)) and one.applies(problem.replace(tf32=True))


@pytest.mark.parametrize("far", [{"pad_bottom": 2048, "stride_h": 2048}, {"pad_top": 2049}])
def test_a_distance_past_32_bits_is_refused(device, far):
    solver = load_solver(find_solver("conv_parts"), emulated.hopper(device, 132))
    variant, problem = (
        Variant(solver, solver.guesses[0]),
        Conv(n=1, c=64, h=1, w=16384, k=8, r=1, s=1, layout="nhwc"),
    )
    assert variant.applies(problem) and not variant.applies(problem.replace(**far))


def test_a_long_sum_of_positive_terms_errs_less_than_one_in_float32(runner):
    """The tensor cores truncate, so a sum that stayed in them would drift towards zero."""
    rng, (_, run) = np.random.default_rng(0), runner("gemm_parts", 0)
    a, b = rng.random((2, 8, 4096), np.float32)
    got = run(Gemm(m=8, n=8, k=4096, trans_b=True), {"a": a, "b": b}).reshape(8, 8)
    exact, in_turn = a.astype(float) @ b.T, np.cumsum(a[:, None] * b, axis=2)[..., -1]
    assert np.abs(got - exact).max() < np.abs(in_turn - exact).max()
