"""Repeating a dense layer with a float32 result, on new rows with new scales.

Planning it takes the host a millisecond, which is longer than most products. So the second call
of a kind with prepared weights is recorded, and from then on it is replayed.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl

from ...core.checks import FLOAT32, Array, Tensor, on_device
from ...core.presets import Like, as_preset
from ...core.values import QArray
from ...operators.functions import plan_call
from ...operators.weighted import DynamicDense, WeightedSum
from ..products.repeats import remember
from ..products.weights import Prepared
from ..runtime.calls import find_queue
from ..runtime.compiled import Compiled
from ..runtime.devices import quickest_queue
from ..runtime.recorder import Recorder
from ..runtime.replay import ArrayRepeat
from ..runtime.views import View
from .convolutions import weighted_sum


class _RowScalesVary(Recorder):
    """A product's only float32 constant is the scales of its rows. Each replay brings its own."""

    scales: tuple[View, ...] = ()

    def constant(self, values: Array) -> View:
        if values.dtype != FLOAT32:
            return super().constant(values)
        self.scales = (self.empty(values.shape, FLOAT32),)
        return self.scales[0]


class DenseRepeat:
    def __init__(
        self, x: QArray, w: Prepared, bias: Any, like: Like, overflow: str, queue: cl.CommandQueue
    ) -> None:
        step, y, self._book, _ = plan_call(DynamicDense(None, True), None, like, bias, x=x, w=w)
        assert isinstance(step, WeightedSum)
        with _RowScalesVary(queue) as call:
            rows, out = call.empty(x.shape, x.dtype), call.empty(y.shape, FLOAT32)
            weights = w if on_device(x.values) or queue is w.queue else w.values  # see find_repeat
            weighted_sum(replace(step, overflow=overflow), call, out, rows, weights, bias)
            replay = call.finish([rows, *call.scales], [out])
        self._compiled = Compiled(replay, [(y.shape, FLOAT32)], call.features.shares_host_memory)
        self._by_row = bool(call.scales)
        self._on_device: ArrayRepeat | None = None
        self.bias = _contents(bias)

    def __call__(self, x: QArray) -> Tensor:
        self._book.warn()
        values, scales = x.values, [x.params.scale] if self._by_row else []
        if self._on_device and self._on_device.takes(values):
            return self._on_device(values, *scales)
        (y,) = self._compiled([values, *scales])
        if ArrayRepeat.can_follow(values, y):
            self._on_device = ArrayRepeat(self._compiled.replay, values, y)
        return y


def _contents(bias: Array | None) -> object:
    return None if bias is None else (bias.shape, bias.dtype, bias.tobytes())


def find_repeat(x: Any, w: Any, bias: Any, like: Like, overflow: Any) -> DenseRepeat | None:
    """None unless a call has come before that differs only in x's values and scales by row."""
    if not (isinstance(x, QArray) and isinstance(w, Prepared) and overflow in ("raise", "wrap")):
        return None
    if not (x.values.size and w.values.size and isinstance(bias, np.ndarray | None)):
        return None
    p, shape = x.params, x.values.shape
    queue, rows = find_queue([x.values, w]), math.prod(shape[:-1])
    if p.scale.size not in (1, rows):
        return None
    if not on_device(x.values):  # a small product is quicker on a queue that w is not prepared for
        queue = quickest_queue(queue, rows * (w.values.size + 32 * len(w.values)), 1)
    scale = p.scale.tobytes() if p.scale.size == 1 else None
    zero_point = np.asarray(p.zero_point).tobytes()
    key = (shape, p.dtype, p.axis, scale, zero_point, as_preset(like), overflow, queue)
    if key not in w._repeats:
        remember(w._repeats, key, None)
        return None
    repeat: DenseRepeat | None = w._repeats.get(key)
    if repeat is None or repeat.bias != _contents(bias):
        repeat = w._repeats[key] = DenseRepeat(x, w, bias, like, overflow, queue)
    return repeat
