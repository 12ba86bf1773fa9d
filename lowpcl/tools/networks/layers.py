"""One layer of a model: an operator applied to numbered tensors."""

import contextlib
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import MappingProxyType
from typing import Any, Protocol, TypeAlias

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import Array, Shape
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.presets import Like, NoRule, Preset
from lowpcl.tools.networks.operators.base import OPERATORS, Operator, several, with_defaults
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.tflite.schema import opcode_of

from .tensors import TensorInfo

MOST_ELEMENTS = 2**28  # in one tensor: far above any real model, and within any memory
# For each axis that an operator sees, which of a tensor's it is, or None for a new one of size 1.
Axes: TypeAlias = tuple[int | None, ...]


def _frozen(option: Any) -> Any:
    if isinstance(option, np.ndarray):
        option = option.tolist()
    return tuple(map(_frozen, option)) if type(option) in (list, tuple) else option


class Spelling(Protocol):
    """What a layer's file wrote, where runtimes differ in what they make of it."""

    def is_float(self, layer: "Layer", preset: Preset) -> bool: ...
    def plan(self, book: Rulebook, layer: "Layer", tensors: Mapping[int, TensorInfo]) -> Step: ...


@dataclass(frozen=True, eq=False)
class Layer:
    """`operator` and `options` are as `Model.then` takes them. The rest are tensor indices.

    A layer with a `problem` cannot run, and its `operator` is the name that its file gave it.
    Tensors keep their file's layout. Where operators want another, a layer looks at them through
    `axes`, by tensor index: (0, 2, 3, 1) shows an NCHW image as NHWC.
    """

    operator: str
    inputs: tuple[int, ...]
    output: int
    options: Mapping[str, Any]
    more_outputs: tuple[int, ...] = ()
    problem: str = ""
    axes: Mapping[int, Axes] | None = None
    label: str = ""  # the operator's name in a file that is no .tflite
    overflow: str = "raise"  # or "wrap", for accumulators that leave int32
    signed: bool = False  # the runtime does not turn its int8 x into uint8, so no pair saturates
    traits: tuple[str, ...] = ()  # what only its file shows, as keys of rules: "stale_shape/conv2d"
    spelling: Spelling | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # Read-only, because plans are kept from one run to the next.
        options = {name: _frozen(value) for name, value in self.options.items()}
        object.__setattr__(self, "options", MappingProxyType(options))

    def __reduce__(self) -> tuple[Any, ...]:
        fields: dict[str, Any] = {**vars(self), "options": dict(self.options)}
        return partial(Layer, **fields), ()

    @property
    def outputs(self) -> tuple[int, ...]:
        return (self.output, *self.more_outputs)

    @property
    def opcode(self) -> str:
        """The file's name for the operator, or else TFLite's."""
        if self.problem or self.label:
            return self.label or self.operator
        return opcode_of(self.operator, self.options)

    @property
    def definition(self) -> Operator:
        options = with_defaults(self.operator, self.options)
        return OPERATORS[self.operator](**options)

    @property
    def file_options(self) -> dict[str, Any]:
        """The options, with axes numbered as in the layer's file."""
        options, axes = dict(self.options), self._axes(self.inputs[0]) if self.inputs else ()
        if axes and options.get("axis") is not None:
            named = [axes[axis] for axis in np.ravel(options["axis"]) if axes[axis] is not None]
            options["axis"] = tuple(named) if np.ndim(options["axis"]) else named[0]
        if axes and "widths" in options:
            options["widths"] = self.file_index(self.inputs[0], options["widths"])
        return options

    def _axes(self, index: int) -> Axes:
        return (self.axes or {}).get(index, ())

    def step_index(self, index: int, position: Sequence[int], new: int = 0) -> Shape:
        """A number for each axis of tensor `index`, such as a position, in the step's order."""
        return tuple([new if a is None else position[a] for a in self._axes(index)] or position)

    def file_index(self, index: int, position: Sequence[int]) -> Shape:
        """The reverse of `step_index`."""
        by_axis = dict(zip(self._axes(index) or range(len(position)), position, strict=True))
        by_axis.pop(None, None)
        return tuple(by_axis[axis] for axis in range(len(by_axis)))

    def to_step(self, index: int, values: Array) -> Array:
        """The values of tensor `index`, as the layer's step sees them."""
        if not self._axes(index):
            return values
        ordered = values.transpose([axis for axis in self._axes(index) if axis is not None])
        return np.ascontiguousarray(ordered).reshape(self.step_index(index, values.shape, 1))

    def to_file(self, index: int, values: Array) -> Array:
        """The reverse of `to_step`."""
        if not self._axes(index):
            return values
        order = self.file_index(index, range(values.ndim))
        new = [axis for axis in range(values.ndim) if axis not in order]
        return values.transpose(*order, *new).reshape(self.file_index(index, values.shape))

    def seen(self, index: int, tensor: TensorInfo) -> TensorInfo:
        """Tensor `index`, as the layer's operator sees it."""
        if not (axes := self._axes(index)):
            return tensor
        params, data = tensor.params, tensor.data
        if params and params.axis is not None:
            params = replace(params, axis=axes.index(params.axis % len(tensor.shape)))
        shape = self.step_index(index, tensor.shape, 1)
        data = None if data is None else self.to_step(index, data)
        return replace(tensor, shape=shape, params=params, data=data)


