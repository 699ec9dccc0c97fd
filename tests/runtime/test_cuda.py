"""The back end on CUDA, against a mock of the driver, on arrays like CuPy's."""

import gc
import math
from types import SimpleNamespace

import numpy as np
import pytest
from mock_cuda import Driver, on_card
from onnx_models import written

from kernelpipe import InputError
from kernelpipe.backends import backend_of
from kernelpipe.backends.base import BuildError
from kernelpipe.backends.cuda import programs, ptx
from kernelpipe.backends.cuda.arrays import Memory
from kernelpipe.backends.cuda.replay import Replay
from kernelpipe.backends.execute import BoundPlan
from kernelpipe.runtime.dlpack import DLPack
from kernelpipe.solver import Computed, Launch, Plan

PTX = b"""// Based on NVVM 7.0.1
.version 8.0
.target sm_90, texmode_independent
.address_size 64
.entry first(
\t.param .u64 .ptr .global .align 16 first_param_0,
\t.param .align 4 .b8 first_param_1[68],
\t.param .f32 first_param_2,
\t.param .u16 first_param_3
)
.reqntid 64, 1, 1
{
\tmov.b32 %r1, %envreg3; // .entry none(
\tmov.b32 %r2, %envreg7;
}
.entry second()
{
}
\0"""


