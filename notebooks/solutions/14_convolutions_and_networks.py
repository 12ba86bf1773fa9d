"""Solutions to the exercises of 14_convolutions_and_networks.ipynb."""

import math


def gather(image, size, stride, row, column):
    _, width, channels = image.shape
    window_y, window_x = divmod(row, (width - size) // stride + 1)
    pixel, channel = divmod(column, channels)
    down, across = divmod(pixel, size)
    return image[window_y * stride + down, window_x * stride + across, channel]


def depthwise_intensity(side, channels, size, stride):
    outputs = math.ceil(side / stride) ** 2 * channels
    return 2 * size**2 * outputs / (side**2 * channels + size**2 * channels + outputs)
