"""Quantizing a model's weights and activations again, to fewer bits.

The result is still stored in bytes. A narrowed activation takes the lowest values of its type, so
the type clamps it from below. A fused activation clamps it from above, or else a MINIMUM layer.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT8, LIMITS, Array
from lowpcl.core.scaling import BOUND_ROUNDINGS, clamp_limits
from lowpcl.core.values import QParams, broadcastable
from lowpcl.tools.diagnose.studied_layer import check_layer
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.operators.base import with_defaults
from lowpcl.tools.networks.tensors import TensorInfo

from .ranges import Range, has_weights, keeps_parameters, stored_ranges

# Besides the layers with weights, these take operands of any scale to a result of any scale.
_RESCALING = (
    *("add", "subtract", "multiply", "squared_difference", "batch_matmul", "mean", "sum"),
    *("relu", "leaky_relu", "prelu", "hard_swish", "quantize"),
)
# These take any scale too, but runtimes fix the scale of their results.
_FIXED_RESULT = ("softmax", "log_softmax", "logistic", "tanh", "dequantize")


def narrowed_weights(w: TensorInfo, bits: int) -> TensorInfo:
    """Each scale grows until the weights that it serves fit. Symmetric ones stay symmetric."""
    assert w.params and w.data is not None
    scale, zero_point = broadcastable(w.params, w.data.ndim)
    centred = w.data.astype(np.float64) - zero_point
    shared = tuple(axis for axis, size in enumerate(scale.shape) if size == 1)
    below = -centred.min(shared, keepdims=True, initial=0)
    above = centred.max(shared, keepdims=True, initial=0)
    lowest = -(2 ** (bits - 1)) if w.dtype == INT8 else 0
    highest = lowest + 2**bits - 1
    if w.data.min() >= lowest and w.data.max() <= highest:
        return w
    if w.dtype == INT8 and not zero_point.any():
        growth = np.maximum(np.maximum(below, above) / highest, 1)
    else:
        growth = np.maximum((below + above) / (highest - lowest), 1)
        zero_point = lowest + np.rint(below / growth).astype(np.int32)
    data = np.clip(np.rint(centred / growth) + zero_point, lowest, highest).astype(w.dtype)
    params = QParams(np.ravel(scale * growth), np.ravel(zero_point), w.dtype, w.params.axis)
    return replace(w, params=params, data=data)


def _coarser(y: TensorInfo, stored: Range, bits: int) -> QParams:
    low, high = stored
    growth = (high - low) / (2**bits - 1)
    zero_point = LIMITS[y.dtype][0] + round((y.zero_point - low) / growth)
    return QParams(float(y.scale) * growth, zero_point, y.dtype)


def _gives_any_scale(layer: Layer, model: Model) -> bool:
    """Whether the layer's result is bytes, and may take another scale."""
    y, ends = model.tensors[layer.output], {*model.inputs, *model.outputs}
    if y.params is None or y.dtype not in BYTE_TYPES:
        return False
    if layer.operator == "quantize":  # unless it only converts the model's input or output
        return ends.isdisjoint({*layer.inputs, layer.output})
    return has_weights(layer, model.tensors) or layer.operator in _RESCALING


def _unit(x: TensorInfo, w: TensorInfo) -> Array:
    """The real value of one step of an accumulator."""
    assert w.params
    return np.asarray(np.float64(x.scale) * w.params.scale)


def _rewired(layer: Layer, moves: Mapping[int, int]) -> Layer:
    """The layer, with some tensors in the places of others."""
    inputs = tuple(moves.get(index, index) for index in layer.inputs)
    axes = layer.axes and {moves.get(index, index): order for index, order in layer.axes.items()}
    return replace(layer, inputs=inputs, output=moves.get(layer.output, layer.output), axes=axes)


