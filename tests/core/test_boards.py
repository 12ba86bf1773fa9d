"""The presets of boards and compilers, with no emulator. test_emulated.py runs their builds."""

import itertools

import numpy as np
import pytest
from board_layers import conversions, functions, reductions, streams
from core.test_presets import boundary_layer, operand, params
from support import assert_matches_reference, assert_same, kernels_in, random_values
from tosa import has_tosa, live_tosa, run_tosa

import lowpcl
from lowpcl import Model, QArray, QParams, reference
from lowpcl.presets.weighted import WEIGHTED
from lowpcl.tools.networks.tflite.write import to_bytes

DOUBLE, SINGLE = [2, 3, -3, -2], [1, 3, -2, -1]


@pytest.mark.parametrize(
    ("like", "expected"), [("cmsis-nn", DOUBLE), ("cmsis-nn-single", SINGLE), ("tosa", SINGLE)]
)
def test_a_quarter_of_four_sums(ops, like, expected):
    x, w = QArray(np.int8([5, 10, -10, -6]).reshape(1, 1, 4, 1), 0.5), np.ones((1,) * 4, np.int8)
    for operator in WEIGHTED:
        weights = QArray(w[0, 0] if operator == "fully_connected" else w, 0.5)
        y = getattr(ops, operator)(x, weights, to=QParams(1.0), like=like)
        assert y.values.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("like", "outputs", "terms", "expected"),
    [
        ("litert-optimized-arm64", 4, 8, [2, 3, -2, -1]),
        ("litert-optimized-arm64", 4, 7, SINGLE),
        ("xnnpack", 4, 8, [1, 2, -2, -2]),
        ("xnnpack-arm64", 4, 8, SINGLE),
        ("xnnpack-cortex-a53", 4, 8, [2, 3, -2, -1]),
    ],
)
def test_a_quarter_of_four_sums_on_arm(ops, like, outputs, terms, expected):
    x, w = QArray(np.zeros((1, terms), np.uint8)), QArray(np.zeros((outputs, terms), np.uint8))
    to = QParams(4, 100, "uint8")
    y = ops.fully_connected(x, w, np.int32([5, 10, -10, -6]), to=to, like=like)
    assert (y.values[0] - np.int32(100)).tolist() == expected


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("like", "dtype", "operator", "w_shape"),
    [
        ("xnnpack-cortex-a53", "uint8", "conv2d", (24, 3, 3, 16)),
        ("xnnpack-arm64", "uint8", "depthwise_conv2d", (1, 3, 3, 16)),
        ("litert-optimized-arm64", "int8", "depthwise_conv2d", (1, 3, 3, 16)),
    ],
)
def test_arms_roundings_run_on_the_kernels_of_the_usual_one(rng, like, dtype, operator, w_shape):
    x, w = operand(rng, (1, 9, 9, 16), dtype), QArray(random_values(rng, w_shape, dtype), 0.001)
    launched = [
        kernels_in(assert_matches_reference(operator, x, w, to=x.params, like=each))
        for each in (like, "litert-reference")
    ]
    assert launched[0] == launched[1] != []


@pytest.mark.sweep
@pytest.mark.parametrize("like", ["litert-optimized-arm64", "cmsis-nn-single-2026-08"])
def test_both_facades_agree_on_boards(rng, like):
    """One layer for each operator and type."""
    families = (functions, reductions, conversions, streams)
    layers = (layer for f in families for dtype in ("int8", "uint8") for layer in f(rng, dtype))
    for model, (x, *_) in {
        (m.layers[0].operator, xs[0].dtype): (m, xs) for m, xs in layers
    }.values():
        if model.layers[0].operator != "svdf" or "cmsis" in like:
            assert_same(lowpcl.run(model, x, like=like), reference.run(model, x, like=like))


def test_cmsis_nn_drops_the_activation_of_a_transposed_convolution(ops):
    x, w = np.int8([[[[-80]]]]), QArray(np.int8([[[[1]]]]))
    model = Model.start(x.shape, QParams(1)).then("transpose_conv2d", w, activation="relu")
    likes = ("tflite-micro", "tflite-micro-2026-08", "tflite-micro-2026-02", "cmsis-nn")
    assert [ops.run(model, x, like=like).item() for like in likes] == [0, 0, -80, -80]


def test_cmsis_nn_refuses_a_16x8_dense_layer_with_an_int32_bias():
    x, w = QArray(np.int16([[3]])), QArray(np.int8([[1]]))
    for like in (name for name in lowpcl.PRESETS if name.startswith("cmsis-nn")):
        with pytest.raises(ValueError, match=r"int32 bias as int64.* such as 'tflite-micro'"):
            reference.fully_connected(x, w, np.int32([1]), to=x.params, like=like)


