"""What a rule says of a chip, in every layer with weights. Python's own integers are the judge."""

import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from support import random_values

from lowpcl import Model, Preset, QArray, QParams, Rule, reference

# With a window of one pixel, each of these multiplies rows by a matrix.
SHAPES = {
    "fully_connected": lambda w: w,
    "conv2d": lambda w: w[:, None, None],
    "transpose_conv2d": lambda w: w[:, None, None],
    "batch_matmul": lambda w: w.T,
    "depthwise_conv2d": lambda w: w.T[None, None],  # this one slides over the terms
}
each_layer = pytest.mark.parametrize("operator", SHAPES)
each_type = pytest.mark.parametrize("dtype", ["int8", "int16"])


def run(ops, operator, rule, x, w, bias, real):
    """Rows x [M, K] times w [N, K], scaled by `real` to the type of x."""
    operands = [QArray(SHAPES[operator](w), real), *([] if bias is None else [bias])]
    image = x[None, :, None]
    if operator == "depthwise_conv2d":
        image = x[None, :, :, None].repeat(len(w), 3)
    start = Model.start(image.shape, QParams(1, 0, x.dtype))
    model = start.then(operator, *operands, to=QParams(1, 0, x.dtype))
    return ops.run(model, image, like=Preset("chip", {operator: rule})).reshape(len(x), -1).tolist()


def operands(rng, operator, dtype):
    x, w = random_values(rng, (9, 24), dtype), random_values(rng, (5, 24), "int8")
    kind = "int64" if dtype == "int16" else "int32"
    return x, w, None if operator == "batch_matmul" else rng.integers(-999, 999, 5, kind)


