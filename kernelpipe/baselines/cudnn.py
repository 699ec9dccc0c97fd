"""cuDNN, through PyTorch, at the best of all its algorithms. TF32 is off unless the problem asks for it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernelpipe.baselines import Call
from kernelpipe.baselines._cuda import CudaBaseline, CudaCall, start_torch, to_cuda
from kernelpipe.baselines._gradients import geometry_of, gradient, is_plain_gradient, operands
from kernelpipe.baselines._padding import pads_evenly
from kernelpipe.ops import Conv


class Cudnn(CudaBaseline):
    ops = ("conv",)
    # It may choose Winograd or an FFT.
    error_factor = 32.0
    saving = 16.0

    def applies(self, problem: Any) -> bool:
        return not problem.residual if problem.direction == "forward" else is_plain_gradient(problem)

    def prepare(self, queue: Any, problem: Any, inputs: Mapping[str, np.ndarray]) -> Call:
        torch, p = start_torch(queue), problem
        torch.backends.cudnn.allow_tf32 = p.tf32
        if p.direction != "forward":
            return _gradient_call(queue, p, inputs)
        ways, finish = forward(torch, p, *(to_cuda(torch, inputs[name]) for name in ("x", "w", "bias")))
        return CudaCall(queue, ways, finish=finish)


def forward(
    torch: Any, p: Conv, x: Any, w: Any, bias: Any
) -> tuple[dict[str, Callable[[], Any]], Callable[[Any], Any]]:
    """Return the ways to the bare convolution, and what makes the problem's result of that.

    cuDNN can fuse a bias or a ReLU where PyTorch makes passes of its own, so it gets both for free.
    """
    if p.layout == "nhwc":
        x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)
    pad = p.pad_top, p.pad_left
    if not pads_evenly(p):
        # cuDNN pads both sides alike. It is given the padded input for free.
        x, pad = torch.nn.functional.pad(x, (p.pad_left, p.pad_right, p.pad_top, p.pad_bottom)), (0, 0)
    stride, dilation = (p.stride_h, p.stride_w), (p.dilation_h, p.dilation_w)

    def conv2d(image: Any, filters: Any) -> Any:
        return torch.nn.functional.conv2d(image, filters, None, stride, pad, dilation, p.groups)

    def finish(y: Any) -> Any:
        if p.bias and y.itemsize == 2:
            # A fused bias meets the sum before that is rounded. So take the sum that rounds to this output.
            rounding = y.float().abs() * torch.finfo(y.dtype).eps
            y = conv2d(x.float(), w.float()).clamp(y.float() - rounding, y.float() + rounding)
        y = y + bias.view(-1, 1, 1) if p.bias else y
        y = (y.relu() if p.relu else y).to(x.dtype)
        return y.permute(0, 2, 3, 1) if p.layout == "nhwc" else y

    ways = {"conv2d": lambda: conv2d(x, w)}
    if p.groups > 1:
        # conv2d takes PyTorch's own kernel for depthwise filters.
        ways["cudnn_convolution"] = lambda: torch.cudnn_convolution(
            x, w, pad, stride, dilation, p.groups, True, False, p.tf32
        )
    return ways, finish


def _gradient_call(queue: Any, p: Any, inputs: Mapping[str, np.ndarray]) -> Call:
    torch = start_torch(queue)
    tensors = [to_cuda(torch, array) for array in operands(p, inputs)]
    if p.layout == "nhwc":
        tensors = [tensor.permute(0, 3, 1, 2) for tensor in tensors]

    def run() -> Any:
        result = gradient(torch, p, *tensors)
        return result.permute(0, 2, 3, 1) if p.layout == "nhwc" else result

    # PyTorch has kernels of its own for some depthwise filters, so the detail says whose ran.
    backend = torch._C._select_conv_backend(*tensors[1:], None, *geometry_of(p), None)
    return CudaCall(queue, {f"convolution_backward ({backend.name})": run})


BASELINE = Cudnn()
