"""How much of each layer's own noise reaches the model's output.

A low ratio in a layer's result may do no harm, as where a ReLU follows, while later layers may
amplify slight noise. So the model runs in float32, with the errors of chosen layers added in.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.scaling import clamp_limits
from lowpcl.presets import Preset
from lowpcl.tools.diagnose.real_values import as_real, as_stored, float_twin, real_operand
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch
from lowpcl.tools.networks.operators.floats.products import activated
from lowpcl.tools.networks.progress import progress

from .accuracy import decibels

_ELEMENTS = 2**19  # in the largest tensor of the samples that are used
_MOST_SINGLE = 48  # of more layers than this, groups are tried, and the worst ones are halved
_GROUPS = 8
_AS_BAD = 0.5  # dB
_CONVERTING, _CHOOSING = ("quantize", "dequantize", "reshape"), ("softmax", "arg_max")


class Effect(NamedTuple):
    layer: int
    snr: float  # of the output in dB, if only this layer is quantized


def _logits(model: Model, output: int) -> int:
    """An output, or what it was before a softmax or an ARG_MAX, which would hide most noise."""
    makers, found = {layer.output: layer for layer in model.layers}, output
    while (layer := makers.get(output)) and layer.operator in (*_CONVERTING, *_CHOOSING):
        output = layer.inputs[0]
        found = output if layer.operator in _CHOOSING else found
    return found


class _FloatRun:
    """The quantized model's layers with nothing rounded, on some of the samples."""

    def __init__(self, model: Model, start: Batch, preset: Preset) -> None:
        self.model = model
        self.subjects = [Subject.of(model, n, start, preset) for n in range(len(model.layers))]
        self.twins = [float_twin(subject) for subject in self.subjects]
        self.clean = {i: real_operand(model.tensors[i], x) for i, x in start.values.items()}
        self.clean = self.values({}, 0)

    def _results(self, number: int, reals: Mapping[int, Array]) -> dict[int, Array]:
        tensors, layer = self.model.tensors, self.model.layers[number]
        subject, twin = self.subjects[number], self.twins[number]
        y, activation = tensors[layer.output], layer.options.get("activation")
        is_quantized = any(tensors[index].params for index in (*layer.inputs, layer.output))
        if twin is None or layer.more_outputs or not is_quantized:  # then it runs as it is
            stored = {i: as_stored(tensors[i], reals[i]) for i in subject.plan.given}
            results = subject._replace(values=stored).results()
            return {i: real_operand(tensors[i], values) for i, values in results.items()}
        if y.params is None:
            return {layer.output: activated(twin(reals), activation)}
        # The range may stand for an activation, even if none is fused.
        limits = real_operand(y, np.array(clamp_limits(activation, y.per_tensor)))
        return {layer.output: np.clip(twin(reals), *limits)}

    def values(self, errors: Mapping[int, Array], first: int) -> dict[int, Array]:
        """All tensors, with errors added to some. None lies before the layer `first`."""
        reals = dict(self.clean)
        for number in range(first, len(self.model.layers)):
            for index, y in self._results(number, reals).items():
                reals[index] = y + errors[index] if index in errors else y
        return reals


def _first_samples(model: Model, start: Batch) -> Batch:
    largest = max(tensor.size for tensor in model.tensors.values() if tensor.data is None)
    size = min(start.size, max(_ELEMENTS // largest, 1))
    return Batch({i: _some(x, size, start.size) for i, x in start.values.items()}, size)


def _some(values: Array, size: int, whole: int) -> Array:
    return values if size == whole else values[: len(values) // whole * size]


def _with_source_first(model: Model, effects: Sequence[Effect]) -> tuple[Effect, ...]:
    """A coarse result is noise both of its layer and of the next, but the first one makes it."""
    worst = effects[0]
    for effect in sorted(effects, reverse=True):
        is_source = model.layers[effect.layer].output in model.layers[worst.layer].inputs
        if is_source and effect.snr < effects[0].snr + _AS_BAD:
            worst = effect
    return worst, *(effect for effect in effects if effect is not worst)


def effects_on_the_output(
    model: Model, start: Batch, preset: Preset, own: Mapping[int, Array], reals: Mapping[int, Array]
) -> tuple[Effect, ...]:
    """The worst few, from each layer's `own` result for the float inputs, and the `reals`."""
    some = _first_samples(model, start)
    errors = {}
    for index, real in reals.items():
        error = _some(as_real(model.tensors[index], own[index]) - real, some.size, start.size)
        errors[index] = np.nan_to_num(error, posinf=0, neginf=0).astype(FLOAT32)
    noisy = [n for n, layer in enumerate(model.layers) if np.any(errors.get(layer.output, 0))]
    run = _FloatRun(model, some, preset)
    outputs = [
        i for i in (_logits(model, i) for i in model.outputs) if run.clean[i].dtype == FLOAT32
    ]
    if not noisy or not outputs:
        return ()

    @cache
    def snr(numbers: tuple[int, ...]) -> float:
        """Each output counts by its own size."""
        indices = (model.layers[number].output for number in numbers)
        values = run.values({index: errors[index] for index in indices}, numbers[0])
        shares = [
            np.sum((values[i] - run.clean[i]) ** 2) / (np.sum(run.clean[i] ** 2) or 1)
            for i in outputs
        ]
        advance()
        return decibels(1, float(np.mean(shares)))

    count = len(noisy) if len(noisy) <= _MOST_SINGLE else _GROUPS
    groups = [tuple(group.tolist()) for group in np.array_split(noisy, count)]
    halvings = math.ceil(math.log2(len(groups[0])))
    with progress(count + halvings * _GROUPS, "weighing", "runs") as advance:
        for _ in range(halvings):
            worst = sorted(groups, key=snr)[: _GROUPS // 2]
            halves = (half for group in worst for half in np.array_split(group, 2))
            groups = [tuple(half.tolist()) for half in halves if half.size]
        effects = [Effect(group[0], snr(group)) for group in sorted(groups, key=snr)]
    harmful = [effect for effect in effects if effect.snr < math.inf]
    return _with_source_first(model, harmful)[:_GROUPS] if harmful else ()
