"""Launchers of the kernels that make, read and lay out weights in blocks."""

import math
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from lowpcl.core.block_arrays import BLOCK_TYPES, BlockParams, BlockQArray, from_packed
from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import FLOAT32, INT8, UINT8, Tensor
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View
from lowpcl.presets.block_rules import RoundedBlocks

PANEL = 16  # as in kernels/blocks/blocks.h


def block_defines(p: BlockParams) -> dict[str, int]:
    """The build options that describe weights, in kernels/blocks/blocks.h."""
    return {
        "BLOCK": p.block,
        "BITS": BLOCK_TYPES[p.dtype].bits,
        "HALF_SCALES": int(p.scale.dtype == np.float16),
        "ZERO_POINTS": int(not isinstance(p.zero_point, int)),
    }


def shared_offset(p: BlockParams) -> int:
    """The part of the stored value of real 0 that is the same in all blocks."""
    return BLOCK_TYPES[p.dtype].lift + (p.zero_point if isinstance(p.zero_point, int) else 0)


def _convert(call: Call, name: str, p: BlockParams, out: View, source: View, factors: View) -> None:
    """Launch a kernel of kernels/blocks/weights.cl."""
    kernel = variant("blocks/weights.cl", name, VECTOR_SIZE=1, **block_defines(p))
    zero_points = None if isinstance(p.zero_point, int) else call.read("w", p.zero_point).buffer
    buffers = out.buffer, source.buffer, factors.buffer, zero_points
    call.launch(
        kernel, out.size, *buffers, shared_offset(p), math.prod(p.scale.shape[:-1]), p.length
    )


def quantize_blocks(step: RoundedBlocks, x: Tensor) -> BlockQArray:
    p, bits = step.params, BLOCK_TYPES[step.params.dtype].bits
    with Call(x) as call:
        call.target.check_floats("the inverse of a scale", step.inverse, bits=100)
        inputs = call.whole("x", x), call.read("the scales", step.inverse)
        out = call.output((*p.scale.shape, p.block * bits // 8), UINT8 if bits == 4 else INT8)
        _convert(call, "quantize_blocks", p, out, *inputs)
        return from_packed(call.result(), p)


def dequantize_blocks(q: BlockQArray) -> Tensor:
    with Call(q.values) as call:
        call.target.check_floats("a scale", q.params.scale, bits=100)
        inputs = call.whole("q", q.values), call.read("the scales", q.params.scale)
        _convert(call, "dequantize_blocks", q.params, call.output(q.shape, FLOAT32), *inputs)
        return call.result()


class Panels(NamedTuple):
    """The buffers from which products read a matrix of weights."""

    words: cl.Buffer | None
    scales: cl.Buffer | None
    zero_points: cl.Buffer | None = None


def _pack(call: Call, columns: Tensor, size: int) -> View:
    """[N, ...] in panels, as elements of `size` bytes."""
    n, length = len(columns), math.prod(columns.shape[1:]) * columns.dtype.itemsize // size
    panels = call.empty((cdiv(n, PANEL), length, PANEL, size), UINT8, "w")
    kernel = variant("blocks/panels.cl", "pack_panels", VECTOR_SIZE=1)
    source = call.whole("w", columns)
    call.launch(kernel, panels.size // size, panels.buffer, source.buffer, n, length, size, PANEL)
    return panels


def panels_of(w: BlockQArray, queue: cl.CommandQueue) -> Panels:
    """Made at the first use in each context."""
    p = w.params
    if queue.context not in w.layouts:
        with Call(queue=queue) as call:
            call.target.check_floats("a scale", p.scale)
            views = [_pack(call, w.values, 4), _pack(call, p.scale, p.scale.itemsize)]
            if not isinstance(p.zero_point, int):
                views.append(_pack(call, p.zero_point, 1))
            queue.finish()  # other queues and threads may use them from now on
        w.layouts[queue.context] = Panels(*(view.buffer for view in views))
    panels: Panels = w.layouts[queue.context]
    return panels
