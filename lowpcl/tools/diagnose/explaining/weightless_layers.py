"""One result of a layer without weights: a sum, a product, a pooling or a mean."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import Array, Shape
from lowpcl.core.scaling import SCALING_ROUNDINGS, clamp_limits, make_stage, real_multiplier
from lowpcl.core.stages import Stage
from lowpcl.presets import Rule
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.networks.layers import arguments
from lowpcl.tools.networks.operators.elementwise.addition import vector_loop
from lowpcl.tools.networks.operators.elementwise.addition_formulas import (
    TFLITE_SUMS,
    WEIGHT_BITS,
    CommonScale,
    SumWeights,
)
from lowpcl.tools.networks.operators.reducing.reductions import (
    Mean,
    Pool2D,
    Pooling,
    Reduction,
    ScaledSum,
)
from lowpcl.tools.networks.tensors import TensorInfo

from . import worked_steps
from .worked_steps import Row

_SUMS = ("add", "subtract")
PAIRWISE = (*_SUMS, "multiply")
REDUCING = ("pool2d", "mean", "sum")


def constants_of(
    operator: str, rule: Rule, limits: tuple[int, int], y: TensorInfo, a: TensorInfo, b: TensorInfo
) -> CommonScale | SumWeights | Stage | None:
    """What a runtime's kernel gets. Most rules that work in floating point have nothing."""
    to, rounding = y.per_tensor, rule.rounding
    if operator not in _SUMS:
        real = real_multiplier(a.scale, b.scale, y.scale, rule.multiplier)
        is_plain = rounding in SCALING_ROUNDINGS and real < 2**30
        return make_stage(real, rounding, to, *limits) if is_plain else None
    if rounding in WEIGHT_BITS:
        return SumWeights.of(rounding, a, b, to)
    if rounding in TFLITE_SUMS:
        return CommonScale.of(rounding, a, b, to, limits, rule.multiplier)
    return None


class Element(NamedTuple):
    """One result. Its place, `at`, is in the order of the layer's step."""

    subject: Subject
    at: Shape

    @property
    def tensors(self) -> list[TensorInfo]:
        """The result and the operands."""
        return arguments(self.subject.planned.layer, self.subject.plan.tensors)

    @property
    def operands(self) -> list[Array]:
        layer = self.subject.planned.layer
        return [layer.to_step(i, self.subject.stored(i)) for i in layer.inputs]

    @property
    def result(self) -> int:
        layer = self.subject.planned.layer
        return int(self.subject.result()[layer.file_index(layer.output, self.at)])

    @property
    def rule(self) -> Rule:
        """With the rounding that this element gets, which may be that of the leftovers."""
        (y, *operands), rule = self.tensors, self.subject.rules()[-1]
        if rule.leftover is None:
            return rule
        run = vector_loop(*(x.shape for x in operands))[0] if operands[1:] else y.shape[-1]
        place = np.ravel_multi_index((0, *self.at), (1, *y.shape)) % run
        return replace(rule, rounding=rule.leftover) if place >= run - run % rule.group else rule

    @property
    def limits(self) -> tuple[int, int]:
        activation = self.subject.planned.layer.options.get("activation")
        return clamp_limits(activation, self.tensors[0].per_tensor, self.rule.bounds)

    def _in_steps(self, real: Fraction) -> Fraction:
        y = self.tensors[0]
        return real / Fraction(float(y.scale)) + y.zero_point

    def _in_floats(self, name: str, real: Fraction) -> list[Row]:
        """For a rule that has no integer steps to show."""
        y = self.tensors[0]
        how = f"/ {y.scale!s} + {y.zero_point}, here exactly; the rule's own steps are rounded"
        return [(name, float(real), "in real units"), ("steps", float(self._in_steps(real)), how)]

    def _pairwise(self) -> tuple[list[Row], Fraction]:
        (y, *described), operator = self.tensors, self.subject.planned.layer.operator
        rows, centred, reals = list[Row](), [], []
        for name, x, values in zip("ab", described, self.operands, strict=True):
            stored = int(np.broadcast_to(values, y.shape)[self.at])
            centred.append(stored - x.zero_point)
            reals.append(centred[-1] * Fraction(float(x.scale)))
            rows.append((name, stored, f"as stored, with scale {x.scale!s}"))
            rows.append((f"{name} less zero point", centred[-1], f"subtract {x.zero_point}"))
        sign = -1 if operator == "subtract" else 1
        real = reals[0] + sign * reals[1] if operator in _SUMS else reals[0] * reals[1]
        constants = constants_of(operator, self.rule, self.limits, y, *described)
        if isinstance(constants, CommonScale):
            rows += worked_steps.common_scale(centred, sign, constants)
        elif isinstance(constants, SumWeights):
            rows += worked_steps.weighted(centred, sign, constants, y.zero_point)
        elif constants:
            rows.append(("accumulator", centred[0] * centred[1], "their product"))
            rows += worked_steps.scaling(centred[0] * centred[1], constants)
        else:
            rows += self._in_floats("sum" if operator in _SUMS else "product", real)
        return rows, self._in_steps(real)

    def _covered(self) -> Array:
        """The stored values that a pooling or a mean reads."""
        definition, x = self.subject.planned.layer.definition, self.tensors[1]
        if isinstance(definition, Pool2D):
            window, (sample, *place, channel) = definition.window(x), self.at
            starts = [int(window.starts(axis)[at]) for axis, at in enumerate(place)]
            spans = [slice(max(s, 0), s + n) for s, n in zip(starts, window.size, strict=True)]
            return self.operands[0][sample, spans[0], spans[1], channel].ravel()
        assert isinstance(definition, Reduction)
        axes, y = definition.axes(x), self.tensors[0]
        rows = np.moveaxis(self.operands[0], axes, range(-len(axes), 0)).reshape(y.size, -1)
        return np.ravel(rows[np.ravel_multi_index((0, *self.at), (1, *y.shape))])

    def _reducing(self) -> tuple[list[Row], Fraction]:
        x, step, values = self.tensors[1], self.subject.step, self._covered()
        shown = worked_steps.some_of(values)
        count, total = values.size, int(values.sum(dtype=np.int64))
        rows: list[Row] = [("count", count, f"of the values, padding aside: {shown}")]
        if isinstance(step, Pooling) and not step.average:
            largest = int(values.max())
            return [*rows, ("largest", largest, "as stored")], Fraction(largest)
        rows.append(("sum", total, "as stored"))
        if isinstance(step, Pooling):
            averaging = step.averaging(np.asarray(total), np.asarray(count))
            return [*rows, *worked_steps.as_rows(averaging)], Fraction(total, count)
        real = (total - count * x.zero_point) * Fraction(float(x.scale))
        real /= count if isinstance(self.subject.planned.layer.definition, Mean | Pool2D) else 1
        if not isinstance(step, ScaledSum):
            return [*rows, *self._in_floats("average", real)], self._in_steps(real)
        split = step.scalings
        how = split.leftover if split.leftover and self.at[-1] >= split.grouped else split.main
        return [*rows, *worked_steps.scaled_sum(total, step.bias, how)], self._in_steps(real)

    def worked_out(self) -> tuple[list[Row], Fraction]:
        """The steps up to the clamp, and the exact value."""
        is_pairwise = self.subject.planned.layer.operator in PAIRWISE
        return self._pairwise() if is_pairwise else self._reducing()
