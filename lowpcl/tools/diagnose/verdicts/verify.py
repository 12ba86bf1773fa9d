"""From a board's dumps to its runtime, its first bad layer, and the cause."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.tables import Table, Tabular
from lowpcl.presets import PRESETS, Like, Preset
from lowpcl.tools.diagnose.causes import around_layers
from lowpcl.tools.diagnose.causes.findings import Candidate
from lowpcl.tools.diagnose.causes.identify import Inquiry
from lowpcl.tools.diagnose.partial_runs import name_left_out, obstacle, why_not
from lowpcl.tools.diagnose.reading.logs import Dumps
from lowpcl.tools.diagnose.sentences import distinct, listed, one_of
from lowpcl.tools.diagnose.studied_layer import Subject, channel_axis, starting_point, tensor_names
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch
from lowpcl.tools.networks.plans import batched, make_plan
from lowpcl.tools.networks.progress import progress

OK, BAD, NOT_DUMPED, NOT_JUDGED = "ok", "bad", "not dumped", "not judged"
_MOST_SUSPECTS = 3  # of the layers that lead up to a bad one, and were not dumped


class LayerVerdict(NamedTuple):
    layer: int
    operator: str
    tensor: int
    verdict: str  # "ok", "bad", "not dumped" or "not judged"
    checked: int = 0  # how many values were compared
    wrong: int = 0
    largest: float = 0
    presets: tuple[str, ...] = ()  # those that give its bytes
    note: str = ""  # what the damage looks like, or why there is no verdict


def _gaps(observed: Array, expected: Array) -> Array:
    """Flat differences. float32 values pass for equal within the six decimals that printf gives."""
    right = expected.ravel()[: observed.size]
    gaps = np.subtract(observed, right, dtype=np.float64)
    if right.dtype == FLOAT32:
        gaps[np.abs(gaps) <= 1e-6 + 1e-5 * np.abs(right)] = 0
    return np.asarray(gaps)


def _pattern(model: Model, observed: Array, expected: Array) -> str:
    axis = channel_axis(model, expected.ndim)
    return around_layers.pattern(_gaps(observed, expected), expected.shape, axis)


def _completed(observed: Array, expected: Array) -> Array:
    return np.append(observed, expected.ravel()[observed.size :]).reshape(expected.shape)


class _Shared:
    """The work on one layer, which presets with the same rules and operands do only once."""

    def __init__(self) -> None:
        self._results: dict[tuple[object, ...], dict[int, Array]] = {}
        self._arrays: dict[tuple[int, bytes], Array] = {}

    def results(self, subject: Subject) -> dict[int, Array]:
        key = (subject.rules(), *(id(subject.values[i]) for i in subject.plan.given))
        if key not in self._results:
            self._results[key] = subject.results()
        return self._results[key]

    def one_copy(self, index: int, values: Array) -> Array:
        """Equal values of a tensor become one object, so that `id` can compare operands."""
        return self._arrays.setdefault((index, values.tobytes()), values)


class _Attempt:
    """One preset's way through the model. Where there is a dump, it goes on from that."""

    def __init__(self, model: Model, preset: Preset, start: Batch, dumps: Mapping[int, Array]):
        self.model, self.preset, self.dumps = model, preset, dumps
        self.known = Batch(dict(start.values), start.size)
        self.rows: list[LayerVerdict] = []
        self.tainted: set[int] = set()  # made from a bad layer's values that were not dumped
        self.fitted = 0  # layers that it gives, from inputs that are beyond doubt

    def _results(self, number: int, shared: _Shared) -> tuple[dict[int, Array], str]:
        """A layer's results, and why there are none or why they may not be the runtime's."""
        if reason := obstacle(self.model, number, self.known.values):
            return {}, reason
        subject = Subject.of(self.model, number, self.known, self.preset)
        try:
            return shared.results(subject), "".join(subject.planned.book.caveats[:1])
        except (ValueError, OverflowError) as error:
            return {}, why_not(self.preset, error)

    def _compared(self, number: int, results: Mapping[int, Array]) -> LayerVerdict:
        layer = self.model.layers[number]
        gaps = {i: _gaps(self.dumps[i], y) for i, y in results.items() if i in self.dumps}
        if not gaps:
            return LayerVerdict(number, layer.opcode, layer.output, NOT_DUMPED)
        tensor = next((i for i in gaps if gaps[i].any()), layer.output)
        sizes = np.abs(np.concatenate(list(gaps.values())))
        counts = sizes.size, int(np.count_nonzero(sizes)), float(sizes.max())
        return LayerVerdict(number, layer.opcode, tensor, BAD if sizes.any() else OK, *counts)

    def _on_the_board(self, index: int, y: Array | None, is_doubted: bool) -> Array | None:
        """A tensor's values for later layers: the dump, and the computed `y` where that ends."""
        tensor = batched(self.model.tensors[index], self.known.size)
        observed = self.dumps.get(index, np.empty(0, tensor.dtype))
        if y is not None and not is_doubted:
            return y
        if observed.size == tensor.size:
            return observed.reshape(tensor.shape)
        self.tainted.add(index)
        return None if y is None else _completed(observed, y)

    def judge(self, number: int, shared: _Shared) -> None:
        layer, (results, caveat) = self.model.layers[number], self._results(number, shared)
        row = self._compared(number, results)
        tainted = bool(self.tainted.intersection(layer.inputs))
        if row.wrong and tainted:
            row = row._replace(verdict=NOT_JUDGED, note="its input is wrong, and not all dumped")
        elif not results or (row.wrong and caveat and row.largest <= 1):
            row = row._replace(verdict=NOT_JUDGED, note=caveat)
        self.rows.append(row)
        self.fitted += row.verdict == OK and not tainted
        for index in set(layer.outputs) - self.known.values.keys():
            y = self._on_the_board(index, results.get(index), tainted or row.wrong > 0)
            if y is not None:
                self.known.values[index] = shared.one_copy(index, y)

    @property
    def first(self) -> int | None:
        return next((row.layer for row in self.rows if row.verdict == BAD), None)

    @property
    def rank(self) -> tuple[int, ...]:
        """The evidence of all layers, pooled. Less is better."""
        unruled = sum(row.verdict == NOT_JUDGED and not row.wrong for row in self.rows)
        return -self.fitted, unruled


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
    _attempt: _Attempt = field(compare=False)

    def __bool__(self) -> bool:
        return self.ok

    def differences(self, layer: int) -> "np.ma.MaskedArray[Any, Any]":
        """A layer's dump less its result from its own inputs. The rest is masked."""
        a, row = self._attempt, self.layers[layer]
        shape = batched(a.model.tensors[row.tensor], a.known.size).shape
        gaps = np.full(shape, np.nan)
        if row.checked and row.tensor in a.dumps:
            y = Subject.of(a.model, row.layer, a.known, a.preset).results()[row.tensor]
            gaps.ravel()[: a.dumps[row.tensor].size] = _gaps(a.dumps[row.tensor], y)
        return np.ma.masked_array(np.nan_to_num(gaps), np.isnan(gaps))

    def _table(self) -> Table:
        names, rows = tensor_names(self._attempt.model), []
        for r in (row for row in self.layers if row.checked):
            what = r.layer, r.operator, names.get(r.tensor, r.tensor), r.verdict
            rows.append((*what, r.checked, r.wrong, f"{r.largest:g}", r.note * (r.verdict == BAD)))
        header = ("layer", "operator", "tensor", "verdict", "checked", "wrong", "largest", "note")
        width = len(header) - (self.first is None)
        return Table(header[:width], [row[:width] for row in rows], self.verdict)


