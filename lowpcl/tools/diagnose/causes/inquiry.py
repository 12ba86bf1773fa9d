"""All that could have made one layer's observed result, from the simplest explanation on."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.presets import PRESETS, Rule
from lowpcl.presets.rule import choices
from lowpcl.presets.weighted import adds_float_bias
from lowpcl.tools.diagnose.studied_layer import (
    Subject,
    in_integers,
)

from . import around_layers
from .evidence import Evidence
from .faults import SATURATING_PAIRS
from .findings import Candidate, Identification, Scope
from .fitting import candidate_of
from .other_operators import other_roundings, rule_key
from .overreads import UNKNOWN_BYTES
from .search import SURPRISE_OF_A_PAIR, LayerSearch, is_plain

_ADVICE = "Check the operands, their parameters and the order of the values."
_CLOSEST = 2  # of the mistakes around a layer, which are tried together with each fault in it


def _is_a_runtimes(rule: Rule) -> bool:
    return any(rule in preset.rules.values() for preset in PRESETS.values())


def _by_presets(subject: Subject, searched: bool = False) -> Iterator[tuple[Candidate, Array]]:
    """Each rule that presets have for the subject, and its result; less those `searched`."""
    users: dict[tuple[Rule, ...], list[Subject]] = {}
    for other in subject.under_each_preset():
        users.setdefault(other.rules(), []).append(other)
    users.setdefault(subject.rules(), [subject])
    for taken, group in users.items():
        rule = taken[-1] if taken else Rule("exact")
        defects = group[0].planned.book.defects
        if searched and is_plain(rule) and not rule.leftover and not defects:
            continue
        try:
            y = group[0].result()
        except (ValueError, OverflowError):
            continue
        # A runtime's own short multiplier is no fault, and its other conditions are not the chip's.
        judged = replace(rule, multiplier="float64") if _is_a_runtimes(rule) else rule
        c = candidate_of(judged)._replace(multiplier="")
        c = c._replace(rule=replace(rule, types=None, ratios=None) if taken else None)
        if rule.leftover and not c.fault:
            detail = f"{rule.leftover} after groups of {rule.group}"
            c = c._replace(detail=detail, leftover=rule.leftover)
        if defects and not c.fault:
            c = c._replace(fault="runtime_defect", detail=defects[0], rule=None)
        yield c._replace(presets=tuple(s.plan.preset.name for s in group)), y


class _Mistake(NamedTuple):
    distance: float  # from the observed values, as a share of that without the mistake
    name: str
    detail: str
    subject: Subject


def _key_of(rule: Rule, fault: str) -> tuple[str, ...]:
    """Among the plain candidates, "float32" stands for PyTorch's way to form a multiplier too."""
    return rule.name, "float32" if rule.multiplier == "reciprocal" else rule.multiplier, fault


