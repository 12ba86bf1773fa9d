"""Hopper's convolution, which gathers its windows from the image: kernels/nvidia/convolution.cl."""

import math

import numpy as np

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import INT32_MAX, Array
from lowpcl.core.products import is_zero
from lowpcl.opencl.drivers.nvidia import for_hopper
from lowpcl.opencl.products.epilogue import EpilogueArgs
from lowpcl.opencl.products.reshapes import pack, packed_shape
from lowpcl.opencl.products.strategy import Strategy
from lowpcl.opencl.products.weights import Weights
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View, pieces
from lowpcl.tools.networks.operators.windows import Window

from .planes import Residual, residual_args
from .windows import Convolution, image_args, window_arg

_LARGEST_SIDE = 16  # a window's rows and columns are bits of one word
_NO_PADDING = ((0, 0), (0, 0))


def _has_whole_pieces(image: View) -> bool:
    steps = (image.offset, image.shape[3], *image.strides[:3])
    return image.strides[3] == 1 and not any(step % 16 for step in steps)


def _is_small(image: View) -> bool:
    """Whether the kernels' 32-bit offsets reach all of it."""
    return min(image.strides) >= 0 and np.dot(image.shape, image.strides) <= INT32_MAX


def folded_windows(window: Window) -> tuple[Window, Window, Window]:
    """The windows that fold an image and its weights, and the one that then convolves them.

    The pixels that one stride passes over become one, so three channels fill most of a piece.
    """
    sides = []
    for size, stride, dilation, out in zip(
        window.size, window.stride, window.dilation, window.out, strict=True
    ):
        block = stride if dilation == 1 and size >= stride else 1
        size, stride = cdiv(size, block), stride // block
        sides.append((block, size, stride, (out - 1) * stride + (size - 1) * dilation + 1))
    blocks, sizes, strides, image = zip(*sides, strict=True)
    return (
        Window(window.image, blocks, blocks, (1, 1), window.padding, image),
        Window(window.size, blocks, blocks, (1, 1), _NO_PADDING, sizes),
        Window(image, sizes, strides, window.dilation, _NO_PADDING, window.out),
    )


def _folded_shape(image: View, blocks: Window) -> tuple[int, ...]:
    return image.shape[0], *blocks.out, 16 * cdiv(math.prod(blocks.size) * image.shape[3], 16)


def fold(call: Call, image: View, blocks: Window, fill: int) -> View:
    out = call.empty(_folded_shape(image, blocks), image.dtype)
    args = *image_args(image), window_arg(blocks, image.shape[0], image.shape[3]), fill
    call.launch(variant("tuned/fold.cl", "fold", VECTOR_SIZE=16), out.size // 16, out.buffer, *args)
    return out


def _fold_weights(weights: Weights, blocks: Window, strategy: Strategy) -> View:
    """[K, N] weights, folded as N small images and then packed."""
    call, matrix = weights.call, weights.plain()
    (k, n), (step, _), (height, width) = matrix.shape, matrix.strides, blocks.image
    depth = k // (height * width)
    strides = 1, width * depth * step, depth * step, step
    folded = fold(call, matrix.restride((n, height, width, depth), strides), blocks, 0)
    matrix = call.dense(folded.reshape((n, folded.size // n)).transpose(1, 0))
    assert strategy.packing
    shape = packed_shape("rhs", matrix.shape, strategy.packing, strategy.k_multiple)
    return pack(call, "rhs", matrix, strategy.packing, call.empty(shape, matrix.dtype))


def _list_pieces(image: View, window: Window) -> Array:
    """A Spot for each 16 terms of a window, and more up to a whole slab."""
    ky, kx, piece = np.indices((*window.size, image.shape[3] // 16)).reshape(3, -1)
    y, x = ky * window.dilation[0], kx * window.dilation[1]
    spots = np.zeros((8 * cdiv(len(piece), 8), 2), np.uint32)
    spots[: len(piece), 0] = y * image.strides[1] + x * image.strides[2] + 16 * piece
    spots[: len(piece), 1] = 1 << ky | 1 << (16 + kx)
    return spots


def convolve(call: Call, conv: Convolution, residual: Residual | None, strategy: Strategy) -> bool:
    """Launch a convolution, or return False if it is of a kind that this kernel leaves alone."""
    image, window, weights, epilogue = conv.image, conv.window, conv.weights, conv.epilogue
    (out,), *more_outs = pieces([conv.out], conv.out.shape[:3], 1)
    (m, n), zero_point = out.shape, epilogue.a_zero_point
    if conv.depthwise or not is_zero(epilogue.b_zero_point) or out.dtype.itemsize > 1:
        return False
    if more_outs or not out.has_adjacent_columns or not 0 < m < INT32_MAX or not image.size:
        return False
    if max(window.size) > _LARGEST_SIDE or not _is_small(image):
        return False
    if residual and n % 16:
        return False
    if _has_whole_pieces(image):
        packed = weights.packed(strategy.packing, strategy.k_multiple)
    else:
        image_blocks, blocks, window = folded_windows(window)
        if math.prod(_folded_shape(image, image_blocks)) > INT32_MAX:
            return False
        packed = weights.form(blocks, lambda: _fold_weights(weights, blocks, strategy))
        image = fold(call, image, image_blocks, zero_point)

    args, spots = EpilogueArgs(call, epilogue), _list_pieces(image, window)
    channels, units = 64 if n <= 64 else 128, call.features.compute_units
    defines = {"A_TYPE": packed.dtype, "B_TYPE": image.dtype, "CHANNELS": channels, **args.defines}
    kernel = variant(
        "nvidia/convolution.cl",
        "conv_wgmma",
        VECTOR_SIZE=1,
        RESIDUAL=int(bool(residual)),
        **defines,
    )
    local_size = 512 if channels == 64 else 384
    across = cdiv(n, channels)
    groups = across * min(cdiv(m, 256), max(units // across, 1))
    fill = np.full((groups, 128), zero_point, image.dtype)  # a cache line for each group
    call.launch(
        kernel._replace(local_size=local_size, edit_binary=for_hopper),
        groups * local_size,
        *out.with_axis(2).matrix_args(),
        *image_args(image),
        window_arg(window, image.shape[0], image.shape[3]),
        call.constant(fill).buffer,
        call.constant(spots).buffer,
        packed.buffer,
        *(m, n, len(spots) // 8),
        *residual_args(call, residual),
        *args(column_sums=weights.column_sums()),
    )
    return True
