"""A layer's maps side by side, and which element lies under a click.

All are drawn on one pair of axes. Axes and ticks for each would triple the time of a redraw.
"""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from lowpcl.viz.charts import SIGNED
from lowpcl.viz.style import BLUE, GREY, INK, RED, Picture, canvas, styled

from .layer_maps import EQUAL, HIGHER, INHERITED, LOWER, NOT_DUMPED, Map

WIDTH, HEIGHT = 610, 196  # in pixels, as are all places here
_TOP, _SIDE, _LABELS = 20, 112, 40
_KEY_TOP = _TOP + _SIDE + 36
_LOOKS = {
    NOT_DUMPED: ("not dumped", "#DDDDDD"),
    EQUAL: ("same", "white"),
    INHERITED: ("inherited", "#F2CE7E"),
    HIGHER: ("higher", BLUE),
    LOWER: ("lower", RED),
}


class Frame(NamedTuple):
    """Where a map lies in the picture."""

    map: Map
    left: float
    width: float

    def pixel(self, row: float, column: float) -> tuple[float, float]:
        rows, columns = np.multiply(self.map.cells.shape, self.map.block)
        return self.left + (column + 0.5) / columns * self.width, _TOP + (row + 0.5) / rows * _SIDE


def frames(maps: list[Map]) -> list[Frame]:
    room = (WIDTH - 8) / max(len(maps), 3)
    return [Frame(each, n * room + _LABELS, room - _LABELS) for n, each in enumerate(maps)]


def place_at(maps: list[Map], x: float, y: float) -> int | None:
    """The flat index of the output's element that is drawn at this pixel, if one is."""
    for frame in frames(maps):
        down, across = (y - _TOP) / _SIDE, (x - frame.left) / frame.width
        if 0 <= down < 1 and 0 <= across < 1:
            rows, columns = frame.map.places.shape
            place = int(frame.map.places[int(down * rows), int(across * columns)])
            return place if place >= 0 else None
    return None


def _show(axes: Any, colours: Any, left: float, top: float, width: float, height: float) -> None:
    extent = left, left + width, top + height, top
    axes.imshow(colours, aspect="auto", interpolation="nearest", extent=extent)
    axes.add_artist(Rectangle((left, top), width, height, fill=False, ec=GREY, lw=0.6))


def _draw_values(axes: Any, frame: Frame, zero: float) -> None:
    """Blue above real zero and orange below it, with a key underneath."""
    cells = np.ma.masked_invalid(frame.map.cells.astype(float))
    low, high = cells.filled(zero).min(initial=zero), cells.filled(zero).max(initial=zero)
    reach = max(high - zero, zero - low) or 1

    def colours(values: Any) -> Any:
        return SIGNED.with_extremes(bad=GREY)(0.5 + (values - zero) / reach / 2, bytes=True)

    _show(axes, colours(cells), frame.left, _TOP, frame.width, _SIDE)
    _show(axes, colours(np.linspace([low], [high], 32).T), frame.left, _KEY_TOP, frame.width, 7)
    axes.text(frame.left, _KEY_TOP + 20, f"{low:.5g}", size=7.5)
    axes.text(frame.left + frame.width, _KEY_TOP + 20, f"{high:.5g}", size=7.5, ha="right")


def _ticks(count: int) -> list[tuple[int, str]]:
    places = MaxNLocator(3, integer=True, min_n_ticks=1).tick_values(0, max(count - 1, 1))
    ticks = [int(place) for place in places if 0 <= place < count]
    return [(tick, f"{tick / 1000:g}k" if tick and count > 2000 else str(tick)) for tick in ticks]


def _draw_labels(axes: Any, frame: Frame) -> None:
    shown, left, bottom, marks = frame.map, frame.left, _TOP + _SIDE, []
    for row, label in _ticks(shown.shape[0]):
        y = frame.pixel(row, 0)[1]
        marks.append([(left - 3, y), (left, y)])
        axes.text(left - 4, y + 1, label, size=7, ha="right", va="center")
    for column, label in _ticks(shown.shape[1]):
        x = frame.pixel(0, column)[0]
        marks.append([(x, bottom), (x, bottom + 3)])
        axes.text(x, bottom + 13, label, size=7, ha="center")
    axes.add_collection(LineCollection(marks, colors=GREY, lw=0.8), autolim=False)
    axes.text(left + frame.width, _TOP - 6, shown.title, size=8, ha="right")
    names = "{} \N{DOWNWARDS ARROW}  {} \N{RIGHTWARDS ARROW}".format(*shown.axes)
    axes.text(left + frame.width, bottom + 27, names, size=7.5, ha="right")
    if shown.ring is not None:
        axes.plot(*frame.pixel(*shown.ring), "o", ms=8, mfc="none", mec=INK)


@styled
def plot_maps(maps: list[Map]) -> Picture:
    figure, axes = canvas(HEIGHT, WIDTH)
    palette, kinds = to_rgba_array([colour for _, colour in _LOOKS.values()]), set[int]()
    for frame in frames(maps):
        if frame.map.zero is None:
            _show(axes, palette[frame.map.cells], frame.left, _TOP, frame.width, _SIDE)
            kinds.update(np.unique(frame.map.cells).tolist())
        else:
            _draw_values(axes, frame, frame.map.zero)
        _draw_labels(axes, frame)
    if kinds:
        keys = [Patch(label=_LOOKS[k][0], fc=_LOOKS[k][1], ec=GREY) for k in sorted(kinds)]
        spacing = {"handlelength": 1, "handletextpad": 0.4, "columnspacing": 1, "borderaxespad": 0}
        axes.legend(handles=keys, loc="lower right", ncols=2, fontsize=7.5, **spacing)
    if not maps:
        axes.text(WIDTH / 2, HEIGHT / 2, "This layer has no values to draw.", ha="center")
    return figure
