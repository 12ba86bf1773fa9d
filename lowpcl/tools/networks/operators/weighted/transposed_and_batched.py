"""Weighted sums whose operands are first moved: transposed convolutions and batched products."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT16, INT32_MAX, QUANTIZED_TYPES, UINT8, Array, Shape
from lowpcl.core.products import exact_product, safe_terms
from lowpcl.core.scaling import check_activation
from lowpcl.core.stages import Stage
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.presets.weighted import weighted_rule, weighted_stage
from lowpcl.tools.networks.operators.base import Operator, broadcasts_samples, holding
from lowpcl.tools.networks.operators.moving.movement import shuffle, spread
from lowpcl.tools.networks.operators.operands import (
    as_sizes,
    check_image,
    check_quantized,
    check_rank,
    check_to,
)
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Copies, Copy, Formula
from lowpcl.tools.networks.operators.windows import (
    Padding,
    Pair,
    Window,
    as_pair,
    as_window_padding,
    check_window,
)
from lowpcl.tools.networks.tensors import TensorInfo

from .layers import WeightedLayer
from .sums import scale_sums


@dataclass(frozen=True)
class After(Step):
    """The step `then`, on operands of which some, by position, have `first` been moved."""

    first: Mapping[int, Copies]
    then: Step

    def compute(self, *operands: Array) -> Array | tuple[Array, ...]:
        ready = (self.first[i].compute(x) if i in self.first else x for i, x in enumerate(operands))
        return self.then.compute(*ready)


def _after(first: Mapping[int, Copies], then: Step) -> Step:
    whole = After(first, then)
    return Formula(whole.compute) if isinstance(then, Formula) else whole


@dataclass(frozen=True)
class TransposeConv2D(WeightedLayer):
    """Each pixel of x adds a window of w to the result, `stride` apart.

    That is a plain convolution, with w mirrored, of x with its pixels spread out. `shape` is the
    result's: by default, the smallest from which a convolution with these options gives x's.
    `computed` says that the file works that shape out, where it could have stored it.
    """

    name = "transpose_conv2d"
    stride: int | Pair = 1
    padding: Padding = "valid"
    shape: Shape | None = None
    activation: str | None = None
    computed: bool = False

    def __post_init__(self) -> None:
        check_activation(self.activation)
        self._set(stride=as_pair("stride", self.stride), padding=as_window_padding(self.padding))
        if self.shape is not None:
            self._set(shape=as_sizes("shape", self.shape, 1))

    def cases(self, y: TensorInfo, x: TensorInfo, w: TensorInfo) -> dict[str, bool]:
        has_gaps = bool(np.any(np.asarray(self.stride) > w.shape[1:3]))
        is_irregular = self.computed or (has_gaps and self.padding == "same")
        return {"irregular_uint8" if x.dtype == UINT8 else "irregular": is_irregular}

    def run(self, y: TensorInfo, w: TensorInfo) -> int:
        return y.size if w.dtype == UINT8 and w.params == w.per_tensor else y.shape[-1]

    def spread_size(self, x: TensorInfo) -> Pair:
        height, width = (np.array(x.shape[1:3]) - 1) * self.stride + 1
        return int(height), int(width)

    def geometry(self, x: TensorInfo, w: TensorInfo) -> tuple[Shape, Window]:
        check_image(x)
        if len(w.shape) != 4 or w.shape[3] != x.shape[3]:
            raise self.misfit(x, w, f"(outputs, height, width, {x.shape[3]})")
        inner, size = np.array(self.spread_size(x)), np.array(w.shape[1:3])
        out = inner - 1 + (self.stride if self.padding == "same" else size)
        if self.shape is not None and len(self.shape) == 4:
            out = np.array(self.shape[1:3])
        forward = check_window(out.tolist(), size.tolist(), self.stride, self.padding)
        if forward.out != x.shape[1:3] or inner.max() > INT32_MAX:
            raise ValueError(f"shape is {self.shape}, which no convolution turns into {x.shape}")
        before = size - 1 - [ends[0] for ends in forward.padding]
        padding = np.stack([before, out + size - 1 - inner - before], 1)
        window = check_window(self.spread_size(x), w.shape[1:3], 1, padding)
        return (x.shape[0], *window.out, w.shape[0]), window

    def plan(
        self,
        book: Rulebook,
        y: TensorInfo,
        x: TensorInfo,
        w: TensorInfo,
        bias: TensorInfo | None = None,
    ) -> Step:
        wide = TensorInfo.of((x.shape[0], *self.spread_size(x), x.shape[3]), x.kind)
        apart = spread(wide, [(0, 0)] * 4, (1, *as_pair("stride", self.stride), 1))
        mirrored = Copies(TensorInfo.of(w.shape, w.dtype), lambda y, w: [Copy(y, w[:, ::-1, ::-1])])
        return _after({0: apart, 1: mirrored}, super().plan(book, y, x, w, bias))


@dataclass(frozen=True)
class BatchedProduct(Step):
    """stage((a - its zero point) @ (b - its zero point)), with batches that broadcast."""

    a_zero_point: int
    b_zero_point: int
    stage: Stage

    def compute(self, a: Array, b: Array) -> Array:
        left, right = a.astype(np.int32) - self.a_zero_point, b.astype(np.int32) - self.b_zero_point
        return scale_sums(exact_product(left, right), self.stage)


def _swap_last_axes(x: TensorInfo) -> Copies:
    order = (*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2)
    return shuffle(TensorInfo.of(tuple(x.shape[axis] for axis in order), x.kind), x.shape, order)


@dataclass(frozen=True)
class BatchMatmul(Operator):
    name = "batch_matmul"
    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, a: TensorInfo, b: TensorInfo, *, to: QParams | None) -> TensorInfo:
        to = check_to(to, check_quantized("a", a, QUANTIZED_TYPES), QUANTIZED_TYPES)
        check_quantized("b", b, QUANTIZED_TYPES if a.dtype == INT16 else checks.BYTE_TYPES)
        check_rank("a", a, 2)
        check_rank("b", b, 2)
        m, k = a.shape[:-3:-1] if self.transpose_a else a.shape[-2:]
        rows, n = b.shape[:-3:-1] if self.transpose_b else b.shape[-2:]
        most = (
            2**22 if a.dtype == INT16 else safe_terms(a.dtype, b.dtype, a.zero_point, b.zero_point)
        )
        if k != rows or k > most:
            raise ValueError(
                f"a has shape {a.shape} and b has shape {b.shape}; give b a row for each column "
                f"of a, and at most {most}, so that no sum overflows"
            )
        batch = checks.broadcast(**{"a's batch": a.shape[:-2], "b's batch": b.shape[:-2]})
        return TensorInfo.of((*batch, m, n), to)

    def mixes_samples(self, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> bool:
        if len(y.shape) == 2:
            return self.transpose_a or b.data is None
        return broadcasts_samples(y, a, b)

    def plan(self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> Step:
        applies = {"16x8": a.dtype == INT16, "asymmetric": b.zero_point != 0}
        to = y.per_tensor
        rule = weighted_rule(book, self.name, b.scale, to, *holding(applies), x_scale=a.scale)
        stage = weighted_stage(self.name, rule, (a.scale, b.scale), to, None)
        product = BatchedProduct(a.zero_point, b.zero_point, stage)
        swapped = {
            i: _swap_last_axes(x)
            for i, x in enumerate((a, b))
            if (self.transpose_a, self.transpose_b)[i]
        }
        in_numpy = a.dtype == INT16 or callable(rule.rounding)
        return _after(swapped, Formula(product.compute) if in_numpy else product)
