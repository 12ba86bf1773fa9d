"""Trying candidates against observed values."""

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, product
from operator import mul
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT32_MAX, INT32_MIN, LIMITS, Array, DType, Shape
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import (
    BOUND_ROUNDINGS,
    MULTIPLIER_FORMS,
    SCALING_ROUNDINGS,
    activation_bounds,
)
from lowpcl.core.stages import stage_at
from lowpcl.core.tensors import plain
from lowpcl.presets import PRESETS, NoRule, Rule, Rulebook
from lowpcl.presets.weighted import weighted_rule
from lowpcl.tools.diagnose.sentences import distinct
from lowpcl.tools.diagnose.weighted_terms import Terms, Weighted

from . import faults
from .findings import Candidate, Example, Identification, rules

_GROUPS = (2, 4, 8, 16, 32, 64)  # how many channels vector code may take at a time
_SAMPLE = 512  # outputs on which a fault is tried before it is tried on all
_NEAR = 3  # how many faults that fail are scored in full, to show as misses
Keys = Collection[tuple[str, ...]] | None


def check_same_order(name: str, given: Shape, shape: Shape) -> None:
    """Axes may be merged, as in a flat dump, or split, but not swapped."""
    ours, theirs = ({1, *accumulate(sizes, mul)} for sizes in (shape, given))
    if math.prod(given) != math.prod(shape) or not (ours <= theirs or theirs <= ours):
        raise ValueError(
            f"{name} has shape {given}; pass shape {shape}, or its {math.prod(shape)} values flat"
        )


def check_observed(observed: Any, shape: Shape, dtype: DType) -> Array:
    values = checks.as_integers("observed", plain(observed), *LIMITS[dtype]).astype(dtype)
    check_same_order("observed", values.shape, shape)
    return values.reshape(shape)


class Evidence:
    """Observed values and their accumulators, if they have any, as [rows, channels].

    `seen` says which of the values are real, where a dump held only some.
    """

    def __init__(self, observed: Array, acc: Array | None = None, seen: Any = True) -> None:
        self.shape, self.acc = observed.shape, acc
        flat = math.prod(self.shape[:-1]), math.prod(self.shape[-1:])
        self.observed = observed.reshape(flat)
        self.seen = np.broadcast_to(seen, self.shape).reshape(flat)

    def differs(self, predicted: Array) -> Array:
        return np.asarray((predicted.reshape(self.observed.shape) != self.observed) & self.seen)

    def score(self, candidate: Candidate, predicted: Array) -> Candidate:
        wrong = np.flatnonzero(self.differs(predicted))
        examples = tuple(
            Example(
                tuple(int(i) for i in np.unravel_index(at, self.shape)),
                None if self.acc is None else int(self.acc.flat[at]),
                int(self.observed.flat[at]),
                int(predicted.flat[at]),
            )
            for at in wrong[:3]
        )
        errors = predicted.take(wrong).astype(np.int64) - self.observed.take(wrong)
        largest = int(np.abs(errors).max(initial=0))
        return candidate._replace(wrong=wrong.size, largest=largest, examples=examples)

    def conclude(self, scored: Iterable[Candidate], advice: str = "") -> Identification:
        ranked = sorted(scored, key=lambda c: (c.wrong, not c.presets, bool(c.fault)))
        fits = sum(not c.wrong for c in ranked)
        count = int(self.seen.sum())
        return Identification(count, (*ranked[:fits],), (*ranked[fits:],), advice)


def is_plain(rule: Rule) -> bool:
    """Whether it is one of `rules`: a stage on exact sums. Other rules have to be run."""
    is_stage = rule.rounding in SCALING_ROUNDINGS and rule.multiplier in MULTIPLIER_FORMS
    return is_stage and not rule.saturates


def predict(acc: Array, candidates: Iterable[Candidate]) -> dict[Any, Array]:
    """Each distinct stage's results. Without a stage, they are the accumulators themselves."""
    stages = distinct(c.stage for c in candidates)
    return {stage: acc if stage is None else apply_stage(acc, stage) for stage in stages}


