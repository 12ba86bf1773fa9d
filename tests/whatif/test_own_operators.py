"""Operators that a user defines, with public names alone."""

import numpy as np
import pytest
from support import assert_same

import lowpcl
from lowpcl import Model, QArray, QParams, reference

START = Model.start((1, 3), QParams(0.5, 1))


@lowpcl.define_operator("Power", elementwise=True)
def power(x, *, to, exponent=2):
    return reference.quantize(reference.dequantize(x) ** exponent, to or x.params)


@lowpcl.define_operator("Sorted", by_sample=True)
def sort(x):
    order = np.argsort(x.values, -1).astype(np.int32)
    return QArray(np.sort(x.values, -1), x.params.scale, x.params.zero_point), order


def test_an_element_wise_operator_runs_on_a_batch(ops):
    model = START.then("Power", exponent=3, to=QParams(1.0))
    y = ops.run(model, np.int8([[5, -3, 1], [7, 127, -128]]))
    assert_same(y, np.int8([[8, -8, 0], [27, 127, -128]]))


def test_an_operator_with_two_results(ops):
    values, order = ops.run(START.then("Sorted"), np.int8([[3, 1, 2], [0, 9, -9]]))
    assert values.tolist() == [[1, 2, 3], [-9, 0, 9]] and order.tolist() == [[1, 2, 0], [2, 0, 1]]


def test_a_custom_operator_of_a_tflite_file(tmp_path):
    lowpcl.save_tflite(START.then("Power", exponent=3, to=QParams(1.0)), tmp_path / "m.tflite")
    model, x = lowpcl.load_tflite(tmp_path / "m.tflite"), np.int8([[5, -3, 1]])
    assert model.layers[0].opcode == "CUSTOM Power"
    assert lowpcl.verify(model, x, {"layer 0": [8, -8, 0]}).ok
    assert not lowpcl.verify(model, x, {"layer 0": [4, 4, 0]}).ok


def test_a_custom_operator_of_an_onnx_file(rng, tmp_path):
    from onnx_graphs import Graph

    lowpcl.define_operator("Shifted", elementwise=True)(lambda x, *, by: x + np.float32(by))
    g = Graph(rng, shape=("batch", 3))
    last = g.pair(g.node("Shifted", "x", by=0.5, domain="com.microsoft"), 0.25)
    y = reference.run(lowpcl.load_onnx(g.save(tmp_path, last)), np.float32([[1, 2.1, -3]] * 2))
    assert y.tolist() == [[1.5, 2.5, -2.5]] * 2


def test_mistakes():
    with pytest.raises(ValueError, match="one of lowpcl's operators"):
        lowpcl.define_operator("conv2d")
    with pytest.raises(TypeError, match="give the operator one"):
        lowpcl.define_operator(lambda x: x)
    with pytest.raises(ValueError, match="an option of Power is 'base'"):
        START.then("Power", base=2)
    lowpcl.define_operator("Real")(lambda x, *, to: reference.dequantize(x))
    with pytest.raises(ValueError, match="must give a QArray with the parameters in `to`"):
        START.then("Real", to=QParams(1.0))
    with pytest.raises(ValueError, match="run one input at a time"):
        reference.run(START.then("Real"), np.zeros((2, 3), np.int8))
    lowpcl.define_operator("Positive")(lambda x: x.values[x.values >= 0].astype(np.int32))
    with pytest.raises(ValueError, match=r"Positive gave .*\(2,\)"):
        reference.run(START.then("Positive"), np.int8([[1, -1, 1]]))
