"""Sliding windows over images, for convolution and pooling."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT32_MAX, Array

Pair: TypeAlias = tuple[int, int]
Padding: TypeAlias = str | int | tuple[Pair, Pair]


@dataclass(frozen=True)
class Window:
    """Every field is (along y, along x). `padding` is ((top, bottom), (left, right))."""

    image: Pair
    size: Pair
    stride: Pair
    dilation: Pair
    padding: tuple[Pair, Pair]
    out: Pair

    def starts(self, axis: int) -> Array:
        """Where each window begins along y (0) or x (1). Negative values lie in the padding."""
        return np.arange(self.out[axis]) * self.stride[axis] - self.padding[axis][0]


def as_pair(name: str, value: Any, low: int = 1) -> Pair:
    values = checks.as_integers(name, value, low, INT32_MAX)
    if values.shape not in ((), (2,)):
        raise ValueError(f"{name} is {value!r}; pass one integer, or two: (y, x)")
    y, x = np.broadcast_to(values, 2).tolist()
    return y, x


def as_padding(value: Any) -> tuple[Pair, Pair]:
    values = checks.as_integers("padding", value, 0, INT32_MAX)
    if values.shape not in ((), (2, 2)):
        raise ValueError(f"padding is {value!r}; pass an int or ((top, bottom), (left, right))")
    (top, bottom), (left, right) = np.broadcast_to(values, (2, 2)).tolist()
    return (top, bottom), (left, right)


def as_window_padding(value: Any) -> Padding:
    if not isinstance(value, str):
        return as_padding(value)
    checks.check_choice("padding", value, ("same", "valid"))
    return value


def check_window(image: Any, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> Window:
    stride, dilation = as_pair("stride", stride), as_pair("dilation", dilation)
    reach = [(s - 1) * d + 1 for s, d in zip(size, dilation, strict=True)]
    if isinstance(padding, str):
        checks.check_choice("padding", padding, ("same", "valid"))
        # "same" gives ceil(image / stride) outputs, and any odd pixel goes after the image.
        totals = [
            max((n - 1) // s * s + r - n, 0) if padding == "same" else 0
            for n, s, r in zip(image, stride, reach, strict=True)
        ]
        padding = [(total // 2, total - total // 2) for total in totals]
    padding = as_padding(padding)
    padded = [n + sum(ends) for n, ends in zip(image, padding, strict=True)]
    if not all(r <= n <= INT32_MAX for r, n in zip(reach, padded, strict=True)):
        raise ValueError(
            f"the window spans {reach[0]} x {reach[1]} and the padded image {padded[0]} x "
            f"{padded[1]}; make the window fit the image, and the image fit int32"
        )
    height, width = ((n - r) // s + 1 for n, r, s in zip(padded, reach, stride, strict=True))
    return Window(image, size, stride, dilation, padding, (height, width))


def patches(x: Array, window: Window, fill: int) -> Array:
    """[..., H, W, C] as [..., out y, out x, window y, window x, C], with `fill` as padding."""
    taps = []
    for axis, size in enumerate(window.image):
        at = window.starts(axis)[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        taps.append(np.where((at >= 0) & (at < size), at, size))  # all padding is one extra line
    extended = np.pad(x, [(0, 0)] * (x.ndim - 3) + [(0, 1), (0, 1), (0, 0)], constant_values=fill)
    return extended[..., taps[0][:, None, :, None], taps[1][None, :, None, :], :]
