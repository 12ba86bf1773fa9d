"""How layers appear in a .tflite file: one row for each opcode. Reading and writing share it."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ...core.tensors import TensorInfo

VERSION = 3
TYPES = {0: "float32", 2: "int32", 3: "uint8", 4: "int64", 7: "int16", 9: "int8"}
# Options stored as numbers that stand for names.
ENUMS: dict[str, Mapping[int, str | None]] = {
    "padding": {0: "same", 1: "valid"},
    "activation": {0: None, 1: "relu", 2: "relu_n1_to_1", 3: "relu6"},
    "dtype": TYPES,
}
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Row(NamedTuple):
    operator: str
    version: int = 2  # the first that takes int8
    table: str = ""  # the type of its options
    fields: Mapping[str, str] = _NOTHING  # for each option, the field that holds it, or two
    # What each input is, unless they are just the operands in order: the operand with this
    # position, the option with this name as a constant, or None for one that must be absent.
    inputs: tuple[int | str | None, ...] = ()
    fixed: Mapping[str, object] = _NOTHING  # options that the opcode itself stands for
    # Fields that only repeat what the tensors say, from (results, operands), for writing.
    derived: Callable[[list[TensorInfo], list[TensorInfo]], Mapping[str, int]] | None = None


_FUSED = {"activation": "FusedActivationFunction"}
_WINDOW = {"stride": "StrideH StrideW", "padding": "Padding", **_FUSED}
_CONVOLUTION = {**_WINDOW, "dilation": "DilationHFactor DilationWFactor"}
_POOL = {**_WINDOW, "size": "FilterHeight FilterWidth"}

ROWS = {
    "CONV_2D": Row("conv2d", 3, "Conv2DOptions", _CONVOLUTION),
    "DEPTHWISE_CONV_2D": Row(
        "depthwise_conv2d",
        3,
        "DepthwiseConv2DOptions",
        _CONVOLUTION,
        derived=lambda y, x: {"DepthMultiplier": y[0].shape[3] // x[0].shape[3]},
    ),
    "FULLY_CONNECTED": Row(
        "fully_connected", 5, "FullyConnectedOptions", {**_FUSED, "keepdims": "KeepNumDims"}
    ),
    "ADD": Row("add", 2, "AddOptions", _FUSED),
    "AVERAGE_POOL_2D": Row("pool2d", 2, "Pool2DOptions", _POOL, fixed={"kind": "average"}),
    "MAX_POOL_2D": Row("pool2d", 2, "Pool2DOptions", _POOL, fixed={"kind": "max"}),
    "MEAN": Row("mean", 2, "ReducerOptions", {"keepdims": "KeepDims"}, (0, "axis")),
    "PAD": Row("pad", inputs=(0, "widths")),
    "CONCATENATION": Row("concatenation", 2, "ConcatenationOptions", {"axis": "Axis"}),
    "RESHAPE": Row("reshape", 1, "ReshapeOptions", {"shape": "NewShape"}, (0, "shape")),
    "SOFTMAX": Row("softmax", 2, "SoftmaxOptions", {"beta": "Beta"}),
    "LOGISTIC": Row("logistic"),
    "QUANTIZE": Row("quantize"),
    "DEQUANTIZE": Row("dequantize"),
}


def opcode_of(operator: str, options: Mapping[str, object]) -> str:
    """The row whose fixed options match, or else the operator's first, or else just its name."""
    rows = {opcode: row for opcode, row in ROWS.items() if row.operator == operator}
    matching = (opcode for opcode, row in rows.items() if row.fixed.items() <= options.items())
    return next(matching, next(iter(rows), operator.upper()))
