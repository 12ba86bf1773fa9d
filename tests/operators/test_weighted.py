"""Grouped, transposed, batched, 16x8 and int4 layers, against the live runtimes."""

from dataclasses import replace

import numpy as np
import pytest
from oracles import TFLITE_LIKES, assert_live, live_run
from support import assert_same

import lowpcl
from lowpcl import Model, QArray, QParams, reference

WEIGHTS = {
    "fully_connected": (37, 8),
    "conv2d": (13, 2, 3, 8),
    "depthwise_conv2d": (1, 3, 2, 16),
    "transpose_conv2d": (13, 3, 2, 8),
}


def small(rng, shape, dtype, most=4):
    """Small sums under small whole ratios of scales make many ties."""
    return (rng.integers(-most, most + 1, shape) + 128 * (dtype == "uint8")).astype(dtype)


def params(rng, dtype, unit):
    zero_point = {"int8": int(rng.integers(-3, 4)), "uint8": 127, "int16": 0}[dtype]
    return QParams(rng.integers(3, 13) * unit, zero_point, dtype)


def layer(rng, operator, dtype, w_shape=None, bias="int32", per_channel=True, **options):
    shape, axis = w_shape or WEIGHTS[operator], 3 * (operator == "depthwise_conv2d")
    if dtype == "uint8":
        w = QArray(small(rng, shape, "uint8"), 0.05, 129)
    else:
        scales = rng.integers(1, 13, shape[axis] if per_channel else ()) * 0.01
        w = QArray(small(rng, shape, "int8"), scales, axis=axis if per_channel else None)
    x = small(rng, (1, 7, 6, 8), dtype, 3000 if dtype == "int16" else 4)
    bias = bias and small(rng, shape[axis], bias, 20)
    start = Model.start(x.shape, params(rng, dtype, 0.05))
    return start.then(operator, w, bias, to=params(rng, dtype, 0.02), **options), x


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("depth", [1, 4])
def test_grouped_convolution(rng, dtype, depth):
    bias = "int64" if dtype == "int16" else "int32"
    model, x = layer(rng, "conv2d", dtype, (24, 2, 2, depth), bias, padding="same", stride=(1, 2))
    assert_live(model, x, TFLITE_LIKES[dtype == "uint8" :])


def test_a_grouped_convolution_by_hand(ops):
    """https://github.com/openxla/xla/issues/49123"""
    x = QArray(np.int8([3, -1, 2, 5]).reshape(1, 1, 1, 4))
    w = QArray(np.int8([[1, 2], [-3, 1], [2, 2], [4, -1]]).reshape(4, 1, 1, 2))
    assert ops.conv2d(x, w, to=QParams(1)).values.ravel().tolist() == [1, -10, 14, 3]


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2},
        {"stride": (1, 4), "padding": "same", "activation": "relu"},
        {"stride": (3, 2), "padding": "same", "shape": (1, 19, 11, 13)},
        {"stride": (4, 3)},
        {"stride": 2, "shape": (1, 16, 13, 13)},
    ],
)
def test_transposed_convolution(rng, options):
    assert_live(*layer(rng, "transpose_conv2d", "int8", **options))
    assert_live(*layer(rng, "transpose_conv2d", "uint8", **options), TFLITE_LIKES[1:])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_batch_matmul(rng, dtype, transpose_a, transpose_b):
    options = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    x, to = small(rng, (2, 3, 9, 9), dtype), params(rng, dtype, 0.1)
    start = Model.start(x.shape, params(rng, dtype, 0.05))
    assert_live(start.then("batch_matmul", 0, to=to, **options), x)
    b = QArray(small(rng, (3, 20, 9) if transpose_b else (3, 9, 20), dtype), 0.25)
    assert_live(start.then("batch_matmul", b, to=to, **options), x)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("operator", WEIGHTS)
