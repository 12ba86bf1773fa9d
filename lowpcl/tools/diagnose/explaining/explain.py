"""One output element, worked out step by step."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.block_arrays import BlockQArray
from lowpcl.core.checks import FLOAT32, INT8, Shape, on_host
from lowpcl.core.products import check_matmul
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import SCALING_ROUNDINGS, make_stage
from lowpcl.core.stages import ROUNDINGS, FixedPoint, FloatScale, IntegerScale, Stage, bounds
from lowpcl.core.values import QParams, as_operand, broadcastable
from lowpcl.presets import Like
from lowpcl.presets.block_rules import BlockProduct, check_block_product
from lowpcl.presets.weighted import WEIGHTED, output_stage
from lowpcl.tools.diagnose.causes.findings import rules
from lowpcl.tools.diagnose.sentences import listed
from lowpcl.tools.diagnose.studied_layer import (
    Subject,
    check_layer,
    layer_of_operands,
    operands_of,
    refuse_with_model,
    refuse_without_model,
    starting_point,
)
from lowpcl.tools.diagnose.weighted_terms import Terms, Weighted, unclamped
from lowpcl.tools.networks.graph import OWN, Model
from lowpcl.tools.networks.inputs import Batch, fitted
from lowpcl.tools.networks.operators.weighted.stages import stage_at
from lowpcl.tools.networks.operators.weighted.sums import lost_to_saturation, scale_sums
from lowpcl.tools.networks.plans import batched, make_plan

from . import worked_steps
from .block_sums import BlockExplanation, explain_blocks
from .explanation import Explanation
from .float_layers import explain_in_float, works_in_float
from .weightless_layers import PAIRWISE, REDUCING, Element
from .worked_steps import Row

EXPLAINED = (*WEIGHTED, *PAIRWISE, *REDUCING)
_UNSCALED = ("integer_dense", "integer_conv2d", "integer_depthwise")  # their results are int32


def _explain(
    title: str, terms: list[Row], stage: Stage | None, scales: Any, real_bias: float = 0
) -> Explanation:
    """`scales` is (a_scale, b_scale, to), or None if only the stage is known.

    `real_bias` is that which the stage adds, as it is not in the sums.
    """
    rows = [*terms, worked_steps.accumulator(terms, stage)]
    acc = rows[-1][1]
    if stage is None:
        return Explanation(f"{title} is {acc}.", tuple(rows), acc, Fraction(acc), {})
    result, (low, high) = int(scale_sums(np.asarray(acc), stage)), bounds(stage)
    rows += [*worked_steps.scaling(acc, stage), ("clamp", result, f"to [{low}, {high}]")]
    real, zero_point = Fraction(float(stage.multiplier)), getattr(stage, "zero_point", 0)
    if not isinstance(stage, FloatScale):
        fraction_bits = 31 if isinstance(stage, FixedPoint) else 0
        real /= Fraction(2) ** (stage.shift + fraction_bits)
    stages, bias_steps = dict[str, Any](), Fraction(0)
    if isinstance(stage, IntegerScale):
        exact = (acc + stage.offset) * real
        stages = {r: unclamped(stage, rounding=r) for r in ("floor", "nearest")}
    else:
        if scales is None:
            to = QParams(1.0)
            made = {r: make_stage(float(real), r, to) for r in SCALING_ROUNDINGS if real < 2**29}
            stages = {r: unclamped(s, zero_point=zero_point) for r, s in made.items()}
        else:
            a, b, out = (Fraction(float(s)) for s in (*scales[:2], scales[2].scale))
            real, stages = a * b / out, {"/".join(c.key[:2]): c.stage for c in rules(*scales)}
            bias_steps = Fraction(real_bias) / (a * b)
        exact = (acc + bias_steps) * real + zero_point
    others = {} if stage.rounding in ROUNDINGS else {stage.rounding: result}
    for name, other in stages.items():
        y = int(apply_stage(np.asarray(acc + round(bias_steps)), other).clip(low, high))
        if others.setdefault(name.split("/")[0], y) != y:
            others[name] = y
    title = f"{title} is {result}, with rounding {stage.rounding}."
    return Explanation(title, tuple(rows), result, exact, others)


def _check_index(index: Any, shape: Shape) -> Shape:
    given = list(index) if isinstance(index, tuple | list | np.ndarray) else [index]
    if len(given) != len(shape):
        raise ValueError(f"index is {index!r}; pass one integer for each axis of shape {shape}")
    name = f"index, for shape {shape},"
    return tuple(
        checks.as_integer(name, i, -n, n - 1) % n for i, n in zip(given, shape, strict=True)
    )


def _of_weighted(layer: Weighted, index: Shape, title: str, scaled: bool) -> Explanation:
    row, channel = divmod(int(np.ravel_multi_index(index, layer.shape)), layer.shape[-1])
    t = Terms.of(layer).at(np.array([row]), np.array([channel]))
    x, split = t.filled(t.x_zero_point).ravel(), layer.step.stages
    real_bias = 0 if layer.real_bias is None else layer.real_bias[channel]
    added: list[Row] = []
    if layer.real_bias is None or layer.bias is not None:
        how = f"{real_bias!s} over the scale of the sums, rounded" if real_bias else ""
        added, real_bias = [("bias", t.bias.item(), how)], 0
    if layer.step.saturates:
        unsigned = x.astype(np.int32) + (128 if layer.x.dtype == INT8 else 0)
        lost = lost_to_saturation(unsigned[None], t.w)
        added.append(("saturation", -lost.item(), "lost where pairs of products leave int16"))
    sums = worked_steps.products(x, t.w.ravel(), t.x_zero_point, t.w_zero_point.item(), *added)
    stage = split.leftover if split.leftover and channel >= split.grouped else split.main
    if not scaled:
        return _explain(title, sums, None, None)
    w_scale = np.broadcast_to(layer.w.params.scale, layer.shape[-1])[channel]
    scales = (layer.x.params.scale, w_scale, layer.to)
    return _explain(title, sums, stage_at(stage, channel), scales, float(real_bias))


def _of_element(element: Element, title: str) -> Explanation:
    (rows, exact), result, (low, high) = element.worked_out(), element.result, element.limits
    rounded = "" if isinstance(rows[-1][1], int) else "round, and clamp "
    rows.append(("clamp", result, f"{rounded}to [{low}, {high}]"))
    others: dict[str, int] = {}
    for subject in element.subject.under_each_rule():
        other = Element(subject, element.at)
        name = "as_written" if subject.runs_as_written else other.rule.rounding
        if others.setdefault(name, y := other.result) != y:
            others[f"{name}/{subject.plan.preset.name}"] = y
    title = f"{title} is {result}, with rounding {element.rule.rounding}."
    return Explanation(title, tuple(rows), result, exact, others)


def _of_layer(
    subject: Subject, index: Shape, title: str, scaled: bool = True
) -> Explanation | BlockExplanation:
    layer = subject.planned.layer
    if isinstance(subject.step, BlockProduct):
        x, *bias = map(subject.stored, layer.inputs)
        return explain_blocks(subject.step, x, bias[0] if bias else None, index)
    if works_in_float(subject):
        return explain_in_float(subject, index, title)
    at = layer.step_index(layer.output, index)
    if weighted := subject.weighted((*WEIGHTED, *_UNSCALED)):
        return _of_weighted(weighted, at, title, scaled and layer.operator in WEIGHTED)
    if layer.operator in _UNSCALED:
        raise ValueError(
            f"like {subject.plan.preset.name}, {layer.opcode} has a narrow accumulator, whose "
            "steps explain cannot show; leave out `like` to see the exact sum"
        )
    return _of_element(Element(subject, at), title)


def _has_steps(model: Model, number: int, like: Like) -> bool:
    layer = model.layers[number]
    if layer.problem or not layer.inputs:
        return False
    x, y = model.tensors[layer.inputs[0]], model.tensors[layer.output]
    is_unfused = layer.spelling is not None and layer.spelling.is_float(layer, model.preset(like))
    if FLOAT32 in (x.dtype, y.dtype) or is_unfused or layer.operator in _UNSCALED:
        return True
    if layer.operator in WEIGHTED:
        return x.dtype.itemsize == 1
    return layer.operator in EXPLAINED and y.params is not None


def _of_model(
    model: Model, start: Batch, index: Any, number: int, like: Like, name: str = ""
) -> Explanation | BlockExplanation:
    """Only the part of the batch that holds the element is computed: its sample, if no rule of
    the preset looks across samples."""
    layer, y = model.layers[number], model.tensors[model.layers[number].output]
    name = name or f"layer {number}, {layer.opcode},"
    if not _has_steps(model, number, like):
        able = [n for n in range(len(model.layers)) if _has_steps(model, n, like)]
        covers = "8-bit layers with weights, sums, products, pooling, means and float layers"
        why = f"has no steps to show: explain covers {covers}"
        raise ValueError(
            f"{name} {f'cannot run: {layer.problem}' if layer.problem else why}"
            + (f"; choose from {listed('layer', able)}" if able else "")
        )
    index = within = _check_index(index, batched(y, start.size).shape)
    if start.size > 1:
        given = start.values.keys() - set(layer.outputs)
        whole = make_plan(model, given, layer.outputs, model.preset(like), start.size)
        part = next(part for part in whole.parts(1) if index[0] // y.shape[0] in part)
        start = Batch({i: start.values[i][whole.rows(i, part)] for i in given}, len(part))
        within = (index[0] - part.start * y.shape[0], *index[1:])
    subject = Subject.of(model, number, operands_of(model, start, number, like), like)
    return _of_layer(subject, within, f"Element {list(index)} of {name}")


def _of_product(
    a: Any, b: Any, index: Any, bias: Any, stage: Any, to: Any, like: Like, activation: Any = None
) -> Explanation:
    p = check_matmul(a, b, bias, stage, "auto", None, "wrap", None)
    index, full = _check_index(index, p.result_shape), (*p.batch, p.m, p.n)
    *batch, i, j = np.unravel_index(np.ravel_multi_index((0, *index), (1, *p.result_shape)), full)
    x = np.broadcast_to(on_host("a", p.a), (*p.batch, p.m, p.k))[(*batch, i)]
    w = np.broadcast_to(on_host("b", p.b), (*p.batch, p.k, p.n))[(*batch,)][:, j]
    e, scales = p.epilogue, None
    added = 0 if bias is None else on_host("bias", e.bias)[j]
    zeros = np.broadcast_to(e.a_zero_point, p.m)[i], np.broadcast_to(e.b_zero_point, p.n)[j]
    if to is not None:
        scales = (_scale("a", a, (*batch, i, 0), -1), _scale("b", b, (*batch, 0, j), -2), to)
        stage = output_stage(*scales, like=like, activation=activation)
    sums = worked_steps.products(x, w, int(zeros[0]), int(zeros[1]), ("bias", int(added), ""))
    title = f"Element {list(index)} of the product"
    return _explain(title, sums, stage and stage_at(stage, j), scales)


def _of_blocks(
    x: Any, w: BlockQArray, index: Any, bias: Any, to: Any, like: Like | None, options: Any
) -> BlockExplanation:
    for name in options:
        checks.check_choice("an option of fully_connected", name, ["activation"])
    step, x, bias = check_block_product(x, w, bias, to or FLOAT32, options.get("activation"), like)
    return explain_blocks(step, x, bias, _check_index(index, (*x.shape[:-1], w.shape[0])))


def _scale(name: str, operand: Any, index: Any, summed_axis: int) -> Any:
    q = as_operand(name, operand)
    scale = broadcastable(q.params, len(q.shape))[0]
    if scale.shape[max(summed_axis, -scale.ndim)] > 1:
        raise ValueError(f"the scales of {name} vary along the summed axis; give it one scale")
    return scale[tuple(i % n for i, n in zip(index[-scale.ndim :], scale.shape, strict=True))]


def explain(
    source: Any,
    operand: Any,
    /,
    index: Any,
    *,
    layer: int = -1,
    like: Like = OWN,
    given: Mapping[int, Any] | None = None,
    operator: str | None = None,
    bias: Any = None,
    to: QParams | None = None,
    stage: Stage | None = None,
    **options: Any,
) -> Explanation | BlockExplanation:
    """Every step from the operands to the output element at `index`, and what other rules give.

    explain(a, b, index, bias=..., stage=...) follows matmul; `to` and `like` may replace `stage`.
    explain(x, w, index, operator="conv2d", to=..., padding=...) follows a layer's function.
    The operator may also be "add", "subtract", "multiply", or with w None, "pool2d" or "mean".
    explain(model, x, index, layer=3) follows a model's layer, with x and `given` as in
    identify_layer. Only the sample that holds the element is computed.
    explain(x, w, index), with w in blocks, follows fully_connected block by block.

    >>> from lowpcl import QArray
    >>> a, b = QArray(np.int8([[5]]), 0.5), QArray(np.int8([[1]]), 0.5)
    >>> why = explain(a, b, (0, 0), to=QParams(1))
    >>> why.result, float(why.exact), why.steps["high multiply"], why.others["single"]
    (2, 1.25, 3, 1)
    """
    if isinstance(source, Model):
        refuse_with_model(operator=operator, bias=bias, to=to, stage=stage, **options)
        source = fitted(source, operand)
        start = starting_point(source, operand, given)
        return _of_model(source, start, index, check_layer(source, layer), like)
    refuse_without_model(given)
    if isinstance(operand, BlockQArray):
        checks.check_choice("operator, for weights in blocks,", operator, (None, "fully_connected"))
        checks.check_choice("stage, for weights in blocks,", stage, [None])
        return _of_blocks(source, operand, index, bias, to, None if like is OWN else like, options)
    checks.check_choice("operator", operator, (None, "matmul", *EXPLAINED))
    is_product = operator in (None, "matmul")
    if stage is not None and (to is not None or options or not is_product):
        raise ValueError("stage is given, which is all that a product needs; or use `to` instead")
    if is_product:
        for name in options:
            checks.check_choice("an option of matmul", name, ["activation"])
        return _of_product(source, operand, index, bias, stage, to, like, **options)
    if operator in WEIGHTED:
        subject = layer_of_operands(source, operand, operator, bias, to, like, options)
        if not subject.weighted():
            raise ValueError("x has 16 bits, but explain covers 8-bit layers with weights")
        index = _check_index(index, subject.y.shape)
        return _of_layer(subject, index, f"Element {list(index)} of {operator}", to is not None)
    x, others = as_operand("x", source), [as_operand("w", w) for w in [operand] if w is not None]
    model = Model.start(x.shape, x.params).then(str(operator), *others, bias, to=to, **options)
    return _of_model(model, Batch({0: on_host("x", x.values)}, 1), index, 0, like, str(operator))
