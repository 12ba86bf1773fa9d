"""The presets of boards and compilers: TOSA live, and CMSIS-NN by its documented arithmetic."""

import itertools

import numpy as np
import pytest
from core.test_presets import boundary_layer, operand, params
from support import assert_same
from tosa import live_tosa, run_tosa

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


def test_tosa_mean_and_maximum(rng):
    x = operand(rng, (40, 2, 3, 39), "int8")
    for to in (x.params, params(rng, "int8")):
        agree_with_tosa(x, "mean", axis=(1, 2), to=to)
    agree_with_tosa(x, "pool2d", kind="max", size=2, padding="same")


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
