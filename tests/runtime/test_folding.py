"""Constant nodes on which ONNX's reference evaluator is at fault."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from kernelpipe.graph.folding import Values
from kernelpipe.graph.onnx_model import Model

X = np.random.default_rng(0).standard_normal((3, 70), np.float32)
AT = np.random.default_rng(0).integers(-70, 70, (2, 80))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("CumSum", [AT, [1]], {}),
        ("GatherElements", [X, AT], {"axis": -1}),
        ("GatherElements", [X, AT[:, :5] % 3], {}),
        ("GatherND", [X, [[1, 2], [0, -1]]], {}),
        ("GatherND", [X, [[1], [2], [-1]]], {"batch_dims": 1}),
        ("LayerNormalization", [np.float16(300 * X), np.float16(X[0])], {}),
        ("LpNormalization", [X * np.float32([[1], [0], [1]])], {"p": 1}),
        ("Mean", [X[:1], X], {}),
        ("Pad", [X, [0, -2, 1, 3]], {}),
        ("Pad", [X, [2, -3], None, [-1]], {}),
        ("Slice", [X, [-100], [-1000], None, [-1]], {}),
        ("Softsign", [np.float32(0.5)], {}),
    ],
)
def test_constant_node_gives_onnxruntimes_result(op, inputs, attributes):
    names = [f"x{at}" * (x is not None) for at, x in enumerate(inputs)]
    constants = [numpy_helper.from_array(np.array(x), n) for n, x in zip(names, inputs, strict=True) if n]
    node, y = helper.make_node(op, names, ["y"], **attributes), helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph([node], "constant", [], [y], constants)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    [expected] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {})
    values = Values(model := Model(proto), {})
    assert values.fold(model.nodes[0])
    np.testing.assert_allclose(values.known["y"], expected, 2e-3, 1e-6, strict=True)