@contextlib.contextmanager
def naming(number: int, layer: Layer) -> Iterator[None]:
    """Errors say which layer they come from."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        error.args = (f"layer {number}, {layer.opcode}: {error}",)
        raise


def check_shape(name: str, shape: Any) -> Shape:
    sizes = tuple(
        checks.as_integers(f"the shape of {name}", shape, 1, MOST_ELEMENTS).ravel().tolist()
    )
    if len(sizes) > 8 or math.prod(sizes) > MOST_ELEMENTS:
        raise ValueError(
            f"{name} has shape {sizes[:9]}, which is too large; "
            f"keep to 8 dimensions and {MOST_ELEMENTS} elements"
        )
    return sizes


def infer(
    operator: Operator, operands: list[TensorInfo], to: QParams | None
) -> tuple[TensorInfo, ...]:
    """Check a layer without running it, and describe its results."""
    try:
        inspect.signature(operator.infer).bind(*operands, to=to)
    except TypeError:
        names = [name for name in inspect.signature(operator.infer).parameters if name != "to"]
        raise ValueError(f"it has {len(operands)} operands; give it {', '.join(names)}") from None
    results = several(operator.infer(*operands, to=to))
    for y in results:
        check_shape("the result", y.shape)
    return results


def _describe(tensor: TensorInfo) -> str:
    unscaled = tensor.params is None and tensor.dtype in checks.QUANTIZED_TYPES
    return f"shape {tensor.shape} and {tensor.kind}{', which has no scale' if unscaled else ''}"


def check_layer_tensors(layer: Layer, tensors: Mapping[int, TensorInfo]) -> None:
    """The layer takes its operands, and gives what its results declare."""
    operands = [layer.seen(index, tensors[index]) for index in layer.inputs]
    results = infer(layer.definition, operands, tensors[layer.output].params)
    if len(results) != len(layer.outputs):
        raise ValueError(f"it gives {len(results)} results, but has {len(layer.outputs)} outputs")
    for index, y in zip(layer.outputs, results, strict=True):
        declared = layer.seen(index, tensors[index])
        if (y.shape, y.dtype, y.params) != (declared.shape, declared.dtype, declared.params):
            raise ValueError(
                f"it gives {_describe(y)}, but tensor {index} declares {_describe(declared)}"
            )


def arguments(layer: Layer, tensors: Mapping[int, TensorInfo]) -> list[Any]:
    """(y, x, ...), as an operator's `plan` and `mixes_samples` take them."""
    y = tuple(layer.seen(index, tensors[index]) for index in layer.outputs)
    return [y if layer.more_outputs else y[0], *(layer.seen(i, tensors[i]) for i in layer.inputs)]


def rulebook(layer: Layer, tensors: Mapping[int, TensorInfo], like: Like) -> Rulebook:
    applies = {
        "computed": any(tensors[index].data is None for index in layer.inputs[1:]),
        "signed": layer.signed,
    }
    return Rulebook(like, *(case for case, holds in applies.items() if holds))


# In forms that no operator of lowpcl takes, these run as ONNX defines them, and not by a rule.
_INTEGER_PRODUCTS = {
    "ConvInteger": "conv2d",
    "QLinearConv": "conv2d",
    "MatMulInteger": "fully_connected",
    "QLinearMatMul": "fully_connected",
}


def plan_layer(book: Rulebook, layer: Layer, tensors: Mapping[int, TensorInfo]) -> Step:
    for trait in layer.traits:
        book.rule_if_any(*trait.split("/"))
    if layer.operator == "onnx_node" and layer.opcode in _INTEGER_PRODUCTS:
        book.refuse_narrow_accumulator(_INTEGER_PRODUCTS[layer.opcode], "this form of the node")
    if layer.spelling:
        return layer.spelling.plan(book, layer, tensors)
    return layer.definition.plan(book, *arguments(layer, tensors))


def is_close(book: Rulebook) -> bool:
    """Whether a layer that was planned with this book is only close to its runtime's result."""
    return any(rule.inexact for rule in book.taken)


def usual_step(
    layer: Layer, tensors: Mapping[int, TensorInfo], like: Like = "tflite-micro"
) -> Step | None:
    """The step under the model's own preset, if that has one. Absurd scales raise here."""
    with contextlib.suppress(NoRule):
        return plan_layer(rulebook(layer, tensors, like), layer, tensors)
    return None
