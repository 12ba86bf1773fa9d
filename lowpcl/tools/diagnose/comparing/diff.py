"""Where runtimes part on one model, layer by layer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.tables import Table, Tabular
from lowpcl.presets import Like, Preset
from lowpcl.tools.diagnose.partial_runs import name_left_out, run_what_can
from lowpcl.tools.diagnose.studied_layer import Subject, starting_point, tensor_names
from lowpcl.tools.networks.graph import OWN, RIVAL, Model
from lowpcl.tools.networks.inputs import Batch, fitted
from lowpcl.tools.networks.progress import with_progress

from .accuracy import classifies, scores_of, top_classes
from .effects import Effect, effects_on_the_output
from .noise import Noise, float_results, noise_by_layer, own_results
from .reasons import reasons

if TYPE_CHECKING:
    from lowpcl.viz.style import Picture


class LayerDiff(NamedTuple):
    layer: int
    operator: str
    tensor: int  # of several results, the one that differs most
    size: int
    alone: int  # how many values differ when both runtimes get the first one's inputs to the layer
    propagated: int  # how many differ when each runs the whole model
    largest: float  # the largest propagated difference: in steps, or as a real number if float


class Rival(NamedTuple):
    """One runtime against the first."""

    like: str
    layers: tuple[LayerDiff, ...]
    changed: int | None  # how many predictions differ; None if the model makes none that are known
    verdict: str


@dataclass(frozen=True, repr=False)
class Diff(Tabular):
    """What `diff` returns. In a notebook it shows as a table and a plot.

    `rivals` has each runtime after the first, and `layers` the highest counts of any of them.
    `left_out` says, by layer, why a row is missing. Against a float model, `own_noise` has what
    each layer adds when it gets the float inputs, and `noise` what has built up by then. `effects`
    has the few layers whose own noise does most harm to the output, worst first.
    """

    likes: tuple[str, ...]
    layers: tuple[LayerDiff, ...]
    rivals: tuple[Rival, ...] = ()
    noise: tuple[Noise, ...] = ()
    left_out: Mapping[int, str] = field(default_factory=dict, hash=False)
    own_noise: tuple[Noise, ...] = ()
    effects: tuple[Effect, ...] = ()
    _names: Mapping[int, str] = field(default_factory=dict, compare=False)

    @property
    def prediction_changed(self) -> bool | None:
        """Whether any runtime has another top class than the first. None if that is unknown."""
        counts = [rival.changed for rival in self.rivals]
        return any(counts) or (None if None in counts else False)

    @property
    def first(self) -> LayerDiff | None:
        """The first layer whose results differ, if any does."""
        return next((layer for layer in self.layers if layer.propagated or layer.alone), None)

    def plot(self) -> "Picture":
        """A matplotlib figure of each layer's noise, or of the share of its values that differ."""
        from .diff_plot import plot_diff, plot_noise

        if self.own_noise:
            own, built_up = ({n.layer: n.snr for n in ns} for ns in (self.own_noise, self.noise))
            named = self.effects[0].layer if self.effects else None
            return plot_noise(self.layers, own, built_up, named, self.likes[0])
        return plot_diff(self)

    def _on_noise(self) -> Iterator[str]:
        operators, own = {r.layer: r.operator for r in self.layers}, self.own_noise
        # Of equals the earliest is named, as later ones may only copy its noise.
        noisiest = min(own, key=lambda noise: round(noise.snr, 1))
        if self.effects:
            worst, *others = self.effects
            yield (
                f"Layer {worst.layer}, {operators[worst.layer]}, costs the most: its own noise "
                f"alone leaves the output at {worst.snr:.1f} dB."
            )
            if others:
                yield f"Next: {', '.join(f'layer {e.layer} ({e.snr:.1f} dB)' for e in others[:3])}."
        yield (
            f"Given the float model's inputs, layer {noisiest.layer} is the noisiest in its own "
            f"result: its SNR is {noisiest.snr:.1f} dB."
        )
        last = self.noise[-1]
        yield f"All noise together leaves {last.snr:.1f} dB at layer {last.layer}."

    def _summary(self) -> str:
        lines = [*self._on_noise()] if self.own_noise else []
        lines += [rival.verdict for rival in self.rivals]
        return "\n".join([*lines, *name_left_out(self.left_out)])

    def _table(self) -> Table:
        header = ["layer", "operator", "tensor", "bytes"]
        rows: dict[int, list[object]] = {
            r.layer: [r.layer, r.operator, self._names.get(r.tensor, r.tensor), r.size]
            for r in self.layers
        }
        for rival in self.rivals:
            alone = f"{rival.like}: alone" if len(self.rivals) > 1 else "differ alone"
            header += [alone, "propagated", "largest"]
            cells = {r.layer: (r.alone, r.propagated, f"{r.largest:g}") for r in rival.layers}
            for number, row in rows.items():
                row += cells.get(number, ("", "", ""))
        if self.noise:
            header += ["own SNR (dB)", "built-up SNR (dB)", "clipped"]
            shown = {
                n.layer: (f"{own.snr:.1f}", f"{n.snr:.1f}", f"{n.clipped:.2%}")
                for own, n in zip(self.own_noise, self.noise, strict=True)
            }
            for number, row in rows.items():
                row += shown.get(number, ("", "", ""))
        notable = [e.layer for e in self.effects] or [r.layer for r in self.layers if r.alone]
        return Table(header, list(rows.values()), self._summary(), [rows[n] for n in notable])

    def _ipython_display_(self) -> None:
        from lowpcl.viz.results import display_with_figure

        display_with_figure(self._table(), self.plot())


