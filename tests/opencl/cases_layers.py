"""Small calls that reach every kernel in kernels/layers, with each kind of edge."""

import tempfile
from pathlib import Path

import numpy as np
from onnx_graphs import Graph
from support import deferred, random_operand, random_values

from lowpcl import QArray, QParams, load_onnx
from lowpcl.tools.networks.graph import Model

WINDOWS = (
    {"padding": "same"},
    {"padding": "same", "stride": (2, 1), "dilation": (1, 2)},
    {"padding": ((0, 3), (4, 1)), "stride": 3, "activation": "relu6"},
    {"padding": "valid", "dilation": (2, 1)},
)


def _weights(rng, shape, axis):
    scales, zero_points = rng.uniform(1e-4, 1e-3, shape[axis]), rng.integers(-9, 9, shape[axis])
    return QArray(random_values(rng, shape, "int8"), scales, zero_points, axis)


def _weighted(rng, depth, to):
    options = WINDOWS[rng.integers(4) if depth > 4 else depth - 1] | {"to": to}
    x = random_operand(rng, (2 if depth < 3 else 1, 3, 3, depth), "int8")
    yield "conv2d", deferred("conv2d", x, _weights(rng, (1, 2, 2, depth), 0), **options)
    w = _weights(rng, (1, 2, 3, depth * (2 if depth == 3 else 1)), 3)
    bias = rng.integers(-999, 999, w.shape[3], "int32")
    yield "depthwise", deferred("depthwise_conv2d", x, w, bias, **options)


def _layers(rng, depth, to):
    x, y = (random_operand(rng, shape, "int8") for shape in [(1, 2, 2, depth), (2, 1)])
    yield "add", deferred("add", x, y, to=to)
    yield "fused add", deferred("add", y, x, to=to, like="onnxruntime", activation="relu")
    yield "max pool", deferred("pool2d", x, "max", (2, 3), stride=(1, 2), padding=1)
    yield "average pool", deferred("pool2d", x, "average", (2, 3), stride=2, padding=1)
    planes = random_operand(rng, (2, depth, 2, 3), "uint8")
    yield "planar pool", deferred("pool2d", planes, "average", 2, layout="NCHW")
    for like in ("tflite-micro", "xnnpack"):
        yield f"mean {like}", deferred("mean", x, (1, 2), to=to, like=like)
        row = random_operand(rng, (2, depth % 7 + 1), "int8")
        yield f"softmax {like}", deferred("softmax", row, beta=0.1, like=like)


def _operators(rng, depth, to):
    x, y = (random_operand(rng, shape, "int8") for shape in [(1, 1, 2, depth), (depth,)])
    std = QArray(rng.integers(1, 99, depth, "int8"), 0.1)
    yield "activation", deferred("activation", y, "hard_swish", to=to)
    yield "prelu", deferred("prelu", x, y, to=to)
    yield "multiply", deferred("multiply", x, y, to=to, scale=0.01)
    yield "normalize", deferred("normalize_planar_yuv", x, y, std)


def _conversions(rng, depth, to):
    ties = np.float32((rng.integers(-140, 140, (1, depth)) + 0.5) * to.scale)
    model = Model.start(ties.shape).then("quantize", to=to)
    for like in ("tflite-micro", "litert-optimized", "xnnpack", "onnxruntime"):
        yield f"quantize {like}", deferred("run", model, ties, like=like)
    for like in ("litert-optimized", "torch-fbgemm"):
        yield f"quantize as {like}", deferred("quantize", ties, to, like=like)
    yield "quantize rows", deferred("quantize", ties, symmetric=True, axis=0, like="torch-fbgemm")
    x = random_operand(rng, (1, depth), "int8")
    start = Model.start(x.shape, x.params)
    yield "dequantize", deferred("run", start.then("dequantize"), x, like="litert-optimized")
    yield "requantize", deferred("run", start.then("quantize", to=to), x)


def _selections(rng, depth, to):
    x = random_operand(rng, (1, 2, 2, depth), "uint8")
    start = Model.start(x.shape, x.params)
    if depth in (1, 3, 4, 7, 16, 21):  # less than a vector, a whole one, and more
        for like in ("litert-reference", "litert-optimized", "xnnpack"):
            model = start.then("resize_bilinear", size=(3, 1), half_pixel_centers=True)
            yield f"bilinear {like}", deferred("run", model, x, like=like)
        signed = random_operand(rng, x.shape, "int8")
        model = Model.start(x.shape, signed.params).then("resize_bilinear", size=(1, 3))
        yield "bilinear", deferred("run", model, signed)
        for name, model in {
            "nearest": start.then("resize_nearest", size=(3, 1)),
            "gather": start.then("gather", np.int32([1, 0, 1]), axis=2),
            "reduce_max": start.then("reduce_max", axis=(1, 2)),
            "arg_min": start.then("arg_min", axis=2 + depth % 2, dtype="int64"),
        }.items():
            yield name, deferred("run", model, x, like="xnnpack")


def _in_float(rng, depth, to):
    """An ONNX convolution that no runtime fuses."""
    graph = Graph(rng, (1, depth, 3, 3))
    w = graph.stored(depth + 1, depth, 2, 2)
    y = graph.pair(graph.node("Conv", graph.pair("x"), w, pads=[1, 0, 0, 1]))
    with tempfile.TemporaryDirectory() as folder:
        model = load_onnx(graph.save(Path(folder), y))
    yield "float conv", deferred("run", model, graph.sample(), like="onnxruntime-unoptimized")


def layers(rng, gpu):
    """Depths with every leftover, and below a vector. A GPU's vectors are 4 wide, a CPU's 16."""
    for depth in (*range(1, 9), 16, 21) if gpu else range(1, 33):
        to = QParams(rng.uniform(0.3, 0.5), rng.integers(-9, 9))
        for family in (_weighted, _layers, _operators, _conversions, _selections, _in_float):
            yield from family(rng, depth, to)
