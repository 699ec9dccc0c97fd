"""ONNX models: their nodes become layers, and their layers become a workload's problems."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernelpipe.formats.common import File, NotSupported, Unsupported, excerpt
from kernelpipe.formats.onnx_fusion import fuse
from kernelpipe.formats.onnx_graph import Graph
from kernelpipe.formats.onnx_model import Model, Node, Shape, Type
from kernelpipe.formats.onnx_nodes import NODES, Step
from kernelpipe.ops import Problem
from kernelpipe.ops.dtypes import DTYPES

TITLE = "an ONNX model"
_NEVER_CONSTANT = ("Random", "Multinomial", "Bernoulli", "If", "Loop", "Scan", "SequenceMap")


class LayerItem(NamedTuple):
    """An Item that keeps its place in a network."""

    problem: Problem
    name: str
    weight: float
    layer: tuple[str, int, str, str]  # the network, and its position, name and node types there


def recognises(file: File) -> bool:
    with file.path.open("rb") as stream:
        start = stream.read(2)
    # A model begins with the field for its format's version, which is a small number.
    return file.path.suffix.lower() == ".onnx" or b"\x08\x01" <= start <= b"\x08\x1f"


def read(
    file: File, batch: int | None, inputs: Mapping[str, Sequence[int]]
) -> Iterator[LayerItem | Unsupported]:
    model = Model(file.path)
    graph = lower(model, shapes := model.shapes_at(batch, inputs))
    network = f"{file.path.name} on {', '.join('×'.join(map(str, shape)) for shape in shapes.values())}"
    for position, layer in enumerate(graph.layers):
        place = network, position, layer.name, " + ".join(layer.nodes)
        yield LayerItem(layer.problem, f"{file.path.stem}:{layer.name}", 1.0, place)
    yield from graph.unsupported


def lower(model: Model, shapes: Mapping[str, Shape]) -> Graph:
    """Return the model's layers for inputs of these shapes, and the nodes that have none."""
    types = {name: Type(array.shape, array.dtype) for name, array in model.constants.items()}
    graph = Graph(types | model.input_types(shapes), dict(model.constants), list(model.inputs), model.outputs)
    used = {*model.outputs, *(name for node in model.nodes for name in node.inputs if name)}
    unseen: list[str] = []
    for node in model.nodes:
        before = len(graph.layers)
        try:
            if not _fold(model, graph, node):
                _add(model, graph, node, used)
        except (NotSupported, ValueError) as cause:
            del graph.layers[before:]
            unseen += node.inputs
            graph.unsupported.append(_unsupported(model, node, cause))
            for name in node.outputs:
                if name not in graph.types and (declared := model.declared(name)):
                    graph.types[name] = declared
    # An unsupported node reads values too, so no layer may be fused across it.
    fuse(graph, [*graph.outputs, *unseen])
    return graph


def unknown_nodes(model: Model) -> list[Unsupported]:
    """Return the nodes that are unsupported whatever the inputs' shapes are."""
    static, found = {"", *model.constants}, []
    for node in model.nodes:
        if node.op == "Shape" or _is_constant(node, static):
            static.update(node.outputs)
        elif node.op not in NODES:
            found.append(_unsupported(model, node, NotSupported(node.op)))
    return found


def _is_constant(node: Node, constants: Collection[str]) -> bool:
    return all(name in constants for name in node.inputs if name) and not node.op.startswith(_NEVER_CONSTANT)


def _fold(model: Model, graph: Graph, node: Node) -> bool:
    """Compute a node now if its result does not depend on the inputs' values."""
    if node.op == "Shape" and node.inputs and node.inputs[0] in graph.types:
        sizes = graph.types[node.inputs[0]].shape[node.attributes.get("start") : node.attributes.get("end")]
        results = [np.array(sizes, np.int64)]
    elif _is_constant(node, graph.constants):
        results = model.evaluate(node, graph.types, graph.constants)
    else:
        return False
    for name, array in zip(filter(None, node.outputs), results, strict=True):
        graph.constants[name], graph.types[name] = array, Type(array.shape, array.dtype)
    return True


def _add(model: Model, graph: Graph, node: Node, used: Collection[str]) -> None:
    try:
        graph.types |= model.infer(node, graph.types, graph.constants)
    except NotSupported:
        if node.op in NODES:
            raise
    if node.op not in NODES:
        raise NotSupported(node.op)
    (since, build), step = NODES[node.op], Step(graph, node)
    if model.opset < since:
        raise step.refuse(f"ONNX could not convert the model from opset {model.opset}")
    if step.dtype.name not in DTYPES:
        raise step.refuse(f"the type {step.dtype.name} is not supported")
    if extra := [name for name in node.outputs[1:] if name in used]:
        raise step.refuse(f"its further output {excerpt(extra[0])} is not supported")
    build(step)


def _unsupported(model: Model, node: Node, cause: Exception) -> Unsupported:
    reason = cause.reason if isinstance(cause, NotSupported) else str(cause).rstrip(".")
    return Unsupported(f"{model.path.name}, node {excerpt(node.name)}", node.op, reason)