class PresetRun(NamedTuple):
    """All that one preset can compute."""

    preset: Preset
    known: Batch
    left_out: dict[int, str]

    @staticmethod
    def of(model: Model, start: Batch, preset: Preset) -> "PresetRun":
        return PresetRun(preset, *run_what_can(model, start, preset))


def _gaps(a: Array, b: Array) -> Array:
    """The sizes of those differences that there are. NaN counts as equal to NaN."""
    unequal = (a != b) & ((a == a) | (b == b))
    return np.asarray(np.abs(np.subtract(a[unequal], b[unequal], dtype=np.float64)))


def _row(model: Model, number: int, start: Batch, first: PresetRun, other: PresetRun) -> LayerDiff:
    layer, ours = model.layers[number], first.known.values

    def on_first_inputs(run: PresetRun) -> Mapping[int, Array]:
        if run is first and start.values.keys().isdisjoint(layer.outputs):
            return ours
        return Subject.of(model, number, first.known, run.preset).results()

    a, b = on_first_inputs(first), on_first_inputs(other)
    alone = {i: _gaps(a[i], b[i]).size for i in layer.outputs}
    gaps = {i: _gaps(ours[i], other.known.values[i]) for i in layer.outputs}
    tensor = max(layer.outputs, key=lambda i: (alone[i], gaps[i].size))
    size, propagated = sum(ours[i].size for i in gaps), np.concatenate(list(gaps.values()))
    counts = size, sum(alone.values()), propagated.size
    return LayerDiff(number, layer.opcode, tensor, *counts, float(propagated.max(initial=0)))


def _rows(model: Model, start: Batch, first: PresetRun, other: PresetRun) -> tuple[LayerDiff, ...]:
    numbers = [n for n in range(len(model.layers)) if n not in first.left_out | other.left_out]
    compared = with_progress(numbers, "comparing", "layers")
    return tuple(_row(model, number, start, first, other) for number in compared)


def _predictions(model: Model, first: PresetRun, other: PresetRun) -> tuple[int | None, list[str]]:
    """How many differ, and a sentence on them."""
    index = scores_of(model, first.known.values.keys() & other.known.values.keys())
    if index is None or not classifies(model, index):
        return None, []
    a, b = (top_classes(model, index, run.known.values[index]) for run in (first, other))
    if a is None or b is None:
        return None, []
    changed, where = int(np.count_nonzero(a != b)), f"(the top class in tensor {index})"
    if a.size != 1:
        return changed, [f"{changed or 'None'} of the {a.size} predictions changed {where}."]
    outcome = f"changed from {a[0]} to {b[0]}" if changed else f"did not change: it is {a[0]}"
    return changed, [f"The prediction {outcome} {where}."]


