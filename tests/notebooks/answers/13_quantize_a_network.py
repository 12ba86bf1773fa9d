"""Answers that students give in 13_quantize_a_network.ipynb."""

import numpy as np

from lowpcl import QArray, QParams, reference


def folding(
    spread=lambda variance: (variance + 1e-5) ** 0.5, bias=lambda n, f: n.shift - n.mean * f
):
    def fold(w, norm):
        factor = norm.gain / spread(norm.variance)
        return np.diag(factor) @ w, bias(norm, factor)

    return fold


def calibrating(steps=255, whole=round, zero=(0,)):
    def calibrate(values):
        low, high = min([*values.flat, *zero]), max([*values.flat, *zero])
        scale = (high - low) / steps
        return QParams(scale, int(np.clip(whole(-low / scale) - 128, -128, 127)))

    return calibrate


def scaled(scale, whole=np.round, axis=None):
    return lambda w: QArray(np.int8(whole(w.T / scale(w)).T.clip(-128, 127)), scale(w), axis=axis)


def layer(acc):
    return lambda x, z, w, bias, stage: reference.requantize(np.int32(acc(x, z, w, bias)), stage)


def row_scales(w):
    return np.maximum(abs(w).max(1), 1e-9) / 127


QUICK = {"calibration_images": 20}
RIGHT = {
    "fold": [folding(lambda variance: np.sqrt(np.float32(variance + 1e-5)))],
    "calibrate": [lambda values: reference.quantize(values).params],
    "quantize_weights": [lambda w: reference.quantize(w, symmetric=True)],
    "quantize_bias": [lambda b, sx, sw: np.int32(np.floor(b / sx / sw + 0.5))],
    "integer_layer": [layer(lambda x, z, w, b: (np.int64(x) * w).sum(-1) + b - z * w.sum(1))],
    "snr": [lambda x, y: 20 * np.log10(np.linalg.norm(x) / np.linalg.norm(x - y))],
    "weakest_layer": [lambda ratios: np.argmin(np.diff(ratios))],
    "repair": [lambda w: reference.quantize(w, symmetric=True, axis=0), scaled(row_scales, axis=0)],
}
WRONG = {
    "fold": [
        folding(lambda variance: variance + 1e-5),
        folding(lambda variance: variance**0.5 + 1e-5),
        folding(bias=lambda norm, factor: norm.shift - norm.mean),
        folding(bias=lambda norm, factor: norm.shift + norm.mean * factor),
    ],
    "calibrate": [
        calibrating(steps=256),
        calibrating(whole=np.ceil),
        calibrating(whole=int),
        calibrating(zero=()),
        lambda values: QParams(6 / 255, -128),
    ],
    "quantize_weights": [
        scaled(lambda w: abs(w).max() / 128),
        scaled(lambda w: w.max() / 127),
        scaled(lambda w: abs(w).max() / 127, np.trunc),
        reference.quantize,
    ],
    "quantize_bias": [
        lambda b, sx, sw: np.int32(b / (sx * sw)),
        lambda b, sx, sw: np.int32(np.rint(b / sw)),
        lambda b, sx, sw: np.int32(np.rint(b / sx * sw)),
        lambda b, sx, sw: np.rint(b / (sx * sw)),
    ],
    "integer_layer": [
        layer(lambda x, z, w, b: (np.int32(x - z) * w).sum(-1) + b),
        layer(lambda x, z, w, b: (np.int32(x) * w).sum(-1) + b),
        layer(lambda x, z, w, b: ((np.float32(x) - z) * w).sum(-1) + b),
        layer(lambda x, z, w, b: ((np.int32(x) - z) * w).sum(-1)),
        layer(lambda x, z, w, b: (np.int32(x[..., 0, :]) - z) @ w.T + b),
    ],
    "snr": [
        lambda x, y: 20 * np.log10(np.sum(x**2) / np.sum((x - y) ** 2)),
        lambda x, y: 10 * np.log(np.sum(x**2) / np.sum((x - y) ** 2)),
        lambda x, y: 10 * np.log10(np.sum(y**2) / np.sum((x - y) ** 2)),
        lambda x, y: 10 * np.log10(np.var(x) / np.var(x - y)),
    ],
    "weakest_layer": [
        lambda ratios: np.argmin(ratios[1:]),
        lambda ratios: np.argmin(np.diff(ratios)) + 1,
        lambda ratios: np.argmax(abs(np.diff(ratios))),
        lambda ratios: 1,
    ],
    "repair": [
        lambda w: reference.quantize(w, symmetric=True),
        lambda w: reference.quantize(w, symmetric=True, axis=1),
        lambda w: reference.quantize(w, axis=0),
        scaled(row_scales, np.floor, axis=0),
    ],
}
