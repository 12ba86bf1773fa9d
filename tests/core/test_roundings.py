"""Each rounding against exact fractions, and the kernels against the reference."""

import math
from fractions import Fraction

import numpy as np
import pytest
from support import assert_same

import lowpcl
from lowpcl import FixedPoint, FloatScale, Preset, QParams, Rule, output_stage, reference
from lowpcl.core.scaling import REAL_ROUNDINGS

HALF = Fraction(1, 2)
WAYS = {
    "even": round,
    "away": lambda x: int(math.copysign(math.floor(abs(x) + HALF), x)),
    "up": lambda x: math.floor(x + HALF),
    "down": lambda x: math.ceil(x - HALF),
    "zero": lambda x: int(math.copysign(math.ceil(abs(x) - HALF), x)),
    "cut_down": math.floor,
    "cut_to_zero": math.trunc,
}
USUAL_WAYS = {"double": "away", "single": "up", "float32": "even", "float64": "away", "acl": "away"}


def stage_of(real, rounding, **options):
    chip = Preset("chip", {"fully_connected": Rule(rounding, **options)})
    return output_stage(1.0, real, QParams(1.0, 3), like=chip)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("product", USUAL_WAYS)
def test_each_last_way_against_fractions(product, way):
    acc = np.arange(-40, 41, dtype=np.int32)
    name = product if way == USUAL_WAYS[product] else f"{product}_{way}"
    steps = [Fraction(int(a), 8) for a in acc]
    if product == "double":  # the high multiply by a half comes first
        steps = [Fraction(WAYS["up"](Fraction(int(a), 2)), 4) for a in acc]
    expected = [WAYS[way](x + 3) if product == "acl" else WAYS[way](x) + 3 for x in steps]
    assert reference.requantize(acc, stage_of(0.125, name)).tolist() == expected


@pytest.mark.parametrize(
    ("rounding", "real", "acc", "expected"),
    [
        ("double_floor", 0.25, [5, 3, -5], [1, 1, -2]),  # 2, 1 and -3 before the last shift
        ("double_up_late", 1.5, [1, 3, -3], [2, 4, -4]),  # 0.75, 2.25, -2.25 are rounded first
        ("shift_first", 0.375, [1, 3, -1], [1, 2, 0]),  # 1, 2 and 0, then times 0.75
    ],
)
def test_the_rare_roundings_by_hand(rounding, real, acc, expected):
    y = reference.requantize(np.int32(acc), stage_of(real, rounding))
    assert (y - 3).tolist() == expected


def test_a_narrow_accumulator_multiplier_and_clamp_by_hand():
    acc = np.int32([127, 128, 200, -129])
    for overflow, held in [("wrap", [127, -128, -56, 127]), ("saturate", [127, 127, 127, -128])]:
        stage = FloatScale(1.0, accumulator=8, overflow=overflow, dtype="int16")
        assert reference.requantize(acc, stage).tolist() == held
    # 0.7 is 5.6 / 8, and 4 bits with a sign hold 6.
    assert stage_of(0.7, "single", multiplier="4_bits").multiplier == 6 * 2**28
    stage = stage_of(1.0, "single", clamp=(-127, 127))
    assert reference.requantize(acc, stage).tolist() == [127, 127, 127, -126]
    assert reference.requantize(np.int32([-500]), stage).tolist() == [-127]


def test_a_function_must_give_whole_steps():
    acc = np.int32([5, -5])
    floor = stage_of(0.5, lambda acc, real: np.floor(acc * real))
    assert reference.requantize(acc, floor).tolist() == [5, 0]
    with pytest.raises(ValueError, match="return whole numbers"):
        reference.requantize(acc, stage_of(0.5, np.multiply))
    with pytest.raises(ValueError, match="runs in numpy"):
        lowpcl.requantize(acc, floor)


def assert_the_kernel_agrees(rng, rounding, **held):
    reals = np.float32([0.125, 0.375, 1.5, 2**-20, *2 ** rng.uniform(-14, 3, 13)])
    acc = np.concatenate([rng.integers(-(2**bits), 2**bits, (99, 17)) for bits in (5, 17, 31)])
    usual = stage_of(reals, rounding)
    if isinstance(usual, FixedPoint):
        stage = FixedPoint(usual.multiplier, usual.shift, 3, "int32", rounding=rounding, **held)
    else:
        stage = FloatScale(usual.multiplier, 3, "int32", rounding=rounding, **held)
    acc = acc.astype(np.int32)
    assert_same(lowpcl.requantize(acc, stage), reference.requantize(acc, stage))


@pytest.mark.parametrize(
    ("rounding", "overflow"), [("single_even", "wrap"), ("acl_up", "saturate")]
)
def test_a_chips_stage_on_the_device(rng, rounding, overflow):
    assert_the_kernel_agrees(rng, rounding, accumulator=18, overflow=overflow)


@pytest.mark.sweep
@pytest.mark.parametrize("rounding", REAL_ROUNDINGS)
def test_every_rounding_on_the_device(rng, rounding):
    assert_the_kernel_agrees(rng, rounding)
