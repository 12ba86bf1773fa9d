"""Fitting a whole Rule to observed bytes: its rounding, multiplier, accumulator and clamp.

There are too many rules to try each. But all roundings stay within a step or so of the exact
result, so the multiplier and the accumulator are found first, in real numbers.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core.checks import LIMITS, Array
from lowpcl.core.rounding import apply_stage, held_to
from lowpcl.core.scaling import MULTIPLIER_FORMS, MULTIPLIER_WIDTHS, REAL_ROUNDINGS
from lowpcl.core.stages import RECIPES, FixedPoint, FloatBias, Stage, bounds
from lowpcl.core.ties import WAYS
from lowpcl.core.values import QParams
from lowpcl.presets import Rule
from lowpcl.presets.weighted import weighted_multiplier, weighted_stage
from lowpcl.tools.diagnose.weighted_terms import bits_for
from lowpcl.tools.networks.operators.weighted.stages import integer_bias

from .evidence import Evidence
from .faults import CUTS, OVERFLOW_FAULTS, SATURATING_PAIRS, truncation
from .findings import Candidate

_USUAL = Rule("float64")
_SAMPLE = 1024
_NEAR = 1.5  # steps
_SURPRISE = 12  # bits, which a rule with a fault must explain
_FLOAT_BIAS = tuple(name for name, r in RECIPES.items() if r.kind is FloatBias and r.last_way)
_WIDTHS = tuple(MULTIPLIER_WIDTHS)[-2::-1]  # 32 bits is the usual form
_MULTIPLIERS = (*MULTIPLIER_FORMS, *_WIDTHS)
# A short multiplier is an integer. A float bias's roundings take the scales one by one.
_IN_INTEGERS = (*(r for r in REAL_ROUNDINGS if RECIPES[r].kind is FixedPoint), "float32")
_ROUNDINGS = dict.fromkeys(MULTIPLIER_FORMS, REAL_ROUNDINGS)
_ROUNDINGS["float32"] += _FLOAT_BIAS


class Scaling(NamedTuple):
    """Accumulators as [rows, channels], and what they became. A `real_bias` is not in them."""

    acc: Array
    evidence: Evidence
    scales: tuple[Any, Any]
    to: QParams
    limits: tuple[int, int]  # those of the type, or of a fused activation
    real_bias: Array | None = None
    operator: str = "fully_connected"

    def ends(self, rule: Rule) -> tuple[int, int]:
        low, high = np.clip(rule.clamp or self.limits, *self.limits).tolist()
        return low, high

    def stage(self, rule: Rule) -> Stage:
        bias = 0 if self.real_bias is None else self.real_bias
        stage = weighted_stage(self.operator, rule, self.scales, self.to, None, bias)
        low, high = self.ends(rule)
        return stage if (low, high) == bounds(stage) else replace(stage, min=low, max=high)

    def sums(self, rule: Rule) -> Array:
        bias = None if self.real_bias is None else integer_bias(rule, self.scales, self.real_bias)
        return self.acc.astype(np.int64) + (0 if bias is None else bias)

    def results(self, rule: Rule) -> Array:
        return apply_stage(self.sums(rule), self.stage(rule))

    def misses(self, rule: Rule) -> int:
        return int(self.evidence.differs(self.results(rule)).sum())

    def sample(self) -> "Scaling":
        """All values of a small layer, or some of a large one as the channels of one row."""
        if self.acc.size <= _SAMPLE:
            return self
        at = _, channels = self.evidence.picks(self.results(_USUAL), _SAMPLE)
        a_scale, b_scale = self.scales
        return self._replace(
            acc=self.acc[at][None],
            evidence=Evidence(self.evidence.observed[at][None]),
            scales=(a_scale, b_scale[channels] if np.size(b_scale) > 1 else b_scale),
            real_bias=None if self.real_bias is None else self.real_bias[channels],
        )


def _nearly_right(samples: Sequence[Scaling], rules: Sequence[Rule]) -> Iterator[Rule]:
    """Those under which no value is far from the exact one. They share one multiplier."""
    exact = []
    for sample in samples:
        real = weighted_multiplier(*sample.scales, sample.to.scale, rules[0])
        exact.append((sample, sample.sums(_USUAL), real))

    def is_near(rule: Rule, sample: Scaling, sums: Array, real: Array) -> bool:
        steps = held_to(sums, rule.accumulator, rule.overflow) * real
        y = np.clip(steps + sample.to.zero_point, *sample.ends(rule))
        may_wrap = np.abs(steps) >= 2**29  # in a left shift
        is_far = np.abs(y - sample.evidence.observed) > _NEAR
        return not np.any(is_far & sample.evidence.seen & ~may_wrap)

    return (rule for rule in rules if all(is_near(rule, *each) for each in exact))


def _exactly_right(trials: Sequence[Scaling], rules: Iterable[Rule]) -> Iterator[Rule]:
    order = list(trials)
    for rule in rules:
        failed = next((i for i, trial in enumerate(order) if trial.misses(rule)), None)
        if failed is None:
            yield rule
        else:  # what refutes one rule most likely refutes the next
            order.insert(0, order.pop(failed))


def _fitting(trials: Sequence[Scaling], rough: Iterable[Sequence[Rule]]) -> Iterator[Rule]:
    """The rough rules, in lists by multiplier, with each rounding that makes them fit."""
    samples = [trial.sample() for trial in trials]
    large = [trial for trial in trials if trial.acc.size > _SAMPLE]
    tried = (
        replace(rule, rounding=rounding)
        for rules in rough
        for rule in _nearly_right(samples, rules)
        for rounding in _ROUNDINGS.get(rule.multiplier, _IN_INTEGERS)
    )
    return _exactly_right(large, _exactly_right(samples, tried))


def _with_least_clamp(rule: Rule, trials: Sequence[Scaling]) -> Rule | None:
    """Keeps only the ends of the clamp that are needed. One stray value is not enough for that."""
    assert rule.clamp
    (low, high), (lowest, highest) = rule.clamp, LIMITS[trials[0].to.dtype]
    below, above = (
        sum(trial.misses(replace(rule, clamp=wider)) for trial in trials)
        for wider in ((lowest, high), (low, highest))
    )
    if below + above == 1:
        return None
    clamp = low if below else lowest, high if above else highest
    return replace(rule, clamp=clamp if below or above else None)


def candidate_of(rule: Rule, stage: Stage | None = None) -> Candidate:
    """What sets the rule apart from a sound one counts as its faults."""
    found, rounding, remark = [], rule.name, ""
    if rule.saturates:
        found.append(SATURATING_PAIRS)
    if rule.accumulator < 32:
        found.append((OVERFLOW_FAULTS[rule.overflow], f"{rule.accumulator} bits"))
    if bits := MULTIPLIER_WIDTHS.get(rule.multiplier):
        found.append(("short_multiplier", f"the multiplier has {bits} bits"))
    way = RECIPES[rounding].last_way if rounding in RECIPES else ""
    if way and rounding.endswith(way) and way in CUTS:
        found.append(truncation(way))
        rounding = rounding.removesuffix(f"_{way}")
    elif way and rounding.endswith(way):
        remark = WAYS[way]
    elif rounding.endswith("truncated"):  # an average
        found.append(truncation("cut_to_zero"))
    if rule.clamp:
        found.append(("narrow_clamp", f"results stay within {rule.clamp[0]} to {rule.clamp[1]}"))
    fault = " and ".join(name for name, _ in found)
    detail = ", and ".join(detail for _, detail in found)
    return Candidate(rounding, rule.multiplier, stage, fault, detail or remark, rule=rule)


def beyond(c: Candidate, own: Rule) -> Candidate:
    """A fitted candidate, less those of its faults that the chip's `own` rule has by design."""
    assert c.rule
    parts = ("rounding", "multiplier", "accumulator", "clamp")
    shared = {p: getattr(_USUAL, p) for p in parts if getattr(c.rule, p) == getattr(own, p)}
    new = candidate_of(replace(c.rule, **shared))
    return c._replace(fault=new.fault, detail=new.detail)