class _Narrowing:
    """Copies a model layer by layer. Its tensors keep their indices, and new ones come after."""

    def __init__(self, model: Model) -> None:
        self.model, self.tensors = model, dict(model.tensors)
        self.layers: list[Layer] = []
        self.ranges = stored_ranges(model)
        self.restored: dict[int, int] = {}

    def _include(self, tensor: TensorInfo) -> int:
        index = max(self.tensors) + 1
        self.tensors[index] = tensor
        return index

    def _readers(self, index: int) -> list[Layer]:
        return [layer for layer in self.model.layers if index in layer.inputs]

    def _is_changed(self, index: int) -> bool:
        return self.tensors[index].params != self.model.tensors[index].params

    def _as_before(self, index: int) -> int:
        """A narrowed tensor back in its first parameters, for a reader that depends on those."""
        if not self._is_changed(index):
            return index
        if index not in self.restored:
            first = self.model.tensors[index]
            self.restored[index] = self._include(replace(first, name=f"{first.name}/restored"))
            options = with_defaults("quantize", {})
            self.layers.append(Layer("quantize", (index,), self.restored[index], options))
        return self.restored[index]

    def _with_constant(self, layer: Layer, index: int, constant: TensorInfo) -> Layer:
        """A constant that other layers read too stays as it is for them."""
        if constant is self.tensors[index]:
            return layer
        if len(self._readers(index)) > 1:
            return _rewired(layer, {index: self._include(constant)})
        self.tensors[index] = constant
        return layer

    def _with_new_weights(self, layer: Layer, bits: int) -> Layer:
        """An integer bias is in steps of the accumulator, so it follows both scales."""
        x, w, *bias = layer.inputs
        before, weights = self.model.tensors, narrowed_weights(self.model.tensors[w], bits)
        layer = self._with_constant(layer, w, weights)
        spelling: Any = layer.spelling
        if weights is not before[w] and getattr(spelling, "weights", None) is not None:
            # An ONNX file's own float weights, which an unfused group would go on using.
            layer = replace(layer, spelling=replace(spelling, weights=None))
        for index in bias:
            if before[index].dtype != FLOAT32 and (self._is_changed(x) or weights is not before[w]):
                shrinkage = _unit(before[x], before[w]) / _unit(self.tensors[x], weights)
                data = np.rint(np.asarray(before[index].data) * shrinkage).astype(
                    before[index].dtype
                )
                layer = self._with_constant(layer, index, replace(before[index], data=data))
        return layer

    def _range_of_result(self, layer: Layer) -> Range:
        """A MINIMUM that alone reads the result counts as the layer's own clamp."""
        readers = self._readers(layer.output)
        is_clamped = len(readers) == 1 and readers[0].operator == "minimum"
        return self.ranges[readers[0].output if is_clamped else layer.output]

    def _can_narrow_result(self, layer: Layer, bits: int) -> bool:
        if bits == 8 or not _gives_any_scale(layer, self.model):
            return False
        low, high = self._range_of_result(layer)
        return high - low >= 1 << bits

    def _append_narrowed(self, layer: Layer, bits: int) -> None:
        y = self.tensors[layer.output]
        to = _coarser(y, self._range_of_result(layer), bits)
        self.tensors[layer.output] = y = replace(y, params=to)
        highest, activation = LIMITS[y.dtype][0] + 2**bits - 1, layer.options.get("activation")
        if all(clamp_limits(activation, to, ties)[1] <= highest for ties in BOUND_ROUNDINGS):
            self.layers.append(layer)
            return
        unclamped = self._include(replace(y, name=f"{y.name}/unclamped"))
        top = TensorInfo(f"{y.name}/highest", (1,), y.dtype, to, np.array([highest], y.dtype))
        order = (layer.axes or {}).get(layer.output)
        axes = dict.fromkeys((unclamped, layer.output), order) if order else None
        self.layers.append(_rewired(layer, {layer.output: unclamped}))
        operands = unclamped, self._include(top)
        self.layers.append(Layer("minimum", operands, layer.output, {}, axes=axes))

    def _append_unscaling(self, layer: Layer) -> None:
        """A layer that only moves or pools values hands its operands' new parameters on."""
        operands = {self.tensors[index].params for index in layer.inputs} - {None}
        if keeps_parameters(layer, self.model.tensors) and len(operands) == 1:
            [params] = operands
            self.tensors |= {i: replace(self.tensors[i], params=params) for i in layer.outputs}
        else:
            layer = _rewired(layer, {index: self._as_before(index) for index in layer.inputs})
        self.layers.append(layer)

    def append(self, layer: Layer, weight_bits: int, activation_bits: int) -> None:
        is_weighted = has_weights(layer, self.model.tensors)
        if is_weighted:
            layer = self._with_new_weights(layer, weight_bits)
        if self._can_narrow_result(layer, activation_bits):
            self._append_narrowed(layer, activation_bits)
        elif is_weighted or layer.operator in (*_RESCALING, *_FIXED_RESULT):
            self.layers.append(layer)
        else:
            self._append_unscaling(layer)

    def finish(self) -> Model:
        outputs = tuple(map(self._as_before, self.model.outputs))
        state = tuple(s._replace(next=self._as_before(s.next)) for s in self.model.state)
        layers = tuple(self.layers)
        return replace(
            self.model, tensors=self.tensors, layers=layers, outputs=outputs, state=state
        )


def narrow(
    model: Model,
    *,
    weight_bits: int = 8,
    activation_bits: int = 8,
    layers: int | Iterable[int] | None = None,
) -> Model:
    """The same model, with its weights or activations quantized again to 2 to 8 bits.

    Each keeps its real range, in fewer steps. A layer's activations are its results. `layers`
    is one number or several; by default, all layers change. The model's inputs and outputs
    keep their parameters, and its tensors their indices. Layers may be added, to clamp a result.

    >>> from lowpcl import QArray
    >>> w = QArray(np.int8([[127, -60, 5]]), 0.5)
    >>> model = Model.start((1, 3), QParams(1.0)).then("fully_connected", w)
    >>> narrow(model, weight_bits=4).tensors[1].data
    array([[ 7, -3,  0]], dtype=int8)
    """
    checks.check_instance("model", model, Model)
    weight_bits = checks.as_integer("weight_bits", weight_bits, 2, 8)
    activation_bits = checks.as_integer("activation_bits", activation_bits, 2, 8)
    numbers = range(len(model.layers)) if layers is None else layers
    if not isinstance(numbers, Iterable):
        numbers = [numbers]
    chosen = {check_layer(model, number) for number in numbers}
    model = model.under()
    if weight_bits < 8 and not any(has_weights(model.layers[n], model.tensors) for n in chosen):
        raise ValueError(
            f"weight_bits is {weight_bits}, but no chosen layer is a convolution or a dense layer "
            "with quantized weights and their scales; ConvInteger and MatMulInteger have none"
        )
    if activation_bits < 8 and not any(_gives_any_scale(model.layers[n], model) for n in chosen):
        raise ValueError(
            f"activation_bits is {activation_bits}, but no chosen layer rescales its result to "
            "bytes, as a convolution or an addition does"
        )
    narrowing = _Narrowing(model)
    for number, layer in enumerate(model.layers):
        narrowing.append(layer, *((weight_bits, activation_bits) if number in chosen else (8, 8)))
    return narrowing.finish()
