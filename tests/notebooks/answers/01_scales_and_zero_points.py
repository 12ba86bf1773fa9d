"""Answers that students give in 01_scales_and_zero_points.ipynb."""

import math

import numpy as np

from lowpcl import QArray, QParams, reference


def rounding_by(rounding):
    def choose(low, high):
        scale = (max(high, 0) - min(low, 0)) / 255
        return scale, rounding(-min(low, 0) / scale)

    return choose


def by_the_library(low, high):
    params = reference.quantize([low, high], dtype="uint8").params
    return params.scale, params.zero_point


def flipped(q):
    return (q.values ^ 128).view(np.int8)


SWEEP = [{"ranges_tried": 10}]
RIGHT = {
    "choose_params": [by_the_library, rounding_by(lambda x: int(x + 0.5))],
    "to_int8": [lambda q: QArray(flipped(q), q.params.scale, q.params.zero_point - 128)],
}
WRONG = {
    "choose_params": [
        rounding_by(math.ceil),
        rounding_by(int),
        rounding_by(float),
        lambda low, high: ((high - low) / 255, round(-low / (high - low) * 255)),
        lambda low, high: (0.02, 50),
    ],
    "to_int8": [
        flipped,
        lambda q: q,
        lambda q: QArray(flipped(q), 0.02, -78),
        lambda q: QArray(flipped(q), q.params.scale, -78),
        lambda q: QArray(q.values.astype(np.int8), q.params.scale, q.params.zero_point - 128),
        lambda q: reference.quantize(reference.dequantize(q), QParams(0.02, -78)),
    ],
}
