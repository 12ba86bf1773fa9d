"""The layers with weights. Fully connected and conv2d are matrix products; depthwise is not."""

import math
from typing import Any

import numpy as np

from ...core import products
from ...core.checks import INT32, Tensor, on_device
from ...core.layers import Like, Weighted, check_weighted
from ...core.products import Epilogue, Product
from ...core.stages import Stage
from ...core.values import QArray, QParams, with_params, zero_points_along
from ...core.windows import Window
from ..products.epilogue import EpilogueArgs
from ..products.matmul import check_in_parts, matmul, prepare
from ..runtime.calls import Call
from ..runtime.programs import variant
from ..runtime.transfers import to_device, to_host
from ..runtime.views import View
from .operators import copy_into, dense
from .windows import image_args, slide, window_arg

_PATCH_BYTES = 1 << 26  # a large batch goes through in parts, so its patches stay near this size


class Filters(QArray):
    """Weights of a fully connected layer or a conv2d that carry their prepared matrix."""

    matrix: QArray


def _as_matrix(w: QArray) -> QArray:
    """[outputs, ...] as matmul's b."""
    if isinstance(w, Filters):
        return w.matrix
    values = dense(w.values).reshape(w.shape[0], math.prod(w.shape[1:])).transpose()
    return QArray(values, 1.0, zero_points_along("w", w, -len(w.shape), "one per output"), axis=1)


def prepare_filters(w: QArray, queue: Any) -> Filters:
    filters = object.__new__(Filters)
    filters.__dict__.update(vars(w), matrix=prepare(_as_matrix(w), queue=queue))
    return filters


def _fill_patches(rows: Tensor, images: Tensor, start: int, window: Window, fill: int) -> None:
    """Write the windows of as many images as `rows` holds, from image `start` on."""
    with Call(images) as call:
        count, part = len(rows), call.read("x", images).slice(0, start)
        kernel, windows = variant("layers/patches.cl", "patches", VECTOR_SIZE=16), 1
        if not call.features.gpu:
            kernel, windows = kernel._replace(local_size=1), window.out[1]
        out = call.output(rows.shape, rows.dtype, rows)
        items = count * math.prod(window.out) // windows if out.size else 0
        geometry = window_arg(window, count, part.shape[3])
        call.launch(kernel, items, out.buffer, *image_args(part), geometry, fill, windows)
        call.result()


def _product(layer: Weighted, stage: Stage) -> Tensor:
    x, window, b = layer.x, layer.window, _as_matrix(layer.w)
    options: dict[str, Any] = {"bias": layer.bias, "stage": stage, "overflow": layer.overflow}
    if window is None or (window.size == window.stride == (1, 1) and window.out == window.image):
        return matmul(x, b, **options)
    with Call(x.values, b if isinstance(layer.w, Filters) else b.values, layer.bias) as call:
        images = dense(to_device(x.values, queue=call.target.queue))
        result = call.as_array(call.empty(layer.shape, stage.dtype, "the result"))
        batch, shape = x.shape[0], (*window.out, b.shape[0])
        step = max(_PATCH_BYTES // max(math.prod(shape), 1), 1)
        rows = call.as_array(call.empty((min(step, batch), *shape), x.dtype, "the patches of x"))
    for start in range(0, batch if result.size else 0, step):
        rows = rows if start + len(rows) <= batch else rows[: batch - start]
        _fill_patches(rows, images, start, window, x.params.zero_point)
        out = result if step >= batch else result[start : start + step]
        matmul(with_params(rows, x.params), b, out=out, **options)
    return result if on_device(x.values) else to_host(result)


def _depthwise(layer: Weighted, stage: Stage) -> Tensor:
    x, window, w_zero_point = layer.x, layer.window, layer.w_zero_point
    assert window is not None
    with Call(x.values, layer.w.values, layer.bias) as call:
        image, weights = call.read("x", x.values), call.read("w", layer.w.values)
        if (repeats := layer.shape[3] // x.shape[3]) > 1:  # one input channel for each output
            repeated = image.with_axis(0).broadcast_to((*x.shape, repeats))
            image = call.dense(repeated).reshape((*x.shape[:3], layer.shape[3]))

        def launch(out: View, w: View, epilogue: Epilogue) -> None:
            args, size = EpilogueArgs(call, epilogue), call.vector_size(INT32)
            defines = {"X_TYPE": x.dtype, "W_TYPE": w.dtype, "VECTOR_SIZE": size, **args.defines}
            kernel = variant("layers/depthwise.cl", "depthwise", **defines)
            slide(call, kernel, window, [out, image, w], x.params.zero_point, *args())

        taps, zero_points = math.prod(window.size), (x.params.zero_point, w_zero_point)
        terms = Product(x.values, layer.w.values, (), 1, 1, taps, Epilogue(taps, *zero_points), ())
        if layer.overflow == "raise":
            bias = None if layer.bias is None else to_host(layer.bias)
            if not products.cannot_overflow(terms, bias):
                w, owner = to_host(layer.w.values), np.arange(taps).reshape(*window.size, 1)
                owner //= products.safe_terms(x.dtype, w.dtype, *zero_points)

                def launch_part(number: int, part: View) -> None:
                    masked = np.where(owner == number, w, w_zero_point).astype(w.dtype)
                    launch(part, call.upload("w", masked), Epilogue(0, 0, w_zero_point))

                check_in_parts(call, layer.shape, range(owner.max() + 1), launch_part, bias)
        epilogue = Epilogue(0, 0, w_zero_point, layer.bias, stage)
        launch(call.output(layer.shape, stage.dtype), weights, epilogue)
        return call.result()


def _weighted(layer: Weighted) -> QArray:
    compute = _depthwise if layer.operator == "depthwise_conv2d" else _product
    return with_params(layer.stages.apply(lambda s: compute(layer, s), copy_into), layer.to)


def fully_connected(
    x: QArray,
    w: QArray,
    bias: Any = None,
    *,
    to: QParams,
    activation: str | None = None,
    like: Like = "tflite-micro",
    overflow: str = "raise",
) -> QArray:
    """x [..., K] times w [N, K], plus int32 bias [N], rounded as the runtime `like` does it.

    w may have scales per channel on axis 0. `activation` is None, "relu", "relu6" or
    "relu_n1_to_1".
    """
    return _weighted(check_weighted("fully_connected", x, w, bias, to, activation, like, overflow))


def conv2d(
    x: QArray,
    w: QArray,
    bias: Any = None,
    *,
    to: QParams,
    stride: Any = 1,
    padding: Any = "valid",
    dilation: Any = 1,
    activation: str | None = None,
    like: Like = "tflite-micro",
    overflow: str = "raise",
) -> QArray:
    """Convolve x [N, H, W, C] with w [outputs, height, width, C]. Padding is the zero point.

    `stride` and `dilation` are an int or (y, x). `padding` is "same", "valid", an int or
    ((top, bottom), (left, right)). The rest is as in fully_connected.
    """
    options = (to, activation, like, overflow, stride, padding, dilation)
    return _weighted(check_weighted("conv2d", x, w, bias, *options))


def depthwise_conv2d(
    x: QArray,
    w: QArray,
    bias: Any = None,
    *,
    to: QParams,
    stride: Any = 1,
    padding: Any = "valid",
    dilation: Any = 1,
    activation: str | None = None,
    like: Like = "tflite-micro",
    overflow: str = "raise",
) -> QArray:
    """As conv2d, but each channel alone. w is [1, height, width, C * depth multiplier]."""
    options = (to, activation, like, overflow, stride, padding, dilation)
    return _weighted(check_weighted("depthwise_conv2d", x, w, bias, *options))
