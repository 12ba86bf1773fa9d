"""Small cases worked out by hand, most of them on a point from a public bug report."""

import numpy as np
import pytest
from support import assert_same

from lowpcl import FixedPoint, FloatScale, IntegerScale, QArray, QParams, quantize_multiplier
from lowpcl.core.stages import ROUNDINGS

RULES = ("double", "double_up", "single", "float64", "float32")


def stage_for(rounding, real, zero_point=0):
    if ROUNDINGS[rounding] is FloatScale:
        return FloatScale(real, zero_point, rounding=rounding)
    return FixedPoint(*quantize_multiplier(real), zero_point, rounding=rounding)


def results(ops, acc, real):
    return {rule: ops.requantize(acc, stage_for(rule, real)).tolist() for rule in RULES}


def test_five_rules_give_five_answers(ops):
    assert results(ops, [5, 10, -10, -6], 0.25) == {
        "double": [2, 3, -3, -2],
        "double_up": [2, 3, -2, -1],
        "single": [1, 3, -2, -1],
        "float64": [1, 3, -3, -2],
        "float32": [1, 2, -2, -2],
    }


def test_a_product_that_is_a_tie_only_in_float32(ops):
    """tensorflow/tensorflow#102943"""
    x, w, out = np.float32([0.05296124517917633, 0.024093778803944588, 0.11484327912330627])
    for rule in RULES:
        real = x * w / out if rule == "float32" else float(x) * float(w) / float(out)
        result = ops.requantize([585], stage_for(rule, real, -126)).item()
        assert result == (-120 if rule == "float32" else -119)


def test_rounding_twice_upward_can_miss_the_nearest(ops):
    """tensorflow/tensorflow#104605"""
    assert results(ops, [-7], 0.22) == {rule: [-2] for rule in RULES} | {"double_up": [-1]}


def test_a_multiplier_above_one(ops):
    """tensorflow/tensorflow#61698"""
    for rule, result in results(ops, [3, -3, 100], 2.5).items():
        assert result == [8, -8 if "float" in rule else -7, 127]


def test_a_left_shift_that_overflows(ops):
    def scaled(rounding):
        stage = FixedPoint(2**30, -2, dtype="int32", rounding=rounding)
        return ops.requantize([2**29, -(2**29) - 1], stage).tolist()

    assert scaled("double") == [-(2**30), 2**30 - 2]
    assert scaled("double_saturating") == [2**30, -(2**30)]


def test_acl_adds_the_zero_point_before_it_rounds(ops):
    stage = FloatScale(0.5, 10, "uint8", rounding="acl")
    assert ops.requantize([-1, -3, 1], stage).tolist() == [10, 9, 11]


def test_the_integer_stage_adds_its_offset_first(ops):
    acc = [0, 1, -3, -4]  # (acc + 1) * 3 / 4 is 0.75, 1.5, -1.5 and -2.25
    assert ops.requantize(acc, IntegerScale(3, 2, 1, "int16")).tolist() == [0, 1, -2, -3]
    stage = IntegerScale(3, 2, 1, "int16", rounding="nearest")
    assert ops.requantize(acc, stage).tolist() == [1, 2, -2, -2]


def test_equal_bounds_still_apply(ops):
    assert ops.requantize([-99, 99], FixedPoint(2**30, 0, min=3, max=3)).tolist() == [3, 3]


def test_extreme_multipliers():
    """google/ruy#300"""
    multipliers, shifts = quantize_multiplier([1, 1 - 2**-33, 2**-32, 2**-33, 0, 2**30])
    assert multipliers.tolist() == [2**30, 2**30, 2**30, 0, 0, 2**30]
    assert shifts.tolist() == [-1, -1, 31, 0, 0, -31]
    with pytest.raises(ValueError, match="shift is -31"):
        stage_for("single", 2**30)


def test_the_precision_of_the_scales_product_changes_the_multiplier():
    """tensorflow/tensorflow#23800"""
    x, w = np.float32([0.1, 0.003])
    assert quantize_multiplier(float(x) * float(w) / float(x)) == (1649267456, 8)
    assert quantize_multiplier(float(x * w) / float(x)) == (1649267495, 8)


def test_pairs_of_products_do_not_saturate(ops):
    """pytorch/pytorch#44939"""
    assert ops.matmul(np.uint8([211, 171]), np.int8([71, 107])) == 33278


def test_zero_points_are_subtracted(ops):
    """ARM-software/ComputeLibrary#1033"""
    a, b = QArray(np.uint8([130, 126]), 1, 128), QArray(np.uint8([5, 1]), 1, 3)
    assert ops.matmul(a, b) == 8


def test_results_saturate(ops):
    """onnx/onnx#7835"""
    assert ops.matmul(np.int8([-100]), np.int8([100]), stage=stage_for("double", 2)) == -128


def test_zero_points_per_row(ops):
    """microsoft/onnxruntime#27897"""
    a = QArray(np.uint8([[11, 12], [23, 24]]), zero_point=[10, 20], axis=0)
    assert ops.matmul(a, np.uint8([[1, 2], [3, 4]])).tolist() == [[7, 10], [15, 22]]


def test_overflow_in_both_directions(ops):
    """onera/acetone#51"""
    high = np.full(33026, 255, np.uint8)
    low = QArray(high * 0, zero_point=255)
    for a, sign in ((high, 1), (low, -1)):
        with pytest.raises(OverflowError, match=f"is {sign * 2147515650},"):
            ops.matmul(a, high)
        assert ops.matmul(a, high, overflow="wrap") == sign * -2147451646
    assert ops.matmul(high[1:], high[1:]) == 2147450625
    assert ops.matmul(low, high, bias=[32002]) == -(2**31)


def test_ties_in_quantize(ops):
    """tenstorrent/tt-metal#56525"""
    x, to = [0.5, 1.5, 2.5, -0.5, -1.5, -2.5], QParams(1, 1, "int16")
    assert ops.quantize(x, to).values.tolist() == [1, 3, 3, 1, -1, -1]
    assert ops.quantize(x, to, ties="away").values.tolist() == [2, 3, 4, 0, -1, -2]
    assert ops.quantize([0.49999997], to, ties="away").values.tolist() == [1]


def test_quantize_chooses_parameters(ops):
    assert_same(ops.quantize([-32, 95.5]), QArray(np.int8([-128, 127]), 0.5, -64))
    assert_same(ops.quantize([255, 510]), QArray(np.int8([0, 127]), 2, -128))
    assert_same(ops.quantize([-254, 2], symmetric=True), QArray(np.int8([-127, 1]), 2))
    assert_same(ops.quantize([0, 0], symmetric=True), QArray(np.int8([0, 0]), 1))
    per_row = QArray(np.uint8([[0, 253], [0, 0]]), [1, 1], [255, 0], 0)
    assert_same(ops.quantize([[-255, -2], [0, 0]], dtype="uint8", axis=0, ties="away"), per_row)


def test_a_packed_layout(ops):
    a = np.int8([[1, 2], [3, 4], [5, 6]])
    assert ops.reshape_lhs(a, 2, 2, 2).tolist() == [[1, 2, 3, 4, 5, 6, 0, 0]]
    assert ops.reshape_lhs(a, 2, 2, 2, interleave=True).tolist() == [[1, 2, 5, 6, 3, 4, 0, 0]]
