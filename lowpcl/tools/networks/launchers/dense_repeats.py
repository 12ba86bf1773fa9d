"""Replaying a dense layer with prepared weights and a float32 result, on rows with new scales."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lowpcl.core.checks import FLOAT32, Array, Tensor
from lowpcl.core.recent import Contents
from lowpcl.core.values import QArray, QParams
from lowpcl.opencl.products.weights import Prepared
from lowpcl.opencl.runtime.calls import find_queue
from lowpcl.opencl.runtime.programs import Kernel
from lowpcl.opencl.runtime.recorder import Recorder
from lowpcl.opencl.runtime.replay import Replay, form_of
from lowpcl.opencl.runtime.views import View
from lowpcl.presets import Like, Preset
from lowpcl.tools.networks.operators.functions import plan_call
from lowpcl.tools.networks.operators.weighted.layers import DynamicDense
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum

from .convolutions import weighted_sum


class _RowScalesVary(Recorder):
    """A product's only float32 constant is the scales of its rows. Each replay brings its own."""

    def constant(self, values: Array) -> View:
        if values.dtype == FLOAT32 and values.size > 1:
            return self.input("scales", values)
        return super().constant(values)


def _record(x: QArray, w: Prepared, bias: Array | None, like: Like, overflow: str) -> Replay | None:
    """None if numpy does some of the work, as that would hold on to the scales of this x."""
    step, y, *_ = plan_call(DynamicDense(None, True), None, like, bias, x=x, w=w)
    scales, rows = x.params.scale.size, math.prod(x.shape[:-1])
    if not (isinstance(step, WeightedSum) and w.values.size and scales in (1, rows)):
        return None
    with _RowScalesVary(find_queue([x.values, w])) as call:
        values, out = call.input("x", x.values), call.empty(y.shape, FLOAT32, "the result")
        weighted_sum(replace(step, overflow=overflow), call, out, values, w, bias)
        in_numpy = not all(isinstance(work, Kernel) for work, _ in call.steps)
        if in_numpy or len(call.inputs) != (2 if scales > 1 else 1):
            return None
        return call.finish([out])


def _repeat(replay: Replay, x: QArray) -> Tensor:
    replay.target.check_floats("a scale", x.params.scale)
    by_row = x.params.scale.size > 1
    return replay([x.values, x.params.scale] if by_row else [x.values])[0]


def find_repeat(
    x: object, w: object, bias: object, like: Like, overflow: object
) -> Callable[[QArray], Tensor] | None:
    """The same replay serves all calls that differ only in x's values and its scales by row."""
    if not (isinstance(x, QArray) and isinstance(w, Prepared)):
        return None
    if not (isinstance(x.params, QParams) and isinstance(bias, np.ndarray | None)):
        return None
    form, p = form_of(x.values), x.params
    if not (form and isinstance(like, str | Preset) and overflow in ("raise", "wrap")):
        return None
    scale = p.scale.tobytes() if p.scale.size == 1 else p.scale.size
    zero_point = p.zero_point if isinstance(p.zero_point, int) else p.zero_point.tobytes()
    key = (form, p.axis, scale, zero_point, like, overflow, Contents.of(bias))
    replay = w.replays.get(key)
    if replay is None and (replay := _record(x, w, bias, like, str(overflow))):
        w.replays.put(key, replay)
    return partial(_repeat, replay) if replay else None