def by_hand(x, w, bias, steps, limits=None):
    sums = x.astype(object) @ w.T.astype(object) + (0 if bias is None else bias.astype(object))
    low, high = limits or (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return [[min(max(steps(total), low), high) for total in row] for row in sums]


def held(total, bits, overflow):
    half = 2 ** (bits - 1)
    if overflow == "saturate":
        return min(max(total, -half), half - 1)
    return (total + half) % (2 * half) - half


def ties_up(value):
    return math.floor(value + Fraction(1, 2))


@each_layer
@each_type
@pytest.mark.parametrize("overflow", ["wrap", "saturate"])
def test_a_narrow_accumulator(ops, rng, operator, dtype, overflow):
    given, bits = operands(rng, operator, dtype), 16 if dtype == "int8" else 24
    y = run(ops, operator, Rule("single", accumulator=bits, overflow=overflow), *given, 2**-9)
    assert y == by_hand(*given, lambda total: ties_up(Fraction(held(total, bits, overflow), 512)))
    assert y != by_hand(*given, lambda total: ties_up(Fraction(total, 512)))


@each_layer
@each_type
def test_a_short_multiplier_and_a_clamp(ops, rng, operator, dtype):
    """In 5 bits, 0.0013 is 11 / 8192."""
    given, limits = operands(rng, operator, dtype), (-50, 60) if dtype == "int8" else (-9000, 9900)
    y = run(ops, operator, Rule("single", "5_bits", clamp=limits), *given, 0.0013)
    assert y == by_hand(*given, lambda total: ties_up(Fraction(total * 11, 8192)), limits)


@each_layer
@each_type
def test_a_function_as_rounding(ops, rng, operator, dtype):
    given = operands(rng, operator, dtype)
    y = run(ops, operator, Rule(lambda acc, real: np.ceil(acc * real)), *given, 2**-10)
    assert y == by_hand(*given, lambda total: math.ceil(Fraction(total, 1024)))


def past_int32(operator, dtype):
    """Sums on both sides of both ends of int32."""
    if dtype == "int16":
        x, w = np.full((2, 600), 32767, dtype), np.int8([[127] * 600, [-127] * 600, [9] * 600])
        x[1, 300:] = 0
        return x, w, None
    if operator == "batch_matmul":
        pytest.skip("it takes no bias, nor so many terms that 8 bits could leave int32")
    x, w = np.int8([[100, 100], [-100, -100]]), np.int8([[100, 100], [100, 100]])
    return x, w, np.int32([2**31 - 9, 9 - 2**31])


@each_layer
@each_type
@pytest.mark.parametrize(
    ("bits", "overflow"), [(30, "wrap"), (30, "saturate"), (32, "saturate"), (40, "wrap")]
)
def test_sums_that_leave_int32(ops, operator, dtype, bits, overflow):
    given = past_int32(operator, dtype)
    rule = Rule("single", "16_bits", accumulator=bits, overflow=overflow)
    expected = by_hand(*given, lambda total: ties_up(Fraction(held(total, bits, overflow), 2**25)))
    assert run(ops, operator, rule, *given, 2**-25) == expected


@each_layer
@each_type
def test_a_rounding_for_int32_refuses_wider_sums(ops, operator, dtype):
    with pytest.raises(OverflowError, match="the rounding 'double' takes only int32"):
        run(ops, operator, Rule("double", accumulator=40), *past_int32(operator, dtype), 2**-25)


@each_layer
def test_16x8_sums_wrap_in_the_32_bits_that_a_rule_has_by_default(operator):
    given = past_int32(operator, "int16")
    expected = by_hand(*given, lambda total: ties_up(Fraction(held(total, 32, "wrap"), 2**25)))
    assert run(reference, operator, Rule("single", "16_bits"), *given, 2**-25) == expected


def test_a_direct_call_holds_its_sums_whatever_its_own_overflow_says(ops):
    x, w, bias = past_int32("fully_connected", "int8")
    chip = Preset("chip", {"fully_connected": Rule("single", overflow="saturate")})
    for overflow in ("raise", "wrap"):
        y = ops.fully_connected(
            QArray(x), QArray(w), bias, to=QParams(2**25), like=chip, overflow=overflow
        )
        assert y.values.tolist() == [[64, -64], [64, -64]]


def test_a_rounding_with_no_one_multiplier_takes_no_short_one():
    chip, x = (
        Preset("chip", {"fully_connected": Rule("real_bias", "8_bits")}),
        QArray(np.int8([[1]])),
    )
    with pytest.raises(ValueError, match="leave the multiplier out"):
        reference.fully_connected(x, x, to=x.params, like=chip)


@pytest.mark.parametrize(
    ("operator", "x_shape", "w_shape"),
    [
        ("conv2d", (1, 256, 256, 8), (8, 5, 5, 8)),
        ("conv2d", (1, 1, 2**16, 8), (8, 1, 9, 8)),
        ("depthwise_conv2d", (1, 256, 256, 8), (1, 5, 5, 8)),
    ],
)
def test_the_reference_needs_little_memory(rng, operator, x_shape, w_shape):
    x, w = (QArray(rng.integers(-9, 9, shape, "int8")) for shape in (x_shape, w_shape))
    tracemalloc.start()
    y = getattr(reference, operator)(x, w, to=QParams(9), padding="same")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * sum(tensor.values.nbytes for tensor in (x, w, y))


@pytest.mark.parametrize("x_shape", [(70, 9, 9, 4), (2, 150, 60, 4), (1, 3, 12000, 4)])
def test_the_references_tiles_meet(rng, x_shape):
    """Each tap moves the padded image. The padding is deeper than the window."""
    x, w = rng.integers(-3, 4, x_shape, "int8"), rng.integers(-3, 4, (2, 3, 2, 4), "int8")
    options = {"stride": (1, 2), "dilation": (2, 1), "padding": ((7, 6), (3, 5))}
    y = reference.conv2d(QArray(x, 1, 1), QArray(w), to=QParams(1), **options).values
    padded = np.pad(x - 1, [(0, 0), *options["padding"], (0, 0)]).astype(int)
    taps = (
        padded[:, 2 * i :, j::2][:, : y.shape[1], : y.shape[2]] @ w[:, i, j].T
        for i, j in np.ndindex(3, 2)
    )
    np.testing.assert_array_equal(y, sum(taps).clip(-128, 127))
