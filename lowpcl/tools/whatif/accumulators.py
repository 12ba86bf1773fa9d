"""How many bits each layer's accumulator needs: on some data, and on any."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core.checks import FLOAT32, INT32, UINT8, Array
from lowpcl.core.tables import Table, Tabular
from lowpcl.core.values import broadcastable
from lowpcl.presets import Like, Rule
from lowpcl.tools.diagnose.studied_layer import Subject, in_integers
from lowpcl.tools.diagnose.weighted_terms import bits_for
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch
from lowpcl.tools.networks.layers import Layer, arguments
from lowpcl.tools.networks.on_reference import BACKEND
from lowpcl.tools.networks.operators.weighted.layers import WeightedLayer
from lowpcl.tools.networks.operators.weighted.stages import integer_bias
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum
from lowpcl.tools.networks.plans import make_plan
from lowpcl.tools.networks.progress import with_progress
from lowpcl.viz.wording import counted

from .chips import with_changed_rules
from .ranges import Range, accumulates, has_weights, is_dynamic, stored_ranges
from .samples import as_samples, parts_of, read_part

_PART_ELEMENTS = 2**21  # every layer's operands are kept for a part, so it is a small one


class LayerAccumulator(NamedTuple):
    """The lowest and highest final sum of one layer, bias included."""

    layer: int
    operator: str
    seen: Range
    possible: Range  # from any input

    @property
    def bits_seen(self) -> int:
        return bits_for(*self.seen)

    @property
    def bits_possible(self) -> int:
        return bits_for(*self.possible)


@dataclass(frozen=True, repr=False)
class Accumulators(Tabular):
    """What `accumulators` returns. Its widths are those of the layers that need most."""

    layers: tuple[LayerAccumulator, ...]
    samples: int

    @property
    def bits_seen(self) -> int:
        return max(row.bits_seen for row in self.layers)

    @property
    def bits_possible(self) -> int:
        return max(row.bits_possible for row in self.layers)

    def _table(self) -> Table:
        rows = []
        for r in self.layers:
            seen, possible = (f"{max(ends, key=abs):,}" for ends in (r.seen, r.possible))
            rows.append((r.layer, r.operator, seen, r.bits_seen, possible, r.bits_possible))
        title = (
            f"{self.bits_seen} bits hold every sum on {counted(self.samples, 'sample')}, and "
            f"{self.bits_possible} bits hold those of any input."
        )
        header = ("layer", "operator", "largest seen", "bits", "largest possible", "bits")
        return Table(header, rows, title, sorted(rows, key=lambda row: -row[3]))


def _possible(model: Model, layer: Layer, ranges: dict[int, Range]) -> Range:
    """Each term at its worst. Padding counts as the zero point, which adds nothing."""
    _, x, w, *bias = arguments(layer, model.tensors)
    ends = np.array(ranges[layer.inputs[0]]) - x.zero_point
    low, high = min(ends[0], 0), max(ends[1], 0)
    definition = layer.definition
    if has_weights(layer, model.tensors) and isinstance(definition, WeightedLayer):
        centred = w.data.astype(np.int64) - broadcastable(w.params, w.data.ndim)[1]
        by_channel = np.moveaxis(centred, definition.channel_axis, 0)
        terms = by_channel.reshape(len(by_channel), -1)
        lowest = np.minimum(low * terms, high * terms).sum(1)
        highest = np.maximum(low * terms, high * terms).sum(1)
    else:
        corners = np.outer([low, high], np.array(ranges[layer.inputs[1]]) - w.zero_point)
        if isinstance(definition, WeightedLayer):
            count = w.size // w.shape[definition.channel_axis]
        else:
            count = x.shape[-2 if layer.options["transpose_a"] else -1]
        lowest, highest = count * corners.min(), count * corners.max()
    added: Any = bias[0].data if bias and bias[0].data is not None else 0
    if bias and bias[0].dtype == FLOAT32:
        added = integer_bias(Rule("double"), (x.scale, w.params.scale), added)
    return int(np.min(lowest + added)), int(np.max(highest + added))


def _dynamic_sums(subject: Subject) -> tuple[Range, Range]:
    """Those seen and those possible, in a layer of dynamic quantization."""
    layer, step = subject.planned.layer, subject.step
    assert isinstance(step, WeightedSum)
    x, w, *bias = (layer.to_step(index, subject.stored(index)) for index in layer.inputs)
    sums = step.accumulators(x, w, *bias)
    if subject.y.dtype == INT32:  # x's zero point may be any, so x is within 255 steps of it
        most = np.abs(step.extremes(UINT8, w, None)).max()
        possible = np.array([-most, most])
    else:
        possible = step.extremes(x.dtype, w, bias[0] if bias else None)
    return (int(sums.min()), int(sums.max())), (int(possible.min()), int(possible.max()))


def accumulators(model: Model, x: Any, *, like: Like | None = None) -> Accumulators:
    """Each layer's largest accumulator on x, and on any input, with the bits that they need.

    x is a batch as `run` takes it, or a folder of pictures. This runs in numpy.

    >>> from lowpcl import QArray, QParams
    >>> w = QArray(np.int8([[3, -1]]))
    >>> model = Model.start((1, 2), QParams(1.0)).then("fully_connected", w)
    >>> accumulators(model, np.int8([[10, 2]]))
    6 bits hold every sum on 1 sample, and 10 bits hold those of any input.
    layer  operator         largest seen  bits  largest possible  bits
    0      FULLY_CONNECTED  28            6     -511              10
    """
    model, samples = as_samples(model, x)
    preset = in_integers(model.preset(like))
    model = replace(model.under(preset))  # a copy, which no other preset rewrites
    given = [*model.inputs, *(state.tensor for state in model.state)]
    results = [a.output for a in model.layers if accumulates(a, model.tensors) or is_dynamic(a)]
    if not results:
        raise ValueError(
            f"like {preset.name}, the model has no layer whose accumulator lowpcl can measure; "
            "that takes a convolution or a dense layer of integer inputs and weights"
        )
    plan = make_plan(model, given, results, preset, 1)
    layers = {number: layer for number, layer in plan.layers.items() if layer.output in results}
    operands = {i for a in layers.values() for i in a.inputs if model.tensors[i].data is None}

    extremes: list[int] = []

    def watch(sums: Array, multipliers: Array) -> Array:
        """A rounding sees the accumulators of every kind of layer."""
        extremes.extend((int(sums.min()), int(sums.max())))
        return np.zeros_like(sums)

    watched = with_changed_rules(preset, rounding=watch, leftover=None, accumulator=64)
    seen: dict[int, list[int]] = {number: [] for number in layers}
    ranges = stored_ranges(model)
    possible = {n: _possible(model, a, ranges) for n, a in layers.items() if not is_dynamic(a)}
    for positions in with_progress(parts_of(plan, samples, _PART_ELEMENTS), "summing", "parts"):
        batch = read_part(model, samples, positions)
        known = Batch(BACKEND.compute(model, batch, sorted(operands), preset), batch.size)
        for number, layer in layers.items():
            extremes[:] = seen[number]
            subject = Subject.of(model, number, known, watched)
            if is_dynamic(layer):
                ends, possible[number] = _dynamic_sums(subject)
                extremes.extend(ends)
            else:
                subject.result()
            seen[number] = [min(extremes), max(extremes)]
    rows = [
        LayerAccumulator(n, layer.opcode, (seen[n][0], seen[n][1]), possible[n])
        for n, layer in layers.items()
    ]
    return Accumulators(tuple(rows), samples.size)
