"""What lowpcl needs to know of the operators that it leaves to onnx.reference."""

from collections.abc import Sequence

import numpy as np
import onnx

from lowpcl.tools.networks.tensors import TensorInfo

from .file import DEQUANTIZE, QUANTIZE, Node

SIZED_BY_VALUES = "its result's size depends on the values, where lowpcl plans all sizes beforehand"
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")
_SEQUENCES = ("SplitToSequence", "SequenceConstruct", "SequenceEmpty", "Optional")
REFUSED = {
    **dict.fromkeys(("NonZero", "NonMaxSuppression", "Unique", "Compress"), SIZED_BY_VALUES),
    **dict.fromkeys((*_RANDOM, "Multinomial", "Dropout"), "its result is random"),
    **dict.fromkeys(_SEQUENCES, "its result is no tensor"),
    **dict.fromkeys(("Loop", "Scan"), "lowpcl has no loops; export the model with it unrolled"),
}
# An operand says how large the result is, so a trial on other values would mislead.
SIZED_BY_OPERANDS = (
    *("Reshape", "Expand", "Tile", "Range", "ConstantOfShape", "Pad", "Resize", "Upsample"),
    *("TopK", "OneHot", "Split"),
)

# Each result is one IEEE 754 step, or a fixed row of them, so all processors agree.
_EXACT_ELEMENTWISE = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sign", "Sqrt", "Reciprocal", "Max", "Min"),
    *("Floor", "Ceil", "Round", "Cast", "Where", "Equal", "Less", "LessOrEqual", "Greater"),
    *("GreaterOrEqual", "And", "Or", "Xor", "Not", "IsNaN", "IsInf"),
    *("Relu", "Clip", "LeakyRelu", "PRelu", "HardSigmoid", "HardSwish", "ThresholdedRelu"),
)
_MOVES = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Concat", "Split", "Slice", "Pad", "Gather", "GatherElements", "GatherND", "Trilu"),
    *("DepthToSpace", "SpaceToDepth"),
)
EXACT = (
    *_EXACT_ELEMENTWISE,
    *_MOVES,
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "TopK", QUANTIZE, DEQUANTIZE),
)
ELEMENTWISE = (
    *_EXACT_ELEMENTWISE,
    *("Pow", "Exp", "Log", "Erf", "Gelu", "Sigmoid", "Tanh", "Elu", "Selu", "Celu", "Mish"),
    *("Softplus", "Softsign", "Sin", "Cos", "Mod", "Sum", "Mean"),
)
# The runtime can push a Transpose of their first operand into these.
OF_FIRST_OPERAND = (
    *(QUANTIZE, DEQUANTIZE, "Clip", "Split", "Pad", "Slice", "Tile", "Squeeze", "Unsqueeze"),
    *("Resize", "MaxPool", "Softmax", "LogSoftmax", "ReduceMean", "ReduceMax", "ReduceSum"),
    *("ArgMax", "Transpose", "Reshape", "Shape"),
)
_OF_IMAGES = (
    *("Conv", "ConvTranspose", "BatchNormalization", "InstanceNormalization", "LRN"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
)
_ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "LayerNormalization", "LpNormalization")
_USUAL_ACTIVATIONS = {
    "RNN": ["tanh"],
    "GRU": ["sigmoid", "tanh"],
    "LSTM": ["sigmoid", "tanh", "tanh"],
}


class Missing(ValueError):
    """lowpcl cannot run a node, whatever the sizes of its operands."""


