"""Models whose variables carry over from call to call."""

from dataclasses import replace

import numpy as np
import pytest
from oracles import TFLITE_LIKES, from_bytes, live_stream
from support import assert_same, data_path, random_values

import lowpcl
from lowpcl import Model, QArray, QParams
from lowpcl.tools.networks.tflite.write import to_bytes

PARAMS = QParams(0.5, 3)


def last_three():
    """Each call gives the last three inputs, from a variable that starts as 7 and 8."""
    model = Model.start((1, 1), PARAMS).then("read_variable", QArray(np.int8([[7, 8]]), 0.5, 3))
    (variable,) = model.outputs
    model = model.then("concatenation", 0)
    window = model.outputs
    model = model.then("slice", begin=(0, 1), size=(1, 2)).then("assign_variable", variable)
    return replace(model, outputs=window)


@pytest.mark.parametrize("saved", [False, True])
def test_a_runner_streams_until_it_is_reset(ops, saved):
    model = from_bytes(to_bytes(last_three())) if saved else last_three()
    runner = ops.Runner(model)
    assert [runner(np.int8([[v]])).tolist() for v in (1, 2, 3)] == [
        [[7, 8, 1]],
        [[8, 1, 2]],
        [[1, 2, 3]],
    ]
    assert ops.run(model, np.int8([[4]])).tolist() == [[7, 8, 4]]
    with pytest.raises(ValueError, match=r"holds the state of 1; call reset\(\) first"):
        runner(np.int8([[5], [6]]))
    runner.reset()
    runner(np.int8([[5], [6]]))
    assert runner(np.int8([[1], [2]])).tolist() == [[8, 5, 1], [8, 6, 2]]


@pytest.mark.parametrize("like", TFLITE_LIKES)
def test_the_runtimes_stream_a_saved_variable(rng, like):
    inputs, runner = random_values(rng, (20, 1, 1), "int8"), lowpcl.reference.Runner(last_three())
    for x, expected in zip(inputs, live_stream(to_bytes(last_three()), like, inputs), strict=True):
        assert_same(runner(x), expected)


def test_state_stays_on_the_device():
    runner = lowpcl.Runner(last_three())
    results = [runner(lowpcl.to_device(np.int8([[v]]))) for v in (1, 2, 3)]
    assert [y.get().tolist() for y in results] == [[[7, 8, 1]], [[8, 1, 2]], [[1, 2, 3]]]


@pytest.mark.parametrize("like", TFLITE_LIKES)
def test_a_wake_word_model_streams_as_in_the_runtimes(ops, rng, like):
    path = data_path("models/wake_word.tflite")
    model, inputs = lowpcl.load_tflite(path), random_values(rng, (40, 1, 3, 40), "int8")
    logits = model.layers[-3].output  # the probability after them is nearly always 0
    runner = ops.Runner(replace(model, outputs=(logits,)), like=like)
    expected = live_stream(path.read_bytes(), like, inputs, logits)
    assert len(np.unique(expected)) > 5
    assert_same(np.array([runner(x) for x in inputs]), np.array(expected))
