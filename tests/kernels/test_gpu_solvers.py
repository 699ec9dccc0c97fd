"""The GPU and plain solvers against float64, on random shapes and parameters.

They run on the CPU device, planned as for a large GPU so that sums are split, and on a GPU if there is one.
"""

import dataclasses
import random

import numpy as np
import pytest
from direct import assert_matches_float64
from random_problems import pick, random_conv, random_gemm, size

from kernelpipe import Gemm
from kernelpipe.backends.opencl.devices import list_devices, open_queue
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import find_solver, load_solver
from kernelpipe.tuning.search import propose

SOLVERS = [
    *("gemm_plain", "gemm_skinny", "gemm_tiled"),
    *(
        "conv_3x3",
        "conv_depthwise",
        "conv_direct",
        "conv_plain",
        "conv_reduce",
        "conv_tiled",
        "conv_winograd",
    ),
]
PROBLEMS = 40


def draw(name, rng):
    """A random problem, moved towards what the solver is for."""
    if name.startswith("gemm"):
        problem = random_gemm(rng)
        if name == "gemm_skinny":
            problem = problem.replace(**{pick(rng, "m", "n"): size(rng, 9)}, k=size(rng, 30_000))
        sizes = {side: 4 * -(-getattr(problem, side) // 4) for side in "nk" if rng.random() < 0.4}
        return problem.replace(**sizes)
    problem = random_conv(rng)
    dense = {"groups": 1, "stride_h": 1, "stride_w": 1, "dilation_h": 1, "dilation_w": 1}
    sides = ("pad_top", "pad_bottom", "pad_left", "pad_right")
    if name == "conv_winograd":
        r = pick(rng, 3, 3, 5)
        pads = {side: int(rng.integers(r)) for side in sides}
        return problem.replace(
            **dense, **pads, r=r, s=r, c=15 + size(rng, 60), h=problem.h + 4, w=problem.w + 4
        )
    if name == "conv_3x3":
        steps = {**dense, "groups": problem.groups}
        return problem.replace(**steps, r=3, s=3, h=problem.h + 4, w=problem.w + 4, residual=pick(rng, 0, 1))
    if name == "conv_reduce":
        h, w = size(rng, 7), size(rng, 7)
        return problem.replace(**dense, **dict.fromkeys(sides, 0), c=size(rng, 3000), h=h, r=h, w=w, s=w)
    if name == "conv_depthwise":
        if side := pick(rng, 0, 3, 5, 7):
            square = {**dense, "r": side, "s": side, "stride_h": pick(rng, 1, 2), "stride_w": pick(rng, 1, 2)}
            problem = problem.replace(**square, h=problem.h + side, w=problem.w + side)
        return problem.replace(groups=problem.c, k=problem.c * pick(rng, 1, 1, 2))
    return problem


def check(name, device, queue, seed, largest_item):
    solver, rng = load_solver(find_solver(name), device), np.random.default_rng(seed)

    def is_valid(point):
        return (
            solver.allows(point, device) and point.get("ITEM_M", 1) * point.get("ITEM_N", 1) <= largest_item
        )

    variant = Variant(solver, propose(solver.space, is_valid, [], [], [], 1, random.Random(seed))[0])
    problems = []
    for _ in range(100 * PROBLEMS):
        problem = draw(name, rng)
        problem = problem.replace(dtype=pick(rng, *solver.dtypes))
        problem = problem.replace(layout=pick(rng, *solver.layouts)) if solver.op == "conv" else problem
        if len(problems) < PROBLEMS and problem.flops < 2e7 and variant.applies(problem):
            problems.append(problem)
    assert assert_matches_float64(queue, variant, problems, rng) == PROBLEMS


@pytest.mark.parametrize("name", SOLVERS)
def test_random_variant_matches_float64_on_the_cpu(name, device, queue):
    large = dataclasses.replace(device, compute_units=132, local_mem_size=48 << 10, max_work_group_size=256)
    # PoCL takes long to compile a large register tile.
    check(name, large, queue, seed=0, largest_item=32)


@pytest.mark.parametrize("name", SOLVERS)
def test_random_variants_match_float64_on_a_gpu(name):
    gpus = [device for device, _ in list_devices() if device.kind == "gpu"]
    if not gpus:
        pytest.skip("needs a GPU")
    for seed in range(3):
        check(name, gpus[0], open_queue(gpus[0]), seed, largest_item=256)


@pytest.mark.parametrize("name", ["gemm_skinny", "conv_depthwise", "conv_tiled"])
def test_variant_built_for_one_problem_matches_float64(name, device, queue):
    solver, rng = load_solver(find_solver(name), device), np.random.default_rng(2)
    params = min(solver.guesses, key=lambda point: point.get("ITEM_M", 1) * point.get("ITEM_N", 1))
    problem = next(p for p in iter(lambda: draw(name, rng), None) if Variant(solver, params).applies(p))
    variant = Variant(solver, params, specialised_for=problem)
    assert "SHAPE" in variant.defines
    assert assert_matches_float64(queue, variant, [problem, problem.replace(n=problem.n + 1)], rng) == 1


@pytest.mark.parametrize("name", SOLVERS)
def test_every_guess_is_a_point_that_a_gpu_allows(name, device):
    solver = load_solver(find_solver(name))
    gpu = dataclasses.replace(device, local_mem_size=48 << 10, max_work_group_size=1024)
    for guess in solver.guesses:
        assert all(guess[key] in values for key, values in solver.space.items())
        assert solver.allows(guess, gpu), guess


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_skinny_gemm_reads_16_bits_in_place_and_finishes_whole_and_split_sums(dtype, device, queue):
    solver = load_solver(find_solver("gemm_skinny"), dataclasses.replace(device, compute_units=132))
    variant, form = Variant(solver, {"VECTORS": 4, "LINES": 4}), {"m": 3, "n": 20, "dtype": dtype}
    problems = [
        Gemm(**form, k=k, trans_b=turned, **ending)
        for k in (40, 41, 20_000)
        for turned in (False, True)
        for ending in ({"alpha": 0.5, "beta": 2}, {"epilogue": "gelu(sum + bias) + residual"})
    ]
    assert {tuple(variant.plan(problem).scratch) for problem in problems} == {(), ("partial",)}
    assert assert_matches_float64(queue, variant, problems, np.random.default_rng(0)) == len(problems)
