"""Why two runtimes differ in a layer, where it is more than how each one rounds."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from lowpcl.core.rounding import held_to
from lowpcl.presets import Preset
from lowpcl.tools.diagnose.sentences import listed
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch
from lowpcl.tools.networks.layers import is_close


def _saturates(subject: Subject) -> bool:
    layer = subject.weighted()
    if not (layer and layer.step.saturates):
        return False
    exact = layer._replace(step=replace(layer.step, saturates=False))
    return not np.array_equal(layer.accumulators(), exact.accumulators())


def _outgrows_its_accumulator(subject: Subject) -> bool:
    layer = subject.weighted()
    if not (layer and (stage := layer.step.stages.main).holds):
        return False
    sums = layer.accumulators()
    return not np.array_equal(sums, held_to(sums, stage.accumulator, stage.overflow))


def _parameters(subject: Subject) -> list[object]:
    return [tensor.params for tensor in subject.plan.tensors.values()]


def _between(one: Subject, other: Subject) -> Iterator[str]:
    """Sentences on what `one` does and `other` does not, with {} for the layers."""
    name, other_name = one.plan.preset.name, other.plan.preset.name
    if _saturates(one) and not _saturates(other):
        yield f"In {{}} this is saturation, not rounding: {name} adds pairs of products in int16."
    if _outgrows_its_accumulator(one):
        yield f"In {{}} this is overflow, not rounding: sums outgrow the accumulator of {name}."
    if one.runs_as_written and not other.runs_as_written:
        yield (
            f"In {{}}, {other_name} fuses the nodes into one integer operator, while {name} "
            "computes in float32 as the file is written. The two round differently near a tie."
        )


def reasons(
    model: Model, known: Batch, first: Preset, other: Preset, differ: Mapping[int, bool]
) -> list[str]:
    """`differ` says, for each compared layer, whether it differs on the same inputs."""
    found: dict[str, list[int]] = {}
    for number, differs in differ.items():
        a, b = (Subject.of(model, number, known, preset) for preset in (first, other))
        sentences = [*_between(a, b), *_between(b, a)] if differs else []
        if differs and _parameters(a) != _parameters(b):
            sentences = ["In {}, one of them merges two quantizations into one, with a new scale."]
        if is_close(a.planned.book) or is_close(b.planned.book):
            sentences.append("The last bits of {}, in float32, may differ unseen by lowpcl.")
        for sentence in sentences:
            found.setdefault(sentence, []).append(number)
    return [text.replace("{}", listed("layer", numbers), 1) for text, numbers in found.items()]
