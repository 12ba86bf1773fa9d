"""GELU, ELU, EXP, ABS, NEG, L2_NORMALIZATION and LOG_SOFTMAX on integers, beside the runtimes."""

import numpy as np
import pytest
from oracles import TFLITE_LIKES, from_bytes, live_tensors
from support import assert_same, random_values
from tflite_files import saved

import lowpcl
from lowpcl import Model, QParams, reference

LITERT = TFLITE_LIKES[1:]
ROUNDS = [3, pytest.param(60, marks=pytest.mark.sweep)]


def some_params(rng, dtype, lowest, highest):
    scale = np.exp(rng.uniform(np.log(lowest), np.log(highest)))
    if rng.random() < 0.4:  # powers of two put results on ties
        scale = 2 ** np.round(np.log2(scale))
    return QParams(scale, 0 if dtype == "int16" else random_values(rng, (), dtype).item(), dtype)


def assert_exact(model, x, likes):
    data = saved(model)
    loaded = from_bytes(data)
    for like in likes:
        (expected,) = live_tensors(data, like, [x], model.outputs)
        np.testing.assert_array_equal(reference.run(loaded, x, like=like), expected, like)
    assert_same(lowpcl.run(model, x, like=like), expected)


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize(
    ("operator", "options", "dtype", "likes"),
    [
        ("gelu", {}, "int8", LITERT),
        ("gelu", {"approximate": True}, "int8", LITERT),
        ("gelu", {}, "uint8", LITERT),
        ("exp", {}, "int8", LITERT),
        ("elu", {}, "int8", TFLITE_LIKES),
        ("abs", {}, "int8", TFLITE_LIKES),
        ("abs", {}, "int16", TFLITE_LIKES),
        ("negate", {}, "int8", LITERT),
        ("negate", {}, "int16", LITERT),
    ],
    ids=lambda value: "" if isinstance(value, tuple) else str(value),
)
def test_every_stored_value(rng, operator, options, dtype, likes, rounds):
    x = np.arange(256 ** np.dtype(dtype).itemsize).astype(dtype)[None]
    for _ in range(rounds):
        start = Model.start(x.shape, some_params(rng, dtype, 0.002, 0.2))
        to = some_params(rng, dtype, 0.002, 0.2)
        assert_exact(start.then(operator, to=to, **options), x, likes)


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("operator", ["l2_normalize", "log_softmax"])
def test_rows(rng, operator, dtype, rounds):
    for _ in range(rounds):
        params = some_params(rng, dtype, 0.002, 2)
        x = random_values(rng, (200, rng.choice([1, 2, 3, 10, 33, 300])), dtype)
        near_zero = (x.astype(int) - params.zero_point) // rng.integers(1, 200, (200, 1))
        x[:100] = near_zero[:100] + params.zero_point
        model = Model.start(x.shape, params).then(operator)
        assert_exact(model, x, TFLITE_LIKES if dtype == "int8" else LITERT)


def test_gelu_of_a_quantized_transformer(ops):
    model = Model.start((1, 4), QParams(0.04)).then("gelu", to=QParams(0.02, -119))
    y = ops.run(from_bytes(saved(model)), np.int8([[-30, -10, 10, 50]]))
    assert y.tolist() == [[-126, -126, -106, -21]]
