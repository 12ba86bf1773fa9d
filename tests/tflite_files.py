"""What the tests of .tflite files share."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from networks import BYTES, chain, weights
from oracles import edited, from_bytes, live_calls, with_outputs
from support import assert_same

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


def assert_each_layer_is_live(data, x, like):
    """Given the runtime's own operands, integer results are exact and float32 ones close."""
    model = from_bytes(data)
    results = [layer.output for layer in model.layers]
    (values,) = live_calls(with_outputs(edited(data, _inline(data)), results), like, [[x]], None)
    live = {model.inputs[0]: x, **dict(zip(results, values, strict=True))}
    for layer in model.layers:
        inputs = tuple(dict.fromkeys(index for index in layer.inputs if index in live))
        alone = replace(model, layers=(layer,), inputs=inputs, outputs=(layer.output,))
        operands = [live[index] for index in inputs]
        y = lowpcl.reference.run(alone, operands if len(inputs) > 1 else operands[0], like=like)
        (assert_close if y.dtype == "float32" else assert_same)(y, live[layer.output])


def _inline(data):
    """Weights that follow a file's tables would be lost when it is edited."""

    def change(model, graph):
        for buffer in model.buffers:
            if buffer.offset > 1:
                buffer.data = np.frombuffer(data, "uint8", buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0

    return change


def floats(rng):
    """With the next two and those of networks.py, it has every operator."""
    w = np.float32(rng.normal(0, 0.1, (4, 2, 2, 4)))
    model = chain(
        lowpcl.Model.start((1, 4, 4, 4)),
        ("float_conv2d", lowpcl.quantize(w, symmetric=True, axis=0), {"padding": "same"}),
        ("float_depthwise_conv2d", w[:1], {}),
        ("float_transpose_conv2d", w, {"stride": 2}),
        ("float_pool2d", {"kind": "max", "size": 2}),
        ("float_resize_bilinear", {"size": (2, 4)}),
        ("float_batch_matmul", ..., {"transpose_b": True}),
        ("float_fully_connected", w.reshape(8, 8), {}),
        *((name, {}) for name in ("sin", "cos", "log", "square")),
        ("power", np.float32([0.5]), {}),
        ("reshape", {"shape": (1, 8, 4)}),
    )
    (scores,) = model.outputs
    model = chain(model, *((name, {}) for name in ("round", "ceil", "floor")))
    options = dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale", "nms_iou_threshold"), 1.0)
    options |= {"max_detections": 2, "num_classes": 3, "nms_score_threshold": 0.0}
    return model.then("detection", scores, np.ones((8, 4), "float32"), **options)


def sequences(rng):
    shapes = [(2, 3)] * 4 + [(2, 2)] * 4 + [(2,)] * 4
    gates = [np.float32(rng.normal(size=shape)) for shape in shapes]
    return chain(
        lowpcl.Model.start((5, 4), BYTES),
        ("arg_max", {}),
        ("embedding", weights(rng, 4, 3), {}),
        ("reshape", {"shape": (1, 5, 3)}),
        ("float_lstm", *gates, *np.zeros((2, 1, 2), "float32"), {}),
    )


def functions(rng):
    names = ("gelu", "negate", "elu", "exp", "abs", "l2_normalize", "log_softmax")
    return chain(lowpcl.Model.start((1, 2, 5), BYTES), *((name, {}) for name in names))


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
