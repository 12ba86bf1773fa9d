"""Models of one layer, for every operator that rounds, with inputs on which the rules differ.

Each generator yields (model, inputs), with one input for each call.
"""

import itertools
from dataclasses import replace

import numpy as np
from core.test_presets import boundary_layer
from operators.test_pointwise import BROADCASTS, binary_layer, some_factor, some_params, unary_layer
from operators.test_recurrent import lstm, svdf
from operators.test_weighted import params, small
from support import random_values

from lowpcl import Model, QArray, QParams

ACTIVATIONS = (None, None, "relu", "relu6")


def _one(x, given, operator, *operands, **options):
    return Model.start(x.shape, given).then(operator, *operands, **options), [x]


def _weighted(rng, dtype, operator, x_shape, w_shape, bias="usual", gain=1, **options):
    """Small sums under small whole ratios of scales make many ties."""
    axis = 3 if operator == "depthwise_conv2d" else 0
    per_channel = dtype != "uint8" and rng.random() < 0.6
    scales = rng.integers(1, 13, w_shape[axis] if per_channel else ()) * 0.01 * gain
    stored = small(rng, w_shape, "uint8" if dtype == "uint8" else "int8", 3)
    w = QArray(stored, scales, 129 if dtype == "uint8" else 0, axis if per_channel else None)
    if bias == "usual":
        bias = "int64" if dtype == "int16" else "int32"
    x = small(rng, x_shape, dtype, 3000 if dtype == "int16" else 4)
    options |= {"to": params(rng, dtype, 0.02), "activation": rng.choice(ACTIVATIONS)}
    operands = [w, small(rng, w_shape[axis], bias, 20)] if bias else [w]
    return _one(x, params(rng, dtype, 0.05), operator, *operands, **options)


def _round_params(rng, dtype, unit):
    return some_params(rng, rng.integers(1, 13) * unit, dtype)


def _biases(dtype):
    return ["int64", "int32", None] if dtype == "int16" else ["int32"]


def stages(rng, dtype):
    """Sums that step across ties. The huge ones show how the multiplier was formed."""
    if dtype == "int16":
        for _ in range(3):  # the multiplier lies on a tie of its 16 bits
            given, to = (QParams(rng.uniform(0.5, 1), 0, dtype) for _ in range(2))
            real = (rng.integers(2**14, 2**15) + 0.5) / 2**20
            w = QArray(np.int8([[31]]), real * to.scale / given.scale)
            yield _one(random_values(rng, (500, 1), dtype), given, "fully_connected", w, to=to)
        return
    operators = ("fully_connected", "conv2d", "depthwise_conv2d")
    for operator, per_channel, huge in itertools.product(
        operators, {False, dtype == "int8"}, (False, True)
    ):
        x, w, bias, to = boundary_layer(rng, operator, dtype, per_channel, huge)
        yield _one(x.values, x.params, operator, w, bias, to=to)


def dense(rng, dtype):
    shapes = [(1, 8, 301), (1, 7, 301), (2, 9, 150), (1, 9, 4), (1, 9, 3), (19, 12, 37)]
    for (rows, terms, outputs), bias in itertools.product(shapes, _biases(dtype)):
        gain = rng.choice([1, 1, 8])
        yield _weighted(rng, dtype, "fully_connected", (rows, terms), (outputs, terms), bias, gain)
    yield _weighted(rng, dtype, "fully_connected", (2, 5, 8), (37, 8), keepdims=True)
    if dtype != "uint8":
        for shape in [(2, 9, 8), (1, 1, 8)]:
            x, b = small(rng, shape, dtype, 20), QArray(small(rng, (1, 8, 70), dtype, 20), 0.05)
            yield _one(x, params(rng, dtype, 0.05), "batch_matmul", b, to=params(rng, dtype, 0.1))


def convolutions(rng, dtype):
    for bias in filter(None, _biases(dtype)):  # a saved convolution always has a bias
        for x_shape, w_shape, options in [
            ((1, 7, 6, 8), (13, 1, 1, 8), {}),
            ((2, 7, 6, 3), (13, 3, 2, 3), {"stride": (2, 1), "padding": "same"}),
            ((1, 7, 6, 4), (9, 2, 2, 4), {"dilation": 2}),
            ((1, 3, 3, 4), (301, 3, 3, 4), {}),  # one pixel
            ((1, 6, 6, 8), (24, 2, 2, 4), {}),  # in groups
            ((1, 6, 6, 8), (8, 3, 3, 1), {}),
        ]:
            yield _weighted(rng, dtype, "conv2d", x_shape, w_shape, bias, **options)
        for stride, padding in [(2, "valid"), (2, "same"), (1, "same")]:
            options = {"stride": stride, "padding": padding}
            shapes = (1, 5, 4, 8), (13, 3, 3, 8)
            yield _weighted(rng, dtype, "transpose_conv2d", *shapes, bias, **options)


