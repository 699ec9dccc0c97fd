"""Leading dimensions, offsets, batch strides and float64, on each GEMM solver."""

import dataclasses
import re

import emulated
import numpy as np
import pytest
from direct import assert_matches_float64, error_share, random_inputs
from marks import slow
from random_problems import pick, random_gemm, randomly_placed, size
from under_oclgrind import under_oclgrind

from kernelpipe import Gemm
from kernelpipe.errors import InputError
from kernelpipe.measure.fixture import Fixture
from kernelpipe.measure.harness import harness_for
from kernelpipe.ops.inputs import for_reference
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import find_solver, load_solver

SMALL_TILE = {"TILE_M": 16, "TILE_N": 32, "TILE_K": 32, "ITEM_M": 4, "ITEM_N": 4, "SLICES": 2}
PLACED_EDGES = [case for case in Gemm.edge_cases([]) if not case.packed]


def variant_of(name, device):
    """A GPU's solver is planned as for a large one, so that sums are split."""
    units = 3 if "cpu" in name else 132
    solver = load_solver(find_solver(name), dataclasses.replace(device, compute_units=units))
    allowed = [guess for guess in solver.guesses if solver.allows(guess, solver.device)] or [{}]
    return Variant(solver, SMALL_TILE if "tiled" in name else allowed["skinny" in name])


def drawn(variant, rng, count, most_flops, **form):
    found = []
    while len(found) < count:
        p = random_gemm(rng)
        if "skinny" in variant.solver.name:
            p = p.replace(**{pick(rng, "m", "n"): size(rng, 9)}, k=size(rng, 30_000))
        p = p.replace(**{side: 8 * -(-getattr(p, side) // 8) for side in "mnk" if rng.random() < 0.6})
        p = p.replace(**{"dtype": pick(rng, *variant.solver.dtypes)} | form)
        p = p.replace(alpha=pick(rng, p.alpha, 0.1))  # which float32 does not hold
        if p.flops < most_flops and variant.applies(p):
            found.append(randomly_placed(p, rng) if len(found) % 5 else p)
    return found


@pytest.mark.parametrize(
    "name",
    [
        *("gemm_plain64", "gemm_cpu", "gemm_cpu64"),
        *slow("gemm_plain", "gemm_skinny", "gemm_skinny64", "gemm_tiled", "gemm_tiled64"),
    ],
)
def test_placed_matrices_match_float64_and_keep_their_gaps(name, device, queue):
    variant, rng = variant_of(name, device), np.random.default_rng(0)
    problems = [case.replace(dtype=variant.solver.dtypes[0]) for case in PLACED_EDGES]
    problems += drawn(variant, rng, 60, 3e6)
    kernels = {each.kernel for p in problems if variant.applies(p) for each in variant.plan(p).launches}
    assert "gemm_join" in kernels or "plain" in name or "cpu" in name
    assert assert_matches_float64(queue, variant, problems, rng) >= 60


def check_small_shapes(device, queue, name):
    rng, variant = np.random.default_rng(1), variant_of(name, device)
    assert assert_matches_float64(queue, variant, drawn(variant, rng, 15, 2e4), rng) == 15


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemm_cpu64", "gemm_skinny", "gemm_tiled", "gemm_tiled64"])
def test_oclgrind_finds_no_access_outside_a_buffer_or_off_its_alignment(name):
    complaints = under_oclgrind(check_small_shapes, name, races=True)
    assert re.sub(r"\d+ warnings? generated\.\n", "", complaints) == ""


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("gemm_wgmma", "float16"),
        *(pytest.param("gemm_mma", t, marks=pytest.mark.slow) for t in ("bfloat16", "float32")),
    ],
)
def test_placed_matrices_match_float64_on_emulated_tensor_cores(name, dtype, device, tmp_path):
    solver = emulated.eagerly_splitting(name, device, tmp_path)
    params = next(guess for guess in solver.guesses if (guess["TILE_M"], guess["TILE_N"]) == (64, 64))
    variant, rng = Variant(solver, params | {"TYPE": dtype.upper()}), np.random.default_rng(0)
    library, form = emulated.build(variant, tmp_path), {"dtype": dtype, "tf32": dtype == "float32"}
    for problem in [case.replace(**form) for case in PLACED_EDGES] + drawn(variant, rng, 15, 2e5, **form):
        inputs = random_inputs(problem, rng)
        got = emulated.execute(library, variant, problem, inputs)
        assert error_share(problem, inputs, got) <= 1, problem.id


@pytest.mark.parametrize("guess", [3, *slow(0, 2, 5)])
def test_float64_matches_numpy_on_emulated_tensor_cores(guess, device, tmp_path):
    if not emulated.can_build():
        pytest.skip("the emulation needs a C compiler with _Float16, such as GCC 12")
    include = emulated.emulated_include(tmp_path / "include")
    solver = load_solver(find_solver("gemm_dmma"), emulated.hopper(device, 3), include)
    variant, rng = Variant(solver, solver.guesses[guess]), np.random.default_rng(guess)
    assert solver.allows(variant.params, solver.device)
    library, problems = emulated.build(variant, tmp_path), [Gemm(m=130, n=131, k=133), *PLACED_EDGES[::5]]
    for problem in [case.replace(dtype="float64") for case in problems] + drawn(variant, rng, 15, 2e5):
        inputs = random_inputs(problem, rng)
        got = emulated.execute(library, variant, problem, inputs)
        assert error_share(problem, inputs, got) <= 1, problem.id


@pytest.mark.parametrize("name", ["gemm_tiled", "gemm_cpu", "gemm_mma", "gemm_wgmma"])
def test_padded_matrices_are_not_copied(name, device):
    solver = load_solver(find_solver(name), emulated.hopper(device, 132))
    packed = Gemm(m=4096, n=4096, k=4096, dtype="float16" if "mma" in name else "float32")
    padded = packed.replace(lda=4160, ldb=4104, ldc=8192, a_offset=64, b_offset=8, c_offset=4096)
    plans = [Variant(solver, solver.guesses[0]).plan(problem) for problem in (packed, padded)]
    assert len(plans[1].launches) == 1 and plans[0].scratch == plans[1].scratch


def test_placement_that_changes_nothing_keeps_the_packed_id():
    spelt = Gemm(m=3, n=4, k=5, batch=2, trans_a=True, lda=3, ldb=4, ldc=4, a_stride=15, c_stride=12)
    assert spelt.id == "gemm-m3-n4-k5-batch2-trans_a" and spelt.packed


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lda": 4}, "lda is 4, but a row of a has 5 elements"),
        ({"ldb": -1}, "ldb is -1"),
        ({"c_offset": -1}, "must not be negative"),
        ({"batch": 2, "c_stride": 11}, "the matrices of c overlap"),
        ({"ldc": 9, "epilogue": "relu(sum)"}, "an epilogue needs a packed c"),
    ],
)
def test_impossible_placement_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Gemm(m=3, n=4, k=5, **fields)


