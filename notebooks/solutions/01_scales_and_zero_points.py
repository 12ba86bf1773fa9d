"""Solutions to the exercises of 01_scales_and_zero_points.ipynb."""

import lowpcl


def choose_params(low, high):
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 255
    return scale, round(-low / scale)


def to_int8(q):
    values = (q.values.astype(int) - 128).astype("int8")
    return lowpcl.QArray(values, q.params.scale, q.params.zero_point - 128)
