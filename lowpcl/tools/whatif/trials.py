"""Running changed models beside the unchanged one, on either back end.

Samples go through in parts, and trials in groups, so that memory grows with neither. For each
part the unchanged model runs once, and a trial of one layer starts from that layer's inputs.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import Array
from lowpcl.presets import Like, Preset
from lowpcl.presets.weighted import adds_float_bias
from lowpcl.tools.diagnose.comparing.accuracy import classifies, decibels, top_classes
from lowpcl.tools.diagnose.real_values import as_real
from lowpcl.tools.diagnose.studied_layer import channel_axis, in_integers
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch
from lowpcl.tools.networks.plans import Plan, make_plan
from lowpcl.tools.networks.progress import progress
from lowpcl.tools.networks.runners import Backend

from .chips import with_changed_rules
from .narrow import narrow
from .outcomes import WhatIf, WidthOutcome
from .ranges import accumulates, has_weights, is_dynamic
from .samples import Samples, as_labels, as_samples, parts_of, read_part

MOST_BITS = {"weight_bits": 8, "activation_bits": 8, "accumulator_bits": 64, "multiplier_bits": 32}
_OF_THE_CHIP = ("accumulator_bits", "multiplier_bits")  # the other settings change the model
_GROUP = 6  # trials whose programs and packed weights are alive together
_PART_ELEMENTS = 2**24  # in the largest tensor of the samples that run together


class Change(NamedTuple):
    setting: str
    value: int
    layer: int | None


def _scores(model: Model) -> int:
    """The first output, or the tensor from which an ARG_MAX chooses it."""
    for layer in model.layers:
        if layer.output == model.outputs[0] and layer.operator == "arg_max":
            return layer.inputs[0]
    return model.outputs[0]


def _read_from(plan: Plan, first: int) -> list[int]:
    """The computed tensors that the layers from `first` on need, but do not make themselves."""
    later = [layer for number, layer in plan.layers.items() if number >= first]
    made = {index for layer in later for index in layer.outputs}
    read = dict.fromkeys(index for layer in later for index in layer.inputs)
    return [index for index in read if index not in made and plan.sample[index].data is None]


class _Tally:
    """One model's scores against the unchanged ones, summed over the parts."""

    def __init__(self) -> None:
        self.signal = self.noise = 0.0
        self.predictions = self.agreed = self.right = 0

    def add(self, model: Model, y: Array, unchanged: Array, labels: Array | None) -> None:
        self.signal += float(np.sum(unchanged**2))
        self.noise += float(np.sum((y - unchanged) ** 2))
        if labels is None and not classifies(model, _scores(model)):
            return  # only labels can tell that each pixel or token has a class
        ours, theirs = (top_classes(model, _scores(model), scores) for scores in (y, unchanged))
        if labels is not None:
            _check_labels(labels, ours, y.shape[channel_axis(model, y.ndim)] if y.ndim else 1)
            self.right += int(np.sum(ours == labels.ravel()))
        if ours is not None:
            self.predictions += ours.size
            self.agreed += int(np.sum(ours == theirs))

    def share(self, count: int) -> float | None:
        return count / self.predictions if self.predictions else None


def _check_labels(labels: Array, predictions: Array | None, classes: int) -> None:
    if predictions is None:
        raise ValueError("labels are given, but the model's first output holds no classes")
    if labels.size != predictions.size:
        raise ValueError(
            f"each sample has {labels.shape[1]} labels, but the model predicts "
            f"{predictions.size // len(labels)}; give the numbers of classes, not one-hot rows"
        )
    if np.any(strays := (labels < 0) | (labels >= classes)):
        raise ValueError(
            f"a label is {labels[strays][0]}; the model has classes 0 to {classes - 1}"
        )


class _Trial:
    """A changed model, or the same one on a changed chip."""

    def __init__(self, model: Model, plan: Plan, change: Change) -> None:
        self.plan, self.change, self.tally = plan, change, _Tally()
        setting, value, layer = change
        self.model, self.chip = replace(model), plan.preset  # a copy, whose programs go with it
        if setting == "accumulator_bits":
            self.chip = with_changed_rules(plan.preset, accumulator=value)
        elif setting == "multiplier_bits":
            self.chip = with_changed_rules(plan.preset, multiplier=f"{value}_bits")
        else:
            self.model = narrow(
                model, layers=None if layer is None else [layer], **{setting: value}
            )
        self.needs = _read_from(plan, layer or 0)

    def scores(self, backend: Backend, unchanged: Batch) -> Array:
        values, wanted, number = dict(unchanged.values), _scores(self.model), self.change.layer

        def compute(given: Iterable[int], results: Iterable[int], like: Preset) -> dict[int, Array]:
            batch = Batch({index: values[index] for index in given}, unchanged.size)
            return backend.compute(self.model, batch, results, like)

        if number is None or self.change.setting not in _OF_THE_CHIP:
            values |= compute(self.needs, [wanted], self.chip)
        else:  # a preset has no rules for single layers, so that layer runs on its own
            values |= compute(self.needs, self.model.layers[number].outputs, self.chip)
            if later := _read_from(self.plan, number + 1):
                values |= compute(later, [wanted], self.plan.preset)
        return as_real(self.model.tensors[wanted], values[wanted])

    def outcome(self, is_labelled: bool) -> WidthOutcome:
        tally, number = self.tally, self.change.layer
        return WidthOutcome(
            *self.change,
            snr=decibels(tally.signal, tally.noise),
            agreement=tally.share(tally.agreed),
            accuracy=tally.share(tally.right) if is_labelled else None,
            operator="" if number is None else self.plan.layers[number].opcode,
        )


