"""The arguments of the integer-level functions, checked once for both back ends."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import checks
from .blocks import Blocks, check_size
from .checks import (
    INT32,
    INT32_MAX,
    INT32_MIN,
    LIMITS,
    QUANTIZED_TYPES,
    Array,
    DType,
    Shape,
    Tensor,
)
from .rounding import add_bias
from .stages import Stage, check_stage
from .values import QArray, as_operand, zero_points_along

BLOCKED_STRATEGIES = ("native", "reshaped_only_rhs", "reshaped")
TUNED_STRATEGIES = ("wgmma", "mma", "few_rows", "tiled", "amx", "vnni", "avx512", "avx2", "dotprod")
STRATEGIES = ("auto", *BLOCKED_STRATEGIES, *TUNED_STRATEGIES)
COMPARISONS = ("eq", "ne", "gt", "ge", "lt", "le")


@dataclass(slots=True)
class Epilogue:
    """All that follows a raw product. Zero points are ints, or vectors per row and per column."""

    k: int = 0
    a_zero_point: Any = 0
    b_zero_point: Any = 0
    bias: Tensor = None
    stage: Stage | None = None
    saturated: bool = False  # whether the raw product adds pairs of terms in int16

    @property
    def dtype(self) -> DType:
        return INT32 if self.stage is None else self.stage.dtype


@dataclass(slots=True)
class Product:
    """A checked call of matmul: [*batch, m, k] times [*batch, k, n], with 1-D operands lifted."""

    a: Tensor
    b: Tensor
    batch: Shape
    m: int
    n: int
    k: int
    epilogue: Epilogue
    result_shape: Shape  # as the caller sees it: without the axes added to 1-D operands


def is_zero(zero_point: Any) -> bool:
    return isinstance(zero_point, int) and zero_point == 0


def _check_columns(columns: int, bias: Any, stage: Stage | None) -> Tensor:
    if stage is not None:
        check_stage(stage, columns)
    if bias is not None:
        bias = checks.as_tensor("bias", bias, (INT32,))
        if bias.shape != (columns,):
            raise ValueError(f"bias has shape {bias.shape}; pass one value a column: ({columns},)")
    return bias


def check_matmul(
    a: Any,
    b: Any,
    bias: Any,
    stage: Stage | None,
    strategy: str,
    blocks: Blocks | None,
    overflow: str,
    out: Tensor,
) -> Product:
    checks.check_choice("strategy", strategy, STRATEGIES)
    checks.check_on_overflow(overflow)
    if blocks is not None:
        checks.check_instance("blocks", blocks, Blocks)
        if strategy in TUNED_STRATEGIES:
            raise ValueError(
                f"blocks is {blocks}, but strategy {strategy!r} has a fixed tile; "
                f"leave blocks out, or use {checks.either(BLOCKED_STRATEGIES)}"
            )
    a, b = as_operand("a", a, min_rank=1), as_operand("b", b, min_rank=1)
    left = a.values if len(a.shape) > 1 else a.values[None, :]
    right = b.values if len(b.shape) > 1 else b.values[:, None]
    m, k, b_rows, n = map(int, (*left.shape[-2:], *right.shape[-2:]))
    if k != b_rows:
        raise ValueError(
            f"a has shape {a.shape} and b has shape {b.shape}; "
            f"give b {k} rows, one for each column of a"
        )
    batch = checks.broadcast(**{"a's batch": left.shape[:-2], "b's batch": right.shape[:-2]})
    epilogue = Epilogue(
        k,
        zero_points_along(
            "a", a.params, len(a.shape), -2 if len(a.shape) > 1 else None, "one, or one per row"
        ),
        zero_points_along(
            "b", b.params, len(b.shape), -1 if len(b.shape) > 1 else None, "one, or one per column"
        ),
        _check_columns(n, bias, stage),
        stage,
    )
    result_shape = batch + a.shape[-2:-1] + ((n,) if len(b.shape) > 1 else ())
    if out is not None:
        checks.check_out(out, result_shape, epilogue.dtype, left)
    return Product(left, right, batch, m, n, k, epilogue, result_shape)


def safe_terms(a_dtype: DType, b_dtype: DType, a_zero_point: Any = 0, b_zero_point: Any = 0) -> int:
    """How many terms of a product can be added, whatever their values, within int32."""
    return INT32_MAX // largest_term(a_dtype, b_dtype, a_zero_point, b_zero_point)


def largest_term(a_dtype: DType, b_dtype: DType, a_zero_point: Any, b_zero_point: Any) -> int:
    term = 1
    for dtype, zero_point in ((a_dtype, a_zero_point), (b_dtype, b_zero_point)):
        low, high = LIMITS[dtype]
        term *= int(np.max(np.maximum(high - zero_point, zero_point - low)))
    return term


def extreme_sums(a_dtype: DType, a_zero_point: Any, centred_b: Array) -> Array:
    """The lowest and the highest sum that any A can give, for each column of [..., K, N]."""
    up, down = (part(centred_b, 0).sum(-2, np.int64) for part in (np.maximum, np.minimum))
    low, high = LIMITS[a_dtype] - np.array([np.max(a_zero_point), np.min(a_zero_point)])
    return np.stack([low * up + high * down, high * up + low * down])


def exact_product(a: Array, b: Array) -> Array:
    """a @ b as int64. float64 has a fast product, and is exact up to 2**53: for K up to 2**37."""
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)


def exact_sums(a: Array, b: Array, epilogue: Epilogue) -> Array:
    """A product's accumulators, as int64."""
    left = a.astype(np.int32) - np.reshape(epilogue.a_zero_point, (-1, 1))
    right = b.astype(np.int32) - epilogue.b_zero_point
    return add_bias(exact_product(left, right), epilogue.bias)


