"""A network at changing shapes, and the ways to give it a model and arrays."""

import itertools
import random
import weakref

import numpy as np
import pytest
from onnx_models import assert_matches_onnxruntime, decoder, onnx, residual_net, written
from pyopencl.array import empty, to_device

from kernelpipe import InputError
from kernelpipe.runtime import network as networks


def values(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def step(batch, length, past):
    ids = np.random.default_rng(past).integers(50, size=(batch, length))
    return {"ids": ids, "past_k": values(batch, 2, past, 4), "past_v": -values(batch, 2, past, 4)}


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or real(*args))
    return calls


def test_a_decoder_is_a_few_kernels_and_is_right_at_any_shape(lib, tmp_path):
    network = lib.network(path := decoder(tmp_path / "net.onnx"))
    for shape in (2, 5, 3), (2, 4, 4), (4, 2, 2), (2, 16, 0), (1, 1, 0), (1, 1, 1), (3, 1, 9), (2, 5, 3):
        assert_matches_onnxruntime(network, path, step(*shape))
    problems = {layer.problem.op: layer.problem for layer in network.explain().layers}
    assert problems["norm"].scale and problems["norm"].bias and not problems.keys() & {"softmax", "reduce"}
    attention = problems["attention"]
    assert (attention.kv_heads, attention.causal, attention.diagonal, attention.mask) == (2, True, 3, "none")
    assert attention.q_strides and attention.o_strides


def test_a_new_length_lowers_builds_and_uploads_nothing(lib, tmp_path, monkeypatch):
    network = lib.network(path := decoder(tmp_path / "net.onnx"))
    uploads = counted(monkeypatch, lib._backend, "upload")
    for shape in (1, 7, 0), (2, 3, 5), (1, 1, 7):
        network(step(*shape))
    assert sum(array.shape == (50, 16) for (array,) in uploads) == 1
    calls = [counted(monkeypatch, lib._backend, name) for name in ("build", "load", "upload", "kernel")]
    lowerings, allocations = (
        counted(monkeypatch, networks, "lower"),
        counted(monkeypatch, lib._backend, "allocate"),
    )
    inputs = step(1, 1, 8)
    for _ in range(100):
        outputs = network(inputs)
        inputs |= {"past_k": outputs["k"], "past_v": outputs["v"]}
    assert not any(calls) and not lowerings and len(allocations) < 100
    assert_matches_onnxruntime(network, path, inputs)


def test_a_cpu_keeps_no_copy_of_a_growing_cache(lib, tmp_path, monkeypatch):
    if lib.device.kind != "cpu":
        pytest.skip("needs a CPU device")
    network, inputs = lib.network(path := decoder(tmp_path / "net.onnx")), step(1, 1, 100)
    allocations, caches = counted(monkeypatch, lib._backend, "allocate"), []
    for at in range(60):
        if at == 1:  # the first cache was not the network's own
            allocations.clear()
        outputs = network(inputs)
        inputs |= {"past_k": outputs["k"], "past_v": outputs["v"]}
        caches.append((weakref.ref(outputs["k"].base), outputs["k"].copy()))
    assert all(size < caches[0][1].nbytes for (size,) in allocations)
    network.explain()
    np.testing.assert_array_equal(outputs["k"], caches[-1][1])
    assert [kept() is not None for kept, _ in caches] == [False] * 58 + [True] * 2
    assert_matches_onnxruntime(network, path, inputs)


def test_outputs_that_share_memory_in_the_model_are_arrays_apart(lib, tmp_path):
    text = "a = Relu x; b = Reshape a [-1]; c = Slice a [0] [1] [0]; d = Identity x; s = Shape x"
    text += "; e = Cast s to=1"
    network = lib.network(path := written(tmp_path / "net.onnx", text, {"x": ("n", 16)}, "c a b d e"))
    x = network({"x": values(3, 16)})["d"]  # which is aligned
    assert_matches_onnxruntime(network, path, {"x": x})
    arrays = [x, *network({"x": x}).values()]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
    expected = np.maximum(x, 0)
    np.testing.assert_array_equal(network({"x": x}, out={"a": x})["b"], expected.ravel())


def test_a_cache_may_stay_on_the_device_and_start_empty(lib, tmp_path):
    network, inputs = lib.network(decoder(tmp_path / "net.onnx")), step(1, 3, 0)
    on_device = {name: to_device(lib.queue, array) for name, array in inputs.items()}
    for _ in range(3):
        for given in inputs, on_device:
            outputs = network(given)
            given |= {"past_k": outputs["k"], "past_v": outputs["v"]}
    np.testing.assert_array_equal(outputs["y"].get(), network(inputs | {
        name: inputs[name][:, :, :-3] for name in ("past_k", "past_v")
    })["y"])  # fmt: skip


