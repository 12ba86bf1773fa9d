"""The shapes for which a runtime on Arm has a kernel of its own, which rounds or fails its own way.

Each is a case for which a preset may have a rule.
"""

import math

from lowpcl.core.checks import INT8
from lowpcl.tools.networks.operators.windows import Window
from lowpcl.tools.networks.tensors import TensorInfo


def has_minus_128_twice(w: TensorInfo, terms: tuple[int, ...]) -> bool:
    """Some kernels add two products in 16 bits, which only (-128 * -128) * 2 overflows.

    `terms` are the axes of w that one sum runs over. TFLite's converter never writes a -128.
    """
    return w.data is not None and w.dtype == INT8 and bool(((w.data == -128).sum(terms) > 1).any())


def is_one_row(y: TensorInfo, w: TensorInfo) -> bool:
    """LiteRT's product of a matrix and a vector takes four outputs, and eight terms, at a time."""
    outputs = y.shape[-1]
    return y.size == outputs and outputs >= 4 and w.size >= 8 * outputs


def is_small_window(y: TensorInfo, x: TensorInfo, w: TensorInfo, window: Window) -> bool:
    """XNNPACK's depthwise kernels give each channel one filter, of at most 25 taps."""
    taps, channels = math.prod(window.size), x.shape[3]
    return y.shape[3] == channels and w.size == taps * channels and taps <= 25


def is_fast_3x3(y: TensorInfo, x: TensorInfo, window: Window) -> bool:
    """LiteRT's assembly for depthwise layers pads by one pixel on all sides, or not at all."""
    (top, bottom), (left, right) = window.padding
    if window.size != (3, 3) or window.dilation != (1, 1) or window.stride not in ((1, 1), (2, 2)):
        return False
    if y.shape[3] != x.shape[3] or x.shape[3] % 8:
        return False
    if top == left == 0:
        return bottom == right == 0
    return top == left == 1 and (min(window.image) > 1 or window.image == (1, 1))


def is_misread_row(x: TensorInfo, w: TensorInfo, window: Window) -> bool:
    """CMSIS-NN's Helium kernel for images of one row copies the row's end into a padded buffer.

    It takes that end to be one pixel shorter than the window, which at some strides it is not.
    """
    (_, width), (_, size), (_, stride) = window.image, window.size, window.stride
    is_row = window.image[0] == window.size[0] == window.dilation[1] == 1
    if not is_row or x.dtype != INT8 or w.packed or w.shape[3] != x.shape[3]:
        return False
    if size == 1 or stride * x.shape[3] % 4:
        return False
    (before, after), outputs = window.padding[1], window.out[1]
    if (outputs - 1) * stride + size < width:  # no window reaches the last pixel
        return True
    first, last = math.ceil(before / stride), math.ceil(after / stride)  # results with padding
    if not last or first + last > outputs:
        return False
    remaining = width - (stride * (outputs - last) - before)
    filled = last if before < after else before
    return remaining != size - 1 or filled < after
