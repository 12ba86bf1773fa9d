"""Layers with weights whose x and result are float32.

Each has the options and the geometry of its integer form. With float32 weights, runtimes add in
orders of their own, so the sums are taken in float64. Integer weights make it a dynamic-range
layer.
"""

from dataclasses import dataclass

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.scaling import ACTIVATIONS
from lowpcl.core.steps import Function, Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import holding
from lowpcl.tools.networks.operators.operands import check_rank
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.operators.weighted.layers import (
    Conv2D,
    DepthwiseConv2D,
    FullyConnected,
    WeightedLayer,
)
from lowpcl.tools.networks.operators.weighted.transposed_and_batched import (
    BatchMatmul,
    TransposeConv2D,
)
from lowpcl.tools.networks.operators.windows import Window, as_pair, patches
from lowpcl.tools.networks.tensors import TensorInfo

from .dynamic_range import DynamicRange, plan_dynamic_range

_IMAGE = (1, 2, 3)
_NO_BIAS = np.zeros((), FLOAT32)


def activated(y: Array, activation: str | None) -> Array:
    if activation is not None:
        y = np.clip(y, *ACTIVATIONS[activation])
    return np.asarray(y, FLOAT32, order="C")


def _has_one_scale(w: TensorInfo) -> bool:
    return w.params is not None and np.size(w.params.scale) == 1


def _check_operands(x: TensorInfo, w: TensorInfo, channel_axis: int) -> None:
    checks.as_dtype("the dtype of x", x.dtype, (FLOAT32,))
    if w.dtype == FLOAT32:
        return
    if w.params is None or w.dtype not in checks.BYTE_TYPES or np.any(w.params.zero_point):
        raise TypeError(
            f"w has {w.kind}; beside a float32 x, use float32, or int8 with zero point 0"
        )
    axes = (channel_axis, channel_axis - len(w.shape))
    if not _has_one_scale(w) and w.params.axis not in axes:
        raise ValueError(
            f"the scales of w run along axis {w.params.axis}; "
            f"use one scale, or one per output channel on axis {channel_axis}"
        )


def _weighted_sum(
    product: Function, dynamic: DynamicRange | None, x: Array, w: Array, bias: Array = _NO_BIAS
) -> Array:
    with np.errstate(all="ignore"):  # floats become infinite or NaN
        if dynamic:
            return dynamic.compute(product, x, w, bias)
        return np.asarray(product(x.astype(np.float64), w.astype(np.float64)) + bias, FLOAT32)


def _convolve(x: Array, w: Array, window: Window) -> Array:
    """Each group of filters sees its own share of the channels."""
    groups = x.shape[3] // w.shape[3]
    shares = zip(np.split(x, groups, 3), np.split(w, groups), strict=True)
    sums = [np.tensordot(patches(a, window, 0), b, ((3, 4, 5), _IMAGE)) for a, b in shares]
    return np.concatenate(sums, 3)


class FloatLayer(WeightedLayer):
    def product(self, x: Array, w: Array, window: Window | None) -> Array:
        raise NotImplementedError

    def is_symmetric(self, x: TensorInfo, w: TensorInfo) -> bool:
        """Whether LiteRT's own kernel quantizes x with no zero point."""
        return False

    def dynamic_cases(self, x: TensorInfo, w: TensorInfo) -> list[str]:
        return []

    def samples(self, x: Array, w: Array) -> Array:
        """x, with all that shares a scale at one index of the first axis."""
        return x

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, *, to: QParams | None
    ) -> TensorInfo:
        shape = self.geometry(x, w)[0]
        _check_operands(x, w, self.channel_axis)
        if bias is not None and (bias.dtype, bias.shape) != (FLOAT32, shape[-1:]):
            raise ValueError(f"bias is {bias.dtype} {bias.shape}; pass float32 {shape[-1:]}")
        return TensorInfo.of(shape, FLOAT32)

    def plan(
        self,
        book: Rulebook,
        y: TensorInfo,
        x: TensorInfo,
        w: TensorInfo,
        bias: TensorInfo | None = None,
    ) -> Step:
        window, dynamic = self.geometry(x, w)[1], None
        if w.dtype == FLOAT32:
            book.rule("float_function", "sum")
        else:
            axes = _IMAGE if window else (1,)
            symmetric = self.is_symmetric(x, w)
            dynamic = plan_dynamic_range(book, w, symmetric, axes, *self.dynamic_cases(x, w))

        def product(values: Array, weights: Array) -> Array:
            return self.product(values, weights, window)

        def compute(values: Array, weights: Array, *added: Array) -> Array:
            sums = _weighted_sum(product, dynamic, self.samples(values, weights), weights, *added)
            return activated(sums, self.activation).reshape(y.shape)

        return Formula(compute)


