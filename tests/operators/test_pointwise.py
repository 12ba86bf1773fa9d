"""Element-wise layers give the bytes of the live runtimes, for every 8-bit input."""

import itertools
import math
import platform

import numpy as np
import pytest
from oracles import TFLITE_LIKES, live_onnx, live_run
from support import assert_same, random_values
from tosa import live_tosa

import lowpcl
from lowpcl import Model, QArray, QParams, reference
from lowpcl.tools.networks.tflite.write import to_bytes

TYPES = ("int8", "uint8", "int16")
# For each operator, the types that TFLite Micro takes and those that LiteRT does.
USUAL, BYTES = (("int8", "int16"), TYPES), (("int8",), ("int8", "uint8"))
UNARY = {
    **dict.fromkeys(("relu", "relu6", "leaky_relu", "logistic", "tanh"), USUAL),
    **dict.fromkeys(("relu_n1_to_1", "relu_0_to_1"), ((), BYTES[1])),
    "hard_swish": BYTES,
    "rsqrt": (("int8",), ("int8",)),
}
BINARY = {
    **dict.fromkeys(("add", "subtract", "multiply", "maximum", "minimum"), USUAL),
    "prelu": BYTES,
    "squared_difference": (("int8", "int16"), ("int8",)),
}
BROADCASTS = [
    ((1, 3, 7, 19), (1, 3, 7, 19)),
    ((1, 3, 7, 19), (19,)),
    ((1, 3, 7, 19), (1,)),
    ((1, 3, 7, 19), (1, 3, 7, 1)),
    ((2, 3, 4, 19), (2, 1, 1, 19)),
    ((2, 3, 4, 19), (3, 1, 19)),
    ((2, 3, 4, 19), (2, 1, 4, 1)),
    ((1, 3, 1, 19), (1, 1, 21, 1)),
    ((1, 1), (5, 37)),
]
ROUNDS = 1  # of random scales. Raise it to search for a miss.


def taken(operators):
    return [
        (name, dtype, like)
        for name, types in operators.items()
        for like in TFLITE_LIKES
        for dtype in types[like != "tflite-micro"]
    ]


def every_value(dtype):
    """All 8-bit values, or 16-bit ones from end to end."""
    info = np.iinfo(dtype)
    return np.arange(info.min, info.max + 1, 1 if info.bits == 8 else 15).astype(dtype)


def some_factor(rng, low, high):
    """About 2**low to 2**high. Half are short fractions, which make ties."""
    exponent = rng.uniform(low, high)
    short = 2.0 ** round(exponent) * rng.choice([1, 1, 1.25, 1.5, 0.1, 0.3])
    return float(rng.choice([2**exponent, short]))


def some_params(rng, scale, dtype):
    return QParams(scale, 0 if dtype == "int16" else random_values(rng, (), dtype), dtype)


def check(model, x, like, facades=(reference,)):
    expected = live_run(model, x, like)
    for ops in facades:
        assert_same(ops.run(model, x, like=like), expected)


def unary_layer(rng, name, dtype, spread):
    """A model, and all the inputs that it takes."""
    wide = 8 * (dtype == "int16")
    given = some_params(rng, some_factor(rng, -8 - wide, -wide), dtype)
    x, ratio, options = every_value(dtype), some_factor(rng, -spread, spread), {}
    if name == "rsqrt":
        x, ratio = x[x >= given.zero_point], ratio / 256 / given.scale**1.5
    if name == "hard_swish":
        ratio = max(ratio, 2**-6)
    if name == "leaky_relu":
        options["alpha"] = rng.choice([0, 0.01, 0.1, 0.2, 0.25, -0.5, 1.5, rng.uniform(-2, 2)])
    if name not in ("logistic", "tanh"):
        options["to"] = some_params(rng, given.scale * ratio, dtype)
    return Model.start(x.shape, given).then(name, **options), x


@pytest.mark.parametrize(("name", "dtype", "like"), taken(UNARY))
def test_functions_of_one_tensor(rng, name, dtype, like):
    check(*unary_layer(rng, name, dtype, 1), like, (reference, lowpcl))
    for spread in [1, 2, 2, 6, 12, 12] * ROUNDS:
        check(*unary_layer(rng, name, dtype, spread), like)


