"""Trying candidates against the observed values of a layer with weights."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT32_MAX, INT32_MIN, Array
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import (
    BOUND_ROUNDINGS,
    MULTIPLIER_FORMS,
    SCALING_ROUNDINGS,
    activation_bounds,
    clamp_limits,
)
from lowpcl.presets import PRESETS, NoRule, Rule
from lowpcl.presets.weighted import weighted_rule
from lowpcl.tools.diagnose.sentences import distinct
from lowpcl.tools.diagnose.weighted_terms import Terms, Weighted
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.weighted.stages import stage_at

from . import faults
from .evidence import Evidence
from .faults import Faults
from .findings import Candidate, Identification, rules
from .fitting import Scaling, beyond, candidate_of, faulty_candidates, simplest, sound_candidates
from .overreads import overreads

_GROUPS = (2, 4, 8, 16, 32, 64)  # how many channels vector code may take at a time
_SAMPLE = 512  # outputs on which a fault is tried before it is tried on all
_NEAR = 3  # how many faults that fail are scored in full, to show as misses
SURPRISE_OF_A_PAIR = 16  # bits
Keys = Collection[tuple[str, ...]] | None


def is_plain(rule: Rule) -> bool:
    """Whether it is one of `rules`: a stage on exact sums. Other rules have to be run."""
    is_stage = rule.rounding in SCALING_ROUNDINGS and rule.multiplier in MULTIPLIER_FORMS
    is_chip = rule.saturates or rule.clamp or rule.options().keys() & {"accumulator", "overflow"}
    return is_stage and not is_chip


def predict(acc: Array, candidates: Iterable[Candidate]) -> dict[Any, Array]:
    """Each distinct stage's results. Without a stage, they are the accumulators themselves."""
    stages = distinct(c.stage for c in candidates)
    return {stage: acc if stage is None else apply_stage(acc, stage) for stage in stages}


