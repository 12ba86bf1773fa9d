"""Solutions to the steps of 13_quantize_a_network.ipynb."""

import numpy as np

from lowpcl import QArray, QParams, reference


def fold(w, norm):
    factor = norm.gain / np.sqrt(norm.variance + 1e-5)
    return w * factor[:, None], norm.shift - norm.mean * factor


def calibrate(values):
    low, high = min(values.min(), 0), max(values.max(), 0)
    scale = (high - low) / 255
    return QParams(scale, round(-128 - low / scale))


def quantize_weights(w):
    scale = np.abs(w).max() / 127
    return QArray(np.rint(w / scale).astype(np.int8), scale)


def quantize_bias(bias, x_scale, w_scale):
    return np.rint(bias / (x_scale * w_scale)).astype(np.int32)


def integer_layer(patches, zero_point, w, bias, stage):
    terms = (patches.astype(np.int32) - zero_point) * w
    return reference.requantize(terms.sum(axis=-1, dtype=np.int32) + bias, stage)


def snr(exact, rough):
    return 10 * np.log10(np.sum(exact**2) / np.sum((rough - exact) ** 2))


def weakest_layer(ratios):
    losses = [ratios[i] - ratios[i + 1] for i in range(len(ratios) - 1)]
    return losses.index(max(losses))


def repair(w):
    largest = np.abs(w).max(axis=1)
    scales = np.where(largest > 0, largest / 127, 1)
    return QArray(np.rint(w / scales[:, None]).astype(np.int8), scales, axis=0)
