"""Layers that lowpcl cannot run: why not, and what still works around them."""

import pickle

import numpy as np
import pytest
from oracles import edited, from_bytes
from support import assert_same, random_values
from tflite_files import saved

import lowpcl
from lowpcl import Model, QArray, QParams, reference

DIGITS = lowpcl.digits_model()
CUSTOM, SELECT_V2 = 32, 123


def second_layer(number, name=""):
    def change(model, graph):
        code = model.operatorCodes[graph.operators[1].opcodeIndex]
        code.builtinCode, code.deprecatedBuiltinCode, code.customCode = number, number, name

    return edited(saved(DIGITS), change)


CAUSES = {
    "Edge TPU": (lambda: second_layer(CUSTOM, "edgetpu-custom-op"), "compiled for an NPU"),
    "Ethos-U": (lambda: second_layer(CUSTOM, "ethos-u"), "compiled for an NPU"),
    "custom": (lambda: second_layer(CUSTOM, "Mine"), "a custom operator"),
    "built in": (lambda: second_layer(SELECT_V2), "(operators: SELECT_V2|not have this operator)"),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_refusal_names_its_cause_and_no_other(cause):
    data, words = CAUSES[cause][0](), CAUSES[cause][1]
    with pytest.raises(ValueError, match=f"{words}.*Pass strict=False") as refusal:
        from_bytes(data)
    assert not [w for _, w in CAUSES.values() if w != words and w in str(refusal.value)]
    model = from_bytes(data, strict=False)
    assert len(model.layers) == len(DIGITS.layers)
    assert f"unsupported: {model.unsupported[0].problem}" in repr(model)
    with pytest.raises(ValueError, match=f"cannot run: .*{words}"):
        reference.run(model, np.zeros((1, 8, 8, 1), model.tensors[0].dtype))
    with pytest.raises(ValueError, match=f"cannot be written: .*{words}"):
        saved(model)


@pytest.mark.parametrize("batch", [1, 3])
def test_trace_stops_at_such_a_layer_and_goes_on_when_given_its_result(ops, rng, batch):
    model = pickle.loads(pickle.dumps(from_bytes(second_layer(CUSTOM, "Mine"), strict=False)))
    x, (custom,) = random_values(rng, (batch, 8, 8, 1), "int8"), model.unsupported
    expected = reference.trace(DIGITS, x)
    assert list(ops.trace(model, x)) == list(expected)[:2]
    for result in (expected[custom.output], expected[custom.output].values):
        traced = ops.trace(model, x, given={custom.output: result})
        assert list(traced) == list(expected)
        for index, values in expected.items():
            assert_same(traced[index], values)


def test_a_given_tensor_replaces_what_a_layer_would_give(ops):
    model = Model.start((1, 2), QParams(1.0)).then("relu").then("add", 0)
    traced = ops.trace(model, np.int8([[1, -2]]), given={1: np.int8([[10, 20]])})
    assert [traced[i].values.tolist() for i in (1, 2)] == [[[10, 20]], [[11, 18]]]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({1: 0}, ValueError, "given has the key 1; use the index of a tensor that the model"),
        ({99: 0}, ValueError, "given has the key 99"),
        ({3: np.zeros(768, np.int8)}, ValueError, r"pass shape \(1, 8, 8, 12\)"),
        ({3: np.zeros((1, 8, 8, 12), np.uint8)}, TypeError, "must be int8"),
        ([np.zeros(768, np.int8)], TypeError, "given is of type list"),
    ],
)
def test_given_values_that_do_not_fit(given, error, message):
    with pytest.raises(error, match=message):
        reference.trace(DIGITS, np.zeros((1, 8, 8, 1), np.int8), given=given)


def test_what_vela_leaves_has_a_scratch_tensor_with_no_value():
    def change(model, graph):
        first, last = graph.operators[0], graph.operators[-1]
        code = model.operatorCodes[first.opcodeIndex]
        code.builtinCode, code.deprecatedBuiltinCode, code.customCode = CUSTOM, CUSTOM, "ethos-u"
        first.inputs, first.outputs = [1, 2, 3, 6, 0], last.outputs
        graph.operators = [first]

    data = edited(saved(DIGITS), change)
    with pytest.raises(ValueError, match="compiled for an NPU"):
        from_bytes(data)
    assert from_bytes(data, strict=False).unsupported[0].inputs == (1, 2, 0)


def test_an_operator_with_no_result_holds_nothing_up(rng):
    def change(model, graph):
        graph.operators[1].outputs, graph.outputs = [], graph.operators[0].outputs
        graph.operators = graph.operators[:2]

    model = from_bytes(edited(second_layer(CUSTOM, "Log"), change), strict=False)
    x = random_values(rng, (1, 8, 8, 1), "int8")
    assert [layer.opcode for layer in model.unsupported] == ["CUSTOM Log"]
    assert_same(reference.run(model, x), reference.trace(DIGITS, x)[3].values)


def test_a_variable_that_nothing_sets_holds_up_only_its_readers():
    model = Model.start((1, 1), QParams(1)).then("relu")
    model = model.then("read_variable", QArray(np.int8([[7]]))).then("add", 1)
    data = edited(saved(model), lambda model, graph: graph.operators.pop(0))
    with pytest.raises(ValueError, match=r"READ_VARIABLE: .* is read before anything sets it"):
        from_bytes(data)
    traced = reference.trace(from_bytes(data, strict=False), np.int8([[5]]))
    assert list(traced) == [0, 1]
