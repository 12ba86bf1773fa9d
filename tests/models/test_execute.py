"""Whole networks against the live runtimes, and the two back ends against each other."""

import runpy
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest
from oracles import TFLITE_LIKES, live_run, live_tensors
from support import assert_same, current_target, data_path, random_values

import lowpcl
from lowpcl import Model, QArray, QParams, reference
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.tflite.write import to_bytes

PUBLIC = ("kws_ref_model", "pretrainedResnet_quant", "micro_speech_quantized")


def every_operator(rng):
    """A network with float ends, and a channel whose multiplier is below 2**-32."""

    def weights(shape, axis):
        scales = np.append(rng.uniform(0.001, 0.004, shape[axis] - 1), 1e-12)
        return QArray(random_values(rng, shape, "int8"), scales, axis=axis)

    def to():
        return QParams(rng.uniform(0.05, 0.09), int(rng.integers(-40, 40)))

    model = Model.start((1, 7, 9, 3)).then("quantize", to=to())
    model = model.then("conv2d", weights((6, 3, 3, 3), 0), to=to(), padding=1, activation="relu")
    model = model.then("depthwise_conv2d", weights((1, 2, 3, 18), 3), to=to(), dilation=(2, 1))
    branch, bias = model.outputs[0], rng.integers(-999, 999, 18, "int32")
    model = model.then("pool2d", kind="max", size=3, stride=1, padding="same")
    model = model.then("add", branch, to=to()).then(
        "add", QArray(bias.astype("int8"), 0.01), to=to()
    )
    model = model.then("pool2d", kind="average", size=(2, 3), padding="same").then(
        "quantize", to=to()
    )
    model = model.then("mean", axis=(1, 2), keepdims=True, to=to()).then("reshape", shape=(1, 18))
    model = model.then("fully_connected", weights((18, 18), 0), bias, to=to())
    return model.then("softmax").then("dequantize")


def assert_trace_is_live(ops, model, data, x, like):
    indices = [layer.output for layer in model.layers]
    traced = ops.trace(model, x, like=like)
    for index, expected in zip(indices, live_tensors(data, like, [x], indices), strict=True):
        assert_same(getattr(traced[index], "values", traced[index]), expected)


@pytest.mark.parametrize("like", TFLITE_LIKES)
@pytest.mark.parametrize("name", PUBLIC)
def test_public_models_match_in_every_tensor(ops, rng, name, like):
    path, real = data_path(f"models/{name}.tflite"), np.load(data_path(f"models/{name}.input.npy"))
    model = lowpcl.load_tflite(path)
    for x in (real, *random_values(rng, (4, *real.shape), "int8")):
        assert_trace_is_live(ops, model, path.read_bytes(), x, like)


@pytest.mark.parametrize("like", TFLITE_LIKES)
def test_every_operator_matches_in_every_tensor(rng, like):
    for _ in range(5):
        model, x = every_operator(rng), rng.normal(0, 2, (1, 7, 9, 3)).astype("float32")
        assert_trace_is_live(reference, model, to_bytes(model), x, like)
    if like != "tflite-micro":  # which cannot resize its input
        batch = rng.normal(0, 2, (5, 7, 9, 3)).astype("float32")
        assert_same(reference.run(model, batch, like=like), live_run(model, batch, like))


@pytest.mark.parametrize("like", ["tflite-micro", "litert-optimized"])
@pytest.mark.parametrize("batch", [0, 1, 5])
def test_both_back_ends_give_the_same_trace(rng, like, batch):
    model, x = every_operator(rng), rng.normal(0, 2, (batch, 7, 9, 3))
    expected, traced = (ops.trace(model, x, like=like) for ops in (reference, lowpcl))
    assert list(traced) == list(expected) == [0, *(layer.output for layer in model.layers)]
    for index in expected:
        assert_same(traced[index], expected[index])
    resident = lowpcl.to_device(np.float32(x).transpose(0, 2, 1, 3).copy()).transpose((0, 2, 1, 3))
    assert_same(lowpcl.run(model, resident, like=like), expected[model.outputs[0]])