def test_tosa_subtracts_the_zero_point_before_it_averages(ops):
    """tensorflow/tensorflow#54333"""
    x = QArray(np.int8([-10, -10, -11, -11]).reshape(1, 2, 2, 1), 1.0, -128)
    for like, expected in [("tflite-micro", -11), ("cmsis-nn-single", -11), ("tosa", -10)]:
        assert ops.pool2d(x, "average", 2, like=like).values.item() == expected


def agree_with_tosa(x, operator, *operands, **options):
    """As Arm's converter writes the graph, and with TOSA's basic rounding in its place."""
    model = Model.start(x.shape, x.params).then(operator, *operands, **options)
    for like, rounding in [("tflite-micro", "DOUBLE_ROUND"), ("tosa", "SINGLE_ROUND")]:
        expected = live_tosa(to_bytes(model), [x.values], rounding)
        assert_same(reference.run(model, x, like=like), expected)


@pytest.mark.parametrize("operator", WEIGHTED)
def test_tosa_stages(rng, operator):
    for per_channel, huge in [(False, False), (True, True)]:
        x, w, bias, to = boundary_layer(rng, operator, "int8", per_channel, huge)
        agree_with_tosa(x, operator, w, bias, to=to)


@pytest.mark.parametrize("operator", ["fully_connected", "conv2d", "add", "multiply", "relu6"])
def test_tosa_places_the_limit_of_relu6_in_float64(rng, operator):
    x, one = np.int8([[[[127]]]]), np.ones((1, 1) if operator == "fully_connected" else (1,) * 4)
    for steps in rng.integers(20, 90, 6):
        start, to = Model.start(x.shape, QParams(1)), QParams(6 / (steps + 0.5), 9)
        if operator == "relu6":
            model = start.then(operator, to=to)
        else:
            model = start.then(operator, QArray(np.int8(one)), to=to, activation="relu6")
        assert_same(reference.run(model, x, like="tosa"), live_tosa(to_bytes(model), [x]))


def test_tosa_mean_and_maximum(rng):
    x = operand(rng, (40, 2, 3, 39), "int8")
    for to in (x.params, params(rng, "int8")):
        agree_with_tosa(x, "mean", axis=(1, 2), to=to)
    agree_with_tosa(x, "pool2d", kind="max", size=2, padding="same")


def test_what_arms_converter_gets_wrong(ops):
    """The values are those of TOSA's reference model, which is asked again if it is installed."""
    quantize = Model.start((4,)).then("quantize", to=QParams(0.5, 3))
    cases = [(quantize, np.float32([1.25, 60, 70, -200]), [5, 123, -113, 115])]
    for kind in ("max", "average"):
        pool = Model.start((1, 1, 2, 1), QParams(0.1)).then(
            "pool2d", kind=kind, size=1, activation="relu6"
        )
        cases.append((pool, np.int8([[[[-100], [100]]]]), [-100, 100]))
    for model, x, expected in cases:
        assert ops.run(model, x, like="tosa").ravel().tolist() == expected
    for model, x, expected in cases if has_tosa() else []:
        assert live_tosa(to_bytes(model), [x]).ravel().tolist() == expected


def test_tosa_average(rng):
    """Arm's converter hides the zero point from this operator, so the graph is written out."""
    for zero_point, (height, width) in itertools.product((-128, 9), [(2, 2), (2, 5)]):
        x = QArray(rng.integers(-20, 30, (1, 8, 9, 19), "int8"), 0.1, zero_point)
        y = lowpcl.pool2d(x, "average", (height, width), stride=1, padding=1, like="tosa").values
        source, result = (f"tensor<{'x'.join(map(str, q.shape))}xi8>" for q in (x, y))
        graph = f"""func.func @main(%x: {source}) -> {result} {{
            %z = "tosa.const"() {{values = dense<{zero_point}> : tensor<1xi8>}} : () -> tensor<1xi8>
            %y = "tosa.avg_pool2d"(%x, %z, %z) {{
                acc_type = i32, kernel = array<i64: {height}, {width}>,
                pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>
            }} : ({source}, tensor<1xi8>, tensor<1xi8>) -> {result}
            return %y : {result}
        }}"""
        assert_same(y, run_tosa(graph, x.values))


def test_tosa_does_not_guess():
    model = Model.start((1, 2, 2, 1), QParams(1.0)).then("resize_bilinear", size=3)
    with pytest.raises(ValueError, match="'tosa', which has no rule for resize_bilinear"):
        reference.run(model, np.zeros((1, 2, 2, 1), np.int8), like="tosa")
