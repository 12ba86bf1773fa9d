"""Naming the arithmetic that gave some observed bytes."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..core import checks
from ..core.checks import INT32_MAX, INT32_MIN
from ..core.layers import Like
from ..core.operands import check_per_tensor
from ..core.presets import PRESETS, WEIGHTED, Preset, Rule, weighted_rule
from ..core.values import QParams
from ..models.graph import Layer, Model
from ..models.on_reference import plan_layer, run_layer
from .findings import Candidate, Identification, rules
from .search import Evidence, LayerSearch, predict
from .subjects import layer_of_model, layer_of_operands, refuse_with_model


def check_scales(a_scale: Any, b_scale: Any) -> tuple[Any, Any]:
    a, b = checks.as_reals("a_scale", a_scale), checks.as_reals("b_scale", b_scale)
    for name, scale in (("a_scale", a), ("b_scale", b)):
        checks.require_all(name, scale, scale > 0, "pass a positive float32")
    checks.check_length("a_scale", a, 1, "tensor")
    return a.reshape(()), checks.scalar_or_vector("b_scale", b)


def _users(candidate: Candidate, b_scale: Any, to: QParams) -> Iterator[str]:
    """The presets that use a rule, with the operators if they do so only for some."""
    for name in PRESETS:
        used = {operator: weighted_rule(name, operator, b_scale, to) for operator in WEIGHTED}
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


def _each_preset(compute: Callable[[str], Any]) -> Iterator[tuple[str, Any]]:
    """What `compute` gives under each preset that is exact for it."""
    for name in PRESETS:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)
                result = compute(name)
        except (ValueError, OverflowError, UserWarning):  # it has no rule, or no exact one
            continue
        yield name, result.values


def _blame_earlier_layers(model: Model, x: Any, number: int, observed: Any) -> str:
    """Advice for when no candidate fits a layer whose input was computed, and not observed."""
    seen = np.ravel(getattr(observed, "values", observed))
    results = _each_preset(lambda p: run_layer(model, *layer_of_model(model, x, number, p), p))
    if fitting := [name for name, y in results if np.array_equal(y.ravel(), seen)]:
        return f"But all fit if the earlier layers too run like {checks.either(fitting)}."
    return "An earlier layer may differ: give this layer's observed input, or go back one."


def _identify_unweighted(
    model: Model, layer: Layer, values: Any, observed: Any, advice: str
) -> Identification:
    """Each preset's rule is a candidate. Only running the layer shows which rule that is."""
    taken = [Rule("exact")]

    class Watched(Preset):
        def rule(self, operator: str, *cases: str, declined: bool = False) -> Rule:
            taken.append(PRESETS[self.name].rule(operator, *cases, declined=declined))
            return taken[-1]

    usual = run_layer(model, layer, values, "tflite-micro")
    evidence, scored = Evidence(observed, usual.shape, usual.dtype), dict[Rule, Candidate]()
    for name, result in _each_preset(lambda p: run_layer(model, layer, values, Watched(p, {}))):
        rule = taken[-1]
        detail = f"{rule.leftover} after groups of {rule.group}" if rule.leftover else ""
        new = Candidate(rule.rounding, "", detail=detail, leftover=rule.leftover or "")
        candidate = scored.get(rule) or evidence.score(new, result)
        scored[rule] = candidate._replace(presets=(*candidate.presets, name))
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
    chosen, values = layer_of_model(source, operand, layer, like)
    if source.tensors[chosen.output].params is None:
        raise ValueError(f"layer {layer}, {chosen.opcode}, gives float32; choose an earlier layer")
    if chosen.operator in WEIGHTED:
        plan = plan_layer(source, chosen, values, like)
        found = LayerSearch(plan, chosen.options["activation"], observed, True).run(advice)
    else:
        found = _identify_unweighted(source, chosen, values, observed, advice)
    if found.fits or isinstance(operand, Mapping) or chosen is source.layers[0]:
        return found
    return replace(found, advice=_blame_earlier_layers(source, operand, layer, observed))
