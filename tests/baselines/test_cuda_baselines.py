"""What the baselines on CUDA do apart from CUDA. PyTorch's CPU build stands in."""

import numpy as np
import pytest
from direct import error_share, random_inputs

from kernelpipe import Conv
from kernelpipe.baselines._cuda import EmptyLaunch
from kernelpipe.baselines.cudnn import forward


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("fields", [{"relu": True, "layout": "nhwc"}, {"groups": 6, "pad_right": 1}])
def test_cudnn_is_timed_without_bias_or_relu_and_still_verified(dtype, fields):
    torch = pytest.importorskip("torch")
    problem = Conv(n=2, c=6, h=9, w=8, k=12, r=3, s=2, bias=True, dtype=dtype, **fields)
    inputs = random_inputs(problem, np.random.default_rng(0))
    x, w, bias = (torch.tensor(inputs[n].astype("f4")).to(getattr(torch, dtype)) for n in ("x", "w", "bias"))
    ways, finish = forward(torch, problem, x, w, bias)
    bare = ways["conv2d"]()
    assert torch.equal(bare, forward(torch, problem.replace(relu=False), x, w, 0 * bias)[0]["conv2d"]())
    assert error_share(problem, inputs, finish(bare).float().numpy()) <= 1
    assert error_share(problem, inputs, finish(1.05 * bare).float().numpy()) > 1


def test_difference_between_the_events_only_ever_favours_the_peer():
    assert EmptyLaunch(cuda=5e-6, opencl=3e-6).excess == pytest.approx(2e-6)
    assert EmptyLaunch(cuda=3e-6, opencl=5e-6).excess == 0
