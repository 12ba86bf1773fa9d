"""Operators for the products of dynamic quantization, and for those with weights in blocks."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lowpcl.core import checks
from lowpcl.core.block_arrays import BlockQArray
from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT32, Array
from lowpcl.core.stages import IntegerScale
from lowpcl.core.steps import Split, Step
from lowpcl.core.values import QParams
from lowpcl.presets import Rule
from lowpcl.presets.block_rules import plan_block_product
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.operators.weighted.layers import (
    Conv2D,
    DepthwiseConv2D,
    DynamicLayer,
    FullyConnected,
)
from lowpcl.tools.networks.tensors import TensorInfo

from .groups import Fusable, Way


class _IntegerSums(DynamicLayer):
    """The int32 sums of x's stored values. The bias takes out x's zero point, which may vary."""

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, *, to: QParams | None
    ) -> TensorInfo:
        checks.as_dtype("the dtype of x", x.dtype, BYTE_TYPES)
        return TensorInfo.of(self.check_constants(x, w, bias), INT32)

    def plan(
        self,
        book: Rulebook,
        y: TensorInfo,
        x: TensorInfo,
        w: TensorInfo,
        bias: TensorInfo | None = None,
    ) -> Step:
        rule = book.rule_if_any(self.name) or Rule("exact")
        stored = TensorInfo.of(x.shape, QParams(1.0, 0, x.dtype))
        step = self.summing(book, rule, y, stored, w, Split(IntegerScale(1, 0, dtype=INT32)))
        return self.on_the_chip(book, x, step)


class IntegerDense(_IntegerSums, FullyConnected):
    name = "integer_dense"
    static = "fully_connected"


class IntegerConv2D(_IntegerSums, Conv2D):
    name = "integer_conv2d"
    static = "conv2d"


class IntegerDepthwise(_IntegerSums, DepthwiseConv2D):
    name = "integer_depthwise"
    static = "depthwise_conv2d"


class ZeroPointTerm(Operator):
    """What x's zero point adds to each channel's sum, from the sum of that channel's weights."""

    name = "zero_point_term"

    def infer(self, zero_point: TensorInfo, sums: TensorInfo, *, to: QParams | None) -> TensorInfo:
        return TensorInfo.of(sums.shape, INT32)

    def plan(self, book: Rulebook, y: TensorInfo, *operands: TensorInfo) -> Step:
        return Formula(lambda zero_point, sums: sums * np.int32(-zero_point.item()))


@dataclass(frozen=True)
class BlockDense(Operator):
    """float32 x times weights in blocks. It `quantizes` x block by block, or else dequantizes w."""

    name = "block_dense"
    w: BlockQArray
    quantizes: bool

    def infer(
        self, x: TensorInfo, bias: TensorInfo | None = None, *, to: QParams | None
    ) -> TensorInfo:
        outputs, terms = self.w.shape
        for operand in filter(None, (x, bias)):
            checks.as_dtype("the type of its operands", operand.dtype, [FLOAT32])
        if x.shape[-1:] != (terms,) or (bias and bias.shape != (outputs,)):
            raise ValueError(f"its operands do not fit weights of shape {self.w.shape}")
        return TensorInfo.of((*x.shape[:-1], outputs), FLOAT32)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo, *bias: TensorInfo) -> bool:
        return len(x.shape) == 1 or any(tensor.data is None for tensor in bias)

    def plan(self, book: Rulebook, y: TensorInfo, *operands: TensorInfo) -> Step:
        if self.quantizes:
            book.refuse_narrow_accumulator("fully_connected", "weights in blocks")
            return plan_block_product(book, self.w)
        book.rule("float_function", "float32")
        weights = cache(lambda: self.w.reals().T)

        def compute(x: Array, bias: Array | int = 0) -> Array:
            """A row at a time, so that its bits do not depend on the batch."""
            return np.asarray((x[..., None, :] @ weights())[..., 0, :] + bias)

        return Formula(compute)


class WeightsOnly(Fusable):
    """MatMul of floats by dequantized weights, which an optimizing runtime makes a MatMulNBits."""

    def as_written(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        definition = layer.definition
        assert isinstance(definition, BlockDense)
        return replace(definition, quantizes=False).plan(book, *tensors)
