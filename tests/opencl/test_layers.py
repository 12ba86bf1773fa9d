"""The layers give the reference's bytes, wherever their operands live."""

import itertools

import numpy as np
import pytest
from support import assert_same, random_operand, random_values

import lowpcl
from lowpcl import QArray, QParams, reference
from lowpcl.core.values import with_params
from lowpcl.opencl.runtime.transfers import to_host
from lowpcl.tools.networks.launchers import convolutions

TO = QParams(0.37, -5)


def backwards(q):
    """The same values on the device, in a view with an offset and a negative stride."""
    doubled = np.concatenate([q.values, q.values], -1)[..., ::-1].copy()
    return with_params(lowpcl.to_device(doubled)[..., : q.shape[-1]][..., ::-1], q.params)


def check(name, *args, **kwargs):
    expected = getattr(reference, name)(*args, **kwargs)
    assert_same(getattr(lowpcl, name)(*args, **kwargs), expected)
    if all(q.values.size for q in args if isinstance(q, QArray)):
        moved = [backwards(q) if isinstance(q, QArray) else q for q in args]
    else:
        moved = [lowpcl.to_device(q) if isinstance(q, QArray) else q for q in args]
    result = getattr(lowpcl, name)(*moved, **kwargs)
    assert not isinstance(result.values, np.ndarray)
    assert_same(with_params(to_host(result.values), result.params), expected)


def random_window(rng):
    padding = [*("same", "valid"), rng.integers(0, 4, (2, 2)).tolist()][rng.integers(3)]
    steps = {name: tuple(rng.integers(1, 4, 2)) for name in ("stride", "dilation")}
    return {"padding": padding, "activation": [None, "relu", "relu6"][rng.integers(3)], **steps}


def random_weights(rng, shape, dtype, axis):
    w = random_operand(rng, shape, dtype, axis)
    return QArray(w.values, rng.uniform(1e-4, 1e-3, shape[axis]), w.params.zero_point, axis)


@pytest.mark.parametrize(("dtype", "like"), [("int8", "litert-optimized"), ("uint8", "xnnpack")])
def test_layers_with_weights(rng, dtype, like):
    options = {"to": QParams(0.37, 100, dtype), "like": like}
    for _ in range(25):
        batch, depth, outputs = rng.integers(0, 4), rng.integers(1, 36), rng.integers(1, 20)
        x, size = random_operand(rng, (batch, 8, 9, depth), dtype), rng.integers(1, 4, 2)
        bias = rng.integers(-9999, 9999, outputs, "int32")
        w = random_weights(rng, (outputs, *size, depth), dtype, 0)
        check("conv2d", x, w, bias, **options, **random_window(rng))
        w = random_weights(rng, (outputs, depth), dtype, 0)
        check("fully_connected", x, w, bias, **options)
        w = random_weights(rng, (1, *size, depth * rng.integers(1, 4)), dtype, 3)
        check("depthwise_conv2d", x, w, **options, **random_window(rng))


def test_prepared_weights_serve_other_dilations_and_depths(rng):
    for name, shape, depths in (
        ("conv2d", (8, 3, 3, 3), [3]),
        ("depthwise_conv2d", (1, 3, 3, 6), [6, 1, 2]),
    ):
        w = QArray(random_values(rng, shape, "int8"), 1e-3)
        prepared = lowpcl.prepare(w)
        for depth, dilation in itertools.product(depths, (2, 1, 3)):
            x, options = (
                random_operand(rng, (1, 9, 9, depth), "int8"),
                {"to": TO, "dilation": dilation},
            )
            expected = getattr(reference, name)(x, w, **options)
            assert_same(getattr(lowpcl, name)(x, prepared, **options), expected)


def test_a_bias_that_the_model_computes(rng):
    w = QArray(random_values(rng, (2, 2), "int8"), 1e-2)
    model = lowpcl.Model.start((2,), TO).then("cast", dtype="int32")
    model = model.then("fully_connected", w, 1, source=0, to=QParams(0.1))
    for x in random_values(rng, (3, 2), "int8"):
        assert_same(lowpcl.run(model, x), reference.run(model, x))


def test_leftover_channels_are_computed_once(rng, monkeypatch):
    """LiteRT's optimized kernels round the channels after the last group of 8 in another way."""
    widths, convolve = [], convolutions.tuned_convolutions.convolve
    monkeypatch.setattr(
        convolutions.tuned_convolutions,
        "convolve",
        lambda call, conv: widths.append(conv.out.shape[3]) or convolve(call, conv),
    )
    x, w = (
        random_operand(rng, (2, 5, 5, 21), "int8"),
        QArray(random_values(rng, (1, 3, 3, 21), "int8"), 1e-3),
    )
    check("depthwise_conv2d", x, w, to=TO, like="litert-optimized")
    assert widths == [16, 5] * 2  # on the host and on the device


def test_a_large_batch_is_convolved_in_parts(rng, monkeypatch):
    monkeypatch.setattr(convolutions, "_PATCH_BYTES", 1000)
    monkeypatch.setattr(convolutions.tuned_convolutions, "convolve", lambda call, conv: False)
    x, w = random_operand(rng, (5, 4, 4, 3), "int8"), random_weights(rng, (7, 3, 3, 3), "int8", 0)
    with lowpcl.launches() as launched:
        check("conv2d", x, w, to=TO, padding="same", like="litert-optimized")
    assert sum(launch.kernel == "patches" for launch in launched) == 2 * 3