def rival_of(model: Model, start: Batch, first: PresetRun, other: PresetRun) -> Rival:
    rows, pair = _rows(model, start, first, other), (first.preset.name, other.preset.name)
    if row := next((row for row in rows if row.propagated or row.alone), None):
        outcome = f"first diverge at layer {row.layer}, {row.operator}"
    elif len(rows) == len(model.layers):
        outcome = "agree on every byte"
    elif rows:
        outcome = (
            f"could be compared in only {len(rows)} of {len(model.layers)} layers. No byte of "
            "those differs, but the others may"
        )
    else:
        outcome = "have no layer to compare"
    changed, predictions = _predictions(model, first, other)
    differ_alone = {row.layer: row.alone > 0 for row in rows}
    why = reasons(model, first.known, first.preset, other.preset, differ_alone)
    verdict = "\n".join([f"{' and '.join(pair)} {outcome}", *why, *predictions])
    return Rival(pair[1], rows, changed, verdict)


def diff(
    model: Model,
    x: Any,
    like: Like | Sequence[Like] = (OWN, RIVAL),
    *,
    given: Mapping[int, Any] | None = None,
    floats: Mapping[Any, Any] | Model | str | PathLike[str] | None = None,
) -> Diff:
    """Run a model under some presets, and count the bytes that differ from the first one's.

    `floats` is the float model, its file, or its tensors by name. It adds each layer's
    signal-to-noise ratio and share of clipped values; one preset is then enough. Layers that cannot
    run are left out. `given` is as in trace.

    >>> from lowpcl import QArray, QParams
    >>> w = QArray(np.int8([[5], [8]]), 0.25)
    >>> model = Model.start((1, 1), QParams(1.0)).then("fully_connected", w, to=QParams(1.0))
    >>> diff(model, np.int8([[1]]), like=("tflite-micro", "xnnpack"))
    tflite-micro and xnnpack first diverge at layer 0, FULLY_CONNECTED
    The prediction changed from 0 to 1 (the top class in tensor 2).
    layer  operator         tensor  bytes  differ alone  propagated  largest
    0      FULLY_CONNECTED  2       2      1             1           1
    """
    asked: list[Any] = list(like) if isinstance(like, tuple | list) else [like]
    if len(asked) < (2 if floats is None else 1):
        raise ValueError(
            f"like is {like!r}; pass two presets or more, such as ('tflite-micro', 'xnnpack')"
        )
    model = fitted(model, x)
    start, presets = starting_point(model, x, given), [model.preset(each) for each in asked]
    runs = (PresetRun.of(model, start, preset) for preset in presets)
    first, rivals = next(runs), []
    noise: tuple[Noise, ...] = ()
    own_noise: tuple[Noise, ...] = ()
    effects: tuple[Effect, ...] = ()
    if floats is not None:
        run_as = model.under(first.preset)
        reals = float_results(run_as, first.known, floats)
        noise = noise_by_layer(run_as, first.known.values, reals, first.left_out)
        own = own_results(run_as, first.known, first.preset, reals, first.left_out)
        own_noise = noise_by_layer(run_as, own, reals, first.left_out)
        if not first.left_out:
            effects = effects_on_the_output(run_as, start, first.preset, own, reals)
    left_out = dict(first.left_out)
    for other in runs:  # one at a time, as each holds every tensor
        rivals.append(rival_of(model, start, first, other))
        left_out = other.left_out | left_out
    highest = {row.layer: row for row in _rows(model, start, first, first)} if noise else {}
    for row in (row for rival in rivals for row in rival.layers):
        known = highest.get(row.layer, row)
        highest[row.layer] = known._replace(
            alone=max(row.alone, known.alone),
            propagated=max(row.propagated, known.propagated),
            largest=max(row.largest, known.largest),
        )
    left_out = dict(sorted(left_out.items()))
    if model.layers and not highest:
        raise ValueError(" ".join(["no layer can be compared.", *name_left_out(left_out)]))
    likes, layers = tuple(preset.name for preset in presets), tuple(sorted(highest.values()))
    return Diff(
        likes, layers, tuple(rivals), noise, left_out, own_noise, effects, tensor_names(model)
    )
