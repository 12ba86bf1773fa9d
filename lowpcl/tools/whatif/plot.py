"""The figure of `what_if`. Import it late, as matplotlib is slow to import."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

from matplotlib.ticker import MaxNLocator

from lowpcl.viz.style import GREY, Picture, panels, styled


class Trial(Protocol):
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


def _draw(axes: Any, lines: dict[str, list[tuple[int, float]]], **texts: str) -> None:
    """An infinite SNR has no place on the axis, so its point is left out."""
    for label, points in lines.items():
        places, heights = zip(*sorted(points), strict=True)
        finite = [height if math.isfinite(height) else math.nan for height in heights]
        axes.plot(places, finite, "o-", markersize=4, linewidth=1.2, label=label, clip_on=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(**texts)
    axes.grid(axis="y")
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.2), ncols=2, borderaxespad=0, fontsize=8.5)


@styled
def plot_outcomes(rows: Sequence[Trial], unchanged: float | None) -> Picture:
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

    legend_height = 0.2 * math.ceil(max(len(noise), len(by_layer)) / 2)
    figure, (left, right) = panels(2, height=3.1 + legend_height, bottom=0.6 + legend_height)
    snr = "SNR of the output (dB)"
    if kept:
        what = "agreement (%)" if unchanged is None else "accuracy (%)"
        if unchanged is not None:
            left.axhline(100 * unchanged, color=GREY, linestyle="--", linewidth=1)
        _draw(left, kept, title="All layers changed", xlabel="bits", ylabel=what)
        left.set_ylim(0, 100)
    else:
        _draw(left, noise, title="All layers changed", xlabel="bits", ylabel=snr)
    if by_layer:
        _draw(
            right, by_layer, title="One layer changed: lower is worse", xlabel="layer", ylabel=snr
        )
    elif kept:
        _draw(right, noise, title="No point where nothing changed", xlabel="bits", ylabel=snr)
    else:
        right.set_axis_off()
    return figure