def test_random_views_are_right_at_the_shapes_after_the_first(lib, tmp_path):
    steps = [
        *(
            "{y} = Transpose {x} perm=[1,0,2]",
            "{y} = Transpose {x} perm=[2,0,1]",
            "{y} = Reshape {x} [0,-1,1]",
        ),
        *("{y} = Slice {x} [1] [99] [{axis}]", "{y} = Slice {x} [-1] [-99] [{axis}] [-2]", "{y} = Relu {x}"),
        *("{y} = Slice {x} [0] [3] [{axis}]", "{y} = Concat {x} {x} axis={axis}", "{y} = Tile {x} [1,2,1]"),
        *("{y} = Softmax {x} axis={axis}", "{y} = CumSum {x} {axis}", "{y} = Pad {x} [0,1,0,1,0,2]"),
        "{y}m = ReduceMax {x} axes=[{axis}]; {y} = Sub {x} {y}m",
        "{y}t = Transpose {x} perm=[0,2,1]; {y} = MatMul {x} {y}t",
        "{y}s = Shape {x}; {y}r = Gather {y}s [2,0,1]; {y} = Reshape {x} {y}r",
    ]
    for seed in range(25):
        rng = random.Random(seed)
        lines = [
            rng.choice(steps).format(x=f"v{at}", y=f"v{at + 1}", axis=rng.randrange(3)) for at in range(5)
        ]
        lines.append("f = Reshape v5 [-1]; g = Reshape v0 [-1]; y = Concat f g axis=0")
        path = written(tmp_path / f"{seed}.onnx", "\n".join(lines), {"v0": ("a", "b", 4)}, "y")
        network = lib.network(path)
        for shape in rng.sample([(6, 6), (7, 9), (8, 6), (9, 12), (12, 8), (6, 7)], 5):
            assert_matches_onnxruntime(network, path, {"v0": values(*shape, 4)}, 1e-4)


def test_an_empty_batch_gives_empty_outputs(lib, tmp_path):
    path = written(tmp_path / "net.onnx", "a = MatMul x w; y = Relu a", {"x": ("n", 3)}, "y", {"w": (3, 5)})
    assert lib.network(path)({"x": values(0, 3)})["y"].shape == (0, 5)


def test_a_shape_that_the_model_cannot_take_is_refused_after_one_that_it_can(lib, tmp_path):
    network = lib.network(path := decoder(tmp_path / "net.onnx"))
    network(step(2, 3, 5))
    with pytest.raises(InputError, match="Gather: its constant result cannot be computed"):
        network(step(2, 3, 300))
    with pytest.raises(InputError, match="where batch is 2"):
        network(step(2, 3, 5) | {"past_k": values(3, 2, 5, 4)})
    assert_matches_onnxruntime(network, path, step(2, 4, 6))


def test_a_model_may_be_bytes_or_a_proto_in_any_order(lib, tmp_path):
    path, x = residual_net(tmp_path / "net.onnx"), {"data": values(2, 3, 12, 12)}
    proto, expected = onnx.load(path), lib.network(path)(x)["logits"]
    proto.graph.node.reverse()
    for source in path.read_bytes(), proto:
        network = lib.network(source)
        np.testing.assert_array_equal(network(x)["logits"], expected)
    assert network.inputs == {"data": (("batch", 3, 12, 12), np.float32)} and list(network.outputs) == [
        "logits"
    ]
    proto.graph.node[-1].input[0] = "logits"
    for source, message in (proto, "circle"), (b"\xff\xff", "no valid ONNX"), (7, "not a int"):
        with pytest.raises(InputError, match=message):
            lib.network(source)


def test_out_receives_the_outputs(lib, tmp_path):
    network, x = lib.network(residual_net(tmp_path / "net.onnx")), values(2, 3, 12, 12)
    host, device = np.empty((2, 5), "f"), empty(lib.queue, (4, 5), "f")[2:]
    assert network({"data": x}, out={"logits": host})["logits"] is host
    assert network({"data": to_device(lib.queue, x)}, out={"logits": device})["logits"] is device
    assert len(network({"data": to_device(lib.queue, x)}, out={"logits": device})["logits"].events) == 1
    np.testing.assert_array_equal(host, network({"data": x})["logits"])
    np.testing.assert_array_equal(host, device.get())
    for out in {"logits": host[:1]}, {"logits": np.empty((5, 2), "f").T}, {"other": host}, {"logits": device}:
        with pytest.raises(InputError, match="out"):
            network({"data": x}, out=out)
