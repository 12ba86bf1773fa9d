"""How layers appear in a .tflite file. Reading and writing share this table."""

from typing import NamedTuple

VERSION = 3
TYPES = {0: "float32", 2: "int32", 3: "uint8", 9: "int8"}
# Options stored as numbers that stand for names.
ENUMS: dict[str, tuple[str | None, ...]] = {
    "padding": ("same", "valid"),
    "activation": (None, "relu", "relu_n1_to_1", "relu6"),
}


class Opcode(NamedTuple):
    operator: str
    version: int  # the first that takes int8
    table: str = ""  # the type of its options
    fields: tuple[str, ...] = ()  # keys of FIELDS
    tensor: str = ""  # the option that travels as a constant int32 operand


FIELDS = {
    "stride": ("StrideH", "StrideW"),
    "dilation": ("DilationHFactor", "DilationWFactor"),
    "size": ("FilterHeight", "FilterWidth"),
    "padding": ("Padding",),
    "activation": ("FusedActivationFunction",),
    "beta": ("Beta",),
}
_CONVOLUTION = ("stride", "dilation", "padding", "activation")
_POOL = ("stride", "size", "padding", "activation")
OPCODES = {
    "CONV_2D": Opcode("conv2d", 3, "Conv2DOptions", _CONVOLUTION),
    "DEPTHWISE_CONV_2D": Opcode("depthwise_conv2d", 3, "DepthwiseConv2DOptions", _CONVOLUTION),
    "FULLY_CONNECTED": Opcode(
        "fully_connected", 5, "FullyConnectedOptions", ("activation", "keepdims")
    ),
    "ADD": Opcode("add", 2, "AddOptions", ("activation",)),
    "AVERAGE_POOL_2D": Opcode("pool2d", 2, "Pool2DOptions", _POOL),
    "MAX_POOL_2D": Opcode("pool2d", 2, "Pool2DOptions", _POOL),
    "MEAN": Opcode("mean", 2, "ReducerOptions", ("keepdims",), "axis"),
    "PAD": Opcode("pad", 2, tensor="widths"),
    "RESHAPE": Opcode("reshape", 1, tensor="shape"),
    "SOFTMAX": Opcode("softmax", 2, "SoftmaxOptions", ("beta",)),
    "QUANTIZE": Opcode("quantize", 2),
    "DEQUANTIZE": Opcode("dequantize", 2),
}


def field_names(opcode: Opcode, option: str) -> tuple[str, ...]:
    """The one or two fields that hold an option."""
    if option == "keepdims":
        return ("KeepDims",) if opcode.operator == "mean" else ("KeepNumDims",)
    return FIELDS[option]
