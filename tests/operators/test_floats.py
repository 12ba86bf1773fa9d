"""Layers from float32 to float32, beside the live runtimes."""

from dataclasses import replace

import numpy as np
import pytest
from emulated import A53, A76, on_aarch64
from oracles import TFLITE_LIKES, from_bytes, live_calls, live_tensors
from support import assert_same
from tflite_files import assert_close, saved

import lowpcl
from lowpcl import Model, QArray, QParams, reference

LITERT = TFLITE_LIKES[1:]
# The operator, the shapes of x and w, the axis of w's output channels, and the options.
WEIGHTED = {
    "dense": ("float_fully_connected", (5, 37), (9, 37), 0, {"activation": "relu6"}),
    "symmetric": ("float_fully_connected", (5, 37), (8, 37), 0, {"asymmetric": False}),
    "tokens": ("float_fully_connected", (2, 3, 20), (8, 20), 0, {"keepdims": True}),
    "flattened": ("float_fully_connected", (2, 3, 20), (8, 60), 0, {}),
    "conv": ("float_conv2d", (2, 7, 6, 5), (8, 3, 2, 5), 0, {"stride": 2, "padding": "same"}),
    "pointwise": ("float_conv2d", (2, 4, 4, 8), (6, 1, 1, 8), 0, {"activation": "relu"}),
    "dilated": ("float_conv2d", (2, 7, 7, 3), (4, 3, 3, 3), 0, {"dilation": 2, "padding": "same"}),
    "grouped": ("float_conv2d", (2, 5, 5, 6), (4, 3, 3, 3), 0, {"padding": "same"}),
    "depthwise": ("float_depthwise_conv2d", (2, 6, 5, 4), (1, 3, 3, 8), 3, {"padding": "same"}),
    "transposed": ("float_transpose_conv2d", (2, 3, 4, 5), (4, 3, 3, 5), 0, {"stride": 2}),
    "matmul": ("float_batch_matmul", (2, 3, 20), (20, 8), 1, {}),
    "adjoint": ("float_batch_matmul", (2, 3, 20), (8, 20), 0, {"transpose_b": True}),
    "columns": (
        "float_batch_matmul",
        (20, 3),
        (20, 8),
        1,
        {"transpose_a": True, "asymmetric": False},
    ),
}


def reals(rng, shape):
    return rng.normal(0.3, 1, shape).astype("float32")


def assert_close_to_live(model, x, likes):
    data = saved(model)
    loaded = from_bytes(data)
    for like in likes:
        (expected,) = live_tensors(data, like, [x], model.outputs)
        y = reference.run(model, x, like=like)
        assert_close(y, expected, like)
        assert_same(lowpcl.run(loaded, x, like=like), y)


@pytest.mark.parametrize("kind", ["float32", "per tensor", "per channel"])
@pytest.mark.parametrize("name", WEIGHTED)
def test_a_layer_with_weights(rng, name, kind):
    operator, x_shape, w_shape, axis, options = WEIGHTED[name]
    w = reals(rng, w_shape)
    if kind != "float32":
        w = lowpcl.quantize(w, symmetric=True, axis=axis if kind == "per channel" else None)
    bias = None if "matmul" in operator else reals(rng, w_shape[axis])
    model = Model.start(x_shape).then(operator, w, bias, **options)
    x, likes = reals(rng, x_shape), TFLITE_LIKES if kind == "float32" else LITERT
    if kind == "per tensor" and name in ("grouped", "depthwise"):
        likes = ["xnnpack"] if name == "grouped" else []
        with pytest.raises(ValueError, match="needs a scale for each channel"):
            reference.run(model, x, like="litert-reference")
    assert_close_to_live(model, x, likes)


@pytest.mark.parametrize("name", ["dense", "flattened", "conv", "pointwise"])
def test_weights_of_four_bits(rng, name):
    operator, x_shape, w_shape, _, options = WEIGHTED[name]
    w = QArray(rng.integers(-7, 8, w_shape, "int8"), rng.uniform(0.1, 1, w_shape[0]), axis=0)
    model = Model.start(x_shape).then(operator, w, **options)
    model = replace(model, tensors={**model.tensors, 1: replace(model.tensors[1], packed=True)})
    assert_close_to_live(model, reals(rng, x_shape), LITERT)


