"""What the x86 kernels have of their own: convolutions, and a short way through the stages."""

import children
import numpy as np
import pytest
from support import assert_matches_reference, current_target, random_operand

import lowpcl
from lowpcl import FixedPoint, FloatScale, QArray, QParams


@pytest.fixture(params=["avx2", "avx512", "vnni"])
def isa(request):
    if request.param not in current_target().features.x86:
        pytest.skip("the device cannot run this strategy")
    return request.param


def test_convolutions_between_inaccessible_pages(isa):
    children.run(f"from opencl.cases_x86 import *; run_between_dead_pages({isa!r})")


@pytest.mark.parametrize("rounding", ["double", "double_up", "single", "float32"])
def test_ties_and_extremes_of_the_short_way(isa, rounding, rng):
    """Each sum is its column's bias plus -128 to 127. Few-bit multipliers make many ties."""
    shifts = np.tile(np.arange(1, 32), 8)
    multipliers = rng.choice([2**30, 3 * 2**29, 2**31 - 1, 1518500250, 0], shifts.size)
    shifts[multipliers == 0] = 0
    bias = rng.integers(-140, 140, shifts.size) * 2.0**shifts + 2.0**shifts / 2
    bias = np.clip(bias, 128 - 2**31, 2**31 - 128).astype(np.int32)
    a, b = np.arange(-128, 128, dtype=np.int8)[:, None], np.ones((1, shifts.size), np.int8)
    for low in (None, 5):
        stage = FloatScale(multipliers * 2.0 ** (-31 - shifts), 5, min=low, max=120)
        if rounding != "float32":
            stage = FixedPoint(multipliers, shifts, 5, min=low, max=120, rounding=rounding)
        assert_matches_reference("matmul", a, b, bias=bias, stage=stage, strategy=isa)


def test_a_window_too_large_for_the_stage_takes_patches(rng):
    x, w = random_operand(rng, (1, 70, 70, 256), "int8"), QArray(np.ones((2, 2, 2, 256), np.int8))
    with lowpcl.launches() as record:
        assert_matches_reference("conv2d", x, w, to=QParams(300.0), dilation=68)
    assert "patches" in [launch.kernel for launch in record]
