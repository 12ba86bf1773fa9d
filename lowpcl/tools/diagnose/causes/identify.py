"""Naming the arithmetic that gave some observed bytes."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT32, INT32_MAX, INT32_MIN, Array
from lowpcl.core.operands import check_per_tensor
from lowpcl.core.values import QParams
from lowpcl.presets import PRESETS, Like, NoRule, Rule, Rulebook
from lowpcl.presets.weighted import WEIGHTED, weighted_rule
from lowpcl.tools.diagnose.studied_layer import (
    Subject,
    layer_of_model,
    layer_of_operands,
    refuse_with_model,
    refuse_without_model,
    starting_point,
)
from lowpcl.tools.networks.graph import OWN, Model
from lowpcl.tools.networks.inputs import Batch
from lowpcl.tools.networks.on_reference import compile_plan
from lowpcl.tools.networks.plans import make_plan

from . import around_layers, faults
from .findings import Candidate, Identification, rules
from .search import Evidence, LayerSearch, check_observed, is_plain, predict

_ADVICE = "Check the operands, their parameters and the order of the values."
_SATURATING = "pairs of products add up in int16"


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
                where += [operator] * ((rule.rounding, rule.multiplier) == candidate.key[:2])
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

    b_scale may be one per column. `.matches` lists the stages that fit every byte.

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
        for other in faults.other_roundings():
            for c in (c for c in candidates if c.rounding in other.roundings):
                fits = not evidence.differs(other.finish(acc, c.stage)).any()
                scored += [faults.applied(other, c)] * fits
    advice = "Check the scales and bounds, or give the whole layer, so that known faults are tried."
    return evidence.conclude(scored, advice)


def _by_presets(subject: Subject, searched: bool = False) -> Iterator[tuple[Candidate, Array]]:
    """Each rule that presets have for the subject, and its result; less those `searched`."""
    users: dict[tuple[Rule, ...], list[Subject]] = {}
    for other in subject.under_each_preset():
        users.setdefault(other.rules(), []).append(other)
    for taken, group in users.items():
        rule, names = (Rule("exact"), *taken)[-1], tuple(s.plan.preset.name for s in group)
        if searched and is_plain(rule) and not rule.leftover:
            continue
        detail = f"{rule.leftover} after groups of {rule.group}" if rule.leftover else ""
        detail += _SATURATING * rule.saturates
        c = Candidate(rule.rounding, "", detail=detail, leftover=rule.leftover or "", presets=names)
        with contextlib.suppress(ValueError, OverflowError):
            yield c, group[0].result()


class Inquiry:
    """All that could have made a subject's first result. `observed` is flat, and may stop short.

    `scaled` is False when the observed values are accumulators.
    """

    def __init__(self, subject: Subject, observed: Array, scaled: bool = True) -> None:
        self.subject, self.observed, self.scaled = subject, observed, scaled
        shape = subject.y.shape
        self.seen = np.arange(subject.y.size).reshape(shape) < observed.size
        self.whole = np.resize(observed, shape)

    def _search(self, subject: Subject) -> LayerSearch | None:
        if not (weighted := subject.weighted()):
            return None
        layer = subject.planned.layer
        whole, seen = (layer.to_step(layer.output, x) for x in (self.whole, self.seen))
        evidence = Evidence(whole, seen=seen)
        return LayerSearch(weighted, layer.options.get("activation"), evidence, self.scaled)

    def _predictions(self, subject: Subject) -> Iterator[tuple[Candidate, Array]]:
        """The result under every sound rule."""
        if search := self._search(subject):
            layer = subject.planned.layer
            for c in search.plain:
                y = search.predicted[c.stage].reshape(search.layer.shape).astype(self.whole.dtype)
                yield c, layer.to_file(layer.output, y)
        if self.scaled:
            yield from _by_presets(subject, searched=search is not None)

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

    def _mistakes(self, suspects: Iterable[Subject]) -> Iterator[Candidate]:
        usual = self._distance(self.subject)
        for suspect in suspects:
            for name, detail, mistaken in around_layers.mistakes(suspect):
                if self._distance(mistaken) <= usual / 2:  # only then is every rule worth a try
                    for c, y in self._predictions(mistaken):
                        if self._fits(y):
                            yield c._replace(fault=name, detail=detail, presets=())

    def _spoiled(self, explained: bool) -> Iterator[Candidate]:
        """The layer was right, but not its dump. Damage counts only if nothing else explains it."""
        results: dict[bytes, tuple[Array, list[Candidate]]] = {}
        for c, y in self._predictions(self.subject):
            results.setdefault(y.tobytes(), (y, []))[1].append(c)
        found = [
            (name, f"the result {detail}", group)
            for y, group in results.values()
            for name, detail, values in around_layers.misreadings(y)
            if self._fits(values)
        ]
        if not found and not explained:
            others = [x for i, x in self.subject.values.items() if i != self.subject.plan.wanted[0]]
            for y, group in results.values():
                found += [
                    (*cause, group) for cause in around_layers.damage(self.observed, y, others)
                ]
        for name, detail, group in found:
            yield from (c._replace(fault=name, detail=detail, presets=()) for c in group)

    def _with_other_presets(self, found: Identification) -> Identification:
        """PyTorch's engines, and saturating sums. Where a candidate is the same, they join it."""
        fits = list(found.fits)
        for c, y in _by_presets(self.subject, searched=True):
            if c.leftover or not self._fits(y):
                continue
            faults_allowed = ("", "saturating_pairs")[: 1 + (c.detail == _SATURATING)]
            twins = [f for f in fits if f.key[:2] == ("float32", "float32")]
            twins = [f for f in twins if f.fault in faults_allowed]
            fits = [f._replace(presets=f.presets + c.presets) if f in twins else f for f in fits]
            fits += [c] * (not twins)
        if any(not f.fault for f in fits):
            fits = [f for f in fits if f.presets or not f.fault]
        return replace(found, fits=tuple(sorted(fits, key=lambda f: not f.presets)))

    def run(self, earlier: Iterable[Subject] = ()) -> Identification:
        """`earlier` are plans that start further back, whose first layers are suspects too."""
        if search := self._search(self.subject):
            found = search.run(_ADVICE)
            found = self._with_other_presets(found) if self.scaled else found
        else:
            evidence = Evidence(self.whole, seen=self.seen)
            scored = (evidence.score(c, y) for c, y in _by_presets(self.subject))
            found = evidence.conclude(scored, _ADVICE)
        if any(c.presets or not c.fault for c in found.fits):
            return found
        fits = (*found.fits, *self._mistakes([self.subject, *earlier]))
        return replace(found, fits=(*fits, *self._spoiled(explained=bool(fits))))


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
    start = starting_point(source, operand, given)
    subject, chosen = layer_of_model(source, start, layer, like), source.layers[layer]
    if subject.y.dtype == checks.FLOAT32:
        raise ValueError(f"layer {layer}, {chosen.opcode}, gives float32; choose an earlier layer")
    observed = check_observed(observed, subject.y.shape, subject.y.dtype)
    found = Inquiry(subject, observed.ravel()).run()
    if found.fits or set(subject.plan.given) <= start.values.keys():
        return found
    return replace(found, advice=_blame_earlier_layers(source, start, subject, observed))