class OnCard:
    """A numpy array that says that it is on a card."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.strides = array, array.shape, array.dtype, array.strides

    def __dlpack__(self, stream):
        assert stream == 1
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return 2, 0

    def __array_namespace__(self):
        return SimpleNamespace(empty=empty)

    def __setitem__(self, where, other):
        self.array[where] = other.array

    def reshape(self, shape):
        return OnCard(self.array.reshape(shape))

    def transpose(self, axes):
        return OnCard(self.array.transpose(axes))


def empty(shape, dtype):
    return OnCard(on_card(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape))


def integers(*shape):
    array = empty(shape, "f4")
    array.array[...] = np.random.default_rng(shape).integers(-3, 4, shape)
    return array


@pytest.fixture(scope="module")
def card(queue, device):
    return Driver(queue, device)


@pytest.fixture
def on_mock(card, made, monkeypatch):
    card.refused = card.skipped = "(?!)"
    card.log.clear()
    yield card.load(made[0], monkeypatch)
    gc.collect()
    assert (card.faults, card.contexts, card.mode, card.captures) == ([], 0, 0, {})


def test_ptx_gets_cudas_registers_and_tells_its_parameters():
    text = ptx.for_cuda(PTX)
    assert "%r1, 0;" in text and "%r2, %nctaid.y;" in text and "\0" not in text
    assert ptx.parameter_sizes(text) == {"first": [8, 68, 4, 2], "second": []}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"%envreg7", b"%envreg17", "reads %envreg17"),
        (b".global", b".shared", "points to local memory"),
        (b".f32", b".texref", "has the parameter"),
        (b".version", b"\0", "not 64-bit PTX"),
    ],
)
def test_ptx_that_cuda_cannot_run_is_refused(old, new, message):
    with pytest.raises(BuildError, match=message):
        programs.Program(PTX.replace(old, new))


def test_damaged_ptx_is_read_or_refused():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(500):
        damaged = np.frombuffer(PTX, np.uint8).copy()
        damaged[rng.integers(len(PTX), size=4)] = rng.integers(256, size=4)
        try:
            assert "%envreg3" not in programs.Program(damaged.tobytes())._text
        except BuildError:
            refused += 1
    assert 0 < refused < 500


def test_launch_sizes_become_a_grid_within_cudas_limits():
    assert programs.geometry((256, 12), (64, 4)) == (4, 3, 1, 64, 4, 1)
    assert programs.geometry((96, 5), None) == (3, 5, 1, 32, 1, 1)
    with pytest.raises(InputError, match="Split the problem"):
        programs.geometry((1, 65536), (1, 1))


def test_library_of_another_device_refuses_arrays_on_a_card(lib):
    with pytest.raises(InputError, match="cannot use arrays on CUDA's card 0"):
        lib.gemm(integers(3, 8), integers(8, 5))


@pytest.mark.slow
def test_calls_run_in_place_in_the_default_stream_and_wait(on_mock, card):
    a, b, out = integers(3, 8), integers(8, 5), integers(3, 5)
    expected = a.array @ b.array + out.array
    assert on_mock.gemm(a, b, beta=1, out=out) is out and np.array_equal(out.array, expected)
    card.log.clear()
    assert np.array_equal(on_mock.gemm(a, b).array, a.array @ b.array)
    assert card.log == [("launch", 1), ("launch", 1), ("synchronize", 1)]
    invoker = on_mock.prepare({"op": "gemm", "m": 3, "n": 5, "k": 8})
    assert np.array_equal(invoker(a, b).array, a.array @ b.array)


@pytest.mark.slow
def test_views_and_channels_last_give_numpys_results(on_mock):
    a, b = OnCard(integers(4, 8).array[1:]), integers(5, 8).transpose((1, 0))
    assert np.array_equal(on_mock.gemm(a, b).array, a.array @ b.array)
    x, y = OnCard(integers(6, 40).array[::-2, 3:8]), integers(5)
    assert np.array_equal(on_mock.elementwise("x - y", x=x, y=y).array, x.array - y.array)
    image, w = integers(2, 6, 7, 3).transpose((0, 3, 1, 2)), integers(4, 3, 3, 3)
    got = on_mock.conv(image, w, pad=1).array
    assert np.array_equal(got, on_mock.conv(image.array, w.array, pad=1)) and got.strides[1] == 4


@pytest.mark.slow
def test_convolution_with_a_relu_passes_its_check(on_mock):
    image, w, bias = integers(2, 3, 6, 7), integers(4, 3, 3, 3), integers(4)
    expected = np.maximum(on_mock.conv(image.array, w.array, bias.array), 0)
    assert np.array_equal(on_mock.conv(image, w, bias, relu=True).array, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"), [("skipped", "gives wrong results"), ("refused", "INVALID_PTX ptxas fatal")]
)
def test_variant_that_fails_under_cuda_is_left_out_only_there(on_mock, card, made, fault, message):
    a, b = integers(3, 8), integers(8, 5)
    setattr(card, fault, r"\badd\b")
    with pytest.warns(UserWarning, match=f"Under CUDA, gemm_halves.*{message}"):
        assert np.array_equal(on_mock.gemm(a, b).array, a.array @ b.array)
    assert on_mock.explain({"op": "gemm", "m": 3, "n": 5, "k": 8}).variant == made[1]["narrow"]
    setattr(card, fault, "conv")
    with pytest.warns(UserWarning), pytest.raises(InputError, match=f"cannot run.*under CUDA.*{message}"):
        on_mock.conv(integers(1, 2, 3, 3), integers(2, 2, 1, 1))


@pytest.mark.slow
def test_network_becomes_one_graph_and_takes_turns(on_mock, card, tmp_path):
    w = np.arange(40, dtype="f4").reshape(8, 5)
    network = on_mock.network(written(tmp_path / "m.onnx", "y = MatMul x w", {"x": (3, 8)}, "y", {"w": w}))
    for step in range(3):
        x = integers(3, 8)
        x.array += step
        card.log.clear()
        assert np.array_equal(network({"x": x})["y"].array, x.array @ w)
    assert card.log == [("wait", (1, 1)), ("copy", 1), ("graph", 1), ("copy", 1), ("synchronize", 1)]


def test_own_memory_is_freed_unless_a_captured_graph_may_use_it(on_mock, card):
    backend, stream = on_mock._on_card(0)._backend, card.handle()
    backend.enter(SimpleNamespace(stream=lambda: stream))
    kept, dropped = backend.allocate(1 << 20), backend.allocate(1 << 20)
    addresses = kept.address, dropped.address
    card.captures[stream] = []
    backend.copy(kept, kept, 4)
    del kept, dropped
    described = "Tiled", (64, 64), (64,), (64, 64), (1, 1)
    made = backend_of(backend.queue).tensor_map(Memory(1 << 40), *described, start=32)
    assert list(made[::16]) == [(1 << 40) + 32, 1 << 40]
    assert backend.tensor_map(Memory(1 << 40), *described, start=32) is made
    del card.captures[stream]
    backend.allocate(4)
    backend.leave()
    assert [card.memory.get(at, np.empty(0)).size == 1 << 20 for at in addresses] == [True, False]


def test_replay_takes_new_addresses_and_computes_an_argument_once_for_each(on_mock, card):
    backend, met = on_mock._on_card(0)._backend, []

    def make(queue, buffer, added):
        met.append(buffer.address)
        return np.uint64(buffer.address + added)

    backend.enter(SimpleNamespace(stream=card.handle))
    program = backend.build("kernel void put(global ulong *to, ulong made, int more) { *to = made + more; }")
    plan = Plan((Launch("put", (1,), (1,), ("to", Computed("to", make, (1,)), 2)),), {})
    replay, targets = Replay(BoundPlan(backend, program, plan), ["to"]), [on_card(8), on_card(8)]
    backend.leave()
    for target in targets * 2:
        target[:] = 0
        replay.launch(SimpleNamespace(stream=card.handle), [target.ctypes.data])
        assert target.view("u8")[0] == target.ctypes.data + 3
    assert met == [target.ctypes.data for target in targets]


def test_dlpack_tells_shape_strides_and_type():
    array = integers(6, 40).array[::-2, 3:8].view("i4")
    view = DLPack(OnCard(array)).view(OnCard(array))
    assert (view.shape, view.strides, view.dtype) == (array.shape, array.strides, array.dtype)
    assert view.base_data.address + view.offset == array.ctypes.data and view.offset >= 640
