"""A kernel's arrays as grids of numbers, with its faults marked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from lowpcl.core.checks import Array, Shape
from lowpcl.viz.charts import draw_cells
from lowpcl.viz.style import GREY, Picture, styled

STRAY, RACE, OTHER_FAULT = "stray access (!)", "race (*)", "other fault"
SIGNS = {STRAY: "!", RACE: "*"}
_COLOURS = {
    "": "#F2F2F2",
    "outside": "white",
    "right": "#CFE8F7",
    "wrong": "#F7D58C",
    "never written": "white",
    STRAY: "#EE8A4D",
    RACE: "#DFA5C5",
    OTHER_FAULT: "#BBBBBB",
}
_MOST_ROWS, _WINDOW_COLUMNS, _FARTHEST_STRAY = 12, 16, 16
_WIDTH, _MARGIN, _CELL_WIDTH, _CELL_HEIGHT = 8.0, 0.2, 0.42, 0.27  # inches
_LETTER, _NARROWEST_LETTER = 0.085, 0.06  # inches


def as_text(value: Any) -> str:
    """Words of uint32 hold packed bytes, which hexadecimal keeps apart."""
    return f"{value:08x}" if isinstance(value, np.uint32) else f"{value:.10g}"


class Grid(NamedTuple):
    """Each cell's label, and its key in _COLOURS. Both are matrices, whatever the array's shape."""

    title: str
    labels: Array
    kinds: Array
    shape: Shape
    before: int = 0  # how many cells come before the array's first

    @staticmethod
    def of(title: str, values: Array, kinds: Array, marks: Mapping[int, str]) -> "Grid":
        """`marks` are kinds by flat index. One that is outside the array is drawn near its end."""
        width = values.shape[-1] if values.ndim > 1 else 1
        reach = width if values.ndim > 1 else min(max(values.size, 4), _FARTHEST_STRAY)
        near = [min(max(i, -reach), values.size + reach - 1) for i in marks]
        start, stop = min([0, *near]), max([values.size - 1, *near]) + 1
        before, after = -(start // width) * width, stop - values.size + -stop % width
        labels = np.pad(np.array([as_text(v) for v in values.flat], object), (before, after))
        kinds = np.pad(kinds.astype(object).ravel(), (before, after), constant_values="outside")
        labels[kinds == "never written"], labels[kinds == "outside"] = "", "·"
        for i, mark in zip(near, marks.values(), strict=True):
            labels[before + i] = labels[before + i].rstrip("·!*") + SIGNS[mark]
            kinds[before + i] = mark
        matrix = (-1, width) if values.ndim > 1 else (1, -1)
        return Grid(title, labels.reshape(matrix), kinds.reshape(matrix), values.shape, before)

    @property
    def letters(self) -> int:
        return max(4, *map(len, self.labels.flat))

    @property
    def legible_columns(self) -> int:
        return int(_WIDTH / (_NARROWEST_LETTER * self.letters))

    def _focus(self, wrong: Shape, output: Shape) -> tuple[int, int]:
        """Its first mark, or else the wrong element's place along each axis that it shares."""
        marked = np.argwhere(np.isin(self.kinds, [STRAY, RACE, OTHER_FAULT]))
        if len(marked):
            return int(marked[0, 0]), int(marked[0, 1])
        row = column = 0
        if self.shape[-1] == output[-1]:
            column = wrong[-1]
        if len(self.shape) > 1 and self.shape[:-1] in (output[:-1], output):
            leading = self.shape[:-1]
            row = int(np.ravel_multi_index(wrong[: len(leading)], leading))
        return row, column

    def window(self, wrong: Shape, output: Shape, columns: int) -> "Grid":
        """All of it if that is legible, and else the part around its focus."""
        (height, width), (row, column) = self.labels.shape, self._focus(wrong, output)
        title, rows = self.title, min(height, _MOST_ROWS)
        columns = width if width <= self.legible_columns else min(columns, width)
        top = min(max(row - rows // 2, 0), height - rows)
        left = min(max(column - columns // 2, 0), width - columns)
        if rows < height:
            first = top - self.before // width
            title += f", rows {first} to {first + rows - 1}"
        if columns < width:
            name, first = ("columns", left) if height > 1 else ("elements", left - self.before)
            title += f", {name} {first} to {first + columns - 1}"
        part = np.s_[top : top + rows, left : left + columns]
        return self._replace(title=title, labels=self.labels[part], kinds=self.kinds[part])


def _arranged(groups: list[list[Grid]]) -> list[tuple[Grid, float, float, float, float]]:
    """Each grid's left, bottom, width and height. Each group starts a new line."""
    boxes, bottom = [], 0.25
    for grids in groups:
        left, top = _MARGIN, bottom + 0.4
        for grid in grids:
            rows, columns = grid.labels.shape
            width = min(max(_CELL_WIDTH, _LETTER * grid.letters) * columns, _WIDTH)
            room = max(width, 0.09 * len(grid.title))
            if left > _MARGIN and left + room > _MARGIN + _WIDTH:
                left, top = _MARGIN, bottom + 0.4
            height = _CELL_HEIGHT * rows
            boxes.append((grid, left, top + height, width, height))
            left, bottom = left + room + 0.35, max(bottom, top + height)
    return boxes


@styled
def plot_grids(heading: str, inputs: list[Grid], outputs: list[Grid], wrong: Shape) -> Picture:
    """`wrong` is the index, in the first of `outputs`, of the element to look at."""
    columns = min([_WINDOW_COLUMNS, *(grid.legible_columns for grid in inputs + outputs)])
    boxes = _arranged(
        [[g.window(wrong, outputs[0].shape, columns) for g in group] for group in (inputs, outputs)]
    )
    size = _WIDTH + 2 * _MARGIN, max((low for _, _, low, _, _ in boxes), default=0) + 0.5
    figure = Picture(size, dpi=100, facecolor="white")
    figure.text(_MARGIN / _WIDTH, 1 - 0.1 / size[1], heading, va="top")
    for grid, left, low, width, height in boxes:
        axes = figure.add_axes((left, size[1] - low, width, height) / np.tile(size, 2))
        colours = to_rgba_array([_COLOURS[kind] for kind in grid.kinds.flat])
        tall = _CELL_HEIGHT * grid.labels.shape[1] / width
        draw_cells(axes, colours.reshape(*grid.kinds.shape, 4), grid.labels, tall)
        axes.set(title=grid.title, anchor="NW")
    used = {kind for grid, *_ in boxes for kind in grid.kinds.flat} - {"", "outside", "right"}
    keys = [Patch(fc=fill, ec=GREY, label=kind) for kind, fill in _COLOURS.items() if kind in used]
    figure.legend(handles=keys, loc="lower left", ncols=5)
    return figure