def rows(rng, dtype):
    """Images of one row, as audio models have."""
    for _ in range(8):
        size, stride, width = rng.integers(1, 8), rng.integers(1, 4), rng.integers(7, 20)
        options = {"stride": (1, stride), "padding": rng.choice(["same", "same", "valid"])}
        yield _weighted(rng, dtype, "conv2d", (1, 1, width, 4), (9, 1, size, 4), **options)


def full_range(rng, dtype):
    """Weights and inputs at the ends of their types, where a narrow accumulator would show."""
    for operator, x_shape, w_shape in [
        ("fully_connected", (1, 64), (20, 64)),
        ("fully_connected", (9, 64), (20, 64)),
        ("conv2d", (1, 5, 5, 16), (20, 2, 2, 16)),
        ("depthwise_conv2d", (1, 9, 9, 16), (1, 3, 3, 16)),
        ("depthwise_conv2d", (1, 9, 9, 16), (1, 5, 5, 16)),
        ("transpose_conv2d", (1, 3, 3, 32), (20, 2, 2, 32)),
    ]:
        for lowest in (-127, -128):
            w = QArray(random_values(rng, w_shape, "int8").clip(lowest), 0.001)
            if dtype == "uint8":
                w = QArray(w.values.view("uint8") ^ 128, 0.001, 120)
            given, to = params(rng, dtype, 0.05), params(rng, dtype, 0.1)
            bias = small(rng, w_shape[3 if "depthwise" in operator else 0], _biases(dtype)[0])
            yield _one(random_values(rng, x_shape, dtype), given, operator, w, bias, to=to)
        if dtype == "int8":  # the sum is 0, unless a pair of products overflows
            w, given = QArray(np.full(w_shape, -128, dtype), 0.001), QParams(0.1, -128)
            yield _one(np.full(x_shape, -128, dtype), given, operator, w, to=QParams(1))


def depthwise(rng, dtype):
    for image, size, multiplier, options in [
        ((7, 6, 16), 3, 1, {"padding": "same"}),
        ((7, 7, 24), 3, 1, {"padding": "same", "stride": 2}),
        ((8, 8, 16), 3, 1, {"padding": "same", "stride": 2}),  # padded only below and right
        ((8, 7, 16), 3, 1, {"padding": "same", "stride": 2}),
        ((8, 9, 8), 3, 1, {"stride": 2}),
        ((1, 9, 16), 3, 1, {"padding": "same"}),
        ((7, 6, 13), 3, 1, {}),
        ((7, 6, 8), 3, 2, {}),
        ((7, 7, 16), 5, 1, {}),
        ((8, 8, 16), 6, 1, {}),
    ]:
        shapes = (1, *image), (1, size, size, image[2] * multiplier)
        for gain in (0.3, 5):
            bias = rng.choice(_biases(dtype))
            yield _weighted(rng, dtype, "depthwise_conv2d", *shapes, bias, gain, **options)


def odd_weights(rng, dtype):
    """With a zero point, and of four bits."""
    if dtype == "uint8":
        return
    for operator, x_shape, w_shape, options in [
        ("fully_connected", (5, 8), (37, 8), {}),
        ("fully_connected", (2, 5, 8), (37, 8), {"keepdims": True}),
        ("fully_connected", (2, 5, 7), (37, 7), {"keepdims": True}),
        ("conv2d", (1, 5, 5, 4), (9, 2, 2, 4), {}),
        ("depthwise_conv2d", (1, 5, 5, 8), (1, 3, 3, 8), {}),
    ]:
        model, inputs = _weighted(rng, dtype, operator, x_shape, w_shape, **options)
        w = replace(model.tensors[1], params=QParams(0.05))
        changed = [replace(w, params=QParams(0.05, 2))]
        if dtype == "int8":
            changed.append(replace(w, packed=True))
        for each in changed:
            yield replace(model, tensors={**model.tensors, 1: each}), inputs


