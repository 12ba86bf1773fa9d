"""What happened when a reader's kernel ran, in words and as a picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from IPython.display import display
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from lowpcl.core.checks import Array
from lowpcl.viz.charts import draw_cells
from lowpcl.viz.style import Picture, styled

from .kernel_faults import KernelFault

_MOST_FAULTS, _MOST_PRINTED, _MOST_ROWS, _MOST_COLUMNS = 4, 20, 12, 48
_CELL, _WIDTH, _MARGIN = 0.42, 8.0, 0.2  # inches
_COLOURS = {
    "": "#F2F2F2",
    "outside": "white",
    "right": "#CFE8F7",
    "wrong": "#F7D58C",
    "never written": "white",
    "stray access (!)": "#EE8A4D",
    "race (*)": "#DFA5C5",
    "other fault": "#BBBBBB",
}
_MARKS = {"read": "stray access (!)", "write": "stray access (!)", "race": "race (*)"}
_SIGNS = {"stray access (!)": "!", "race (*)": "*"}
_Grid = tuple[Array, Array]  # each cell's label, and its key in _COLOURS


@dataclass(frozen=True, repr=False)
class KernelReport:
    """What `check_kernel` returns. `reports` are Oclgrind's own, or None if it did not run."""

    name: str
    items: int | tuple[int, ...]
    error: str | None = None  # how the result differs, or why there is none
    stray_bytes: int = 0  # written outside the arrays
    seconds: Array | None = None  # of each run, and None unless the kernel passed
    reports: list[str] | None = None
    simulate: bool = True
    source: str = ""
    faults: Sequence[KernelFault] = ()
    warnings: Sequence[KernelFault] = ()  # the compiler's, which may explain a failure
    printed: str = ""  # by printf
    arrays: Mapping[str, Array] = field(default_factory=dict)  # as passed, the output first
    setting: str = ""  # the launch's size and its integer arguments, in words
    expected: Array | None = None
    result: Array | None = None

    @property
    def passed(self) -> bool:
        return not (self.error or self.faults)

    def __repr__(self) -> str:
        if self.passed and self.reports is not None:
            lines = ["right result", "no stray access, race or uninitialised value"]
        elif self.passed:
            why = ", as Oclgrind is not installed or cannot run it" if self.simulate else ""
            checked = "no bytes overwritten next to the arrays"
            lines = ["right result", f"{checked}; stray reads and races went unchecked{why}"]
        else:
            wrong = self.error if self.result is None else f"wrong result: {self.error}"
            verdict = wrong if self.error else "right result this time, but it is not safe"
            lines = [
                str(verdict),
                *self._told(self.faults),
                *self._told(self.warnings, "warning, "),
            ]
        lines += [f"printed: {line}" for line in self.printed.splitlines()[:_MOST_PRINTED]]
        return "\n".join(f"{self.name}: {line}" for line in lines)

    def _told(self, faults: Sequence[KernelFault], prefix: str = "") -> list[str]:
        firsts: dict[object, KernelFault] = {}
        for fault in faults:
            firsts.setdefault((fault.kind, fault.lines, fault.array), fault)
        code = dict(enumerate(self.source.split("\n"), 1))
        return [
            prefix
            + fault.text
            + "".join(f"\n{n:6} | {code.get(n, '').strip()}" for n in fault.lines)
            for fault in list(firsts.values())[:_MOST_FAULTS]
        ]

    def _marked(self, name: str, values: Array, kinds: Array) -> _Grid:
        """An array with its races, and with the cells just outside it that were touched."""
        marks = {i: _MARKS[f.kind] for f in self.faults if f.array == name for i in f.elements}
        width = values.shape[-1] if values.ndim > 1 else 1
        reach = width if values.ndim > 1 else min(max(values.size, 4), 16)
        near = [min(max(i, -reach), values.size + reach - 1) for i in marks]
        start, stop = min([0, *near]), max([values.size - 1, *near]) + 1
        extra = -(start // width) * width, stop - values.size + -stop % width
        form = "08x" if values.dtype == np.uint32 else ".10g"  # such words hold packed bytes
        labels = np.pad(np.array([f"{v:{form}}" for v in values.flat], object), extra)
        kinds = np.pad(kinds.astype(object).ravel(), extra, constant_values="outside")
        labels[kinds == "never written"], labels[kinds == "outside"] = "", "·"
        for i, mark in zip(near, marks.values(), strict=True):
            labels[i + extra[0]] = labels[i + extra[0]].rstrip("·!*") + _SIGNS[mark]
            kinds[i + extra[0]] = mark
        shape = (-1, width) if values.ndim > 1 else (1, -1)
        return labels.reshape(shape), kinds.reshape(shape)

    def _grids(self) -> dict[str, _Grid]:
        if self.expected is None:
            return {}
        (output, before), *inputs = self.arrays.items()
        grids = {name: self._marked(name, x, np.full(x.shape, "")) for name, x in inputs}
        grids[f"Goal for {output}"] = self._marked(
            "", self.expected, np.full(before.shape, "right")
        )
        if self.result is not None:
            kinds = np.where(self.result == self.expected, "right", "wrong")
            kinds = np.where(self.result == before, "never written", kinds)
            grids[f"Your {output}"] = self._marked(output, self.result, kinds)
        if any(fault.items for fault in self.faults):
            kinds = np.full(np.atleast_1d(self.items)[:2][::-1], "", object)
            for fault in self.faults:
                for item in fault.items:
                    kinds[item[:2][::-1]] = _MARKS.get(fault.kind, "other fault")
            signs = np.vectorize(lambda kind: _SIGNS.get(kind, ""), [object])(kinds)
            labels = np.arange(kinds.shape[-1]).astype(str).astype(object) + signs
            grids["Work-items"] = np.atleast_2d(labels), np.atleast_2d(kinds)
        return grids

    @styled
    def plot(self) -> Picture:
        """The inputs, the goal and the result, with what is wrong, stray or raced for marked."""
        boxes, left, top, bottom = [], _MARGIN, 0.65, 0.0
        for title, (labels, kinds) in self._grids().items():
            if len(labels) > _MOST_ROWS or labels.shape[1] > _MOST_COLUMNS:
                title += " (its start)"
            labels, kinds = (x[:_MOST_ROWS, :_MOST_COLUMNS] for x in (labels, kinds))
            longest = max(map(len, labels.flat))
            width = min(max(_CELL, 0.085 * longest) * labels.shape[1], _WIDTH)
            if left > _MARGIN and (left + width > _MARGIN + _WIDTH or title.startswith("Goal")):
                left, top = _MARGIN, bottom + 0.4
            height = 0.27 * len(labels)
            boxes.append((title, labels, kinds, left, top + height, width, height))
            left, bottom = left + max(width, 0.09 * len(title)) + 0.35, max(bottom, top + height)
        figure = Picture((_WIDTH + 2 * _MARGIN, bottom + 0.5), dpi=100, facecolor="white")
        figure.text(_MARGIN / _WIDTH, 1 - 0.1 / (bottom + 0.5), self.setting, va="top")
        inches = np.tile(figure.get_size_inches(), 2)
        for title, labels, kinds, left, low, width, height in boxes:
            axes = figure.add_axes((left, inches[1] - low, width, height) / inches)
            colours = to_rgba_array([_COLOURS[kind] for kind in kinds.flat])
            tall = 0.27 * labels.shape[1] / width
            draw_cells(axes, colours.reshape(*kinds.shape, 4), labels, tall)
            axes.set(title=title, anchor="NW")
        used = {kind for box in boxes for kind in box[2].flat} - {"", "outside", "right"}
        keys = [
            Patch(fc=c, ec="#999999", label=kind) for kind, c in _COLOURS.items() if kind in used
        ]
        figure.legend(handles=keys, loc="lower left", ncols=5)
        return figure

    def _ipython_display_(self) -> None:
        print(self)
        if self.simulate and not self.passed and self.result is not None:
            display(self.plot())  # type: ignore[no-untyped-call]
