"""LSTM and SVDF, streamed beside the live runtimes."""

import flatbuffers
import numpy as np
import pytest
from oracles import TFLITE_LIKES, from_bytes, live_stream
from support import assert_same, data_path, random_values

import lowpcl
from lowpcl import Model, QArray, QParams, reference
from lowpcl.tools.networks.tflite.write import to_bytes

CALLS, MICRO = 20, TFLITE_LIKES[:1]


def assert_streams(rng, model, likes=TFLITE_LIKES, data=None, calls=CALLS):
    data, first = data or to_bytes(model), model.tensors[model.inputs[0]]
    inputs = random_values(rng, (calls, *first.shape), first.dtype)
    for like in likes:
        expected = live_stream(data, like, inputs)
        for runner in (
            reference.Runner(model, like=like),
            lowpcl.Runner(from_bytes(data), like=like),
        ):
            assert_same(np.array([runner(x) for x in inputs]), np.array(expected))


def at_rest(shape, scale, zero_point, dtype):
    return QArray(np.full(shape, zero_point, dtype), scale, zero_point)


def lstm(rng, shape=(5, 3, 9), dtype="int8", cell=2**-12, gain=0.004, **options):
    narrow, units = dtype == "int8", 21
    step, batch = 1 if narrow else 2**-8, shape[options.get("time_major", 0)]
    operands = [
        QArray(random_values(rng, (units, depth), "int8").clip(-127), gain * rng.uniform(0.5, 1))
        for depth in [shape[2]] * 4 + [units] * 4
    ]
    operands += list(rng.integers(-9999, 9999, (4, units), "int32" if narrow else "int64"))
    hidden = at_rest((batch, units), 0.00511 * step, -7 * narrow, dtype)
    start = Model.start(shape, QParams(0.0213 * step, 5 * narrow, dtype))
    return start.then("lstm", *operands, hidden, at_rest(hidden.shape, cell, 0, "int16"), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"cell_clip": 10},
        {"cell": 2**-15, "time_major": True},
        {"cell": 2**-13, "cell_clip": 1.3, "gain": 0.1},  # each part of a gate saturates
        {"cell": 2**-9, "intermediate": (0.006, 3)},
    ],
    ids=str,
)
def test_lstm(rng, options):
    assert_streams(rng, lstm(rng, **options))


@pytest.mark.parametrize(
    "options",
    [{"dtype": "int16"}, {"dtype": "int16", "gain": 0.1}, {"cell": 2**-8}, {"cell": 2**-17}],
    ids=str,
)
def test_lstm_that_only_micro_runs(rng, options):
    model = lstm(rng, **options)
    assert_streams(rng, model, MICRO)
    with pytest.raises(ValueError, match="choose 'tflite-micro'"):
        reference.run(model, np.zeros((5, 3, 9), model.tensors[0].dtype), like="xnnpack")


def test_how_an_lstm_forms_its_multipliers(rng):
    """Huge biases put the cell gate on ties, and a fine hidden scale shows its last bit."""
    units, zeros = 500, np.zeros((500, 1), np.int8)
    x = QParams(rng.uniform(1e-5, 2e-5))
    w, recurrent = QArray(zeros, rng.uniform(1e-5, 2e-5)), QArray(zeros.repeat(units, 1), 1e-3)
    real = float(x.scale) * float(w.params.scale) * 4096
    ties = np.int32((rng.integers(-60, 60, units) + 0.5) / real + rng.integers(-3, 4, units))
    wide_open = np.full(units, 2**31 - 1, np.int32)
    biases = [wide_open, -wide_open, ties, wide_open]
    state = at_rest((1, units), 2**-14, 0, "int8"), at_rest((1, units), 2**-15, 0, "int16")
    model = Model.start((1, 1, 1), x).then("lstm", *[w] * 4, *[recurrent] * 4, *biases, *state)
    assert_streams(rng, model, calls=1)
    usual = reference.run(model, zeros[None, :1])
    other = lowpcl.Preset("other", {"lstm": lowpcl.Rule("table", "float32")})
    assert (reference.run(model, zeros[None, :1], like=other) != usual).any()


