"""Is the layer that diff(floats=...) names the one whose repair helps most?

    python scripts/repair_study.py

It builds timm's MobileNetV3-Large from its published weights as an ONNX file, and quantizes that
with ONNX Runtime. Then it repairs one layer at a time, by giving it float weights, inputs and
results, and has ONNX Runtime measure the logits. The pictures are crops of scikit-learn's two.
"""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime import quantization
from PIL import Image
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_images

import lowpcl

WEIGHTS = "timm/mobilenetv3_large_100.ra_in1k"
STRIDED = ("blocks.1.0", "blocks.2.0", "blocks.3.0", "blocks.5.0")
PICTURES = 16


class Network:
    """The float network, with its batch normalization folded. A node is named by its result."""

    def __init__(self):
        self.stored = load_file(hf_hub_download(WEIGHTS, "model.safetensors"))
        self.nodes, self.constants = [], {}

    def node(self, op, *inputs, **attributes):
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def with_weights(self, op, x, name, w, bias, **attributes):
        self.constants |= {f"{name}.w": w, f"{name}.b": bias}
        return self.node(op, x, f"{name}.w", f"{name}.b", **attributes)

    def conv(self, x, name, norm=None, stride=1):
        w, bias = self.stored[f"{name}.weight"], self.stored.get(f"{name}.bias")
        if norm:
            keys = ("weight", "bias", "running_mean", "running_var")
            gain, shift, mean, variance = (self.stored[f"{norm}.{key}"] for key in keys)
            factor = gain / np.sqrt(variance + np.float32(1e-5))
            w, bias = w * factor.reshape(-1, 1, 1, 1), shift - mean * factor
        window = {"strides": [stride] * 2, "pads": [w.shape[2] // 2] * 4}
        groups = len(w) if name.endswith("dw") else 1
        return self.with_weights("Conv", x, name, w, bias, group=groups, **window)

    def excited(self, x, name):
        y = self.node("Relu", self.conv(self.node("GlobalAveragePool", x), f"{name}.conv_reduce"))
        gate = self.node("HardSigmoid", self.conv(y, f"{name}.conv_expand"), alpha=1 / 6)
        return self.node("Mul", x, gate)

    def block(self, x, name):
        activation = "Relu" if name < "blocks.3" else "HardSwish"
        norms, y = iter(f"{name}.bn{i}" for i in (1, 2, 3)), x
        expands = f"{name}.conv_pwl.weight" in self.stored
        if expands:
            y = self.node(activation, self.conv(y, f"{name}.conv_pw", next(norms)))
        stride = 2 if name in STRIDED else 1
        y = self.node(activation, self.conv(y, f"{name}.conv_dw", next(norms), stride))
        if f"{name}.se.conv_reduce.weight" in self.stored:
            y = self.excited(y, f"{name}.se")
        y = self.conv(y, f"{name}.conv_pwl" if expands else f"{name}.conv_pw", next(norms))
        return y if name in STRIDED or name == "blocks.4.0" else self.node("Add", x, y)

    def proto(self):
        y = self.node("HardSwish", self.conv("x", "conv_stem", "bn1", 2))
        for name in sorted({key[:10] for key in self.stored if ".conv_dw." in key}):
            y = self.block(y, name)
        y = self.node("HardSwish", self.conv(y, "blocks.6.0.conv", "blocks.6.0.bn1"))
        y = self.node("HardSwish", self.conv(self.node("GlobalAveragePool", y), "conv_head"))
        w, bias = self.stored["classifier.weight"], self.stored["classifier.bias"]
        y = self.with_weights("Gemm", self.node("Flatten", y), "classifier", w, bias, transB=1)
        x, y = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
            for name, shape in (("x", (3, 224, 224)), (y, (1000,)))
        )
        constants = [numpy_helper.from_array(v, name) for name, v in self.constants.items()]
        graph = helper.make_graph(self.nodes, "mobilenet_v3", [x], [y], constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def crops(seed, count):
    rng, photographs, found = np.random.default_rng(seed), load_sample_images().images, []
    for i in range(count):
        size = rng.integers(250, 427)
        top, left = rng.integers(428 - size), rng.integers(641 - size)
        crop = Image.fromarray(photographs[i % 2][top : top + size, left : left + size])
        found.append(np.asarray(crop.resize((224, 224))) / 255 - (0.485, 0.456, 0.406))
    return np.float32(np.array(found) / (0.229, 0.224, 0.225)).transpose(0, 3, 1, 2).copy()


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter(crops(1, 16))

    def get_next(self):
        x = next(self.left, None)
        return None if x is None else {"x": x[None]}


def logits(proto, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, {"x": x})[0]


def repaired(quantized, original, result):
    """The quantized file, but nothing is rounded that the node with this result reads or gives."""
    proto = onnx.ModelProto()
    proto.CopyFrom(quantized)
    makers = {node.output[0]: node for node in proto.graph.node}
    node = makers[result]
    [as_float] = (other for other in original.graph.node if other.name == node.name)
    constants = {tensor.name: tensor for tensor in original.graph.initializer}
    ends = {result}
    for slot, name in enumerate(as_float.input):
        if name in constants:
            node.input[slot] = f"{name}.float"
            values = numpy_helper.to_array(constants[name])
            proto.graph.initializer.append(numpy_helper.from_array(values, node.input[slot]))
        elif makers[node.input[slot]].op_type == "DequantizeLinear":
            ends.add(makers[makers[node.input[slot]].input[0]].input[0])
    for other in proto.graph.node:
        rounding = makers.get(other.input[0]) if other.op_type == "DequantizeLinear" else None
        if rounding and rounding.input[0] in ends:
            # Such a range may stand in for a ReLU, which the quantizer has dropped.
            other.op_type = "Relu" if rounding.input[0].startswith("Relu") else "Identity"
            other.input[:] = rounding.input[:1]
    return proto


def main():
    logging.disable(logging.WARNING)
    original, x = Network().proto(), crops(0, PICTURES)
    with tempfile.TemporaryDirectory() as folder:
        float_path, path = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(original, float_path)
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(float_path, path, Calibration(), **options)
        model, quantized = lowpcl.load_onnx(path), onnx.load(path)
        found = lowpcl.diff(model, x[:2], ["onnxruntime"], floats=float_path)
    print(*repr(found).splitlines()[:4], sep="\n")

    exact = logits(original, x)

    def judged(proto):
        y = logits(proto, x)
        snr = 10 * np.log10(np.sum(exact**2) / np.sum((y - exact) ** 2))
        return snr, int(np.sum(y.argmax(1) == exact.argmax(1)))

    print("No repair: {:.1f} dB, and {} predictions kept.".format(*judged(quantized)))
    rounded = {n.output[0]: n.input[0] for n in quantized.graph.node if "Quantize" in n.op_type}
    results = {node.output[0] for node in quantized.graph.node if "Linear" not in node.op_type}
    outcomes = {}
    for own in found.own_noise:
        name = model.tensors[own.tensor].name
        if (name := rounded.get(name, name)) in results:
            outcomes[own.layer] = judged(repaired(quantized, original, name))
    ranked = sorted(outcomes, key=outcomes.get, reverse=True)
    choices = {
        "the best": ranked[0],
        "the second best": ranked[1],
        "the one that diff names": found.effects[0].layer,
        "the lowest own SNR": min(found.own_noise, key=lambda noise: noise.snr).layer,
        "the lowest built-up SNR": min(found.noise, key=lambda noise: noise.snr).layer,
    }
    print(f"Of {len(ranked)} repairs:")
    for choice, layer in choices.items():
        snr, kept = outcomes[layer]
        print(f"  {choice}, layer {layer}: {snr:.1f} dB, and {kept} predictions kept")


if __name__ == "__main__":
    main()