@pytest.mark.parametrize("like", TFLITE_LIKES)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_negative_slope_on_ties(dtype, like):
    x = every_value(dtype)
    check(Model.start(x.shape, QParams(1, 0, dtype)).then("leaky_relu", alpha=-0.5), x, like)


def binary_layer(rng, name, dtype, shapes, spread, b=None):
    scales = some_factor(rng, -8, 0) * np.array([1, some_factor(rng, -spread, spread)])
    first, second = (some_params(rng, scale, dtype) for scale in scales)
    half = np.iinfo(dtype).max - np.iinfo(dtype).min >> 1
    natural = {
        "multiply": scales.prod() * half,
        "squared_difference": scales.max() ** 2 * half,
        "prelu": scales[0] * max(1, min(scales[1] * half, 64)),
    }.get(name, scales.max())
    options = {"to": some_params(rng, natural * some_factor(rng, -spread, spread), dtype)}
    if name in ("add", "subtract", "multiply"):
        options["activation"] = rng.choice([None, None, None, "relu", "relu6", "relu_n1_to_1"])
    b = random_values(rng, shapes[1], dtype) if b is None else b
    model = Model.start(shapes[0], first).then(
        name, QArray(b, second.scale, second.zero_point), **options
    )
    return model, random_values(rng, shapes[0], dtype)


@pytest.mark.parametrize(("name", "dtype", "like"), taken(BINARY))
def test_functions_of_two_tensors(rng, name, dtype, like):
    for number, shapes in enumerate(BROADCASTS[: -2 if name == "prelu" else None] * ROUNDS):
        layer = binary_layer(rng, name, dtype, shapes, rng.choice([1, 1, 3, 11]))
        check(*layer, like, (reference, lowpcl) if number < 2 else (reference,))
    if dtype != "int16":
        a, b = np.meshgrid(every_value(dtype), every_value(dtype))
        check(binary_layer(rng, name, dtype, (a.shape, b.shape), 1, b)[0], a, like)


@pytest.mark.parametrize(("name", "dtype", "like"), taken({"multiply": BYTES}))
def test_products_past_16_bits_and_shifts_past_32(rng, name, dtype, like):
    for exponent in (0, 3, 9, 20, 30, 31, 32, 90, 102):  # a real model has the last two
        for shapes in BROADCASTS[:3]:
            given, to = some_params(rng, 1, dtype), some_params(rng, 1.3 / 2**exponent, dtype)
            b = QArray(random_values(rng, shapes[1], dtype), 1, 5)
            model = Model.start(shapes[0], given).then(name, b, to=to)
            check(model, random_values(rng, shapes[0], dtype), like)


@pytest.mark.parametrize("like", TFLITE_LIKES)
def test_a_tensor_times_itself(rng, like):
    x = every_value("int8")
    for scale, steps in itertools.product((0.1, 0.03, 0.0125), (2, 8, 10, 24, 40, 2**17)):
        given, to = some_params(rng, scale, "int8"), some_params(rng, scale**2 * steps, "int8")
        check(Model.start(x.shape, given).then("multiply", 0, to=to), x, like)


@pytest.mark.parametrize("name", sorted({*UNARY, *BINARY} - {"maximum", "minimum", "relu_0_to_1"}))
def test_tosa(rng, name):
    for spread in [1, 3] * ROUNDS:
        if name in UNARY:
            model, x = unary_layer(rng, name, "int8", spread)
        else:
            model, x = binary_layer(rng, name, "int8", ((1, 40, 99), (40, 99)), spread)
        if model.layers[0].options.get("alpha", 0) >= 0:  # TOSA has no negative multipliers
            assert_same(reference.run(model, x, like="tosa"), live_tosa(to_bytes(model), [x]))


def test_cmsis_nn_rounds_once_only_where_shapes_are_equal():
    a, to = QArray(np.int8([5, 10, -10, -6]), 0.5), QParams(1)
    for ones, expected in ((4, [1, 3, -2, -1]), (1, [2, 3, -3, -2])):
        b = QArray(np.ones(ones, np.int8), 0.5)
        assert reference.multiply(a, b, to=to, like="cmsis-nn-single").values.tolist() == expected
        assert reference.multiply(a, b, to=to, like="cmsis-nn").values.tolist() == [2, 3, -3, -2]


