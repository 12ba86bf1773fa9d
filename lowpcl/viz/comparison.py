"""What `inspect` shows: a runtime held against another, or against a board, layer by layer."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.checks import Array
from ..core.presets import Like, Preset
from ..diagnose.subjects import Subject, name_left_out, run_what_can, starting_point
from ..diagnose.verify import BAD, OK, verify
from ..models.graph import Model

SAME, DIFFERS, INHERITS = "same bytes", "differs on the same inputs", "only inherits differences"
UNKNOWN = "not compared"
Gaps: TypeAlias = "np.ma.MaskedArray[Any, Any]"


class Finding(NamedTuple):
    state: str
    tensor: int  # of a layer's outputs, the one to look at
    note: str


class Comparison(NamedTuple):
    """Differences are the second side's values less the first's, and masked where unknown."""

    model: Model
    sides: tuple[str, str]
    presets: tuple[Preset, ...]  # the sides whose arithmetic is known
    verdict: str
    findings: list[Finding]
    values: dict[int, Array]  # by tensor; both sides get their layer's inputs from here
    own: Callable[[int], Gaps]  # a layer's differences, given the same inputs
    elsewhere: dict[int, Array]  # the second side's tensors, when it runs the whole model


def _unequal(a: Array, b: Array) -> Array:
    return np.asarray((a != b) & ((a == a) | (b == b)))  # NaN counts as equal to NaN


def between_runtimes(model: Model, x: Any, first: Like, second: Like) -> Comparison:
    a, b, start = model.preset(first), model.preset(second), starting_point(model, x)
    if not start.size:
        raise ValueError("x is an empty batch; pass at least one sample")
    (ours, left_out), (theirs, also_left_out) = (run_what_can(model, start, p) for p in (a, b))
    left_out, findings, alone = also_left_out | left_out, [], dict[int, Array]()
    for number, layer in enumerate(model.layers):
        if number in left_out:
            findings.append(Finding(UNKNOWN, layer.output, left_out[number]))
            continue
        alone |= Subject.of(model, number, ours, b).results()
        own, whole, index = max(
            (*(int(_unequal(y[i], ours.values[i]).sum()) for y in (alone, theirs.values)), -i)
            for i in layer.outputs
        )
        state, size = DIFFERS if own else INHERITS if whole else SAME, alone[-index].size
        note = (
            f"of {size:,} values, {own:,} differ on the same inputs, "
            f"and {whole:,} when each runs the whole model"
        )
        findings.append(Finding(state, -index, note))

    def gaps(number: int) -> Gaps:
        y, base = (values[findings[number].tensor] for values in (alone, ours.values))
        return np.ma.masked_invalid(np.subtract(y, base, dtype=np.float64))

    parting = [number for number, found in enumerate(findings) if found.state == DIFFERS]
    verdict = "agree on every byte" + " that was compared" * bool(left_out)
    if len(left_out) == len(findings):
        verdict = "could be compared in no layer"
    if parting:
        verdict = f"first diverge at layer {parting[0]}, {model.layers[parting[0]].opcode}"
    lines = [f"{a.name} and {b.name} {verdict}.", *name_left_out(dict(sorted(left_out.items())))]
    sides, verdict = (a.name, b.name), "\n".join(lines)
    return Comparison(model, sides, (a, b), verdict, findings, ours.values, gaps, theirs.values)


def against_a_board(model: Model, x: Any, dumps: Any, like: Like | None) -> Comparison:
    report, findings = verify(model, x, dumps, like=like), []
    for row in report.layers:
        state = {OK: SAME, BAD: DIFFERS}.get(row.verdict, UNKNOWN)
        fine = f"all {row.checked:,} dumped values follow from its inputs"
        note = fine if state == SAME else row.note or row.verdict
        findings.append(Finding(state, row.tensor, note))
    preset, verdict = model.preset(report.like if like is None else like), report.verdict
    if isinstance(dumps, str | os.PathLike):  # notebooks get passed on, and folders differ
        verdict = verdict.replace(str(dumps), Path(dumps).name or str(dumps))
    sides = (preset.name, "the board")
    return Comparison(
        model, sides, (preset,), verdict, findings, report.values, report.differences, {}
    )
