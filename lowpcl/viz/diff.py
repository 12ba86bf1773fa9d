"""Pictures of where two runtimes part."""

from typing import Any

import numpy as np

from ..diagnose.diff import Diff
from .charts import as_numbers
from .style import BLUE, ORANGE, Picture, panels, styled

_SHORT = {
    "DEPTHWISE_CONV_2D": "depthwise",
    "FULLY_CONNECTED": "dense",
    "AVERAGE_POOL_2D": "average",
}
_MOST_MARKS = 5000


def short_name(opcode: str) -> str:
    return _SHORT.get(opcode, opcode.lower().removesuffix("_2d"))


@styled
def plot_diff(result: Diff) -> Picture:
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


@styled
def mismatches(observed: Any, expected: Any, *, title: str = "") -> Picture:
    """Where two tensors differ, by channel (the last axis) and position, and by how much."""
    observed, expected = as_numbers("observed", observed), as_numbers("expected", expected)
    if observed.shape != expected.shape:
        raise ValueError(
            f"observed has shape {observed.shape} and expected has {expected.shape}; "
            "pass tensors of one shape"
        )
    gap = np.atleast_1d(observed - expected)
    gap = gap.reshape(-1, gap.shape[-1])
    wrong = gap[gap != 0]
    figure, (left, right) = panels((2.6, 1), top=0.65, gap=0.8)
    for sign, marker, colour, label in ((1, "^", BLUE, "higher"), (-1, "v", ORANGE, "lower")):
        marks = np.argwhere(sign * gap > 0)[:: 1 + wrong.size // _MOST_MARKS]
        left.plot(*marks.T, marker, color=colour, ms=4, mew=0, label=label, clip_on=False)
        sizes, counts = np.unique(wrong[sign * wrong > 0], return_counts=True)
        right.vlines(sizes, 0, counts, colour, lw=8 if np.abs(gap).max() <= 5 else 2)
    left.set(xlim=(-0.5, len(gap) - 0.5), ylim=(gap.shape[1] - 0.5, -0.5))
    left.set(xlabel="position (all other axes, flattened)", ylabel="channel")
    left.set_title(f"{title}\n{wrong.size:,} of {gap.size:,} values differ".strip())
    left.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, handletextpad=0)
    reach = 1.5 * np.abs(gap).max() or 1
    right.set(xlabel="difference", ylabel="count", xlim=(-reach, reach))
    right.set_ylim(0, None if wrong.size else 1)
    for axes in (left, right):
        axes.locator_params(integer=True, nbins=5, min_n_ticks=1)
    return figure
