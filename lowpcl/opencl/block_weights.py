"""Launchers of the kernels that make, read and lay out weights in blocks."""

import math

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
    sizes = shared_offset(p), math.prod(p.scale.shape[:-1]), p.length
    call.launch(kernel, out.size, out.buffer, source.buffer, factors.buffer, zero_points, *sizes)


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
        call.target.check_floats("a scale", q.params.scale.astype(FLOAT32), bits=100)
        inputs = call.whole("q", q.values), call.read("the scales", q.params.scale)
        _convert(call, "dequantize_blocks", q.params, call.output(q.shape, FLOAT32), *inputs)
        return call.result()


def _pack(call: Call, columns: Tensor, size: int) -> cl.Buffer | None:
    """[N, ...] in panels, as elements of `size` bytes."""
    n, length = len(columns), math.prod(columns.shape[1:]) * columns.dtype.itemsize // size
    elements = cdiv(n, PANEL) * PANEL * length
    panels: cl.Buffer | None = call.empty((elements, size), UINT8, "w").buffer
    kernel = variant("blocks/panels.cl", "pack_panels", VECTOR_SIZE=1)
    call.launch(kernel, elements, panels, call.whole("w", columns).buffer, n, length, size, PANEL)
    return panels


def panels_of(w: BlockQArray, queue: cl.CommandQueue) -> list[cl.Buffer | None]:
    """The words, scales and zero points that products read. Made once for each context."""
    if queue.context not in w.layouts:
        with Call(queue=queue) as call:
            scale, zero_point = w.params.scale, w.params.zero_point
            call.target.check_floats("a scale", scale.astype(FLOAT32))
            buffers = [_pack(call, w.values, 4), _pack(call, scale, scale.itemsize)]
            buffers.append(None if isinstance(zero_point, int) else _pack(call, zero_point, 1))
            queue.finish()  # other queues and threads may use them from now on
        w.layouts[queue.context] = buffers
    return w.layouts[queue.context]
