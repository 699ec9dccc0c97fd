"""The ops `torch.ops.kernelpipe.*`, with their shapes and gradients.

An op's arguments can only be tensors and numbers, so it knows its library by the number that `handle_of`
gave. `parts` has a bit for each of a layer's products that the library computes. PyTorch computes the others.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kernelpipe.runtime.library import Library

FORWARD, DATA, WEIGHTS = 1, 2, 4
_LIBRARIES: list[Library] = []  # kept for good, since a compiled graph may name one at any time
_aten = torch.ops.aten


def handle_of(library: Library) -> int:
    if library not in _LIBRARIES:
        _LIBRARIES.append(library)
    return _LIBRARIES.index(library)


def library_of(handle: int) -> Library:
    return _LIBRARIES[handle]


def float32_switch(for_conv: bool) -> str:
    """The older `allow_tf32` and `set_float32_matmul_precision` set it too. The public getter is slower."""
    return torch._C._get_fp32_precision_getter("cuda", "conv" if for_conv else "matmul")


def allows_tf32(dtype: torch.dtype, device: torch.device, for_conv: bool) -> bool:
    return dtype is torch.float32 and device.type == "cuda" and float32_switch(for_conv) == "tf32"


def order_of(last: bool) -> torch.memory_format:
    return torch.channels_last if last else torch.contiguous_format


def _own_parts(ctx: Any) -> int:
    """The ops for gradients have no gradients, so a backward pass that needs them is PyTorch's."""
    return 0 if torch.is_grad_enabled() else ctx.parts


# Convolution. `window` is the stride, the padding and the dilation, each for height and width.


def _convolve(
    call: Any, images: Sequence[Tensor], third: Any, window: Any, groups: int, last: bool
) -> Tensor:
    order, (first, second) = order_of(last), images
    return call(
        first.contiguous(memory_format=order),
        second.contiguous(memory_format=order),
        third,
        stride=(window[0], window[1]),
        pad=(window[2], window[3]),
        dilation=(window[4], window[5]),
        groups=groups,
        tf32=allows_tf32(first.dtype, first.device, True),
    ).contiguous(memory_format=order)


def _geometry(window: Sequence[int], groups: int) -> tuple[Any, ...]:
    """Return it as ATen's convolutions take it."""
    return window[:2], window[2:4], window[4:], False, (0, 0), groups


def _empty(like: Tensor, shape: Sequence[int], last: bool) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order_of(last))


def conv_shape(x: Sequence[int], w: Sequence[int], window: Sequence[int]) -> tuple[int, ...]:
    reach = [x[2 + at] + 2 * window[2 + at] - window[4 + at] * (w[2 + at] - 1) - 1 for at in (0, 1)]
    return x[0], w[0], reach[0] // window[0] + 1, reach[1] // window[1] + 1


def run_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    window: list[int],
    groups: int,
    last: bool,
    handle: int,
    parts: int,
) -> Tensor:
    if parts & FORWARD:
        return _convolve(_LIBRARIES[handle].conv, (x, w), bias, window, groups, last)
    return _aten.convolution(x, w, bias, *_geometry(window, groups)).contiguous(memory_format=order_of(last))


def run_conv_data(
    dy: Tensor, w: Tensor, shape: list[int], window: list[int], groups: int, last: bool, handle: int
) -> Tensor:
    return _convolve(_LIBRARIES[handle].conv_backward_data, (dy, w), tuple(shape), window, groups, last)


def run_conv_weights(
    x: Tensor, dy: Tensor, shape: list[int], window: list[int], groups: int, last: bool, handle: int
) -> Tensor:
    return _convolve(_LIBRARIES[handle].conv_backward_weights, (x, dy), tuple(shape), window, groups, last)


def pytorchs_conv_gradients(dy: Tensor, x: Tensor, w: Tensor, window: Any, groups: int, parts: int) -> Any:
    wanted = [bool(parts & DATA), bool(parts & WEIGHTS), False]
    return _aten.convolution_backward(dy, x, w, None, *_geometry(window, groups), wanted)[:2]


conv = torch.library.custom_op("kernelpipe::conv", run_conv, mutates_args=())
conv_data = torch.library.custom_op("kernelpipe::conv_backward_data", run_conv_data, mutates_args=())
conv_weights = torch.library.custom_op("kernelpipe::conv_backward_weights", run_conv_weights, mutates_args=())


@conv.register_fake
def _(x: Tensor, w: Tensor, bias: Any, window: list[int], groups: int, last: bool, *_: int) -> Tensor:
    return _empty(x, conv_shape(x.shape, w.shape, window), last)


@conv_data.register_fake
@conv_weights.register_fake
def _(
    first: Tensor, second: Tensor, shape: list[int], window: Any, groups: int, last: bool, _: int
) -> Tensor:
    return _empty(first, shape, last)


