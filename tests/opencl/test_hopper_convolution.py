"""Hopper's convolution gives the reference's bytes, and touches nothing outside its tensors."""

import numpy as np
import pytest
from support import (
    TYPE_PAIRS,
    assert_same,
    current_target,
    kernels_in,
    random_stage,
    random_values,
)

import lowpcl
from lowpcl.core.products import Epilogue
from lowpcl.core.stages import ROUNDINGS
from lowpcl.opencl.products.gpu import Wgmma
from lowpcl.opencl.products.weights import Weights
from lowpcl.opencl.runtime.calls import Call
from lowpcl.tools.networks.launchers import gathering
from lowpcl.tools.networks.launchers.tuned_convolutions import CONVOLVERS
from lowpcl.tools.networks.launchers.windows import Convolution
from lowpcl.tools.networks.operators.windows import check_window

# The image, channels out, and the window's size, stride, padding and dilation.
CASES = [
    ((1, 1, 1, 16), 1, (1, 1), 1, 0, 1),
    ((1, 1, 1, 1), 65, (3, 3), 1, 1, 1),
    ((1, 16, 16, 128), 64, (1, 1), 1, 0, 1),  # whole tiles
    ((2, 16, 16, 64), 128, (3, 3), 1, 1, 1),
    ((1, 15, 17, 48), 63, (3, 2), (1, 2), "same", (2, 1)),
    ((257, 1, 1, 144), 129, (1, 1), 1, 0, 1),
    ((3, 9, 11, 32), 321, (1, 1), 2, 0, 1),
    ((2, 18, 19, 16), 17, (16, 16), 3, ((20, 1), (0, 17)), 1),  # some windows are all padding
    ((2, 23, 20, 3), 64, (7, 7), 2, 3, 1),
    ((2, 13, 14, 5), 80, (3, 4), (2, 3), "same", 1),
    ((2, 13, 14, 24), 15, (3, 2), (2, 3), ((1, 2), (3, 0)), (2, 1)),
    ((40, 33, 33, 16), 48, (3, 3), 1, 1, 1),  # several tiles to a group
    ((9, 33, 33, 16), 520, (3, 3), 1, 1, 1),
]


@pytest.fixture
def hopper():
    if not Wgmma().runs_on(current_target().features):
        pytest.skip("the device cannot run this strategy")


def sums_of(x, w, window, zero_point):
    """One tap at a time, on a padded copy."""
    padded = np.pad(x.astype(float) - zero_point, [(0, 0), *window.padding, (0, 0)])
    (sy, sx), (dy, dx), (height, width) = window.stride, window.dilation, window.out
    return sum(
        padded[:, ky * dy :: sy, kx * dx :: sx][:, :height, :width] @ w[:, ky, kx].T.astype(float)
        for ky, kx in np.ndindex(window.size)
    ).astype(np.int64)


def random_case(rng, case, types):
    shape, n, size, *options = case
    x, w = random_values(rng, shape, types[0]), random_values(rng, (n, *size, shape[3]), types[1])
    return x, w, check_window(shape[1:3], size, *options), int(random_values(rng, 1, types[0])[0])


def check_among_noise(rng, x, w, window, zero_point, bias, stage, margin):
    """The image and the result are views into noise, which must neither change nor matter."""
    sums = (sums_of(x, w, window, zero_point) + bias).astype(np.int32)
    expected = lowpcl.reference.requantize(sums, stage)

    def among_noise(values, gaps):
        batch, height, width, depth = values.shape
        shape = (batch + 2, height + 2 * gaps, width + 2 * gaps, depth + -depth % 16 + 2 * margin)
        starts = (1, gaps, gaps, margin)
        where = tuple(slice(s, s + size) for s, size in zip(starts, values.shape, strict=True))
        noise = random_values(rng, shape, values.dtype)
        wanted = noise.copy()
        wanted[where] = values
        return lowpcl.to_device(wanted if gaps else noise), where, wanted

    tensors = among_noise(expected, 0), among_noise(x, 1)
    with Call(tensors[0][0]) as call:
        views = [call.read("x", whole[where]) for whole, where, _ in tensors]
        weights = Weights(call, w.reshape(len(w), -1).T)
        epilogue = Epilogue(w[0].size, zero_point, 0, bias, stage)
        conv = Convolution(*views, window, weights, epilogue, False)
        assert CONVOLVERS["wgmma"](call, conv, None)
    for whole, _, wanted in tensors:
        assert_same(whole.get(), wanted)


