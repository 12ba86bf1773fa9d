"""Launchers of the row sums, the column sums and the matrix-vector product."""

from typing import Any

from lowpcl.core import products
from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import INT32, Tensor
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View, matrix_batches

from .epilogue import vector_or_scalar


def _reduce_rows(call: Call, name: str, out: View, operands: list[View], *scalars: Any) -> None:
    # A GPU reads fastest when neighbouring work-items read neighbouring bytes.
    lanes = min(32, call.features.local_size) if call.features.gpu else 1
    types = {"A_TYPE": operands[0].dtype, "B_TYPE": operands[-1].dtype}
    kernel = variant("reductions/rows.cl", name, LANES=lanes, VECTOR_SIZE=16, **types)
    if call.features.dot_instruction == "VNNI":  # kernels/x86/primitives.h says why
        kernel = kernel._replace(local_size=1)
    for piece in matrix_batches(out.shape[:-1], out.with_axis(1), *operands):
        batches, m, k = piece[1].shape
        pointers = [arg for view in piece for arg in view.matrix_args()]
        call.target.check_loops(k // 8)
        call.launch(kernel, batches * m * lanes, *pointers, batches, m, k, *scalars)


def sum_rows(call: Call, out: View, a: View, scalar: int = 1, dot: bool | None = None) -> View:
    if dot is None:
        dot = call.features.dot_instruction is not None
    _reduce_rows(call, "matrix_a_reduction_dot8" if dot else "matrix_a_reduction", out, [a], scalar)
    return out


def sum_columns(call: Call, out: View, b: View, scalar: int = 1) -> View:
    *batch, k, n = b.shape
    size, features = call.vector_size(b.dtype), call.features
    lanes = min(16, features.local_size) if features.gpu else 1
    if features.gpu:  # enough work-items to fill the device, and no more
        wanted = cdiv(1024 * features.compute_units * size, lanes * max(out.size, 1))
        chunks = 1 if b.dtype == INT32 else min(cdiv(k, 4 * lanes), wanted)
    else:  # few enough rows that the next work-item finds their cache lines
        chunks = cdiv(k, 64)
    chunks = max(chunks, 1)
    call.target.check_loops(2 * k // chunks)
    # Bytes always take a second launch, so that a taller matrix needs no new kernel.
    last = b.dtype == INT32 and chunks == 1
    sums = out.with_axis(1) if last else call.empty((*batch, chunks, n), INT32)
    kernel = variant(
        "reductions/columns.cl", "matrix_b_reduction", B_TYPE=b.dtype, VECTOR_SIZE=size, LANES=lanes
    )
    for target, source in matrix_batches(tuple(batch), sums, b):
        count, pointers = source.shape[0], (*target.matrix_args(), *source.matrix_args())
        call.launch(
            kernel, count * chunks * cdiv(n, size) * lanes, *pointers, count, k, n, chunks, scalar
        )
    return out if last else sum_columns(call, out, sums)


def row_sums(a: Any, *, scalar: int = 1, dot: bool | None = None) -> Tensor:
    """`scalar` times the sum of each row's stored integers, wrapped to int32: [..., M].

    `dot` picks the kernel made of four-way dot products; by default, where the device has them.
    """
    a, scalar = products.check_reduction("a", a, scalar, dot)
    with Call(a) as call:
        source = call.matrix("a", a)
        sum_rows(call, call.output(a.shape[:-1], INT32), source, scalar, dot)
        return call.result()


def column_sums(b: Any, *, scalar: int = 1) -> Tensor:
    """`scalar` times the sum of each column's stored integers, wrapped to int32: [..., N]."""
    b, scalar = products.check_reduction("b", b, scalar)
    with Call(b) as call:
        source = call.matrix("b", b)
        sum_columns(call, call.output(b.shape[:-2] + b.shape[-1:], INT32), source, scalar)
        return call.result()


def gemv(x: Any, w: Any) -> Tensor:
    """[..., H, W] times [..., W] gives int32 [..., H], less zero points. Sums wrap.

    >>> import numpy as np
    >>> gemv(np.int8([[1, 2], [3, 4], [5, 6]]), np.int8([2, -1])).tolist()
    [0, 2, 4]
    """
    x, w, x_zero_point, w_zero_point, batch = products.check_gemv(x, w)
    with Call(x, w) as call:
        operands = [call.matrix("x", x), call.matrix("w", w).with_axis(1)]
        out = call.output((*batch, x.shape[-2]), INT32)
        _reduce_rows(
            call, "gemv", out, operands, *vector_or_scalar(call, x_zero_point), w_zero_point
        )
        return call.result()
