"""The layers with weights. Fully connected and conv2d are matrix products; depthwise is not."""

import math
from collections.abc import Callable, Hashable

import numpy as np

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import INT32, Tensor
from lowpcl.core.products import Epilogue, Product
from lowpcl.core.values import plain
from lowpcl.opencl.products import dispatch
from lowpcl.opencl.products.epilogue import EpilogueArgs
from lowpcl.opencl.products.overflow import may_overflow
from lowpcl.opencl.products.strategy import Problem, Strategy
from lowpcl.opencl.products.weights import Prepared, Weights, prepared_on
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum
from lowpcl.tools.networks.operators.windows import Window, check_window

from . import tuned_convolutions
from .in_numpy import in_numpy
from .recordings import NetworkRecorder
from .windows import Convolution, image_args, slide, window_arg

_FEW_WEIGHTS = 1 << 14
_PATCH_BYTES = 1 << 26  # a large batch goes through in parts, so its patches stay near this size


class _Saturating(Strategy):
    """Not for speed: it gives the sums of x86 code that has no VNNI."""

    name = "saturating"

    def launch(self, call: Call, problem: Problem) -> None:
        (batches, m, n), size = problem.out.shape, call.vector_size(INT32)
        kernel = problem.variant("products/saturating.cl", "mm_saturating", VECTOR_SIZE=size)
        call.target.check_loops(15 * problem.k)
        call.launch(kernel, batches * m * cdiv(n, size), *problem.args())


def part_of(w: Prepared, key: Hashable, values: Tensor) -> Prepared:
    """Room for the forms of `values`, which a layer cuts out of w."""
    return w.parts.setdefault(key, prepared_on(w.queue, w.holding(values)))


def _as_rows(x: View) -> View:
    """As a matrix, for a dense view or a slice of its last axis."""
    row_step = x.strides[-2] if len(x.shape) > 1 else x.shape[0]
    return x.restride((math.prod(x.shape[:-1]), x.shape[-1]), (row_step, 1))


def _multiply(call: Call, out: View, a: View, b: Weights, epilogue: Epilogue) -> None:
    (m, n), k = out.shape, a.shape[1]
    product = Product(a, b.values, (), m, n, k, epilogue, (m, n))
    operands = a, b, EpilogueArgs(call, epilogue), out
    if epilogue.saturated:
        dispatch.launch(call, product, _Saturating(), *operands)
    else:
        dispatch.multiply(call, product, "auto", None, *operands)


def _patches(call: Call, images: View, window: Window, fill: int) -> View:
    """A row for each window."""
    count, depth = images.shape[0], images.shape[3]
    shape = (count * math.prod(window.out), math.prod(window.size) * depth)
    rows = call.empty(shape, images.dtype, "the patches of x")
    kernel, windows = variant("layers/patches.cl", "patches", VECTOR_SIZE=16), 1
    if not call.features.gpu:
        kernel, windows = kernel._replace(local_size=1), window.out[1]
    items, geometry = shape[0] // windows if rows.size else 0, window_arg(window, count, depth)
    call.launch(kernel, items, rows.buffer, *image_args(images), geometry, fill, windows)
    return rows


