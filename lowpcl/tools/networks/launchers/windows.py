"""Windows that slide over images: a convolution, and the arguments of kernels/layers/window.h."""

import struct
from typing import Any, NamedTuple

from lowpcl.core.blocks import cdiv
from lowpcl.core.products import Epilogue
from lowpcl.opencl.products.weights import Weights
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import Variant
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.operators.windows import Window


class Convolution(NamedTuple):
    """Views are NHWC, with any strides. The weights are [terms of a window, channels out]."""

    out: View
    image: View
    window: Window
    weights: Weights
    epilogue: Epilogue
    depthwise: bool


def image_args(image: View) -> tuple[Any, bytes]:
    return image.buffer, struct.pack("5q", image.offset, *image.strides)


def window_arg(window: Window, batch: int, channels: int) -> bytes:
    (top, _), (left, _) = window.padding
    steps = (*window.image, *window.size, *window.stride, *window.dilation)
    return struct.pack("14q", batch, channels, *steps, top, left, *window.out)


def slide(call: Call, kernel: Variant, window: Window, images: list[View], *scalars: Any) -> None:
    """Launch a kernel that uses take_channels. `images` are NHWC, with the output first."""
    batch, height, width, channels = images[0].shape
    size: Any = dict(kernel.defines)["VECTOR_SIZE"]
    args = [arg for image in images for arg in image_args(image)]
    items = batch * height * width * cdiv(channels, size)
    call.target.check_loops(window.size[0] * (window.size[1] + 3))
    call.launch(kernel, items, *args, window_arg(window, batch, channels), *scalars)