def ulps_around(scale):
    return np.float32(scale) * (1 + np.arange(-2, 3, dtype=np.float32) * 2**-23)


@pytest.mark.parametrize(("name", "dtype", "like"), taken({"logistic": BYTES, "tanh": BYTES}))
def test_sigmoids_at_ties(rng, name, dtype, like):
    if name == "tanh" and like != "tflite-micro" and platform.libc_ver()[1] >= "2.41":
        pytest.skip("LiteRT's ties follow the C library, whose tanhf changed in glibc 2.41")
    x = every_value(dtype)
    for _ in range(3 * ROUNDS):
        share = (rng.integers(128, 255) + 0.5) / 256
        tie = math.log(share / (1 - share)) / (2 if name == "tanh" else 1)
        for scale in ulps_around(tie / rng.integers(1, 100)):
            check(Model.start(x.shape, QParams(scale, x[128], dtype)).then(name), x, like)


@pytest.mark.parametrize("like", TFLITE_LIKES)
@pytest.mark.parametrize("name", ["logistic", "tanh"])
def test_16_bit_sigmoids_near_powers_of_two(name, like):
    x = np.arange(-32768, 32768).astype(np.int16)
    for scale in (2**-12, 2**-11, 2**-12 * 1.0003, 2**-12 * 1.001, 2**-15):
        check(Model.start(x.shape, QParams(scale, 0, "int16")).then(name), x, like)


def test_rsqrt_at_ties():
    """At 2, 8 and 131 the runtimes' integer root is one short, which only a near tie shows."""
    x = every_value("int8")
    for v in (1, 2, 3, 8, 131, 255):
        for scale in np.float32(1 / math.sqrt(v) / 200.5) * (1 + np.arange(-12, 40, 4) * 2.0**-22):
            model = Model.start(x.shape, QParams(1, -128)).then("rsqrt", to=QParams(scale, -128))
            check(model, x, "tflite-micro")


def test_hard_swish_forms_its_multiplier_in_float64_only_in_tflite_micro(rng):
    x = every_value("int8")
    for _ in range(2000):
        to = QParams(0.05 / ((rng.integers(16384, 32767) + 0.5) / 32768))
        micro, litert = (
            reference.activation(QArray(x, 0.05), "hard_swish", to=to, like=like).values
            for like in TFLITE_LIKES[:2]
        )
        if (micro != litert).any():
            break
    assert (micro != litert).any()
    model = Model.start(x.shape, QParams(0.05)).then("hard_swish", to=to)
    for like in TFLITE_LIKES:
        check(model, x, like)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_multiply_like_onnxruntime(rng, dtype):
    a, b = np.meshgrid(every_value(dtype), every_value(dtype))
    for _ in range(4):
        given = [some_params(rng, some_factor(rng, -6, -2), dtype) for _ in "ab"]
        to = some_params(rng, given[0].scale * given[1].scale * some_factor(rng, 4, 8), dtype)
        first, second, last = ((p.scale, np.array(p.zero_point, dtype)) for p in (*given, to))
        y = reference.multiply(QArray(a, *first), QArray(b, *second), to=to, like="onnxruntime")
        live = live_onnx("QLinearMul", a, *first, b, *second, *last, domain="com.microsoft")
        assert_same(y.values, live)


@pytest.mark.parametrize(
    ("function", "numbers", "name"),
    [
        ("relu", {}, "relu"),
        ("bounded_relu", {"alpha": 6}, "relu6"),
        ("bounded_relu", {"alpha": 1}, "relu_0_to_1"),
        ("lu_bounded_relu", {"alpha": 1, "beta": -1}, "relu_n1_to_1"),
        ("leaky_relu", {"alpha": 0.1}, "leaky_relu"),
        ("hard_swish", {}, "hard_swish"),
        ("logistic", {}, "logistic"),
        ("tanh", {}, "tanh"),
    ],
)
def test_activation_with_like_is_that_layer(ops, function, numbers, name):
    x = QArray(every_value("int8"), 0.07, -9)
    to = None if name in ("logistic", "tanh") else QParams(0.03, 4)
    model = Model.start(x.shape, x.params).then(name, to=to, **numbers if name == function else {})
    y = ops.activation(x, function, to=to, like="xnnpack", **numbers)
    assert_same(y.values, live_run(model, x.values, "xnnpack"))