@pytest.mark.parametrize(
    ("dtype", "likes"),
    [
        ("int8", ["tflite-micro", "litert-optimized", "xnnpack", "onnxruntime"]),
        ("uint8", ["litert-optimized"]),
    ],
)
def test_add_and_mean(rng, dtype, likes):
    shapes = [(2, 9, 5, 37), (37,), (9, 1, 1), (2, 1, 5, 1), (0, 1, 1, 1, 1)]
    for like in likes:
        for shape in shapes:  # small whole ratios of scales make many ties
            scales = rng.integers(1, 13, 3) * 0.01
            a = QArray(random_values(rng, shapes[0], dtype), scales[0], 90)
            b, to = (
                QArray(random_values(rng, shape, dtype), scales[1], 3),
                QParams(scales[2], 70, dtype),
            )
            check("add", a, b, to=to, like=like)
            check("add", b, a, to=to, like=like, activation="relu6")
        for axis, keepdims in [((1, 2), True), (-1, False), ((0, 3), True), (None, False)]:
            check("mean", a, axis, to=to, keepdims=keepdims, like=like)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_pooling(rng, dtype):
    for _ in range(20):
        x = random_operand(rng, (rng.integers(3), *rng.integers(5, 20, 3)), dtype)
        size, layout = rng.integers(1, 6, 2), ["NHWC", "NCHW"][rng.integers(2)]
        padding = ["same", "valid", rng.integers(0, size, (2, 2)).T.tolist()][rng.integers(3)]
        options = {"stride": rng.integers(1, 4, 2), "padding": padding, "layout": layout}
        check("pool2d", x, "max", size, to=QParams(0.3, 9, dtype), activation="relu6", **options)
        check("pool2d", x, "average", size, activation=[None, "relu"][rng.integers(2)], **options)


@pytest.mark.parametrize(
    ("dtype", "like"), [("int8", "tflite-micro"), ("int8", "xnnpack"), ("uint8", "tflite-micro")]
)
def test_softmax(rng, dtype, like):
    for shape in [(300, 10), (2, 3, 1), (3, 700), (5000,), (0, 4), (4, 0)]:
        for scale in (1e-4, 0.02, 0.3, 99):
            check("softmax", QArray(random_values(rng, shape, dtype), scale), beta=0.9, like=like)


def test_operators(rng):
    for shape in [(2, 8, 5, 20), (1, 4, 3, 4), (0, 4, 2, 4)]:
        x, y = random_operand(rng, shape, "int8"), random_operand(rng, shape[2:], "int8")
        check("activation", x, "tanh")
        check("prelu", x, y, to=TO)
        check("multiply", y, x, to=TO, scale=0.02)
        check("pad", x, rng.integers(0, 3, (4, 2)))
        for layout in ("NHWC", "NCHW"):
            count = shape[layout.index("C")]
            mean, std = random_operand(rng, count, "int8"), rng.integers(1, 99, count, "int8")
            check("normalize_planar_yuv", x, mean, QArray(std, 0.1), layout=layout)
            check("depth_to_space", x, 2, layout=layout)
            check("deconvolution_upsample", x, (2, 3), padding=((1, 0), (2, 3)), layout=layout)
            w = random_operand(rng, (24, 19), "int8", axis=1)
            check("convert_fc_weights", w, (2, 3, 4), trained_layout=layout)


def test_float_steps_that_overflow_or_vanish(rng):
    values = random_values(rng, (1, 9, 9, 9), "int8")
    for scales in [(3e38, 3e38, 1), (3e38, 1, 1e-38), (1e-30, 1e-30, 1e-38), (1, 1e-38, 1e-38)]:
        a, b = QArray(values, scales[0]), QArray(values[0, 0] // 64, scales[1])
        check("multiply", a, b, to=QParams(scales[2], 3), like="acl")
        check("prelu", a, b, to=QParams(scales[2], 3), like="acl")


def test_a_depthwise_window_too_large_for_one_int32_sum():
    x, w = np.full((1, 363, 363, 1), -128, np.int8), np.full((1, 363, 363, 1), -128, np.int8)
    with pytest.raises(OverflowError, match=str(363 * 363 * 128 * 128)):
        lowpcl.depthwise_conv2d(QArray(x), QArray(w), to=QParams(2**25))
    w[0, -5:] = 0
    check("depthwise_conv2d", QArray(x), QArray(w), to=QParams(2**25))


def test_conversions_of_floats_at_ties(rng):
    for like in ("tflite-micro", "litert-optimized", "xnnpack", "onnxruntime"):
        for size in (7, 7, 7, 7, 999):
            to = QParams(rng.uniform(0.01, 0.1), 4)
            x = np.float32((rng.integers(-140, 140, (1, size)) + 0.5) * to.scale)
            model = lowpcl.Model.start(x.shape).then("quantize", to=to).then("dequantize")
            assert_same(lowpcl.run(model, x, like=like), reference.run(model, x, like=like))


def test_operands_with_no_axes_or_no_channels(rng):
    one, none = QArray(np.int8(-7), 0.3, 2), QArray(np.zeros((2, 3, 3, 0), np.int8))
    w = QArray(np.zeros((2, 2, 2, 0), np.int8))
    for name, args, options in [
        ("add", (one, one), {"to": TO}),
        ("add", (one, one), {"to": TO, "like": "onnxruntime"}),
        ("multiply", (one, one), {"to": TO}),
        ("activation", (one, "relu"), {}),
        ("mean", (one, ()), {"to": TO}),
        ("pad", (one, 0), {}),
        ("pad", (none, 1), {}),
        ("pool2d", (none, "max", 2), {}),
        ("conv2d", (none, w, [5, -5]), {"to": TO, "like": "litert-optimized"}),
    ]:
        expected = getattr(reference, name)(*args, **options)
        assert_same(getattr(lowpcl, name)(*args, **options), expected)
