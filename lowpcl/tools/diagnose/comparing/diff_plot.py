"""The figure of a diff. Import it late, as matplotlib is slow to import."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from lowpcl.viz.style import BLUE, ORANGE, Picture, panels, styled

_SHORT = {
    "DEPTHWISE_CONV_2D": "depthwise",
    "FULLY_CONNECTED": "dense",
    "AVERAGE_POOL_2D": "average",
}


def short_name(opcode: str) -> str:
    return _SHORT.get(opcode, opcode.lower().removesuffix("_2d"))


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


@styled
def plot_diff(result: Differences) -> Picture:
    """The share of each layer's bytes that differ: from its own rounding, and in all."""
    figure, (axes,) = panels(1, height=3.8, top=0.6, bottom=1.05)
    rows, places = result.layers, np.arange(len(result.layers))
    sizes = np.array([max(row.size, 1) for row in rows])
    for shift, colour, label, counts in (
        (-0.2, BLUE, "alone: same inputs to the layer", [row.alone for row in rows]),
        (0.2, ORANGE, "propagated: whole model", [row.propagated for row in rows]),
    ):
        axes.bar(places + shift, 100 * np.array(counts) / sizes, 0.4, color=colour, label=label)
    # One byte in a large tensor has to show beside a layer in which most bytes differ.
    axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(100 / sizes.max(initial=100))))
    axes.set_ylim(0, 100)
    axes.yaxis.set_major_formatter("{x:g}")
    step = len(rows) // 40 + 1
    labels = [f"{short_name(row.operator)} {row.layer}" for row in rows]
    axes.set_xticks(places[::step], labels[::step], rotation=55, ha="right", rotation_mode="anchor")
    axes.set(xlabel="layer", ylabel="bytes that differ (%)")
    axes.set_title(" against ".join(result.likes), pad=24)
    axes.grid(axis="y")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0, handlelength=1)
    return figure
