"""Products with the 8-bit weights of a real transformer, against live ONNX Runtime."""

import numpy as np
import pytest
from onnx_graphs import downloaded, onnx, session
from oracles import live_onnx, this_processor
from support import assert_same

import lowpcl
from lowpcl import FloatScale, QArray


@pytest.fixture(scope="module")
def minilm():
    return onnx.load(downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


@pytest.fixture(scope="module")
def weights(minilm):
    """The second operand of each MatMulInteger in all-MiniLM-L6-v2, with a scale per column."""
    graph = minilm.graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    found = [
        QArray(stored[b], stored[b.replace("_quantized", "_scale")], stored[zero_point], axis=1)
        for _, b, _, zero_point in (n.input for n in graph.node if n.op_type == "MatMulInteger")
        if b in stored
    ]
    assert len(found) == 36
    return found


def test_minilm(weights, rng):
    for b in weights:
        a = lowpcl.quantize(rng.normal(size=(2, 21, b.shape[0])), dtype="uint8", ties="away")
        a_scale, a_zero_point = a.params.scale, np.uint8(a.params.zero_point)
        # Without VNNI, ONNX Runtime saturates on uint8 times int8. It is exact on two uint8.
        shift = 128 if b.dtype == np.int8 else 0
        unsigned, zero_points = (
            np.uint8(np.int32(x) + shift) for x in (b.values, b.params.zero_point)
        )
        acc = live_onnx("MatMulInteger", a.values, unsigned, a_zero_point, zero_points)
        scale = np.float32(np.abs(acc * a_scale * b.params.scale).max() / 127)
        left, right = (a.values, a_scale, a_zero_point), (unsigned, b.params.scale, zero_points)
        stored = live_onnx("QLinearMatMul", *left, *right, scale, np.uint8(128))
        assert len(np.unique(stored)) > 100

        stage = FloatScale(a_scale * b.params.scale / scale, 128, "uint8")
        prepared = lowpcl.prepare(b)
        for ops in (lowpcl, lowpcl.reference):
            assert_same(ops.matmul(a, prepared), acc)
            assert_same(ops.matmul(a, prepared, stage=stage), stored)


def test_w8a8_on_minilms_own_activations(minilm, weights):
    graph, helper = minilm.graph, onnx.helper
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    writers = {node.output[0]: node for node in graph.node}
    readers = {name: node for node in graph.node for name in node.input}
    products = [n for n in graph.node if n.op_type == "MatMulInteger" and n.input[1] in stored]
    sources = [writers[node.input[0]].input[0] for node in products]
    graph.output.extend(map(helper.make_empty_tensor_value_info, {*sources}))
    words = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102]])
    feed = {"input_ids": words, "attention_mask": words**0, "token_type_ids": words * 0}
    reals = session(minilm.SerializeToString()).run(sources, feed)
    for node, b, real in zip(products, weights, reals, strict=True):
        while node.op_type != "Add":
            node = readers[node.output[0]]
        (bias,) = (stored[name] for name in node.input if name in stored)
        x = lowpcl.quantize(real, like="onnxruntime")
        ends = (x.params.scale, b.params.scale, np.uint8(x.params.zero_point))
        zero_points = np.asarray(b.params.zero_point, b.dtype)
        inputs = (x.values, b.values, *ends, zero_points, bias)
        live = live_onnx("MatMulIntegerToFloat", *inputs, domain="com.microsoft")
        w = QArray(b.values.T, b.params.scale, zero_points, axis=0)
        for ops in (lowpcl, lowpcl.reference):
            y = ops.fully_connected(x, w, bias, to="float32", like=this_processor())
            assert_same(y.view(np.int32), live.view(np.int32))
