"""How layers appear in a .tflite file: one row for each opcode. Reading and writing share it."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ...core.tensors import TensorInfo

VERSION = 3
INT4 = 17  # two to a byte; they are read as int8
TYPES = {0: "float32", 2: "int32", 3: "uint8", 4: "int64", 7: "int16", 9: "int8"}
# Options stored as numbers that stand for names.
ENUMS: dict[str, Mapping[int, str | None]] = {
    "padding": {0: "same", 1: "valid"},
    "activation": {0: None, 1: "relu", 2: "relu_n1_to_1", 3: "relu6", 4: "tanh"},
    "dtype": TYPES,
}
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Row(NamedTuple):
    operator: str
    version: int = 2  # the first that takes int8
    table: str = ""  # the type of its options
    fields: Mapping[str, str] = _NOTHING  # for each option, the field that holds it, or two
    # What each input is, unless they are just the operands in order: the operand with this
    # position (from the end, for state), the option with this name as a constant, or None for one
    # that must be absent.
    inputs: tuple[int | str | None, ...] = ()
    fixed: Mapping[str, object] = _NOTHING  # options that the opcode itself stands for
    # Fields that only repeat what the tensors say, from (results, operands), for writing.
    derived: Callable[[list[TensorInfo], list[TensorInfo]], Mapping[str, int]] | None = None
    intermediates: int = 0  # tensors that LiteRT wants listed; the last has the result's parameters


_FUSED = {"activation": "FusedActivationFunction"}
_WINDOW = {"stride": "StrideH StrideW", "padding": "Padding", **_FUSED}
_CONVOLUTION = {**_WINDOW, "dilation": "DilationHFactor DilationWFactor"}
_POOL = {**_WINDOW, "size": "FilterHeight FilterWidth"}
_AXIS = {"axis": "Axis"}
_MASKS = {
    "begin_mask": "BeginMask",
    "end_mask": "EndMask",
    "ellipsis_mask": "EllipsisMask",
    "new_axis_mask": "NewAxisMask",
    "shrink_axis_mask": "ShrinkAxisMask",
    "offset": "Offset",
}
_REDUCER = {"keepdims": "KeepDims"}, (0, "axis")
_RESIZE = {"align_corners": "AlignCorners", "half_pixel_centers": "HalfPixelCenters"}, (0, "size")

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
    "ADD": Row("add", 2, "AddOptions", _FUSED, derived=lambda y, x: {"PotScaleInt16": False}),
    "SUB": Row("subtract", 2, "SubOptions", _FUSED, derived=lambda y, x: {"PotScaleInt16": False}),
    "MUL": Row("multiply", 2, "MulOptions", _FUSED),
    "DIV": Row("divide", 1, "DivOptions", _FUSED),
    "FLOOR_DIV": Row("floor_divide", 1),
    "FLOOR_MOD": Row("floor_mod", 1),
    "MAXIMUM": Row("maximum"),
    "MINIMUM": Row("minimum"),
    "SQUARED_DIFFERENCE": Row("squared_difference"),
    "PRELU": Row("prelu", 1),
    "LEAKY_RELU": Row("leaky_relu", 1, "LeakyReluOptions", {"alpha": "Alpha"}),
    "RELU": Row("relu"),
    "RELU6": Row("relu6"),
    "RELU_N1_TO_1": Row("relu_n1_to_1", 1),
    "RELU_0_TO_1": Row("relu_0_to_1", 1),
    "HARD_SWISH": Row("hard_swish", 1),
    "LOGISTIC": Row("logistic"),
    "TANH": Row("tanh"),
    "RSQRT": Row("rsqrt"),
    "SQRT": Row("sqrt", 1),
    "EXP": Row("exp", 1),
    "LOG_SOFTMAX": Row("log_softmax", 1),
    "CAST": Row("cast", 1),
    "AVERAGE_POOL_2D": Row("pool2d", 2, "Pool2DOptions", _POOL, fixed={"kind": "average"}),
    "MAX_POOL_2D": Row("pool2d", 2, "Pool2DOptions", _POOL, fixed={"kind": "max"}),
    "MEAN": Row("mean", 2, "ReducerOptions", *_REDUCER),
    "SUM": Row("sum", 2, "ReducerOptions", *_REDUCER),
    "REDUCE_MAX": Row("reduce_max", 2, "ReducerOptions", *_REDUCER),
    "REDUCE_MIN": Row("reduce_min", 2, "ReducerOptions", *_REDUCER),
    "ARG_MAX": Row("arg_max", 2, "ArgMaxOptions", {"dtype": "OutputType"}, (0, "axis")),
    "ARG_MIN": Row("arg_min", 2, "ArgMinOptions", {"dtype": "OutputType"}, (0, "axis")),
    "RESIZE_NEAREST_NEIGHBOR": Row("resize_nearest", 3, "ResizeNearestNeighborOptions", *_RESIZE),
    "RESIZE_BILINEAR": Row("resize_bilinear", 3, "ResizeBilinearOptions", *_RESIZE),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Row(
        "lstm",
        1,
        "UnidirectionalSequenceLSTMOptions",
        {**_FUSED, "time_major": "TimeMajor", "cell_clip": "CellClip"},
        # Operands 13 to 21 are those of peepholes, projection and layer normalization.
        (*range(9), 13, 14, 15, 9, 10, 11, 12, 16, 17, -2, -1, 18, 19, 20, 21),
        intermediates=5,
    ),
    "SVDF": Row(
        "svdf",
        3,
        "SVDFOptions",
        {"rank": "Rank"},
        (0, 1, 2, 3, -1),
        derived=lambda y, x: {"FusedActivationFunction": 1},  # LiteRT asks for it, and ignores it
    ),
    "GATHER": Row("gather", 5, "GatherOptions", {"axis": "Axis", "batch_dims": "BatchDims"}),
    "GATHER_ND": Row("gather_nd", 1),
    "PAD": Row("pad", inputs=(0, "widths")),
    "CONCATENATION": Row("concatenation", 2, "ConcatenationOptions", _AXIS),
    "RESHAPE": Row("reshape", 1, "ReshapeOptions", {"shape": "NewShape"}, (0, "shape")),
    "TRANSPOSE_CONV": Row(
        "transpose_conv2d", 3, "TransposeConvOptions", _WINDOW, ("shape", 1, 0, 2)
    ),
    "BATCH_MATMUL": Row(
        "batch_matmul", 2, "BatchMatMulOptions", {"transpose_a": "AdjX", "transpose_b": "AdjY"}
    ),
    "PADV2": Row("pad_v2", inputs=(0, "widths", 1)),
    "MIRROR_PAD": Row("mirror_pad", 2, "MirrorPadOptions", {"symmetric": "Mode"}, (0, "widths")),
    "SPACE_TO_BATCH_ND": Row("space_to_batch", inputs=(0, "block", "widths")),
    "BATCH_TO_SPACE_ND": Row("batch_to_space", inputs=(0, "block", "widths")),
    "SQUEEZE": Row("squeeze", 1, "SqueezeOptions", {"axes": "SqueezeDims"}),
    "EXPAND_DIMS": Row("expand_dims", 1, inputs=(0, "axis")),
    "TRANSPOSE": Row("transpose", inputs=(0, "order")),
    "TILE": Row("tile", 3, inputs=(0, "multiples")),
    "BROADCAST_TO": Row("broadcast_to", 3, inputs=(0, "shape")),
    "FILL": Row("broadcast_to", 3, inputs=("shape", 0)),
    "SLICE": Row("slice", inputs=(0, "begin", "size")),
    "STRIDED_SLICE": Row(
        "strided_slice", 2, "StridedSliceOptions", _MASKS, (0, "begin", "end", "strides")
    ),
    "PACK": Row("pack", 2, "PackOptions", _AXIS, derived=lambda y, x: {"ValuesCount": len(x)}),
    "UNPACK": Row("unpack", 2, "UnpackOptions", _AXIS, derived=lambda y, x: {"Num": len(y)}),
    "SPLIT": Row("split", 2, "SplitOptions", {"count": "NumSplits"}, ("axis", 0)),
    "SPLIT_V": Row(
        "split_v",
        2,
        "SplitVOptions",
        inputs=(0, "sizes", "axis"),
        derived=lambda y, x: {"NumSplits": len(y)},
    ),
    "DEPTH_TO_SPACE": Row("depth_to_space", 2, "DepthToSpaceOptions", {"block": "BlockSize"}),
    "SPACE_TO_DEPTH": Row("space_to_depth", 2, "SpaceToDepthOptions", {"block": "BlockSize"}),
    "REDUCE_PROD": Row("reduce_prod", 1, "ReducerOptions", *_REDUCER),
    "SOFTMAX": Row("softmax", 2, "SoftmaxOptions", {"beta": "Beta"}),
    "QUANTIZE": Row("quantize"),
    "DEQUANTIZE": Row("dequantize"),
}


def opcode_of(operator: str, options: Mapping[str, object]) -> str:
    """The row whose fixed options match, or else the operator's first, or else just its name."""
    rows = {opcode: row for opcode, row in ROWS.items() if row.operator == operator}
    matching = (opcode for opcode, row in rows.items() if row.fixed.items() <= options.items())
    return next(matching, next(iter(rows), operator.upper()))