def is_by_rows(node: Node, x: TensorInfo, *others: TensorInfo) -> bool:
    """Whether a node treats each row of its first operand alone. No is always a safe answer."""
    rank = len(x.shape)
    if rank < 2 or any(other.data is None for other in others):
        return False
    if node.op in _OF_IMAGES:
        return len(node.outputs) == 1
    if node.op == "MatMul":
        return len(others[0].shape) <= 2
    if node.op == "Gemm":
        return not node.get("transA", 0) and all(len(bias.shape) < 2 for bias in others[1:])
    if node.op in (QUANTIZE, DEQUANTIZE):
        return others[0].size == 1
    if node.op in _ALONG_AN_AXIS:
        axes = node.get("axis", -1)
    elif node.op in ("ArgMax", "ArgMin"):
        axes = node.get("axis", 0)
    elif node.op.startswith("Reduce"):
        axes = node.get("axes", 0, 1)
    else:
        return False
    return bool(np.size(axes) and np.all(np.ravel(axes) % rank))


def _check_recurrent(node: Node, x: TensorInfo) -> None:
    """The reference takes these options, and then ignores them."""
    if "clip" in node.attributes:
        raise Missing("it has a clip, which lowpcl does not apply")
    if node.get("input_forget", 0):
        raise Missing("it has input_forget, where lowpcl keeps the two gates apart")
    usual = _USUAL_ACTIVATIONS[node.op]
    given = [name.decode(errors="replace").lower() for name in node.get("activations", [])]
    if given and given not in (usual, usual + usual):  # for one direction, or for both
        raise Missing(f"its activations are {given}, where lowpcl takes {usual}")
    steps = x.shape[1] if node.get("layout", 0) else x.shape[0]
    if any(length != steps for length in node.get("sequence_lens", [], 4)):
        raise ValueError(f"its sequence_lens are not all {steps}; lowpcl runs whole sequences")


def check_meaning(node: Node, operands: Sequence[TensorInfo]) -> None:
    """Refuses a node on which the reference and the runtime would not agree."""
    is_narrow = any(x.dtype.name in ("float16", "bfloat16") for x in operands)
    if node.op not in (*_MOVES, "Cast", DEQUANTIZE) and is_narrow:
        raise Missing("it computes in 16-bit floats, which runtimes round at different places")
    if node.get("precision", 0) not in (0, onnx.TensorProto.FLOAT):
        raise Missing("its precision is not float32")
    if node.attributes.get("mode") == "cubic" and operands[0].dtype.kind in "iu":
        raise Missing("it is cubic, which lowpcl takes only on floats; use the QDQ format")
    if node.op in _USUAL_ACTIVATIONS:
        _check_recurrent(node, operands[0])
    if node.op == "Conv":  # the standard's rules for shapes let this pass
        channels, taken = operands[0].shape[1:2], operands[1].shape[1:2]
        if channels != tuple(size * node.get("group", 1) for size in taken):
            raise ValueError("its weights do not fit the channels of its input")
    if node.op in ("Conv", "ConvInteger", "MaxPool", "AveragePool", "LpPool"):
        window = operands[1].shape[2:] if "Conv" in node.op else node.get("kernel_shape")
        if "SAME" in node.get("auto_pad", "") and np.any(
            np.subtract(node.get("strides", 1), window) > 1
        ):
            raise Missing(
                "its strides are above its window, so auto_pad skips pixels; give it pads"
            )
    if node.op in ("AveragePool", "LpPool") and node.get("ceil_mode", 0):
        raise Missing("it has ceil_mode, which lowpcl takes only for a plain average of images")
    if (
        node.op == "MatMulInteger"
        and node.input(2)
        and len(operands[2].shape) == 1 < operands[2].size
    ):
        raise Missing("x has a zero point for each row; give those the shape [rows, 1]")


def check_in_branch(node: Node, operands: Sequence[TensorInfo]) -> None:
    """Within an If, lowpcl fuses no groups, and has none of its own operators."""
    is_resize = node.op in ("Resize", "Upsample") and node.attributes.get("mode") != "cubic"
    if is_resize or node.op in (QUANTIZE, "QLinearConv", "QLinearMatMul"):
        raise Missing("lowpcl follows the runtime in that only outside an If")
    check_meaning(node, operands)