def functions(rng, dtype):
    names = ["relu", "relu6", "leaky_relu", "logistic", "tanh"]
    for name in names if dtype == "int16" else [*names, "hard_swish"]:
        for spread in (1, 3):
            model, x = unary_layer(rng, name, dtype, spread)
            yield model, [x]
    if dtype == "int8":  # the multiplier lies on a tie of its 16 bits
        for _ in range(4):
            to = QParams(0.05 / ((rng.integers(16384, 32767) + 0.5) / 32768))
            yield _one(np.arange(-128, 128, dtype=dtype), QParams(0.05), "hard_swish", to=to)


def pairs(rng, dtype):
    for name in ("add", "subtract", "multiply"):
        for shapes in [((40, 99), (40, 99)), *BROADCASTS[:4]]:
            model, x = binary_layer(rng, name, dtype, shapes, rng.choice([1, 1, 3, 9]))
            yield model, [x]


def reductions(rng, dtype):
    def operand(shape, low=-7, high=-2):
        scale = some_factor(rng, low, high) / (256 if dtype == "int16" else 1)
        return random_values(rng, shape, dtype), some_params(rng, scale, dtype)

    for kind, padding in itertools.product(("max", "average"), ("same", "valid")):
        options = {"size": (2, 3), "stride": 1, "padding": padding}
        options["activation"] = rng.choice(ACTIVATIONS)
        yield _one(*operand((1, 6, 7, 19)), "pool2d", kind=kind, **options)
    for name, keepdims in itertools.product(("mean", "sum"), (False, True)):
        x, given = random_values(rng, (40, 2, 3, 39), dtype), _round_params(rng, dtype, 0.01)
        to = _round_params(rng, dtype, 0.06 if name == "sum" else 0.01)
        yield _one(x, given, name, axis=(1, 2), keepdims=keepdims, to=to)
    for length in (2, 10, 101):
        yield _one(*operand((4000 // length, length), -7, 0), "softmax", beta=rng.choice([1, 0.7]))
    if dtype != "int16":
        yield _one(*operand((50, 10)), "softmax", to=QParams(1, 0, "int16"))
    for name, centred in itertools.product(("resize_bilinear", "resize_nearest"), (False, True)):
        yield _one(*operand((1, 5, 7, 9)), name, size=(30, 22), half_pixel_centers=centred)
    yield _one(*operand((1, 3, 4, 16)), "resize_bilinear", size=(24, 32), half_pixel_centers=True)


def conversions(rng, dtype):
    for size in (7, 1007):
        given = some_params(rng, rng.uniform(0.01, 0.1), dtype)
        ties = np.float32((rng.integers(-90, 90, size) + 0.5) * given.scale)
        yield _one(ties, None, "quantize", to=given)
        x = random_values(rng, size, dtype)
        yield _one(x, given, "dequantize")
        for target in ("int8", "int16" if dtype == "int16" else "uint8"):
            to = some_params(rng, given.scale * some_factor(rng, -1, 3), target)
            yield _one(x, given, "quantize", to=to)


def joins(rng, dtype):
    for _ in range(4):
        given, to = (_round_params(rng, dtype, 0.01) for _ in range(2))
        yield _one(random_values(rng, (1, 500), dtype), given, "concatenation", 0, to=to)


def streams(rng, dtype):
    if dtype == "uint8":
        return
    models = [
        lstm(rng, dtype=dtype, cell_clip=10),
        lstm(rng, dtype=dtype, cell=2**-13, cell_clip=1.3, gain=0.1, time_major=True),
        lstm(rng, dtype=dtype),
        svdf(rng, dtype, 3, -20 if dtype == "int8" else 0),
        svdf(rng, dtype),
    ]
    for model in models:
        x = model.tensors[0]
        yield model, list(random_values(rng, (3, *x.shape), x.dtype))


FAMILIES = (
    *(stages, dense, convolutions, rows, full_range, depthwise, odd_weights),
    *(functions, pairs, reductions, conversions, joins, streams),
)


def side_by_side(models):
    """One model with the inputs, layers and outputs of all these, which hold no state."""
    tensors, layers, inputs, outputs = {}, [], [], []
    for model in models:
        first = len(tensors)
        tensors |= {first + index: tensor for index, tensor in model.tensors.items()}
        (layer,) = model.layers
        operands = tuple(first + index for index in layer.inputs)
        layers.append(replace(layer, inputs=operands, output=first + layer.output))
        inputs.append(first + model.inputs[0])
        outputs.append(first + layer.output)
    return Model(tensors, tuple(layers), tuple(inputs), tuple(outputs))
