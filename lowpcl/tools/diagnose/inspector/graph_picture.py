"""A network as a still picture, coloured by where two sides part."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch, Rectangle

from lowpcl.viz.style import GREY, INK, Picture, canvas, styled

from .comparison import DIFFERS, INHERITS, SAME, UNKNOWN, Comparison
from .layout import BOX_HEIGHT, Layout

FILLS = {SAME: "#CFE8F7", DIFFERS: "#EE8A4D", INHERITS: "#FBE7B5", UNKNOWN: "white"}
SIGNS = {SAME: "", DIFFERS: " !", INHERITS: " ~", UNKNOWN: ""}  # for those who see no colours
_LEAST_WIDTH, _KEY_LINE = 230, 17  # pixels


def states_shown(c: Comparison) -> list[str]:
    return [state for state in FILLS if any(found.state == state for found in c.findings)]


@styled
def plot_graph(c: Comparison, layout: Layout, chosen: int, height: int | None = None) -> Picture:
    """The whole graph. With a `height`, only a narrow window on the chosen layer."""
    states = states_shown(c)
    key_height = _KEY_LINE * len(states) + 8
    whole = np.array([layout.width, layout.height])
    size = np.array([_LEAST_WIDTH, height - key_height]) if height else whole.clip(_LEAST_WIDTH)
    centre = np.array([layout.boxes[chosen].x, layout.boxes[chosen].y])
    left, top = np.where(size < whole, (centre - size / 2).clip(0, whole - size), 0)
    left -= max(size[0] - layout.width, 0) / 2

    figure, axes = canvas(round(size[1]) + key_height, round(size[0]))
    axes.set_position((0, 0, 1, size[1] / (size[1] + key_height)))
    axes.set(xlim=(left, left + size[0]), ylim=(top + size[1], top))
    lines = [arrow.points for arrow in layout.arrows]
    colours = [INK if chosen in (arrow.source, arrow.target) else GREY for arrow in layout.arrows]
    axes.add_collection(LineCollection(lines, colors=colours, lw=0.8), autolim=False)
    axes.plot(*np.reshape([line[-1] - (0, 2) for line in lines], (-1, 2)).T, "v", ms=3, c=GREY)
    for number, box in enumerate(layout.boxes):
        if not top - BOX_HEIGHT < box.y < top + size[1] + BOX_HEIGHT:
            continue
        state = c.findings[number].state if number < len(c.findings) else UNKNOWN
        corner = box.x - box.width / 2, box.y - BOX_HEIGHT / 2
        edge, weight = (INK, 2) if number == chosen else (GREY, 0.6)
        axes.add_artist(
            Rectangle(corner, box.width, BOX_HEIGHT, fc=FILLS[state], ec=edge, lw=weight)
        )
        label = f"{box.operator}{SIGNS[state]}\n{box.shape}"
        axes.text(box.x, box.y + 1, label, ha="center", va="center", size=7, clip_on=True)
    keys = [Patch(fc=FILLS[state], ec=GREY, label=state + SIGNS[state]) for state in states]
    figure.legend(handles=keys, loc="upper left", fontsize=8, borderaxespad=0.1)
    return figure