def _name(fits: tuple[Candidate, ...]) -> tuple[str | None, str]:
    """The cause, if only one gives the observed bytes, and a sentence on it."""
    sound = tuple(c for c in fits if not c.fault or (c.presets and c.leftover))
    fits = sound or tuple(c for c in fits if c.presets) or fits  # a runtime outranks a guess
    names = ("rounding",) if sound else distinct(c.fault for c in fits)
    if not names:
        return None, "Cause: unknown. No other rounding and no known fault gives these bytes."
    if len(names) > 1:
        return None, f"Cause: unclear, as {one_of(names)} would give these bytes. Dump more."
    detail = "; or ".join(distinct(c.detail for c in fits)[:2])
    if sound:
        roundings = (c.rounding for c in [c for c in fits if c.presets] or fits)
        detail = f"it rounds by {one_of(roundings)}"
    if users := distinct(name for c in fits for name in c.presets):
        detail += f", as in {one_of(users)}"
    return names[0], f"Cause: {names[0]}: {detail}."


def _twin(a: _Attempt, row: LayerVerdict) -> int | None:
    """Another layer, whose result starts with the values that were dumped for this one."""
    observed = a.dumps[row.tensor]
    for other in a.rows if np.unique(observed).size > 3 else ():
        y = a.known.values.get(other.tensor, np.empty(0)).ravel()
        if not other.wrong and np.array_equal(y[: observed.size], observed):
            return other.layer
    return None


def _diagnose(a: _Attempt, row: LayerVerdict) -> tuple[str | None, list[str]]:
    """The layers since the last dumps are suspects too, as nothing vouches for them."""
    model, values = a.model, a.known.values
    computed = {i for r in a.rows if r.verdict != NOT_JUDGED for i in model.layers[r.layer].outputs}
    others = [i for i in values if i not in model.layers[row.layer].outputs]
    given = [i for i in others if i not in computed or i in a.dumps]
    plan = make_plan(model, given, [row.tensor], a.preset, a.known.size)
    numbers, lines = list(plan.layers), []

    def starting_at(first: int) -> Subject:
        return Subject(
            replace(plan, layers={n: plan.layers[n] for n in numbers if n >= first}), values
        )

    whole = [i for i in given if i not in computed or a.dumps[i].size == values[i].size]
    if unseen := list(make_plan(model, whole, [row.tensor], a.preset, a.known.size).layers)[:-1]:
        lines.append(f"The fault may lie in {listed('layer', unseen)} too: not dumped in full.")
    if values[row.tensor].dtype == FLOAT32:
        return None, lines
    earlier = distinct([*numbers[:-1][:1], *numbers[:-1][-_MOST_SUSPECTS:]])
    inquiry = Inquiry(starting_at(row.layer), a.dumps[row.tensor])
    fits = inquiry.run(map(starting_at, earlier)).fits
    cause, sentence = _name(fits)
    if not fits and (twin := _twin(a, row)) is not None:
        sentence += f" But they are those of layer {twin}: is it misnumbered? Layers count from 0."
    elif not fits and set(model.inputs).intersection(plan.given).difference(a.dumps):
        sentence += " Is this the input that the board ran? Have it print that too."
    return cause, [sentence, *lines]


