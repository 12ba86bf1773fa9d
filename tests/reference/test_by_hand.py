"""Small cases worked out by hand."""

import numpy as np
from support import assert_same

from lowpcl import FixedPoint, FloatScale, IntegerScale, QArray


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
