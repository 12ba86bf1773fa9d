"""Integer matrix products, and the sums that correct a raw product for zero points."""

from typing import Any

import numpy as np

from lowpcl.core import products
from lowpcl.core.blocks import Blocks
from lowpcl.core.checks import Array, on_host
from lowpcl.core.products import exact_product
from lowpcl.core.rounding import add_bias, apply_stage
from lowpcl.core.stages import Stage


def _per_row(zero_point: Any) -> Array:
    return np.asarray(zero_point, np.int64).reshape(-1, 1)


def _store(result: Array, out: Array | None) -> Array:
    if out is None:
        return result
    out[...] = result
    return out


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    stage: Stage | None = None,
    strategy: str = "auto",
    blocks: Blocks | None = None,
    overflow: str = "raise",
    out: Array | None = None,
) -> Array:
    """(a - a's zero point) @ (b - b's zero point) + bias, as int32 or through `stage`.

    >>> from lowpcl import QArray
    >>> a = QArray(np.uint8([[130, 126]]), zero_point=128)
    >>> matmul(a, QArray(np.uint8([[5], [1]]), zero_point=3)).tolist()
    [[8]]
    """
    product = products.check_matmul(a, b, bias, stage, strategy, blocks, overflow, out)
    exact = products.exact_sums(on_host("a", product.a), on_host("b", product.b), product.epilogue)
    if overflow == "raise":
        products.check_accumulators(exact)
    return _store(apply_stage(exact, stage).reshape(product.result_shape), out)


def gemv(x: Any, w: Any) -> Array:
    """[..., H, W] times [..., W] gives int32 [..., H], less zero points. Sums wrap.

    >>> gemv(np.int8([[1, 2], [3, 4], [5, 6]]), np.int8([2, -1])).tolist()
    [0, 2, 4]
    """
    x, w, x_zero_point, w_zero_point, _ = products.check_gemv(x, w)
    rows = on_host("x", x) - _per_row(x_zero_point)
    weights = on_host("w", w).astype(np.int64) - w_zero_point
    return exact_product(rows, weights[..., None])[..., 0].astype(np.int32)


def row_sums(a: Any, *, scalar: int = 1, dot: bool | None = None) -> Array:
    """`scalar` times the sum of each row's stored integers, wrapped to int32.

    >>> row_sums(np.int8([[1, 2], [3, 4]])).tolist()
    [3, 7]
    """
    a, scalar = products.check_reduction("a", a, scalar, dot)
    return np.asarray(on_host("a", a).sum(-1, np.int64) * scalar).astype(np.int32)


def column_sums(b: Any, *, scalar: int = 1) -> Array:
    """`scalar` times the sum of each column's stored integers, wrapped to int32.

    >>> column_sums(np.int8([[1, 2], [3, 4]]), scalar=-1).tolist()
    [-4, -6]
    """
    b, scalar = products.check_reduction("b", b, scalar)
    return np.asarray(on_host("b", b).sum(-2, np.int64) * scalar).astype(np.int32)


def offset_contribution(
    mm: Any,
    *,
    k: int,
    a_zero_point: Any = 0,
    b_zero_point: Any = 0,
    row_sums: Any = None,
    column_sums: Any = None,
    bias: Any = None,
    stage: Stage | None = None,
    out: Array | None = None,
) -> Array:
    """Turn `mm`, the product of stored integers, into the product less zero points. Sums wrap.

    sum((a - za) * (b - zb)) = mm - za * column_sums(b) - zb * row_sums(a) + k * za * zb

    >>> offset_contribution([[776]], k=2, a_zero_point=128, b_zero_point=3,
    ...                     row_sums=[256], column_sums=[6]).tolist()
    [[8]]
    """
    mm, row_sums, column_sums, epilogue = products.check_offset_contribution(
        mm, k, a_zero_point, b_zero_point, row_sums, column_sums, bias, stage, out
    )
    za, zb = _per_row(epilogue.a_zero_point), np.asarray(epilogue.b_zero_point, np.int64)
    exact = add_bias(on_host("mm", mm), epilogue.bias) + epilogue.k * za * zb
    if column_sums is not None:
        exact -= za * on_host("column_sums", column_sums).astype(np.int64)[..., None, :]
    if row_sums is not None:
        exact -= zb * on_host("row_sums", row_sums).astype(np.int64)[..., :, None]
    return _store(apply_stage(exact, stage), out)


def requantize(
    acc: Any, stage: Stage, *, bias: Any = None, vector_size: int | None = None
) -> Array:
    """Apply an output stage to int32 accumulators, after adding `bias` to each row.

    >>> from lowpcl import FixedPoint
    >>> requantize([5, 10, -10, -6], FixedPoint(2**30, 1)).tolist()
    [2, 3, -3, -2]
    >>> requantize([5, 10, -10, -6], FixedPoint(2**30, 1, rounding="single")).tolist()
    [1, 3, -2, -1]
    """
    products.check_vector_size(vector_size)
    acc, epilogue = products.check_requantize(acc, stage, bias)
    return apply_stage(add_bias(on_host("acc", acc), epilogue.bias), stage)
