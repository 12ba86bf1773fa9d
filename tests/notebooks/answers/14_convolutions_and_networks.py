"""Answers that students give in 14_convolutions_and_networks.ipynb."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def gathering(
    across=lambda shape, size, stride: len(range(size - 1, shape[1], stride)), order="C", moves=True
):
    def gather(image, size, stride, row, column):
        corner = np.array(divmod(row, across(image.shape, size, stride))) * (stride if moves else 1)
        *inside, channel = np.unravel_index(column, (size, size, image.shape[2]), order)
        return image[(*(corner + inside), channel)]

    return gather


def copying(image, size, stride, row, column):
    windows = sliding_window_view(image[None], (size, size), axis=(1, 2))[:, ::stride, ::stride]
    return np.moveaxis(windows, 3, -1).reshape(-1, size * size * image.shape[-1])[row, column]


def copying_one_by_one(image, *place):
    whole = np.reshape([image[index] for index in np.ndindex(image.shape)], image.shape)
    return copying(whole, *place)


def intensity(out=lambda side, stride: -(-side // stride), operations=2, weights=1):
    def per_byte(side, _, size, stride):
        places = out(side, stride) ** 2
        return operations * places * size**2 / (side**2 + weights * size**2 + places)

    return per_byte


QUICK = {"side": 8, "channels": 4, "batch": 1, "rounds": 1}
RIGHT = {"gather": [gathering()], "depthwise_intensity": [intensity()]}
WRONG = {
    "gather": [
        gathering(lambda shape, size, stride: (shape[0] - size) // stride + 1),
        gathering(lambda shape, size, stride: shape[1] // stride),
        gathering(order="F"),
        gathering(moves=False),
        copying,
        copying_one_by_one,
        lambda image, *place: copying(np.array(image), *place),
    ],
    "depthwise_intensity": [
        intensity(lambda side, stride: side // stride),
        intensity(lambda side, stride: side),
        intensity(operations=1),
        intensity(weights=0),
    ],
}
