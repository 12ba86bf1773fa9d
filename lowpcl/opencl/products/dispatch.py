"""Choosing a strategy for a product, and launching it."""

import functools
import math
from collections.abc import Iterator

import numpy as np
import pyopencl as cl

from lowpcl.core.blocks import Blocks
from lowpcl.core.checks import INT32, LIMITS, Array, DType, Shape, either
from lowpcl.core.products import BLOCKED_STRATEGIES, Epilogue, Product, exact_product, is_zero
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import SCALING_ROUNDINGS, make_stage
from lowpcl.core.stages import Stage
from lowpcl.core.values import QParams
from lowpcl.opencl.drivers.features import Features
from lowpcl.opencl.errors import BuildError, DeviceError, GroupError, LimitError
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.devices import describe
from lowpcl.opencl.runtime.soundness import is_sound, reject
from lowpcl.opencl.runtime.views import View, matrix_batches, pieces

from .blocked import Blocked, default_blocks
from .cpu import CPU_STRATEGIES
from .epilogue import NO_SUMS, EpilogueArgs
from .gpu import GPU_STRATEGIES
from .reductions import sum_rows
from .reshapes import packed_shape
from .strategy import Problem, Strategy
from .weights import Weights

TUNED = {strategy.name: strategy for strategy in (*GPU_STRATEGIES, *CPU_STRATEGIES)}  # best first
# Leftovers on every side: many aligned rows, and a few unaligned ones.
_CHECKED_SHAPES = ((39, 83, 144), (5, 83, 147))
_HARMLESS_BYTES = 1 << 24


def strategy_names(features: Features) -> list[str]:
    """The strategies that a device can run, from the plainest to the most tuned."""
    return [*BLOCKED_STRATEGIES, *(n for n in reversed(TUNED) if TUNED[n].runs_on(features))]


def _as_rows(product: Product, out: View, a: View, row_sums: View) -> list[View] | None:
    """A whole batch as one tall matrix, if its strides allow it: one B then serves all rows."""
    if math.prod(product.b.shape[:-2]) > 1 or not isinstance(product.epilogue.a_zero_point, int):
        return None
    outer = (*product.batch, product.m)
    piece, *others = pieces([out, a.broadcast_to((*outer, product.k))], outer, 1)
    return None if others else [*(view.with_axis(2) for view in piece), row_sums]


def launch(
    call: Call,
    product: Product,
    strategy: Strategy,
    a: View,
    b: Weights,
    args: EpilogueArgs,
    out: View,
) -> None:
    """Launch all the kernels of one product."""
    if out.size == 0:
        return
    packed = b.packed(strategy.packing, strategy.k_multiple)
    row_sums = column_sums = NO_SUMS
    if not is_zero(product.epilogue.b_zero_point):
        row_sums = sum_rows(call, call.empty(a.shape[:-1], INT32), a).with_axis(1)
    a_zero_point = product.epilogue.a_zero_point
    if not is_zero(a_zero_point) or strategy.needs_column_sums(a.dtype, packed.dtype):
        column_sums = b.column_sums()
    batches: Iterator[list[View]] | list[list[View]]
    if tall := _as_rows(product, out, a, row_sums):
        packed = packed.restride((1, *packed.shape[-2:]), (0, *packed.strides[-2:]))
        batches = [[*tall, packed, column_sums]]
    else:
        batches = matrix_batches(product.batch, out, a, row_sums, packed, column_sums)
    for out, a, row_sums, packed, column_sums in batches:
        epilogue = args(row_sums, column_sums)
        strategy.launch(call, Problem(out, a, packed, product.k, args.defines, epilogue))


def random_bytes(dtype: DType, *shape: int) -> Array:
    return np.random.default_rng(shape).integers(*LIMITS[dtype], shape, dtype, endpoint=True)