class Inquiry:
    """All that could have made a subject's first result. `observed` is flat, and may stop short.

    `scaled` is False when the observed values are accumulators.
    """

    def __init__(self, subject: Subject, observed: Array, scaled: bool = True) -> None:
        self.subject, self.observed, self.scaled = subject, observed, scaled
        shape = subject.y.shape
        self.seen = np.arange(subject.y.size).reshape(shape) < observed.size
        self.whole = np.resize(observed, shape)
        self.search = self._search(subject)

    def _search(self, subject: Subject) -> LayerSearch | None:
        if subject.runs_as_written:
            subject = subject.under(in_integers(subject.plan.preset))
        if not (weighted := subject.weighted()):
            return None
        layer = subject.planned.layer
        whole, seen = (layer.to_step(layer.output, x) for x in (self.whole, self.seen))
        evidence = Evidence(whole, seen=seen)
        own, rule, name = [], subject.rules()[-1], subject.plan.preset.name
        is_tried_anyway = is_plain(rule) or rule.leftover or _is_a_runtimes(rule)
        if not (is_tried_anyway or adds_float_bias(rule)):
            stage = weighted.step.stages.main
            own = [Candidate(rule.name, rule.multiplier, stage, presets=(name,), rule=rule)]
        return LayerSearch(
            weighted, layer.options.get("activation"), evidence, self.scaled, own=own
        )

    def _predictions(self, subject: Subject) -> Iterator[tuple[Candidate, Array]]:
        """The result under every sound rule."""
        search = self.search if subject is self.subject else self._search(subject)
        if search:
            layer = subject.planned.layer
            for c in search.plain:
                y = search.predicted[c.stage].reshape(search.layer.shape).astype(self.whole.dtype)
                yield c, layer.to_file(layer.output, y)
        if self.scaled:
            is_own = subject is self.subject
            yield from self._of_presets if is_own else _by_presets(subject, search is not None)

    @cached_property
    def _of_presets(self) -> list[tuple[Candidate, Array]]:
        return list(_by_presets(self.subject, searched=self.search is not None))

    def _distance(self, subject: Subject) -> float:
        with contextlib.suppress(ValueError, OverflowError):
            weighted = None if self.scaled else subject.weighted()
            y = weighted.accumulators() if weighted else subject.result()
            return float(
                np.abs(y.ravel()[: self.observed.size] - self.observed.astype(float)).sum()
            )
        return np.inf

    def _fits(self, y: Array) -> bool:
        return np.array_equal(y.ravel()[: self.observed.size], self.observed)

    def _mistakes(self, suspects: Iterable[Subject]) -> list[_Mistake]:
        """Those around a layer that bring its result nearer to the observed one, nearest first."""
        usual = self._distance(self.subject) or 1
        found = (
            _Mistake(self._distance(mistaken) / usual, name, detail, mistaken)
            for suspect in suspects
            for name, detail, mistaken in around_layers.mistakes(suspect)
        )
        return sorted((m for m in found if m.distance < 0.9), key=lambda m: m.distance)

    def _with_sound_rules(self, mistakes: Iterable[_Mistake]) -> Iterator[Candidate]:
        for distance, name, detail, mistaken in mistakes:
            if distance <= 0.5:  # only then is every rule worth a try
                for c, y in self._predictions(mistaken):
                    if self._fits(y):
                        yield c._replace(fault=name, detail=detail, presets=(), rule=None)

    def _with_a_fault(self, mistakes: Iterable[_Mistake]) -> Iterator[Candidate]:
        for _, name, detail, mistaken in mistakes:
            search = self._search(mistaken)
            if search and search.evidence.surprise(search.nearest) >= SURPRISE_OF_A_PAIR:
                for c in search.single_faults():
                    if not c.wrong:
                        both = f"{name} and {c.fault}", f"{detail}, and {c.detail}"
                        yield c._replace(fault=both[0], detail=both[1], rule=None)

    @cached_property
    def _sound_results(self) -> list[tuple[Array, list[Candidate]]]:
        """Each distinct result of a sound rule, with the rules that give it."""
        results: dict[bytes, tuple[Array, list[Candidate]]] = {}
        for c, y in self._predictions(self.subject):
            results.setdefault(y.tobytes(), (y, []))[1].append(c._replace(presets=(), rule=None))
        return list(results.values())

    @property
    def _other_tensors(self) -> list[Array]:
        return [x for i, x in self.subject.values.items() if i != self.subject.plan.wanted[0]]

    def _misread(self) -> Iterator[Candidate]:
        """The layer was right, but its dump is in another form."""
        for y, group in self._sound_results:
            for name, detail, values in around_layers.misreadings(y):
                if self._fits(values):
                    yield from (
                        c._replace(fault=name, detail=f"the result {detail}") for c in group
                    )

    def _damaged(self) -> Iterator[Candidate]:
        """The layer was right, but its result was spoiled in memory."""
        for y, group in self._sound_results:
            for name, detail in around_layers.damage(self.observed, y, self._other_tensors):
                yield from (c._replace(fault=name, detail=detail) for c in group)

    def _with_other_presets(self, found: Identification) -> Identification:
        """Rules that have to be run, such as PyTorch's. They join a candidate that is the same."""
        fits = list(found.fits)
        for c, y in self._of_presets:
            if (c.leftover and c.rule and is_plain(c.rule)) or not self._fits(y):
                continue
            if c.fault == SATURATING_PAIRS[0] and any(not f.fault for f in fits):
                c = c._replace(fault="", detail="")  # no pair is large enough here
            twins = [f for f in fits if c.rule and f.key[:3] == _key_of(c.rule, c.fault)]
            fits = [f._replace(presets=f.presets + c.presets) if f in twins else f for f in fits]
            if not twins:
                fits.append(c)
        if any(not f.fault for f in fits):
            fits = [f for f in fits if f.presets or not f.fault]
        return replace(found, fits=tuple(sorted(fits, key=lambda f: not f.presets)))

    def _scope(self) -> Scope:
        key, own = rule_key(self.subject), in_integers(self.subject.plan.preset)
        has_weights = self.search is not None or (key != "" and choices()[key].weights)
        is_built_in = own in PRESETS.values()  # then a saved file need only name it
        return Scope(None if has_weights else (key,), own.name if is_built_in else own)

    def run(self, earlier: Iterable[Subject] = ()) -> Identification:
        """Simple explanations come first, and damage counts only if nothing else gives the values.

        `earlier` are plans that start further back, whose first layers are suspects too.
        """
        evidence = Evidence(self.whole, seen=self.seen)
        if search := self.search:
            found = search.run(_ADVICE)
            found = self._with_other_presets(found) if self.scaled else found
        else:
            scored = (evidence.score(c, y) for c, y in self._of_presets)
            found = evidence.conclude(scored, _ADVICE)
        found = replace(found, scope=self._scope())
        if any(c.presets or not c.fault for c in found.fits):
            return found

        mistakes = self._mistakes([self.subject, *earlier])
        fits = [*found.fits, *self._with_sound_rules(mistakes), *self._misread()]
        if not fits and search:
            fits = search.rarer_causes([*self._other_tensors, self.whole])
            fits = fits or list(self._with_a_fault(mistakes[:_CLOSEST]))
        elif not fits:
            fits = other_roundings(self.subject, evidence)
        if all(c.detail.endswith(UNKNOWN_BYTES) for c in fits):  # which is no proof against damage
            fits += self._damaged()
        return replace(found, fits=tuple(fits))
