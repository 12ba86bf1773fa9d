"""The element-wise and data-moving operators, against Arm Compute Library and by hand."""

import numpy as np
import pytest
from support import assert_same, golden

from lowpcl import QArray, QParams, reference

X = QArray(np.zeros((1, 2, 2, 3), np.int8))


def quantized(case, array, prefix):
    return QArray(case[array], case[f"{prefix}scale"], case[f"{prefix}zero_point"])


def test_activations_match_acl(ops):
    for case in golden("acl_activation"):
        x, expected = quantized(case, "x", "in_"), quantized(case, "out", "out_")
        to = None if case["op"] in ("logistic", "tanh") else expected.params
        numbers = {"alpha": case["alpha"], "beta": case["beta"]}
        assert_same(ops.activation(x, case["op"], to=to, like="acl", **numbers), expected)


def test_prelu_and_multiply_match_acl(ops):
    for case in golden("acl_elementwise"):
        a, b, expected = (quantized(case, name, f"{name}_") for name in ("a", "b", "out"))
        if case["op"] == "prelu":
            assert_same(ops.prelu(a, b, to=expected.params, like="acl"), expected)
        else:
            y = ops.multiply(a, b, to=expected.params, scale=case["scale"], like="acl")
            assert_same(y, expected)


def test_pooling_matches_acl(ops):
    for case in golden("acl_pool"):
        x, expected = quantized(case, "x", "in_"), quantized(case, "out", "out_")
        padding, layout = case["pad"], case["layout"]
        if case["op"] == "avg" and not case["exclude_padding"]:  # ACL then counts a stored 0
            widths = [(padding, padding) if axis in "HW" else (0, 0) for axis in layout]
            x, padding = QArray(np.pad(x.values, widths), x.params.scale, x.params.zero_point), 0
        options = {"stride": case["stride"], "padding": padding, "layout": layout, "like": "acl"}
        assert_same(
            ops.pool2d(x, case["op"], case["pool"], to=expected.params, **options), expected
        )


def test_acl_drops_the_fraction_of_an_average(ops):
    x = np.int8([[[[-2, 3], [-2, 4], [-2, 4], [-2, 4]]]])  # the sums are -8 and 15
    assert ops.pool2d(QArray(x), "average", (1, 4), like="acl").values.ravel().tolist() == [-1, 4]
    planar = ops.pool2d(QArray(x.transpose(0, 3, 1, 2)), "avg", (1, 4), layout="NCHW", like="acl")
    assert planar.values.ravel().tolist() == [-2, 3]
    with pytest.raises(ValueError, match=r"reads the wrong ones .* such as 'tflite-micro'"):
        ops.pool2d(
            QArray(np.zeros((1, 1, 8, 8), np.int8)), "max", 8, padding=1, layout="NCHW", like="acl"
        )


def test_the_other_operators_match_acl(ops):
    for case in golden("acl_misc", "normalize_planar_yuv"):
        x, mean, std, expected = (quantized(case, a, "") for a in ("x", "mean", "std", "out"))
        assert_same(ops.normalize_planar_yuv(x, mean, std, layout=case["layout"]), expected)
    for case in golden("acl_misc", "depth_to_space"):
        result = ops.depth_to_space(QArray(case["x"]), case["block"], layout=case["layout"])
        assert_same(result.values, case["out"])
    for case in golden("acl_misc", "convert_fc_weights"):
        chw, layout = [case[axis] for axis in "chw"], case["trained_layout"]
        result = ops.convert_fc_weights(QArray(case["x"]), chw, trained_layout=layout)
        assert_same(result.values, case["out"])


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [  # of -4, -1, 0, 1 and 4
        ("relu", {}, [0, 0, 0, 1, 4]),
        ("bounded_relu", {"alpha": 2}, [0, 0, 0, 1, 2]),
        ("lu_bounded_relu", {"alpha": 2, "beta": -1.5}, [-1.5, -1, 0, 1, 2]),
        ("leaky_relu", {"alpha": 0.125}, [-0.5, -0.25, 0, 1, 4]),  # -0.125 is a tie
        ("hard_swish", {}, [0, -0.25, 0, 0.75, 4]),
        ("logistic", {}, np.array([5, 69, 128, 187, 251]) / 256),
        ("tanh", {}, np.array([-128, -97, 0, 97, 127]) / 128),
    ],
)
def test_activations_by_hand(ops, function, options, expected):
    x = QArray(np.int8([-13, -1, 3, 7, 19]), 0.25, 3)
    assert reference.dequantize(
        ops.activation(x, function, like="acl", **options)
    ).tolist() == list(expected)


def test_int16_activation_and_multiplication(ops):
    x = QArray(np.int16([-32768, 0, 4096, 32767]), 1 / 4096)
    expected = QArray(np.int16([11, 16384, 23955, 32757]), 2**-15)
    assert_same(ops.activation(x, "logistic", like="acl"), expected)
    assert ops.multiply(x, x, to=x.params).values.tolist() == [32767, 0, 4096, 32767]


def test_upsampling_and_normalizing_by_hand(ops):
    x = QArray(np.int8([[[[1, 2], [3, 4]]]]), zero_point=9)
    result = ops.deconvolution_upsample(x, (1, 2), padding=((1, 0), (0, 1)), layout="NCHW")
    assert result.values[0, 0].tolist() == [[9, 9, 9, 9], [1, 9, 2, 9], [3, 9, 4, 9]]
    result = ops.normalize_planar_yuv(x, np.int8([2]), np.int8([11]), layout="NCHW")
    assert result.values[0, 0].tolist() == [[8, 9], [10, 10]]  # -0.5, 0, 0.5 and 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda o: o.activation(X.values, "relu"), TypeError, "x is of type ndarray"),
        (lambda o: o.activation(X, "gelu"), ValueError, "function is 'gelu'"),
        (lambda o: o.activation(X, "leaky_relu"), ValueError, "alpha is None"),
        (lambda o: o.activation(X, "lu_bounded_relu", alpha=0, beta=1), ValueError, "upper"),
        (lambda o: o.activation(X, "relu", to=QParams([1, 2], axis=0)), ValueError, "per channel"),
        (lambda o: o.prelu(X, QArray(np.int8([1, 2]))), ValueError, "do not broadcast"),
        (lambda o: o.prelu(QArray(np.int16([1])), X), TypeError, "dtype int16"),
        (lambda o: o.multiply(X, X, to=X.params, scale=-1), ValueError, "scale is -1"),
        (lambda o: o.normalize_planar_yuv(X, np.int8([1]), X), ValueError, "mean has shape"),
        (lambda o: o.normalize_planar_yuv(X, *np.int8([[1, 0, 1]] * 2)), ValueError, r"std\[1\]"),
        (lambda o: o.depth_to_space(X, 2), ValueError, "3 channels"),
        (lambda o: o.depth_to_space(X, 1, layout="CHWN"), ValueError, "layout is 'CHWN'"),
        (lambda o: o.deconvolution_upsample(X, 0), ValueError, "stride is 0"),
        (lambda o: o.pad(X, [(1, 1)] * 3), ValueError, "each of 4 axes"),
        (lambda o: o.pad(X, -1), ValueError, "widths is -1"),
        (lambda o: o.convert_fc_weights(X, (1, 1, 1), trained_layout="NCHW"), ValueError, "chw"),
    ],
)
def test_bad_arguments(ops, call, error, message):
    with pytest.raises(error, match=message):
        call(ops)
