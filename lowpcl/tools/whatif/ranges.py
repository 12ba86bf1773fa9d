"""Which layers have weights, and which stored values each tensor can take."""

from collections.abc import Mapping

from lowpcl.core.checks import BYTE_TYPES, INT32, LIMITS
from lowpcl.core.scaling import clamp_limits
from lowpcl.presets.rule import choices
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.operators.weighted.layers import DynamicLayer, WeightedLayer
from lowpcl.tools.networks.tensors import TensorInfo

Range = tuple[int, int]
# These give nothing beyond the range of their input and its zero point.
_STAY_IN_RANGE = ("reshape", "squeeze", "expand_dims", "transpose", "pad", "pool2d")


def accumulates(layer: Layer, tensors: Mapping[int, TensorInfo]) -> bool:
    """Whether it sums products of integers and scales them, by a rule that describes a chip."""
    takes_a_chip = layer.operator in choices() and choices()[layer.operator].weights
    return takes_a_chip and not layer.problem and tensors[layer.output].params is not None


def is_dynamic(layer: Layer) -> bool:
    """Whether it sums products of integers in a chip's accumulator, but does not scale them."""
    return not layer.problem and isinstance(layer.definition, DynamicLayer)


def has_weights(layer: Layer, tensors: Mapping[int, TensorInfo]) -> bool:
    """Whether its second operand is constant bytes, and any bias is constant too."""
    if layer.problem:
        return False
    if is_dynamic(layer) and tensors[layer.output].dtype == INT32:
        return False  # the weights' scale is in a later layer, which would not follow a change
    if not (accumulates(layer, tensors) or isinstance(layer.definition, WeightedLayer)):
        return False
    w, *bias = (tensors[index] for index in layer.inputs[1:])
    is_bytes = w.params is not None and w.dtype in BYTE_TYPES
    return is_bytes and all(constant.data is not None for constant in (w, *bias))


def keeps_parameters(layer: Layer, tensors: Mapping[int, TensorInfo]) -> bool:
    """Whether its quantized operands and its results all have one scale and zero point."""
    operands = {tensors[index].params for index in layer.inputs} - {None}
    results = {tensors[index].params for index in layer.outputs}
    return len(operands) == 1 and results == operands and not layer.problem


def stored_ranges(model: Model) -> dict[int, Range]:
    """For each quantized tensor: its type's range, less what a clamp before it rules out."""
    tensors = model.tensors
    ranges = {index: LIMITS[x.dtype] for index, x in tensors.items() if x.params}
    for index, x in tensors.items():
        if x.params and x.data is not None:
            ranges[index] = int(x.data.min()), int(x.data.max())
    for layer in model.layers:
        y = tensors[layer.output]
        if layer.problem or y.params is None:
            continue
        if layer.operator == "minimum":
            lows, highs = zip(*(ranges[index] for index in layer.inputs), strict=True)
            ranges[layer.output] = min(lows), min(highs)
        elif layer.operator in _STAY_IN_RANGE and keeps_parameters(layer, tensors):
            low, high = ranges[layer.inputs[0]]
            ranges[layer.output] = min(low, y.zero_point), max(high, y.zero_point)
        elif layer.operator != "lstm":  # whose activation is not a clamp
            ranges[layer.output] = clamp_limits(layer.options.get("activation"), y.per_tensor)
    return ranges