def svdf(rng, dtype, rank=1, zero_point=0, bias=True, batch=3):
    units, memory, step = 15, 5, 1 if dtype == "int8" else 2**-8
    w = QArray(random_values(rng, (units * rank, 9), "int8"), 0.0041)
    over_time = QArray(random_values(rng, (units * rank, memory), dtype) // 8, 0.03 * step)
    biases = [rng.integers(-9999, 9999, units, "int32")] * bias
    state = at_rest((batch, units * rank * memory), 0.0311 * step, zero_point, dtype)
    start = Model.start((batch, 9), QParams(0.0213, 4))
    return start.then("svdf", w, over_time, *biases, state, rank=rank, to=QParams(0.0413, -9))


@pytest.mark.parametrize(("rank", "bias"), [(1, True), (3, False)])
def test_svdf(rng, rank, bias):
    assert_streams(rng, svdf(rng, "int16", rank, bias=bias))
    assert_streams(rng, svdf(rng, "int8", rank, -20, bias), MICRO)


def test_svdf_scales_in_float64(rng):
    scales = np.float32(rng.uniform(0.5, 1, 3) * [1, 1, 2**20])
    real = float(scales[0]) * float(scales[1]) / float(scales[2])
    ties = np.int32((rng.integers(-90, 90, 200) + 0.5) / real + rng.integers(-4, 5, 200))
    w, over_time = at_rest((200, 1), 1, 0, "int8"), at_rest((200, 1), scales[0], 0, "int16")
    operands = w, over_time, ties, at_rest((1, 200), scales[1], 0, "int16")
    model = Model.start((1, 1), QParams(1)).then("svdf", *operands, to=QParams(scales[2]))
    assert_streams(rng, model, calls=1)


def test_a_batch_is_separate_streams(rng):
    for model in (lstm(rng, (1, 3, 9)), svdf(rng, "int16", batch=1)):
        inputs = random_values(rng, (4, 2, *model.tensors[0].shape[1:]), "int8")
        together, apart = lowpcl.Runner(model), [reference.Runner(model) for _ in range(2)]
        for x in inputs:
            expected = [runner(sample[None]) for runner, sample in zip(apart, x, strict=True)]
            assert_same(together(x), np.concatenate(expected))


@pytest.mark.parametrize(
    ("name", "likes"),
    [("mnist_lstm", TFLITE_LIKES), ("dtln_lstm", TFLITE_LIKES), ("keyword_svdf", MICRO)],
)
def test_public_models(rng, name, likes):
    path = data_path(f"models/{name}.tflite")
    assert_streams(rng, lowpcl.load_tflite(path), likes, path.read_bytes())


@pytest.mark.parametrize(
    "slots",
    [{1: -1, 5: -1, 12: -1}, {9: 9, 10: 9, 11: 9}, {16: 5}, dict.fromkeys(range(20, 24), 9)],
    ids=["CIFG", "peepholes", "projection", "layer norm"],
)
def test_other_kinds_of_lstm_are_named(rng, slots):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    file, builder = schema.ModelT.InitFromPackedBuf(to_bytes(lstm(rng))), flatbuffers.Builder()
    operator = file.subgraphs[0].operators[0]
    operator.inputs = [slots.get(slot, index) for slot, index in enumerate(operator.inputs)]
    builder.Finish(file.Pack(builder), b"TFL3")
    with pytest.raises(ValueError, match=r"\(CIFG\), peepholes, projection or layer norm"):
        from_bytes(bytes(builder.Output()))
    assert len(from_bytes(bytes(builder.Output()), strict=False).unsupported) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (1, 2**20, 1)}, "time steps"),
        ({"cell": 0.001}, "power of two"),
        ({"cell_clip": np.nan}, "cell_clip"),
        ({"activation": "relu"}, "'tanh'"),
    ],
)
def test_mistakes(rng, options, message):
    with pytest.raises(ValueError, match=message):
        lstm(rng, **options)
