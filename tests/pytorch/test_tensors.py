"""A library's calls on PyTorch's tensors: on the CPU, and on a mock of a card."""

import copy
import gc
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from mock_cuda import Driver, on_card
from onnx_models import written
from torch.nn import functional
from torch.testing import assert_close

from kernelpipe import InputError
from kernelpipe.runtime import foreign
from kernelpipe.runtime.tensors import Tensors
from kernelpipe.torch import accelerate, eager


def empty(shape, dtype=torch.float32):
    """Aligned as a card's tensors are."""
    return torch.from_numpy(on_card(torch.Size(shape).numel() * dtype.itemsize)).view(dtype).view(shape)


def integers(*shape, dtype=torch.float32):
    return empty(shape, dtype).copy_(torch.from_numpy(np.random.default_rng(shape).integers(-3, 4, shape)))


class AsOnCard(Tensors):
    def __init__(self, stream):
        super().__init__(torch.device("cpu"))
        self.ordinal, self.current = 0, stream
        self.torch = SimpleNamespace(
            **vars(torch) | {"empty": lambda shape, dtype, device: empty(shape, dtype)}
        )

    def stream(self):
        return self.current


@pytest.fixture(scope="module")
def card(queue, device):
    return Driver(queue, device)


@pytest.fixture
def on_mock(card, folder, monkeypatch):
    card.tensors = AsOnCard(card.handle())
    monkeypatch.setattr(foreign, "_tensors_on", lambda device: card.tensors)

    def strided(like, shape, strides, dtype):
        return empty(shape, dtype).as_strided(shape, strides).detach()

    monkeypatch.setattr(torch.Tensor, "new_empty_strided", strided)
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda like, size: empty((size,), like.dtype))
    yield card.load(folder, monkeypatch)
    gc.collect()
    assert (card.faults, card.contexts, card.mode, card.captures) == ([], 0, 0, {})


@pytest.fixture(params=["lib", "on_mock"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gemm_takes_tensors_and_their_views(either, dtype):
    a, b, out = (integers(*shape, dtype=dtype) for shape in ((3, 8), (8, 5), (3, 5)))
    shifted = integers(25, dtype=dtype)[1:].view(3, 8)
    for left in a, a, shifted, integers(8, 3, dtype=dtype).T, integers(2, 2, 3, 16, dtype=dtype)[..., ::2]:
        assert torch.equal(either.gemm(left, b), left @ b)
    expected, version = a @ b + out, out._version
    assert either.gemm(a, b, beta=1, out=out) is out and torch.equal(out, expected) and out._version > version


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_convolution_and_its_gradients_keep_the_order_of_their_tensors(either, order):
    x, w = integers(2, 4, 7, 6).contiguous(memory_format=order), integers(6, 2, 3, 3)
    bias, dy = integers(6), integers(2, 6, 4, 3).contiguous(memory_format=order)
    ours, theirs = {"stride": 2, "pad": 1, "groups": 2}, {"stride": 2, "padding": 1, "groups": 2}
    for _ in range(2):
        dw, dbias = either.conv_backward_weights(x, dy, w.shape, bias=True, **ours)
        for got, expected in (
            (either.conv(x, w, bias, **ours), functional.conv2d(x, w, bias, **theirs)),
            (
                either.conv_backward_data(dy, w, x.shape, **ours),
                torch.nn.grad.conv2d_input(x.shape, w, dy, **theirs),
            ),
            (dw, torch.nn.grad.conv2d_weight(x, w.shape, dy, **theirs)),
        ):
            assert torch.equal(got, expected) and got.is_contiguous(memory_format=order)
        assert torch.equal(dbias, dy.sum((0, 2, 3)))


def test_other_calls_invokers_and_networks_take_tensors(either, tmp_path):
    q, k, mask = integers(2, 3, 4, 8).transpose(1, 2), integers(2, 4, 5, 8), integers(3, 5) > -3
    assert_close(either.attention(q, k, k, mask=mask), functional.scaled_dot_product_attention(q, k, k, mask))
    x, y = integers(6, 9)[1::2, 2:7], integers(5)
    assert torch.equal(either.elementwise("x > y", x=x, y=y), x > y)
    expected = x * y
    assert either.tensor_op("mul", x, y, x) is x and torch.equal(x, expected)
    a, b, out = integers(3, 8), integers(8, 5), integers(3, 5)
    assert torch.equal(either.prepare({"op": "gemm", "m": 3, "n": 5, "k": 8})(a, b), a @ b)
    path = written(tmp_path / "m.onnx", "y = MatMul x w", {"x": (3, 8)}, "y", {"w": b.numpy()})
    network = either.network(path)
    assert torch.equal(network({"x": a})["y"], a @ b)
    assert network({"x": -a}, {"y": out})["y"] is out and torch.equal(out, -a @ b)


def test_cpu_tensors_are_not_copied(lib, monkeypatch):
    x, w = (torch.ones(2, 4, 3, 3).contiguous(memory_format=torch.channels_last) for _ in "xw")
    lib.conv(x, w, pad=1)
    shared, share = [], lib._backend.share
    monkeypatch.setattr(lib._backend, "upload", None)
    monkeypatch.setattr(lib._backend, "share", lambda a, **k: shared.append(a.ctypes.data) or share(a, **k))
    y = lib.conv(x, w, pad=1)
    assert sorted(shared) == sorted(each.data_ptr() for each in (x, w, y))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (torch.Tensor.requires_grad_, "records no gradient"),
        (torch.Tensor.to_sparse, "sparse"),
        (torch.Tensor.half, "must be float32"),
        (torch.Tensor.cfloat, "must be one of"),
        (lambda tensor: tensor.to("meta"), "another on meta"),
        (lambda tensor: tensor[1:], "inner sizes"),
    ],
)
def test_wrong_tensors_are_refused_even_after_a_good_call(either, change, message):
    either.gemm(integers(3, 8), integers(8, 5))
    with pytest.raises(InputError, match=message):
        either.gemm(integers(3, 8), change(integers(8, 5)))


