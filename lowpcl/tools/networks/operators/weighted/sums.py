"""The step of every layer with weights: a weighted sum, and then an output stage."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lowpcl.core.checks import (
    FLOAT32,
    INT8,
    INT16,
    INT32_MAX,
    INT32_MIN,
    LIMITS,
    Array,
    DType,
    Tensor,
)
from lowpcl.core.products import check_accumulators
from lowpcl.core.rounding import add_bias, apply_stage, held_to
from lowpcl.core.stages import Stage
from lowpcl.core.steps import Split, Step
from lowpcl.tools.networks.operators.windows import Window
from lowpcl.tools.networks.tensors import TensorInfo

from .stages import apply_wide_stage, stage_at, takes_wide_sums
from .tiles import Tile, patches_of, tiles

# The reference works through so many terms at a time, which keeps them in the cache. A sum counts
# as eight, since a stage makes several copies of it.
_TILE_TERMS = 2**19


def _fits_int32(sums: Array) -> bool:
    return bool(sums.min(initial=0) >= INT32_MIN and sums.max(initial=0) <= INT32_MAX)


def scale_sums(exact: Array, stage: Stage) -> Array:
    """Exact sums, as the stage's accumulator holds them, and then through the stage."""
    if not stage.holds:
        return apply_stage(exact, stage)
    held = held_to(exact, stage.accumulator, stage.overflow)
    if takes_wide_sums(stage):
        return apply_wide_stage(held, stage)
    if not _fits_int32(held):
        raise OverflowError(
            f"a sum of {held.flat[np.abs(held).argmax()]} fits the rule's {stage.accumulator} "
            f"bits, but the rounding {stage.rounding!r} takes only int32; use 'float64', a "
            "function, or 'single' with a multiplier of at most 16 bits"
        )
    return apply_stage(held, stage)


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
    overflow: str = "raise"  # or "wrap", for sums that leave int32 and that no stage holds
    groups: int = 1  # each sees its own share of the input's channels
    saturates: bool = False  # whether pairs of products add up in int16
    own_bias: Array | None = None  # what stands for a float32 bias in the sums
    row_zero_points: Array | None = None  # in place of x's one

    @property
    def each_alone(self) -> bool:
        """Whether each channel is summed on its own. A saturating layer is always a product."""
        return self.depthwise and not self.saturates

    @property
    def needs_true_sums(self) -> bool:
        """Whether a sum that leaves int32 does anything but wrap, as it does in the kernels."""
        return self.overflow == "raise" or self.stages.main.holds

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

    def _centred_weights(self, x_dtype: DType, w: Array) -> Array:
        """Floats have a fast product. It is exact up to 2**24 in float32, and 2**53 in float64."""
        largest_sum = len(w) * 2**8 * 256**x_dtype.itemsize
        dtype = np.float32 if largest_sum <= 2**24 else np.float64
        return np.asarray(np.subtract(w, self.w_zero_point, dtype=dtype))

    def _product(self, rows: Array, w: Array, centred_w: Array) -> Array:
        centred = np.subtract(rows, np.reshape(self.x_zero_points, (-1, 1)), dtype=centred_w.dtype)
        exact: Array = (centred @ centred_w).astype(np.int64)
        if self.saturates:
            unsigned = rows.astype(np.int32) + 128 if rows.dtype == INT8 else rows
            exact -= lost_to_saturation(unsigned, w)
        return exact

    def _sums(self, seen: Array, w: Array, centred_w: Array) -> Array:
        """From [pixels, taps, depth] to [pixels, channels]."""
        if self.each_alone:  # with depth multiplier m, output c reads input c // m
            seen = seen.repeat(w.shape[1] // seen.shape[2], -1)
            centred = np.subtract(seen, self.x_zero_point, dtype=centred_w.dtype)
            return np.asarray(np.einsum("ptc,tc->pc", centred, centred_w), np.int64)
        shares = zip(*(np.split(a, self.groups, -1) for a in (seen, w, centred_w)), strict=True)
        return np.hstack([self._product(x.reshape(len(x), len(w)), *ws) for x, *ws in shares])

    def _by_tile(self, x: Array, w: Array, bias: Array | None) -> Iterator[tuple[Tile, Array]]:
        """Places in the result, each with its sums. So no large array of int64 is ever made."""
        if not self.y.size:
            return
        w, bias, (*outer, channels) = self.matrix(w), self.integer_bias(bias), self.y.shape
        centred = self._centred_weights(x.dtype, w)
        terms = w.size if self.each_alone else len(w) * self.groups
        most = max(_TILE_TERMS, w.size // 4) // max(terms, 8 * channels)
        if self.y.dtype == FLOAT32:  # each row may have parameters of its own
            most = self.y.size
        if self.window is None:
            x = x.reshape(*outer, len(w))
        for tile in tiles(outer, most):
            shape = [part.stop - part.start for part in tile]
            if self.window is None:
                seen = x[tile].reshape(math.prod(shape), 1, len(w))
            else:
                seen = patches_of(x, self.window, tile, self.x_zero_point)
            yield tile, add_bias(self._sums(seen, w, centred).reshape(*shape, channels), bias)

    def accumulators(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        """The sums, as int64."""
        exact = np.empty(self.y.shape, np.int64)
        for tile, sums in self._by_tile(x, w, bias):
            exact[tile] = sums
        return exact

    def extremes(self, x_dtype: DType, w: Array, bias: Array | None) -> Array:
        """The lowest and the highest accumulator that any input can give, for each channel."""
        centred = self.matrix(w).astype(np.int16) - np.int16(self.w_zero_point)
        up, down = (part(centred, 0).sum(0, np.int64) for part in (np.maximum, np.minimum))
        zero_points = self.x_zero_points
        low, high = LIMITS[x_dtype] - np.array([np.max(zero_points), np.min(zero_points)])
        sums = np.stack([low * up + high * down, high * up + low * down])
        return add_bias(sums, self.integer_bias(bias))

    def _overflows(self, exact: Array) -> bool:
        return self.overflow == "raise" and not self.stages.main.holds and not _fits_int32(exact)

    @cached_property
    def _stages_by_channel(self) -> list[tuple[slice, Stage]]:
        return [(channels, stage_at(stage, channels)) for channels, stage in self.stages.parts()]

    def finish(self, exact: Array) -> Array:
        """The results of these sums: all of the layer's, or those of some pixels."""
        if self._overflows(exact):
            check_accumulators(exact)
        parts = [scale_sums(exact[..., at], stage) for at, stage in self._stages_by_channel]
        return np.concatenate(parts, -1)

    def compute(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        y = np.empty(self.y.shape, self.y.dtype)
        for tile, exact in self._by_tile(x, w, bias):
            if self._overflows(exact):  # the error gives the place in the whole result
                check_accumulators(self.accumulators(x, w, bias))
            y[tile] = self.finish(exact)
        return y

    def compute_across_pixels(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        """For `stages` that are split along the whole result, and not along its channels."""
        if self._overflows(exact := self.accumulators(x, w, bias)):
            check_accumulators(exact)
        return self.stages.apply(lambda stage, sums: scale_sums(sums, stage), exact)