def test_reference_reads_and_writes_what_blas_does():
    rng = np.random.default_rng(0)
    for _ in range(30):
        p = random_gemm(rng).replace(m=size(rng, 4), n=size(rng, 5), k=size(rng, 6), dtype="float64")
        p = randomly_placed(p, rng)
        inputs = random_inputs(p, rng)
        a, b, c = (inputs.get(name, np.zeros(p.tensors()[name].size)).ravel().copy() for name in "abc")
        at = {name: p.matrices(name).at for name in "abc"}
        for matrix, i, j in np.ndindex(p.batch, p.m, p.n):
            terms = (
                a[at["a"](matrix, *((s, i) if p.trans_a else (i, s)))]
                * b[at["b"](matrix, *((j, s) if p.trans_b else (s, j)))]
                for s in range(p.k)
            )
            c[at["c"](matrix, i, j)] = p.alpha * sum(terms) + p.beta * c[at["c"](matrix, i, j)]
        spots = p.reference_at(lambda name, where: inputs[name].ravel()[where], np.arange(c.size))  # noqa: B023
        np.testing.assert_allclose([p.exact(inputs)[0].ravel(), spots[0]], [c, c], atol=1e-14)


def test_reference_kernel_agrees_with_numpy_in_the_matrices_and_their_gaps(queue, monkeypatch):
    monkeypatch.setattr("kernelpipe.measure.reference.HOST_FLOPS", {True: 0, False: 0})
    rng = np.random.default_rng(0)
    for _ in range(25):
        p = randomly_placed(random_gemm(rng).replace(m=size(rng, 9), n=size(rng, 9), k=5), rng)
        fixture = Fixture(harness_for(queue), p)
        assert fixture.reference.kind == "device", fixture.reference.note
        wanted = p.exact(for_reference(fixture.host_inputs()))
        for buffer, part in zip(fixture.reference.outputs["c"], wanted, strict=True):
            found = fixture.harness.backend.read(buffer, np.empty(part.shape, np.float32))
            np.testing.assert_allclose(found, part, rtol=1e-6, atol=1e-9)
