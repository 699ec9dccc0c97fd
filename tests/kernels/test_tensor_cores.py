"""The solvers on mma.sync and wgmma against float64: on a card that has them, and on an emulation."""

import math

import emulated
import numpy as np
import pytest
from direct import assert_matches_float64, build, error_share, random_inputs
from emulated import hopper, random_variant
from marks import slow
from random_problems import pick, random_conv, random_gemm

from kernelpipe import Conv, Gemm
from kernelpipe.backends import backend_of
from kernelpipe.backends.execute import BoundPlan
from kernelpipe.backends.opencl.devices import list_devices, open_queue
from kernelpipe.ops.conv import DIRECTIONS
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import find_solver, load_solver

SOLVERS = ["gemm_mma", "conv_mma", "gemm_wgmma", "conv_wgmma"]
# Between them these reach every kernel, a split sum, and the copy engine's writes.
FIXED = [
    *(Conv(n=3, c=c, h=7, w=10, k=9, r=1, s=1, stride_h=2, stride_w=3, bias=True) for c in (5, 32)),
    *(Gemm(m=72, n=136, k=136, trans_a=a, trans_b=b) for a in (False, True) for b in (False, True)),
    Gemm(m=3, n=5, k=2051, trans_b=True, alpha=-0.5, beta=2),
    Gemm(m=264, n=264, k=8, batch=2, trans_b=True),
    Gemm(m=136, n=264, k=136, batch=2, trans_b=True, beta=-2),
    *(
        Conv(n=2, c=c, h=h, w=h, k=24, r=r, s=r, pad_top=r // 2, pad_left=r // 2, layout=layout, **fused)
        for c, h, r in [(72, 4, 1), (24, 7, 3), (200, 2, 3), (3, 8, 5)]
        for layout in ("nchw", "nhwc")
        for fused in [{"relu": True}, {"bias": True}, {"bias": True, "residual": True}]
    ),
]
GRADIENT_SOLVERS = ["conv_mma", "conv_wgmma", "conv_weights_mma", "conv_weights_wgmma"]
FORWARD_OF_GRADIENTS = [
    *(Conv(n=2, c=24, h=5, w=3, k=20, r=1, s=1, bias=True, layout=layout) for layout in ("nchw", "nhwc")),
    Conv(n=3, c=64, h=9, w=7, k=16, r=3, s=3, pad_top=1, pad_left=1, pad_right=1, layout="nhwc"),
    Conv(n=5, c=64, h=9, w=8, k=17, r=3, s=2, stride_h=2, stride_w=2, dilation_w=2, pad_top=1, layout="nhwc"),
    Conv(n=2, c=3, h=30, w=28, k=16, r=3, s=3, stride_h=2, stride_w=2, bias=True),
    Conv(n=2, c=3, h=12, w=15, k=20, r=5, s=3, stride_h=2, dilation_w=2, pad_top=2, bias=True, layout="nhwc"),
]


def draw(op, rng):
    """A random problem, with some of its sizes aligned."""
    problem = random_gemm(rng) if op == "gemm" else random_conv(rng)
    sides = [side for side in ("mnk" if op == "gemm" else "ck") if rng.random() < 0.4]
    step = 8 * getattr(problem, "groups", 1)
    problem = problem.replace(**{side: step * -(-getattr(problem, side) // step) for side in sides})
    if op == "conv":
        return problem.replace(layout=pick(rng, "nchw", "nhwc"), residual=rng.random() < 0.2)
    return problem


def padded_work(variant, problem):
    batches, *sizes, steps = problem.extents
    tiles = [variant.params["TILE_M"], variant.params["TILE_N"]]
    sizes = sizes[::-1] if getattr(problem, "layout", "") == "nhwc" else sizes
    outputs = math.prod(-(-size // tile) * tile for size, tile in zip(sizes, tiles, strict=True))
    return batches * outputs * (steps + 64 * getattr(problem, "r", 1) * getattr(problem, "s", 1))


def problems_for(variant, rng, count, most_work):
    dtype = variant.params["TYPE"].lower()
    form = {"dtype": dtype, "tf32": dtype == "float32"}
    drawn = (draw(variant.solver.op, rng).replace(**form) for _ in range(100 * count))
    found = [p for p in drawn if padded_work(variant, p) < most_work and variant.applies(p)][:count]
    assert len(found) == count
    return found + [p for each in FIXED if variant.applies(p := each.replace(**form))]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SOLVERS)
def test_variant_matches_float64_on_the_emulation(name, seed, device, tmp_path):
    solver = emulated.eagerly_splitting(name, device, tmp_path)
    variant = random_variant(solver, seed) if seed else Variant(solver, solver.guesses[0])
    library, rng = emulated.build(variant, tmp_path), np.random.default_rng(seed)
    problems = problems_for(variant, rng, 8, 2e7)
    kernels = {launch.kernel for problem in problems for launch in variant.plan(problem).launches}
    assert seed or len(kernels) == (6 if solver.op == "gemm" else 7)
    for problem in problems:
        inputs = random_inputs(problem, rng)
        share = error_share(problem, inputs, emulated.execute(library, variant, problem, inputs))
        assert share <= 1, (dict(variant.params), problem.id)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLVERS[2:])
def test_three_warpgroups_match_float64_on_the_emulation(name, device, tmp_path):
    solver, rng = emulated.eagerly_splitting(name, device, tmp_path), np.random.default_rng(0)
    variant = Variant(solver, next(guess for guess in solver.guesses if guess["TILE_M"] == 192))
    library = emulated.build(variant, tmp_path)
    for problem in problems_for(variant, rng, 4, 2e7):
        inputs = random_inputs(problem, rng)
        share = error_share(problem, inputs, emulated.execute(library, variant, problem, inputs))
        assert share <= 1, problem.id


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLVERS)
def test_an_epilogue_matches_float64_on_the_emulation(name, device, tmp_path):
    solver = emulated.eagerly_splitting(name, device, tmp_path)
    variant, rng = Variant(solver, solver.guesses[0]), np.random.default_rng(0)
    problems = [p.replace(relu=False) if p.mirrored else p for p in problems_for(variant, rng, 4, 1e7)]
    problems = [
        p.replace(epilogue="gelu(sum) * scale * gate + residual")
        for p in problems
        if getattr(p, "direction", "forward") == "forward"
    ]
    library = emulated.build(variant.built_for(problems[0]), tmp_path)
    for problem in problems:
        inputs = random_inputs(problem, rng)
        assert error_share(problem, inputs, emulated.execute(library, variant, problem, inputs)) <= 1, (
            problem.id
        )


def gradients_for(variant, rng, count, most_work):
    """Random ones, and those that reach each way of reading the operands."""
    dtype = variant.params["TYPE"].lower()
    form = {"dtype": dtype, "tf32": dtype == "float32"}
    drawn = [draw("conv", rng).replace(relu=False, residual=False, epilogue="") for _ in range(40 * count)]
    found = []
    for problems, most in (drawn, count), (FORWARD_OF_GRADIENTS, None):
        turned = (p.replace(direction=direction, **form) for p in problems for direction in DIRECTIONS[1:])
        found += [
            p for p in turned if (not most or padded_work(variant, p) < most_work) and variant.applies(p)
        ][:most]
    return found


@pytest.mark.parametrize("name", [*slow(*GRADIENT_SOLVERS[:3]), GRADIENT_SOLVERS[3]])
def test_gradient_matches_float64_on_the_emulation(name, device, tmp_path):
    solver = emulated.eagerly_splitting(name, device, tmp_path)
    variant = Variant(solver, solver.guesses[0])
    library, rng = emulated.build(variant, tmp_path), np.random.default_rng(0)
    problems = gradients_for(variant, rng, 3, 1e7)
    kernels = {launch.kernel for problem in problems for launch in variant.plan(problem).launches}
    wanted = {"across_patches", "unfold", "join"} if "weights" in name else {"interleave_16", "fold"}
    assert kernels >= wanted
    for problem in problems:
        inputs = random_inputs(problem, rng)
        share = error_share(problem, inputs, emulated.execute(library, variant, problem, inputs))
        assert share <= 1, (dict(variant.params), problem.id)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", [*SOLVERS, *GRADIENT_SOLVERS[2:]])
def test_variant_matches_float64_on_a_card(name, seed):
    solver = load_solver(find_solver(name))
    cards = [device for device, _ in list_devices() if any(solver.allows(g, device) for g in solver.guesses)]
    if not cards:
        pytest.skip("needs an NVIDIA card with these tensor cores")
    solver.device, queue = cards[0], open_queue(cards[0])
    if reason := solver.unavailable(queue):
        pytest.skip(reason)
    variant = random_variant(solver, seed) if seed else Variant(solver, solver.guesses[0])
    rng = np.random.default_rng(seed)
    problems = [] if "weights" in name else problems_for(variant, rng, 30, 2e8)
    problems += gradients_for(variant, rng, 30, 2e8) if name in GRADIENT_SOLVERS else []
    assert assert_matches_float64(queue, variant, problems, rng)


@pytest.mark.parametrize("name", [*SOLVERS, *GRADIENT_SOLVERS[2:]])
def test_every_guess_is_a_point_that_only_an_nvidia_card_allows(name, device):
    solver = load_solver(find_solver(name))
    for guess in solver.guesses:
        assert all(guess[key] in values for key, values in solver.space.items())
        assert solver.allows(guess, hopper(device, 132)) and not solver.allows(guess, device), guess


def test_queued_launches_each_read_their_own_maps():
    """A launch's arguments may lie where an earlier one's did, and the copy engine caches maps."""
    solver = load_solver(find_solver("gemm_wgmma"))
    cards = [device for device, _ in list_devices() if solver.allows(solver.guesses[0], device)]
    if not cards:
        pytest.skip("needs an H100 or H200")
    solver.device, queue, rng = cards[0], open_queue(cards[0]), np.random.default_rng(0)
    variant, problem = Variant(solver, solver.guesses[0]), Gemm(m=64, n=64, k=64, dtype="float16")
    backend, factors = backend_of(queue), rng.integers(-3, 4, (7, 64, 64)).astype(np.float16)
    bound = BoundPlan(backend, build(queue, variant), variant.plan(problem))
    inputs, outputs = [*map(backend.upload, factors)], [backend.upload(0 * factors[0]) for _ in range(3000)]
    made = {id(buffer): {} for buffer in (*inputs, *outputs)}
    for _ in range(2):  # the second time every map is made, so nothing waits between the launches
        for output in outputs:
            backend.fill(output, np.uint16(0), output.size)
        for at, output in enumerate(outputs):
            for name, buffer in ("a", inputs[at % 7]), ("b", inputs[at % 5]), ("c", output):
                bound.lend(name, buffer, made[id(buffer)])
            bound.enqueue()
    for at, output in enumerate(outputs):
        assert (
            backend.read(output, 0 * factors[0]) == factors[at % 7].astype("f") @ factors[at % 5]
        ).all(), at


def test_scratch_does_not_grow_with_a_filters_height(device):
    solver = load_solver(find_solver("conv_mma"), hopper(device, 132))
    problem = Conv(n=64, c=1, h=160_000, w=1, k=80, r=251, s=1, dtype="float16")
    variant = Variant(solver, solver.guesses[0])
    assert variant.applies(problem)
    assert variant.plan(problem).scratch["packed_x"] <= 16 * problem.tensors()["x"].size


def test_tf32_is_offered_only_to_a_problem_that_asks_for_it(device):
    solver = load_solver(find_solver("gemm_mma"), hopper(device, 132))
    variant = Variant(solver, solver.guesses[0] | {"TYPE": "FLOAT32"})
    problem = Gemm(m=64, n=64, k=64, tf32=True)
    assert variant.applies(problem) and "tf32" in problem.id
    assert not variant.applies(problem.replace(tf32=False))


def test_probe_says_why_wgmma_is_unavailable_on_another_driver(queue):
    assert "do not work with this driver" in load_solver(find_solver("gemm_wgmma")).unavailable(queue)
