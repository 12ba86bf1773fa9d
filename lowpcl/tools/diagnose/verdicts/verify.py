"""From a board's dumps to its runtime, its first bad layer, and the cause."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import Array
from lowpcl.core.tables import Table, Tabular
from lowpcl.presets import PRESETS, Like, Preset
from lowpcl.tools.diagnose.causes import around_layers
from lowpcl.tools.diagnose.partial_runs import name_left_out, only_moves, run_what_can
from lowpcl.tools.diagnose.reading.logs import Dumps
from lowpcl.tools.diagnose.sentences import distinct, listed, one_of
from lowpcl.tools.diagnose.studied_layer import channel_axis, starting_point, tensor_names
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch, fitted
from lowpcl.tools.networks.layers import is_close
from lowpcl.tools.networks.plans import batched
from lowpcl.tools.networks.progress import with_progress
from lowpcl.viz.wording import counted

from .attempts import (
    BAD,
    NOT_JUDGED,
    OK,
    ROUGH_INPUT,
    WRONG_INPUT,
    Attempt,
    Judge,
    LayerVerdict,
    digest,
    gaps,
    is_rough,
    on_the_board,
    repaired,
)
from .diagnosis import BadLayer, Diagnosis

__all__ = ["BAD", "OK", "Report", "verify"]
_MOST_NAMED = 4  # presets, beside a bad layer
_MOST_DIAGNOSED = 4  # bad layers, since each search can take seconds


def _layer_gaps(attempt: Attempt, row: LayerVerdict, dumps: Dumps) -> Array:
    subject = attempt.subject(row.layer)
    y = subject.results()[row.tensor]
    return gaps(dumps, row.tensor, y, is_close(subject.planned.book))


def _pattern(model: Model, found: Array, shape: tuple[int, ...]) -> str:
    return around_layers.pattern(found, shape, channel_axis(model, len(shape)))


@dataclass(frozen=True, eq=False, repr=False)
class Report(Tabular):
    """What `verify` returns. Expected values come from the preset that `like` names.

    `values` has the board's tensors by index, with computed values where none were dumped.
    """

    ok: bool
    presets: tuple[str, ...]
    first: int | None
    cause: str | None
    like: str
    verdict: str
    layers: tuple[LayerVerdict, ...]
    values: dict[int, Array]
    _attempt: Attempt = field(compare=False)
    _dumps: Dumps = field(compare=False)

    def __bool__(self) -> bool:
        return self.ok

    def differences(self, layer: int) -> "np.ma.MaskedArray[Any, Any]":
        """A layer's dump less its result from its own inputs. The rest is masked."""
        a, row = self._attempt, self.layers[layer]
        shape = batched(a.model.tensors[row.tensor], a.known.size).shape
        found = np.full(shape, np.nan)
        if row.checked and row.tensor in self._dumps.values:
            dumped = _layer_gaps(a, row, self._dumps)
            found.ravel()[: dumped.size] = dumped
        return np.ma.masked_array(np.nan_to_num(found), np.isnan(found))

    def _table(self) -> Table:
        names, rows, bad = tensor_names(self._attempt.model), [], []
        header = ["layer", "operator", "tensor", "verdict", "checked", "wrong", "largest"]
        if self.first is not None:
            header.append("note")
        for r in (row for row in self.layers if row.checked or row.verdict == BAD):
            row = [r.layer, r.operator, names.get(r.tensor, r.tensor), r.verdict]
            row += [r.checked, r.wrong, f"{r.largest:g}", r.note if r.verdict == BAD else ""]
            rows.append(row[: len(header)])
            if r.verdict == BAD:
                bad.append(rows[-1])
        return Table(header, rows, self.verdict, bad)


def _runtimes(model: Model) -> list[Preset]:
    """Those that run the model's format, its own first."""
    own = model.preset()
    return [*distinct([own, *(p for p in PRESETS.values() if {*p.formats} & {*own.formats})])]


