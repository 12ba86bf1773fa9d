"""A network as a graph, coloured by where two sides part."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.patches import FancyArrowPatch, Patch, Rectangle

from lowpcl.tools.diagnose.comparing.diff_plot import short_name
from lowpcl.tools.networks.graph import Model
from lowpcl.viz.style import GREY, WIDTH, Picture, canvas, styled

from .comparison import DIFFERS, INHERITS, SAME, UNKNOWN, Comparison

_FILLS = {SAME: "#CFE8F7", DIFFERS: "#EE8A4D", INHERITS: "#FBE7B5", UNKNOWN: "white"}
_SIGNS = {DIFFERS: " !", INHERITS: " ~"}  # so that colour is never the only difference
_MARGIN, _LEGEND = 20, 30  # pixels
_MOST_NAMED = 50  # layers; with more, a box holds only a number


class Grid(NamedTuple):
    """Where the layers lie, in pixels. Rows run to and fro, so that neighbours always touch."""

    layers: int

    @property
    def columns(self) -> int:
        return min(max(self.layers, 6), 10) if self.layers <= _MOST_NAMED else 16

    @property
    def box(self) -> tuple[float, float]:
        return 0.8 * (WIDTH - 2 * _MARGIN) / self.columns, 34 if self.layers <= _MOST_NAMED else 16

    @property
    def height(self) -> int:
        return round(self.centre(self.layers - 1)[1] + self.box[1] / 2 + _MARGIN)

    def centre(self, number: int) -> tuple[float, float]:
        row, column = divmod(number, self.columns)
        column = self.columns - 1 - column if row % 2 else column
        x = _MARGIN + (column + 0.5) * (WIDTH - 2 * _MARGIN) / self.columns
        return x, _LEGEND + (row + 0.75) * 1.75 * self.box[1]

    def shares(self, number: int) -> tuple[float, ...]:
        """A layer's left, top, width and height, in per cent of the picture's."""
        (x, y), (w, h) = self.centre(number), self.box
        return tuple(np.divide((x - w / 2, y - h / 2, w, h), (WIDTH, self.height) * 2) * 100)


def edges(model: Model) -> Iterator[tuple[int, int]]:
    """From the layer that makes a tensor to each layer that reads it."""
    makers = {i: number for number, layer in enumerate(model.layers) for i in layer.outputs}
    for number, layer in enumerate(model.layers):
        yield from ((source, number) for source in {makers[i] for i in layer.inputs if i in makers})


def _arrow(grid: Grid, source: int, target: int) -> FancyArrowPatch:
    start, end = np.array(grid.centre(source)), np.array(grid.centre(target))
    look: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 7, "shrinkA": 0, "shrinkB": 0}
    if target == source + 1:
        to_edge = np.sign(end - start) * grid.box / 2
        start, end = start + to_edge, end - to_edge
    elif start[1] == end[1]:  # an arch over the layers in between
        look["connectionstyle"] = f"arc3,rad={0.9 * grid.box[1] / (start[0] - end[0])}"
        start[1] = end[1] = start[1] - grid.box[1] / 2
    else:
        start[1], end[1] = start[1] + grid.box[1] / 2, end[1] - grid.box[1] / 2
    return FancyArrowPatch(tuple(start), tuple(end), color="#666666", lw=0.7, zorder=0, **look)


@styled
def plot_graph(c: Comparison) -> Picture:
    grid = Grid(len(c.findings))
    (figure, axes), (w, h) = canvas(grid.height), grid.box
    for source, target in edges(c.model):
        axes.add_artist(_arrow(grid, source, target))
    boxes = []
    for number, (layer, found) in enumerate(zip(c.model.layers, c.findings, strict=True)):
        (x, y), label = grid.centre(number), f"{number}{_SIGNS.get(found.state, '')}"
        label += f"\n{short_name(layer.opcode)[: int(w / 6.4)]}" * (grid.layers <= _MOST_NAMED)
        boxes.append(Rectangle((x - w / 2, y - h / 2), w, h))
        axes.text(x, y + 1, label, ha="center", va="center", size=8)
    states = [found.state for found in c.findings]
    axes.add_collection(PatchCollection(boxes, fc=[_FILLS[s] for s in states], ec=GREY, lw=0.6))
    keys = [
        Patch(fc=fill, ec=GREY, label=state + (f" ({_SIGNS[state][1]})" if state in _SIGNS else ""))
        for state, fill in _FILLS.items()
        if state in states
    ]
    figure.legend(handles=keys, loc="upper left", ncols=4, columnspacing=1.2)
    return figure
