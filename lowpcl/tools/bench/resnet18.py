"""A real ResNet-18, downloaded by name and quantized as users of ONNX Runtime do it."""

import json
import logging
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from matplotlib import cbook, image
from onnx import helper
from onnxruntime import quantization

from lowpcl.core.checks import FLOAT32, Array

NAME = "timm/resnet18.a1_in1k"


def crops(count: int) -> Array:
    """Parts of matplotlib's sample photograph, as the network takes them."""
    photo = image.imread(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))[::2, ::2]
    corners = np.random.default_rng(0).integers(np.subtract(photo.shape[:2], 224), size=(count, 2))
    parts = np.stack([photo[y : y + 224, x : x + 224] for y, x in corners]) / 255
    centred = (parts - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(centred.transpose(0, 3, 1, 2), FLOAT32)


def _weights() -> dict[str, Array]:
    """A .safetensors file is the length of a JSON index, the index, and the data."""
    data = Path(hf_hub_download(NAME, "model.safetensors")).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.ndarray(entry["shape"], "<f4", data, start + entry["data_offsets"][0])
        for name, entry in json.loads(data[8:start]).items()
        if entry.get("dtype") == "F32"
    }


def _float_model(weights: dict[str, Array]) -> Any:
    nodes: list[Any] = []
    constants = {name: weights[name] for name in ("fc.weight", "fc.bias")}

    def node(op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{op.lower()}{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def conv(x: str, name: str, norm: str, stride: int = 1) -> str:
        """With the batch normalization folded in."""
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        w = constants[f"{name}.weight"] = weights[f"{name}.weight"] * gain[:, None, None, None]
        constants[f"{name}.bias"] = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        window: Any = {"strides": [stride] * 2, "pads": [w.shape[2] // 2] * 4}
        return node("Conv", x, f"{name}.weight", f"{name}.bias", name=name, **window)

    x = node("Relu", conv("image", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in "1234" for number in "01"):
        halves = f"{block}.downsample.0.weight" in weights
        y = node("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1))
        y = conv(y, f"{block}.conv2", f"{block}.bn2")
        x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = node("Relu", node("Add", y, x))
    x = node("Flatten", node("GlobalAveragePool", x))
    node("Gemm", x, "fc.weight", "fc.bias", name="logits", transB=1)
    ends = {"image": ["batch", 3, 224, 224], "logits": ["batch", 1000]}
    first, last = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ends[n]) for n in ends)
    stored = [onnx.numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "resnet18", [first], [last], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def quantize(path: Path, **options: Any) -> None:
    """Writes the network with uint8 activations, and a scale for each channel of the weights."""
    reader = SimpleNamespace(get_next=partial(next, iter([{"image": crops(8)}]), None))
    usual = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    model, level = _float_model(_weights()), logging.root.manager.disable
    logging.disable(logging.WARNING)  # it advises steps that this graph does not need
    try:
        quantization.quantize_static(model, path, reader, **usual | options)
    finally:
        logging.disable(level)
