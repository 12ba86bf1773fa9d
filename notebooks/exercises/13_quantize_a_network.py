"""The checks of the steps in 13_quantize_a_network.ipynb."""

import numpy as np

from lowpcl import QArray, QParams, output_stage, reference
from lowpcl.notebooks.float_network import EPSILON, Norm
from lowpcl.tools.course.exercises import exercise, require, require_equal


def require_weights(got, w, axis):
    """Symmetric int8 weights, whose largest is 127 in the whole matrix, or with axis 0 in a row."""
    require(isinstance(got, QArray), "the result must be a QArray")
    require(got.dtype == np.int8 and got.shape == w.shape, "the values must be int8, in w's shape")
    require(got.params.axis == axis, f"the axis of the scales is {got.params.axis}")
    require(not np.any(got.params.zero_point), "the zero point must be 0")
    scale = np.reshape(got.params.scale, (-1, 1)).astype(float)
    largest = abs(w).max(None if axis is None else 1, keepdims=True)
    fits = np.isclose(127 * scale, largest, rtol=1e-5, atol=0) | (largest == 0)
    require(fits.all(), "the largest weight should be stored as 127 or -127")
    steps = abs(got.values - w / scale).max()
    require(steps <= 0.5001, f"a weight is {steps:.2f} steps off, and half a step is the most")


@exercise(hint="Write the normalised sum out. What multiplies the sum, and what is left over?")
def fold(yours):
    rng = np.random.default_rng(0)
    for channels, k in (2, 3), (3, 3), (1, 1), (5, 9):
        w, x = rng.normal(size=(channels, k)).round(1), rng.normal(size=(20, k))
        mean, gain, shift = rng.normal(size=(3, channels)).round(1)
        variance = rng.uniform(0.1, 4, channels).round(1) * (np.arange(channels) != 2)
        folded, bias = yours(w, Norm(mean, variance, gain, shift))
        require(np.shape(folded) == w.shape, f"your weights have shape {np.shape(folded)}")
        require(np.shape(bias) == mean.shape, f"your bias has shape {np.shape(bias)}")
        exact = (x @ w.T - mean) / np.sqrt(variance + EPSILON) * gain + shift
        same = np.allclose(x @ np.transpose(folded) + bias, exact, rtol=1e-4, atol=1e-4)
        require(same, "your weights and bias do not give the normalised sums")


@exercise(hint="There are 255 steps from the lowest value to the highest, and 0 must be on one.")
def calibrate(yours):
    rng = np.random.default_rng(0)
    ranges = [(0, 6), (-1, 3), (2, 5), (-7, -1), *np.sort(rng.normal(0, 9, (20, 2))).round(2)]
    for low, high in ranges:
        params = yours(np.array([[high, (low + high) / 2], [low, low]], float))
        require(isinstance(params, QParams), "the result must be a QParams")
        require(params.dtype == np.int8, f"its dtype is {params.dtype}, and not int8")
        low, high = min(low, 0), max(high, 0)
        step = (high - low) / 255
        require(
            np.isclose(params.scale, step, 1e-5, 0),
            f"a scale of {params.scale:.6g} does not span the range",
        )
        off = abs(-128 - params.zero_point - low / step)
        require(off <= 0.5001, f"-128 stands for a value {off:.2f} steps from the range's low end")


@exercise(hint="The largest magnitude may belong to a negative weight. astype does not round.")
def quantize_weights(yours):
    rng = np.random.default_rng(0)
    for w in (
        np.array([[0.3, -1.27], [0.016, -0.016]]),
        *rng.normal(size=(4, 5, 9)),
        np.ones((1, 1)),
    ):
        require_weights(yours(w), w, None)


