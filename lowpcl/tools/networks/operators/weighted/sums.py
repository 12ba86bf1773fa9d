"""The step of every layer with weights: a weighted sum, and then an output stage."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lowpcl.core.checks import FLOAT32, INT8, INT16, LIMITS, Array, DType, Tensor
from lowpcl.core.products import check_accumulators, exact_product
from lowpcl.core.rounding import add_bias, apply_stage, apply_wide_stage
from lowpcl.core.stages import Stage, stage_at
from lowpcl.core.steps import Split, Step
from lowpcl.core.tensors import TensorInfo
from lowpcl.core.windows import Window, patches


def lost_to_saturation(rows: Array, w: Array) -> Array:
    """What uint8 rows [M, K] times int8 w [K, N] lose if terms 2j and 2j + 1 add up in int16."""
    end = len(w) // 2 * 2  # a last product without a neighbour always fits
    first, second = w[0:end:2].astype(np.int32), w[1:end:2].astype(np.int32)
    low, high = LIMITS[INT16]
    most = 255 * (first + second)
    pairs, channels = np.nonzero((most < low) | (most > high))  # few pairs of real weights can
    lost = np.zeros((len(rows), w.shape[1]), np.int64)
    for channel in np.unique(channels):
        j = pairs[channels == channel]
        sums = rows[:, 2 * j] * first[j, channel] + rows[:, 2 * j + 1] * second[j, channel]
        lost[:, channel] = (sums - np.clip(sums, low, high)).sum(1)
    return lost


@dataclass(frozen=True)
class WeightedSum(Step):
    """y = stage(bias + the sum of (x - its zero point) * (w - its zero point)).

    Without a window, x is rows of K terms and w is [channels, K]. With one, x is images and w is
    [channels, height, width, depth], or [1, height, width, channels] if it is depthwise.
    """

    y: TensorInfo
    x_zero_point: int
    w_zero_point: int | Array  # one, or one for each channel
    window: Window | None
    depthwise: bool
    stages: Split[Stage]
    overflow: str = "raise"  # or "wrap" in int32, or "widen" to int64
    groups: int = 1  # each sees its own share of the input's channels
    saturates: bool = False  # whether pairs of products add up in int16
    own_bias: Array | None = None  # what stands for a float32 bias in the sums
    row_zero_points: Array | None = None  # in place of x's one

    @property
    def each_alone(self) -> bool:
        """Whether each channel is summed on its own. A saturating layer is always a product."""
        return self.depthwise and not self.saturates

    @property
    def x_zero_points(self) -> int | Array:
        return self.x_zero_point if self.row_zero_points is None else self.row_zero_points

    def integer_bias(self, bias: Tensor) -> Tensor:
        return self.own_bias if bias is not None and bias.dtype == FLOAT32 else bias

    def parts(self) -> Iterator[tuple[int, slice, Stage]]:
        """The group, output channels and stage of each part that is uniform."""
        channels = range(self.y.shape[-1])
        size = len(channels) // self.groups
        for group in range(self.groups):
            for columns, stage in self.stages.parts():
                start = max(channels[columns].start, group * size)
                outputs = slice(start, min(channels[columns].stop, (group + 1) * size))
                if channels[outputs]:
                    yield group, outputs, stage_at(stage, outputs)

    def matrix(self, w: Array) -> Array:
        """The stored weights as [terms, channels]."""
        if self.depthwise:
            return w.reshape(math.prod(w.shape[:3]), w.shape[3])
        return w.reshape(w.shape[0], math.prod(w.shape[1:])).T

    def _product(self, rows: Array, w: Array, centred_w: Array) -> Array:
        zero_points = self.x_zero_points
        exact = exact_product(rows.astype(np.int32) - np.reshape(zero_points, (-1, 1)), centred_w)
        if self.saturates:  # int8 inputs are first made unsigned
            exact -= lost_to_saturation(rows.astype(np.int32) + 128 * (rows.dtype == INT8), w)
        return exact

    def accumulators(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        """The sums, as int64."""
        w, shape, bias = self.matrix(w), self.y.shape, self.integer_bias(bias)
        centred = w.astype(np.int32) - self.w_zero_point
        if self.window is None:
            rows = x.reshape(math.prod(shape[:-1]), len(w))
            return add_bias(self._product(rows, w, centred).reshape(shape), bias)
        pixels = math.prod(shape[1:3])
        exact = np.empty((len(x), pixels, shape[3]), np.int64)
        for image, out in zip(x, exact, strict=True):
            seen = patches(image, self.window, self.x_zero_point)
            if self.each_alone:  # with depth multiplier m, output c reads input c // m
                seen = seen.reshape(pixels, len(w), -1).repeat(shape[3] // x.shape[3], -1)
                out[...] = ((seen.astype(np.int32) - self.x_zero_point) * centred).sum(1, np.int64)
                continue
            shares = (np.split(whole, self.groups, -1) for whole in (out, seen, w, centred))
            for target, rows, *weights in zip(*shares, strict=True):
                target[...] = self._product(rows.reshape(pixels, len(w)), *weights)
        return add_bias(exact.reshape(shape), bias)

    def extremes(self, x_dtype: DType, w: Array, bias: Array | None) -> Array:
        """The lowest and the highest accumulator that any input can give, for each channel."""
        centred = self.matrix(w).astype(np.int16) - np.int16(self.w_zero_point)
        up, down = (part(centred, 0).sum(0, np.int64) for part in (np.maximum, np.minimum))
        zero_points = self.x_zero_points
        low, high = LIMITS[x_dtype] - np.array([np.max(zero_points), np.min(zero_points)])
        sums = np.stack([low * up + high * down, high * up + low * down])
        return add_bias(sums, self.integer_bias(bias))

    def compute(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        exact = self.accumulators(x, w, bias)
        if self.overflow == "raise":
            check_accumulators(exact)
        y = np.empty(self.y.shape, self.y.dtype)
        scale = apply_wide_stage if self.overflow == "widen" else apply_stage
        for _, channels, stage in self.parts():
            y[..., channels] = scale(exact[..., channels], stage)
        return y

    def compute_across_pixels(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        """For `stages` that are split along the whole result, and not along its channels."""
        check_accumulators(exact := self.accumulators(x, w, bias))
        return self.stages.apply(lambda stage, sums: apply_stage(sums, stage), exact)