@pytest.mark.parametrize("types", TYPE_PAIRS, ids="-".join)
def test_every_leftover_among_guard_bytes(hopper, rng, types):
    for case in CASES:
        x, w, window, zero_point = random_case(rng, case, types)
        sums = sums_of(x, w, window, zero_point).reshape(-1, len(w))
        bias = (rng.integers(-999, 999, len(w)) - sums.mean(0)).astype(np.int32)
        stage = random_stage(rng, "double", len(w), types[0], typical=(sums + bias).std() + 1)
        for margin in (16, 3):  # 16 keeps pixels aligned
            check_among_noise(rng, x, w, window, zero_point, bias, stage, margin)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_every_rounding_on_ties_and_extremes(hopper, rng, rounding):
    """Small sums under powers of two give ties. Some channels have any bias and any shift."""
    n, kind = 256, ROUNDINGS[rounding]
    x, w = rng.integers(-9, 9, (1, 16, 16, 16), "int8"), rng.integers(-3, 4, (n, 1, 1, 16), "int8")
    wild = rng.random(n) < 0.4
    bias = np.where(wild, rng.integers(-(2**31) + 999, 2**31 - 999, n) >> rng.integers(0, 4, n), 0)
    shift = np.where(wild, rng.integers(20, 32, n), rng.integers(-2, 6, n))
    multiplier = np.where(rng.random(n) < 0.5, 2**30, rng.integers(0, 2**31, n))
    if kind is lowpcl.FloatScale:
        stage = kind(multiplier * 2.0 ** (-31 - shift), 3, rounding=rounding)
    elif kind is lowpcl.FixedPoint:
        stage = kind(multiplier, shift, 3, rounding=rounding)
    else:
        stage = kind(multiplier >> 29, abs(shift), 3, rounding=rounding)
    window = check_window((16, 16), (1, 1), 1, 0)
    check_among_noise(rng, x, w, window, 1, bias.astype(np.int32), stage, 16)


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -128), ("int8", 3), ("uint8", 255)])
def test_ties_of_the_short_form_at_every_shift(hopper, rng, dtype, zero_point):
    """A warp takes that form only if all its 16 channels can. Each bias is at a tie."""
    shift = np.arange(1, 25).repeat(16)
    x = rng.integers(-2, 3, (1, 16, 16, 16), "int8")
    w = np.eye(16, dtype="int8")[np.arange(len(shift)) % 16, None, None]
    reach = np.minimum(255, 2 ** (28 - shift))
    bias = ((2 * rng.integers(-reach, reach) + 1) << shift).astype(np.int32)
    stage = lowpcl.FixedPoint(np.full_like(shift, 2**30), shift, zero_point, dtype)
    check_among_noise(rng, x, w, check_window((16, 16), (1, 1), 1, 0), 0, bias, stage, 16)


@pytest.mark.parametrize(("size", "w_zero_point"), [(3, 0), (17, 0), (3, 5)])
def test_conv2d_takes_it_where_it_can(hopper, rng, size, w_zero_point):
    x = lowpcl.QArray(random_values(rng, (2, 9, 9, 3), "uint8"), 0.1, 120)
    w = lowpcl.QArray(random_values(rng, (20, size, size, 3), "uint8"), 0.1, w_zero_point)
    options = {"to": lowpcl.QParams(20, 128, "uint8"), "padding": "same", "like": "onnxruntime"}
    with lowpcl.launches() as record:
        assert_same(lowpcl.conv2d(x, w, **options), lowpcl.reference.conv2d(x, w, **options))
    assert ("conv_wgmma" in kernels_in(record)) == ((size, w_zero_point) == (3, 0))


def test_folding_keeps_the_sums(rng):
    """On any device."""
    for case in CASES[:-2]:
        x, w, window, zero_point = random_case(rng, case, TYPE_PAIRS[1])
        x_blocks, w_blocks, folded_window = gathering.folded_windows(window)
        with Call(x) as call:
            folded = [
                call.download(gathering.fold(call, call.read("x", values), blocks, fill))
                for values, blocks, fill in ((x, x_blocks, zero_point), (w, w_blocks, 0))
            ]
        assert folded[0].shape[3] % 16 == 0
        assert_same(sums_of(*folded, folded_window, zero_point), sums_of(x, w, window, zero_point))