class LayerSearch:
    """Plain rules first. If none fits, rarer roundings, and each known fault under each rule.

    `among` limits the candidates to those with these keys. `scaled` is False when the
    observed values are accumulators. Faults are tried under a chip's `own` rule too.
    """

    def __init__(
        self,
        layer: Weighted,
        activation: Any,
        evidence: Evidence,
        scaled: bool,
        among: Keys = None,
        own: Collection[Candidate] = (),
    ) -> None:
        self.layer = layer = layer.neutral()
        self.evidence, self.scaled, self.among = evidence, scaled, among
        self.activation, self.own = activation, own
        self._sums: dict[Faults, Array] = {}
        self.exact = self.evidence.acc = layer.accumulators().reshape(self.evidence.observed.shape)
        self.plain = [Candidate("", "")]
        self.presets: dict[tuple[Any, ...], tuple[str, ...]] = {}
        if scaled:
            self.plain = [*own, *self._rules(activation)]
        self.predicted = predict(self.exact, self.plain)

    def _rules(self, activation: str | None) -> Iterator[Candidate]:
        layer, channels = self.layer, self.layer.shape[-1]
        limits = {t: tuple(activation_bounds(activation, layer.to, t)) for t in BOUND_ROUNDINGS}
        bounds: dict[tuple[Any, ...], str] = {}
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
            bounds.setdefault(key, rule.bounds)
        for low, high in distinct(limits.values()):
            detail = "" if (low, high) == limits["away"] else f"clamps to {low} and {high}"
            ties = next(ties for ties, pair in limits.items() if pair == (low, high))
            for c in rules(layer.x.params.scale, layer.w.params.scale, layer.to, low, high):
                key = (c.rounding, c.multiplier, low, high)
                rule = Rule(c.rounding, c.multiplier, bounds=bounds.get(key, ties))
                yield c._replace(detail=detail, presets=self.presets.get(key, ()), rule=rule)

    def _wanted(self, candidate: Candidate) -> bool:
        return self.among is None or candidate.key in self.among

    def _leftovers(self, presets_only: bool) -> Iterator[Candidate]:
        """One rule on whole groups of channels, and another on the rest."""
        if self.among is not None and not any("leftover_channels" in key for key in self.among):
            return
        channels = self.layer.shape[-1]
        wrong = {stage: self.evidence.differs(y).sum(0) for stage, y in self.predicted.items()}
        counted = [(c, self.predicted[c.stage], wrong[c.stage]) for c in self.plain]
        for grouped in {channels - channels % group for group in _GROUPS} - {0, channels}:
            sizes = [group for group in _GROUPS if channels - channels % group == grouped]
            for (main, y, errors), (rest, other, others) in product(counted, repeat=2):
                if main is rest or (main.multiplier, main.detail) != (rest.multiplier, rest.detail):
                    continue
                assert main.stage and main.rule
                key = (*main.key[:2], main.stage.min, main.stage.max, rest.rounding, grouped)
                candidate = main._replace(
                    fault="leftover_channels",
                    detail=f"{rest.rounding} after groups of {checks.either(sizes)}",
                    leftover=rest.rounding,
                    presets=self.presets.get(key, ()),
                    rule=replace(main.rule, group=sizes[0], leftover=rest.rounding),
                )
                fits = not (presets_only or errors[:grouped].any() or others[grouped:].any())
                if (fits or candidate.presets) and self._wanted(candidate):
                    joined = np.hstack([y[:, :grouped], other[:, grouped:]])
                    yield self.evidence.score(candidate, joined)

    @cached_property
    def nearest(self) -> Array:
        """The results of the plain rule that misses the fewest values."""
        return min(self.predicted.values(), key=lambda y: self.evidence.differs(y).sum())

    @cached_property
    def _terms(self) -> Terms:
        return Terms.of(self.layer)

    @cached_property
    def _known(self) -> list[faults.Fault]:
        return faults.known_faults(self.layer, self.exact, self.scaled)

    def _on_a_sample(self, tried: Iterable[Faults]) -> Iterator[tuple[float, Faults, Candidate]]:
        """The errors that each candidate leaves, as a share of those of the nearest plain rule.

        The sample is rich in the outputs that no plain rule gives, so most faults fail on it.
        """
        size = min(_SAMPLE, 2**21 // max(len(self._terms.w), 1))
        at = rows, channels = self.evidence.picks(self.nearest, size)
        few, observed = self._terms.at(rows, channels), self.evidence.observed[at]
        usual = int(np.count_nonzero(self.nearest[at] != observed)) or 1
        plain = [c._replace(stage=c.stage and stage_at(c.stage, channels)) for c in self.plain]
        sums: dict[Faults, Array] = {}
        for fault in tried:
            if fault.in_the_sums not in sums:
                sums[fault.in_the_sums] = fault.accumulators(few, self.exact[at][None])
            acc = sums[fault.in_the_sums]
            is_one_scale = any(each.channel is not None for each in fault.each)
            for whole, part in zip(self.plain, plain, strict=True):
                c = fault.applied(whole if is_one_scale else part)
                if c is None or not self._wanted(c):
                    continue
                errors = np.abs(fault.results(acc, c.stage).astype(np.int64) - observed)
                yield int(np.count_nonzero(errors)) / usual, fault, whole
                if np.count_nonzero(errors > 2) > usual / 2 and whole not in self.own:
                    break  # no other rounding would mend that

    def _results(self, fault: Faults, plain: Candidate) -> tuple[Candidate, Array]:
        c = fault.applied(plain)
        assert c
        if fault.in_the_sums not in self._sums:
            self._sums[fault.in_the_sums] = fault.accumulators(self._terms, self.exact)
        return c, fault.results(self._sums[fault.in_the_sums], c.stage)

    def single_faults(self) -> Iterator[Candidate]:
        """Those that fit, and a few that come near."""
        trials = sorted(self._on_a_sample(faults.alone(self._known)), key=lambda trial: trial[0])
        for rank, (share, fault, plain) in enumerate(trials):
            if share and (rank >= _NEAR or share > 0.5):
                break
            yield self.evidence.score(*self._results(fault, plain))

    def _pairs(self) -> Iterator[Candidate]:
        """Each fault of a pair must account for more than one stray value."""
        if self.evidence.surprise(self.nearest) < SURPRISE_OF_A_PAIR:
            return
        for share, pair, plain in self._on_a_sample(faults.in_pairs(self._known)):
            if share:
                continue
            c, y = self._results(pair, plain)
            halves = (self._results(Faults((fault,)), plain)[1] for fault in pair.each)
            if self.evidence.differs(y).any():
                continue
            if all(self.evidence.differs(half).sum() > 1 for half in halves):
                yield c

    @property
    def scaling(self) -> Scaling:
        layer = self.layer
        acc = self.exact if layer.real_bias is None else self.exact - layer.bias
        scales = layer.x.params.scale, layer.w.params.scale
        limits = clamp_limits(self.activation, layer.to)
        return Scaling(
            acc, self.evidence, scales, layer.to, limits, layer.real_bias, layer.operator
        )

    def run(self, advice: str = "") -> Identification:
        scored = []
        if self.scaled and np.any((self.exact < INT32_MIN) | (self.exact > INT32_MAX)):
            advice = "An accumulator does not fit int32, so no plain rule applies."
            return self.evidence.conclude(self.single_faults(), advice)
        for c in filter(self._wanted, self.plain):
            named = c
            if c.rule and c in self.own:  # its rounding alone would not give these values
                named = candidate_of(c.rule, c.stage)._replace(presets=c.presets)
            scored.append(self.evidence.score(named, self.predicted[c.stage]))
        solved = any(not c.wrong for c in scored)
        scored += self._leftovers(presets_only=solved)
        if all(c.wrong for c in scored):
            scored += self.single_faults()
            if self.scaled and self.among is None:
                scored += sound_candidates([self.scaling])
        return self.evidence.conclude(scored, advice)

    def rarer_causes(self, memory: Iterable[Array] = ()) -> list[Candidate]:
        """For when `run` finds nothing. `memory` has tensors that may lie after the input."""
        if not self.scaled:
            return list(self._pairs())
        chips = faulty_candidates(self.scaling)
        for own in (c.rule for c in self.own if c.rule):
            chips = simplest([beyond(c, own) for c in chips])
        if found := chips or list(self._pairs()):
            return found
        results = {c: self.predicted[c.stage] for c in self.plain}
        return list(overreads(self.layer, self._terms, self.evidence, results, memory))
