"""The small problems on which a library checks a build before its first use."""

import dataclasses

import numpy as np
import pytest

from kernelpipe.ops import OPS, problem_from
from kernelpipe.runtime.programs import CHECKED_SIZES, _small_case, kernels_of
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import find_solver, load_solver

HEADS = [256 * 2304, 64, 2304, 1]


def elements(problem):
    return sum(tensor.size for tensor in problem.tensors().values())


@pytest.mark.parametrize(
    "spec",
    [
        {"op": "attention", "batch": 32, "heads": 12, "q_len": 256, "width": 64, "k_strides": HEADS},
        {"op": "gather", "extent": 30522, "count": 8192, "inner": 768},
        {"op": "norm", "n": 200704, "c": 96},
        {"op": "pool", "fn": "max", "n": 64, "c": 64, "h": 112, "w": 112, "r": 3, "s": 3, "stride": 2},
        {"op": "reduce", "fn": "mean", "shape": [64, 49, 2048], "axes": [1]},
        {"op": "softmax", "n": 98304, "c": 256},
        {"op": "tensor_op", "fn": "add", "shape": [64, 197, 768], "b_shape": [1, 197, 768]},
    ],
    ids=lambda spec: spec["op"],
)
def test_large_layer_shrinks(spec):
    problem = problem_from(spec)
    assert elements(problem.shrunk(CHECKED_SIZES[0])) < elements(problem) / 30


@pytest.mark.parametrize("op", sorted(OPS))
def test_small_cases_are_valid_and_keep_their_macros(op):
    rng = np.random.default_rng(0)
    for edge in OPS[op].edge_cases([8, 200]):
        for problem in edge, edge.nearby(rng):
            for small in problem.shrunk(40), *problem.lopsided(40):
                assert (type(small), small.kernel_macros) == (type(problem), problem.kernel_macros)
                assert np.prod(small.extents) <= np.prod(problem.extents)


def test_product_whose_long_sum_is_split_has_a_small_case(device):
    solver = load_solver(
        find_solver("gemm_tiled"), dataclasses.replace(device, kind="gpu", compute_units=132)
    )
    variant = Variant(solver, {name: values[0] for name, values in solver.space.items()} | solver.guesses[0])
    problem = problem_from({"op": "gemm", "m": 700, "n": 1000, "k": 8192})
    kernels = kernels_of(variant.plan(problem))
    assert "gemm_join" in kernels and _small_case(variant, problem, kernels).flops < problem.flops / 30
