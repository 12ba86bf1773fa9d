"""One layer of a model: an operator applied to numbered tensors."""

import contextlib
import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..core import checks
from ..core.checks import Shape
from ..core.presets import NoRule, Rulebook
from ..core.tensors import TensorInfo
from ..core.values import QParams
from ..operators.base import OPERATORS, Operator, several, with_defaults
from ..operators.steps import Step
from .tflite.schema import opcode_of

MOST_ELEMENTS = 2**28  # in one tensor: far above any real model, and within any memory


@dataclass(frozen=True, eq=False)
class Layer:
    """`operator` and `options` are as `Model.then` takes them. The rest are tensor indices.

    A layer with a `problem` cannot run, and its `operator` is the name that its file gave it.
    """

    operator: str
    inputs: tuple[int, ...]
    output: int
    options: Mapping[str, Any]
    more_outputs: tuple[int, ...] = ()
    problem: str = ""

    @property
    def outputs(self) -> tuple[int, ...]:
        return (self.output, *self.more_outputs)

    @property
    def opcode(self) -> str:
        """TFLite's name for the operator."""
        return self.operator if self.problem else opcode_of(self.operator, self.options)

    @property
    def definition(self) -> Operator:
        options = with_defaults(self.operator, self.options)
        return OPERATORS[self.operator](**options)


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
    return f"shape {tensor.shape} and {tensor.kind}{', which has no scale' * unscaled}"


def check_layer_tensors(layer: Layer, tensors: Mapping[int, TensorInfo]) -> None:
    """The layer takes its operands, and gives what its results declare."""
    operands, to = [tensors[index] for index in layer.inputs], tensors[layer.output].params
    results = infer(layer.definition, operands, to)
    if len(results) != len(layer.outputs):
        raise ValueError(f"it gives {len(results)} results, but has {len(layer.outputs)} outputs")
    for index, y in zip(layer.outputs, results, strict=True):
        declared = tensors[index]
        if (y.shape, y.dtype, y.params) != (declared.shape, declared.dtype, declared.params):
            raise ValueError(
                f"it gives {_describe(y)}, but tensor {index} declares {_describe(declared)}"
            )


def arguments(layer: Layer, tensors: Mapping[int, TensorInfo]) -> list[Any]:
    """(y, x, ...), as an operator's `plan` and `mixes_samples` take them."""
    y = tuple(tensors[index] for index in layer.outputs)
    return [y if layer.more_outputs else y[0], *(tensors[index] for index in layer.inputs)]


def usual_step(layer: Layer, tensors: Mapping[int, TensorInfo]) -> Step | None:
    """The step under the default preset, if that has one. Absurd scales raise here."""
    with contextlib.suppress(NoRule):
        return layer.definition.plan(Rulebook("tflite-micro"), *arguments(layer, tensors))
    return None
