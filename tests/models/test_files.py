"""Reading and writing .tflite files, and refusing those that cannot run."""

import copy
import pickle
import re
from dataclasses import fields
from pathlib import Path

import networks
import numpy as np
import pytest
from oracles import TFLITE_LIKES, edited, from_bytes, live_tensors
from support import assert_same, random_values
from tflite_files import floats, functions, saved, sequences

import lowpcl
from lowpcl import Model, QArray, QParams, reference
from lowpcl.tools.networks.operators.base import OPERATORS
from lowpcl.tools.networks.tflite.schema import ROWS
from lowpcl.tools.networks.tflite.variables import VARIABLE_OPCODES

NETWORKS = (*networks.NETWORKS, floats, sequences, functions)
DIGITS = saved(lowpcl.digits_model())
OPCODES = {*ROWS}  # before any test adds one
MANUAL_SECTIONS = ("What loads", "Building a model")


def test_a_saved_model_loads_as_it_was(rng):
    w = QArray(random_values(rng, (4, 2, 3, 2), "uint8"), 0.01, 120)
    model = Model.start((1, 5, 6, 2), QParams(0.1, 99, "uint8"))
    model = model.then("conv2d", w, stride=(1, 2), padding=((1, 0), (2, 1)), activation="relu6")
    model = (
        model.then("pool2d", kind="avg", size=(2, 1)).then("mean", axis=2).then("softmax", beta=2)
    )
    loaded, x = from_bytes(saved(model)), random_values(rng, (2, 5, 6, 2), "uint8")
    assert repr(loaded) == repr(model) == repr(from_bytes(saved(loaded)))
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


@pytest.mark.parametrize("again", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copied_models_weights_cannot_change(again):
    constants = [t for t in again(lowpcl.digits_model()).tensors.values() if t.data is not None]
    assert len(constants) == 8
    for tensor in constants:
        with pytest.raises(ValueError, match="read-only"):
            tensor.data[...] = 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            tensor.data.flags.writeable = True


@pytest.mark.parametrize("like", TFLITE_LIKES)
@pytest.mark.parametrize("absent", [[], [-1]])
def test_a_layer_without_bias(ops, rng, like, absent):
    def drop_bias(model, graph):
        graph.operators[4].inputs = [*graph.operators[4].inputs[:2], *absent]
        graph.outputs = graph.operators[4].outputs

    data, x = edited(DIGITS, drop_bias), random_values(rng, (1, 8, 8, 1), "int8")
    model = from_bytes(data)
    assert_same(ops.run(model, x, like=like), live_tensors(data, like, [x], model.outputs)[0])


def test_a_pruned_channel_with_scale_zero(rng):
    def prune(model, graph):
        found = graph.tensors[graph.operators[0].inputs[1]].quantization
        found.scale = [0, *found.scale[1:]]

    model = from_bytes(edited(DIGITS, prune))
    traced = reference.trace(model, random_values(rng, (1, 8, 8, 1), "int8"))
    assert np.all(traced[model.layers[0].output].values[..., 0] == -128)


def unsupported(model, graph):
    for code, number in zip(model.operatorCodes, (131, 32, 123), strict=False):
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
        (
            unsupported,
            "operators: CUSTOM Mine, RFFT2D, SELECT_V2. lowpcl.define_operator",
        ),
        (retype(1), "is float16"),
        (set_tensor(0, shape=[1, 10**5, 10**5, 1]), "too large"),
        (set_tensor(0, shape=[1, -8, 8, 1]), "is -8"),
        (set_tensor(1, shape=[12, 3, 3, 2]), "but holds 108 bytes"),
        (set_tensor(3, shape=[1, 8, 7, 12]), r"layer 0, CONV_2D: it gives shape \(1, 8, 8, 12\)"),
        (set_tensor(3, quantization=None), "has no scale"),
        (set_tensor(1, buffer=0), "reads tensor 1, which has no value"),
        (lambda model, graph: setattr(graph.operators[3], "inputs", [-1]), "no first input"),
        (lambda model, graph: setattr(graph.operators[3], "inputs", []), "no first input"),
        (lambda model, graph: graph.operators.reverse(), "has no value yet"),
        (lambda model, graph: setattr(graph, "outputs", [999]), "truncated or damaged"),
    ],
)
def test_a_model_that_cannot_run_says_why(change, message):
    with pytest.raises(ValueError, match=message):
        from_bytes(edited(DIGITS, change))


