"""Choosing a strategy for a product, and launching it."""

import math
import warnings
from collections.abc import Iterator

import numpy as np

from ...core.blocks import Blocks
from ...core.checks import INT32, LIMITS, DType, Shape, either
from ...core.products import BLOCKED_STRATEGIES, Epilogue, Product, is_zero
from ..drivers.features import Features
from ..errors import BuildError, DeviceError, SetupError
from ..runtime.calls import Call
from ..runtime.devices import describe
from ..runtime.recording import recorders
from ..runtime.views import View, matrix_batches, pieces
from .blocked import Blocked, default_blocks
from .epilogue import NO_SUMS, EpilogueArgs
from .gpu import GPU_STRATEGIES
from .reductions import sum_rows
from .reshapes import packed_shape
from .strategy import Problem, Strategy
from .weights import Weights
from .x86 import X86_STRATEGIES

TUNED = {strategy.name: strategy for strategy in (*GPU_STRATEGIES, *X86_STRATEGIES)}  # best first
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


def _launch(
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
    packed, row_sums, column_sums = b.packed_for(strategy), NO_SUMS, NO_SUMS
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


def _self_check(
    call: Call, strategy: Strategy, a_dtype: DType, b_dtype: DType, m: int, n: int, k: int
) -> None:
    rng = np.random.default_rng(0)
    a = rng.integers(*LIMITS[a_dtype], (m, k), a_dtype, endpoint=True)
    b = rng.integers(*LIMITS[b_dtype], (k, n), b_dtype, endpoint=True)
    product = Product(a, b, (), m, n, k, Epilogue(k), (m, n))
    token = recorders.set(())  # these launches are not the caller's
    try:
        with Call(a, queue=call.target.queue) as check:
            operands = (
                check.matrix("a", a),
                Weights(check, b),
                EpilogueArgs(check, product.epilogue),
            )
            _launch(check, product, strategy, *operands, check.output((m, n), INT32))
            result = check.result()
    finally:
        recorders.reset(token)
    if not np.array_equal(result, a.astype(np.int32) @ b.astype(np.int32)):
        raise DeviceError("it gave wrong sums in its self-check")


def _reject(call: Call, strategy: Strategy, error: DeviceError) -> None:
    with call.target.lock:
        if strategy.name in call.target.rejected:  # another thread has warned
            return
        call.target.rejected[strategy.name] = str(error)
    warnings.warn(
        f"lowpcl will not use its {strategy.name!r} kernel on {describe(call.target.device)}, "
        f"and takes a slower one with the same results: {error}",
        RuntimeWarning,
        stacklevel=2,
    )


def _is_sound(call: Call, strategy: Strategy, a_dtype: DType, b_dtype: DType) -> bool:
    target, key = call.target, (strategy.name, a_dtype, b_dtype)
    if key not in target.checked:
        with target.lock:
            if key not in target.checked and strategy.name not in target.rejected:
                try:
                    for shape in _CHECKED_SHAPES:
                        _self_check(call, strategy, a_dtype, b_dtype, *shape)
                    target.checked.add(key)
                except SetupError:
                    raise
                except DeviceError as error:
                    _reject(call, strategy, error)
    return strategy.name not in target.rejected


def _tuned_for(features: Features, b_shape: Shape, rows: int, nbytes: int) -> Iterator[Strategy]:
    """Best first. Zero fill can make a packed batch of small matrices far larger than `nbytes`."""
    for strategy in TUNED.values():
        if strategy.runs_on(features) and strategy.suits(features, rows):
            assert strategy.packing
            packed = math.prod(packed_shape("rhs", b_shape, strategy.packing, strategy.k_multiple))
            if packed <= min(2 * nbytes + _HARMLESS_BYTES, features.max_allocation):
                yield strategy


def choose(call: Call, product: Product, name: str, blocks: Blocks | None) -> Strategy:
    features, types = call.features, (product.a.dtype, product.b.dtype)
    if name in TUNED:
        if not TUNED[name].runs_on(features):
            raise DeviceError(
                f"strategy is {name!r}, which {describe(call.target.device)} cannot run; "
                f"use {either(['auto', *strategy_names(features)])}"
            )
        if _is_sound(call, TUNED[name], *types):
            return TUNED[name]
        name = "auto"
    if name == "auto" and blocks is None:
        rows = product.m * (math.prod(product.batch) if len(product.b.shape) == 2 else 1)
        nbytes = sum(map(math.prod, (product.a.shape, product.b.shape)))
        for strategy in _tuned_for(features, product.b.shape, rows, nbytes):
            if _is_sound(call, strategy, *types):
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
            return _launch(call, product, chosen, a, b, args, out)
        except BuildError as error:
            if isinstance(chosen, Blocked):
                raise
            _reject(call, chosen, error)


def default_layout(features: Features, b_shape: Shape) -> Strategy:
    """The strategy whose layout of B "auto" reads for large products."""
    usable = _tuned_for(features, b_shape, 2**20, math.prod(b_shape))
    return next(usable, Blocked("native", default_blocks("native", features)))