def on_ties(rng):
    """Rows whose values, and whose zero points, fall on ties or just beside them."""
    halves = rng.integers(-254, 255, (600, 19)) / 2
    halves[:, 0], halves[:300, 1], halves[300:, 1] = 127, -128, -127
    shifted = halves + rng.integers(-250, 250, (600, 1)) / 2
    scaled = shifted * rng.choice([0.1, 1 / 3, 0.007], (600, 1))
    return np.float32([*halves, *shifted, *scaled, np.zeros(19), np.full(19, -3), np.full(19, 3)])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("core", "runtime", "like"),
    [
        (A76, "litert-optimized", "litert-optimized-arm64"),
        (A76, "xnnpack", "xnnpack-arm64"),
        (A53, "xnnpack", "xnnpack-cortex-a53"),
    ],
)
def test_activations_on_ties_on_arm(rng, core, runtime, like):
    x, w = on_ties(rng), QArray(np.eye(19, dtype="int8"), 1.0)
    rows, images = Model.start(x.shape), Model.start((len(x), 1, 1, 19))
    filters = QArray(w.values.reshape(19, 1, 1, 19), 1.0)
    models = [
        rows.then("float_fully_connected", w),
        rows.then("float_batch_matmul", w),
        *(images.then("float_conv2d", filters, stride=stride) for stride in (1, 2)),
    ]
    jobs = [(saved(model), [[x.reshape(model.tensors[0].shape)]]) for model in models]
    for model, [[expected]] in zip(models, on_aarch64(core, runtime, jobs), strict=True):
        y = reference.run(model, x.reshape(model.tensors[0].shape), like=like)
        np.testing.assert_allclose(y, expected, rtol=1e-6)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_activations_on_ties(rng, asymmetric):
    """Identity weights show each quantized value."""
    x, w = on_ties(rng), QArray(np.eye(19, dtype="int8"), 1.0)
    model = Model.start(x.shape).then("float_fully_connected", w, asymmetric=asymmetric)
    for like in LITERT:
        (expected,) = live_tensors(saved(model), like, [x], model.outputs)
        np.testing.assert_allclose(reference.run(model, x, like=like), expected, rtol=1e-6)


@pytest.mark.parametrize("like", [{}, {"like": "xnnpack"}], ids=str)
def test_what_a_dynamic_range_model_computes(ops, like):
    """Plain float gives [1.488, -11.2136]."""
    w = QArray(np.int8([[100, -70, 30, 5], [-20, 90, 110, -127]]), 0.01)
    model = Model.start((1, 4)).then("float_fully_connected", w, np.float32([0.5, -0.25]))
    y = ops.run(from_bytes(saved(model)), np.float32([[0.013, -0.42, 0.77, 9]]), **like)
    np.testing.assert_allclose(y, [[1.4679, -11.2097]], atol=5e-5)


def test_each_image_of_a_batch_has_its_own_scale(ops, rng):
    w = lowpcl.quantize(reals(rng, (4, 3, 3, 2)), symmetric=True, axis=0)
    model = Model.start((1, 5, 5, 2)).then("float_conv2d", w)
    x = reals(rng, (3, 5, 5, 2)) * np.float32([1, 100, 0.01]).reshape(3, 1, 1, 1)
    alone = [ops.run(model, image[None], like="xnnpack") for image in x]
    assert_same(ops.run(model, x, like="xnnpack"), np.concatenate(alone))


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("float_pool2d", {"kind": "max", "size": 3, "stride": 2, "padding": "same"}),
        ("float_pool2d", {"kind": "average", "size": (3, 2), "stride": 1, "padding": "same"}),
        ("float_pool2d", {"kind": "average", "size": 2, "activation": "relu"}),
        ("float_resize_bilinear", {"size": (11, 4)}),
        ("float_resize_bilinear", {"size": (11, 4), "align_corners": True}),
        ("float_resize_bilinear", {"size": (3, 17), "half_pixel_centers": True}),
        *((name, {}) for name in ("elu", "exp", "abs", "negate", "square", "sin", "cos")),
        *((name, {}) for name in ("floor", "ceil", "round", "l2_normalize", "log_softmax")),
    ],
    ids=str,
)
def test_a_layer_without_weights(rng, operator, options):
    x = np.round(reals(rng, (2, 7, 6, 3)) * 16) / 8  # with ties
    assert_close_to_live(Model.start(x.shape).then(operator, **options), x, TFLITE_LIKES)


