"""The product with weights in blocks: choosing a kernel of kernels/blocks/, and launching it."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from lowpcl.core.block_arrays import BLOCK_TYPES, BlockQArray
from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import FLOAT32, INT8, INT32, Tensor, on_device
from lowpcl.core.recent import Contents
from lowpcl.opencl.drivers.features import Features
from lowpcl.opencl.runtime.calls import Call, find_queue
from lowpcl.opencl.runtime.programs import Variant, variant
from lowpcl.opencl.runtime.recorder import Recorder
from lowpcl.opencl.runtime.replay import form_of
from lowpcl.opencl.runtime.soundness import is_sound
from lowpcl.opencl.runtime.views import View
from lowpcl.presets import Like
from lowpcl.presets.block_rules import BlockProduct, check_block_product

from .block_weights import PANEL, block_defines, panels_of, shared_offset


class BlockKernel(NamedTuple):
    """A group of `local_size` work-items computes a tile of rows by `columns`."""

    name: str
    file: str
    vector_size: int
    heights: tuple[int, ...]  # of a tile: the first that holds all rows is taken, or else the last
    columns: int
    local_size: int | None  # None for any, with a work-item to each tile
    runs_on: Callable[[Features, int], bool]  # given the size of a block


def _has_tensor_cores(features: Features, block: int) -> bool:
    return features.nvidia >= (8, 0) and block % 32 == 0


PORTABLE = BlockKernel("blocks_portable", "portable.cl", 4, (1,), 1, None, lambda *_: True)
TUNED_KERNELS = (
    BlockKernel(
        "blocks_nvidia", "nvidia/product.cl", 2, (8, 16), 4 * PANEL, 128, _has_tensor_cores
    ),
    BlockKernel(
        "blocks_vnni", "x86/product.cl", 16, (1, 4, 8), PANEL, 1, lambda f, _: "vnni" in f.x86
    ),
    BlockKernel("blocks_avx2", "x86/product.cl", 8, (1, 4), PANEL, 1, lambda f, _: "avx2" in f.x86),
)


def _launch(
    kernel: BlockKernel,
    rows: int,
    step: BlockProduct,
    call: Call,
    y: View,
    x: View,
    bias: View | None,
) -> None:
    p, (n, k), m = step.w.params, step.w.shape, math.prod(x.shape[:-1])
    tiles, blocks = cdiv(m, rows), cdiv(k, p.block)
    call.target.check_loops(k // 4)
    q = call.empty((tiles, blocks, rows, p.block), INT8)
    row_blocks = call.empty((tiles, blocks, rows, 2), INT32)
    options = {"BLOCK": p.block, "ROWS": rows, "EVEN": int(step.rows == "even")}
    quantizer = variant("blocks/rows.cl", "quantize_rows", VECTOR_SIZE=8, **options)
    call.launch(quantizer, tiles * blocks * rows, q.buffer, row_blocks.buffer, x.buffer, m, k)

    options = block_defines(p) | {"ROWS": rows, "VECTOR_SIZE": kernel.vector_size}
    options["SCALES_FIRST"] = int(step.order == "scales_first")
    product = Variant(f"blocks/{kernel.file}", kernel.name, (*options.items(),), kernel.local_size)
    items = tiles * cdiv(n, kernel.columns) * (kernel.local_size or 1)
    weights = *panels_of(step.w, call.target.queue), shared_offset(p)
    buffers = y.buffer, q.buffer, row_blocks.buffer, *weights, bias.buffer if bias else None
    call.launch(product, items, *buffers, m, n, blocks, *step.bounds)


def _is_right(queue: cl.CommandQueue, kernel: BlockKernel, rows: int, step: BlockProduct) -> bool:
    """On random weights of the same kind as the step's, with leftovers on every side."""
    p, rng = step.w.params, np.random.default_rng(0)
    kind, n, blocks = BLOCK_TYPES[p.dtype], 2 * PANEL + 5, 35
    integers = rng.integers(kind.low, kind.high + 1, (n, blocks * p.block - 3))
    scale = rng.standard_normal((n, blocks)).astype(p.scale.dtype)
    zero_point = p.zero_point if isinstance(p.zero_point, int) else integers[:, :blocks]
    w = BlockQArray(integers, scale, zero_point, dtype=p.dtype, block=p.block)
    x, step = rng.standard_normal((rows + 1, w.shape[1]), np.float32), replace(step, w=w)
    with Call(x, queue=queue) as call:
        source = call.whole("x", x)
        _launch(kernel, rows, step, call, call.output((len(x), n), FLOAT32), source, None)
        return np.array_equal(call.result(), step.compute(x))


def launch_block_product(
    step: BlockProduct, call: Call, out: View, x: Tensor, bias: Tensor = None
) -> None:
    """With the best kernel that passes its self-check. `out` is dense, at its buffer's start."""
    if out.size == 0:
        return
    views = out, call.whole("x", x), None if bias is None else call.whole("bias", bias)
    p, m = step.w.params, math.prod(x.shape[:-1])
    for kernel in TUNED_KERNELS:
        rows = next((height for height in kernel.heights if height >= m), kernel.heights[-1])
        build = (rows, step.order, *block_defines(p).values())
        check = partial(_is_right, call.target.queue, kernel, rows, step)
        if kernel.runs_on(call.features, p.block) and is_sound(
            call.target, kernel.name, build, check
        ):
            return _launch(kernel, rows, step, call, *views)
    _launch(PORTABLE, 1, step, call, *views)


def prepare_blocks(w: BlockQArray, queue: cl.CommandQueue | None) -> BlockQArray:
    """For the function `prepare`. Blocks are constant, so they need no snapshot."""
    prepared, queue = w.holding(w.values), find_queue([w, w.values], queue)
    prepared.__dict__.update(layouts=w.layouts, queue=queue)
    panels_of(prepared, queue)
    return prepared


def _replay_key(x: Tensor, bias: Tensor, *settings: object) -> Hashable:
    """What two calls must share for one to replay the other. None if this one cannot be."""
    if form_of(x) is None or x.dtype != FLOAT32:
        return None
    if not (on_device(bias) or isinstance(bias, np.ndarray | None)):
        return None
    if not all(isinstance(setting, Hashable) for setting in settings):  # the checks say why
        return None
    return form_of(x), form_of(bias) if on_device(bias) else Contents.of(bias), *settings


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
    queue = find_queue([x, w, w.values, bias])
    key = _replay_key(x, bias, to, activation, like, queue)
    given = [x, bias] if on_device(bias) else [x]  # a bias on the host is part of the replay
    if replay := w.replays.get(key):
        return replay(given)[0]
    step, x, bias = check_block_product(x, w, bias, to, activation, like)
    shape = (*x.shape[:-1], w.shape[0])
    if key is None or 0 in shape:
        with Call(x, queue=queue) as call:
            launch_block_product(step, call, call.output(shape, FLOAT32), x, bias)
            return call.result()
    with Recorder(queue) as call:
        y = call.empty(shape, FLOAT32, "the result")
        x = call.input("x", x)
        launch_block_product(
            step, call, y, x, call.input("bias", bias) if on_device(bias) else bias
        )
        replay = w.replays.put(key, call.finish([y]))
    return replay(given)[0]