def _is_right(
    queue: cl.CommandQueue, strategy: Strategy, types: tuple[DType, DType], stage: Stage | None
) -> bool:
    for m, n, k in _CHECKED_SHAPES:
        a, b = random_bytes(types[0], m, k), random_bytes(types[1], k, n)
        sums = exact_product(a, b)
        bias = -sums.mean(0).astype(INT32)  # so that few results saturate
        epilogue = Epilogue(k, bias=bias, stage=stage)
        product = Product(a, b, (), m, n, k, epilogue, (m, n))
        with Call(a, queue=queue) as call:
            operands = call.matrix("a", a), Weights(call, b), EpilogueArgs(call, epilogue)
            launch(call, product, strategy, *operands, call.output((m, n), epilogue.dtype))
            if not np.array_equal(call.result(), apply_stage(sums + bias, stage)):
                return False
    return True


@functools.cache
def _trial_stage(rounding: str, dtype: DType) -> Stage | None:
    if rounding in SCALING_ROUNDINGS and dtype.itemsize == 1:
        return make_stage(2**-12, rounding, QParams(1, 64, dtype))
    return None


def _is_sound(call: Call, strategy: Strategy, product: Product) -> bool:
    """Checked with the types and the rounding of the product, so that most share its build."""
    stage = product.epilogue.stage
    build = (product.a.dtype, product.b.dtype), stage and _trial_stage(stage.rounding, stage.dtype)
    is_right = functools.partial(_is_right, call.target.queue, strategy, *build)
    return is_sound(call.target, strategy.name, build, is_right)


def _tuned_for(features: Features, b_shape: Shape, rows: int, nbytes: int) -> Iterator[Strategy]:
    """Best first. Zero fill can make a packed batch of small matrices far larger than `nbytes`."""
    for strategy in TUNED.values():
        if strategy.runs_on(features) and strategy.suits(features, rows):
            assert strategy.packing
            packed = math.prod(packed_shape("rhs", b_shape, strategy.packing, strategy.k_multiple))
            if packed <= min(2 * nbytes + _HARMLESS_BYTES, features.max_allocation):
                yield strategy


def choose(call: Call, product: Product, name: str, blocks: Blocks | None) -> Strategy:
    features = call.features
    if name in TUNED:
        if not TUNED[name].runs_on(features):
            raise DeviceError(
                f"strategy is {name!r}, which {describe(call.target.device)} cannot run; "
                f"use {either(['auto', *strategy_names(features)])}"
            )
        if _is_sound(call, TUNED[name], product):
            return TUNED[name]
        if isinstance(error := call.target.rejected[name], GroupError):
            raise LimitError(f"strategy is {name!r}, but {error}; use 'auto'")
        name = "auto"
    if name == "auto" and blocks is None:
        rows = product.m * (math.prod(product.batch) if len(product.b.shape) == 2 else 1)
        nbytes = sum(map(math.prod, (product.a.shape, product.b.shape)))
        for strategy in _tuned_for(features, product.b.shape, rows, nbytes):
            if _is_sound(call, strategy, product):
                return strategy
    name = "native" if name == "auto" else name
    return Blocked(name, blocks or default_blocks(name, features))


def multiply(
    call: Call,
    product: Product,
    strategy: str,
    blocks: Blocks | None,
    a: View,
    b: Weights,
    args: EpilogueArgs,
    out: View,
) -> None:
    """Launch a product with the chosen strategy, or with the next one if that does not build."""
    while True:
        chosen = choose(call, product, strategy, blocks)
        try:
            return launch(call, product, chosen, a, b, args, out)
        except BuildError as error:
            if chosen.name not in TUNED:
                raise
            reject(call.target, chosen.name, error)


def default_layout(features: Features, b_shape: Shape) -> Strategy:
    """The strategy whose layout of B "auto" reads for large products."""
    usable = _tuned_for(features, b_shape, 2**20, math.prod(b_shape))
    return next(usable, Blocked("native", default_blocks("native", features)))
