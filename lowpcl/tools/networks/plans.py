"""A plan: the layers that lead from some tensors to others, each with its step worked out."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType
from typing import NamedTuple

from lowpcl.core.checks import INT32_MAX, INT32_MIN
from lowpcl.core.steps import Step
from lowpcl.presets import Preset
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum

from .graph import Model
from .layers import Layer, arguments, naming, plan_layer, rulebook
from .tensors import TensorInfo


class Planned(NamedTuple):
    number: int
    layer: Layer
    step: Step
    book: Rulebook


def batched(tensor: TensorInfo, batch: int) -> TensorInfo:
    """The samples of a batch lie one after another along the first axis."""
    if batch == 1 or tensor.data is not None or not tensor.shape:
        return tensor
    return replace(tensor, shape=(batch * tensor.shape[0], *tensor.shape[1:]))


def mixes_samples(layer: Layer, tensors: Mapping[int, TensorInfo]) -> bool:
    if all(tensors[index].data is not None for index in layer.inputs):
        return True
    computed = [tensors[i] for i in (*layer.inputs, *layer.outputs) if tensors[i].data is None]
    if not all(tensor.shape for tensor in computed):
        return True
    return layer.definition.mixes_samples(*arguments(layer, tensors))


def channels_that_can_wrap(layer: Layer, step: Step, tensors: Mapping[int, TensorInfo]) -> int:
    """In how many channels some input would take an accumulator out of int32."""
    if not isinstance(step, WeightedSum):
        return 0
    _, x, w, *bias = arguments(layer, tensors)
    if any(constant.data is None for constant in (w, *bias)):
        return 0
    low, high = step.extremes(x.dtype, w.data, bias[0].data if bias else None)
    return int(((low < INT32_MIN) | (high > INT32_MAX)).sum())


@dataclass(frozen=True, eq=False)
class Plan:
    """Computes the tensors `wanted` from the tensors `given`, for one preset and batch size."""

    sample: Mapping[int, TensorInfo]  # the tensors as the model declares them
    layers: Mapping[int, Layer]  # by number
    given: tuple[int, ...]
    wanted: tuple[int, ...]
    preset: Preset
    batch: int

    @cached_property
    def tensors(self) -> Mapping[int, TensorInfo]:
        used = (i for layer in self.layers.values() for i in (*layer.inputs, *layer.outputs))
        return {i: batched(self.sample[i], self.batch) for i in (*self.given, *used)}

    @cached_property
    def steps(self) -> list[Planned]:
        planned = []
        for number, layer in self.layers.items():
            if self.batch != 1 and mixes_samples(layer, self.sample):
                raise ValueError(
                    f"x is a batch of {self.batch}, but layer {number}, {layer.opcode}, works "
                    "across the first axis; run one input at a time"
                )
            with naming(number, layer):
                book = rulebook(layer, self.sample, self.preset)
                step = plan_layer(book, layer, self.tensors)
            if isinstance(step, WeightedSum) and layer.overflow == "wrap":
                step = replace(step, overflow="wrap")
            planned.append(Planned(number, layer, step, book))
        return planned

    def parts(self, samples: int) -> list[range]:
        """Cuts the batch into parts of about so many samples, at places that change no byte."""
        together = math.lcm(*(planned.book.together for planned in self.steps))
        size = max(samples // together, 1) * together
        starts = range(0, max(self.batch - together + 1, 1), size)  # the last takes any leftovers
        return list(map(range, starts, [*starts[1:], self.batch]))

    def rows(self, index: int, part: range) -> slice | EllipsisType:
        """Where some samples lie along a tensor's first axis."""
        if len(part) == self.batch:
            return ...
        height = self.sample[index].shape[0]
        return slice(part.start * height, part.stop * height)


def make_plan(
    model: Model, given: Iterable[int], wanted: Iterable[int], preset: Preset, batch: int
) -> Plan:
    model, given, wanted = model.under(preset), tuple(given), tuple(wanted)
    needed, layers = set(wanted) - set(given), {}
    for number, layer in reversed(list(enumerate(model.layers))):
        if needed & set(layer.outputs):
            layers[number] = layer
            needed |= set(layer.inputs) - set(given)
    layers = dict(reversed(layers.items()))
    for number, layer in layers.items():
        if layer.problem:
            raise ValueError(
                f"layer {number}, {layer.opcode}, cannot run: {layer.problem}. trace gives all "
                f"that does not depend on it, and goes past it with given={{{layer.output}: ...}}"
            )
    return Plan(model.tensors, layers, given, wanted, preset, batch)


def reachable(model: Model, given: Collection[int], skipped: Collection[Layer] = ()) -> list[int]:
    """The tensors that are given, or that layers which can run make from those, in order."""
    produced = {index for layer in model.layers for index in layer.outputs}
    found = dict.fromkeys(index for index in given if index not in produced)
    for layer in model.layers:
        ready = all(i in found or model.tensors[i].data is not None for i in layer.inputs)
        runs = ready and not layer.problem and layer not in skipped
        found |= dict.fromkeys(index for index in layer.outputs if runs or index in given)
    return list(found)
