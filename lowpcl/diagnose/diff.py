"""Where two runtimes part on one model, layer by layer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ..core.presets import Like, as_preset
from ..core.tables import Table, Tabular
from ..models.graph import Model
from ..models.inputs import Batch, check_inputs
from ..models.on_reference import BACKEND
from ..models.plans import reachable
from .subjects import Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LayerDiff(NamedTuple):
    layer: int
    operator: str
    tensor: int
    size: int
    alone: int  # how many values differ when both runtimes get the first one's inputs to the layer
    propagated: int  # how many differ when each runs the whole model
    largest: float  # the largest propagated difference: in steps, or as a real number if float


@dataclass(frozen=True, repr=False)
class Diff(Tabular):
    """What `diff` returns. In a notebook it shows as a table and a plot."""

    likes: tuple[str, str]
    layers: tuple[LayerDiff, ...]

    @property
    def first(self) -> LayerDiff | None:
        """The first layer whose results differ, if any does."""
        return next((layer for layer in self.layers if layer.propagated), None)

    def plot(self) -> "Figure":
        """A matplotlib figure of the share of each layer's values that differ."""
        from ..viz.diff import plot_diff  # only now, as matplotlib is slow to import

        return plot_diff(self)

    def _table(self) -> Table:
        pair, first = " and ".join(self.likes), self.first
        verdict = f"{pair} agree on every byte"
        if first is not None:
            verdict = f"{pair} first diverge at layer {first.layer}, {first.operator}"
        header = ("layer", "operator", "tensor", "bytes", "differ alone", "propagated", "largest")
        return Table(header, [(*row[:-1], f"{row.largest:g}") for row in self.layers], verdict)

    def _ipython_display_(self) -> None:
        from IPython.display import publish_display_data

        publish: Any = publish_display_data
        publish({"text/plain": repr(self), "text/html": self._repr_html_()})
        publish({"text/plain": "<Figure>", "image/png": cast(Any, self.plot())._repr_png_()})


def diff(model: Model, x: Any, like: tuple[Like, Like] = ("tflite-micro", "xnnpack")) -> Diff:
    """Run a model under two presets, and count each layer's differing bytes. Needs no OpenCL.

    >>> from lowpcl import QArray, QParams
    >>> w = QArray(np.int8([[5], [8]]), 0.25)
    >>> model = Model.start((1, 1), QParams(1.0)).then("fully_connected", w, to=QParams(1.0))
    >>> diff(model, np.int8([[1]]), like=("tflite-micro", "xnnpack"))
    tflite-micro and xnnpack first diverge at layer 0, FULLY_CONNECTED
    layer  operator         tensor  bytes  differ alone  propagated  largest
    0      FULLY_CONNECTED  2       2      1             1           1
    """
    if not isinstance(like, tuple | list) or len(like) != 2:
        raise ValueError(f"like is {like!r}; pass two presets, such as ('tflite-micro', 'xnnpack')")
    a, b = map(as_preset, like)
    start, rows = check_inputs(model, x), []
    traces = [BACKEND.compute(model, start, reachable(model, start.values), p) for p in (a, b)]
    for number, layer in enumerate(model.layers):
        own = Subject.of(model, number, Batch(traces[0], start.size), b).results()
        base, whole, alone = (
            np.concatenate([values[i].ravel() for i in layer.outputs], dtype=np.float64)
            for values in (*traces, own)
        )
        counts = (int(np.count_nonzero(y != base)) for y in (alone, whole))
        largest = float(np.abs(whole - base).max(initial=0))
        rows.append(
            LayerDiff._make((number, layer.opcode, layer.output, base.size, *counts, largest))
        )
    return Diff((a.name, b.name), tuple(rows))
