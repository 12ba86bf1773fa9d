"""The figure of a diff. Import it late, as matplotlib is slow to import."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from lowpcl.viz.style import BLUE, ORANGE, RED, Picture, panels, styled

_MOST_NAMED = 40
_HIGHEST_SNR = 100  # dB. A float layer's would flatten all the others
_SHORT = {
    "DEPTHWISE_CONV_2D": "depthwise",
    "FULLY_CONNECTED": "dense",
    "AVERAGE_POOL_2D": "average",
}


def short_name(opcode: str) -> str:
    return _SHORT.get(opcode, opcode.lower().removesuffix("_2d").removeprefix("qlinear"))


class Counts(Protocol):
    @property
    def layer(self) -> int: ...
    @property
    def operator(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def alone(self) -> int: ...
    @property
    def propagated(self) -> int: ...


class Differences(Protocol):
    """What the figure needs of the result of `diff`."""

    @property
    def likes(self) -> Sequence[str]: ...
    @property
    def layers(self) -> Sequence[Counts]: ...


def _layer_axes(rows: Sequence[Counts], title: str, label: str) -> tuple[Picture, Any]:
    """Layers along the bottom: by name if they are few, and else by number."""
    is_few = len(rows) <= _MOST_NAMED
    figure, (axes,) = panels(
        1, height=3.6 if is_few else 3.1, top=0.6, bottom=1.15 if is_few else 0.5
    )
    if is_few:
        names = [f"{short_name(row.operator)} {row.layer}" for row in rows]
        places = [row.layer for row in rows]
        axes.set_xticks(places, names, rotation=55, ha="right", rotation_mode="anchor")
    axes.set(xlabel="layer", ylabel=label)
    axes.set_title(title, pad=24)
    axes.grid(axis="y")
    return figure, axes


def _add_legend(axes: Any) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, handlelength=1)


@styled
def plot_diff(result: Differences) -> Picture:
    """The share of each layer's bytes that differ: from its own rounding, and in all."""
    rows = result.layers
    figure, axes = _layer_axes(rows, " against ".join(result.likes), "bytes that differ (%)")
    places, sizes = np.array([(row.layer, max(row.size, 1)) for row in rows]).reshape(-1, 2).T
    alone = 100 * np.array([row.alone for row in rows]) / sizes
    propagated = 100 * np.array([row.propagated for row in rows]) / sizes
    labels = "alone: same inputs to the layer", "propagated: whole model"
    if len(rows) <= _MOST_NAMED:
        axes.bar(places - 0.2, alone, 0.4, color=BLUE, label=labels[0])
        axes.bar(places + 0.2, propagated, 0.4, color=ORANGE, label=labels[1])
    else:  # side by side, the bars would be thinner than a pixel
        axes.bar(places, alone, 1, color=BLUE, label=labels[0], zorder=2)
        axes.bar(places, propagated, 1, color=ORANGE, label=labels[1])
    # One byte in a large tensor has to show beside a layer in which most bytes differ.
    axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(100 / sizes.max(initial=100))))
    axes.set_ylim(0, 100)
    axes.yaxis.set_major_formatter("{x:g}")
    _add_legend(axes)
    return figure


@styled
def plot_noise(
    rows: Sequence[Counts],
    own: Mapping[int, float],
    built_up: Mapping[int, float],
    named: int | None,
    like: str,
) -> Picture:
    """Each layer's signal-to-noise ratio. An infinite one gets no point."""
    figure, axes = _layer_axes(rows, f"{like} against the float model: lower is worse", "SNR (dB)")
    axes.plot(list(own), list(own.values()), "o", ms=4, color=BLUE, label="own: from float inputs")
    label = "built up: whole model"
    axes.plot(list(built_up), list(built_up.values()), color=ORANGE, zorder=1, label=label)
    if named is not None:
        axes.axvline(named, color=RED, linewidth=1, zorder=0, label=f"layer {named} costs the most")
    axes.set_ylim(top=min(axes.get_ylim()[1], _HIGHEST_SNR))
    _add_legend(axes)
    return figure
