"""Dynamic-range quantization: integer weights, and float32 activations that are quantized anew.

Each row or image of x gets a scale from its own range. The integer sums then go back to float32.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import FLOAT32, INT8, Array
from lowpcl.core.fixed_point import fma, round_away
from lowpcl.core.steps import Function
from lowpcl.presets.weighted import WEIGHTED
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.tensors import TensorInfo


class Quantized(NamedTuple):
    """x is about `centred * scale`. `centred` holds the int8 values, less their zero point."""

    centred: Array
    scale: Array


def _half_added(steps: Array, axes: tuple[int, ...]) -> Array:
    """LiteRT's x86 code adds one half in whole groups of 8, which takes 0.49999997 to 1."""
    shared = [steps.shape[axis] for axis in axes]
    places = np.arange(math.prod(shared)).reshape(shared)
    in_groups = places < places.size - places.size % 8
    return np.where(in_groups, np.trunc(steps + np.copysign(0.5, steps)), round_away(steps))


def _symmetric(x: Array, low: Array, high: Array, to_whole: Function) -> Quantized:
    largest = np.maximum(-low, high)
    largest = np.where(largest == 0, np.float32(127), largest)
    return Quantized(to_whole(x * (127 / largest)), largest / 127)


def _litert(x: Array, low: Array, high: Array, to_whole: Function) -> Quantized:
    """The zero point comes, in float64, from the end of the range that is nearer to 0."""
    scale = np.where(low == high, 1, (high - low).astype(np.float64) / 255)
    below, above = low / scale, high / scale
    zero_point = round_away(np.where(128 - below < 127 + above, -128 - below, 127 - above))
    stored = to_whole(x * (1 / scale.astype(FLOAT32))) + zero_point
    return Quantized(np.clip(stored, -128, 127) - zero_point, scale.astype(FLOAT32))


def _xnnpack(x: Array, low: Array, high: Array, to_whole: Function) -> Quantized:
    """As LiteRT's, but all in float32, and the zero point's ties go to even."""
    inverse = 255 / np.where(low == high, np.float32(255), high - low)
    below, above = low * inverse, high * inverse
    zero_point = np.rint(np.where((below - 128) + (above + 127) > 0, -128 - below, 127 - above))
    stored = to_whole(x * inverse) + zero_point
    return Quantized(np.clip(stored, -128, 127) - zero_point, 1 / inverse)


class DynamicRange(NamedTuple):
    """One runtime's way."""

    method: Callable[[Array, Array, Array, Function], Quantized]
    to_whole: Function
    axes: tuple[int, ...]  # the values of x along these share a scale
    w_scale: Array

    def compute(self, product: Function, x: Array, w: Array, bias: Array) -> Array:
        """Old converters call their int8 weights uint8. float64 holds the sums exactly."""
        low, high = (end(self.axes, keepdims=True, initial=0) for end in (x.min, x.max))
        centred, scale = self.method(x, low, high, self.to_whole)
        sums = product(centred.astype(np.float64), w.view(INT8).astype(np.float64)).astype(FLOAT32)
        if self.method is _xnnpack:
            return fma(sums * scale, self.w_scale, bias)
        return np.asarray(sums * (scale * self.w_scale) + bias)


def plan_dynamic_range(
    book: Rulebook, w: TensorInfo, symmetric: bool, axes: tuple[int, ...], *cases: str
) -> DynamicRange:
    """A file may ask for a `symmetric` range. XNNPACK takes no notice of that."""
    assert w.params
    for operator in WEIGHTED:
        book.refuse_narrow_accumulator(operator, "a dynamic-range model")
    w_scale, asked = np.asarray(w.params.scale, FLOAT32), _symmetric if symmetric else _litert
    match book.rule("dynamic_range", *cases, w.dtype.name).rounding:
        case "away":
            return DynamicRange(asked, round_away, axes, w_scale)
        case "half_added":
            return DynamicRange(asked, partial(_half_added, axes=axes), axes, w_scale)
        case "symmetric":
            return DynamicRange(_symmetric, round_away, axes, w_scale)
        case "even":
            return DynamicRange(_xnnpack, np.rint, axes, w_scale)
        case "even_by_pixel":
            return DynamicRange(_xnnpack, np.rint, (-1,), w_scale)
        case _:
            return DynamicRange(_xnnpack, round_away, (-1,), w_scale)