def _nearest(ranked: list[_Attempt]) -> Iterator[str]:
    """Which presets fit the most layers."""
    best = ranked[0]
    if not best.fitted:
        yield "No dumped layer fits any preset that was tried."
        return
    equals = [a for a in ranked if a.rank == best.rank]
    names = one_of(a.preset.name for a in equals if a.first == best.first)
    yield f"{best.fitted} of {sum(r.checked > 0 for r in best.rows)} dumped layers fit {names}."
    if rivals := [a.preset.name for a in equals if a.first != best.first]:
        yield f"As many fit {one_of(rivals)}, which blames another layer; pass like."


def _start(model: Model, start: Batch, dumps: Mapping[int, Array]) -> tuple[str | None, list[str]]:
    """Puts dumped inputs in the place of x. Says how they differ, and why, if they do."""
    cause, lines = None, []
    for index in [i for i in start.values if i in dumps]:
        x, observed = start.values[index], dumps[index]
        if not _gaps(observed, x).any():
            continue
        found = [m for m in around_layers.misreadings(x) if not _gaps(observed, m[2]).any()]
        start.values[index] = _completed(observed, found[0][2] if found else x)
        if index in model.inputs:
            why = "".join(f" Cause: {name}: it {detail}." for name, detail, _ in found[:1])
            lines.append(
                f"The dump of input {index} is not x: {_pattern(model, observed, x)}.{why}"
            )
            cause = cause or (found[0][0] if found else None)
    return cause, lines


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
    tensor may be missing, or have only its first values. Without `like`, all presets are tried.
    `given` is as in trace. docs/diagnosis.md lists the causes.

    >>> from lowpcl import QArray, QParams
    >>> w = QArray(np.int8([[1, 2, 4], [3, 0, -1], [5, 1, 1]]))
    >>> model = Model.start((1, 3), QParams(1.0)).then("fully_connected", w, [10, 20, 30])
    >>> report = verify(model, np.int8([[1, 2, 3]]), {"layer 0": [17, 0, 10]})
    >>> report.ok, report.first, report.cause
    (False, 0, 'missing_bias')
    """
    checks.check_instance("model", model, Model)
    start = starting_point(model, x, given)
    read = dumps if isinstance(dumps, Dumps) else Dumps(model, dumps, start.size)
    produced = {index for layer in model.layers for index in layer.outputs}
    cause, strays = _start(
        model, start, {i: v for i, v in read.values.items() if i not in produced}
    )
    own = model.preset(like)
    presets = distinct([own, *PRESETS.values()]) if like is None else [own]
    attempts = [_Attempt(model, preset, start, read.values) for preset in presets]
    with progress(len(model.layers), "verifying") as advance:
        for number in range(len(model.layers)):
            shared = _Shared()
            for attempt in attempts:
                attempt.judge(number, shared)
            advance()
    attempts.sort(key=lambda attempt: attempt.rank)  # among equals, the model's own stays first
    best, rows = attempts[0], []
    for row in best.rows:
        users = tuple(a.preset.name for a in attempts if a.rows[row.layer].verdict == OK)
        if row.verdict == BAD:
            y = Subject.of(model, row.layer, best.known, best.preset).results()[row.tensor]
            row = row._replace(note=_pattern(model, read.values[row.tensor], y))
        rows.append(row._replace(presets=users))
    unjudged = name_left_out(
        {r.layer: r.note for r in rows if r.verdict == NOT_JUDGED}, "Not judged"
    )
    if not strays and not any(row.verdict in (OK, BAD) for row in rows):
        raise ValueError(" ".join([*read.notes, *unjudged, "No layer can be judged; dump more."]))

    sound = [row for row in rows[: best.first] if row.verdict == OK]
    fitting = tuple(
        a.preset.name for a in attempts if all(a.preset.name in r.presets for r in sound)
    )
    judged = "The one judged layer is" if len(sound) == 1 else f"All {len(sound)} judged layers are"
    lines = [f"{judged} right, with the bytes of {one_of(fitting)}."]
    if best.first is not None:
        bad = rows[best.first]
        cause, why = _diagnose(best, bad)
        lines = [f"Layer {bad.layer}, {bad.operator}, is the first bad one: {bad.note}."]
        lines += [*why, *_nearest(attempts)]
    verdict = "\n".join([*read.notes, *strays, *lines, *unjudged])
    ok, values = best.first is None and not strays, best.known.values
    return Report(
        ok, fitting, best.first, cause, best.preset.name, verdict, tuple(rows), values, best
    )
