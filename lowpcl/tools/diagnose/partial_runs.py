"""Running as much of a model as can run, and saying what was left out."""

import re
from collections.abc import Collection, Iterable, Mapping

from lowpcl.presets import Like, NoRule, Preset
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch
from lowpcl.tools.networks.on_reference import BACKEND
from lowpcl.tools.networks.operators.steps import Copies, Reshaped
from lowpcl.tools.networks.plans import reachable

from .sentences import listed
from .studied_layer import Subject


def obstacle(model: Model, number: int, known: Collection[int]) -> str:
    """Why a layer cannot run under any preset, when these tensors have values. Or nothing."""
    layer = model.layers[number]
    unknown = [i for i in layer.inputs if model.tensors[i].data is None and i not in known]
    return layer.problem or (f"tensor {unknown[0]} has no value" if unknown else "")


def what_can_run(
    model: Model, given: Collection[int], like: Like
) -> tuple[list[int], dict[int, str]]:
    """The tensors that follow from some given ones, and by layer, why the others do not."""
    known, left_out, preset = set(given), {}, model.preset(like)
    for number, layer in enumerate(model.layers):
        if reason := obstacle(model, number, known):
            left_out[number] = reason
            continue
        try:
            _ = Subject.of(model, number, Batch({}, 1), preset).planned  # raises if it has no rule
            known.update(layer.outputs)
        except ValueError as error:
            left_out[number] = why_not(preset, error)
    return reachable(model, given, [model.layers[number] for number in left_out]), left_out


def why_not(preset: Preset, error: Exception) -> str:
    if isinstance(error, NoRule):
        return f"{preset.name} has no rule for it"
    return f"under {preset.name}, {str(error).partition(': ')[2] or error}"


def run_what_can(model: Model, start: Batch, like: Like) -> tuple[Batch, dict[int, str]]:
    """As what_can_run, with the values."""
    wanted, left_out = what_can_run(model, start.values, like)
    return Batch(BACKEND.compute(model, start, wanted, like), start.size), left_out


def only_moves(subjects: Iterable[Subject]) -> bool:
    """Whether these layers do no arithmetic, so that they say nothing of a model's."""
    return all(isinstance(subject.step, Copies | Reshaped) for subject in subjects)


def name_left_out(reasons: Mapping[int, str], heading: str = "Left out") -> list[str]:
    """A line for each cause, and one for all the layers that merely lack an operand."""
    groups: dict[str, list[int]] = {}
    for number, reason in reasons.items():
        groups.setdefault(re.sub(r"^tensor \d+ has", "an operand has", reason), []).append(number)
    return [f"{heading}: {listed('layer', numbers)}: {why}." for why, numbers in groups.items()]
