"""One output element, worked out step by step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from ..core import checks
from ..core.checks import Array, Shape, on_host
from ..core.fixed_point import high_mul, wrap
from ..core.presets import Like, as_preset
from ..core.products import check_matmul
from ..core.rounding import apply_stage
from ..core.scaling import SCALING_ROUNDINGS, make_stage
from ..core.stages import FixedPoint, FloatScale, IntegerScale, Stage, bounds, stage_at
from ..core.tables import Table
from ..core.values import QParams, as_operand, broadcastable
from ..models.graph import Model
from ..models.inputs import Batch
from ..models.plans import batched, make_plan
from ..operators.weighted import WEIGHTED, output_stage
from .findings import rules
from .subjects import (
    Subject,
    Terms,
    Weighted,
    check_layer,
    layer_of_operands,
    operands_of,
    refuse_with_model,
    starting_point,
    unclamped,
)

Step: TypeAlias = tuple[str, Any, str]  # its name, its value, and how that came about


@dataclass(frozen=True, repr=False)
class Explanation:
    """`exact` is the result before any rounding or clamping, zero point included.

    `others` has the result under each rounding rule. A rule whose result depends on how the
    multiplier is formed has an entry for each other form too, such as "single/float32".
    """

    title: str
    rows: tuple[Step, ...]
    result: int
    exact: Fraction
    others: dict[str, int]

    @property
    def steps(self) -> dict[str, Any]:
        return {name: value for name, value, _ in self.rows}

    @property
    def tie_distance(self) -> float:
        """How far the exact value lies from halfway between two integers."""
        return float(abs(self.exact % 1 - Fraction(1, 2)))

    def _tables(self) -> list[Table]:
        tables = [Table(("step", "value", "how"), self.rows, self.title)]
        if self.others:
            rows = [
                (rule, y, f"{y - self.result:+}" if y != self.result else "none")
                for rule, y in self.others.items()
            ]
            tie = f"{self.tie_distance:.3g} from a tie" if self.tie_distance else "a tie"
            title = f"The exact value is {float(self.exact):.12g}, which is {tie}."
            tables.append(Table(("rule", "gives", "difference"), rows, title))
        return tables

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        tables = "".join(table.html() for table in self._tables())
        return f'<div style="display:flex;flex-wrap:wrap;column-gap:3em">{tables}</div>'


def _sums(x: Array, w: Array, x_zero: int, w_zero: int, bias: int) -> Iterator[Step]:
    x, w, k = x.astype(np.int64), w.astype(np.int64), x.size
    x_sum, w_sum = int(x.sum()), int(w.sum())
    terms = [
        ("raw sum", int(x @ w), f"of input * weight as stored, over K = {k}"),
        ("input zero point", -x_zero * w_sum, f"-zx * sum of weights = {-x_zero} * {w_sum}"),
        ("weight zero point", -w_zero * x_sum, f"-zw * sum of inputs = {-w_zero} * {x_sum}"),
        ("both zero points", k * x_zero * w_zero, f"K * zx * zw = {k} * {x_zero} * {w_zero}"),
        ("bias", bias, ""),
    ]
    yield from terms
    total = sum(value for _, value, _ in terms)
    held = int(wrap(np.asarray(total)))
    note = "" if held == total else f" is {total}, which overflows int32 and wraps"
    yield "accumulator", held, f"the sum of the above{note}"


def _scaling(acc: int, stage: Stage) -> Iterator[Step]:
    def through(**changes: Any) -> int:
        return int(apply_stage(np.asarray(acc), unclamped(stage, **changes)))

    if isinstance(stage, IntegerScale):
        yield "offset", acc + stage.offset, f"add {stage.offset}"
        yield "multiply", through(shift=0), f"by {stage.multiplier}, within int32"
        yield "rounding shift", through(), f"right by {stage.shift}, rounding {stage.rounding}"
        return
    rounded, zero_point = through(zero_point=0), stage.zero_point
    if isinstance(stage, FloatScale):
        kind = stage.multiplier.dtype
        scaled = kind.type(acc) * stage.multiplier
        yield "multiplier", stage.multiplier, f"in {kind}"
        yield "product", scaled, f"accumulator * multiplier, in {kind}"
        if stage.rounding == "acl":
            yield "zero point", scaled + np.float32(zero_point), f"add {zero_point}, in float32"
            yield "round", through(), "ties away from zero"
            return
        yield "round", rounded, "ties to even" if kind == np.float32 else "ties away from zero"
    else:
        m, shift = stage.multiplier, stage.shift
        scale = math.ldexp(m, -31 - shift)
        yield "multiplier", m, f"{m / 2**31:.10g} * 2^31"
        yield "shift", shift, f"positive is right; together they scale by {scale:.10g}"
        if stage.rounding == "single":
            yield "product", acc * m, "accumulator * multiplier, in 64 bits"
            yield "rounding shift", rounded, f"{_ratio(acc * m, 31 + shift)}, ties up"
        else:
            left, saturates = max(-shift, 0), stage.rounding == "double_saturating"
            whole = np.asarray(acc << left)
            held = int(np.clip(whole, *bounds(unclamped(stage))) if saturates else wrap(whole))
            note = f", which {'saturates' if saturates else 'wraps'} in int32"
            yield "left shift", held, f"by {left}{'' if held == int(whole) else note}"
            high = int(high_mul(np.asarray(held), np.asarray(m)))
            yield "high multiply", high, f"times multiplier: {_ratio(held * m, 31)}, ties up"
            ties = "up" if stage.rounding == "double_up" else "away from zero"
            yield "rounding shift", rounded, f"{_ratio(high, max(shift, 0))}, ties {ties}"
    yield "zero point", through(), f"add {zero_point}"


def _ratio(value: int, bits: int) -> str:
    return f"{value} / 2^{bits} = {value / 2**bits:.12g}"


def _explain(title: str, sums: Iterator[Step], stage: Stage | None, scales: Any) -> Explanation:
    """`scales` is (a_scale, b_scale, to), or None if only the stage is known."""
    rows = list(sums)
    acc = rows[-1][1]
    if stage is None:
        return Explanation(f"{title} is {acc}.", tuple(rows), acc, Fraction(acc), {})
    result, (low, high) = int(apply_stage(np.asarray(acc), stage)), bounds(stage)
    rows += [*_scaling(acc, stage), ("clamp", result, f"to [{low}, {high}]")]
    real, zero_point = Fraction(float(stage.multiplier)), getattr(stage, "zero_point", 0)
    if not isinstance(stage, FloatScale):
        real /= Fraction(2) ** (stage.shift + 31 * isinstance(stage, FixedPoint))
    stages: dict[str, Any] = {}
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
        exact = acc * real + zero_point
    others: dict[str, int] = {}
    for name, other in stages.items():
        y, rounding = int(apply_stage(np.asarray(acc), other).clip(low, high)), name.split("/")[0]
        if others.setdefault(rounding, y) != y:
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


def _of_layer(plan: Weighted, index: Shape, title: str, scaled: bool) -> Explanation:
    row, channel = divmod(int(np.ravel_multi_index(index, plan.shape)), plan.shape[-1])
    t = Terms.of(plan).at(np.array([row]), np.array([channel]))
    x, split = t.filled(t.x_zero_point).ravel(), plan.step.stages
    sums = _sums(x, t.w.ravel(), t.x_zero_point, t.w_zero_point.item(), t.bias.item())
    stage = split.leftover if split.leftover and channel >= split.grouped else split.main
    w_scale = np.broadcast_to(plan.w.params.scale, plan.shape[-1])[channel]
    scales = (plan.x.params.scale, w_scale, plan.to)
    return _explain(title, sums, stage_at(stage, channel) if scaled else None, scales)


def _of_model(model: Model, x: Any, index: Any, number: int, like: Like) -> Explanation:
    """Only the part of the batch that holds the element is computed: its sample, if no rule of
    the preset looks across samples."""
    layer, start = model.layers[number], starting_point(model, x)
    name, y = f"layer {number}, {layer.opcode},", model.tensors[layer.output]
    if layer.operator not in WEIGHTED:
        weighted = [n for n, each in enumerate(model.layers) if each.operator in WEIGHTED]
        raise ValueError(f"{name} has no weights; choose a layer out of {weighted}")
    index = _check_index(index, batched(y, start.size).shape)
    given = start.values.keys() - set(layer.outputs)
    whole = make_plan(model, given, layer.outputs, as_preset(like), start.size)
    part = next(part for part in whole.parts(1) if index[0] // y.shape[0] in part)
    few = Batch({i: start.values[i][whole.rows(i, part)] for i in given}, len(part))
    plan = Subject.of(model, number, operands_of(model, few, number, like), like).weighted()
    assert plan
    within = (index[0] - part.start * y.shape[0], *index[1:])
    return _of_layer(plan, within, f"Element {list(index)} of {name}", True)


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
    sums = _sums(x, w, *map(int, (*zeros, added)))
    title = f"Element {list(index)} of the product"
    return _explain(title, sums, stage and stage_at(stage, j), scales)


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
    like: Like = "tflite-micro",
    operator: str | None = None,
    bias: Any = None,
    to: QParams | None = None,
    stage: Stage | None = None,
    **options: Any,
) -> Explanation:
    """Every step from the operands to the output element at `index`, and what other rules give.

    explain(a, b, index, bias=..., stage=...) follows matmul; `to` and `like` may replace `stage`.
    explain(x, w, index, operator="conv2d", to=..., padding=...) follows a layer's function.
    explain(model, x, index, layer=3) follows a model's layer; x is as in identify_layer.

    >>> from lowpcl import QArray
    >>> a, b = QArray(np.int8([[5]]), 0.5), QArray(np.int8([[1]]), 0.5)
    >>> why = explain(a, b, (0, 0), to=QParams(1))
    >>> why.result, float(why.exact), why.steps["high multiply"], why.others["single"]
    (2, 1.25, 3, 1)
    """
    if isinstance(source, Model):
        refuse_with_model(operator=operator, bias=bias, to=to, stage=stage, **options)
        return _of_model(source, operand, index, check_layer(source, layer), like)
    is_product = operator in (None, "matmul")
    if stage is not None and (to is not None or options or not is_product):
        raise ValueError("stage is given, which is all that a product needs; or use `to` instead")
    if is_product:
        for name in options:
            checks.check_choice("an option of matmul", name, ["activation"])
        return _of_product(source, operand, index, bias, stage, to, like, **options)
    plan = layer_of_operands(source, operand, operator, bias, to, like, options).weighted()
    assert plan
    index = _check_index(index, plan.shape)
    return _of_layer(plan, index, f"Element {list(index)} of {operator}", to is not None)
