"""What happened when a reader's kernel ran, in words and as a picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from IPython.display import display

from lowpcl.core.checks import Array, Shape
from lowpcl.viz.style import Picture

from .kernel_faults import KernelFault
from .kernel_picture import OTHER_FAULT, RACE, SIGNS, STRAY, Grid, as_text, plot_grids

_MOST_FAULTS, _MOST_PRINTED = 4, 20
_MARKS = {"read": STRAY, "write": STRAY, "race": RACE}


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

    @property
    def _first_wrong(self) -> Shape | None:
        wrong = [] if self.result is None else np.argwhere(self.result != self.expected).tolist()
        return tuple(wrong[0]) if wrong else None

    def _inputs_there(self) -> list[str]:
        """The first wrong element's counterpart, in each input that has one for every element."""
        if (at := self._first_wrong) is None:
            return []
        (_, output), *inputs = self.arrays.items()
        place = int(np.ravel_multi_index(at, output.shape))
        told = [
            f"{name}[{place}] is {as_text(x.flat[place])}"
            for name, x in inputs
            if x.squeeze().shape == output.squeeze().shape
        ]
        return [f"there, {' and '.join(told)}"] if told else []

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
                *self._inputs_there(),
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

    def _marked(self, name: str, title: str, values: Array, kinds: Array) -> Grid:
        """An array with its races, and with the cells just outside it that were touched."""
        marks = {i: _MARKS[f.kind] for f in self.faults if f.array == name for i in f.elements}
        return Grid.of(title, values, kinds, marks)

    def _work_items(self) -> Grid:
        kinds = np.full(np.atleast_1d(self.items)[:2][::-1], "", object)
        for fault in self.faults:
            for item in fault.items:
                kinds[item[:2][::-1]] = _MARKS.get(fault.kind, OTHER_FAULT)
        signs = np.vectorize(lambda kind: SIGNS.get(kind, ""), [object])(kinds)
        labels = np.arange(kinds.shape[-1]).astype(str).astype(object) + signs
        return Grid("Work-items", np.atleast_2d(labels), np.atleast_2d(kinds), kinds.shape)

    def plot(self) -> Picture:
        """The inputs, the goal and the result, with what is wrong, stray or raced for marked.

        Of a large array it shows a window, around the first such element.
        """
        if self.expected is None:
            return plot_grids(self.setting, [], [], ())
        (output, before), *given = self.arrays.items()
        inputs = [self._marked(name, name, x, np.full(x.shape, "")) for name, x in given]
        goal = np.full(before.shape, "right")
        outputs = [self._marked("", f"Goal for {output}", self.expected, goal)]
        if self.result is not None:
            kinds = np.where(self.result == self.expected, "right", "wrong")
            kinds = np.where(self.result == before, "never written", kinds)
            outputs.append(self._marked(output, f"Your {output}", self.result, kinds))
        if any(fault.items for fault in self.faults):
            outputs.append(self._work_items())
        marked = [i for fault in self.faults if fault.array == output for i in fault.elements]
        nearest = np.unravel_index(
            np.clip(min(marked, default=0), 0, before.size - 1), before.shape
        )
        return plot_grids(self.setting, inputs, outputs, self._first_wrong or nearest)

    def _ipython_display_(self) -> None:
        print(self)
        if self.simulate and not self.passed and self.result is not None:
            display(self.plot())  # type: ignore[no-untyped-call]