def _check_start(
    model: Model, start: Batch, dumps: Dumps
) -> tuple[list[Diagnosis], dict[int, str]]:
    """Puts dumped inputs in the place of x. Gives how they differ, and the doubts that remain."""
    strays, doubts = [], {}
    produced = {index for layer in model.layers for index in layer.outputs}
    for index, x in [(i, x) for i, x in start.values.items() if i not in produced]:
        observed, cause = dumps.values.get(index, x.ravel()[:0]), None
        if observed.size and (found := gaps(dumps, index, x)).any():
            how = f"{_pattern(model, found, x.shape)}."
            for name, detail, misread in around_layers.misreadings(x):
                if not gaps(dumps, index, misread).any():
                    x, cause, how = misread, name, f"{how} Cause: {name}: it {detail}."
                    break
        elif observed.size < x.size and dumps.tagged.digests.get(index, digest(x)) != digest(x):
            how = "its checksum differs."
        else:
            how = ""
        start.values[index] = on_the_board(dumps, index, x)
        if how and index in model.inputs:
            strays.append(Diagnosis(cause, f"The dump of input {index} is not x: {how}"))
        if how and not cause and observed.size < x.size:
            doubts[index] = WRONG_INPUT
        elif is_rough(dumps, index) and (how or np.array_equal(observed, x.ravel())):
            doubts[index] = ROUGH_INPUT  # only the printed digits are known
    return strays, doubts


def _nearest(ranked: Sequence[Attempt]) -> Iterator[str]:
    """Which presets fit the most layers."""
    best = ranked[0]
    right = sum(row.verdict == OK for row in best.rows)
    dumped = counted(
        sum(row.checked > 0 or row.verdict == BAD for row in best.rows), "dumped layer"
    )
    equals = [a for a in ranked if a.rank == best.rank]
    if not right:
        yield f"No dumped layer fits {'any preset' if len(ranked) > 1 else best.preset.name}."
        return
    names = [a.preset.name for a in equals if a.first == best.first]
    if len(names) > _MOST_NAMED + 1:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} other presets"]
    yield f"{right} of {dumped} fit {one_of(names)}."
    if rivals := [a.preset.name for a in equals if a.first != best.first]:
        yield f"As many fit {one_of(rivals)}, which blames another layer; pass like."


def _how_to_tell_apart(best: Attempt, others: Sequence[Attempt]) -> Iterator[str]:
    """For the presets that fit as well as the best one, the layers in which they could differ."""
    groups: dict[str, list[str]] = {}
    for other in others:
        common = [n for n in best.arithmetic if n in other.arithmetic]
        numbers = [n for n in common if best.arithmetic[n] != other.arithmetic[n]]
        results = {n: best.model.layers[n].output for n in numbers}
        ours, theirs = best.known.values, other.known.values
        if shown := [n for n, i in results.items() if not np.array_equal(ours[i], theirs[i])]:
            advice = f"other bytes in layer {shown[0]}, so dump that in full"
        elif numbers:
            advice = f"other rules in {listed('layer', numbers)}, which other inputs may show"
        else:
            advice = "the same rules in every layer, so no input can tell"
        groups.setdefault(advice, []).append(other.preset.name)
    if groups:
        yield f"To tell them from {best.preset.name}:"
    yield from (f"- {', '.join(names)}: {advice}." for advice, names in groups.items())


def _bad_layers(ranked: Sequence[Attempt], rows: list[LayerVerdict], dumps: Dumps) -> Iterator[str]:
    """Gives the bad rows their notes and causes, and says what it found."""
    best, bad = ranked[0], [row for row in rows if row.verdict == BAD]
    fitting = [a.preset for a in ranked if a.rank == best.rank]
    for position, row in enumerate(bad):
        if row.wrong:
            shape = best.known.values[row.tensor].shape
            row = row._replace(note=_pattern(best.model, _layer_gaps(best, row, dumps), shape))
        if position < _MOST_DIAGNOSED:
            found = BadLayer(best, row, dumps).diagnose(_runtimes(best.model), fitting)
            row = row._replace(cause=found.cause)
            which = "is bad too" if position else "is the first bad one"
            yield f"Layer {row.layer}, {row.operator}, {which}: {row.note}."
            yield from found.sentence.splitlines()
        rows[row.layer] = row
    if rest := [row.layer for row in bad[_MOST_DIAGNOSED:]]:
        yield f"Also bad: {listed('layer', rest)}."
    yield from _nearest(ranked)


