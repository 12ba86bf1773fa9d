"""The layers of a network, on cases worked out by hand."""

import numpy as np
import pytest
from support import assert_same

from lowpcl import Preset, QArray, QParams, Rule, reference

ONE = QParams(1.0)
X, W = QArray(np.zeros((1, 4, 4, 2), np.int8)), QArray(np.zeros((3, 2, 2, 2), np.int8))


def finish(ops, operator, acc, like, scales=(0.5, 0.5, 1.0), zero_point=0):
    """A layer whose accumulators, one for each channel, are `acc`."""
    n = len(acc)
    shape = {"fully_connected": (n, n), "conv2d": (n, 1, 1, n), "depthwise_conv2d": (1, 1, 1, n)}
    x = QArray(np.zeros((1, 1, 1, n), np.int8), scales[0])
    w, to = QArray(np.ones(shape[operator], np.int8), scales[1]), QParams(scales[2], zero_point)
    return getattr(ops, operator)(x, w, acc, to=to, like=like).values.ravel().tolist()


def test_a_multiplier_below_2_to_the_minus_32_leaves_the_zero_point(ops):
    assert finish(ops, "conv2d", [2**31 - 10**6], "tflite-micro", (2**-17, 2**-17, 1), 7) == [7]


def test_a_users_preset_with_leftover_channels(ops):
    chip = Preset("chip", {"conv2d": Rule("double_up", group=2, leftover="double")})
    assert finish(ops, "conv2d", [-6] * 5, chip) == [-1, -1, -1, -1, -2]
    with pytest.raises(ValueError, match="'chip', which has no rule for fully_connected"):
        finish(ops, "fully_connected", [1], chip)


@pytest.mark.parametrize("operator", ["conv2d", "depthwise_conv2d"])
def test_overflow_raises_or_wraps(ops, operator):
    x, w = QArray(np.int8([[[[1], [1]]]])), QArray(np.int8([[[[1], [1]]]]))
    layer, to = getattr(ops, operator), QParams(2**25)
    assert layer(x, w, [2**31 - 3], to=to).values.item() == 64
    with pytest.raises(OverflowError, match=r"at \[0, 0, 0, 0\] is 2147483648"):
        layer(x, w, [2**31 - 2], to=to)
    assert layer(x, w, [2**31 - 2], to=to, overflow="wrap").values.item() == -64


def test_average_pooling_ignores_padding_and_rounds_ties_away(ops):
    x = QArray(np.int8([[[[-1], [-2], [3], [4]]]]), zero_point=50)
    result = ops.pool2d(x, "average", (1, 2), stride=1, padding=((0, 0), (1, 1)))
    assert result.values.ravel().tolist() == [-1, -2, 1, 4, 4]


def test_pooling_a_whole_image_to_other_parameters(ops):
    x = QArray(np.int8([[[[1], [6]], [[-3], [2]]]]))
    assert ops.pool2d(x, "max", 2, to=QParams(0.5, 1)).values.item() == 13


def test_softmax_of_a_long_flat_row_is_zero(ops):
    for n, share in ((256, 1), (511, 1), (513, 0), (5000, 0)):
        expected = QArray(np.full(n, share - 128, np.int8), 1 / 256, -128)
        assert_same(ops.softmax(QArray(np.zeros(n, np.int8))), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda o: o.conv2d(X.values, W, to=ONE), TypeError, "x is of type ndarray"),
        (lambda o: o.conv2d(X, W, to=None), TypeError, "to is of type NoneType"),
        (lambda o: o.conv2d(QArray(X.values[0]), W, to=ONE), ValueError, "four dimensions"),
        (lambda o: o.conv2d(X, QArray(W.values[..., :1]), to=ONE), ValueError, "width, 2"),
        (lambda o: o.conv2d(X, QArray(W.values, [1, 2], axis=3), to=ONE), ValueError, "axis 0"),
        (lambda o: o.conv2d(X, W, [1], to=ONE), ValueError, "bias has shape"),
        (lambda o: o.conv2d(X, W, np.ones(3), to=ONE), TypeError, "bias has dtype float64"),
        (lambda o: o.conv2d(X, W, to=ONE, dilation=4), ValueError, "spans 5 x 5"),
        (lambda o: o.conv2d(X, W, to=ONE, stride=(1, 1, 1)), ValueError, "stride is"),
        (lambda o: o.conv2d(X, W, to=ONE, padding="full"), ValueError, "padding is 'full'"),
        (lambda o: o.conv2d(X, W, to=ONE, padding=(1, 2)), ValueError, "top, bottom"),
        (lambda o: o.conv2d(X, W, to=ONE, activation="tanh"), ValueError, "activation is"),
        (lambda o: o.conv2d(X, W, to=ONE, like="tflite"), ValueError, "like is 'tflite'"),
        (lambda o: o.conv2d(X, W, to=QParams(1e-20)), ValueError, "multiplier of 1e"),
        (lambda o: o.depthwise_conv2d(X, W, to=ONE), ValueError, "a multiple of 2"),
        (lambda o: o.fully_connected(X, W, to=ONE), ValueError, r"\(outputs, 2\)"),
        (lambda o: o.add(X, W, to=ONE), ValueError, "do not broadcast"),
        (lambda o: o.add(X, X, to=QParams(1e-9)), ValueError, "a larger one"),
        (lambda o: o.add(X, X, to=ONE, like="gemmlowp"), ValueError, "no rule for add"),
        (lambda o: o.pool2d(X, "l2", 2), ValueError, "kind is 'l2'"),
        (lambda o: o.pool2d(X, "max", 2, padding=2), ValueError, "below the size"),
        (lambda o: o.mean(X, 4), ValueError, "axis"),
        (lambda o: o.mean(QArray(X.values[:0]), 0), ValueError, "covers 0 elements"),
        (lambda o: o.softmax(X, beta=0), ValueError, "beta is 0"),
    ],
)
def test_bad_arguments(ops, call, error, message):
    with pytest.raises(error, match=message):
        call(ops)


def test_the_reference_follows_real_arithmetic_to_within_a_step(rng):
    real = rng.normal(size=(2, 5, 6, 7))
    x, to = reference.quantize(real), QParams(0.05)
    real = reference.dequantize(x)
    powers = np.exp(real)
    for result, expected in [
        (reference.softmax(x), powers / powers.sum(-1, keepdims=True)),
        (reference.mean(x, (1, 3), to=to), real.mean((1, 3))),
        (reference.add(x, QArray(np.int8(7), 0.1), to=to), real + 0.7),
    ]:
        assert np.abs(reference.dequantize(result) - expected).max() < result.params.scale