def _product(
    call: Call, out: View, x: View, b: Weights, window: Window | None, epilogue: Epilogue
) -> None:
    """out is dense, but for being a slice of the channels."""
    x, rows = call.dense(x), _as_rows(out)
    if window is None or (window.size == window.stride == (1, 1) and window.out == window.image):
        return _multiply(call, rows, x.reshape((rows.shape[0], epilogue.k)), b, epilogue)
    step = max(_PATCH_BYTES // max(math.prod(window.out) * epilogue.k, 1), 1)
    for start in range(0, x.shape[0], step):
        a = _patches(call, x.slice(0, start, start + step), window, epilogue.a_zero_point)
        _multiply(call, _as_rows(out.slice(0, start, start + step)), a, b, epilogue)


def _dense(call: Call, out: View, x: View, weights: Weights, epilogue: Epilogue) -> None:
    """A network's small dense layer takes its convolutions' kernel, which saves two builds."""
    shares = isinstance(call, NetworkRecorder) and call.has_launched("conv2d")
    is_plain = out.dtype.itemsize == 1 and isinstance(epilogue.a_zero_point, int)
    if shares and is_plain and 0 < weights.values.size <= _FEW_WEIGHTS:
        rows = _as_rows(out).with_axis(2).with_axis(3)
        image = call.dense(x).reshape((*rows.shape[:3], epilogue.k))
        window = check_window(rows.shape[1:3], (1, 1), 1, 0)
        conv = Convolution(rows, image, window, weights, epilogue, False)
        if tuned_convolutions.convolve(call, conv):
            return
    _product(call, out, x, weights, None, epilogue)


def _depthwise(call: Call, conv: Convolution) -> None:
    out, x, window, weights, epilogue, _ = conv
    taps = weights.plain()
    row = taps.strides[0]
    w = taps.restride((1, *window.size, out.shape[3]), (0, window.size[1] * row, row, 1))
    centred = Epilogue(0, 0, epilogue.b_zero_point, epilogue.bias, epilogue.stage)
    args, size = EpilogueArgs(call, centred), call.vector_size(INT32)
    defines = {"X_TYPE": x.dtype, "W_TYPE": w.dtype, "VECTOR_SIZE": size, **args.defines}
    kernel = variant("layers/depthwise.cl", "depthwise", **defines)
    slide(call, kernel, window, [out, x, w], epilogue.a_zero_point, *args())


def convolve(call: Call, conv: Convolution) -> None:
    """With a tuned kernel, or else with the portable ones."""
    if tuned_convolutions.convolve(call, conv):
        return
    if conv.depthwise:
        _depthwise(call, conv)
    else:
        _product(call, conv.out, conv.image, conv.weights, conv.window, conv.epilogue)


def weighted_sum(
    step: WeightedSum,
    call: Call,
    out: View,
    x: Tensor,
    w: Tensor,
    bias: Tensor = None,
    *,
    convolve: Callable[[Call, Convolution], None] = convolve,
) -> None:
    prepared, w, bias = w if isinstance(w, Prepared) else None, plain(w), step.integer_bias(bias)
    x, terms = call.read("x", x), w.size // out.shape[-1]
    if not isinstance(w, np.ndarray):
        w = call.dense(call.read("w", w))
    matrix = w.reshape((terms, out.shape[-1]) if step.depthwise else (out.shape[-1], terms))
    matrix = matrix if step.depthwise else matrix.transpose(1, 0)
    sums = Epilogue(terms, step.x_zero_points, step.w_zero_point, bias)
    if step.needs_true_sums and may_overflow(call, x.dtype, matrix, sums):
        return in_numpy(step.compute, call, out, *(t for t in (x, w, bias) if t is not None))
    # With one channel in, a depthwise layer is an ordinary convolution.
    alone = step.each_alone and x.shape[3] > 1
    if alone and (repeats := out.shape[3] // x.shape[3]) > 1:
        repeated = x.with_axis(0).broadcast_to((*x.shape, repeats))  # an input for each output
        x = call.dense(repeated).reshape((*x.shape[:3], out.shape[3]))
    for group, channels, stage in step.parts():
        target, w_zero_point = out[..., channels], step.w_zero_point
        epilogue = Epilogue(
            terms,
            step.x_zero_points,
            w_zero_point if isinstance(w_zero_point, int) else w_zero_point[channels],
            None if bias is None else bias[channels],
            stage,
            step.saturates,
        )
        part = step.depthwise, channels.start, channels.stop, np.array(w_zero_point).tobytes()
        kept = prepared and part_of(prepared, part, matrix[..., channels])
        weights = Weights(call.eager(w), matrix[..., channels], kept)
        if step.window is None:
            _dense(call, target, x, weights, epilogue)
        else:
            depth = x.shape[3] // step.groups
            image = x[..., channels if alone else slice(group * depth, (group + 1) * depth)]
            convolve(call, Convolution(target, image, step.window, weights, epilogue, alone))
