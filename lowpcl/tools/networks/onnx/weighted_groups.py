"""Groups with weights: Conv, ConvTranspose, Gemm and MatMul, fused or as they are written."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lowpcl.core.checks import FLOAT32, INT8, Array
from lowpcl.core.rounding import apply_stage
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams, broadcastable
from lowpcl.presets import Preset
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.operators.operands import decode
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.operators.weighted.layers import DynamicDense
from lowpcl.tools.networks.operators.weighted.sums import lost_to_saturation
from lowpcl.tools.networks.operators.weighted.transposed_and_batched import After, BatchedProduct
from lowpcl.tools.networks.operators.windows import Window, patches
from lowpcl.tools.networks.tensors import TensorInfo

from .float_sums import ByTap, Fours, Order, Runs, product_order, quantized, quantized_product
from .groups import Fusable, Way

_ZERO = np.zeros((), FLOAT32)


def dequantized(values: Array, params: QParams) -> Array:
    """With one scale, or one for each channel."""
    scale, zero_point = broadcastable(params, values.ndim)
    return np.asarray((values.astype(np.int32) - zero_point).astype(FLOAT32) * scale)


@dataclass(frozen=True)
class FloatConvolution(Step):
    """Dequantizes x, convolves in float32 and in `order`, adds the bias, and quantizes.

    The weights are [groups, filters, terms], with terms in the order (channel, y, x).
    """

    y: TensorInfo
    x: QParams
    window: Window
    weights: Array
    bias: Array
    order: Order

    def compute(self, x: Array, *stored_constants: Array) -> Array:
        (groups, filters, terms), to = self.weights.shape, self.y.per_tensor
        y, bias = np.empty(self.y.shape, self.y.dtype), self.bias.reshape(groups, filters, 1)
        for image, out in zip(x, y, strict=True):
            seen = np.moveaxis(patches(decode(image, self.x), self.window, 0), -1, 2)
            pixels = seen.reshape(-1, groups, terms).swapaxes(0, 1)
            planes = quantized_product(self.weights, pixels, _ZERO, bias, self.order, to)
            out[...] = planes.reshape(groups * filters, -1).T.reshape(out.shape)
        return y


@dataclass(frozen=True, eq=False)
class WithWeights(Fusable):
    """The real `bias`, and the real `weights` where the file has floats, in its own layout."""

    bias: Array | None = None
    weights: Array | None = None

    def real_weights(self, layer: Layer, way: Way, w: TensorInfo, stored: Array) -> Array:
        assert w.params
        if self.weights is None or way.rounds_constants:
            return dequantized(stored, w.params)
        return layer.to_step(layer.inputs[1], self.weights)

    def real_bias(self, way: Way, y: TensorInfo, x: TensorInfo, w: TensorInfo) -> Array:
        assert w.params
        if self.bias is None:
            return np.zeros(y.shape[-1], FLOAT32)
        step = x.scale * w.params.scale
        return np.rint(self.bias / step) * step if way.rounds_constants else self.bias


@dataclass(frozen=True, eq=False)
class RoundedConstants(Fusable):
    """A node that runs in numpy, with these weights and bias if the runtime has rounded them."""

    constants: tuple[Array, ...]

    def is_float(self, layer: Layer, preset: Preset) -> bool:
        return False

    def fused(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        step = super().fused(book, layer, way, *tensors)
        if not way.rounds_constants:
            return step
        return Formula(lambda x, *stored: step.compute(x, *self.constants))


class ConvolutionGroup(WithWeights):
    def as_written(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        y, x, w = tensors[:3]
        definition: Any = layer.definition
        window: Window = definition.geometry(x, w)[1]

        def convolution(stored: Array) -> FloatConvolution:
            real = self.real_weights(layer, way, w, stored)
            real = real.swapaxes(0, 3) if layer.operator == "depthwise_conv2d" else real
            groups, depth = x.shape[3] // real.shape[3], real.shape[3]
            weights = np.moveaxis(real, 3, 1).reshape(groups, len(real) // groups, -1)
            # A window as wide as its one channel reads the image itself, as transposed columns.
            is_plain = window.stride == window.dilation == (1, 1) and not np.any(window.padding)
            transposed = is_plain and depth == 1 and window.size[1] == window.image[1] > 1
            order = product_order(weights.shape[1], math.prod(window.out), transposed)
            bias = self.real_bias(way, y, x, w)
            return FloatConvolution(y, x.per_tensor, window, weights, bias, order)

        if w.data is None:
            return Formula(lambda q, stored, *bias: convolution(stored).compute(q))
        step = convolution(w.data)
        return step if isinstance(step.order, Runs) else Formula(step.compute)


class TransposedGroup(WithWeights):
    def as_written(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        y, x, w = tensors[:3]
        definition: Any = layer.definition
        window, (down, across) = definition.geometry(x, w)[1], definition.stride
        is_one_pixel = x.shape[1:3] == (1, 1)
        order = ByTap(math.prod(w.shape[1:3]), Fours() if is_one_pixel else Runs(128))

        def compute(q: Array, stored: Array, *stored_bias: Array) -> Array:
            weights = self.real_weights(layer, way, w, stored).reshape(1, len(stored), -1)
            bias, results = self.real_bias(way, y, x, w), np.empty(y.shape, y.dtype)
            for image, out in zip(q, results, strict=True):
                spread = np.zeros((*window.image, x.shape[3]), FLOAT32)
                spread[::down, ::across] = decode(image, x.per_tensor)
                seen = patches(spread, window, 0)[:, :, ::-1, ::-1].reshape(1, -1, weights.shape[2])
                sums = quantized_product(seen, weights, _ZERO, bias, order, y.per_tensor)
                out[...] = sums.reshape(out.shape)
            return results

        return Formula(compute)


@dataclass(frozen=True, eq=False)
class DenseGroup(WithWeights):
    """Gemm, or MatMul by a constant matrix. A Gemm's sums start from its bias."""

    alpha: float = 1
    transposed: bool = False
    is_gemm: bool = True  # or else only a runtime that optimizes makes one of MatMul and Add

    def fused(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        y, x, *constants = tensors
        x = replace(x, params=replace(x.per_tensor, scale=np.float32(self.alpha) * x.scale))
        if not (way.gives_float and y.params):
            return super().fused(book, layer, way, y, x, *constants)
        reals = DynamicDense(keepdims=True).plan(
            book, TensorInfo.of(y.shape, FLOAT32), x, *constants
        )
        return Formula(lambda *stored: quantized(np.asarray(reals.compute(*stored)), y.per_tensor))

    def as_written(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        y, x, w = tensors[:3]
        bias, rows = self.real_bias(way, y, x, w), math.prod(y.shape[:-1])
        order = product_order(rows, y.shape[-1], self.transposed and w.shape[1] > 1, self.alpha)
        if self.weights is not None and not way.rounds_constants:
            order = Runs(256, self.alpha)  # it packs float constants beforehand
        before, after = (bias, _ZERO) if self.is_gemm or way.optimized else (_ZERO, bias)
        book.keep_together(4)  # the order depends on the number of rows, and on a row's place
        if y.params is None:
            book.rule("float_function", "float32")

        def compute(q: Array, stored: Array, *stored_bias: Array) -> Array:
            a = decode(q, x.per_tensor).reshape(1, rows, -1)
            b = self.real_weights(layer, way, w, stored)[None]
            if y.params is None:
                sums = self.alpha * np.matmul(a, b[0].T, dtype=np.float64) + bias
                return np.asarray(sums, FLOAT32).reshape(y.shape)
            return quantized_product(a, b, before, after, order, y.per_tensor).reshape(y.shape)

        return Formula(compute)


@dataclass(frozen=True, eq=False)
class MatmulGroup(Fusable):
    """A product of two computed tensors, or of batches."""

    transposed: bool

    def _batches(self, y: TensorInfo, a: Array, b: Array) -> tuple[Array, Array]:
        """[batch, M, K] and [batch, N, K]. One matrix on the right meets all rows at once."""
        b = b if self.transposed else b.swapaxes(-1, -2)
        if b.ndim == 2:
            return a.reshape(1, -1, a.shape[-1]), b[None]
        a, b = (np.broadcast_to(x, (*y.shape[:-2], *x.shape[-2:])) for x in (a, b))
        return a.reshape(-1, *a.shape[-2:]), b.reshape(-1, *b.shape[-2:])

    def fused(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        (y, left, right), step = tensors, super().fused(book, layer, way, *tensors)
        if way.unsigned != (True, False) or not any(rule.saturates for rule in book.taken):
            return step
        product = step.then if isinstance(step, After) else step
        assert isinstance(product, BatchedProduct)

        def saturating(p: Array, q: Array) -> Array:
            sums, lift = [], 128 if left.dtype == INT8 else 0
            for a, b in zip(*self._batches(y, p.astype(np.int64), q.astype(np.int64)), strict=True):
                exact = (a - left.zero_point) @ (b.T - right.zero_point)
                sums.append(exact - lost_to_saturation(a + lift, b.T))
            return apply_stage(np.reshape(sums, y.shape), product.stage)

        return Formula(saturating)

    def as_written(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        y, left, right = tensors
        book.keep_together(4)

        def compute(p: Array, q: Array) -> Array:
            a, b = self._batches(y, decode(p, left.per_tensor), decode(q, right.per_tensor))
            order = product_order(a.shape[1], b.shape[1], self.transposed and a.shape[2] > 1)
            return quantized_product(a, b, _ZERO, _ZERO, order, y.per_tensor).reshape(y.shape)

        return Formula(compute)
