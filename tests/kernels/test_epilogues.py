"""Every solver that takes an epilogue, on its edge shapes, with an input of each kind."""

import numpy as np
import pytest
from direct import assert_matches_float64
from portable import SOLVERS, accepted, small_variants

from kernelpipe import Conv, Gemm, InputError
from kernelpipe.measure import reference
from kernelpipe.measure.fixture import Fixture
from kernelpipe.measure.harness import harness_for
from kernelpipe.ops import OPS, problem_from
from kernelpipe.ops.inputs import for_reference
from kernelpipe.solver.catalog import find_solver, load_solver

EPILOGUE = "gelu(sum) * scale + residual"
FUSING = [name for name in SOLVERS if "epilogue" in load_solver(find_solver(name)).features]
SMALL = {"op": "conv", "n": 2, "c": 3, "h": 5, "w": 6, "k": 4, "r": 1, "s": 1}


@pytest.mark.parametrize(
    "name",
    [n if "plain" in n else pytest.param(n, marks=pytest.mark.slow) for n in FUSING if not n.endswith("mma")],
)
def test_portable_solver_matches_float64(name, queue, device):
    variant = small_variants(name, device)[0]
    kind = OPS[variant.solver.op]
    cases = accepted(
        variant, kind.edge_cases([tile for tile in variant.solver.tiles(variant.params) if 1 < tile < 70][:1])
    )
    fused = accepted(
        variant,
        cases[0]
        .replace(epilogue=EPILOGUE)
        .lend_epilogue([case.replace(relu=False) if case.mirrored else case for case in cases]),
    )
    paths = {tuple(launch.kernel for launch in variant.plan(p).launches): p for p in fused}
    narrow = {"dtype": "float16"} | ({"layout": "nhwc"} if kind is Conv else {})
    problems = [*fused[:: 1 + len(fused) // 40], *paths.values(), fused[-1].replace(**narrow)]
    assert assert_matches_float64(queue, variant, problems, np.random.default_rng(0)) > 3


def test_bias_and_relu_are_spellings_of_an_epilogue():
    assert problem_from(SMALL | {"epilogue": "relu(bias + sum)"}).id == "conv-n2-c3-h5-w6-k4-r1-s1-bias-relu"
    assert problem_from(SMALL | {"epilogue": "silu(sum + bias)"}) == problem_from(
        SMALL | {"bias": True, "epilogue": "silu(sum)"}
    )
    spelt = problem_from({"op": "gemm", "m": 1, "n": 2, "k": 3, "bias": True, "relu": True})
    assert spelt == Gemm(m=1, n=2, k=3, epilogue="relu(sum+bias)")
    assert spelt.id.startswith("gemm-m1-n2-k3-relu_add_") and [*spelt.tensors()] == ["a", "b", "bias", "c"]
    for changes, message in [
        ({"epilogue": "sum * bias"}, "shift"),
        ({"epilogue": "sum + other"}, "no input 'other'"),
        ({"epilogue": "residual"}, "does not use"),
        ({"epilogue": "silu(sum)", "relu": True}, "both given"),
        ({"epilogue": "silu(sum)", "direction": "backward_data"}, "forward"),
    ]:
        with pytest.raises(InputError, match=message):
            problem_from(SMALL | changes)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_large_problems_reference_comes_from_the_kernels_sums(layout, queue, monkeypatch):
    monkeypatch.setattr(reference, "HOST_FLOPS", {True: 0, False: 0})
    problem = problem_from(SMALL | {"layout": layout, "epilogue": "tanh(sum + bias) * scale - gate"})
    fixture = Fixture(harness_for(queue), problem)
    given = for_reference(fixture.host_inputs())
    scale = given["scale"] if layout == "nhwc" else given["scale"][:, None, None]
    expected = np.tanh(problem.without_epilogue.exact(given)[0]) * scale - given["gate"]
    found = fixture.harness.backend.read(fixture.reference.outputs["y"][0], np.empty(expected.shape, "f"))
    assert fixture.reference.kind == "device"
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("epilogue", "on_device"),
    [
        ("gelu(sum + bias)", True),
        ("relu(scale * (sum + bias) + residual) ** 2 - 3", True),
        ("silu(sum) * gate + sign(shift)", True),
        ("leaky_relu(sum, 0.1)", False),
        ("sqrt(sum)", False),
        ("sum * 1e5", False),
    ],
)
def test_the_device_finishes_a_reference_as_numpy_does_or_leaves_it_to_numpy(
    epilogue, on_device, queue, monkeypatch
):
    monkeypatch.setattr(reference, "HOST_FLOPS", {True: 0, False: 0})
    problem = Gemm(m=50, n=70, k=30, dtype="float16", epilogue=epilogue)
    fixture = Fixture(harness := harness_for(queue), problem)
    buffers = fixture.reference.outputs["c"]
    assert (buffers[0] is harness.arena("finished values", 1).whole) == on_device
    with np.errstate(all="ignore"):
        values, magnitudes = problem.reference(for_reference(fixture.host_inputs()))
    found = [harness.backend.read(buffer, np.empty(values.shape, "f")) for buffer in buffers]
    np.testing.assert_allclose(found[0], values, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(found[1], magnitudes, rtol=0.02)
