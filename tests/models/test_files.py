"""Reading and writing .tflite files, and refusing those that cannot run."""

import contextlib

import flatbuffers
import numpy as np
import pytest
from oracles import TFLITE_LIKES, live_tensors
from support import assert_same, random_values

import lowpcl
from lowpcl import Model, QArray, QParams, reference
from lowpcl.models.tflite.write import to_bytes

DIGITS = to_bytes(lowpcl.digits_model())


@pytest.fixture
def load(tmp_path):
    def from_bytes(data):
        (tmp_path / "model.tflite").write_bytes(data)
        return lowpcl.load_tflite(tmp_path / "model.tflite")

    return from_bytes


def edited(change):
    """The digits model, after change(model, graph) on LiteRT's own view of the file."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    model, builder = schema.ModelT.InitFromPackedBuf(DIGITS), flatbuffers.Builder()
    change(model, model.subgraphs[0])
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def test_a_saved_model_loads_as_it_was(load, rng):
    w = QArray(random_values(rng, (4, 2, 3, 2), "uint8"), 0.01, 120)
    model = Model.start((1, 5, 6, 2), QParams(0.1, 99, "uint8"))
    model = model.then("conv2d", w, stride=(1, 2), padding=((1, 0), (2, 1)), activation="relu6")
    model = (
        model.then("pool2d", kind="avg", size=(2, 1)).then("mean", axis=-2).then("softmax", beta=2)
    )
    loaded, x = load(to_bytes(model)), random_values(rng, (2, 5, 6, 2), "uint8")
    assert repr(loaded) == repr(model) == repr(load(to_bytes(loaded)))
    for index, expected in reference.trace(model, x).items():
        assert_same(reference.trace(loaded, x)[index], expected)


def test_saving_overwrites_only_when_asked(tmp_path):
    path = tmp_path / "a model.tflite"
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        lowpcl.save_tflite(lowpcl.digits_model(), path)
    assert path.read_text() == "mine"
    lowpcl.save_tflite(lowpcl.digits_model(), path, overwrite=True)
    assert path.read_bytes() == DIGITS


def test_a_model_shows_as_a_table():
    html = lowpcl.digits_model()._repr_html_()
    assert html.count("<tr>") == 7
    assert "DEPTHWISE_CONV_2D" in html
    assert "1x3x3x12" in html


def test_a_model_keeps_its_own_weights():
    w = np.int8([[2]])
    model = Model.start((1, 1), QParams(1.0)).then("fully_connected", QArray(w))
    w[0, 0] = 3
    assert reference.run(model, np.int8([[5]])).item() == 10


@pytest.mark.parametrize("like", TFLITE_LIKES)
@pytest.mark.parametrize("absent", [[], [-1]])
def test_a_layer_without_bias(ops, load, rng, like, absent):
    def drop_bias(model, graph):
        graph.operators[4].inputs = [*graph.operators[4].inputs[:2], *absent]
        graph.outputs = graph.operators[4].outputs

    data, x = edited(drop_bias), random_values(rng, (1, 8, 8, 1), "int8")
    model = load(data)
    assert_same(ops.run(model, x, like=like), live_tensors(data, like, [x], model.outputs)[0])


def test_a_pruned_channel_with_scale_zero(load, rng):
    def prune(model, graph):
        found = graph.tensors[graph.operators[0].inputs[1]].quantization
        found.scale = [0, *found.scale[1:]]

    model = load(edited(prune))
    traced = reference.trace(model, random_values(rng, (1, 8, 8, 1), "int8"))
    assert np.all(traced[model.layers[0].output].values[..., 0] == -128)


def unsupported(model, graph):
    for code, number in zip(model.operatorCodes, (66, 32, 150), strict=False):
        code.builtinCode, code.deprecatedBuiltinCode, code.customCode = (
            number,
            min(number, 127),
            "Mine",
        )


def retype(kind):
    return lambda model, graph: [setattr(tensor, "type", kind) for tensor in graph.tensors]


def set_tensor(index, **fields):
    return lambda model, graph: vars(graph.tensors[index]).update(fields)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (unsupported, "unsupported operators: CUSTOM Mine, GELU, SIN, and a custom"),
        (retype(0), "a float model"),
        (retype(1), "is float16"),
        (set_tensor(0, shape=[1, 10**5, 10**5, 1]), "too large"),
        (set_tensor(0, shape=[1, -8, 8, 1]), "is -8"),
        (set_tensor(1, shape=[12, 3, 3, 2]), "but holds 108 bytes"),
        (set_tensor(3, shape=[1, 8, 7, 12]), r"layer 0, CONV_2D: it gives shape \(1, 8, 8, 12\)"),
        (set_tensor(3, quantization=None), "has no scale"),
        (set_tensor(1, buffer=0), "reads tensor 1, which has no value"),
        (lambda model, graph: graph.operators.reverse(), "has no value yet"),
        (lambda model, graph: setattr(graph, "outputs", [999]), "truncated or damaged"),
    ],
)
def test_a_model_that_cannot_run_says_why(load, change, message):
    with pytest.raises(ValueError, match=message):
        load(edited(change))


@pytest.mark.parametrize("data", [b"", b"TFL3", b"version https://git-lfs", b"\x93NUMPY\x01\x00"])
def test_a_file_that_is_no_model(load, data):
    with pytest.raises(ValueError, match=r"model\.tflite is not a \.tflite model"):
        load(data)


def test_a_truncated_file(load):
    for size in (8, 9, 30, *range(99, len(DIGITS), 97), len(DIGITS) - 1):
        with pytest.raises(ValueError, match="truncated"):
            load(DIGITS[:size])


def test_mutated_files_run_or_raise_a_value_error(load, rng):
    w = QArray(random_values(rng, (2, 2, 2, 2), "int8"), [0.01, 0.02], axis=0)
    model = Model.start((1, 4, 4, 2)).then("quantize", to=QParams(0.1)).then("conv2d", w, padding=1)
    model = model.then("depthwise_conv2d", QArray(w.values[:1], 0.01), padding="same")
    model = model.then("add", model.outputs[0]).then("pool2d", kind="max", size=2, padding="same")
    model = model.then("mean", axis=1).then("reshape", shape=(1, 6))
    model = model.then("fully_connected", QArray(np.ones((2, 6), np.int8))).then("softmax")
    original, refused = np.frombuffer(to_bytes(model.then("dequantize")), np.uint8), 0
    for _ in range(400):
        data = original.copy()
        for place in rng.integers(len(data) // 4, size=rng.integers(1, 3)):
            if rng.random() < 0.5:
                data[4 * place + rng.integers(4)] = rng.integers(256)
            else:
                data.view("<i4")[place] = rng.choice([-1, 0, 1, 2, 7, 2**20, 2**31 - 1, -(2**31)])
        try:
            loaded = load(data.tobytes())
        except ValueError as error:
            assert "model.tflite" in str(error)
            refused += 1
            continue
        x = [np.zeros(loaded.tensors[i].shape, loaded.tensors[i].dtype) for i in loaded.inputs]
        with contextlib.suppress(OverflowError):  # of a huge bias
            reference.run(loaded, x if len(x) > 1 else x[0])
    assert 80 < refused < 380


@pytest.mark.parametrize(
    ("operator", "options", "message"),
    [
        ("gelu", {}, "operator is 'gelu'"),
        ("mean", {"axes": 1}, "an option of mean is 'axes'"),
        ("conv2d", {}, "it has 1 operands"),
        ("reshape", {"shape": (1, 5)}, r"do not make shape \(1, 5\)"),
        ("pool2d", {"kind": "max", "size": 2, "padding": 1}, "'same' or 'valid'"),
        ("softmax", {"source": 4}, "a tensor index is 4"),
    ],
)
def test_a_bad_layer_is_refused_as_it_is_added(operator, options, message):
    with pytest.raises(ValueError, match=message):
        Model.start((1, 2, 2, 1), QParams(1.0)).then(operator, **options)
