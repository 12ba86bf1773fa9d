"""The checks of the exercises in 01_scales_and_zero_points.ipynb."""

import numpy as np

from lowpcl import QArray
from lowpcl.tools.course.exercises import exercise, require, require_equal


@exercise(hint="Redo the two steps by hand at the top. What if all the values are above zero?")
def choose_params(yours):
    ranges = [(0.0, 127.5), (-10.0, 53.75), (-1.0, 3.0), (-3.0, 1.0), (100.0, 255.0), (-9.0, -2.0)]
    ranges += np.sort(np.random.default_rng(0).normal(0, 10, (40, 2)).round(3)).tolist()
    for low, high in ranges:
        scale, zero_point = yours(low, high)
        step = (max(high, 0) - min(low, 0)) / 255
        require(
            np.isclose(scale, step, 1e-5, 0),
            f"your scale is {scale:g}, but 255 steps of {step:g} just cover the values and 0",
        )
        require(zero_point == int(zero_point), f"your zero point, {zero_point:g}, is no integer")
        exact = -min(low, 0) / step
        require(
            abs(zero_point - exact) <= 0.501,
            f"your zero point is {zero_point:g}, but real 0 lies {exact:.2f} steps above stored 0",
        )


@exercise(hint="The formula holds only q - zero point. Which change to both leaves that alone?")
def to_int8(yours):
    rng = np.random.default_rng(0)
    for zero_point in (50, 0, 255, 128, *rng.integers(0, 256, 8).tolist()):
        values = np.uint8([0, 255, zero_point, *rng.integers(0, 256, 5)])
        q = QArray(values, round(rng.uniform(0.001, 3), 3), zero_point)
        got = yours(q)
        require(isinstance(got, QArray), f"you gave a {type(got).__name__}, and not a QArray")
        require(got.values.dtype == np.int8, f"your values are {got.values.dtype}, and not int8")
        require(got.params.scale == q.params.scale, f"your scale is {got.params.scale:g}")
        steps = got.values.astype(int) - got.params.zero_point
        require_equal(steps * float(q.params.scale), (values - float(zero_point)) * q.params.scale)
