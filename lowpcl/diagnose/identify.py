"""Naming the arithmetic that gave some observed bytes."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..core import checks
from ..core.checks import INT32_MAX, INT32_MIN, Array
from ..core.operands import check_per_tensor
from ..core.presets import PRESETS, Like, Rule, Rulebook
from ..core.tensors import plain
from ..core.values import QParams
from ..models.graph import Model
from ..models.on_reference import compile_plan
from ..models.plans import Plan, make_plan
from ..operators.weighted import WEIGHTED, weighted_rule
from .findings import Candidate, Identification, rules
from .search import Evidence, LayerSearch, predict
from .subjects import Subject, layer_of_model, layer_of_operands, refuse_with_model, starting_point


def check_scales(a_scale: Any, b_scale: Any) -> tuple[Any, Any]:
    a, b = checks.as_reals("a_scale", a_scale), checks.as_reals("b_scale", b_scale)
    for name, scale in (("a_scale", a), ("b_scale", b)):
        checks.require_all(name, scale, scale > 0, "pass a positive float32")
    checks.check_length("a_scale", a, 1, "tensor")
    return a.reshape(()), checks.scalar_or_vector("b_scale", b)


def _users(candidate: Candidate, b_scale: Any, to: QParams) -> Iterator[str]:
    """The presets that use a rule, with the operators if they do so only for some."""
    for name in PRESETS:
        used = {o: weighted_rule(Rulebook(name), o, b_scale, to) for o in WEIGHTED}
        where = [o for o, r in used.items() if (r.rounding, r.multiplier) == candidate.key[:2]]
        if where:
            yield name if len(where) == len(used) else f"{name} ({', '.join(where)})"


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
    evidence, candidates = Evidence(observed, acc.shape, to.dtype, acc), []
    for candidate in rules(a_scale, b_scale, to, min, max):
        candidates.append(candidate._replace(presets=tuple(_users(candidate, b_scale, to))))
    predicted = predict(acc, candidates)
    return evidence.conclude(
        (evidence.score(c, predicted[c.stage]) for c in candidates),
        "Check the scales and bounds, or give the whole layer, so that known faults are tried.",
    )


def _each_preset(plan: Plan, values: Mapping[int, Array]) -> Iterator[tuple[Plan, Array]]:
    """The plan under each preset that is exact for it, and the first tensor that it wants."""
    for preset in PRESETS.values():
        other = replace(plan, preset=preset)
        with contextlib.suppress(ValueError, OverflowError):  # such as having no rule
            if not any(planned.book.caveats for planned in other.steps):
                yield other, compile_plan(other, None)([values[i] for i in plan.given])[0]


def _blame_earlier_layers(model: Model, x: Any, subject: Subject, observed: Any) -> str:
    """Advice for when no candidate fits a layer whose input was computed, and not observed."""
    start, seen = starting_point(model, x), np.ravel(plain(observed))
    whole = make_plan(model, start.values, subject.plan.wanted, subject.plan.preset, start.size)
    results = _each_preset(whole, start.values)
    if fitting := [plan.preset.name for plan, y in results if np.array_equal(y.ravel(), seen)]:
        return f"But all fit if the earlier layers too run like {checks.either(fitting)}."
    return "An earlier layer may differ: give this layer's observed input, or go back one."


def _identify_unweighted(subject: Subject, observed: Any, advice: str) -> Identification:
    """Each preset's rule is a candidate."""
    y = subject.plan.tensors[subject.plan.wanted[0]]
    evidence, scored = Evidence(observed, y.shape, y.dtype), dict[Rule, Candidate]()
    for plan, result in _each_preset(subject.plan, subject.values):
        rule = [Rule("exact"), *plan.steps[0].book.taken][-1]
        detail = f"{rule.leftover} after groups of {rule.group}" if rule.leftover else ""
        new = Candidate(rule.rounding, "", detail=detail, leftover=rule.leftover or "")
        candidate = scored.get(rule) or evidence.score(new, result)
        scored[rule] = candidate._replace(presets=(*candidate.presets, plan.preset.name))
    return evidence.conclude(scored.values(), advice)


def identify_layer(
    source: Any,
    operand: Any,
    /,
    observed: Any,
    *,
    layer: int = -1,
    like: Like = "tflite-micro",
    operator: str | None = None,
    bias: Any = None,
    to: QParams | None = None,
    **options: Any,
) -> Identification:
    """As identify, for a whole layer. If no plain rule fits, known faults are tried too.

    identify_layer(model, x, observed, layer=3) runs the earlier layers `like` a runtime. x may
    instead be {tensor index: values}, holding the layer's own input.

    identify_layer(x, w, observed, operator="conv2d", bias=..., to=..., padding=...) takes the
    arguments of that function, or of "matmul". Without `to`, `observed` holds accumulators.

    >>> import numpy as np
    >>> x, w = np.uint8([211, 171, 100]), np.int8([[71], [107], [-50]])
    >>> identify_layer(x, w, [27767], operator="matmul").faults
    ('saturating_pairs', 'saturating_accumulator')
    """
    advice = "Check the operands, their parameters and the order of the values."
    if not isinstance(source, Model):
        plan = layer_of_operands(source, operand, operator, bias, to, like, options)
        return LayerSearch(plan, options.get("activation"), observed, to is not None).run(advice)
    refuse_with_model(operator=operator, bias=bias, to=to, **options)
    subject, chosen = layer_of_model(source, operand, layer, like), source.layers[layer]
    if source.tensors[chosen.output].dtype == checks.FLOAT32:
        raise ValueError(f"layer {layer}, {chosen.opcode}, gives float32; choose an earlier layer")
    if chosen.operator in WEIGHTED and (weighted := subject.weighted()):
        found = LayerSearch(weighted, chosen.options.get("activation"), observed, True).run(advice)
    else:
        found = _identify_unweighted(subject, observed, advice)
    if found.fits or isinstance(operand, Mapping) or chosen is source.layers[0]:
        return found
    return replace(found, advice=_blame_earlier_layers(source, operand, subject, observed))
