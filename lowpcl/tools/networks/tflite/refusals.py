"""Why a layer of a .tflite file cannot run, in words that name the true cause."""

from collections.abc import Sequence

from lowpcl.core.checks import FLOAT32
from lowpcl.core.tensors import TensorInfo
from lowpcl.tools.networks.graph import Model

# What compilers for NPUs call the one operator that they leave in place of a network.
_COMPILED = ("edgetpu-custom-op", "ethos-u", "neutron", "dispatch_op", "vsi-npu")
_WITH_WEIGHTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_FLOAT = "it is a float model; convert it with full integer quantization"
_DYNAMIC_RANGE = (
    "it has dynamic-range quantization, with integer weights but float activations; "
    "convert it with full integer quantization"
)
_CUSTOM = "it is a custom operator, which only its own runtime can run"
_UNKNOWN = "lowpcl does not have this operator"


def why_not(opcode: str, operands: Sequence[TensorInfo], error: str) -> str:
    """A float layer fails its checks too, but the type of one operand is not the cause."""
    if opcode == "DEQUANTIZE" and "is float16" in error:
        return _FLOAT
    if not operands or operands[0].dtype != FLOAT32 or "is float16" in error:
        return error
    if any(x.data is not None and x.params for x in operands[1:]):
        return _DYNAMIC_RANGE
    return _FLOAT if opcode in _WITH_WEIGHTS else f"it works in float32, and {error}"


def why_unknown(opcode: str) -> str:
    if not opcode.startswith("CUSTOM"):
        return _UNKNOWN
    if any(name in opcode.lower() for name in _COMPILED):
        return "it was compiled for an NPU; use the file that went into that compiler"
    return _CUSTOM


def refusal(model: Model) -> str:
    """What is wrong with the model as a whole comes before what is wrong with single layers."""
    layers = model.unsupported
    problems = {layer.problem for layer in layers}
    causes = [*problems & {_DYNAMIC_RANGE}] or [*problems & {_FLOAT}]
    if missing := sorted({a.opcode for a in layers if a.problem in (_UNKNOWN, _CUSTOM)}):
        custom = ", and a custom operator runs only in its own runtime" * (_CUSTOM in problems)
        causes.append(f"it has unsupported operators: {', '.join(missing)}{custom}")
    first = f"layer {model.layers.index(layers[0])}, {layers[0].opcode}: {layers[0].problem}"
    return f"{'. Also, '.join(causes or [first])}. Pass strict=False to open it all the same"
