"""Softmax and conversions beyond 8 bits, and the operators on tensors with no scale."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from oracles import TFLITE_LIKES, assert_live, live_run
from support import random_values

from lowpcl import Model, QArray, QParams, reference
from lowpcl.tools.networks.tensors import TensorInfo

LITERT = TFLITE_LIKES[1:]


def start(x):
    """A model whose input has no scale, and the shape and type of x."""
    model = Model.start(x.shape)
    return replace(model, tensors={0: TensorInfo("input", x.shape, x.dtype)})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_softmax_to_int16(rng, dtype):
    for length in (1, 2, 5, 30, 700):
        x = random_values(rng, (3000 // length, length), dtype)
        scale = 2 ** rng.uniform(-7, -1) / (256 if dtype == "int16" else 1)
        model = Model.start(x.shape, QParams(scale, 0, dtype))
        model = model.then("softmax", beta=rng.choice([1, 0.7, 2.1]), to=QParams(1, 0, "int16"))
        assert_live(model, x, LITERT if dtype == "uint8" else TFLITE_LIKES)


CONVERSIONS = {
    ("float32", "int16"): TFLITE_LIKES,
    ("int16", "float32"): TFLITE_LIKES,
    ("uint8", "int16"): LITERT,
    ("int8", "int32"): ("tflite-micro",),
    **dict.fromkeys([("int8", "int16"), ("int16", "int32")], TFLITE_LIKES),
    **dict.fromkeys(itertools.product(["int16", "int32"], ["int8", "int16"]), TFLITE_LIKES),
}


@pytest.mark.parametrize(("source", "target"), CONVERSIONS)
def test_conversions(rng, source, target):
    for ratio in (1 / 64, 0.25, 0.3, 1, 1.7, 300):
        scale = 2 ** rng.uniform(-8, 0)
        steps = rng.integers(-40_000, 40_000, 1007)
        if source == "float32":
            x = ((steps + 0.5) * np.float32(scale * ratio)).astype(source)
        else:
            x = steps.astype(source)
        bare = source in ("float32", "int32")
        model = start(x) if bare else Model.start(x.shape, QParams(scale, 0, source))
        if target == "float32":
            model = model.then("dequantize")
        elif target == "int32":
            model = model.then("quantize", int32=(scale * ratio, 0))
        else:
            to = QParams(scale * ratio, 5 * (target == "int8"), target)
            model = model.then("quantize", to=to, int32=(scale, 0) if source == "int32" else None)
        assert_live(model, x, CONVERSIONS[source, target])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    "name",
    ["add", "subtract", "multiply", "divide", "floor_divide", "floor_mod", "maximum", "minimum"],
)
def test_plain_arithmetic(rng, name, dtype):
    a = rng.uniform(-1e5, 1e5, (7, 37)).astype(dtype)
    b = (rng.uniform(1, 3e4, 37) * rng.choice([-1, 1], 37)).astype(dtype)
    likes = LITERT if name.startswith("floor") else TFLITE_LIKES
    assert_live(start(a).then(name, b), a, likes)
    if name in ("add", "subtract", "multiply", "divide") and dtype == "float32":
        assert_live(start(a).then(name, b, activation="relu6"), a, likes)


@pytest.mark.parametrize(
    ("source", "target"),
    [("uint8", "float32"), ("int32", "float32"), ("float32", "int32"), ("int64", "uint8")],
)
def test_cast(rng, source, target):
    x = rng.uniform(-1e9, 1e9, 300) / (1e7 if source == "float32" else 1)
    x = x.astype(source) if source == "float32" else x.astype(np.int64).astype(source)
    assert_live(start(x).then("cast", dtype=target), x, LITERT)


@pytest.mark.parametrize("like", TFLITE_LIKES)
def test_float_functions_are_close(rng, like):
    x = rng.uniform(-8, 8, (7, 37)).astype(np.float32)
    names = [
        "sqrt",
        "rsqrt",
        "exp",
        "log_softmax",
        "softmax",
        "logistic",
        "tanh",
        "relu6",
        "hard_swish",
    ]
    for name in names:
        model, given = start(x).then(name), abs(x) if "sqrt" in name else x
        y = reference.run(model, given, like=like)
        np.testing.assert_allclose(y, live_run(model, given, like), 2e-6, 1e-6, strict=True)


@pytest.mark.parametrize("name", ["add", "subtract"])
def test_int16_sums_that_only_shift(rng, name):
    def layer(scales, b_shape=(9, 37)):
        a, b, to = (QParams(2.0**-exponent, 0, "int16") for exponent in scales)
        b = QArray(random_values(rng, b_shape, "int16"), b.scale)
        return Model.start((9, 37), a).then(name, b, to=to, pot_scale_int16=True)

    x = random_values(rng, (9, 37), "int16")
    for scales in [(12, 13, 12), (15, 12, 12), (12, 12, 12)]:
        assert_live(layer(scales), x)
    with pytest.raises(ValueError, match=r"can only shift one .* use 'tflite-micro'"):
        reference.run(layer((12, 12, 11)), x, like="xnnpack")
    if name == "subtract":
        assert_live(layer((12, 13, 12), (37,)), x)
    else:
        with pytest.raises(ValueError, match="does not broadcast"):
            reference.run(layer((12, 13, 12), (37,)), x, like="xnnpack")


def test_integer_division_by_zero_is_an_error(ops):
    x = np.int32([4, 5])
    with pytest.raises(ValueError, match="divided by 0"):
        ops.run(start(x).then("floor_divide", np.int32([2, 0])), x)


def test_operands_that_do_not_go_together():
    quantized, q = Model.start((2,), QParams(1)), QArray(np.int8([1, 2]))
    with pytest.raises(TypeError, match="divide only for float32, int32 or int64"):
        quantized.then("divide", q)
    with pytest.raises(TypeError, match="the dtype of b"):
        quantized.then("multiply", np.float32([1, 2]))
    with pytest.raises(TypeError, match="the dtype of to"):
        quantized.then("tanh", to=QParams(1, 0, "uint8"))
    with pytest.raises(ValueError, match="leaky_relu needs alpha"):
        quantized.then("leaky_relu")
    with pytest.raises(ValueError, match=r"pass \(scale, zero point\)"):
        quantized.then("quantize", int32=0.5)
