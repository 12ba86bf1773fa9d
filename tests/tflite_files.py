"""What the tests of .tflite files share."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import lowpcl


def saved(model):
    """The bytes of a model's file."""
    with tempfile.TemporaryDirectory() as folder:
        lowpcl.save_tflite(model, path := Path(folder, "model.tflite"))
        return path.read_bytes()


def assert_close(y, expected, message=""):
    """Within 1e-5 of the largest value, since sums cancel."""
    assert (y.shape, y.dtype) == (expected.shape, expected.dtype)
    tolerance = 1e-5 * np.abs(expected).max()
    np.testing.assert_allclose(y, expected, rtol=0, atol=tolerance, err_msg=message)


def add_operator(model, graph, opcode, inputs, output):
    """Puts an operator with no options first. Returns the index of its result."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, opcode)
    model.operatorCodes.append(code)
    graph.tensors.append(output)
    operator.opcodeIndex = len(model.operatorCodes) - 1
    operator.inputs, operator.outputs = inputs, [len(graph.tensors) - 1]
    graph.operators.insert(0, operator)
    return operator.outputs[0]


def open_sizes(*axes):
    """As converters store an unknown size: 1 in the shape, and -1 in the signature."""

    def change(model, graph):
        for tensor in graph.tensors:
            if not tensor.buffer:
                is_open = np.isin(range(len(tensor.shape)), axes)
                tensor.shapeSignature = np.where(is_open, -1, tensor.shape).tolist()
                tensor.shape = np.where(is_open, 1, tensor.shape).tolist()

    return change