def test_functions_that_only_litert_has(rng):
    start, x = Model.start((4, 50)), 2 * reals(rng, (4, 50))
    for approximate in (False, True):
        assert_close_to_live(start.then("gelu", approximate=approximate), x, LITERT)
    assert_close_to_live(start.then("abs").then("power", np.float32([1.7])).then("log"), x, LITERT)


@pytest.mark.parametrize(
    ("w", "bias", "message"),
    [
        (QArray(np.int8([[1, 2]]), 1, 3), None, "int8 with zero point 0"),
        (QArray(np.int8([[1, 2]]), [1, 2], axis=1), None, "one per output channel on axis 0"),
        (np.float32([[1, 2]]), np.int32([1]), r"pass float32 \(1,\)"),
    ],
)
def test_operands_that_do_not_fit(w, bias, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Model.start((1, 2)).then("float_fully_connected", w, bias)


def lstm(rng, x_shape, quantized=False, **options):
    w = [reals(rng, shape) / 2 for shape in [(6, 5)] * 4 + [(6, 6)] * 4]
    w = [lowpcl.quantize(each, symmetric=True) for each in w] if quantized else w
    states = np.zeros((2, x_shape[options.get("time_major", 0)], 6), "float32")
    return Model.start(x_shape).then("float_lstm", *w, *reals(rng, (4, 6)), *states, **options)


@pytest.mark.parametrize("like", TFLITE_LIKES)
@pytest.mark.parametrize("options", [{}, {"time_major": True, "cell_clip": 0.7}], ids=str)
def test_an_lstm_over_several_calls(rng, like, options):
    data = saved(lstm(rng, (3, 4, 5), **options))
    calls, runner = reals(rng, (3, 1, 3, 4, 5)), lowpcl.Runner(from_bytes(data), like=like)
    for (x,), (expected,) in zip(calls, live_calls(data, like, calls, 1), strict=True):
        assert_close(runner(x), expected)


def test_a_dynamic_range_lstm_is_refused(rng):
    with pytest.raises(TypeError, match="it is a dynamic-range LSTM"):
        lstm(rng, (1, 4, 5), quantized=True)


@pytest.mark.parametrize("kind", ["float32", "int8", "per tensor", "per row"])
def test_embeddings(rng, kind):
    table = reals(rng, (7, 4))
    if kind != "float32":
        table = lowpcl.quantize(table, symmetric=True, axis=0 if kind == "per row" else None)
    to = table.params if kind == "int8" else None
    model = Model.start((9,)).then("cast", dtype="int32").then("embedding", table, to=to)
    x = np.float32(rng.integers(0, 7, 9))
    assert_close_to_live(model, x, LITERT if kind == "per row" else TFLITE_LIKES)
    assert model.preset().name == ("litert-reference" if kind == "per row" else "tflite-micro")
    with pytest.raises(ValueError, match="keep them below 7"):
        reference.run(model, x + 7)


SSD = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0, "nms_iou_threshold": 0.4}


def detector(rng, dtype, **options):
    """Its input holds 4 offsets and 4 scores for each of 90 anchors."""
    anchors = np.float32(rng.uniform([0, 0, 0.2, 0.2], [1, 1, 0.6, 0.6], (90, 4)))
    params = None
    if dtype == "uint8":
        params, anchors = QParams(0.05, 120, dtype), lowpcl.quantize(anchors, dtype=dtype)
    model = Model.start((1, 90, 8), params).then("split", count=2, axis=2)
    return model.then("detection", model.outputs[1], anchors, **SSD, **options)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize(
    ("most", "classes", "threshold"), [(10, 3, -1.0), (60, 4, 0.21), (5, 3, 9.0)]
)
def test_detection(rng, dtype, regular, most, classes, threshold):
    options = {"use_regular_nms": regular, "detections_per_class": 7, "max_detections": most}
    model = detector(rng, dtype, num_classes=classes, nms_score_threshold=threshold, **options)
    x = rng.integers(100, 130, (1, 90, 8)).astype("uint8")  # many scores are equal
    x = x if dtype == "uint8" else (np.float32(x) - 120) / 20
    data = saved(model)
    for like in LITERT if dtype == "uint8" else TFLITE_LIKES:
        results = lowpcl.run(from_bytes(data), x, like=like)
        masks = model.layers[-1].definition.written(*results)
        live = live_tensors(data, like, [x], model.outputs)
        assert (results[3] == 0) == (threshold > 1)
        for y, written, expected in zip(results, masks, live, strict=True):
            assert_close(y, np.where(written, expected, 0), like)
