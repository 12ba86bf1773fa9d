"""The float classifier of 13_quantize_a_network.ipynb, and stand-ins for the reader's steps.

scripts/make_float_network.py trains it.
"""

from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

from lowpcl import QArray, QParams, reference
from lowpcl.core.checks import Array
from lowpcl.tools.course.exercises import Steps

EPSILON = 1e-5


class Norm(NamedTuple):
    """Batch normalisation, with one number of each kind for each channel."""

    mean: Array
    variance: Array
    gain: Array
    shift: Array


@dataclass(frozen=True)
class Layer:
    """`w` has a row for each output channel. A convolution has a `norm`, and then ReLU6."""

    operator: str
    w: Array
    norm: Norm | None = None
    bias: Array | None = None
    window: int = 1
    stride: int = 1

    @property
    def options(self) -> dict[str, Any]:
        """What `Model.then` needs to know."""
        if self.operator == "fully_connected":
            return {}
        return {"stride": self.stride, "padding": "same", "activation": "relu6"}

    def patches(self, x: Array, fill: int = 0) -> Array:
        """The inputs that each output sees, along the last axis. `fill` lies beyond the edges."""
        if self.operator == "fully_connected":
            return x.reshape(len(x), 1, -1)
        extra = self.window - self.stride
        edges = extra // 2, extra - extra // 2
        x = np.pad(x, ((0, 0), edges, edges, (0, 0)), constant_values=fill)
        windows = sliding_window_view(x, (self.window, self.window), (1, 2))
        windows = windows[:, :: self.stride, :: self.stride]
        if self.operator == "depthwise_conv2d":
            return windows.reshape(*windows.shape[:4], -1)
        return np.moveaxis(windows, 3, -1).reshape(*windows.shape[:3], 1, -1)

    def arranged(self, w: QArray) -> QArray:
        """Quantized weights, with a row for each channel, in the layout of a .tflite file."""
        if self.operator == "fully_connected":
            return w
        values, axis = w.values.reshape(len(self.w), self.window, self.window, -1), w.params.axis
        if self.operator == "depthwise_conv2d":
            values, axis = values.swapaxes(0, 3), None if axis is None else 3
        return QArray(values, w.params.scale, axis=axis)


def layers() -> list[Layer]:
    with (resources.files(__package__) / "float_network.npz").open("rb") as file:
        stored = {name: x.astype(np.float64) for name, x in np.load(file).items()}
    norms = [Norm(*(stored[f"{i}.{name}"] for name in Norm._fields)) for i in range(3)]
    return [
        Layer("conv2d", stored["0.w"], norms[0], window=3),
        Layer("depthwise_conv2d", stored["1.w"], norms[1], window=3, stride=2),
        Layer("conv2d", stored["2.w"], norms[2]),
        Layer("fully_connected", stored["3.w"], bias=stored["3.bias"]),
    ]


def digits() -> tuple[Array, Array, Array]:
    """Training images, test images and the test images' labels. Pixels go from 0 to 1."""
    data = load_digits()
    images, held_out = data.images[..., None] / 16, np.arange(len(data.target)) % 5 == 0
    return images[~held_out], images[held_out], data.target[held_out]


def _fold(w: Array, norm: Norm) -> tuple[Array, Array]:
    factor = norm.gain / np.sqrt(norm.variance + EPSILON)
    return w * factor[:, None], norm.shift - norm.mean * factor


def _calibrate(values: Array) -> QParams:
    return reference.quantize(values).params


def _integer_layer(patches: Array, zero_point: int, w: Array, bias: Array, stage: Any) -> Array:
    acc = np.einsum("...k,...k", patches.astype(np.int32) - zero_point, w.astype(np.int32))
    return reference.requantize(acc, stage, bias=bias)


def stand_ins() -> Steps:
    """A function for each step, which serves until the reader's own is right."""
    return Steps(
        fold=_fold,
        calibrate=_calibrate,
        quantize_weights=lambda w: reference.quantize(w, symmetric=True),
        quantize_bias=lambda bias, x_scale, w_scale: np.int32(np.rint(bias / x_scale / w_scale)),
        integer_layer=_integer_layer,
        snr=lambda exact, rough: 10 * np.log10(np.sum(exact**2) / np.sum((exact - rough) ** 2)),
        weakest_layer=lambda ratios: int(np.diff(ratios).argmin()),
        repair=lambda w: reference.quantize(w, symmetric=True, axis=0),
    )
