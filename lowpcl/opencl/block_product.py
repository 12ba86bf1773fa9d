"""The product with weights in blocks: choosing a kernel of kernels/blocks/, and launching it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from lowpcl.core.block_arrays import BLOCK_TYPES, BlockQArray
from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import FLOAT32, INT8, INT32, Tensor
from lowpcl.opencl.drivers.features import Features
from lowpcl.opencl.runtime.calls import Call, find_queue
from lowpcl.opencl.runtime.programs import Variant, variant
from lowpcl.opencl.runtime.soundness import is_sound
from lowpcl.opencl.runtime.transfers import to_host
from lowpcl.opencl.runtime.views import View
from lowpcl.presets import Like
from lowpcl.presets.block_rules import BlockProduct, check_block_product

from .block_weights import PANEL, block_defines, panels_of, shared_offset


class BlockKernel(NamedTuple):
    """A tile of `rows` by `columns` takes a group of `local_size` work-items, or else just one."""

    name: str
    file: str
    vector_size: int
    rows: int
    columns: int
    local_size: int | None = None


def tuned_kernels(features: Features, block: int, m: int) -> Iterator[BlockKernel]:
    """Those that the device can run, best first, with tiles that suit m rows."""
    if features.nvidia >= (8, 0) and block % 32 == 0:
        rows = 8 if m <= 8 else 16
        yield BlockKernel("blocks_nvidia", "nvidia/product.cl", 2, rows, 4 * PANEL, 128)
    rows = 1 if m == 1 else 4
    if "vnni" in features.x86:
        yield BlockKernel("blocks_vnni", "x86/product.cl", 16, rows if m <= 4 else 8, PANEL, 1)
    if "avx2" in features.x86:
        yield BlockKernel("blocks_avx2", "x86/product.cl", 8, rows, PANEL, 1)


def _launch(
    kernel: BlockKernel, step: BlockProduct, call: Call, y: View, x: Tensor, bias: Tensor
) -> None:
    p, (n, k), m = step.w.params, step.w.shape, math.prod(x.shape[:-1])
    rows, tiles, blocks = kernel.rows, cdiv(m, kernel.rows), cdiv(k, p.block)
    call.target.check_loops(k // 4)
    q = call.empty((tiles, blocks, rows, p.block), INT8).buffer
    row_blocks = call.empty((tiles, blocks, rows, 2), INT32).buffer
    options = {"BLOCK": p.block, "ROWS": rows, "EVEN": int(step.rows == "even")}
    quantizer = variant("blocks/rows.cl", "quantize_rows", VECTOR_SIZE=8, **options)
    call.launch(quantizer, tiles * blocks * rows, q, row_blocks, call.whole("x", x).buffer, m, k)

    options = block_defines(p) | {"ROWS": rows, "VECTOR_SIZE": kernel.vector_size}
    options["SCALES_FIRST"] = int(step.order == "scales_first")
    product = Variant(f"blocks/{kernel.file}", kernel.name, (*options.items(),), kernel.local_size)
    items = tiles * cdiv(n, kernel.columns) * (kernel.local_size or 1)
    weights = *panels_of(step.w, call.target.queue), shared_offset(p)
    bias = None if bias is None else call.whole("bias", bias).buffer
    limits = np.array(step.bounds, FLOAT32).tobytes()
    call.launch(product, items, y.buffer, q, row_blocks, *weights, bias, m, n, blocks, limits)


def _is_right(queue: cl.CommandQueue, kernel: BlockKernel, step: BlockProduct) -> bool:
    """On random weights of the same kind as the step's, with leftovers on every side."""
    p, rng = step.w.params, np.random.default_rng(0)
    kind, n, blocks = BLOCK_TYPES[p.dtype], 2 * PANEL + 5, 35
    integers = rng.integers(kind.low, kind.high + 1, (n, blocks * p.block - 3))
    scale = rng.standard_normal((n, blocks)).astype(p.scale.dtype)
    zero_point = p.zero_point if isinstance(p.zero_point, int) else integers[:, :blocks]
    step = replace(step, w=BlockQArray(integers, scale, zero_point, dtype=p.dtype, block=p.block))
    x = rng.standard_normal((kernel.rows + 1, step.w.shape[1]), np.float32)
    with Call(x, queue=queue) as call:
        _launch(kernel, step, call, call.output((len(x), n), FLOAT32), x, None)
        return np.array_equal(call.result(), step.compute(x))


def launch_block_product(
    step: BlockProduct, call: Call, out: View, x: Tensor, bias: Tensor = None
) -> None:
    """With the best kernel that passes its self-check. `out` is dense, at its buffer's start."""
    p, target = step.w.params, call.target
    for kernel in tuned_kernels(call.features, p.block, math.prod(x.shape[:-1])):
        build = (kernel, step.order, *block_defines(p).values())
        if is_sound(target, kernel.name, build, partial(_is_right, target.queue, kernel, step)):
            return _launch(kernel, step, call, out, x, bias)
    _launch(BlockKernel("blocks_portable", "portable.cl", 4, 1, 1), step, call, out, x, bias)


def prepare_blocks(w: BlockQArray, queue: cl.CommandQueue | None) -> BlockQArray:
    """For the function `prepare`. Blocks on the host are constant, so they need no copy."""
    prepared, queue = w.holding(to_host(w.values)), find_queue([w, w.values], queue)
    prepared.__dict__.update(layouts=w.layouts, queue=queue)
    panels_of(prepared, queue)
    return prepared


def fully_connected(
    x: Tensor,
    w: BlockQArray,
    bias: Tensor = None,
    *,
    to: object,
    activation: str | None = None,
    like: Like | None = None,
) -> Tensor:
    """float32 x [..., K] times w [N, K] in blocks, plus bias [N]. `like` is "ggml" unless given."""
    step, x, bias = check_block_product(x, w, bias, to, activation, like)
    with Call(x, w, w.values, bias) as call:
        launch_block_product(step, call, call.output(step.result_shape(x), FLOAT32), x, bias)
        return call.result()
