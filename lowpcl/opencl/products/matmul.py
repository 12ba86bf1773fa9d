"""matmul, matmul_reshaped and prepare."""

import contextlib
import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl

from lowpcl.core import products
from lowpcl.core.block_arrays import BlockQArray
from lowpcl.core.blocks import Blocks, cdiv, check_reshaped, lhs_packing, rhs_packing
from lowpcl.core.checks import INT32, Tensor, on_device
from lowpcl.core.products import Epilogue, Product
from lowpcl.core.recent import Contents, Recent
from lowpcl.core.stages import Stage
from lowpcl.core.values import QArray, as_operand, with_params
from lowpcl.opencl.block_product import prepare_blocks
from lowpcl.opencl.errors import GroupError
from lowpcl.opencl.runtime.calls import Call, find_queue, storage_of
from lowpcl.opencl.runtime.recorder import Recorder
from lowpcl.opencl.runtime.replay import REPLAYS_KEPT, Replay, form_of
from lowpcl.opencl.runtime.transfers import to_host
from lowpcl.opencl.runtime.views import View, matrix_batches

from . import dispatch
from .blocked import Blocked
from .epilogue import EpilogueArgs
from .overflow import check_overflow
from .strategy import Problem
from .weights import Prepared, Weights, prepared_on

_Options = tuple[str, Blocks | None, str]  # strategy, blocks and overflow
_replays: Recent[Replay] = Recent(REPLAYS_KEPT)  # of the calls whose b is not prepared


def prepare(b: Any, *, queue: cl.CommandQueue | None = None) -> QArray:
    """A snapshot of matmul's b, packed and summed once, for use in many products.

    Any strategy takes it; one that reads another layout packs that on first use. Later changes
    to b do not reach it. It is a QArray, so `lowpcl.reference` takes it too. So do the layers
    with weights, which then pack it only at their first call.

    >>> weights = prepare(np.int8([[1, 2], [3, 4]]))
    >>> matmul(np.int8([[1, 1]]), weights).tolist()
    [[4, 6]]
    """
    if isinstance(b, BlockQArray):
        return prepare_blocks(b, queue)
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


def _multiply(call: Call, product: Product, b: Weights, out: View, options: _Options) -> None:
    """`out` has the shape that the caller sees."""
    strategy, blocks, overflow = options
    a, args = call.matrix("a", product.a), EpilogueArgs(call, product.epilogue)
    if overflow == "raise":
        check_overflow(call, product, a)
    # Give back the axes that 1-D operands lack. They have size 1.
    shape = (*product.batch, product.m, product.n)
    if out.shape != shape and product.n == 1:
        out = out.with_axis(0)
    if out.shape != shape:
        out = out.with_axis(1)
    dispatch.multiply(call, product, strategy, blocks, a, b, args, out)


def _signature(a: Any, b: Any, bias: Any, out: Any) -> tuple[list[Hashable] | None, list[Tensor]]:
    """What calls must share to be repeats, or None if this cannot be one; and its changing arrays.

    A bias on the host is part of a replay. Parameters are frozen, so their identity will do.
    """
    key: list[Hashable] = [out is None, bias is None]
    arrays = []
    for x in (a,) if isinstance(b, Prepared) else (a, b):
        if type(x) is QArray:
            zero_point = x.params.zero_point
            key.append((zero_point,) if type(zero_point) is int else id(x.params))
            arrays.append(x.values)
        else:
            key.append(None)
            arrays.append(x)
    if type(bias) is np.ndarray:
        key.append(Contents.of(bias))
    elif bias is not None:
        arrays.append(bias)
    if out is not None:
        if not (on_device(out) and all(map(on_device, arrays)) and out.shape):
            return None, []
        if out.strides[-1] != out.dtype.itemsize or storage_of(out) in map(storage_of, arrays):
            return None, []
        arrays.append(out)
    forms = [form_of(x) for x in arrays]
    return None if None in forms else key + forms, arrays


def _record(product: Product, prepared: Prepared | None, out: Tensor, options: _Options) -> Replay:
    """The inputs come in the order of `_signature`."""
    bias = product.epilogue.bias
    with Recorder(find_queue([product.a, prepared or product.b, bias])) as call:
        a = call.input("a", product.a)
        b = product.b if prepared else call.input("b", product.b)
        bias = call.input("bias", bias) if on_device(bias) else bias
        product = replace(product, a=a, b=b, epilogue=replace(product.epilogue, bias=bias))
        if out is None:
            result = call.empty(product.result_shape, product.epilogue.dtype, "the result")
        else:
            result = call.input("out", out)
        _multiply(call, product, Weights(call.eager(b), b, prepared), result, options)
        return call.finish([result] if out is None else [])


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
    replays, options = prepared.replays if prepared else _replays, (strategy, blocks, overflow)
    signature, arrays = _signature(a, b, bias, out)
    # Operands on the host go to the default queue, unless the weights have one.
    queue = None if prepared or signature is None else find_queue(arrays)
    key = (id(stage), *map(id, options), queue, *(signature or ()))
    if signature and (replay := replays.get(key)):
        return replay(arrays)[0]

    product = products.check_matmul(a, b, bias, stage, *options, out)
    if signature:
        with contextlib.suppress(GroupError):  # a plain call can then take another kernel
            replay = _record(product, prepared, out, options)
            replay.keeps = stage, options, [x.params for x in (a, b) if isinstance(x, QArray)]
            (result,) = replay(arrays)
            replays.put(key, replay)
            return result
    with Call(product.a, prepared or product.b, product.epilogue.bias) as call:
        dtype = product.epilogue.dtype
        call.target.check_size("the result", math.prod(product.result_shape) * dtype.itemsize)
        # `output` must know of all that `out` could overlap.
        weights, product.a = Weights(call, product.b, prepared), call.matrix("a", product.a)
        if on_device(product.epilogue.bias):
            product.epilogue.bias = call.matrix("bias", product.epilogue.bias)
        result = call.output(product.result_shape, dtype, out)
        _multiply(call, product, weights, result, options)
        return call.result()


def matmul_reshaped(
    lhs: Any, rhs: Any, *, shape: tuple[int, int, int], blocks: Blocks, overflow: str = "raise"
) -> Tensor:
    """The raw int32 product of reshape_lhs(a, ...) and reshape_rhs(b, ..., transpose=True).

    `shape` is (M, N, K), and `blocks` holds the sizes that both were packed with.
    """
    lhs, rhs, (m, n, k), batch = check_reshaped(lhs, rhs, shape, blocks, overflow)
    with Call(lhs, rhs) as call:
        args, terms = EpilogueArgs(call, Epilogue()), cdiv(k, blocks.k0) * blocks.k0
        left, right = call.matrix("lhs", lhs), call.matrix("rhs", rhs)
        result = call.output((*batch, m, n), INT32)
        if overflow == "raise" and terms > products.safe_terms(lhs.dtype, rhs.dtype):
            rows = lhs_packing(blocks).unpack(call.download(left), m, terms)
            columns = rhs_packing(blocks).unpack(call.download(right), n, terms)
            products.check_accumulators(products.exact_product(rows, columns.swapaxes(-1, -2)))
        for target, a, b in matrix_batches(batch, result, left, right):
            problem = Problem(target, a, b, terms, args.defines, args())
            Blocked("reshaped", blocks).launch_packed(call, problem)
        return call.result()
