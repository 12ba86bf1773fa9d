"""Each preset's way through a model, held against a board's dumps layer by layer."""

import zlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.presets import NoRule, Preset, as_preset
from lowpcl.tools.diagnose.partial_runs import obstacle, why_not
from lowpcl.tools.diagnose.reading.logs import Dumps
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch
from lowpcl.tools.networks.layers import is_close
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum
from lowpcl.tools.networks.plans import batched

OK, BAD, NOT_DUMPED, NOT_JUDGED = "ok", "bad", "not dumped", "not judged"
# Why a layer is not to blame if it differs.
WRONG_INPUT = "its input is wrong, and not all dumped"
ROUGH_INPUT = "it differs, but a float before it was not dumped with all its digits"
_FLOAT_DIGEST = "a checksum cannot show that a float result is close; print it in full"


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
    cause: str | None = None


def gaps(dumps: Dumps, index: int, expected: Array, close: bool = False) -> Array:
    """A dump less its right values, flat. It is 0 where floats pass for equal."""
    observed = dumps.values[index]
    right = expected.ravel()[: observed.size]
    with np.errstate(invalid="ignore"):
        found = np.subtract(observed, right, dtype=np.float64)
    if right.dtype.kind != "f":
        return np.asarray(found)
    sizes = np.abs(np.nan_to_num(expected.ravel(), posinf=0, neginf=0), dtype=np.float64)
    # The error of a sum goes by the size of its terms, which may cancel.
    size = sizes.max(initial=0) if close else sizes[: observed.size]
    is_near = np.abs(found) <= 1e-6 + 1e-5 * size + dumps.slack.get(index, 0)
    is_same = (observed == right) | (np.isnan(observed) & np.isnan(right))
    return np.where(is_near | is_same, 0, np.nan_to_num(found, nan=np.inf))


def is_rough(dumps: Dumps, index: int) -> bool:
    """Whether a tensor was printed with fewer digits than it has."""
    slack = dumps.slack.get(index)
    return slack is not None and slack.max() > np.abs(dumps.values[index]).max() * 2**-24


def digest(values: Array) -> int:
    return zlib.crc32(values.astype(values.dtype.newbyteorder("<")).tobytes())


def on_the_board(dumps: Dumps, index: int, expected: Array) -> Array:
    """The dump, and the expected values where that ends or lacks digits."""
    if index not in dumps.values:
        return expected
    observed, values = dumps.values[index], expected.flatten()
    if (slack := dumps.slack.get(index)) is not None:
        observed = np.clip(values[: observed.size], observed - slack, observed + slack)
    values[: observed.size] = observed
    return values.reshape(expected.shape)


@lru_cache(maxsize=64)
def repaired(preset: Preset) -> Preset:
    """The runtime as it would be without its known defects."""
    rules = {key: rule for key, rule in preset.rules.items() if not rule.defect}
    fallback = preset.fallback and repaired(as_preset(preset.fallback))
    return replace(preset, rules=rules, fallback=fallback)


def _terms(step: WeightedSum) -> Hashable:
    """All that its sums depend on, but for the operands."""
    values = (getattr(step, f.name) for f in fields(step) if f.name not in ("y", "stages"))
    return tuple(v.tobytes() if isinstance(v, np.ndarray) else v for v in values)


def _arithmetic(subject: Subject) -> Hashable:
    """Presets for which this is equal give a layer the same bytes, whatever its input."""
    if isinstance(step := subject.planned.step, WeightedSum):
        return _terms(step), step.stages
    rules = tuple(replace(rule, types=None, ratios=None) for rule in subject.rules())
    layer, tensors = subject.planned.layer, subject.plan.tensors
    params = tuple(tensors[index].params for index in (*layer.inputs, *layer.outputs))
    return type(step).__name__, layer.operator, rules, params


@dataclass(frozen=True)
class Outcome:
    """One arithmetic's result for a layer, held against the dumps."""

    row: LayerVerdict
    values: Mapping[int, Array]  # as `on_the_board` gives them
    certain: frozenset[int]  # those of them that the dumps fix to the last bit
    is_close: bool = False
    is_far: bool = False  # whether it differs by more than any rounding before it explains


