"""Naming the arithmetic that gave some observed bytes."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT32, INT32_MAX, INT32_MIN, LIMITS, Array
from lowpcl.core.scaling import check_per_tensor
from lowpcl.core.values import QParams
from lowpcl.presets import PRESETS, Like, NoRule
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
from lowpcl.tools.networks.inputs import Batch, fitted
from lowpcl.tools.networks.on_reference import compile_plan
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.plans import make_plan

from .evidence import Evidence, check_observed
from .findings import Candidate, Identification, rules
from .fitting import Scaling, faulty_candidates, sound_candidates
from .inquiry import Inquiry
from .search import predict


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
