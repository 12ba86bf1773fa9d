"""A picture of where two tensors differ."""

from typing import Any

import numpy as np

from .charts import as_numbers
from .style import BLUE, ORANGE, Picture, panels, styled
from .wording import counted

_MOST_MARKS = 5000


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
    left.set_title(f"{title}\n{wrong.size:,} of {counted(gap.size, 'value')} differ".strip())
    left.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, handletextpad=0)
    reach = 1.5 * np.abs(gap).max() or 1
    right.set(xlabel="difference", ylabel="count", xlim=(-reach, reach))
    right.set_ylim(0, None if wrong.size else 1)
    for axes in (left, right):
        axes.locator_params(integer=True, nbins=5, min_n_ticks=1)
    return figure