def test_a_batch_equals_its_inputs_one_by_one(ops, rng):
    model, x = lowpcl.digits_model(), random_values(rng, (6, 8, 8, 1), "int8")
    assert_same(ops.run(model, x), np.concatenate([ops.run(model, one[None]) for one in x]))


def test_weights_are_packed_once_and_only_the_output_comes_back(rng, monkeypatch):
    model, x = lowpcl.digits_model(), random_values(rng, (3, 8, 8, 1), "int8")
    lowpcl.run(model, x)
    moved, copy = [], cl.enqueue_copy

    def noting(queue, to, source, **options):
        moved.append(to.shape if isinstance(to, np.ndarray) else source.shape)
        return copy(queue, to, source, **options)

    monkeypatch.setattr(cl, "enqueue_copy", noting)
    with lowpcl.launches() as launched:
        lowpcl.run(model, x)
    in_place = current_target().features.shares_host_memory
    assert moved == ([(3, 10)] if in_place else [x.shape, (3, 10)])
    assert not [launch for launch in launched if "reshape_rhs" in launch.kernel]


def test_several_inputs_and_outputs(ops):
    one = Model.start((1, 2), QParams(1.0))
    model = one.then("add", 0).then("mean", axis=1)
    layers = (Layer("add", (0, 7), 1, {"activation": None}), model.layers[1])
    model = Model({**model.tensors, 7: model.tensors[0]}, layers, (0, 7), (1, 2))
    sums, means = ops.run(model, [np.int8([[1, 2]]), np.int8([[10, 21]])])
    assert (sums.tolist(), means.tolist()) == ([[11, 23]], [17])
    with pytest.raises(ValueError, match="2 inputs"):
        ops.run(model, np.int8([[1, 2]]))


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.zeros((1, 8, 8, 1)), TypeError, "dtype float64, but must be int8; quantize it"),
        (np.zeros((8, 8, 1), np.int8), ValueError, r"pass shape \(1, 8, 8, 1\), where any batch"),
        (QArray(np.zeros((1, 8, 8, 1), np.int8)), ValueError, "but the model takes QParams"),
    ],
)
def test_bad_inputs(ops, x, error, message):
    with pytest.raises(error, match=message):
        ops.run(lowpcl.digits_model(), x)


@pytest.mark.parametrize(
    ("operator", "operands", "options"),
    [
        ("mean", (), {"axis": 0, "keepdims": True}),
        ("pad", (), {"widths": 1}),
        ("add", (QArray(np.zeros((3, 2), np.int8)),), {}),
    ],
)
def test_a_batch_is_refused_where_a_layer_would_mix_it(operator, operands, options):
    model = Model.start((1, 2), QParams(1.0)).then(operator, *operands, **options)
    with pytest.raises(ValueError, match=f"layer 0, {operator.upper()}, works across"):
        reference.run(model, np.zeros((3, 2), np.int8))


def held_out_digits():
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    x = reference.quantize(digits.images[::5, ..., None] / 16, QParams(1 / 255, -128))
    return x.values, digits.target[::5]


@pytest.mark.parametrize("like", TFLITE_LIKES[1:])
def test_litert_agrees_on_the_bundled_model(like):
    (x, labels), model = held_out_digits(), lowpcl.digits_model()
    data = Path(lowpcl.tools.networks.__file__).with_name("digits.tflite").read_bytes()
    assert_trace_is_live(reference, model, data, x, like)
    assert np.mean(reference.run(model, x, like=like).argmax(1) == labels) > 0.96


def test_the_script_makes_a_model_like_the_bundled_one(tmp_path):
    x, labels = held_out_digits()
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/make_digits_model.py"))
    script["main"](tmp_path / "digits.tflite", epochs=5)
    model = lowpcl.load_tflite(tmp_path / "digits.tflite")
    shapes = [[t.shape for t in m.tensors.values()] for m in (model, lowpcl.digits_model())]
    assert shapes[0] == shapes[1]
    assert np.mean(reference.run(model, x).argmax(1) == labels) > 0.9