class Judge:
    """Judges one layer. Presets share all the work that they have in common."""

    def __init__(self, model: Model, number: int, dumps: Dumps, batch: int) -> None:
        self.number, self._layer, self._dumps = number, model.layers[number], dumps
        tensors = {index: batched(model.tensors[index], batch) for index in self._layer.outputs}
        self._whole = {
            index: dumps.values[index].reshape(tensor.shape)
            for index, tensor in tensors.items()
            if index in dumps.values and dumps.values[index].size == tensor.size
        }
        self._planned: list[tuple[Subject, Hashable]] = []
        self._sums: dict[Hashable, Array] = {}
        self._outcomes: dict[Hashable, Outcome] = {}
        self._by_bytes: dict[Hashable, Outcome] = {}

    def _row(self, verdict: str, note: str = "") -> LayerVerdict:
        return LayerVerdict(self.number, self._layer.opcode, self._layer.output, verdict, note=note)

    def unjudged(self, reason: str) -> Outcome:
        certain = frozenset(index for index in self._whole if not is_rough(self._dumps, index))
        return Outcome(self._row(NOT_JUDGED, reason), self._whole, certain)

    def plan(self, model: Model, known: Batch, preset: Preset) -> tuple[Subject, Hashable]:
        """The layer under a preset, and its arithmetic."""
        for subject, arithmetic in self._planned:
            _, layer, _, book = subject.planned
            if layer is model.layers[self.number] and book.holds_for(preset):
                return subject._replace(values=known.values), arithmetic
        subject = Subject.of(model, self.number, known, preset)
        self._planned.append((subject, _arithmetic(subject)))
        return self._planned[-1]

    def _results(self, subject: Subject, operands: Hashable) -> dict[int, Array]:
        _, layer, step, _ = subject.planned
        if not isinstance(step, WeightedSum):
            return subject.results()
        if (key := (_terms(step), operands)) not in self._sums:
            seen = (layer.to_step(index, subject.stored(index)) for index in layer.inputs)
            self._sums[key] = step.accumulators(*seen)
        return {layer.output: layer.to_file(layer.output, step.finish(self._sums[key]))}

    def outcome(self, subject: Subject, arithmetic: Hashable) -> Outcome:
        """Equal results become one outcome, so that `id` can compare the next layer's operands."""
        operands = tuple(id(subject.values[index]) for index in subject.plan.given)
        if (arithmetic, operands) not in self._outcomes:
            results, close = self._results(subject, operands), is_close(subject.planned.book)
            content = (close, *(y.tobytes() for y in results.values()))
            if content not in self._by_bytes:
                self._by_bytes[content] = self._compared(results, close)
            self._outcomes[arithmetic, operands] = self._by_bytes[content]
        return self._outcomes[arithmetic, operands]

    def _gaps(self, results: Mapping[int, Array], close: bool) -> dict[int, Array]:
        dumped = [index for index in results if index in self._dumps.values]
        found = {index: gaps(self._dumps, index, results[index], close) for index in dumped}
        # Some operators leave part of a result as the memory had it.
        if written := getattr(self._layer.definition, "written", None):
            masks = dict(zip(results, written(*results.values()), strict=True))
            found = {i: np.where(masks[i].ravel()[: g.size], g, 0) for i, g in found.items()}
        return found

    def _compared(self, results: Mapping[int, Array], close: bool) -> Outcome:
        dumps, found = self._dumps, self._gaps(results, close)
        summed = [i for i in results if i in dumps.tagged.digests and i not in self._whole]
        confirmed = [i for i in summed if digest(results[i]) == dumps.tagged.digests[i]]
        errors = {i: np.abs(g[g != 0]) for i, g in found.items() if g.any()}
        checked = {i: g.size for i, g in found.items()} | {i: results[i].size for i in confirmed}
        row = self._row(OK if checked else NOT_DUMPED)._replace(checked=sum(checked.values()))
        if errors:
            sizes = np.concatenate(list(errors.values()))
            row = row._replace(verdict=BAD, tensor=next(iter(errors)), wrong=sizes.size)
            row = row._replace(largest=float(sizes.max()))
        elif refuted := [i for i in summed if i not in confirmed]:
            row = row._replace(verdict=BAD, tensor=refuted[0], note="its checksum differs")
            if close:
                row = self._row(NOT_JUDGED, _FLOAT_DIGEST)
        exact = {i: y for i, y in self._whole.items() if not is_rough(dumps, i)}
        values = {i: on_the_board(dumps, i, y) for i, y in results.items() if i not in exact}
        is_far = any(_is_far(errors[i], results[i], found[i].size) for i in errors)
        return Outcome(row, values | exact, frozenset([*exact, *confirmed]), close, is_far)


