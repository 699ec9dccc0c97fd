"""The CPU solvers against float64, on edge shapes and on random shapes and parameters."""

import dataclasses
import itertools

import numpy as np
import pytest
from direct import assert_matches_float64
from under_oclgrind import under_oclgrind

from kernelpipe import Conv, Gemm
from kernelpipe.catalog import builtin_solvers, find_solver, load_solver
from kernelpipe.errors import InputError
from kernelpipe.ops import OPS
from kernelpipe.solver import Variant

SOLVERS = [name for name in builtin_solvers() if "_cpu" in name]


def size(rng, largest):
    return int(largest ** rng.random() + 0.5)


def pick(rng, *values):
    return values[rng.integers(len(values))]


def random_gemm(rng):
    return Gemm(
        m=size(rng, 300),
        n=size(rng, 600),
        k=size(rng, 1500),
        batch=pick(rng, 1, 1, 3),
        trans_a=pick(rng, False, True),
        trans_b=pick(rng, False, True),
        alpha=pick(rng, 1.0, -0.75),
        beta=pick(rng, 0.0, 0.0, 1.0, -2.5),
    )


def random_conv(rng):
    groups = pick(rng, 1, 1, 1, 2, 7)
    c, k = (1, pick(rng, 1, 2)) if groups == 7 else (size(rng, 300), size(rng, 70))
    r, s = pick(rng, (1, 1), (3, 3), (3, 3), (size(rng, 7), size(rng, 7)))
    fields = {"n": size(rng, 5), "c": c * groups, "k": k * groups, "r": r, "s": s, "groups": groups}
    fields |= {"h": size(rng, 30), "w": size(rng, 70), "bias": pick(rng, 0, 1), "relu": pick(rng, 0, 1)}
    fields |= {"pad_top": r // 2, "pad_bottom": r // 2, "pad_left": s // 2, "pad_right": s // 2}
    if rng.random() < 0.5:
        fields |= {name: pick(rng, 0, 1, 4) for name in ("pad_top", "pad_left")}
        fields |= {name: pick(rng, -2, 0, 1, 3) for name in ("pad_bottom", "pad_right")}
    if rng.random() < 0.5:
        fields |= {name: size(rng, 4) for name in ("stride_h", "stride_w", "dilation_h", "dilation_w")}
    try:
        return Conv(**fields)
    except InputError:
        return random_conv(rng)


def random_problems(op, rng, count):
    return [{"gemm": random_gemm, "conv": random_conv}[op](rng) for _ in range(count)]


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


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("width", [4, 8, 16])
def test_first_guess_has_the_width_of_the_device(name, width, device):
    assert first_guess(solver_on(name, device, vector_width=width)).params["WIDTH"] == width


def check_small_shapes(device, queue, name):
    rng, solver = np.random.default_rng(1), solver_on(name, device, compute_units=4)
    small = [p for p in random_problems(solver.op, rng, 200) if p.flops < 40_000]
    assert assert_matches_float64(queue, Variant(solver, solver.guesses[0]), small[:16], rng) >= 8


@pytest.mark.parametrize("name", SOLVERS)
def test_oclgrind_finds_no_bad_access_or_race(name):
    assert under_oclgrind(check_small_shapes, name, races=True) == ""