@pytest.mark.parametrize("data", [b"", b"TFL3", b"version https://git-lfs", b"\x93NUMPY\x01\x00"])
def test_a_file_that_is_no_model(data):
    with pytest.raises(ValueError, match=r"model\.tflite is not a \.tflite model"):
        from_bytes(data)


def test_a_truncated_file():
    for size in (8, 9, 30, *range(99, len(DIGITS), 97), len(DIGITS) - 1):
        with pytest.raises(ValueError, match="truncated"):
            from_bytes(DIGITS[:size])


def test_the_small_networks_have_every_operator(rng):
    opcodes = {layer.opcode for network in NETWORKS for layer in network(rng).layers}
    assert opcodes == OPCODES - {"FILL"}  # which is written as BROADCAST_TO


@pytest.mark.parametrize("network", NETWORKS)
def test_every_operator_is_saved_and_loaded_and_runs_in_both_facades(rng, network):
    model = network(rng)
    x = rng.normal(0, 50, model.tensors[0].shape).astype(model.tensors[0].dtype)
    expected, traced = reference.trace(model, x), lowpcl.trace(from_bytes(saved(model)), x)
    for layer in model.layers:
        assert_same(traced[layer.output], expected[layer.output])


def mutated(rng, original):
    data = np.frombuffer(original, np.uint8).copy()
    words = data.view("<i4")
    likely_sizes = np.flatnonzero((words > 0) & (words < 12))
    for kind in rng.integers(3, size=rng.integers(1, 3)):
        if kind == 0:
            data[rng.integers(len(data))] = rng.integers(256)
        else:
            place = rng.choice(likely_sizes if kind == 1 else len(words))
            words[place] = rng.choice([-1, 0, 1, 2, 7, 2**20, 2**31 - 1, -(2**31)])
    return data.tobytes()


@pytest.mark.parametrize("count", [50, pytest.param(1000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("network", NETWORKS)
def test_mutated_files_run_or_raise_a_value_error(rng, network, count):
    original, refused = saved(network(rng)), 0
    for _ in range(count):
        try:
            model = from_bytes(mutated(rng, original), strict=False)
        except ValueError as error:
            assert "model.tflite" in str(error)
            refused += 1
            continue
        x = [np.ones(model.tensors[i].shape, model.tensors[i].dtype) for i in model.inputs]
        try:
            reference.trace(model, x if len(x) > 1 else x[0])
        except (ValueError, OverflowError) as error:  # such as a huge bias, or a divisor of 0
            assert str(error).startswith("layer ")
    assert 0.2 < refused / count < 0.9


def test_the_manual_lists_what_loads_and_what_then_takes():
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")
    loads, builds = (manual.split(f"## {h}\n")[1].split("\n## ")[0] for h in MANUAL_SECTIONS)
    rows = "".join(re.findall(r"^\|.*", loads, re.MULTILINE))
    listed = {*re.findall(r"CUSTOM \w+|\b[A-Z][A-Z_\d]{2,}\b", rows)}
    assert listed == {*OPCODES, *VARIABLE_OPCODES, "SHAPE"}
    for operator in {ROWS[opcode].operator for opcode in OPCODES}:
        row = re.search(rf"^\|[^|]*`{operator}`.*", builds, re.MULTILINE)
        assert row, f"add {operator} to the table of operators that `then` takes"
        assert not [f.name for f in fields(OPERATORS[operator]) if f"`{f.name}`" not in row[0]]


@pytest.mark.parametrize(
    ("operator", "options", "message"),
    [
        ("swish", {}, "operator is 'swish'"),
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