def _is_far(errors: Array, expected: Array, checked: int) -> bool:
    """Whether most values are off by half of their mean distance from their mean."""
    finite = np.nan_to_num(expected, posinf=0, neginf=0).astype(np.float64)
    spread = np.abs(finite - finite.mean()).mean()
    least = 1e-3 if expected.dtype.kind == "f" else 1
    return bool(np.count_nonzero(errors > max(spread / 2, least)) > max(checked / 2, 4))


class Attempt:
    """One preset's way through the model. Where there is a dump, it goes on from that."""

    def __init__(self, model: Model, preset: Preset, start: Batch, doubts: Mapping[int, str]):
        self.model, self.preset = model.under(preset), preset
        self.known = Batch(dict(start.values), start.size)
        self.doubts = dict(doubts)  # by tensor, why the board may have other values than `known`
        self.rows: list[LayerVerdict] = []
        self.arithmetic: dict[int, Hashable] = {}  # by layer
        self.defective: set[int] = set()  # the layers in which a defect of the runtime would show
        self.explained: dict[int, Outcome] = {}  # those whose dumps show it, with that defect
        self.fitted = 0  # layers that it gives, from inputs that are not known to be wrong

    def subject(self, number: int) -> Subject:
        """The layer as it should be, which is without the runtime's defects."""
        return Subject.of(self.model, number, self.known, repaired(self.preset))

    def _outcome(self, judge: Judge) -> Outcome:
        if reason := obstacle(self.model, number := judge.number, self.known.values):
            return judge.unjudged(reason)
        try:
            real, arithmetic = judge.plan(self.model, self.known, self.preset)
        except NoRule as error:
            if not error.defect:
                raise
            return judge.outcome(*judge.plan(self.model, self.known, repaired(self.preset)))
        outcome, self.arithmetic[number] = judge.outcome(real, arithmetic), arithmetic
        if not real.planned.book.defects:
            return outcome
        sound = judge.outcome(*judge.plan(self.model, self.known, repaired(self.preset)))
        if outcome.row.verdict == OK and sound.row.verdict == BAD:
            self.explained[number] = outcome
        elif outcome is not sound:
            self.defective.add(number)
        return sound

    def advance(self, judge: Judge) -> None:
        try:
            outcome = self._outcome(judge)
        except (ValueError, OverflowError) as error:
            outcome = judge.unjudged(why_not(self.preset, error))
        layer = self.model.layers[judge.number]
        row, doubt = outcome.row, _worst(self.doubts.get(index, "") for index in layer.inputs)
        if row.verdict == BAD and (doubt == WRONG_INPUT or (doubt and not outcome.is_far)):
            row = row._replace(verdict=NOT_JUDGED, note=doubt)
        self.rows.append(row)
        if (row.verdict == OK or row.layer in self.explained) and doubt != WRONG_INPUT:
            self.fitted += 1
        if row.verdict == BAD:
            doubt = WRONG_INPUT
        elif outcome.is_close or row.verdict == NOT_JUDGED:
            doubt = doubt or ROUGH_INPUT
        for index, values in outcome.values.items():
            if index not in self.known.values:  # or else the caller gave it
                self.known.values[index] = values
                self.doubts[index] = "" if index in outcome.certain else doubt

    @property
    def first(self) -> int | None:
        return next((row.layer for row in self.rows if row.verdict == BAD), None)

    @property
    def rank(self) -> tuple[int, ...]:
        """The evidence of all layers, pooled. Less is better."""
        unruled = sum(row.verdict == NOT_JUDGED and not row.wrong for row in self.rows)
        return -self.fitted, unruled

    def gives(self, number: int) -> bool:
        return self.rows[number].verdict == OK and number not in self.defective


def _worst(doubts: Iterable[str]) -> str:
    return max(doubts, key=["", ROUGH_INPUT, WRONG_INPUT].index, default="")
