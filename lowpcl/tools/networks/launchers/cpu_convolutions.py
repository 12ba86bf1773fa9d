"""Convolutions on x86 and Arm processors: kernels/cpu/convolution.cl and filters.cl."""

import struct
from dataclasses import replace

import numpy as np

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import INT8, INT32
from lowpcl.opencl.products.epilogue import EpilogueArgs, vector_or_scalar
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import Variant, variant
from lowpcl.opencl.runtime.views import View, pieces

from .cpu_boxes import BOX_PIXELS, STAGE_BYTES, plan_boxes
from .planes import Residual, residual_args
from .windows import Convolution, image_args, window_arg

# Lanes, and terms a lane.
_REGISTERS = {"VNNI": (16, 4), "AVX512": (16, 2), "AVX2": (8, 2), "DOTPROD": (8, 4)}


def x86_variant(file: str, name: str, isa: str, **defines: int | str) -> Variant:
    kernel = variant(file, name, ISA=isa, VECTOR_SIZE=_REGISTERS[isa][0], **defines)
    return kernel._replace(local_size=1)


def _pack(conv: Convolution, isa: str, steps: int) -> View:
    """The packed weights, and then their sums."""
    call, matrix = conv.weights.call, conv.weights.plain()
    (k, outputs), row, (kh, kw) = matrix.shape, matrix.strides[0], conv.window.size
    if conv.depthwise:  # a run goes down the window
        runs = matrix.restride((kw, kh, outputs), (row, kw * row, 1))
    else:  # and here along it, as far as the image's bytes are adjacent
        count = kh if conv.window.dilation[1] == 1 else kh * kw
        runs = matrix.restride((count, k // count, outputs), (k // count * row, row, 1))
    lanes = _REGISTERS[isa][0]
    length = cdiv(outputs, 2 * lanes) * 2 * lanes
    packed = call.empty((steps + 1, length), INT32, "w")
    args = packed.buffer, steps * length, *runs.matrix_args(), *runs.shape, int(runs.dtype == INT8)
    zero_points = vector_or_scalar(call, conv.epilogue.b_zero_point)
    kernel = x86_variant("cpu/filters.cl", "pack_filters", isa)
    call.launch(kernel, cdiv(outputs, lanes), *args, *zero_points)
    return packed


def convolve(call: Call, conv: Convolution, residual: Residual | None, isa: str) -> bool:
    """Launch a convolution, or return False if it is of a kind that the kernel leaves alone."""
    out, image, window, weights, epilogue, depthwise = conv
    (rows,), *more_rows = pieces([out], out.shape[:3], 1)
    if more_rows or not (image.size and out.has_adjacent_columns):
        return False
    if residual and isa == "DOTPROD":
        return False
    if not image.has_adjacent_columns:  # such as NCHW. Vectors along the rows copy it fastest.
        planar, image = image, call.empty(image.shape, image.dtype)
        call.copy(image.transpose(0, 3, 1, 2), planar.transpose(0, 3, 1, 2))
    middle = 0 if weights.values.dtype == INT8 else 128
    if isa in ("VNNI", "DOTPROD") and np.any(epilogue.b_zero_point != middle):
        if isa == "DOTPROD":
            return False
        isa = "AVX512"  # the weights less their zero point need nine bits
    if window.size == window.stride == (1, 1) and window.out == window.image:
        (pixels,), *more_pixels = pieces([image], image.shape[:3], 1)
        if not more_pixels:  # then all of them are one line
            image, line = pixels.with_axis(2).with_axis(3), (1, pixels.shape[0])
            window = replace(window, image=line, out=line)
    shape = batch, depth, outputs = image.shape[0], image.shape[3], out.shape[3]
    plan = plan_boxes(window, shape, depthwise, _REGISTERS[isa], call.features.compute_units)
    if plan is None:
        return False

    boxes, count, taps = plan
    layout = isa, depthwise, window.dilation[1] == 1  # prepared weights may serve other windows
    packed = weights.form(layout, lambda: _pack(conv, isa, boxes.steps))
    flip = 128 if image.dtype == INT8 else 0
    if isa == "DOTPROD":  # Arm's stage is signed
        flip -= 128
    staged = replace(epilogue, a_zero_point=epilogue.a_zero_point + flip, b_zero_point=0)
    args, name = EpilogueArgs(call, staged), "depthwise_conv2d" if depthwise else "conv2d"
    largest = {"STAGE_BYTES": STAGE_BYTES, "BOX_PIXELS": BOX_PIXELS}
    call.launch(
        x86_variant("cpu/convolution.cl", name, isa, **largest, **args.defines),
        count,
        *rows.with_axis(2).matrix_args(),
        *image_args(image),
        packed.buffer,
        call.constant(taps).buffer,
        window_arg(window, batch, depth),
        struct.pack("12q", *boxes, outputs, abs(flip)),
        *residual_args(call, residual),
        *args(column_sums=packed.slice(0, -1)),
    )
    return True
