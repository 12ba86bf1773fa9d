"""Small calls that reach every kernel in kernels/layers, with each kind of edge."""

import numpy as np
from support import random_operand, random_values

from lowpcl import QArray, QParams
from lowpcl.models.graph import Model

DEPTHS = (1, 3, 16, 21)  # narrower than a vector, whole, and with a shifted first block


def _call(name, *args, **kwargs):
    return lambda ops: getattr(ops, name)(*args, **kwargs)


def _weights(rng, shape, axis):
    scales, zero_points = rng.uniform(1e-4, 1e-3, shape[axis]), rng.integers(-9, 9, shape[axis])
    return QArray(random_values(rng, shape, "int8"), scales, zero_points, axis)


def _weighted(rng, to):
    windows = (
        {"padding": "same"},
        {"padding": "same", "stride": (2, 1), "dilation": (1, 2)},
        {"padding": ((0, 3), (4, 1)), "stride": 2, "activation": "relu6"},
        {"padding": "valid", "dilation": (2, 1)},
    )
    for depth, options in zip((21, 3, 16, 1), windows, strict=True):
        x, bias = random_operand(rng, (2, 3, 4, depth), "int8"), rng.integers(-999, 999, 5, "int32")
        w = _weights(rng, (5, 2, 3, depth), 0)
        yield f"conv2d {depth}", _call("conv2d", x, w, bias, to=to, **options)
        w = _weights(rng, (1, 2, 3, depth * (2 if depth == 3 else 1)), 3)
        bias = rng.integers(-999, 999, w.shape[3], "int32")
        yield f"depthwise {depth}", _call("depthwise_conv2d", x, w, bias, to=to, **options)


def _layers(rng, depth, to):
    x, y = (random_operand(rng, shape, "int8") for shape in [(2, 3, 4, depth), (4, 1)])
    yield "add", _call("add", x, y, to=to, like="litert-optimized")
    yield "fused add", _call("add", y, x, to=to, like="onnxruntime", activation="relu")
    for kind, layout in (("max", "NHWC"), ("average", "NHWC"), ("average", "NCHW")):
        options = {"stride": (1, 2), "padding": 1, "layout": layout}
        yield f"{kind} {layout}", _call("pool2d", x, kind, (2, 3), **options)
    yield "pool to", _call("pool2d", x, "max", 2, to=to, activation="relu6")
    for like in ("tflite-micro", "xnnpack"):
        yield f"mean {like}", _call("mean", x, (1, 2), to=to, like=like)
        yield f"softmax {like}", _call("softmax", x, beta=0.1, like=like)


def _operators(rng, depth, to):
    x, y = (random_operand(rng, shape, "int8") for shape in [(1, 2, 3, depth), (depth,)])
    std = QArray(rng.integers(1, 99, depth, "int8"), 0.1)
    yield "activation", _call("activation", x, "hard_swish", to=to)
    yield "prelu", _call("prelu", x, y, to=to)
    yield "multiply", _call("multiply", x, y, to=to, scale=0.01)
    yield "normalize", _call("normalize_planar_yuv", x, y, std)
    yield "pad", _call("pad", x, [(0, 0), (1, 0), (0, 2), (1, 1)])
    yield "upsample", _call("deconvolution_upsample", x, (2, 3), padding=1, layout="NCHW")
    x = random_operand(rng, (1, 2, 3, 4 * depth), "int8")
    yield "depth to space", _call("depth_to_space", x, 2)
    w = random_operand(rng, (12, depth), "int8")
    yield "fc weights", _call("convert_fc_weights", w, (2, 3, 2), trained_layout="NCHW")


def _conversions(rng, depth, to):
    ties = np.float32((rng.integers(-140, 140, (1, depth)) + 0.5) * to.scale)
    model = Model.start(ties.shape).then("quantize", to=to)
    for like in ("tflite-micro", "litert-optimized", "onnxruntime"):
        yield f"quantize {like}", _call("run", model, ties, like=like)
    x = random_operand(rng, (1, depth), "int8")
    model = Model.start(x.shape, x.params).then("dequantize")
    yield "dequantize", _call("run", model, x, like="litert-optimized")
    yield "requantize", _call("run", Model.start(x.shape, x.params).then("quantize", to=to), x)


def cases(rng):
    to = QParams(0.37, -5)
    yield from _weighted(rng, to)
    for depth in DEPTHS:
        for family in (_layers, _operators, _conversions):
            for name, call in family(rng, depth, to):
                yield f"{name}, depth {depth}", call
