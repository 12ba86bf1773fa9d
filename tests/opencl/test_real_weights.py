"""Products with the 8-bit weights of a real transformer, against live ONNX Runtime."""

import numpy as np
import pytest
from oracles import live_onnx
from support import assert_same

import lowpcl
from lowpcl import FloatScale, QArray


@pytest.fixture(scope="module")
def weights():
    """The second operand of each MatMulInteger in all-MiniLM-L6-v2, with a scale per column."""
    hub, onnx = pytest.importorskip("huggingface_hub"), pytest.importorskip("onnx")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    except hub.errors.LocalEntryNotFoundError as error:  # a wrong name raises another error
        pytest.skip(f"the model hub cannot be reached ({error.__cause__})")
    graph = onnx.load(path).graph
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
