"""Launchers of the steps that select values: by their size, or by their place."""

import math

import numpy as np

from ...core.checks import INT32, Array, Tensor
from ...core.windows import check_window
from ...operators.extremes import Extreme
from ...operators.resize import Resample, Taps
from ..runtime.calls import Call
from ..runtime.programs import variant
from ..runtime.views import View
from .windows import slide


def extreme(step: Extreme, call: Call, out: View, x: Tensor) -> None:
    source, axes = call.dense(call.read("x", x)), step.axes
    count = math.prod(source.shape[axis] for axis in axes)
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    inner = math.prod(source.shape[max(axes, default=0) + 1 :])
    if any(axes[0] < axis < axes[-1] for axis in kept if axes):  # one stride must cover them all
        source, inner = call.dense(source.transpose(*kept, *axes)), 1
    first = source.restride((out.size // inner, inner), (count * inner, 1))
    name, size = "extreme_position" if step.position else "extreme", call.vector_size(INT32)
    kernel = variant("layers/extremes.cl", name, A_TYPE=x.dtype, Y_TYPE=out.dtype, VECTOR_SIZE=size)
    sign = 1 if step.largest else -1
    call.map(kernel, out.reshape(first.shape), first, scalars=(count, inner, sign))


def _table(taps: Taps) -> Array:
    return np.stack([taps.first, taps.second, taps.share.view(INT32)], 1).astype(INT32)


def resample(step: Resample, call: Call, out: View, x: Tensor, *indices: Tensor) -> None:
    name = f"blend_{step.rounding}" if step.rounding else "pick"
    size = call.vector_size(INT32)
    kernel = variant("layers/resample.cl", name, X_TYPE=x.dtype, VECTOR_SIZE=size)
    tables = [call.constant(_table(taps)) for taps in (step.rows, step.columns)]
    sides = tuple(table.shape[0] for table in tables)
    image = call.dense(call.read("x", x)).reshape(step.image)
    images = [out.reshape((image.shape[0], *sides, image.shape[3])), image]
    pixels = check_window(sides, (1, 1), 1, "valid")
    slide(call, kernel, pixels, images, *(t.buffer for t in tables))
