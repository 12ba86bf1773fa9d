"""How layers appear in a .tflite file: one row for each opcode. Reading and writing share it."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from lowpcl.core.checks import FLOAT32, DType
from lowpcl.tools.networks.tensors import TensorInfo

VERSION = 3
FLOAT16 = 1  # only constants, which are read as float32
INT4 = 17  # two to a byte; they are read as int8
TYPES = {0: "float32", 2: "int32", 3: "uint8", 4: "int64", 7: "int16", 9: "int8"}
# Options stored as numbers that stand for names.
ENUMS: dict[str, Mapping[int, str | None]] = {
    "padding": {0: "same", 1: "valid"},
    "activation": {0: None, 1: "relu", 2: "relu_n1_to_1", 3: "relu6", 4: "tanh"},
    "dtype": TYPES,
}
# These have the field QuantizedBiasType, which gives the type of a 16x8 layer's sums.
DECLARE_BIAS = ("CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class OpcodeRow(NamedTuple):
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
_SUM = {**_FUSED, "pot_scale_int16": "PotScaleInt16"}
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
    "CONV_2D": OpcodeRow("conv2d", 3, "Conv2DOptions", _CONVOLUTION),
    "DEPTHWISE_CONV_2D": OpcodeRow(
        "depthwise_conv2d",
        3,
        "DepthwiseConv2DOptions",
        _CONVOLUTION,
        derived=lambda y, x: {"DepthMultiplier": y[0].shape[3] // x[0].shape[3]},
    ),
    "FULLY_CONNECTED": OpcodeRow(
        "fully_connected", 5, "FullyConnectedOptions", {**_FUSED, "keepdims": "KeepNumDims"}
    ),
    "ADD": OpcodeRow("add", 2, "AddOptions", _SUM),
    "SUB": OpcodeRow("subtract", 2, "SubOptions", _SUM),
    "MUL": OpcodeRow("multiply", 2, "MulOptions", _FUSED),
    "DIV": OpcodeRow("divide", 1, "DivOptions", _FUSED),
    "FLOOR_DIV": OpcodeRow("floor_divide", 1),
    "FLOOR_MOD": OpcodeRow("floor_mod", 1),
    "MAXIMUM": OpcodeRow("maximum"),
    "MINIMUM": OpcodeRow("minimum"),
    "SQUARED_DIFFERENCE": OpcodeRow("squared_difference"),
    "PRELU": OpcodeRow("prelu", 1),
    "LEAKY_RELU": OpcodeRow("leaky_relu", 1, "LeakyReluOptions", {"alpha": "Alpha"}),
    "RELU": OpcodeRow("relu"),
    "RELU6": OpcodeRow("relu6"),
    "RELU_N1_TO_1": OpcodeRow("relu_n1_to_1", 1),
    "RELU_0_TO_1": OpcodeRow("relu_0_to_1", 1),
    "HARD_SWISH": OpcodeRow("hard_swish", 1),
    "LOGISTIC": OpcodeRow("logistic"),
    "TANH": OpcodeRow("tanh"),
    "RSQRT": OpcodeRow("rsqrt"),
    "SQRT": OpcodeRow("sqrt", 1),
    "EXP": OpcodeRow("exp"),
    "ELU": OpcodeRow("elu", 1),
    "GELU": OpcodeRow("gelu", 2, "GeluOptions", {"approximate": "Approximate"}),
    "ABS": OpcodeRow("abs"),
    "NEG": OpcodeRow("negate", 1),
    "SQUARE": OpcodeRow("square", 1),
    "POW": OpcodeRow("power", 1),
    "LOG": OpcodeRow("log", 1),
    "SIN": OpcodeRow("sin", 1),
    "COS": OpcodeRow("cos", 1),
    "FLOOR": OpcodeRow("floor", 1),
    "CEIL": OpcodeRow("ceil", 1),
    "ROUND": OpcodeRow("round", 1),
    "L2_NORMALIZATION": OpcodeRow("l2_normalize", 2, "L2NormOptions"),
    "LOG_SOFTMAX": OpcodeRow("log_softmax"),
    "CAST": OpcodeRow("cast", 1),
    "AVERAGE_POOL_2D": OpcodeRow("pool2d", 2, "Pool2DOptions", _POOL, fixed={"kind": "average"}),
    "MAX_POOL_2D": OpcodeRow("pool2d", 2, "Pool2DOptions", _POOL, fixed={"kind": "max"}),
    "MEAN": OpcodeRow("mean", 2, "ReducerOptions", *_REDUCER),
    "SUM": OpcodeRow("sum", 2, "ReducerOptions", *_REDUCER),
    "REDUCE_MAX": OpcodeRow("reduce_max", 2, "ReducerOptions", *_REDUCER),
    "REDUCE_MIN": OpcodeRow("reduce_min", 2, "ReducerOptions", *_REDUCER),
    "ARG_MAX": OpcodeRow("arg_max", 2, "ArgMaxOptions", {"dtype": "OutputType"}, (0, "axis")),
    "ARG_MIN": OpcodeRow("arg_min", 2, "ArgMinOptions", {"dtype": "OutputType"}, (0, "axis")),
    "RESIZE_NEAREST_NEIGHBOR": OpcodeRow(
        "resize_nearest", 3, "ResizeNearestNeighborOptions", *_RESIZE
    ),
    "RESIZE_BILINEAR": OpcodeRow("resize_bilinear", 3, "ResizeBilinearOptions", *_RESIZE),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": OpcodeRow(
        "lstm",
        1,
        "UnidirectionalSequenceLSTMOptions",
        {**_FUSED, "time_major": "TimeMajor", "cell_clip": "CellClip"},
        # Operands 13 to 21 are those of peepholes, projection and layer normalization.
        (*range(9), 13, 14, 15, 9, 10, 11, 12, 16, 17, -2, -1, 18, 19, 20, 21),
        intermediates=5,
    ),
    "SVDF": OpcodeRow(
        "svdf",
        3,
        "SVDFOptions",
        {"rank": "Rank"},
        (0, 1, 2, 3, -1),
        derived=lambda y, x: {"FusedActivationFunction": 1},  # LiteRT asks for it, and ignores it
    ),
    "GATHER": OpcodeRow("gather", 5, "GatherOptions", {"axis": "Axis", "batch_dims": "BatchDims"}),
    "EMBEDDING_LOOKUP": OpcodeRow("embedding", 3),
    "GATHER_ND": OpcodeRow("gather_nd", 1),
    "PAD": OpcodeRow("pad", inputs=(0, "widths")),
    "CONCATENATION": OpcodeRow("concatenation", 2, "ConcatenationOptions", _AXIS),
    "RESHAPE": OpcodeRow("reshape", 1, "ReshapeOptions", {"shape": "NewShape"}, (0, "shape")),
    "TRANSPOSE_CONV": OpcodeRow(
        "transpose_conv2d", 3, "TransposeConvOptions", _WINDOW, ("shape", 1, 0, 2)
    ),
    "BATCH_MATMUL": OpcodeRow(
        "batch_matmul", 2, "BatchMatMulOptions", {"transpose_a": "AdjX", "transpose_b": "AdjY"}
    ),
    "PADV2": OpcodeRow("pad_v2", inputs=(0, "widths", 1)),
    "MIRROR_PAD": OpcodeRow(
        "mirror_pad", 2, "MirrorPadOptions", {"symmetric": "Mode"}, (0, "widths")
    ),
    "SPACE_TO_BATCH_ND": OpcodeRow("space_to_batch", inputs=(0, "block", "widths")),
    "BATCH_TO_SPACE_ND": OpcodeRow("batch_to_space", inputs=(0, "block", "widths")),
    "SQUEEZE": OpcodeRow("squeeze", 1, "SqueezeOptions", {"axes": "SqueezeDims"}),
    "EXPAND_DIMS": OpcodeRow("expand_dims", 1, inputs=(0, "axis")),
    "TRANSPOSE": OpcodeRow("transpose", inputs=(0, "order")),
    "TILE": OpcodeRow("tile", 3, inputs=(0, "multiples")),
    "BROADCAST_TO": OpcodeRow("broadcast_to", 3, inputs=(0, "shape")),
    "FILL": OpcodeRow("broadcast_to", 3, inputs=("shape", 0)),
    "SLICE": OpcodeRow("slice", inputs=(0, "begin", "size")),
    "STRIDED_SLICE": OpcodeRow(
        "strided_slice", 2, "StridedSliceOptions", _MASKS, (0, "begin", "end", "strides")
    ),
    "PACK": OpcodeRow(
        "pack", 2, "PackOptions", _AXIS, derived=lambda y, x: {"ValuesCount": len(x)}
    ),
    "UNPACK": OpcodeRow("unpack", 2, "UnpackOptions", _AXIS, derived=lambda y, x: {"Num": len(y)}),
    "SPLIT": OpcodeRow("split", 2, "SplitOptions", {"count": "NumSplits"}, ("axis", 0)),
    "SPLIT_V": OpcodeRow(
        "split_v",
        2,
        "SplitVOptions",
        inputs=(0, "sizes", "axis"),
        derived=lambda y, x: {"NumSplits": len(y)},
    ),
    "DEPTH_TO_SPACE": OpcodeRow("depth_to_space", 2, "DepthToSpaceOptions", {"block": "BlockSize"}),
    "SPACE_TO_DEPTH": OpcodeRow("space_to_depth", 2, "SpaceToDepthOptions", {"block": "BlockSize"}),
    "REDUCE_PROD": OpcodeRow("reduce_prod", 1, "ReducerOptions", *_REDUCER),
    "SOFTMAX": OpcodeRow("softmax", 2, "SoftmaxOptions", {"beta": "Beta"}),
    "QUANTIZE": OpcodeRow("quantize"),
    "DEQUANTIZE": OpcodeRow("dequantize"),
    "CUSTOM TFLite_Detection_PostProcess": OpcodeRow("detection", 1),
}


def _float_row(opcode: str) -> OpcodeRow:
    row = ROWS[opcode]
    if opcode in ("FULLY_CONNECTED", "BATCH_MATMUL"):
        row = row._replace(fields={**row.fields, "asymmetric": "AsymmetricQuantizeInputs"})
    return row._replace(operator=f"float_{row.operator}", intermediates=0)


# With a float32 result, these opcodes stand for operators of their own.
_FLOAT_ROWS = {
    opcode: _float_row(opcode)
    for opcode in (
        *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"),
        *("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    )
}


def row_of(opcode: str, result: DType) -> OpcodeRow:
    return _FLOAT_ROWS[opcode] if result == FLOAT32 and opcode in _FLOAT_ROWS else ROWS[opcode]


def add_opcode(opcode: str, operator: str) -> None:
    """Read and write a further opcode, such as "CUSTOM Mine", as the operator with this name."""
    ROWS[opcode] = OpcodeRow(operator, 1)


def opcode_of(operator: str, options: Mapping[str, object]) -> str:
    """The row whose fixed options match, or else the operator's first, or else just its name."""
    every = (*ROWS.items(), *_FLOAT_ROWS.items())
    rows = {opcode: row for opcode, row in every if row.operator == operator}
    matching = (opcode for opcode, row in rows.items() if row.fixed.items() <= options.items())
    return next(matching, next(iter(rows), operator.upper()))
