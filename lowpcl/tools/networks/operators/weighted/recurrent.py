"""Layers with a memory. The last operands are the state, and the last results the next state."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT8, INT16, INT32, INT64, Array, DType, Shape
from lowpcl.core.products import exact_product
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import make_stage, real_multiplier, saturate
from lowpcl.core.stages import Stage
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.presets import NoRule, Rule
from lowpcl.presets.weighted import weighted_multiplier
from lowpcl.tools.networks.operators.base import Operator, holding
from lowpcl.tools.networks.operators.elementwise.exponentials import (
    Series,
    logistic_by_table,
    tanh_by_table,
)
from lowpcl.tools.networks.operators.operands import as_real, check_quantized, check_to
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.tensors import TensorInfo

from .kernel_choice import has_minus_128_twice
from .stages import apply_wide_stage

Results: TypeAlias = tuple[TensorInfo, ...]
MOST_STEPS = 2**16  # in one call of an LSTM, which takes them one at a time
GATES = ("input", "forget", "cell", "output")
_GATE = QParams(2**-12, 0, INT16)  # a gate before its logistic or tanh
_SHARE = 2**-15  # the scale after it


def _check_shape(name: str, tensor: TensorInfo, shape: Shape) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {tensor.shape}; make it {shape}")


def _check_weights(name: str, w: TensorInfo, shape: Shape, dtype: DType = INT8) -> None:
    _check_shape(name, w, shape)
    if check_quantized(name, w, (dtype,)).zero_point:
        raise ValueError(f"{name} has zero point {w.zero_point}; make it 0")


def _check_bias(name: str, bias: TensorInfo, units: int, dtype: DType = INT32) -> None:
    _check_shape(name, bias, (units,))
    checks.as_dtype(f"the dtype of {name}", bias.dtype, (dtype,))


def _sums(x: Array, described: TensorInfo, w: Array) -> Array:
    return exact_product(x.astype(np.int32) - described.zero_point, w.T)


def _scaling(a: object, b: object, to: QParams, rounding: str, form: str = "float64") -> Stage:
    return make_stage(real_multiplier(a, b, to.scale, form), rounding, to)


@cache
def _squashing(kind: str, function: str, scale: float) -> Callable[[Array], Array]:
    """The logistic or the tanh of any int16, as a table. Negative indices count from its end."""
    x = np.arange(2**16).astype(INT16).astype(INT64)
    y: Array
    if kind == "series":
        y = getattr(Series(16), function)(x, 15 + round(math.log2(scale)))
    else:
        y = (tanh_by_table if function == "tanh" else logistic_by_table)(x, scale)
    return y.take


@dataclass(frozen=True)
class Lstm(Operator):
    """x is [batch, time, inputs], or [time, batch, inputs] if `time_major`.

    After it come four weights for x, four for the hidden state and four biases, each in the order
    of GATES; then the hidden state and the int16 cell state, both [batch, units].
    """

    name = "lstm"
    states = 2
    time_major: bool = False
    cell_clip: float = 0.0  # the limit of the cell state in real units, if above 0
    activation: str = "tanh"
    # The scale and zero point for which LiteRT computes the hidden state, if not that state's own.
    intermediate: tuple[float, int] | None = None

    def __post_init__(self) -> None:
        checks.check_choice("activation", self.activation, ("tanh",))
        self._set(cell_clip=float(as_real("cell_clip", self.cell_clip)))

    def infer(self, x: TensorInfo, *operands: TensorInfo, to: QParams | None) -> Results:
        check_quantized("x", x, (INT8, INT16))
        if len(x.shape) != 3:
            raise ValueError(f"x has shape {x.shape}; give it a batch, a time and an input axis")
        if [len(operand.shape) for operand in operands] != [2] * 8 + [1] * 4 + [2] * 2:
            raise ValueError(
                "its operands are not 4 + 4 weights, 4 biases, a hidden state and a cell state; "
                "lowpcl has no LSTM with coupled gates (CIFG), peepholes, projection or layer norm"
            )
        batch, steps = x.shape[1::-1] if self.time_major else x.shape[:2]
        checks.as_integer("the number of time steps in x", steps, 1, MOST_STEPS)
        (hidden, cell), units = operands[12:], operands[0].shape[0]
        for number, gate in enumerate(GATES):
            w, recurrent, bias = operands[number:12:4]
            _check_weights(f"the {gate} gate's w", w, (units, x.shape[2]))
            _check_weights(f"the {gate} gate's recurrent w", recurrent, (units, units))
            _check_bias(f"the {gate} gate's bias", bias, units, INT32 if x.dtype == INT8 else INT64)
        _check_shape("the hidden state", hidden, (batch, units))
        _check_weights("the cell state", cell, (batch, units), INT16)
        if math.frexp(cell.scale)[0] != 0.5 or not 2**-20 <= cell.scale <= 1:
            raise ValueError(f"the cell state has scale {cell.scale}; use a power of two below 1")
        if self.intermediate:
            QParams(*self.intermediate, x.dtype)  # which checks them
        to = check_to(to, check_quantized("the hidden state", hidden, (x.dtype,)), (x.dtype,))
        return TensorInfo.of((*x.shape[:2], units), to), hidden, cell

    def mixes_samples(self, y: Results, x: TensorInfo, *operands: TensorInfo) -> bool:
        return bool(self.time_major)

    def plan(self, book: Rulebook, y: Results, x: TensorInfo, *operands: TensorInfo) -> Step:
        (hidden, cell), forgets = operands[12:], book.rule_if_any("lstm_state")
        scaling = (book.rule_if_any("lstm_scaling") or Rule("double")).rounding
        can_overflow = any(has_minus_128_twice(w, (1,)) for w in operands[:8])
        rule = book.rule("lstm", *holding({"minus_128": can_overflow}), x.dtype.name)
        kind, form, units = rule.rounding, rule.multiplier, cell.shape[1]
        if kind == "series" and not (x.dtype == INT8 and 2**-15 <= cell.scale <= 2**-9):
            raise NoRule(
                f"like is {book.preset.name!r}, whose lstm takes only int8, with a cell scale "
                "from 2**-15 to 2**-9; choose 'tflite-micro'"
            )

        def gate_stage(source: TensorInfo, weights: Sequence[TensorInfo]) -> Stage:
            scales = np.repeat([w.scale for w in weights], units)
            short = "float32_product_16_bits" if form == "float32_product" else "16_bits"
            how = Rule(scaling, form) if x.dtype == INT8 else Rule("single", short)
            real = weighted_multiplier(source.scale, scales, _GATE.scale, how)
            return make_stage(real, how.rounding, _GATE)

        from_x, from_hidden = gate_stage(x, operands[:4]), gate_stage(hidden, operands[4:8])
        rounding, to = scaling, hidden.per_tensor
        if kind != "table":  # the hidden state's part of a gate is added before it is saturated
            from_hidden = replace(from_hidden, dtype=INT32)
        if kind == "series":  # it shifts the cell's products
            rounding, to = "float64", QParams(*self.intermediate) if self.intermediate else to
        kept, added = (_scaling(_SHARE, s, cell.per_tensor, rounding) for s in (cell.scale, _SHARE))
        shown = _scaling(_SHARE, _SHARE, to, scaling, form)
        logistic, tanh = (_squashing(kind, f, 2**-12) for f in ("logistic", "tanh"))
        cell_tanh = _squashing(kind, "tanh", float(cell.scale))
        clip = int(min(self.cell_clip / float(cell.scale), 32767))
        limits = (-clip, clip) if clip > 0 else checks.LIMITS[INT16]

        def compute(sequence: Array, *arrays: Array) -> tuple[Array, ...]:
            w, recurrent, bias = (np.concatenate(arrays[i : i + 4]) for i in (0, 4, 8))
            (h, c), time, outputs = arrays[12:], 0 if self.time_major else 1, []
            if forgets:
                h, c = np.full_like(h, hidden.zero_point), np.zeros_like(c)
            all_driven = apply_wide_stage(_sums(sequence, x, w) + bias, from_x)
            for driven in all_driven.swapaxes(0, time):
                remembered = apply_wide_stage(_sums(h, hidden, recurrent), from_hidden)
                gates = saturate(driven.astype(INT64) + remembered, INT16)
                i, f, g, o = np.split(gates, 4, 1)
                c = apply_stage(logistic(f) * c, kept).astype(INT64)
                c = np.clip(c + apply_stage(logistic(i) * tanh(g), added), *limits).astype(INT16)
                outputs.append(h := apply_stage(logistic(o) * cell_tanh(c), shown))
            return np.stack(outputs, time), h, c

        return Formula(compute)


@dataclass(frozen=True)
class Svdf(Operator):
    """Filters over x [batch, inputs], and then over each filter's last results.

    The operands are w [filters, inputs], the weights over time [filters, memory], perhaps a bias
    [filters / rank], and the state [batch, filters * memory]. Each `rank` filters make one output.
    """

    name = "svdf"
    by_sample = True
    states = 1
    rank: int = 1

    def infer(self, x: TensorInfo, *operands: TensorInfo, to: QParams | None) -> Results:
        check_quantized("x", x, (INT8,))
        if len(operands) not in (3, 4) or len(x.shape) != 2 or len(operands[1].shape) != 2:
            raise ValueError(
                f"x has shape {x.shape} and {len(operands)} operands follow; give it two "
                "dimensions, and w, the weights over time [filters, memory], a bias and the state"
            )
        w, over_time, *bias, state = operands
        check_quantized("the state", state, (INT8, INT16))
        units, rest = divmod(over_time.shape[0], checks.as_integer("rank", self.rank, 1))
        if rest:
            raise ValueError(f"rank is {self.rank}; make it divide {over_time.shape[0]} filters")
        _check_weights("w", w, (over_time.shape[0], x.shape[1]))
        _check_weights("the weights over time", over_time, over_time.shape, state.dtype)
        _check_shape("the state", state, (x.shape[0], over_time.size))
        if bias:
            _check_bias("bias", bias[0], units)
        return TensorInfo.of((x.shape[0], units), check_to(to, None, (INT8,))), state

    def plan(self, book: Rulebook, y: Results, x: TensorInfo, *operands: TensorInfo) -> Step:
        (out, state), scales = y, [w.scale for w in operands[:2]]
        zero, clamped_to = state.zero_point, state.dtype
        cases = holding({"int8_zero_point": state.dtype == INT8 and zero, state.dtype.name: True})
        if book.rule_if_any("svdf_state", *cases):
            zero, clamped_to = 0, INT16
        rule = book.rule("svdf", state.dtype.name)
        how = rule.rounding, rule.multiplier
        to_state = _scaling(x.scale, scales[0], QParams(state.scale, 0, clamped_to), *how)
        to_output = _scaling(state.scale, scales[1], out.per_tensor, *how)

        def compute(values: Array, w: Array, over_time: Array, *rest: Array) -> tuple[Array, ...]:
            *bias, held = rest
            # The zero point comes after the clamp, so the sum may wrap.
            steps = apply_stage(_sums(values, x, w), to_state).astype(INT64)
            newest = (steps + zero).astype(state.dtype)
            memory = np.dstack([held.reshape(-1, *over_time.shape)[..., 1:], newest])
            products = (memory.astype(INT64) - zero) * over_time
            sums = products.reshape(*out.shape, -1).sum(-1) + sum(bias)
            return apply_stage(sums, to_output), memory.reshape(state.shape)

        return Formula(compute)
