"""The launcher of a convolution that ONNX Runtime leaves in float."""

from functools import partial

import numpy as np

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import FLOAT32, Array, Shape, Tensor
from lowpcl.core.steps import Split
from lowpcl.opencl.quantization import round_reals
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View
from lowpcl.presets.quantizing import Rounded
from lowpcl.tools.networks.onnx.float_sums import Runs, in_pieces
from lowpcl.tools.networks.onnx.weighted_groups import FloatConvolution
from lowpcl.tools.networks.operators.operands import decode
from lowpcl.tools.networks.operators.steps import Lookup
from lowpcl.tools.networks.operators.windows import Window

from .elementwise import look_up

_PIXELS = 6  # their sums fill 12 of AVX2's 16 registers


def _padded_reals(step: FloatConvolution, call: Call, x: View) -> View:
    (top, bottom), (left, right) = step.window.padding
    batch, height, width, depth = x.shape
    image = call.empty((batch, top + height + bottom, left + width + right, depth), FLOAT32)
    if image.shape != x.shape:
        call.copy(image, call.constant(np.zeros((), FLOAT32)))
    reals = Lookup(Split(partial(decode, params=step.x)), (x.dtype,))
    look_up(reals, call, image[:, top : top + height, left : left + width], x)
    return image


def _offsets(counts: Shape, steps: Shape) -> Array:
    """Of each point of a grid, in order."""
    return np.asarray(np.tensordot(steps, np.indices(counts), 1).ravel(), np.int64)


def _corners_and_taps(window: Window, image: View, depth: int) -> tuple[Array, Array]:
    (sample, row, column, _), (down, across) = image.strides, window.stride
    corners = _offsets((image.shape[0], *window.out), (sample, row * down, column * across))
    steps = (1, row * window.dilation[0], column * window.dilation[1])
    return corners, _offsets((depth, *window.size), steps)


def float_convolution(
    step: FloatConvolution, call: Call, out: View, x: Tensor, *stored_constants: Tensor
) -> None:
    assert isinstance(step.order, Runs)
    image, sums = _padded_reals(step, call, call.read("x", x)), call.empty(out.shape, FLOAT32)
    (groups, filters, terms), size = step.weights.shape, call.vector_size(FLOAT32)
    depth = image.shape[3] // groups
    corners, taps = _corners_and_taps(step.window, image, depth)
    kernel = variant(
        "layers/float_convolution.cl", "float_convolution", VECTOR_SIZE=size, PIXELS=_PIXELS
    )
    call.target.check_loops(terms * _PIXELS)
    items, at = cdiv(len(corners), _PIXELS) * cdiv(filters, size), call.read("x", corners)
    for group, (w, bias) in enumerate(
        zip(step.weights, step.bias.reshape(groups, -1), strict=True)
    ):
        constants = taps + group * depth, in_pieces(w.T, size).swapaxes(0, 1), in_pieces(bias, size)
        buffers = [call.read("w", np.ascontiguousarray(values)).buffer for values in constants]
        result, sizes = (sums.buffer, group * filters, out.shape[3]), (len(corners), filters, terms)
        call.launch(
            kernel, items, *result, image.buffer, at.buffer, *buffers, *sizes, step.order.length
        )
    round_reals(Rounded(step.y.per_tensor, Split("even")), call, out, sums)
