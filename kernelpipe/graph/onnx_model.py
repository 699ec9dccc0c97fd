"""An ONNX file in memory, and all that kernelpipe asks of the `onnx` package, which is an optional extra."""

import functools
import heapq
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.errors import InputError, NotSupported, excerpt
from kernelpipe.graph.ir import Shape
from kernelpipe.graph.mended_nodes import MENDED
from kernelpipe.graph.tracing import SMALL

OPSET = 13  # an older model is converted to this one. Since then, the supported ops have only gained options
LARGEST_FILE = 2**31 - 1  # protobuf's limit. Larger models keep their weights in other files
LARGEST_FOLD = 2**31  # bytes

Evaluator = Callable[..., list[np.ndarray]]


class Type(NamedTuple):
    shape: Shape
    dtype: np.dtype
    content: np.ndarray | None = None  # of a small constant


class Declared(NamedTuple):
    """An input or an output, as the model states it."""

    shape: tuple[int | str, ...]  # a symbolic size is its name, which may be empty
    dtype: np.dtype


class Node(NamedTuple):
    name: str
    op: str  # with its domain, unless that is ONNX's own
    inputs: list[str]  # an omitted one is empty
    outputs: list[str]
    attributes: dict[str, Any]
    proto: Any


class Model:
    def __init__(self, source: Any) -> None:
        """Read a path, the bytes of a file, or a ModelProto, which is left as it is."""
        is_path = isinstance(source, str | os.PathLike)
        self.path = path = Path(source).expanduser() if is_path else Path("the model")
        try:
            import onnx
        except ImportError:
            raise InputError(
                f"{path}: reading ONNX needs its package: pip install 'kernelpipe[onnx]'"
            ) from None
        if not is_path and not isinstance(source, bytes | bytearray | memoryview | onnx.ModelProto):
            raise InputError(f"A model is a path, bytes or a ModelProto, not a {type(source).__name__}.")
        self._onnx = onnx
        self.derived: dict[Any, Any] = {}  # constants that passes make from the weights
        self._evaluators: dict[Any, Evaluator] = {}
        try:
            if is_path and path.stat().st_size > LARGEST_FILE:
                raise ValueError("it is over 2 GiB, so its weights belong in external data")
            if is_path:
                source = onnx.load(path, format="protobuf")
            self._read(
                source if isinstance(source, onnx.ModelProto) else onnx.load_from_string(bytes(source))
            )
        except OSError as error:
            raise InputError(f"cannot read {error.filename or path}: {error.strerror}.") from None
        except Exception as error:  # protobuf and onnx raise many unrelated types
            raise InputError(f"{path} is no valid ONNX model: {_line(error)}. Export it again.") from None

    def _read(self, model: Any) -> None:
        onnx = self._onnx
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        graph = model.graph
        versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
        if not graph.output:
            raise ValueError("it has no outputs")
        if any(map(onnx.external_data_helper.uses_external_data, graph.initializer)):
            raise ValueError("its weights lie in other files, which only its path can find")
        # Nodes that follow from constants alone add theirs.
        self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.inputs = {
            value.name: self._input(value) for value in graph.input if value.name not in self.constants
        }
        self.outputs = {value.name: self._stated(value) for value in graph.output}
        nodes = _sorted(graph.node, {*self.constants, *self.inputs})
        self.opset = versions[0] if versions else OPSET
        self.why_not_converted = ""
        if self.opset < OPSET:
            try:
                graph, self.opset = self._converted(model, nodes), OPSET
                nodes = graph.node
            except Exception as error:  # the nodes whose meaning has changed are then listed as unsupported
                self.why_not_converted = str(error).rpartition(" failed: ")[2].strip().rstrip(".")[:200]
        self._declared = {
            value.name: self._static(value.type) for value in (*graph.value_info, *graph.output)
        }
        self.nodes = _needed([self._node(node) for node in nodes], self.outputs)
        known = {"", *self.constants, *self.inputs}
        for names, results in [*((node.inputs, node.outputs) for node in self.nodes), ([*self.outputs], [])]:
            if missing := [name for name in names if name not in known]:
                raise ValueError(f"{excerpt(missing[0])} is used, but no node computes it")
            if again := [name for name in results if name and name in known]:
                raise ValueError(f"{excerpt(again[0])} is computed twice")
            known.update(results)

    def _converted(self, model: Any, nodes: Sequence[Any]) -> Any:
        onnx, graph = self._onnx, model.graph
        small = [tensor for tensor in graph.initializer if self.constants[tensor.name].size <= SMALL]
        inputs = [value for value in graph.input if value.name in self.inputs]
        inputs += [onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
        light = onnx.helper.make_graph(nodes, "model", inputs, graph.output, small)
        light = onnx.helper.make_model(light, opset_imports=model.opset_import)
        # The converter would turn an old Clip's bounds into float32 inputs, whatever the type of its data.
        bounds = {}
        for clip in (node for node in light.graph.node if node.op_type == "Clip" and node.attribute):
            bounds[clip.output[0]] = {each.name: each.f for each in clip.attribute}
            clip.ClearField("attribute")
        graph = onnx.version_converter.convert_version(light, OPSET).graph
        self._restore_bounds(graph, bounds)
        self.constants |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        return graph

    def _restore_bounds(self, graph: Any, bounds: Mapping[str, Mapping[str, float]]) -> None:
        types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
        for clip in (node for node in graph.node if node.op_type == "Clip" and node.output[0] in bounds):
            result = clip.output[0]
            dtype = self._onnx.helper.tensor_dtype_to_np_dtype(
                types.get(result) or self._onnx.TensorProto.FLOAT
            )
            del clip.input[1:]
            for side in "min", "max":
                clip.input.append(name := f"{result}\0{side}" if side in bounds[result] else "")
                if name:
                    with np.errstate(over="ignore"):
                        self.constants[name] = np.array(bounds[result][side]).astype(dtype)

    def _input(self, value: Any) -> Declared:
        if not value.type.tensor_type.HasField("shape"):
            raise ValueError(f"its input {excerpt(value.name)} is no tensor of a stated rank")
        return self._stated(value)

    def _stated(self, value: Any) -> Declared:
        tensor = value.type.tensor_type
        sizes = (
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param
            for d in tensor.shape.dim
        )
        return Declared(tuple(sizes), self._onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or 1))

    def _node(self, node: Any) -> Node:
        node = type(node).FromString(node.SerializeToString())  # or it would keep the whole file in memory
        op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        attributes = {each.name: self._onnx.helper.get_attribute_value(each) for each in node.attribute}
        name = node.name or next(iter(node.output), op)
        return Node(str(name), str(op), list(node.input), list(node.output), attributes, node)

    def infer(self, node: Node, types: Mapping[str, Type]) -> dict[str, Type]:
        """Check a node against its schema, and return the types of those outputs whose shapes follow."""
        onnx = self._onnx
        try:
            results = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op, self.opset),
                node.proto,
                {
                    name: onnx.helper.make_tensor_type_proto(
                        onnx.helper.np_dtype_to_tensor_dtype(dtype), shape
                    )
                    for name, (shape, dtype, _) in types.items()
                },
                {
                    name: onnx.numpy_helper.from_array(content)
                    for name, (*_, content) in types.items()
                    if content is not None
                },
                [onnx.helper.make_opsetid("", self.opset)],
            )
        except Exception as error:
            raise NotSupported(node.op, f"ONNX rejects it: {_line(error)}") from None
        return {name: found for name, proto in results.items() if (found := self._static(proto))}

    def declared(self, name: str) -> Type | None:
        """Return the type that the file states for a value, if that has no symbolic size."""
        return self._declared.get(name)

    def _static(self, proto: Any) -> Type | None:
        tensor = proto.tensor_type
        known = all(d.HasField("dim_value") and d.dim_value >= 0 for d in tensor.shape.dim)
        if not (
            known
            and tensor.HasField("shape")
            and tensor.elem_type in self._onnx.TensorProto.DataType.values()[1:]
        ):
            return None
        shape = tuple(d.dim_value for d in tensor.shape.dim)
        return Type(shape, self._onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))

    def evaluator(self, node: Node, types: Mapping[str, Type]) -> Evaluator:
        """Return the function from a node's inputs to its outputs. Nodes that are alike share one."""
        if node.op == "Constant" and "value" in node.attributes:
            return lambda: [self._onnx.numpy_helper.to_array(node.attributes["value"])]
        results = self.infer(node, types).values()
        if any(math.prod(shape) * dtype.itemsize > LARGEST_FOLD for shape, dtype, _ in results):
            raise NotSupported(node.op, f"its constant result passes the limit of {LARGEST_FOLD >> 30} GiB")
        starts, ends = (
            [f"{side}{at}" * bool(name) for at, name in enumerate(names)]
            for side, names in (("x", node.inputs), ("y", node.outputs))
        )
        alike = self._onnx.helper.make_node(node.proto.op_type, starts, ends, domain=node.proto.domain)
        alike.attribute.extend(node.proto.attribute)
        if (key := alike.SerializeToString()) not in self._evaluators:
            self._evaluators[key] = self._reference(node.op, alike)
        return self._evaluators[key]

    def _reference(self, op: str, node: Any) -> Evaluator:
        helper, names = self._onnx.helper, [[*filter(None, side)] for side in (node.input, node.output)]
        starts, ends = ([*map(helper.make_empty_tensor_value_info, side)] for side in names)
        graph, opset = helper.make_graph([node], "constant", starts, ends), self.opset

        @functools.cache
        def reference() -> Any:
            from onnx.reference import ReferenceEvaluator

            return ReferenceEvaluator(graph, {"": opset})

        def own(*arrays: np.ndarray | None) -> list[np.ndarray]:
            return reference().run(None, {n: a for n, a in zip(node.input, arrays, strict=False) if n})

        mended = MENDED.get(op) if opset >= OPSET else None  # older nodes take other inputs
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}

        def evaluate(*arrays: np.ndarray) -> list[np.ndarray]:
            try:
                inputs = [*map(dict(zip(names[0], arrays, strict=True)).get, node.input)]
                with np.errstate(all="ignore"):
                    results = mended(own, attributes, *inputs) if mended else own(*inputs)
                return [np.asarray(result, order="C") for result in results]
            except Exception as error:
                raise NotSupported(op, f"its constant result cannot be computed: {_line(error)}") from None

        return evaluate


