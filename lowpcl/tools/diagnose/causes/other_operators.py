"""Roundings that no preset has, on any operator that rounds."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.scaling import REAL_ROUNDINGS, clamp_limits
from lowpcl.core.ties import WAYS, to_whole
from lowpcl.presets import Preset
from lowpcl.presets.rule import choices
from lowpcl.tools.diagnose.real_values import real_results
from lowpcl.tools.diagnose.studied_layer import Subject

from .evidence import Evidence
from .faults import CUTS, truncation
from .findings import Candidate
from .fitting import candidate_of

_BLUR = 2**-7  # of a step. So near a boundary, the steps before the last one decide the side
_SURPRISE = 7  # bits


def rule_key(subject: Subject) -> str:
    """The operator whose rule the layer took last, which is the one that rounds. Or nothing."""
    for taken in subject.rules()[-1:]:
        for preset in subject.plan.preset.lineage:
            for key, rule in preset.rules.items():
                if rule is taken:
                    return key.partition("/")[0]
    return ""


def _under_other_rules(subject: Subject) -> Iterator[tuple[Candidate, Array]]:
    """Every rounding that a rule for this operator may name."""
    if not (key := rule_key(subject)):
        return
    allowed, usual = choices()[key], replace(subject.rules()[-1], leftover=None, group=1, defect="")
    for rounding in (*allowed.roundings, *(REAL_ROUNDINGS if allowed.scales else ())):
        rule = replace(usual, rounding=rounding)
        other = subject.under(Preset("tried", {key: rule}, fallback=subject.plan.preset))
        with contextlib.suppress(ValueError, OverflowError):
            yield candidate_of(rule), other.result()


def _rounded_once(subject: Subject, evidence: Evidence) -> Iterator[Candidate]:
    """The exact result, rounded in each way, before or after it gets the zero point."""
    if (real := real_results(subject)) is None:
        return
    to = subject.y.per_tensor
    limits = clamp_limits(subject.planned.layer.options.get("activation"), to)
    steps = real.astype(np.float64).reshape(evidence.observed.shape) / to.scale
    for way in WAYS:
        blur = _BLUR if way in CUTS else 0
        for early in {0, to.zero_point}:
            # float32 leaves an exact tie, or a whole number, a little off.
            exact = np.round(steps + early, 4)
            low, high = (
                np.clip(to_whole(exact + shift, way) + to.zero_point - early, *limits)
                for shift in (-blur, blur)
            )
            if not evidence.differs(np.clip(evidence.observed, low, high)).any():
                fault, detail = truncation(way) if way in CUTS else ("", WAYS[way])
                yield Candidate(f"exact_{way}", "", fault=fault, detail=detail)
                break


def other_roundings(subject: Subject, evidence: Evidence) -> list[Candidate]:
    """Those that fit. Only errors of a step or two can come from a rounding."""
    if subject.y.params is None:
        return []
    usual = subject.result()
    errors = usual.reshape(evidence.observed.shape).astype(np.int64) - evidence.observed
    if np.abs(errors[evidence.seen]).max(initial=0) > 2 or evidence.surprise(usual) < _SURPRISE:
        return []
    ruled = [c for c, y in _under_other_rules(subject) if not evidence.differs(y).any()]
    found = ruled or list(_rounded_once(subject, evidence))
    return [c for c in found if c.fault] or found  # "double_floor" truncates if nothing is shifted
