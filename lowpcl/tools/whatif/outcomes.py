"""What `what_if` returns."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from lowpcl.core.tables import Table, Tabular
from lowpcl.viz.wording import counted

if TYPE_CHECKING:
    from lowpcl.viz.style import Picture


class WidthOutcome(NamedTuple):
    """One setting at one value, against the unchanged model. Shares run from 0 to 1."""

    setting: str
    value: int
    layer: int | None  # None for all layers
    snr: float  # of the model's first output, in dB; infinite if no value changed
    agreement: float | None  # the share of top classes that stayed; None if there are no classes
    accuracy: float | None  # None without labels
    operator: str = ""  # of the layer


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


@dataclass(frozen=True, repr=False)
class WhatIf(Tabular):
    """`rows` has a WidthOutcome for each trial. `accuracy` is that of the unchanged model."""

    rows: tuple[WidthOutcome, ...]
    like: str
    samples: int
    accuracy: float | None

    def plot(self) -> "Picture":
        """A matplotlib figure of the predictions at each width, and of the noise."""
        from .plot import plot_outcomes

        return plot_outcomes(self.rows, self.accuracy)

    def _summary(self) -> str:
        samples = counted(self.samples, "sample")
        lines = [f"Each row is against the unchanged model, run like {self.like} on {samples}."]
        if self.accuracy is not None:
            lines.append(f"Unchanged, its accuracy is {_share(self.accuracy)}.")
        worst: dict[tuple[str, int], WidthOutcome] = {}
        for row in self.rows:
            known = worst.get((row.setting, row.value))
            if row.layer is not None and row.snr < (known.snr if known else math.inf):
                worst[row.setting, row.value] = row
        for row in worst.values():
            lines.append(
                f"Layer {row.layer}, {row.operator}, can least afford {row.setting}={row.value}: "
                f"alone it leaves {row.snr:.1f} dB."
            )
        return "\n".join(lines)

    def _table(self) -> Table:
        columns = {
            "setting": [row.setting for row in self.rows],
            "value": [str(row.value) for row in self.rows],
            "layer": ["all" if r.layer is None else f"{r.layer} {r.operator}" for r in self.rows],
            "SNR (dB)": ["no change" if r.snr == math.inf else f"{r.snr:.1f}" for r in self.rows],
            "agreement": [_share(row.agreement) for row in self.rows],
            "accuracy": [_share(row.accuracy) for row in self.rows],
        }
        used = {name: cells for name, cells in columns.items() if any(cells)}
        return Table(list(used), list(zip(*used.values(), strict=True)), self._summary())

    def _ipython_display_(self) -> None:
        from lowpcl.viz.results import display_with_figure

        display_with_figure(self._table(), self.plot())
