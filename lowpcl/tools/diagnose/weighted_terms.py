"""A layer with weights, taken apart into the terms of its sums."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core.checks import FLOAT32, INT32, Array, Shape
from lowpcl.core.products import exact_product
from lowpcl.core.stages import Stage
from lowpcl.core.values import QArray, QParams
from lowpcl.presets import Rule
from lowpcl.tools.networks.operators.weighted.stages import integer_bias
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum
from lowpcl.tools.networks.operators.windows import patches

PADDING = 999  # no byte has this value


class Weighted(NamedTuple):
    """A layer with weights, and the operands that it was given."""

    operator: str
    step: WeightedSum
    x: QArray
    w: QArray
    given_bias: Array | None

    @property
    def bias(self) -> Array | None:
        """What is added to the integer sums."""
        bias: Array | None = self.step.integer_bias(self.given_bias)
        return bias

    @property
    def real_bias(self) -> Array | None:
        is_real = self.given_bias is not None and self.given_bias.dtype == FLOAT32
        return self.given_bias if is_real else None

    @property
    def shape(self) -> Shape:
        return self.step.y.shape

    @property
    def to(self) -> QParams:
        return self.step.y.per_tensor

    def accumulators(self) -> Array:
        return self.step.accumulators(self.x.values, self.w.values, self.given_bias)

    def in_groups(self, seen: Array) -> Array:
        """What each row of results reads, as [rows, terms, groups]."""
        groups = seen.shape[-1] if self.step.depthwise else self.step.groups
        if groups > 1:
            seen = seen.reshape(*seen.shape[:-1], groups, -1).swapaxes(-1, -2)
        return seen.reshape(
            math.prod(self.shape[:-1]), self.w.values.size // self.shape[-1], groups
        )

    def neutral(self) -> "Weighted":
        """With exact sums and a bias in integers, whatever its preset does."""
        step = replace(self.step, saturates=False)
        if not np.any(step.w_zero_point):  # some runtimes ignore it
            step = replace(step, w_zero_point=self.w.params.zero_point)
        if self.real_bias is not None:
            scales = self.x.params.scale, self.w.params.scale
            step = replace(step, own_bias=integer_bias(Rule("double"), scales, self.real_bias))
        return self._replace(step=step)


class Terms(NamedTuple):
    """A weighted layer as plain sums: output [row, channel] runs over x[row] and w[:, channel]."""

    x: Array  # [rows, K, groups], where each group of channels reads its own inputs
    w: Array  # [K, channels]
    x_zero_point: int
    w_zero_point: Array
    bias: Array

    @staticmethod
    def of(layer: Weighted) -> "Terms":
        x, w = layer.x.values.astype(np.int16), layer.step.matrix(layer.w.values).astype(np.int16)
        if layer.step.window is not None:
            x = patches(x, layer.step.window, PADDING)
        bias = 0 if layer.bias is None else layer.bias
        zero_points, biases = (
            np.full(w.shape[1], v, np.int64) for v in (layer.step.w_zero_point, bias)
        )
        return Terms(layer.in_groups(x), w, layer.step.x_zero_point, zero_points, biases)

    def at(self, rows: Array, channels: Array) -> "Terms":
        """Some outputs alone, as the channels of one row."""
        x = self.x[rows, :, channels * self.x.shape[2] // self.w.shape[1]].T[None]
        vectors = self.w_zero_point[channels], self.bias[channels]
        return Terms(x, self.w[:, channels], self.x_zero_point, *vectors)

    def filled(self, padding: int) -> Array:
        """x as [rows, K, 1] or [rows, K, channels], with this value for padding."""
        x, groups = np.where(self.x == PADDING, np.int16(padding), self.x), self.x.shape[2]
        return x if groups == 1 else x.repeat(self.w.shape[1] // groups, 2)

    def sums(self) -> Array:
        """[rows, channels], bias included."""
        x, w = self.filled(self.x_zero_point) - self.x_zero_point, self.w - self.w_zero_point
        sums = exact_product(x[..., 0], w) if x.shape[2] == 1 else np.einsum("rkc,kc->rc", x, w)
        return np.asarray(sums + self.bias)


def unclamped(stage: Any, **changes: Any) -> Stage:
    return replace(stage, dtype=INT32, min=None, max=None, **changes)  # type: ignore[no-any-return]


def bits_for(low: int, high: int) -> int:
    """The width of a signed integer that holds both.

    >>> bits_for(-128, 127), bits_for(0, 128)
    (8, 9)
    """
    return max(high, -low - 1, 1).bit_length() + 1
