"""The float64 references, which everything else is judged by, against loops that follow the definitions."""

import numpy as np
import pytest

from kernelpipe import Conv, Gemm, InputError
from kernelpipe.ops import problem_from


def random_gemm(rng):
    sizes = {name: rng.integers(1, 6) for name in ("m", "n", "k", "batch")}
    flags = {name: rng.random() < 0.5 for name in ("trans_a", "trans_b")}
    return Gemm(**sizes, **flags, alpha=rng.choice([1, -0.5]), beta=rng.choice([0, 2.0]))


def random_conv(rng):
    groups = rng.integers(1, 4)
    fields = {
        name: rng.integers(1, 4) for name in ("r", "s", "stride_h", "stride_w", "dilation_h", "dilation_w")
    }
    fields |= {name: rng.integers(0, 3) for name in ("pad_top", "pad_left")}
    fields |= {name: rng.integers(-2, 3) for name in ("pad_bottom", "pad_right")}
    fields |= {name: groups * rng.integers(1, 3) for name in "ck"} | {
        name: rng.integers(1, 8) for name in "hw"
    }
    try:
        return Conv(
            n=2, groups=groups, bias=rng.random() < 0.5, layout=rng.choice(["nchw", "nhwc"]), **fields
        )
    except InputError:
        return random_conv(rng)


def gemm_terms(p, inputs, batch, row, column):
    for step in range(p.k):
        a = inputs["a"][(batch, step, row) if p.trans_a else (batch, row, step)]
        yield p.alpha * a * inputs["b"][(batch, column, step) if p.trans_b else (batch, step, column)]
    if p.beta:
        yield p.beta * inputs["c"][batch, row, column]


def conv_terms(p, inputs, image, *index):
    x, w = (inputs[name] if p.layout == "nchw" else np.moveaxis(inputs[name], 3, 1) for name in "xw")
    k, down, across = index if p.layout == "nchw" else (index[2], *index[:2])
    for c, r, s in np.ndindex(w.shape[1:]):
        row = down * p.stride_h + r * p.dilation_h - p.pad_top
        column = across * p.stride_w + s * p.dilation_w - p.pad_left
        if 0 <= row < p.h and 0 <= column < p.w:
            yield x[image, k * p.groups // p.k * w.shape[1] + c, row, column] * w[k, c, r, s]
    if p.bias:
        yield inputs["bias"][k]


@pytest.mark.parametrize(("make", "terms"), [(random_gemm, gemm_terms), (random_conv, conv_terms)])
def test_reference_and_its_spot_check_equal_the_definition(make, terms):
    rng = np.random.default_rng(0)
    for problem in (make(rng) for _ in range(60)):
        inputs = {name: rng.normal(size=tensor.shape) for name, tensor in problem.tensors().items()}
        shape = inputs[problem.output].shape
        listed = [list(terms(problem, inputs, *index)) for index in np.ndindex(shape)]
        expected = [sum(each) for each in listed], [sum(map(abs, each)) for each in listed]
        spots = problem.reference_at(
            lambda name, at, inputs=inputs: inputs[name].ravel()[at], np.arange(len(listed))
        )
        np.testing.assert_allclose(np.reshape(problem.reference(inputs), (2, -1)), expected, atol=1e-12)
        np.testing.assert_allclose(spots, expected, atol=1e-12)
        assert problem_from(problem.spec()) == problem


def test_output_size_and_flops_of_a_known_layer():
    stem = problem_from(
        {"op": "conv", "n": 1, "c": 3, "h": 224, "w": 224, "k": 64, "r": 7, "s": 7, "stride": 2, "pad": 3}
    )
    assert stem.tensors()["y"].shape == (1, 64, 112, 112) and stem.flops == 236_027_904


def test_id_leaves_out_defaults_and_ignores_how_a_value_was_typed():
    assert Gemm(m=2.0, n=np.int64(3), k=4, alpha=1, beta=-0.0, trans_a=1).id == "gemm-m2-n3-k4-trans_a"
