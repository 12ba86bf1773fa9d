"""Whole networks: recorded on a processor without VNNI, and a real ResNet-18 beside the runtime."""

import numpy as np
import pytest
from onnx_graphs import downloaded, here, session
from support import assert_same, data_path

import lowpcl
from lowpcl import reference


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_recorded_networks(ops, form):
    model = lowpcl.load_onnx(data_path(f"onnx/net_{form}.onnx"))
    with np.load(data_path("onnx/net_outputs.npz")) as saved:
        for sums, like in (("exact", {}), ("saturating", {"like": "onnxruntime-no-vnni"})):
            results = ops.run(model, saved["x"], **like)
            for name, y in zip(("logits", "softmax"), results, strict=True):
                assert_same(y, saved[f"{form}_{sums}_{name}"])
        assert lowpcl.diff(model, saved["x"]).first.operator in ("Conv", "QLinearConv")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("form", "kind"), [("QDQ", "QInt8"), ("QOperator", "QUInt8"), ("QDQ", "QUInt8")]
)
def test_resnet18(tmp_path, form, kind):
    downloaded("timm/resnet18.a1_in1k", "model.safetensors")
    from onnxruntime.quantization import QuantFormat, QuantType

    from lowpcl.tools.bench import resnet18

    path, x = tmp_path / "resnet18.onnx", resnet18.crops(2)
    resnet18.quantize(path, quant_format=QuantFormat[form], activation_type=QuantType[kind])
    model, (expected,) = lowpcl.load_onnx(path), session(path).run(None, {"image": x})
    assert_same(lowpcl.run(model, x, like=here()), expected)
    assert_same(reference.run(model, x[:1], like=here()), expected[:1])
