"""What `inspect` shows: a runtime held against another, or against a board, layer by layer."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.presets import Like, Preset
from lowpcl.tools.diagnose.comparing.diff import PresetRun, rival_of
from lowpcl.tools.diagnose.partial_runs import name_left_out
from lowpcl.tools.diagnose.studied_layer import Subject, starting_point
from lowpcl.tools.diagnose.verdicts.verify import BAD, OK, verify
from lowpcl.tools.networks.graph import Model
from lowpcl.viz.wording import counted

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

    @property
    def holds_second(self) -> bool:
        """Whether `values` are the second side's. A board's are, and a rival runtime's are not."""
        return len(self.presets) == 1


def between_runtimes(model: Model, x: Any, first: Like, second: Like) -> Comparison:
    a, b, start = model.preset(first), model.preset(second), starting_point(model, x)
    if not start.size:
        raise ValueError("x is an empty batch; pass at least one sample")
    ours, theirs = PresetRun.of(model, start, a), PresetRun.of(model, start, b)
    rival = rival_of(model, start, ours, theirs)
    left_out = dict(sorted((theirs.left_out | ours.left_out).items()))
    found = {n: Finding(UNKNOWN, model.layers[n].output, why) for n, why in left_out.items()}
    for row in rival.layers:
        state = INHERITS if row.propagated else SAME
        if row.alone:
            state = DIFFERS
        note = (
            f"{row.alone:,} of {counted(row.size, 'value')} differ on the same inputs, "
            f"and {row.propagated:,} over the whole model"
        )
        found[row.layer] = Finding(state, row.tensor, note)
    findings, values = [found[n] for n in sorted(found)], ours.known.values

    def gaps(number: int) -> Gaps:
        index = findings[number].tensor
        y = values[index]
        if findings[number].state == DIFFERS:
            y = Subject.of(model, number, ours.known, b).results()[index]
        return np.ma.masked_invalid(np.subtract(y, values[index], dtype=np.float64))

    verdict = "\n".join([f"{rival.verdict.splitlines()[0]}.", *name_left_out(left_out)])
    sides = a.name, b.name
    return Comparison(model, sides, (a, b), verdict, findings, values, gaps, theirs.known.values)


def against_a_board(model: Model, x: Any, dumps: Any, like: Like | None) -> Comparison:
    report, findings = verify(model, x, dumps, like=like), []
    for row in report.layers:
        state = {OK: SAME, BAD: DIFFERS}.get(row.verdict, UNKNOWN)
        fine = f"its inputs give the {counted(row.checked, 'value')} in the dump"
        note = fine if state == SAME and row.checked else row.note or row.verdict
        findings.append(Finding(state, row.tensor, note))
    preset, verdict = model.preset(report.like if like is None else like), report.verdict
    if isinstance(dumps, str | os.PathLike):  # notebooks get passed on, and folders differ
        verdict = verdict.replace(str(dumps), Path(dumps).name or str(dumps))
    sides = (preset.name, "the board")
    return Comparison(
        model, sides, (preset,), verdict, findings, report.values, report.differences, {}
    )
