"""Launchers of the stand-alone output stages and of offset contribution."""

from typing import Any

from lowpcl.core import products
from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import INT16, INT32, Tensor
from lowpcl.core.stages import FixedPoint, FloatBias, FloatScale, FunctionScale, IntegerScale, Stage
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View, matrix_batches, pieces

from .epilogue import NO_SUMS, EpilogueArgs

_SUFFIXES: dict[type, str] = {
    type(None): "",
    IntegerScale: "_quantize_down",
    FixedPoint: "_quantize_down_fixedpoint",
    FloatScale: "_quantize_down_float",
    FloatBias: "_quantize_down_float",
    FunctionScale: "_quantize_down_float",
}
_ROWS_PER_ITEM = 8


def _launch(
    call: Call, name: str, epilogue: EpilogueArgs, vector_size: int | None, views: list[View]
) -> None:
    out, mm, *sums = views
    size = vector_size or call.vector_size(INT32)
    kernel = variant(
        "stages/output_stage.cl", name, VECTOR_SIZE=size, ROWS=_ROWS_PER_ITEM, **epilogue.defines
    )
    batches, m, n = mm.shape
    items = batches * cdiv(m, _ROWS_PER_ITEM) * cdiv(n, size)
    call.launch(kernel, items, *out.matrix_args(), *mm.matrix_args(), *mm.shape, *epilogue(*sums))


def requantize(
    acc: Any, stage: Stage, *, bias: Any = None, vector_size: int | None = None
) -> Tensor:
    """Apply an output stage to int32 accumulators, after adding `bias` to each row.

    `vector_size` is how many columns one work-item takes: 1, 2, 3, 4, 8 or 16.

    >>> requantize([5, 10, -10, -6], FixedPoint(2**30, 1)).tolist()
    [2, 3, -3, -2]
    """
    vector_size = products.check_vector_size(vector_size)
    acc, epilogue = products.check_requantize(acc, stage, bias)
    name = "output_stage" + _SUFFIXES[type(stage)]
    if isinstance(stage, FixedPoint) and stage.dtype == INT16:
        name += "_qsymm16"
    with Call(acc, epilogue.bias) as call:
        args = EpilogueArgs(call, epilogue)
        source = call.matrix("acc", acc)
        views = [call.output(acc.shape, stage.dtype), source]
        if not acc.shape:
            views = [view.with_axis(0) for view in views]
        # Rows do not matter to a stage, so all leading axes count as rows.
        for piece in pieces(views, acc.shape[:-1], 2):
            matrices = [view if len(view.shape) == 3 else view.with_axis(2) for view in piece]
            _launch(call, name, args, vector_size, matrices)
        return call.result()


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
    out: Tensor = None,
) -> Tensor:
    """Turn `mm`, the product of stored integers, into the product less zero points. Sums wrap.

    sum((a - za) * (b - zb)) = mm - za * column_sums(b) - zb * row_sums(a) + k * za * zb

    `column_sums` is needed if za is not 0, and `row_sums` if zb is not. `out=mm` works in place.
    """
    mm, row_sums, column_sums, epilogue = products.check_offset_contribution(
        mm, k, a_zero_point, b_zero_point, row_sums, column_sums, bias, stage, out
    )
    with Call(mm, row_sums, column_sums, epilogue.bias) as call:
        args = EpilogueArgs(call, epilogue)
        sums = [
            NO_SUMS if x is None else call.matrix(name, x).with_axis(1)
            for name, x in (("row_sums", row_sums), ("column_sums", column_sums))
        ]
        source = call.matrix("mm", mm)
        result = call.output(mm.shape, epilogue.dtype, out, in_place=mm)
        for piece in matrix_batches(mm.shape[:-2], result, source, *sums):
            _launch(call, "offset_contribution" + _SUFFIXES[type(stage)], args, None, piece)
        return call.result()