def dtype_named(code: Any) -> str:
    """Return numpy's name for one of ONNX's types."""
    import onnx

    return onnx.helper.tensor_dtype_to_np_dtype(code).name


def _sorted(nodes: Sequence[Any], given: Collection[str]) -> list[Any]:
    """Return the nodes with each after those that it reads, and otherwise as they were."""
    made = {name for node in nodes for name in node.output if name and name not in given}
    awaited = [made.intersection(node.input) for node in nodes]
    readers: dict[str, list[int]] = {}
    for at, names in enumerate(awaited):
        for name in names:
            readers.setdefault(name, []).append(at)
    ready, found = [at for at, names in enumerate(awaited) if not names], []
    while ready:
        found.append(node := nodes[heapq.heappop(ready)])
        for name in node.output:
            for at in readers.pop(name, ()):
                awaited[at].remove(name)
                if not awaited[at]:
                    heapq.heappush(ready, at)
    if readers:
        raise ValueError(f"its nodes form a circle, before or at {excerpt(min(readers))}")
    return found


def _needed(nodes: list[Node], outputs: Collection[str]) -> list[Node]:
    """Drop the nodes that no output depends on. A subgraph may read any earlier value."""
    wanted, kept, subgraph = set(outputs), [], False
    for node in reversed(nodes):
        if subgraph or wanted.intersection(filter(None, node.outputs)):
            subgraph |= any(each.HasField("g") for each in node.proto.attribute)
            wanted.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def _line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
