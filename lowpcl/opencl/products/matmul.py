"""matmul, matmul_reshaped and prepare."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyopencl as cl

from lowpcl.core import products
from lowpcl.core.blocks import Blocks, cdiv, check_reshaped
from lowpcl.core.checks import INT32, Array, Shape, Tensor, on_device
from lowpcl.core.products import Epilogue, Product
from lowpcl.core.stages import Stage
from lowpcl.core.values import QArray, as_operand, with_params
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.devices import quickest_queue
from lowpcl.opencl.runtime.launches import watchers
from lowpcl.opencl.runtime.transfers import to_host
from lowpcl.opencl.runtime.views import View, matrix_batches

from . import dispatch
from .blocked import Blocked
from .epilogue import EpilogueArgs
from .repeats import HostRepeat, Repeat, contents, remember, signature
from .strategy import Problem
from .weights import Prepared, Weights, prepared_on

_repeats: dict[Any, Repeat] = {}


def prepare(b: Any, *, queue: cl.CommandQueue | None = None) -> Prepared:
    """A snapshot of matmul's b, packed and summed once, for use in many products.

    Any strategy takes it; one that reads another layout packs that on first use. Later changes
    to b do not reach it. It is a QArray, so `lowpcl.reference` takes it too. So do the layers
    with weights, which then pack it only at their first call.

    >>> weights = prepare(np.int8([[1, 2], [3, 4]]))
    >>> matmul(np.int8([[1, 1]]), weights).tolist()
    [[4, 6]]
    """
    b = as_operand("b", b, min_rank=2)
    with Call(b.values, queue=queue) as call:
        call.target.check_size("b", b.values.nbytes)
        snapshot = to_host(b.values).copy()
        snapshot.flags.writeable = False
        prepared = prepared_on(call.target.queue, with_params(snapshot, b.params))
        weights = Weights(call, snapshot, prepared)
        weights.column_sums()
        layout = dispatch.default_layout(call.features, snapshot.shape)
        weights.packed(layout.packing, layout.k_multiple)
    return prepared


def _on_quickest_queue(b: Prepared, product: Product) -> Prepared:
    rows = math.prod(product.batch) * product.m + 16  # fetching the weights costs as much as 16
    work = rows * product.n * (product.k + 32)
    if (queue := quickest_queue(b.queue, work, 1)) is b.queue:
        return b
    if b._twin is None:
        b.__dict__.update(_twin=prepare(b, queue=queue))
    return b._twin or b


def check_in_parts(
    call: Call, shape: Shape, parts: Iterable[Any], launch: Callable[[Any, View], None], bias: Any
) -> None:
    """The exact check for overflow: sum, in int64, parts of K that cannot overflow alone."""
    part = call.empty(shape, INT32)
    exact: Array = np.zeros(shape, np.int64) + (0 if bias is None else bias)
    for terms in parts:
        launch(terms, part)
        exact += call.download(part)
    products.check_accumulators(exact)


def _check_overflow(call: Call, product: Product, a: View, strategy: str, blocks: Any) -> None:
    epilogue = product.epilogue
    bias = epilogue.bias
    if on_device(bias):
        bias = call.download(call.read("bias", bias))
    if products.cannot_overflow(product, bias):
        return
    zero_points = epilogue.a_zero_point, epilogue.b_zero_point
    step = products.safe_terms(product.a.dtype, product.b.dtype, *zero_points)

    def launch(start: int, out: View) -> None:
        left, right = a.slice(-1, start, start + step), product.b[..., start : start + step, :]
        k = left.shape[-1]
        part = Product(
            left, right, product.batch, product.m, product.n, k, Epilogue(k, *zero_points), ()
        )
        args = EpilogueArgs(call, part.epilogue)
        dispatch.multiply(call, part, strategy, blocks, left, Weights(call, right), args, out)

    shape = (*product.batch, product.m, product.n)
    check_in_parts(call, shape, range(0, product.k, step), launch, bias)


def _multiply(
    call: Call, product: Product, b: Weights, strategy: str, blocks: Any, overflow: str, out: Tensor
) -> Tensor:
    dtype, shape = product.epilogue.dtype, (*product.batch, product.m, product.n)
    call.target.check_size("the result", math.prod(shape) * dtype.itemsize)
    args, a = EpilogueArgs(call, product.epilogue), call.matrix("a", product.a)
    if overflow == "raise":
        _check_overflow(call, product, a, strategy, blocks)
    result = call.output(product.result_shape, dtype, out)
    # Give back the axes that 1-D operands lack. They have size 1.
    if result.shape != shape and product.n == 1:
        result = result.with_axis(0)
    if result.shape != shape:
        result = result.with_axis(1)
    dispatch.multiply(call, product, strategy, blocks, a, b, args, result)
    return call.result()


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    stage: Stage | None = None,
    strategy: str = "auto",
    blocks: Blocks | None = None,
    overflow: str = "raise",
    out: Tensor = None,
) -> Tensor:
    """(a - a's zero point) @ (b - b's zero point) + bias, as int32 or through `stage`.

    a and b are uint8 or int8, as QArrays or plain arrays, and b may be prepared. a may have a
    zero point for each row, and b one for each column. Batches broadcast as in numpy.matmul.
    The result lives where a lives.

    `strategy` is "auto", "native", "reshaped_only_rhs" or "reshaped" (which take `blocks`), or
    the name of a tuned kernel. "auto" with `blocks` is "native". An accumulator that leaves int32
    raises OverflowError, unless `overflow` is "wrap".

    >>> from lowpcl import FixedPoint, QArray
    >>> a = QArray(np.uint8([[130, 126]]), zero_point=128)
    >>> b = QArray(np.uint8([[5], [1]]), zero_point=3)
    >>> matmul(a, b).tolist(), matmul(a, b, stage=FixedPoint(2**30, 1)).tolist()
    ([[8]], [[2]])
    """
    prepared = b if isinstance(b, Prepared) else None
    key, settings, on_host = None, (stage, strategy, blocks, overflow), out is None
    if (prepared or not on_host) and not watchers.get():
        # A prepared b keeps its own repeats, so that they are freed with it.
        repeats = _repeats if prepared is None else prepared._repeats
        key, arrays = signature((a, None if prepared else b, out), bias, settings, on_host)
        if (repeat := repeats.get(key)) and repeat.bias == contents(bias):
            return repeat(arrays)

    product = products.check_matmul(a, b, bias, stage, strategy, blocks, overflow, out)
    if key and prepared and on_host:
        prepared = _on_quickest_queue(prepared, product)
    with Call(product.a, prepared or product.b, product.epilogue.bias) as call:
        weights = Weights(call, product.b, prepared)
        result = _multiply(call, product, weights, strategy, blocks, overflow, out)
    if key and call.steps and not call.transferred:
        identities = settings, [x.params for x in (a, b) if isinstance(x, QArray)]
        if not on_host:
            remember(repeats, key, Repeat(call, [x.base_data for x in arrays], bias, identities))
        elif len(call.borrowed) == 2:  # a and the result
            remember(repeats, key, HostRepeat(call, result, bias, identities))
    return result


def matmul_reshaped(
    lhs: Any, rhs: Any, *, shape: tuple[int, int, int], blocks: Blocks, overflow: str = "raise"
) -> Tensor:
    """The raw int32 product of reshape_lhs(a, ...) and reshape_rhs(b, ..., transpose=True).

    `shape` is (M, N, K), and `blocks` holds the sizes that both were packed with.
    """
    lhs, rhs, (m, n, k), batch = check_reshaped(lhs, rhs, shape, blocks, overflow)
    with Call(lhs, rhs) as call:
        args = EpilogueArgs(call, Epilogue())
        left, right = call.matrix("lhs", lhs), call.matrix("rhs", rhs)

        def launch(steps: range, out: View) -> None:
            terms = len(steps) * blocks.k0
            for target, a, b in matrix_batches(batch, out, left, right):
                a = a.slice(-1, steps.start * blocks.k0 * blocks.m0 * blocks.v0)
                b = b.slice(-1, steps.start * blocks.k0 * blocks.n0 * blocks.h0)
                problem = Problem(target, a, b, terms, args.defines, args())
                Blocked("reshaped", blocks).launch_packed(call, problem)

        steps, safe = range(cdiv(k, blocks.k0)), products.safe_terms(lhs.dtype, rhs.dtype)
        result = call.output((*batch, m, n), INT32)
        if overflow == "raise" and len(steps) * blocks.k0 > safe:
            size = safe // blocks.k0
            parts = (steps[start : start + size] for start in steps[::size])
            check_in_parts(call, result.shape, parts, launch, None)
        launch(steps, result)
        return call.result()
