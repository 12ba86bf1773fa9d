"""Launchers of the steps that select values: by their size, or by their place."""

import math

import numpy as np

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import INT32, Array, Tensor
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.operators.reducing.extremes import Extreme
from lowpcl.tools.networks.operators.resizing.resize import Resample, Taps


def extreme(step: Extreme, call: Call, out: View, x: Tensor) -> None:
    source, axes = call.dense(call.read("x", x)), step.axes
    count = math.prod(source.shape[axis] for axis in axes)
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    inner = math.prod(source.shape[max(axes, default=0) + 1 :])
    if any(axes[0] < axis < axes[-1] for axis in kept if axes):  # one stride must cover them all
        source, inner = call.dense(source.transpose(*kept, *axes)), 1
    name = "extreme_position" if step.position else "extreme"
    kernel = variant("layers/extremes.cl", name, X_TYPE=x.dtype, Y_TYPE=out.dtype, VECTOR_SIZE=1)
    tensors = out.buffer, out.offset, source.buffer, source.offset
    call.target.check_loops(2 * count)
    sign = 1 if step.largest else -1
    call.launch(kernel, out.size, *tensors, out.size // inner, count, inner, sign)


def _table(taps: Taps) -> Array:
    return np.stack([taps.first, taps.second, taps.share.view(INT32)], 1).astype(INT32)


def resample(step: Resample, call: Call, out: View, x: Tensor, *indices: Tensor) -> None:
    name = f"blend_{step.rounding}" if step.rounding else "pick"
    size = call.vector_size(INT32)
    kernel = variant("layers/resample.cl", name, X_TYPE=x.dtype, VECTOR_SIZE=size)
    tables = [call.constant(_table(taps)) for taps in (step.rows, step.columns)]
    sides = [table.shape[0] for table in tables]
    batch, _, _, channels = step.image
    items = batch * sides[0] * (sides[1] * cdiv(channels, size) if call.features.gpu else 1)
    call.target.check_loops(sides[1] * (cdiv(channels, size) + 3))
    image, buffers = call.dense(call.read("x", x)), [table.buffer for table in tables]
    tensors = out.buffer, out.offset, image.buffer, image.offset
    call.launch(kernel, items, *tensors, *buffers, *step.image, *sides)