def _layers_to_change(plan: Plan, setting: str) -> list[int]:
    """A setting that nothing obeys would pass for one that costs nothing."""
    numbers = []
    for number, layer, _, book in plan.steps:
        is_integer = accumulates(layer, plan.sample)
        if setting == "weight_bits":
            obeys = has_weights(layer, plan.sample)
        elif setting == "activation_bits":
            obeys = is_integer and plan.sample[layer.output].dtype.itemsize == 1
        elif setting == "multiplier_bits":
            obeys = is_integer and not adds_float_bias(book.taken[-1])
        else:
            obeys = is_integer or is_dynamic(layer)
        if obeys:
            numbers.append(number)
    if not numbers:
        problem = f"like {plan.preset.name}, the model has no layer that `{setting}` can change"
        if any(map(is_dynamic, plan.layers.values())):
            problem += "; it is quantized dynamically, so try `accumulator_bits`"
        raise ValueError(problem)
    return numbers


def _checked(setting: str, given: Any) -> list[int]:
    values = given if isinstance(given, Iterable) else [given]
    return [checks.as_integer(setting, value, 2, MOST_BITS[setting]) for value in values]


def _changes(plan: Plan, widths: Mapping[str, list[int]], by_layer: bool) -> Iterator[Change]:
    for setting, values in widths.items():
        for bits in values:
            numbers = _layers_to_change(plan, setting)
            yield Change(setting, bits, None)
            if by_layer:
                yield from (Change(setting, bits, number) for number in numbers)


class _Session(NamedTuple):
    backend: Backend
    model: Model
    plan: Plan
    samples: Samples
    labels: Array | None
    parts: Sequence[Array]

    def run(self, trials: Sequence[_Trial], advance: Any) -> _Tally:
        """Fills in the trials' tallies, and returns that of the unchanged model."""
        model, (scores,), tally = replace(self.model), self.plan.wanted, _Tally()
        needed = dict.fromkeys(index for trial in trials for index in trial.needs)
        wanted = [*(index for index in needed if index not in self.plan.given), scores]
        for positions in self.parts:
            # Filled up to one size, since each size of batch is planned anew.
            batch = read_part(model, self.samples, np.resize(positions, len(self.parts[0])))
            batch.values.update(self.backend.compute(model, batch, wanted, self.plan.preset))
            unchanged = as_real(model.tensors[scores], batch.values[scores])
            rows = np.s_[: len(unchanged) // batch.size * len(positions)] if unchanged.ndim else ...
            labels = None if self.labels is None else self.labels[positions]
            tally.add(model, unchanged[rows], unchanged[rows], labels)
            for trial in trials:
                y = trial.scores(self.backend, batch)
                trial.tally.add(trial.model, y[rows], unchanged[rows], labels)
                advance()
        return tally


def try_widths(
    backend: Backend,
    model: Model,
    x: Any,
    widths: Mapping[str, Any],
    like: Like | None,
    labels: Any,
    by_layer: bool,
) -> WhatIf:
    model, samples = as_samples(model, x)
    preset = model.preset(like)
    widths = {setting: _checked(setting, given) for setting, given in widths.items()}
    if any(widths[setting] for setting in _OF_THE_CHIP):
        preset = in_integers(preset)
    model = replace(model.under(preset))  # a copy, which no other preset rewrites
    given = [*model.inputs, *(state.tensor for state in model.state)]
    plan = make_plan(model, given, [_scores(model)], preset, 1)
    changes = list(_changes(plan, widths, checks.as_flag("by_layer", by_layer)))
    if not changes:
        raise ValueError(
            f"there is nothing to try; give {checks.either(MOST_BITS)}, such as (4, 6)"
        )
    labels = None if labels is None else as_labels(labels, samples)
    session = _Session(
        backend, model, plan, samples, labels, parts_of(plan, samples, _PART_ELEMENTS)
    )

    rows: list[WidthOutcome] = []
    groups = math.ceil(len(changes) / _GROUP)
    with progress(len(changes) * len(session.parts), "trying", "runs") as advance:
        for group in np.array_split(np.arange(len(changes)), groups):
            trials = [_Trial(model, plan, changes[i]) for i in group]
            unchanged = session.run(trials, advance)
            rows += [trial.outcome(labels is not None) for trial in trials]
            del trials  # and with them their programs, before the next ones are made
    accuracy = None if labels is None else unchanged.share(unchanged.right)
    return WhatIf(tuple(rows), preset.name, samples.size, accuracy)