def test_repeated_call_takes_a_shortcut_in_the_current_stream_and_keeps_no_tensor(on_mock, card, monkeypatch):
    same = integers(8, 8)
    on_mock.gemm(same, same)
    on_mock.gemm(integers(8, 8), integers(8, 8))
    monkeypatch.setattr(foreign, "_Converted", None)
    for stream in card.handle(), card.handle():
        a, b, card.tensors.current = integers(8, 8), integers(9, 8)[:8], stream
        card.log.clear()
        assert torch.equal(on_mock.gemm(a, b), a @ b) and card.log == [("launch", stream)] * 2
    watcher = weakref.ref(a)
    del a
    assert watcher() is None


@pytest.mark.parametrize("grad", [False, True])
def test_repeated_layer_keeps_its_calls_shortcut_only_for_such_tensors(on_mock, monkeypatch, grad):
    for plain, x in (
        (torch.nn.Linear(8, 5), integers(2, 3, 8)),
        (torch.nn.Conv2d(3, 4, 3, padding=1), integers(2, 3, 5, 5)),
    ):
        layer = copy.deepcopy(plain)
        for own, theirs in zip(layer.parameters(), plain.parameters(), strict=True):
            own.data = theirs.data = integers(*own.shape)
        accelerate(layer, on_mock, always=True)
        shifted = integers(x.numel() + 1)[1:].view_as(x)
        with torch.set_grad_enabled(grad):
            for given in x, x, shifted, x[:1], x:
                assert torch.equal(layer(given), plain(given))
            with monkeypatch.context() as patch:
                patch.setattr(foreign, "call", None)
                y = layer(x.neg_())
            assert torch.equal(y, plain(x)) and y.requires_grad == grad
        if grad:
            y.relu_().sum().backward(), plain(x).relu().sum().backward()
            assert_close(*([each.grad for each in m.parameters()] for m in (layer, plain)))


def test_repeated_layer_notices_each_change_of_its_call(on_mock):
    plain, x = torch.nn.Conv2d(3, 4, 3, padding=1).requires_grad_(False), integers(2, 3, 5, 5)
    plain.weight.data, plain.bias.data = integers(4, 3, 3, 3), integers(4)
    layer = accelerate(copy.deepcopy(plain), on_mock, always=True)

    def agree(given):
        for _ in range(3):
            ours, theirs = layer(given), plain(given)
            assert torch.equal(ours, theirs)
            assert (ours.dtype, ours.stride(), ours.requires_grad) == (
                theirs.dtype,
                theirs.stride(),
                theirs.requires_grad,
            )

    learnt = x.clone().requires_grad_()
    for other in x[:1], x.mT, x.contiguous(memory_format=torch.channels_last), torch._neg_view(x), learnt:
        agree(x), agree(other)
    with torch.no_grad():
        agree(learnt)
    agree(learnt), agree(x)
    for dtype in torch.bfloat16, torch.float16:
        with torch.autocast("cpu", dtype):
            assert [layer(x).dtype for _ in range(3)] == [dtype] * 3
    for name, value in ("stride", (2, 2)), ("bias", None), ("bias", plain.bias):
        agree(x)
        setattr(layer, name, value), setattr(plain, name, value)
        agree(x)
    with pytest.raises(RuntimeError):
        layer(x.double())


def test_repeated_layer_leaves_nested_and_sparse_inputs_to_pytorch(on_mock):
    plain, x = torch.nn.Linear(8, 5), integers(4, 8)
    layer = accelerate(copy.deepcopy(plain), on_mock, always=True)
    for _ in range(3):
        layer(torch.ones(1).expand(4, 8))  # it has the strides that a sparse tensor reports
    assert_close(layer(x.to_sparse()), plain(x))
    assert_close(layer(torch.nested.nested_tensor([x, x[:2]])).unbind(), (plain(x), plain(x[:2])))


def test_first_call_and_a_network_can_be_captured(on_mock, card, tmp_path):
    x, w, a, stream = integers(2, 3, 5, 5), integers(4, 3, 3, 3), integers(3, 8), card.tensors.current
    constants = {"w": np.eye(8, dtype="f4")}
    network = on_mock.network(written(tmp_path / "m.onnx", "y = MatMul x w", {"x": ("n", 8)}, "y", constants))
    network({"x": a})
    card.captures[stream] = []
    y, same = on_mock.conv(x, w), network({"x": a})["y"]
    with pytest.raises(InputError, match="before you capture"):
        network({"x": integers(4, 8)})
    graph = card.captures.pop(stream)
    x.neg_(), a.neg_()
    for work in graph:
        work()
    assert torch.equal(y, functional.conv2d(x, w)) and torch.equal(same, a)


def test_layer_makes_guards_only_for_a_call_that_it_repeats(on_mock, monkeypatch):
    layer, made = accelerate(torch.nn.Linear(8, 5), on_mock, always=True), mock.Mock(wraps=eager.guarded)
    monkeypatch.setattr(eager, "guarded", made)
    for rows in 2, 3, 2, 3, 2, 3:
        layer(integers(rows, 8))
    assert made.call_count == 0
    for _ in range(4):
        layer(integers(4, 8))
    assert made.call_count == 1
