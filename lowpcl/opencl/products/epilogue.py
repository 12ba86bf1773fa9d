"""The build options and arguments of kernels/epilogue.h."""

import struct
from typing import Any

import numpy as np

from lowpcl.core.checks import FLOAT32, INT32, Tensor
from lowpcl.core.products import Epilogue
from lowpcl.core.stages import (
    RECIPES,
    ROUNDINGS,
    FloatBias,
    FloatScale,
    FunctionScale,
    IntegerScale,
    Stage,
    bounds,
)
from lowpcl.opencl.errors import LimitError
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.devices import describe
from lowpcl.opencl.runtime.views import View

_pack_scalars = struct.Struct("4q10i2f").pack
# kernels/composed_roundings.h puts the others together from their recipes.
_OWN_CODE = (*ROUNDINGS, "bias_first", "bias_last", "real_result", "real_rows_first")
# Stands in for sums that are not needed, and broadcasts to any batch.
NO_SUMS = View(None, INT32, (1, 1), (0, 0))


def stage_defines(call: Call, stage: Stage | None) -> dict[str, Any]:
    if stage is None:
        return {"OUT_TYPE": INT32, "ROUNDING": "NO_STAGE"}
    _, product, last_way = RECIPES[stage.rounding]
    if isinstance(stage, FunctionScale):
        raise ValueError(
            "the stage rounds by a function, which runs in numpy; use lowpcl.reference"
        )
    if product == "float64" and not call.features.fp64:
        raise LimitError(
            f"rounding is {stage.rounding!r}, but {describe(call.target.device)} has no fp64; "
            "use another device, or lowpcl.reference"
        )
    stored = INT32 if stage.dtype == FLOAT32 else stage.dtype  # kernels only move a float's bits
    defines = {"OUT_TYPE": stored, "ROUNDING": stage.rounding.upper()}
    if stage.rounding not in _OWN_CODE:
        defines |= {"ROUNDING": "COMPOSED", "PRODUCT": f"BY_{product}".upper()}
        defines["LAST_WAY"] = f"WAY_{last_way}".upper()
    if stage.accumulator < 32:
        defines["HOLD"] = f"HOLD_{stage.overflow}".upper()
    return defines


def vector_or_scalar(call: Call, value: Any) -> tuple[Any, int]:
    """A buffer and 0 if the int32 value varies, and otherwise a null pointer and the value."""
    if isinstance(value, int):
        return None, value
    return (None, int(value.item())) if value.size == 1 else (call.constant(value).buffer, 0)


def _scale_words(stage: Stage | None) -> tuple[Any, Any]:
    """The two words of Scale in kernels/stages.h."""
    if not isinstance(stage, FloatScale):
        return (0, 0) if stage is None else (stage.multiplier, stage.shift)
    words = np.atleast_1d(stage.multiplier).view(np.int32)
    if isinstance(stage, FloatBias):
        return words, np.atleast_1d(stage.bias).view(np.int32)
    return (words[::2], words[1::2]) if stage.multiplier.dtype == np.float64 else (words, 0)


def _read_bias(call: Call, bias: Tensor) -> View:
    if bias is None:
        return NO_SUMS
    return call.constant(bias) if isinstance(bias, np.ndarray) else call.matrix("bias", bias)


class EpilogueArgs:
    """An epilogue with its vectors on the device. Call it for EPILOGUE_PARAMETERS."""

    def __init__(self, call: Call, epilogue: Epilogue) -> None:
        stage = epilogue.stage
        self.defines = stage_defines(call, stage)
        if isinstance(stage, FloatBias):  # in other stages, a denormal rounds to 0 anyway
            for factor in (stage.multiplier, stage.before, stage.after):
                call.target.check_floats("a scale", factor)
            call.target.check_floats("the bias", stage.bias, bits=100)
        self._bias = _read_bias(call, epilogue.bias)
        values = (epilogue.a_zero_point, epilogue.b_zero_point, *_scale_words(stage))
        self._vectors, scalars = zip(*(vector_or_scalar(call, v) for v in values), strict=True)
        output = (0, 0, 0, 0)
        if stage is not None and stage.dtype != FLOAT32:
            offset = stage.offset if isinstance(stage, IntegerScale) else stage.zero_point
            output = (offset, *bounds(stage), max(32 - stage.accumulator, 0))
        before, after = (stage.before, stage.after) if isinstance(stage, FloatBias) else (1, 1)
        self._row_scales = call.constant(np.asarray(before)).buffer if np.ndim(before) else None
        factors = (1 if np.ndim(before) else before, after)
        self._scalars = ((epilogue.k + 2**31) % 2**32 - 2**31, *scalars, *output, *factors)

    def __call__(self, row_sums: View = NO_SUMS, column_sums: View = NO_SUMS) -> tuple[Any, ...]:
        """The sums are [batch, 1, rows] and [batch, 1, columns]."""
        rows, columns, bias = row_sums, column_sums, self._bias
        places = rows.offset, rows.strides[0], columns.offset, columns.strides[0], bias.offset
        scalars = _pack_scalars(*places, *self._scalars)
        return rows.buffer, columns.buffer, bias.buffer, *self._vectors, self._row_scales, scalars
