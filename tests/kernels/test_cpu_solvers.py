"""The CPU solvers against float64, on edge shapes and on random shapes and parameters."""

import dataclasses
import itertools

import numpy as np
import pytest
from direct import assert_matches_float64
from marks import slow
from random_problems import pick, random_problems
from under_oclgrind import under_oclgrind

from kernelpipe.ops import OPS, Conv
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import builtin_solvers, find_solver, load_solver

SOLVERS = [name for name in builtin_solvers() if name == "gemm_cpu" or name.startswith("conv_cpu")]


def solver_on(name, device, **changes):
    return load_solver(find_solver(name), dataclasses.replace(device, **changes))


def first_guess(solver):
    return Variant(solver, next(params for params in solver.guesses if solver.allows(params, solver.device)))


@pytest.mark.parametrize("name", SOLVERS)
def test_first_guess_matches_float64_on_edge_and_random_shapes(name, device, queue):
    rng, variant = np.random.default_rng(0), first_guess(solver_on(name, device))
    op = variant.solver.op
    problems = OPS[op].edge_cases(variant.solver.tiles(variant.params)) + random_problems(op, rng, 100)
    assert assert_matches_float64(queue, variant, problems, rng) >= 30


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize(("width", "cores"), [(8, 6), (4, 37)])
def test_random_variant_planned_for_another_cpu_matches_float64(name, width, cores, device, queue):
    rng, solver = (
        np.random.default_rng(width),
        solver_on(name, device, vector_width=width, compute_units=cores),
    )
    points = [dict(zip(solver.space, v, strict=True)) for v in itertools.product(*solver.space.values())]
    params = pick(rng, *(p for p in points if p["WIDTH"] == width and solver.allows(p, solver.device)))
    problems = random_problems(solver.op, rng, 100)
    assert assert_matches_float64(queue, Variant(solver, params), problems, rng) >= 8


@pytest.mark.parametrize("name", ["conv_cpu", "conv_cpu_winograd", "conv_cpu_depthwise_planes"])
def test_epilogue_meets_its_channel_in_every_block_and_last_pixel(name, device, queue):
    sizes = [(1, 1, 1), (3, 1, 1), (1, 7, 7), (2, 5, 5), (3, 45, 39), (1, 21, 301)]
    fused = {"bias": True, "residual": True, "epilogue": "silu(sum) * scale + gate"}
    problems = [
        Conv(
            n=n, c=35, h=h, w=w, k=70, groups=groups, **Conv.expand({"r": r, "s": r, "pad": r // 2}), **fused
        )
        for (n, h, w), (r, groups) in itertools.product(sizes, [(1, 1), (3, 1), (3, 35)])
    ]
    variant = first_guess(solver_on(name, device, compute_units=2))
    assert assert_matches_float64(queue, variant, problems, np.random.default_rng(2)) >= len(sizes)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("width", [4, 8, 16])
def test_first_guess_has_the_width_of_the_device(name, width, device):
    for narrow, usable in (False, width), (True, min(width, 8)):
        assert (
            first_guess(solver_on(name, device, vector_width=width, narrow=narrow)).params["WIDTH"] == usable
        )


def check_small_shapes(device, queue, name):
    rng, solver = np.random.default_rng(1), solver_on(name, device, compute_units=4)
    variant = Variant(solver, solver.guesses[0])
    most = 40_000 * solver.saving(variant.params)
    small = [p for p in random_problems(solver.op, rng, 1000) if p.flops < most and variant.applies(p)]
    assert assert_matches_float64(queue, variant, small[:16], rng) >= 8


@pytest.mark.parametrize("name", [slow(name)[0] if "winograd" in name else name for name in SOLVERS])
def test_oclgrind_finds_no_bad_access_or_race(name):
    assert under_oclgrind(check_small_shapes, name, races=True) == ""