def _excuse_defects(ranked: Sequence[Attempt], start: Batch) -> list[str]:
    """Defects that leave the model's outputs as they should be are no fault. Gives a note."""
    best = ranked[0]
    if not best.explained:
        return []
    real, sound = (
        run_what_can(best.model, start, preset)[0].values
        for preset in (best.preset, repaired(best.preset))
    )
    if not all(i in real and np.array_equal(real[i], sound.get(i, ())) for i in best.model.outputs):
        return []
    for attempt in ranked:
        for number in attempt.explained.keys() & best.explained.keys():
            attempt.rows[number] = attempt.explained[number].row
    layers = listed("layer", best.explained)
    return [f"A known defect of {best.preset.name} shows in {layers}, but changes no output here."]


def _check_enough(best: Attempt, dumps: Dumps, unjudged: list[str]) -> None:
    """A log in which nothing is bad may still be no evidence for a sound board."""
    right = [row.layer for row in best.rows if row.verdict == OK]
    shown = dumps.values.keys() | dumps.tagged.digests.keys()
    is_passed_over = any(row.verdict == NOT_JUDGED and row.tensor in shown for row in best.rows)
    if dumps.tagged.is_cut_off:
        remedy = f"No fault shows up to layer {right[-1]}. " if right else ""
        remedy += "The model's output is missing; see why the log stops."
    elif not right:
        remedy = "No layer can be judged; dump more."
    elif is_passed_over and only_moves(map(best.subject, right)):
        remedy = "No layer that computes can be judged; dump more."
    else:
        return
    raise ValueError(" ".join([*dumps.notes, *unjudged, remedy]))


def verify(
    model: Model,
    x: Any,
    dumps: Any,
    *,
    like: Like | None = None,
    given: Mapping[int, Any] | None = None,
) -> Report:
    """Judge each layer on its own dumped inputs, name the runtime, and explain the first bad layer.

    `dumps` is {tensor index or name: values}, or the path of a folder, an .npz file or a log. Any
    tensor may be missing, or have only its first values. Without `like`, each runtime of the
    model's format is tried. `given` is as in trace. docs/diagnosis.md lists the causes.

    >>> from lowpcl import QArray, QParams
    >>> w = QArray(np.int8([[1, 2, 4], [3, 0, -1], [5, 1, 1]]))
    >>> model = Model.start((1, 3), QParams(1.0)).then("fully_connected", w, [10, 20, 30])
    >>> report = verify(model, np.int8([[1, 2, 3]]), {"layer 0": [17, 0, 10]})
    >>> report.ok, report.first, report.cause
    (False, 0, 'missing_bias')
    """
    checks.check_instance("model", model, Model)
    model = fitted(model, x)
    start = starting_point(model, x, given)
    read = dumps if isinstance(dumps, Dumps) else Dumps(model, dumps, start.size)
    strays, doubts = _check_start(model, start, read)
    presets = _runtimes(model) if like is None else [model.preset(like)]
    ranked = [Attempt(model, preset, start, doubts) for preset in presets]
    for number in with_progress(range(len(model.layers)), "verifying", "layers"):
        judge = Judge(model, number, read, start.size)
        for attempt in ranked:
            attempt.advance(judge)
    ranked.sort(key=lambda a: (a.rank, len(a.defective)))  # among equals, the model's own leads
    best, rows, excused = ranked[0], [], _excuse_defects(ranked, start)
    for row in best.rows:
        users = tuple(a.preset.name for a in ranked if a.gives(row.layer))
        rows.append(row._replace(presets=users))
    reasons = {row.layer: row.note for row in rows if row.verdict == NOT_JUDGED}
    unjudged = name_left_out(reasons, "Not judged")
    sound = [row.layer for row in rows[: best.first] if row.verdict == OK]
    others = [a for a in ranked[1:] if all(map(a.gives, sound))]
    names = tuple(a.preset.name for a in (best, *others))

    if best.first is not None:
        lines = list(_bad_layers(ranked, rows, read))
    elif strays and not sound:
        lines = []
    else:
        _check_enough(best, read, unjudged)
        judged = (
            "The one judged layer is" if len(sound) == 1 else f"All {len(sound)} judged layers are"
        )
        lines = [f"{judged} right, with the bytes of {one_of(names)}."]
        lines += _how_to_tell_apart(best, others)
    lines = [*read.notes, *(stray.sentence for stray in strays), *lines, *excused, *unjudged]
    verdict = "\n".join(lines)
    cause = strays[0].cause if strays else None
    if best.first is not None:
        cause = rows[best.first].cause
    ok, values = best.first is None and not strays, best.known.values
    return Report(ok, names, best.first, cause, names[0], verdict, tuple(rows), values, best, read)
