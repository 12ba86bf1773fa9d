"""Which runtimes run a model soundly, and why the others do not. No input is needed to tell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.steps import Step
from lowpcl.presets import PRESETS, NoRule, Preset

from .layers import Layer, arguments, plan_layer, rulebook
from .operators.weighted.sums import WeightedSum
from .tensors import TensorInfo
from .tflite.schema import opcode_of

REFUSES, MISCOMPUTES, UNKNOWN = "refuses", "miscomputes", "has no rule for"
# The other presets for .tflite files follow these on other processors, or in other versions.
_RUNTIMES = ("tflite-micro", "litert-reference", "litert-optimized", "xnnpack")
# The traits at which a runtime may stop. presets/choices/tflite.toml defines them.
_LIMITS = {
    "computed_option": "it takes no size, axis or width that is computed from shapes",
    "later_subgraph": "it runs only a file's first subgraph; convert this signature alone",
    "open_sizes": "it cannot change the sizes that the file leaves open; convert with fixed ones",
    "integer_weights": "it has no dynamic-range kernels; convert with full integer quantization",
    "rescaled": "it wants the result to have the scale and zero point of the operand",
    "11_operands": "it takes at most 10 operands here; join them in two steps",
    **{f"{n}_axes": f"it takes at most {n - 1} axes here" for n in (5, 6, 7)},
}


class Objection(NamedTuple):
    """What a runtime has against the layer with this `number`."""

    number: int
    verdict: str
    reason: str
    runs: bool  # whether lowpcl computes the layer all the same


def _traits(layer: Layer, tensors: Mapping[int, TensorInfo]) -> Iterator[Sequence[str]]:
    """Each as a key of rules and its cases. Some are from the file, and some from tensors."""
    yield from (trait.split("/") for trait in layer.traits)
    x, *others = (tensors[index] for index in layer.inputs)
    rank = max(len(tensors[index].shape) for index in (*layer.inputs, *layer.outputs))
    yield from ((f"{n}_axes", layer.operator) for n in range(rank, 4, -1))
    if len(layer.inputs) > 10:
        yield "11_operands", layer.operator
    if x.dtype == FLOAT32 and any(w.params for w in others):
        yield "integer_weights", layer.operator
    if x.params and tensors[layer.output].params != x.params:
        name = f"{layer.options['kind']}_pool2d" if layer.operator == "pool2d" else layer.operator
        yield "rescaled", name, x.dtype.name


def _refusals(layer: Layer, tensors: Mapping[int, TensorInfo], preset: Preset) -> Iterator[str]:
    dtype = tensors[layer.inputs[0]].dtype.name
    if preset.would_refuse(layer.operator, dtype):
        yield f"it has no such kernel for {dtype}"
    for key, *cases in _traits(layer, tensors):
        rule = preset.find(key, *cases)
        if rule and rule.rounding == "refuses":
            yield _LIMITS[key]
        if key == "folded" and preset.would_refuse(*cases):
            yield f"an operand comes from a {cases[1]} {opcode_of(cases[0], {})}, which it lacks"


def can_saturate(weights: Array) -> bool:
    """Of [terms, channels]. The worst input is 255 where a pair has one sign, and 0 elsewhere."""
    pairs = weights[: len(weights) // 2 * 2].astype(np.int32).reshape(-1, 2, weights.shape[1])
    high, low = (255 * part(pairs, 0).sum(1) for part in (np.maximum, np.minimum))
    return bool(np.any((high >= 2**15) | (low < -(2**15))))


def _saturates(step: Step, layer: Layer, tensors: Mapping[int, TensorInfo]) -> bool:
    if not (isinstance(step, WeightedSum) and step.saturates):
        return False
    w = arguments(layer, tensors)[2]
    return w.data is None or can_saturate(step.matrix(w.data))


def _objections(
    number: int, layer: Layer, tensors: Mapping[int, TensorInfo], preset: Preset
) -> list[Objection]:
    book, failure = rulebook(layer, tensors, preset), ""
    # Planning stops at the first trait with no result, and would hide the layer's own defects.
    for form in (layer, replace(layer, traits=())) if layer.traits else (layer,):
        try:
            if _saturates(plan_layer(book, form, tensors), layer, tensors):
                book.defects.append("it adds pairs of products in 16 bits, which can saturate")
        except NoRule:
            failure = "lowpcl does not know what it does there"
        except (ValueError, OverflowError) as error:
            failure = str(error)
    if refusals := [*_refusals(layer, tensors, preset), *book.refusals]:
        return [Objection(number, REFUSES, refusals[0], not failure)]
    if failure and not book.defects:
        return [Objection(number, UNKNOWN, failure, False)]
    defects = dict.fromkeys(book.defects)
    return [Objection(number, MISCOMPUTES, defect, not failure) for defect in defects]


def objections(
    layers: Sequence[Layer], tensors: Mapping[int, TensorInfo], preset: Preset
) -> Iterator[Objection]:
    """All that stands between a runtime and a right result, in the layers that lowpcl can run."""
    for number, layer in enumerate(layers):
        if layer.inputs and not layer.problem:
            yield from _objections(number, layer, tensors, preset)


def tflite_likes(layers: Sequence[Layer], tensors: Mapping[int, TensorInfo]) -> tuple[str, str]:
    """A model's own runtime, which is the first sound one, and the rival that `diff` takes.

    Where none is sound, it is the first that lowpcl can follow through every layer.
    """

    def against(name: str) -> Iterator[Objection]:
        return objections(layers, tensors, PRESETS[name])

    sound = (name for name in _RUNTIMES if not any(against(name)))
    followed = (name for name in _RUNTIMES if all(each.runs for each in against(name)))
    own = next(chain(sound, followed, _RUNTIMES))
    return own, [name for name in _RUNTIMES if name != own][-1]


def likes_after(
    likes: tuple[str, str], layers: Sequence[Layer], tensors: Mapping[int, TensorInfo]
) -> tuple[str, str]:
    """Those of a model that has just gained its last layer."""
    own = PRESETS[likes[0]]
    if "tflite" in own.formats and any(objections(layers[-1:], tensors, own)):
        return tflite_likes(layers, tensors)
    return likes