class LayerSearch:
    """Plain rules first. If none fits, each known fault under each rule.

    `among` limits the candidates to those with these keys. `scaled` is False when the
    observed values are accumulators.
    """

    def __init__(
        self, layer: Weighted, activation: Any, evidence: Evidence, scaled: bool, among: Keys = None
    ) -> None:
        self.layer = layer = layer.neutral()
        self.evidence, self.scaled, self.among = evidence, scaled, among
        self.exact = self.evidence.acc = layer.accumulators().reshape(self.evidence.observed.shape)
        self.plain = [Candidate("", "")]
        self.presets: dict[tuple[Any, ...], tuple[str, ...]] = {}
        if scaled:
            self.plain = list(self._rules(activation))
        self.predicted = predict(self.exact, self.plain)

    def _rules(self, activation: str | None) -> Iterator[Candidate]:
        layer, channels = self.layer, self.layer.shape[-1]
        limits = {t: tuple(activation_bounds(activation, layer.to, t)) for t in BOUND_ROUNDINGS}
        for name in PRESETS:
            try:
                rule = weighted_rule(Rulebook(name), layer.operator, layer.w.params.scale, layer.to)
            except NoRule:
                continue
            if not is_plain(rule):
                continue
            grouped = channels - channels % rule.group if rule.leftover else channels
            split = (rule.leftover, grouped) if 0 < grouped < channels else ()
            rounding = rule.rounding if grouped else rule.leftover
            key = (rounding, rule.multiplier, *limits[rule.bounds], *split)
            self.presets[key] = (*self.presets.get(key, ()), name)
        for low, high in distinct(limits.values()):
            detail = "" if (low, high) == limits["away"] else f"clamps to {low} and {high}"
            for c in rules(layer.x.params.scale, layer.w.params.scale, layer.to, low, high):
                presets = self.presets.get((c.rounding, c.multiplier, low, high), ())
                yield c._replace(detail=detail, presets=presets)

    def _wanted(self, candidate: Candidate) -> bool:
        return self.among is None or candidate.key in self.among

    def _leftovers(self, presets_only: bool) -> Iterator[Candidate]:
        """One rule on whole groups of channels, and another on the rest."""
        channels = self.layer.shape[-1]
        wrong = {stage: self.evidence.differs(y).sum(0) for stage, y in self.predicted.items()}
        counted = [(c, self.predicted[c.stage], wrong[c.stage]) for c in self.plain]
        for grouped in {channels - channels % group for group in _GROUPS} - {0, channels}:
            sizes = checks.either([g for g in _GROUPS if channels - channels % g == grouped])
            for (main, y, errors), (rest, other, others) in product(counted, repeat=2):
                if main is rest or (main.multiplier, main.detail) != (rest.multiplier, rest.detail):
                    continue
                assert main.stage
                key = (*main.key[:2], main.stage.min, main.stage.max, rest.rounding, grouped)
                candidate = main._replace(
                    fault="leftover_channels",
                    detail=f"{rest.rounding} after groups of {sizes}",
                    leftover=rest.rounding,
                    presets=self.presets.get(key, ()),
                )
                fits = not (presets_only or errors[:grouped].any() or others[grouped:].any())
                if (fits or candidate.presets) and self._wanted(candidate):
                    joined = np.hstack([y[:, :grouped], other[:, grouped:]])
                    yield self.evidence.score(candidate, joined)

    def _faults(self) -> Iterator[Candidate]:
        """Most faults fail on a sample that is rich in the outputs which no plain rule gives."""
        observed, terms = self.evidence.observed, Terms.of(self.layer)
        rng = np.random.default_rng(0)
        seen = np.flatnonzero(self.evidence.seen)
        odd = min(map(np.flatnonzero, map(self.evidence.differs, self.predicted.values())), key=len)
        size = min(_SAMPLE, 2**21 // max(len(terms.w), 1)) // 2 + 1
        picks = [rng.choice(pool, size) for pool in (odd if odd.size else seen, seen)]
        rows, channels = np.divmod(np.unique(picks), observed.shape[1])
        few, few_exact = terms.at(rows, channels), self.exact[rows, channels][None]
        few_stages = [c.stage and stage_at(c.stage, channels) for c in self.plain]

        trials, found = [], list(faults.in_the_sums(self.layer, self.exact))
        for fault in found + (list(faults.in_the_stage(self.layer)) if self.scaled else []):
            acc = fault.sums(few, few_exact)
            for c, stage in zip(self.plain, few_stages, strict=True):
                if stage is not None and c.rounding not in fault.roundings:
                    continue
                if fault.channel is not None and c.stage:
                    stage = stage_at(c.stage, fault.channel)
                    c = c._replace(stage=stage)
                if self._wanted(c := faults.applied(fault, c)):
                    y = acc if stage is None else fault.finish(acc, stage)
                    trials.append((np.count_nonzero(y != observed[rows, channels]), fault, c))

        trials.sort(key=lambda trial: trial[0])
        to_beat = np.isin(rows * observed.shape[1] + channels, odd).sum() / 2
        sums: dict[faults.Fault, Array] = {}
        results: dict[Any, Array] = {}
        for rank, (wrong, fault, c) in enumerate(trials):
            if wrong and (rank >= _NEAR or wrong > to_beat):
                break
            if fault not in sums:
                sums[fault] = fault.sums(terms, self.exact)
            if (fault, c.stage) not in results:
                acc = sums[fault]
                results[fault, c.stage] = acc if c.stage is None else fault.finish(acc, c.stage)
            yield self.evidence.score(c, results[fault, c.stage])

    def run(self, advice: str = "") -> Identification:
        scored = []
        if self.scaled and np.any((self.exact < INT32_MIN) | (self.exact > INT32_MAX)):
            advice = "An accumulator does not fit int32, so no plain rule applies."
            return self.evidence.conclude(self._faults(), advice)
        for c in filter(self._wanted, self.plain):
            scored.append(self.evidence.score(c, self.predicted[c.stage]))
        solved = any(not c.wrong for c in scored)
        scored += self._leftovers(presets_only=solved)
        if all(c.wrong for c in scored):
            scored += self._faults()
        return self.evidence.conclude(scored, advice)
