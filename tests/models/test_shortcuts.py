"""What an OpenCL run leaves out must not show in its bytes."""

import numpy as np
import pytest
from support import assert_same, current_target, random_operand, random_values

import lowpcl
from lowpcl import Model, QArray, QParams, reference

TO = QParams(40.0, 3)
SCALES = (0.3717, 0.6131, 0.5309)


def padded_convolution(rng, operator, widths, **options):
    shape = (1, 3, 2, 4) if operator == "depthwise_conv2d" else (5, 3, 2, 4 + sum(widths[3]))
    model = Model.start((1, 6, 7, 4), QParams(0.5, -77)).then("pad", widths=widths)
    return model.then(operator, QArray(random_values(rng, shape, "int8"), 0.5), to=TO, **options)


@pytest.mark.parametrize(
    ("operator", "channels", "options", "folds"),
    [
        ("conv2d", (0, 0), {"stride": 2}, True),
        ("conv2d", (0, 0), {"padding": "same", "dilation": 2}, True),
        ("depthwise_conv2d", (0, 0), {"padding": "same", "stride": 2}, True),
        ("conv2d", (1, 0), {}, False),
    ],
)
def test_a_convolution_does_the_pad_before_it(rng, operator, channels, options, folds):
    model = padded_convolution(rng, operator, ((0, 0), (1, 2), (0, 3), channels), **options)
    x = random_values(rng, (2, 6, 7, 4), "int8")
    lowpcl.run(model, x)
    with lowpcl.launches() as record:
        assert_same(lowpcl.run(model, x), reference.run(model, x))
    assert any(launch.kernel == "strided_copy" for launch in record) != folds
    traced = lowpcl.trace(model, x)
    for index, expected in reference.trace(model, x).items():
        assert_same(traced[index], expected)


def test_a_runner_repeats_on_other_values_and_strides(rng):
    model = lowpcl.digits_model()
    runner, x = lowpcl.Runner(model), random_operand(rng, (8, 8, 8, 1), "int8").values
    whole = lowpcl.to_device(x)
    parts = [(lowpcl.to_device(part), part) for part in np.split(x, 2) * 2]
    parts += [(whole[where], x[where]) for where in np.s_[4:, ::2, :4, :4]]
    results = [runner(on_device) for on_device, _ in parts]
    for result, (_, values) in zip(results, parts, strict=True):
        assert_same(result.get(), reference.run(model, values))
        assert_same(runner(values), result.get())


def residual_block(rng, channels, operator, own_first, dtype="int8", scales=SCALES):
    """A convolution, and the sum or difference of its result and its input."""
    zero_points = np.array([-7, 11, -20]) + (128 if dtype == "uint8" else 0)
    given, own, to = (QParams(s, int(z), dtype) for s, z in zip(scales, zero_points, strict=True))
    w = QArray(random_values(rng, (channels, 1, 1, channels), "int8"), 0.02 / channels**0.5)
    model = Model.start((1, 17, 19, channels), given).then("conv2d", w, to=own)
    if own_first:
        return model.then(operator, 0, to=to)
    return model.then(operator, model.outputs[0], source=0, to=to)


def additions_launched(model, x, like):
    expected = reference.run(model, x, like=like)
    assert len(np.unique(expected)) > 50
    lowpcl.run(model, x, like=like)
    with lowpcl.launches() as record:
        assert_same(lowpcl.run(model, x, like=like), expected)
    return sum("look_up" in launch.kernel for launch in record)


@pytest.mark.parametrize("channels", [16, 48, 144, 1040])
@pytest.mark.parametrize(("operator", "own_first"), [("add", True), ("subtract", False)])
def test_a_convolution_does_the_addition_after_it(rng, channels, operator, own_first):
    model = residual_block(rng, channels, operator, own_first)
    x = random_values(rng, (3, 17, 19, channels), "int8")
    features = current_target().features
    can_fuse = bool(features.x86) or features.nvidia == (9, 0)
    assert additions_launched(model, x, "tflite-micro") == (0 if can_fuse else 1)
    assert_same(lowpcl.trace(model, x)[2], reference.trace(model, x)[2])


@pytest.mark.parametrize(
    ("channels", "like", "scales"),
    [
        (21, "tflite-micro", SCALES),  # no whole pieces
        (32, "tflite-micro", (0.5, 0.25, 1.0)),  # so many ties that no plane fits
        (21, "litert-optimized", SCALES),  # leftovers round apart
    ],
)
def test_an_awkward_residual(rng, channels, like, scales):
    model = residual_block(rng, channels, "add", False, scales=scales)
    additions_launched(model, random_values(rng, (1, 17, 19, channels), "int8"), like)


@pytest.mark.sweep
@pytest.mark.parametrize("like", ["litert-reference", "xnnpack", "onnxruntime"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_residuals_at_random_scales(rng, dtype, like):
    for scales in rng.uniform(0.3, 1.2, (10, 3)):
        model = residual_block(rng, 64, "add", rng.random() < 0.5, dtype, scales)
        additions_launched(model, random_values(rng, (8, 17, 19, 64), dtype), like)


def test_a_residual_after_sums_that_are_checked_in_numpy(rng):
    w = QArray(random_values(rng, (16, 1, 1, 16), "int8"), 2e-8)
    bias = np.full(16, 2**31 - 10**5, np.int32)  # some input could overflow, but not this one
    model = Model.start((1, 9, 9, 16), QParams(0.37)).then("conv2d", w, bias, to=QParams(0.61))
    model = model.then("add", 0, to=QParams(0.53))
    additions_launched(model, rng.integers(-40, 40, (2, 9, 9, 16), np.int8), "tflite-micro")
