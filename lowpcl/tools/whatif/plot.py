"""The figure of `what_if`. Import it late, as matplotlib is slow to import."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from matplotlib.ticker import MaxNLocator

from lowpcl.viz.charts import line_style
from lowpcl.viz.style import GREY, Picture, panels, styled


class PlottedRow(Protocol):
    """What the figure needs of a row."""

    @property
    def setting(self) -> str: ...
    @property
    def value(self) -> int: ...
    @property
    def layer(self) -> int | None: ...
    @property
    def snr(self) -> float: ...
    @property
    def agreement(self) -> float | None: ...
    @property
    def accuracy(self) -> float | None: ...


class _Panel(NamedTuple):
    lines: dict[str, list[tuple[int, float]]]
    title: str
    xlabel: str
    ylabel: str


def _draw(axes: Any, panel: _Panel) -> None:
    """An infinite SNR has no place on the axis, so its point is left out."""
    for index, (label, points) in enumerate(panel.lines.items()):
        places, heights = zip(*sorted(points), strict=True)
        finite = [height if math.isfinite(height) else math.nan for height in heights]
        axes.plot(places, finite, **line_style(index), linewidth=1.2, label=label, clip_on=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title=panel.title, xlabel=panel.xlabel, ylabel=panel.ylabel)
    axes.grid(axis="y")
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.23), ncols=2, borderaxespad=0, fontsize=8.5)


@styled
def plot_outcomes(rows: Sequence[PlottedRow], unchanged: float | None) -> Picture:
    kept: dict[str, list[tuple[int, float]]] = {}
    noise: dict[str, list[tuple[int, float]]] = {}
    by_layer: dict[str, list[tuple[int, float]]] = {}
    for row in rows:
        share = row.agreement if row.accuracy is None else row.accuracy
        if row.layer is not None:
            by_layer.setdefault(f"{row.setting}={row.value}", []).append((row.layer, row.snr))
            continue
        noise.setdefault(row.setting, []).append((row.value, row.snr))
        if share is not None:
            kept.setdefault(row.setting, []).append((row.value, 100 * share))

    snr = "SNR of the output (dB)"
    what = "agreement (%)" if unchanged is None else "accuracy (%)"
    drawn = [_Panel(kept, "Predictions, with all layers changed", "bits", what)] if kept else []
    if not by_layer or not kept:
        drawn.append(_Panel(noise, "Noise: no point means no change", "bits", snr))
    if by_layer:
        has_curves = any(len(points) > 1 for points in noise.values())
        by_layer_panel = _Panel(by_layer, "One layer changed: lower is worse", "layer", snr)
        drawn = [*drawn, by_layer_panel] if has_curves else [by_layer_panel]

    legend_height = 0.2 * math.ceil(max(len(panel.lines) for panel in drawn) / 2)
    figure, each = panels(len(drawn), height=3.1 + legend_height, bottom=0.65 + legend_height)
    for axes, panel in zip(each, drawn, strict=True):
        _draw(axes, panel)
        if panel.lines is kept:
            axes.set_ylim(0, 100)
            if unchanged is not None:
                axes.axhline(100 * unchanged, color=GREY, linestyle="--", linewidth=1)
    return figure