def save_operands(ctx: Any, x: Tensor, w: Tensor) -> None:
    """As in PyTorch, a linear layer keeps each only for the other's gradient."""
    needs = ctx.needs_input_grad if x.ndim == 2 else (True, True)
    ctx.save_for_backward(x if needs[1] else None, w if needs[0] else None)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    save_operands(ctx, *inputs[:2])
    *ctx.rest, ctx.parts = inputs[3:]


def _conv_backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    (x, w), (window, groups, last, _) = ctx.saved_tensors, ctx.rest
    needed = DATA * ctx.needs_input_grad[0] | WEIGHTS * ctx.needs_input_grad[1]
    own, dx, dw = needed & _own_parts(ctx), None, None
    dy = dy.contiguous(memory_format=order_of(last))
    if needed != own:
        dx, dw = pytorchs_conv_gradients(dy, x, w, window, groups, needed - own)
    if own & DATA:
        dx = conv_data(dy, w, x.shape, *ctx.rest)
    if own & WEIGHTS:
        dw = conv_weights(x, dy, w.shape, *ctx.rest)
    return dx, dw, dy.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None, *[None] * 5


conv.register_autograd(_conv_backward, setup_context=_save)


# A linear layer, on the rows of a matrix.


def _multiply(handle: int, a: Tensor, b: Tensor, bias: Any, trans_a: bool, trans_b: bool) -> Tensor:
    """With strides it would be another problem than the one that was tuned and timed."""
    tf32 = allows_tf32(a.dtype, a.device, False)
    return _LIBRARIES[handle].gemm(
        a.contiguous(), b.contiguous(), bias, trans_a=trans_a, trans_b=trans_b, tf32=tf32
    )


def run_linear(x: Tensor, w: Tensor, bias: Tensor | None, handle: int, parts: int) -> Tensor:
    if parts & FORWARD:
        return _multiply(handle, x, w, bias, False, True)
    return torch.mm(x, w.T) if bias is None else torch.addmm(bias, x, w.T)


def run_matmul(a: Tensor, b: Tensor, trans_a: bool, handle: int) -> Tensor:
    return _multiply(handle, a, b, None, trans_a, False)


linear = torch.library.custom_op("kernelpipe::linear", run_linear, mutates_args=())
matmul = torch.library.custom_op("kernelpipe::matmul", run_matmul, mutates_args=())


@linear.register_fake
def _(x: Tensor, w: Tensor, *_: Any) -> Tensor:
    return x.new_empty((x.shape[0], w.shape[0]))


@matmul.register_fake
def _(a: Tensor, b: Tensor, trans_a: bool, _: int) -> Tensor:
    return a.new_empty((a.shape[int(trans_a)], b.shape[1]))


def _linear_backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    (x, w), own, dx, dw = ctx.saved_tensors, _own_parts(ctx), None, None
    if ctx.needs_input_grad[0]:
        dx = matmul(dy, w, False, *ctx.rest) if own & DATA else dy @ w
    if ctx.needs_input_grad[1]:
        dw = matmul(dy, x, True, *ctx.rest) if own & WEIGHTS else dy.T @ x
    return dx, dw, dy.sum(0) if ctx.needs_input_grad[2] else None, None, None


linear.register_autograd(_linear_backward, setup_context=_save)
PRODUCTS: dict[str, Any] = {"conv": (run_conv, _conv_backward), "linear": (run_linear, _linear_backward)}


# Attention.


def run_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None, handle: int
) -> Tensor:
    return _LIBRARIES[handle].attention(q, k, v, causal, mask, scale)


def pytorchs_attention(q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool, scale: Any) -> Tensor:
    grouped = bool(q.shape[1] != k.shape[1])
    return functional.scaled_dot_product_attention(
        q, k, v, mask, 0.0, causal, scale=scale, enable_gqa=grouped
    )


attention = torch.library.custom_op("kernelpipe::attention", run_attention, mutates_args=())


@attention.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    return q.new_empty((*q.shape[:3], v.shape[3]))


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.rest = inputs[4:6]


def _attention_backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    """PyTorch's backward pass needs what its own forward pass keeps, so that runs again."""
    needs, nested = ctx.needs_input_grad[:4], torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that one tensor that is both q and k has a gradient as each.
        tensors = [t.view_as(t) if need else t for t, need in zip(ctx.saved_tensors, needs, strict=True)]
        wanted = [tensor for tensor, need in zip(tensors, needs, strict=True) if need]
        found = iter(
            torch.autograd.grad(pytorchs_attention(*tensors, *ctx.rest), wanted, dy, create_graph=nested)
        )
    return *[next(found) if need else None for need in needs], None, None, None


attention.register_autograd(_attention_backward, setup_context=_save_attention)