def test_prelu_is_that_layer(ops):
    x, slope = QArray(every_value("int8"), 0.5), QArray(np.int8([1]), 0.25)
    live = live_run(Model.start(x.shape, x.params).then("prelu", slope), x.values, "tflite-micro")
    assert_same(ops.prelu(x, slope).values, live)
    assert (ops.prelu(x, slope, like="acl").values != live).any()


def test_what_only_acl_has(ops):
    x = QArray(np.int8([1]))
    with pytest.raises(ValueError, match="only like='acl' has such a bounded_relu"):
        ops.activation(x, "bounded_relu", alpha=5, like="xnnpack")
    with pytest.raises(ValueError, match="scale is 2, which only like='acl' has"):
        ops.multiply(x, x, to=x.params, scale=2, like="xnnpack")
    with pytest.raises(ValueError, match="refuses for hard_swish"):
        ops.activation(x, "hard_swish", to=QParams(0.001), like="xnnpack")
    with pytest.raises(ValueError, match=r"whose tanh gives only .* or use 'acl'"):
        ops.activation(x, "tanh", to=QParams(0.01), like="tflite-micro")


def test_with_no_like_acl_serves_what_only_it_has(ops):
    x, one = QArray(np.int8([-3, 1, 5, 100]), 0.5), QArray(np.int8([1]), 0.5)
    for y, expected in [
        (ops.activation(x, "bounded_relu", alpha=5), [0, 1, 5, 10]),
        (ops.activation(x, "bounded_relu", alpha=6, to=QParams(0.25)), [0, 2, 10, 24]),
        (ops.activation(x, "tanh", to=QParams(0.01)), [-91, 46, 99, 100]),
        (ops.multiply(x, one, to=QParams(1), scale=2), [-2, 0, 2, 50]),
        (ops.multiply(x, one, to=QParams(0.5, 10, "uint8")), [8, 10, 12, 60]),
        (ops.prelu(x, QArray(np.uint8([2]))), [-6, 1, 5, 100]),
    ]:
        assert y.values.tolist() == expected


def test_hard_swish_is_one_below_hand_arithmetic(ops):
    """https://github.com/tensorflow/tensorflow/issues/40781"""
    x, to = (
        QArray(np.uint8([128]), 0.13308307528495789, 105),
        QParams(0.075572937726974487, 5, "uint8"),
    )
    for like in TFLITE_LIKES[1:]:
        assert ops.activation(x, "hard_swish", to=to, like=like).values.item() == 45
    assert ops.activation(x, "hard_swish", to=to).values.item() == 45
    assert ops.activation(x, "hard_swish", to=to, like="acl").values.item() == 46


def test_a_board_and_the_desktop_part_at_a_product(ops):
    """https://github.com/espressif/esp-tflite-micro/issues/86"""
    a, b = QArray(np.int8([5, 10, -10, -6]), 0.5), QArray(np.int8([1]), 0.5)
    for like in TFLITE_LIKES:
        expected = [1, 2, -2, -2] if like == "xnnpack" else [2, 3, -3, -2]
        assert ops.multiply(a, b, to=QParams(1), like=like).values.tolist() == expected
    assert ops.multiply(a, b, to=QParams(1)).values.tolist() == [2, 3, -3, -2]


@pytest.mark.parametrize(
    ("shapes", "total"), [((1, 1), -112), ((2, 2), -113), (((3, 1), 1), -112), (((1, 3), 1), -113)]
)
def test_onnxruntime_swaps_the_operands_of_a_sum_for_some_shapes(ops, shapes, total):
    """https://github.com/microsoft/onnxruntime/issues/25512"""
    a = QArray(np.full(shapes[0], -114, np.int8), 0.02534690499305725, -106)
    b = QArray(np.full(shapes[1], -122, np.int8), 0.035809919238090515, -120)
    to = QParams(0.0365859717130661, -105)
    y = ops.add(a, b, to=to, like="onnxruntime").values
    assert np.all(y == total)
    first, second, last = ((p.scale, np.int8(p.zero_point)) for p in (a.params, b.params, to))
    given = (a.values, *first, b.values, *second, *last)
    assert_same(y, live_onnx("QLinearAdd", *given, domain="com.microsoft"))
