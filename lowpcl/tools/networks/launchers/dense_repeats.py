"""Repeating a dense layer with a float32 result, on new rows with new scales.

Planning it takes the host a millisecond, which is longer than most products. So the second call
of a kind with prepared weights is recorded, and from then on it is replayed.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl

from lowpcl.core.checks import FLOAT32, Array, Tensor, on_device
from lowpcl.core.values import QArray
from lowpcl.opencl.products.repeats import contents, remember
from lowpcl.opencl.products.weights import Prepared
from lowpcl.opencl.runtime.calls import find_queue
from lowpcl.opencl.runtime.compiled import Compiled
from lowpcl.opencl.runtime.devices import in_main_thread, quickest_queue
from lowpcl.opencl.runtime.recorder import Recorder
from lowpcl.opencl.runtime.replay import ArrayRepeat
from lowpcl.opencl.runtime.views import View
from lowpcl.presets import Like, Preset
from lowpcl.tools.networks.operators.functions import plan_call
from lowpcl.tools.networks.operators.weighted.layers import DynamicDense
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum

from .convolutions import weighted_sum

_ON_HOST, _PRESET = (np.ndarray, type(None)), (str, Preset)


class _RowScalesVary(Recorder):
    """A product's only float32 constant is the scales of its rows. Each replay brings its own."""

    scales: tuple[View, ...] = ()

    def constant(self, values: Array) -> View:
        if values.dtype != FLOAT32:
            return super().constant(values)
        self.scales = (self.empty(values.shape, FLOAT32),)
        return self.scales[0]


class DenseRepeat:
    def __init__(self, x: QArray, w: Prepared, bias: Any, like: Like, overflow: str) -> None:
        step, y, *_ = plan_call(DynamicDense(None, True), None, like, bias, x=x, w=w)
        assert isinstance(step, WeightedSum)
        queue = _find_queue(x, w)
        with _RowScalesVary(queue) as call:
            rows, out = call.empty(x.shape, x.dtype), call.empty(y.shape, FLOAT32)
            weights = w if on_device(x.values) or queue is w.queue else w.values
            weighted_sum(replace(step, overflow=overflow), call, out, rows, weights, bias)
            replay = call.finish([rows, *call.scales], [out])
        self._compiled = Compiled(replay, [(y.shape, FLOAT32)], call.features.shares_host_memory)
        self._by_row = bool(call.scales)
        self._on_device: ArrayRepeat | None = None
        self.bias = contents(bias)

    def __call__(self, x: QArray) -> Tensor:
        values, scales = x.values, [x.params.scale] if self._by_row else []
        self._compiled.replay.target.check_floats("a scale", x.params.scale)
        if self._on_device and self._on_device.takes(values):
            return self._on_device(values, *scales)
        (y,) = self._compiled([values, *scales])
        if ArrayRepeat.can_follow(values, y):
            self._on_device = ArrayRepeat(self._compiled.replay, values, y)
        return y


def _find_queue(x: QArray, w: Prepared) -> cl.CommandQueue:
    """A small product is quicker on a queue that w is not prepared for."""
    if on_device(x.values):
        return find_queue([x.values, w])
    rows = math.prod(x.shape[:-1])
    return quickest_queue(w.queue, rows * (w.values.size + 32 * len(w.values)), 1)


def find_repeat(x: Any, w: Any, bias: Any, like: Like, overflow: Any) -> DenseRepeat | None:
    """None unless a call has come before that differs only in x's values and scales by row."""
    if not (isinstance(x, QArray) and isinstance(w, Prepared) and isinstance(bias, _ON_HOST)):
        return None
    if not (isinstance(like, _PRESET) and overflow in ("raise", "wrap")):
        return None
    values, p = x.values, x.params
    scale = p.scale.tobytes() if p.scale.size == 1 else None
    zero_point = p.zero_point if isinstance(p.zero_point, int) else p.zero_point.tobytes()
    place = values.queue if on_device(values) else in_main_thread()
    key = (values.shape, p.dtype, p.axis, scale, zero_point, like, overflow, place)
    repeat: DenseRepeat | None = w._repeats.get(key)
    if repeat and repeat.bias == contents(bias):
        return repeat
    if key not in w._repeats:
        remember(w._repeats, key, None)
    elif values.size and w.values.size and p.scale.size in (1, math.prod(x.shape[:-1])):
        repeat = w._repeats[key] = DenseRepeat(x, w, bias, like, overflow)
    return repeat