@dataclass(frozen=True)
class FloatFullyConnected(FloatLayer, FullyConnected):
    """`asymmetric` asks that x get a zero point, if the weights are integers."""

    name = "float_fully_connected"
    asymmetric: bool = True

    def is_symmetric(self, x: TensorInfo, w: TensorInfo) -> bool:
        return not self.asymmetric

    def dynamic_cases(self, x: TensorInfo, w: TensorInfo) -> list[str]:
        outputs, terms = w.shape
        has_own_kernel = w.packed and outputs >= 4 and terms >= 32 and terms % 2 == 0
        return holding({"int4_dense": has_own_kernel, "dense": True})

    def samples(self, x: Array, w: Array) -> Array:
        return x.reshape(-1, w.shape[1])

    def product(self, x: Array, w: Array, window: Window | None) -> Array:
        return np.asarray(x @ w.T)


class FloatConv2D(FloatLayer, Conv2D):
    name = "float_conv2d"

    def is_symmetric(self, x: TensorInfo, w: TensorInfo) -> bool:
        assert w.params
        return np.ptp(w.params.scale) == 0 and self.groups(x, w) == 1

    def dynamic_cases(self, x: TensorInfo, w: TensorInfo) -> list[str]:
        groups = self.groups(x, w)
        is_pointwise = groups == 1 and w.shape[1:3] == self.stride == (1, 1) and w.size > 1
        one_scale = groups > 1 and _has_one_scale(w)
        return holding({"one_scale": one_scale, "int4_conv": w.packed, "pointwise": is_pointwise})

    def product(self, x: Array, w: Array, window: Window | None) -> Array:
        assert window
        return _convolve(x, w, window)


class FloatDepthwiseConv2D(FloatLayer, DepthwiseConv2D):
    name = "float_depthwise_conv2d"

    def dynamic_cases(self, x: TensorInfo, w: TensorInfo) -> list[str]:
        return holding({"one_scale": _has_one_scale(w) and w.shape[3] > 1, "depthwise": True})

    def product(self, x: Array, w: Array, window: Window | None) -> Array:
        assert window
        seen = patches(x.repeat(w.shape[3] // x.shape[3], 3), window, 0)
        return np.asarray(np.einsum("nyxijc,ijc->nyxc", seen, w[0]))


class FloatTransposeConv2D(FloatLayer, TransposeConv2D):
    name = "float_transpose_conv2d"

    def product(self, x: Array, w: Array, window: Window | None) -> Array:
        assert window
        down, across = as_pair("stride", self.stride)
        apart = np.zeros((len(x), *window.image, x.shape[3]))
        apart[:, ::down, ::across] = x
        return _convolve(apart, w[:, ::-1, ::-1], window)


@dataclass(frozen=True)
class FloatBatchMatmul(BatchMatmul):
    """`asymmetric` asks that each row of a get a zero point, if b holds integers."""

    name = "float_batch_matmul"
    asymmetric: bool = True

    def infer(self, a: TensorInfo, b: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_rank("a", a, 2)
        check_rank("b", b, 2)
        _check_operands(a, b, len(b.shape) - (2 if self.transpose_b else 1))
        m, k = reversed(a.shape[-2:]) if self.transpose_a else a.shape[-2:]
        rows, n = reversed(b.shape[-2:]) if self.transpose_b else b.shape[-2:]
        if k != rows:
            raise ValueError(
                f"a has shape {a.shape} and b {b.shape}; give b a row for each column of a"
            )
        batch = checks.broadcast(**{"a's batch": a.shape[:-2], "b's batch": b.shape[:-2]})
        return TensorInfo.of((*batch, m, n), FLOAT32)

    def plan(self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> Step:
        dynamic = None
        if b.dtype == FLOAT32:
            book.rule("float_function", "sum")
        else:
            dynamic = plan_dynamic_range(book, b, not self.asymmetric, (-1,), "dense")

        def compute(left: Array, right: Array) -> Array:
            left = left.swapaxes(-1, -2) if self.transpose_a else left
            right = right.swapaxes(-1, -2) if self.transpose_b else right
            return activated(_weighted_sum(np.matmul, dynamic, left, right), None)

        return Formula(compute)