def test_16x8(rng, operator, per_channel):
    assert_live(*layer(rng, operator, "int16", None, "int64", per_channel, activation="relu6"))
    assert_live(*layer(rng, operator, "int16", None, None, per_channel))
    if operator in ("fully_connected", "conv2d"):
        assert_live(*layer(rng, operator, "int16", None, "int32", per_channel))


def test_16x8_sums_in_64_bits(ops):
    """https://github.com/tensorflow/tensorflow/issues/53763"""
    x, w = np.full((1, 600), 32767, np.int16), QArray(np.full((1, 600), 127, np.int8))
    start = Model.start(x.shape, QParams(1.0, 0, "int16"))
    model = start.then("fully_connected", w, to=QParams(2.0**17, 0, "int16"))
    assert [ops.run(model, x, like=like).item() for like in TFLITE_LIKES] == [19049] * 2 + [
        -13719
    ] * 2
    assert_live(model, x)


@pytest.mark.parametrize("like", TFLITE_LIKES)
def test_an_output_stage_to_int16_is_the_runtimes(ops, rng, like):
    acc, to = rng.integers(-(2**22), 2**22, 1024), QParams(0.37, 0, "int16")
    w = QArray(np.ones((1024, 1), np.int8), 0.013)
    model = Model.start((1, 1), QParams(0.21, 0, "int16")).then("fully_connected", w, acc, to=to)
    stage = lowpcl.output_stage(0.21, 0.013, to, like=like)
    expected = live_run(model, np.int16([[0]]), like)[0]
    assert_same(ops.requantize(acc.astype(np.int32), stage), expected)


def test_a_runtime_without_16_bits_refuses():
    with pytest.raises(ValueError, match="no rule for fully_connected with such operands"):
        lowpcl.output_stage(1, 1, QParams(1, 0, "int16"), like="onnxruntime")


@pytest.mark.parametrize("operator", ["fully_connected", "conv2d", "depthwise_conv2d"])
def test_int4_weights(rng, operator):
    model, x = layer(rng, operator, "int8", per_channel=operator != "fully_connected")
    tensors = {**model.tensors, 1: replace(model.tensors[1], packed=True)}
    assert_live(replace(model, tensors=tensors), x)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("operator", WEIGHTS)
def test_a_zero_point_on_int8_weights(rng, operator, per_channel):
    """Only a dense layer with one scale looks at it. LiteRT refuses it in some others."""
    model, x = layer(rng, operator, "int8", per_channel=per_channel)
    w = model.tensors[1]
    model = replace(
        model, tensors={**model.tensors, 1: replace(w, params=replace(w.params, zero_point=2))}
    )
    for like in TFLITE_LIKES:
        try:
            expected = live_run(model, x, like)
        except RuntimeError:
            assert like == "xnnpack" or (operator == "conv2d" and like != "tflite-micro")
        else:
            assert_same(reference.run(model, x, like=like), expected)


def test_a_direct_call_subtracts_a_zero_point_on_int8_weights(ops):
    x, w = np.int8([[[[3]]]]), QArray(np.int8([[[[5]]]]), zero_point=2)
    assert ops.conv2d(QArray(x), w, to=QParams(1)).values.item() == 3 * (5 - 2)
    assert ops.run(Model.start(x.shape, QParams(1)).then("conv2d", w), x).item() == 3 * 5


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("operator", WEIGHTS)
def test_xnnpack_leaves_a_layer_whose_weights_are_computed(rng, operator, dtype):
    """Quantization-aware training leaves such layers, and attention has them."""
    x, shape = small(rng, (1, 9, 9, 8), dtype), WEIGHTS[operator]
    model = Model.start(x.shape, QParams(0.5, 128 * (dtype == "uint8"), dtype))
    model = model.then("reshape", shape=(-1,)).then("slice", begin=0, size=np.prod(shape))
    model = model.then("reshape", shape=shape)
    to = replace(model.tensors[0].params, scale=1)
    assert_live(model.then(operator, *model.outputs, source=0, to=to), x, ["xnnpack"])