def simplest(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those with the fewest faults."""
    counts = [len(c.fault.split(" and ")) if c.fault else 0 for c in candidates]
    return [c for c, count in zip(candidates, counts, strict=True) if count == min(counts)]


def sound_candidates(trials: Sequence[Scaling]) -> list[Candidate]:
    """The rules with no fault, rare roundings among them, that give every value of every trial."""
    rules = _fitting(trials, ([replace(_USUAL, multiplier=form)] for form in MULTIPLIER_FORMS))
    found = (candidate_of(rule, trials[0].stage(rule)) for rule in rules)
    return [c for c in found if not c.fault]


def all_candidates(
    trials: Sequence[Scaling], forms: Iterable[str] = _MULTIPLIERS
) -> list[Candidate]:
    """The rules with these multipliers that give every value of every trial, faults or not."""
    observed = np.concatenate([t.evidence.observed[t.evidence.seen] for t in trials])
    sums = np.concatenate([trial.sums(_USUAL).ravel() for trial in trials])
    widths = range(8, min(bits_for(int(sums.min()), int(sums.max())), 32))
    clamped = replace(_USUAL, clamp=(int(observed.min()), int(observed.max())))
    narrow = [replace(clamped, accumulator=n, overflow=o) for n in widths for o in OVERFLOW_FAULTS]
    rough = ([replace(rule, multiplier=form) for rule in (clamped, *narrow)] for form in forms)
    least = filter(None, (_with_least_clamp(rule, trials) for rule in _fitting(trials, rough)))
    return [candidate_of(rule, trials[0].stage(rule)) for rule in least]


def faulty_candidates(trial: Scaling) -> list[Candidate]:
    """The simplest rules that fit, if there is enough evidence to believe so wide a search."""
    if trial.evidence.surprise(trial.results(_USUAL)) < _SURPRISE:
        return []
    found = all_candidates([trial], MULTIPLIER_FORMS) or all_candidates([trial], _WIDTHS)
    return [c for c in simplest(found) if not _leans_on_its_clamp(c, trial)]


def _leans_on_its_clamp(c: Candidate, trial: Scaling) -> bool:
    """A fitted clamp explains any values at the ends, so other faults need their own evidence."""
    if not (c.rule and c.rule.clamp) or c.fault == "narrow_clamp":
        return False
    clamped = trial.results(replace(_USUAL, clamp=c.rule.clamp))
    return trial.evidence.surprise(clamped) < _SURPRISE
