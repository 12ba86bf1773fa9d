"""Naming the arithmetic that gave some observed bytes."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT32, INT32_MAX, INT32_MIN, LIMITS, Array
from lowpcl.core.operands import check_per_tensor
from lowpcl.core.values import QParams
from lowpcl.presets import PRESETS, Like, NoRule, Rule, Rulebook
from lowpcl.presets.rule import choices
from lowpcl.presets.weighted import WEIGHTED, adds_float_bias, weighted_rule
from lowpcl.tools.diagnose.studied_layer import (
    Subject,
    in_integers,
    layer_of_model,
    layer_of_operands,
    refuse_with_model,
    refuse_without_model,
    starting_point,
)
from lowpcl.tools.networks.graph import OWN, Model
from lowpcl.tools.networks.inputs import Batch, fitted
from lowpcl.tools.networks.on_reference import compile_plan
from lowpcl.tools.networks.plans import make_plan

from . import around_layers
from .evidence import Evidence, check_observed
from .faults import SATURATING_PAIRS
from .findings import Candidate, Identification, Scope, rules
from .fitting import Scaling, candidate_of, faulty_candidates, sound_candidates
from .other_operators import other_roundings, rule_key
from .overreads import UNKNOWN_BYTES
from .search import SURPRISE_OF_A_PAIR, LayerSearch, is_plain, predict

_ADVICE = "Check the operands, their parameters and the order of the values."
_CLOSEST = 2  # of the mistakes around a layer, which are tried together with each fault in it


def check_scales(a_scale: Any, b_scale: Any) -> tuple[Any, Any]:
    a, b = checks.as_reals("a_scale", a_scale), checks.as_reals("b_scale", b_scale)
    for name, scale in (("a_scale", a), ("b_scale", b)):
        checks.require_all(name, scale, scale > 0, "pass a positive float32")
    checks.check_length("a_scale", a, 1, "tensor")
    return a.reshape(()), checks.scalar_or_vector("b_scale", b)


def _users(candidate: Candidate, b_scale: Any, to: QParams) -> Iterator[str]:
    """The presets that use a rule, with the operators if they do so only for some."""
    for name in PRESETS:
        where = []
        for operator in WEIGHTED:
            with contextlib.suppress(NoRule):
                rule = weighted_rule(Rulebook(name), operator, b_scale, to)
                if (rule.rounding, rule.multiplier) == candidate.key[:2]:
                    where.append(operator)
        if where:
            yield name if len(where) == len(WEIGHTED) else f"{name} ({', '.join(where)})"


def identify(
    acc: Any,
    observed: Any,
    *,
    a_scale: Any,
    b_scale: Any,
    to: QParams,
    min: int | None = None,
    max: int | None = None,
) -> Identification:
    """Which rounding rules turn these accumulators, bias included, into the observed bytes?

    b_scale may be one per column. `.matches` lists the stages that fit every byte. If no usual rule
    fits, the multiplier, accumulator and clamp are fitted too. `.preset` runs as the best fit does.

    >>> found = identify([5, 10, -10, -6], [1, 3, -2, -1], a_scale=0.5, b_scale=0.5, to=QParams(1))
    >>> found.verdict
    'Rounding single fits all 4 values.'
    >>> found.matches[0].multiplier, found.matches[0].shift
    (1073741824, 1)
    """
    acc, to = checks.as_integers("acc", acc, INT32_MIN, INT32_MAX), check_per_tensor("to", to)
    a_scale, b_scale = check_scales(a_scale, b_scale)
    checks.check_length("b_scale", b_scale, acc.shape[-1] if acc.ndim else 1, "columns")
    evidence, candidates = Evidence(check_observed(observed, acc.shape, to.dtype), acc), []
    for candidate in rules(a_scale, b_scale, to, min, max):
        candidates.append(candidate._replace(presets=tuple(_users(candidate, b_scale, to))))
    predicted = predict(acc, candidates)
    scored = [evidence.score(c, predicted[c.stage]) for c in candidates]
    if all(c.wrong for c in scored):
        low, high = LIMITS[to.dtype]
        limits = low if min is None else min, high if max is None else max
        sums = acc.reshape(evidence.observed.shape)
        trial = Scaling(sums, evidence, (a_scale, b_scale), to, limits)
        for c in sound_candidates([trial]) or faulty_candidates(trial):
            scored.append(c if c.fault else c._replace(presets=tuple(_users(c, b_scale, to))))
    advice = "Check the scales and bounds, or give the whole layer, so that known faults are tried."
    return evidence.conclude(scored, advice)


def _by_presets(subject: Subject, searched: bool = False) -> Iterator[tuple[Candidate, Array]]:
    """Each rule that presets have for the subject, and its result; less those `searched`."""
    users: dict[tuple[Rule, ...], list[Subject]] = {}
    for other in subject.under_each_preset():
        users.setdefault(other.rules(), []).append(other)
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
        c = candidate_of(replace(rule, multiplier="float64"))._replace(multiplier="")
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
        if name not in PRESETS and not (is_plain(rule) or rule.leftover or adds_float_bias(rule)):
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
        key, own = rule_key(self.subject), self.subject.plan.preset
        has_weights = search is not None or (key != "" and choices()[key].weights)
        found = replace(found, scope=Scope(None if has_weights else (key,), in_integers(own)))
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


def _blame_earlier_layers(model: Model, start: Batch, subject: Subject, observed: Array) -> str:
    """Advice for when no candidate fits a layer whose input was computed, and not observed."""
    whole = make_plan(model, start.values, subject.plan.wanted, subject.plan.preset, start.size)
    given, fitting = list(start.values.values()), []
    for plan, _ in Subject(whole, start.values).under_each_preset():
        with contextlib.suppress(OverflowError):
            if np.array_equal(compile_plan(plan, None)(given)[0], observed):
                fitting.append(plan.preset.name)
    if fitting:
        return f"But all fit if the earlier layers too run like {checks.either(fitting)}."
    return "An earlier layer may differ: give this layer's observed input, or go back one."


def identify_layer(
    source: Any,
    operand: Any,
    /,
    observed: Any,
    *,
    layer: int = -1,
    like: Like = OWN,
    given: Mapping[int, Any] | None = None,
    operator: str | None = None,
    bias: Any = None,
    to: QParams | None = None,
    **options: Any,
) -> Identification:
    """As identify, for a whole layer. If no plain rule fits, known faults are tried too.

    identify_layer(model, x, observed, layer=3) runs the earlier layers `like` a runtime. x may
    instead be {tensor index: values}, holding the layer's own input. `given` is as in trace.

    identify_layer(x, w, observed, operator="conv2d", bias=..., to=..., padding=...) takes the
    arguments of that function, or of "matmul". Without `to`, `observed` holds accumulators.

    >>> import numpy as np
    >>> x, w = np.uint8([211, 171, 100]), np.int8([[71], [107], [-50]])
    >>> identify_layer(x, w, [27767], operator="matmul").faults
    ('saturating_pairs', 'saturating_accumulator')
    """
    if not isinstance(source, Model):
        refuse_without_model(given)
        subject = layer_of_operands(source, operand, operator, bias, to, like, options)
        observed = check_observed(observed, subject.y.shape, subject.y.dtype if to else INT32)
        return Inquiry(subject, observed.ravel(), to is not None).run()
    refuse_with_model(operator=operator, bias=bias, to=to, **options)
    source = fitted(source, operand)
    start = starting_point(source, operand, given)
    subject, chosen = layer_of_model(source, start, layer, like), source.layers[layer]
    if subject.y.dtype == checks.FLOAT32:
        raise ValueError(f"layer {layer}, {chosen.opcode}, gives float32; choose an earlier layer")
    observed = check_observed(observed, subject.y.shape, subject.y.dtype)
    found = Inquiry(subject, observed.ravel()).run()
    if found.fits or set(subject.plan.given) <= start.values.keys():
        return found
    return replace(found, advice=_blame_earlier_layers(source, start, subject, observed))
