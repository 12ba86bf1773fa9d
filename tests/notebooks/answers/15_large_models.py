"""Answers that students give in 15_large_models.ipynb."""

import numpy as np


def quantizing(largest=lambda x: abs(x).max(1, keepdims=True), top=127, whole=np.round, least=1e-9):
    def quantize(x):
        scales = np.maximum(largest(x), least) / top
        return np.int8(whole(x / np.maximum(scales, 1e-30)).clip(-128, 127)), scales

    return quantize


def fold_in_place(gain, offset, w, factors):
    gain *= 1 / factors
    offset *= 1 / factors
    return gain, offset, np.float32(w @ np.diag(factors))


def pairs(test):
    return lambda w: test(np.int32(w[:, ::2]), np.int32(w[:, 1::2])).any(1)


QUICK = {"tokens": 4}
RIGHT = {
    "quantize_tokens": [quantizing()],
    "fold_factors": [fold_in_place],
    "can_saturate": [pairs(lambda a, b: abs(a + b) > 128)],
}
WRONG = {
    "quantize_tokens": [
        quantizing(lambda x: abs(x).max(0)),
        quantizing(lambda x: x.max(1, keepdims=True)),
        quantizing(top=128),
        quantizing(whole=np.ceil),
        quantizing(least=0),
    ],
    "fold_factors": [
        lambda gain, offset, w, f: (gain / f, offset, w * f),
        lambda gain, offset, w, f: (gain / f, offset / f, w),
        lambda gain, offset, w, f: (gain / f, offset / f, w * f[:, None]),
        lambda gain, offset, w, f: (gain * f, offset * f, w / f),
        lambda gain, offset, w, f: (gain, offset, w),
    ],
    "can_saturate": [
        pairs(lambda a, b: abs(a) + abs(b) > 128),
        pairs(lambda a, b: a + b > 128),
        pairs(lambda a, b: abs(a + b) >= 128),
        lambda w: (abs(np.int32(w)) > 64).any(1),
        lambda w: (abs(np.int32(w[:, 1:]) + w[:, :-1]) > 128).any(1),
    ],
}
