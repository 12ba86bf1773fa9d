"""CONCATENATION against the live runtimes."""

import numpy as np
import pytest
from oracles import TFLITE_LIKES, assert_live, live_onnx
from support import assert_same, random_values

from lowpcl import Model, QArray, QParams, reference

EVERY_BYTE = np.arange(256, dtype=np.uint8)[None]


@pytest.mark.parametrize("axis", [0, 1, -2, 3])
def test_any_number_of_operands_along_any_axis(rng, axis):
    shape = [1, 3, 4, 5]
    model, x = Model.start(shape, QParams(0.1, 3)), random_values(rng, shape, "int8")
    shape[axis] = 2
    constant = QArray(random_values(rng, shape, "int8"), 0.1, 3)
    assert_live(model.then("concatenation", constant, 0, axis=axis), x)


def test_uint8_operands_are_rescaled(rng):
    for _ in range(30):  # small whole ratios of scales make many ties
        a, b, to = (QParams(rng.integers(1, 13) * 0.01, rng.integers(256), "uint8") for _ in "abc")
        other = QArray(EVERY_BYTE, b.scale, b.zero_point)
        model = Model.start((1, 256), a).then("concatenation", other, to=to)
        assert_live(model, EVERY_BYTE, TFLITE_LIKES[1:])
        given = [v for p in (a, b) for v in (EVERY_BYTE, p.scale, np.uint8(p.zero_point))]
        options = {"axis": 1, "domain": "com.microsoft"}
        expected = live_onnx("QLinearConcat", to.scale, np.uint8(to.zero_point), *given, **options)
        assert_same(reference.run(model, EVERY_BYTE, like="onnxruntime"), expected)


def test_int16_operands_are_not_rescaled():
    model = Model.start((1, 1), QParams(1, 0, "int16"))
    model = model.then("concatenation", 0, to=QParams(0.5, 0, "int16"))
    assert reference.run(model, np.int16([[3]])).tolist() == [[3, 3]]
    assert_live(model, np.int16([[3]]))


def test_int8_is_rescaled_although_tflite_would_refuse():
    model = Model.start((1, 1), QParams(1.0)).then("concatenation", 0, to=QParams(0.5))
    assert reference.run(model, np.int8([[3]])).tolist() == [[6, 6]]


def test_a_batch_is_never_mixed(ops):
    start, x = Model.start((1, 1), QParams(1.0)), np.int8([[1], [2]])
    beside = start.then("concatenation", QArray(np.int8([[7]])), axis=1)
    assert ops.run(beside, x).tolist() == [[1, 7], [2, 7]]
    with pytest.raises(ValueError, match="CONCATENATION, works across the first axis"):
        ops.run(start.then("concatenation", 0, axis=0), x)


@pytest.mark.parametrize("other", [np.zeros((2, 2), np.int8), np.zeros(2, np.int8)])
def test_operands_that_do_not_line_up(other):
    with pytest.raises(ValueError, match="differ only along axis 1"):
        Model.start((1, 2), QParams(1.0)).then("concatenation", QArray(other))