@exercise(hint="The bias is added to the accumulator. How large is one step of that?")
def quantize_bias(yours):
    rng = np.random.default_rng(0)
    for w_scale in 0.25, 0.003, rng.uniform(1e-4, 1e-2, 6):
        bias, x_scale = rng.normal(0, 3, 6).round(2), round(rng.uniform(0.004, 0.05), 3)
        got = np.asarray(yours(bias, x_scale, w_scale))
        require(got.dtype == np.int32, f"your bias is {got.dtype}, and not int32")
        require(got.shape == bias.shape, f"your bias has shape {got.shape}")
        exact = bias / (x_scale * w_scale)
        steps = abs(got - exact)
        require((steps <= 0.5 + 2e-7 * abs(exact)).all(), f"a bias is {steps.max():.2f} steps off")


@exercise(hint="numpy does int8 arithmetic in int8, and wraps around. Which type holds it all?")
def integer_layer(yours):
    rng = np.random.default_rng(0)
    for shape, zero_point in ((1, 1, 2), 3), ((4, 1, 300), -128), ((2, 3, 3, 1, 9), 127):
        patches = rng.integers(-128, 128, shape, np.int8)
        w = rng.integers(-127, 128, (3, shape[-1]), np.int8)
        bias, to = rng.integers(-9000, 9000, 3, np.int32), QParams(shape[-1] ** 0.5, -5)
        stage = output_stage(0.1, rng.uniform(0.02, 0.06, 3), to)
        x = QArray(patches[..., 0, :], zero_point=zero_point)
        got = yours(patches, zero_point, w, bias, stage)
        require_equal(got, reference.matmul(x, w.T, bias=bias, stage=stage))
        require(got.dtype == np.int8, f"your result is {got.dtype}, and not int8")
    # A long sum that the bias cancels shows each bit that float32 has lost.
    patches = rng.integers(120, 128, (8, 1, 2001), np.int8)
    long_w = rng.integers(120, 128, (1, 2001), np.int8)
    for patch in patches:
        left_over = int(rng.choice([-21, 5, 13]))
        cancelling = np.int32(left_over - (np.int64(patch) + 128) @ long_w[0])
        quarter = output_stage(0.5, 0.5, QParams(1.0))
        right = reference.requantize([[left_over]], quarter)
        require_equal(yours(patch[None], -128, long_w, cancelling, quarter), right)
    # In a depthwise layer, each channel has inputs of its own.
    patches = rng.integers(-128, 128, (5, 3, 9), np.int8)
    sums = [reference.gemv(QArray(patches[:, c], zero_point=7), w[c]) for c in range(3)]
    expected = reference.requantize(np.stack(sums, 1), stage, bias=bias)
    require_equal(yours(patches, 7, w, bias, stage), expected)


@exercise(hint="An error a tenth as large as the signal has a hundredth of its power: 20 dB.")
def snr(yours):
    rng = np.random.default_rng(0)
    for shape, decibels in ((3,), 20), ((2, 4), 6), ((2, 3, 4), 47.5), ((5,), -3):
        exact, noise = rng.normal(2, 1, (2, *shape))
        noise *= np.linalg.norm(exact) / np.linalg.norm(noise) / 10 ** (decibels / 20)
        require_equal(yours(exact, exact + noise), decibels, rtol=1e-4)


@exercise(hint="A layer inherits the noise of those before it. Compare its output with its input.")
def weakest_layer(yours):
    rng = np.random.default_rng(0)
    for count, layer in (4, 2), (3, 0), (5, 4), (1, 0), (6, 1), (4, 0):
        losses = rng.integers(-3, 4, count) if count == 6 else rng.integers(1, 4, count)
        losses[layer] = 12
        require_equal(yours((50.0 - np.cumsum([0, *losses])).tolist()), layer)
    require_equal(yours([30.0, 20.0, 35.0, 34.0]), 0)  # a gain is no loss


@exercise(hint="Each row is a channel. A row of zeros needs a scale too, and any above 0 will do.")
def repair(yours):
    rng = np.random.default_rng(0)
    for sizes, k in ([100, 0.5], 3), ([1, 30, 0.01], 3), ([2, 0, 5], 9):
        w = rng.normal(size=(len(sizes), k)) * np.c_[sizes]
        require_weights(yours(w), w, 0)
