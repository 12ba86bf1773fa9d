"""Why a layer is bad: a known defect of the board's runtime, or a fault that gives its bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lowpcl.presets import NoRule, Preset
from lowpcl.tools.diagnose.causes.findings import Candidate
from lowpcl.tools.diagnose.causes.inquiry import Inquiry
from lowpcl.tools.diagnose.reading.logs import Dumps
from lowpcl.tools.diagnose.sentences import distinct, listed, one_of
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.networks.plans import Plan, make_plan

from .attempts import NOT_JUDGED, OK, Attempt, LayerVerdict, digest, repaired

_MOST_SUSPECTS = 3  # of the layers that lead up to a bad one, and were not dumped


class Diagnosis(NamedTuple):
    cause: str | None
    sentence: str


def _named(fits: tuple[Candidate, ...]) -> Diagnosis:
    """The cause, if only one gives the observed bytes."""
    sound = tuple(c for c in fits if not c.fault or (c.presets and c.leftover))
    fits = sound or tuple(c for c in fits if c.presets) or fits  # a runtime outranks a guess
    names = ("rounding",) if sound else distinct(c.fault for c in fits)
    if len(names) > 1:
        return Diagnosis(
            None, f"Cause: unclear, as {one_of(names)} would give these bytes. Dump more."
        )
    detail = "; or ".join(distinct(c.detail for c in fits)[:2])
    if sound:
        roundings = (c.rounding for c in [c for c in fits if c.presets] or fits)
        detail = f"it rounds by {one_of(roundings)}"
    if users := distinct(name for c in fits for name in c.presets):
        detail += f", as in {one_of(users)}"
    return Diagnosis(names[0], f"Cause: {names[0]}: {detail}.")


class BadLayer:
    """The layers since the last dumps are suspects too, as nothing vouches for them."""

    def __init__(self, attempt: Attempt, row: LayerVerdict, dumps: Dumps) -> None:
        self._attempt, self._row, self._dumps = attempt, row, dumps
        model, values = attempt.model, attempt.known.values
        self._observed = dumps.values.get(row.tensor, np.empty(0))
        judged = (model.layers[r.layer] for r in attempt.rows if r.verdict != NOT_JUDGED)
        computed = {index for layer in judged for index in layer.outputs}
        others = [i for i in values if i not in model.layers[row.layer].outputs]
        given = [i for i in others if i not in computed or i in dumps.tagged.digests]
        dumped = [i for i in others if i in dumps.values and i not in given]
        whole = [i for i in dumped if dumps.values[i].size == values[i].size]
        self._plan = self._plan_from(given + dumped)
        self._with_unseen = self._plan_from(given + whole)  # with layers dumped in part

    def _plan_from(self, given: list[int]) -> Plan:
        a = self._attempt
        return make_plan(a.model, given, [self._row.tensor], repaired(a.preset), a.known.size)

    def _starting_at(self, first: int) -> Subject:
        layers = {n: layer for n, layer in self._plan.layers.items() if n >= first}
        return Subject(replace(self._plan, layers=layers), self._attempt.known.values)

    def _gives_the_dump(self, subject: Subject) -> bool:
        y = subject.result()
        has_digest = self._dumps.tagged.digests.get(self._row.tensor, digest(y)) == digest(y)
        return has_digest and np.array_equal(y.ravel()[: self._observed.size], self._observed)

    def _defect(self, presets: Sequence[Preset], undefined: bool) -> Diagnosis | None:
        """One that gives the dump, or else one that leaves the result `undefined`."""
        users: dict[str, list[str]] = {}
        for preset in presets:
            subject = Subject(replace(self._with_unseen, preset=preset), self._attempt.known.values)
            try:
                defects = [text for step in subject.plan.steps for text in step.book.defects]
                if undefined or not defects or not self._gives_the_dump(subject):
                    continue
                if not self._gives_the_dump(subject.under(repaired(preset))):
                    users.setdefault(defects[0], []).append(preset.name)
            except (ValueError, OverflowError) as error:
                if undefined and isinstance(error, NoRule) and error.defect:
                    users.setdefault(error.defect, []).append(preset.name)
        for text, names in users.items():
            return Diagnosis("runtime_defect", f"Cause: runtime_defect of {one_of(names)}: {text}.")
        return None

    def _fault(self) -> Diagnosis | None:
        if not self._row.wrong or self._observed.dtype.kind not in "iu":
            return None
        numbers = list(self._plan.layers)[:-1]
        earlier = distinct([*numbers[:1], *numbers[-_MOST_SUSPECTS:]])
        inquiry = Inquiry(self._starting_at(self._row.layer), self._observed)
        fits = inquiry.run(map(self._starting_at, earlier)).fits
        return _named(fits) if fits else None

    def _hints(self) -> Iterator[str]:
        a, row, observed = self._attempt, self._row, self._observed
        if not row.wrong:
            yield f"For the cause, have the board print tensor {row.tensor} in full."
        elif observed.dtype.kind in "iu":
            yield "Cause: unknown. No other rounding and no known fault gives these bytes."
        for other in a.rows[: row.layer] if np.unique(observed).size > 3 else ():
            y = a.known.values.get(other.tensor, np.empty(0)).ravel()
            if not other.wrong and np.array_equal(y[: observed.size], observed):
                yield f"But they are those of layer {other.layer}: is it misnumbered?"
                yield "Layers count from 0."
                return
        is_vouched = any(r.verdict == OK for r in a.rows[: row.layer])
        shown = self._dumps.values.keys() | self._dumps.tagged.digests.keys()
        if not is_vouched and set(a.model.inputs).intersection(self._plan.given) - shown:
            yield "Is this the input that the board ran? Have it print that too."

    def diagnose(self, runtimes: Sequence[Preset], fitting: Sequence[Preset]) -> Diagnosis:
        """`fitting` are those of the `runtimes` that the other layers point to."""
        found = self._defect(fitting, False) or self._defect(runtimes, False) or self._fault()
        if found is None or found.cause == "overwritten":  # as stale memory would look
            found = self._defect(fitting, undefined=True) or found
        cause, sentence = found or Diagnosis(None, " ".join(self._hints()))
        if unseen := list(self._with_unseen.layers)[:-1]:
            layers = listed("layer", unseen)
            sentence += f"\nThe fault may lie in {layers} too: not dumped in full."
        return Diagnosis(cause, sentence.strip())