def check_accumulators(exact: Array) -> None:
    """Raise if one of these int64 accumulators does not fit int32."""
    outside = (exact < INT32_MIN) | (exact > INT32_MAX)
    if outside.any():
        index = tuple(int(i) for i in np.unravel_index(np.argmax(outside), exact.shape))
        raise OverflowError(
            f"the accumulator at {list(index)} is {exact[index]}, which does not fit int32; "
            "split K or shrink the bias, or pass overflow='wrap' for what hardware gives"
        )


def check_vector_size(vector_size: int | None) -> int | None:
    return None if vector_size is None else check_size("vector_size", vector_size)


def check_requantize(acc: Any, stage: Stage, bias: Any) -> tuple[Tensor, Epilogue]:
    acc = checks.as_tensor("acc", acc, (INT32,))
    columns = acc.shape[-1] if acc.shape else 1
    check_stage(stage, columns)
    return acc, Epilogue(bias=_check_columns(columns, bias, None), stage=stage)


def _check_zero_points(name: str, value: Any, count: int, what: str) -> Any:
    # The range is that of int8 and uint8 together, as the operands' types are not known here.
    values = checks.scalar_or_vector(name, checks.as_integers(name, value, -128, 255))
    checks.check_length(name, values, count, what)
    return values if np.any(values) else 0


def _check_sums(name: str, sums: Any, shape: Shape, because: str, zero_point: Any) -> Tensor:
    if sums is None:
        if not is_zero(zero_point):
            raise ValueError(f"{name} is None, but {because} is not 0; pass {name}")
        return None
    sums = checks.as_tensor(name, sums, (INT32,), min_rank=1)
    if sums.shape[-1] != shape[-1] or checks.broadcast(**{name: sums.shape}, mm=shape) != shape:
        raise ValueError(f"{name} has shape {sums.shape}; pass one that broadcasts to {shape}")
    return None if is_zero(zero_point) else sums


def check_offset_contribution(
    mm: Any,
    k: int,
    a_zero_point: Any,
    b_zero_point: Any,
    row_sums: Any,
    column_sums: Any,
    bias: Any,
    stage: Stage | None,
    out: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Epilogue]:
    """mm, its row sums and column sums (None where they are not needed), and the epilogue."""
    mm = checks.as_tensor("mm", mm, (INT32,), min_rank=2)
    *batch, m, n = mm.shape
    a_zero = _check_zero_points("a_zero_point", a_zero_point, m, "rows")
    b_zero = _check_zero_points("b_zero_point", b_zero_point, n, "columns")
    bias = _check_columns(n, bias, stage)
    epilogue = Epilogue(checks.as_integer("k", k, 0), a_zero, b_zero, bias, stage)
    row_sums = _check_sums("row_sums", row_sums, (*batch, m), "b_zero_point", b_zero)
    column_sums = _check_sums("column_sums", column_sums, (*batch, n), "a_zero_point", a_zero)
    if out is not None:
        checks.check_out(out, mm.shape, epilogue.dtype, mm)
    return mm, row_sums, column_sums, epilogue


def check_reduction(name: str, x: Any, scalar: int, dot: bool | None = None) -> tuple[Tensor, int]:
    checks.check_choice("dot", dot, (None, False, True))
    return as_operand(name, x, min_rank=2).values, checks.as_integer("scalar", scalar)


def check_gemv(x: Any, w: Any) -> tuple[Tensor, Tensor, Any, int, Shape]:
    """The values of x and w, their zero points, and the batch shape."""
    x, w = as_operand("x", x, min_rank=2), as_operand("w", w, min_rank=1)
    if x.shape[-1] != w.shape[-1]:
        raise ValueError(
            f"x has shape {x.shape} and w has shape {w.shape}; give both the same last dimension"
        )
    return (
        x.values,
        w.values,
        zero_points_along("x", x.params, len(x.shape), -2, "one, or one per row"),
        zero_points_along("w", w.params, len(w.shape), None, "one zero point"),
        checks.broadcast(**{"x's batch": x.shape[:-2], "w's batch": w.shape[:-1]}),
    )


def check_compare(a: Any, b: Any, op: str) -> tuple[QArray, QArray]:
    checks.check_choice("op", op, COMPARISONS)
    a, b = as_operand("a", a, allowed=QUANTIZED_TYPES), as_operand("b", b, allowed=QUANTIZED_TYPES)
    checks.broadcast(a=a.shape, b=b.shape)
    return a, b
