"""Pictures of quantization, and of what output stages do to accumulators."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.ticker import EngFormatter

from lowpcl import reference
from lowpcl.core import checks
from lowpcl.core.checks import LIMITS
from lowpcl.core.fixed_point import wrap
from lowpcl.core.scaling import check_per_tensor
from lowpcl.core.stages import FixedPoint, Stage
from lowpcl.core.values import QArray, QParams

from .charts import as_numbers, check_named, draw_cells, legend_at_right, plain_ticks
from .style import BLUE, GREY, INK, ORANGE, PALETTE, RED, Picture, panels, styled


@styled
def quantization(x: Any, to: QParams) -> Picture:
    """Where the values of x fall in the range of `to`, and the errors of rounding and clipping."""
    x, to = as_numbers("x", x).ravel(), check_per_tensor("to", to)
    low, high = (float(to.scale) * (end - to.zero_point) for end in LIMITS[to.dtype])
    squares = (reference.dequantize(reference.quantize(x, to)) - x) ** 2
    clipped = (x < low - to.scale / 2) | (x > high + to.scale / 2)
    figure, (left, right) = panels((2.2, 1), gap=1.0)
    counts, edges = np.histogram(x, 60)
    left.stairs(counts, edges, fill=True, color=BLUE, baseline=0.5)
    left.stairs(np.histogram(x[clipped], edges)[0], edges, fill=True, color=RED, baseline=0.5)
    left.axvspan(low, high, color=GREY, alpha=0.2, lw=0, zorder=0)
    left.set(yscale="log", ylim=(0.5, 2 * counts.max()), xlabel="real value", ylabel="count")
    left.set_title(f"Grey: what {to.dtype} can store, in steps of {to.scale:.2g}")
    plain_ticks(left, "y")
    errors = np.sqrt([squares[part].sum() / x.size for part in (~clipped, clipped)])
    right.bar_label(right.bar(["rounding", "clipping"], errors, color=[BLUE, RED]), fmt="%.2g")
    right.set(ylabel="RMS error", ylim=(0, 1.15 * errors.max() or 1))
    right.set_title(f"{clipped.mean():.2%} clipped")
    return figure


@styled
def channels(w: Any, q: QArray, channel: int = 0) -> Picture:
    """How many levels of q each column of the matrix w spans, and what is left of one column."""
    w, stored = as_numbers("w", w), reference.dequantize(q)
    if w.ndim != 2 or w.shape != q.shape:
        raise ValueError(f"w has shape {w.shape} and q has {q.shape}; pass matrices of one shape")
    channel = checks.as_integer("channel", channel, 0, w.shape[1] - 1)
    figure, (left, right) = panels((1.5, 1))
    used = np.abs(q.values.astype(int) - reference.quantize(0 * w, q.params).values).max(0)
    left.stairs(used, np.arange(len(used) + 1) - 0.5, fill=True, color=BLUE)
    left.bar(channel, used[channel], 1, color=ORANGE)
    left.plot(channel, used[channel], "v", color=ORANGE, mec=INK, ms=9, clip_on=False)
    left.set(xlabel="output channel (column)", ylabel="largest weight, in steps")
    left.set_title("How much of the range each channel uses")
    rows = np.flatnonzero(w[:, channel])
    right.plot(w[rows, channel], "o", color=INK, mfc="none", ms=9, label="float")
    right.plot(stored[rows, channel], "D", color=ORANGE, ms=5, label="quantized")
    right.axhline(0, color=GREY, lw=0.8)
    right.set(xlabel="its non-zero weights", ylabel="real value", xticks=[])
    right.set_title(f"Channel {channel}")
    right.margins(0.2)
    right.legend(loc="lower right", bbox_to_anchor=(1.08, 0.97), ncols=2, **_TIGHT)
    return figure


_TIGHT = {"handletextpad": 0, "columnspacing": 0.3, "handlelength": 1.5}


@styled
def fixed_point_bits(acc: int, multiplier: int, shift: int) -> Picture:
    """One accumulator on its way through double rounding, bit by bit, in two's complement."""
    acc, stage = checks.as_integer("acc", acc), FixedPoint(multiplier, shift, dtype="int32")
    multiplier, shift = (
        checks.as_integer("multiplier", multiplier),
        checks.as_integer("shift", shift),
    )
    left, right = max(-shift, 0), max(shift, 0)
    shifted = int(wrap(np.array(acc << left, np.int64)))
    high = int(reference.saturating_rounding_doubling_high_mul(shifted, multiplier))
    result = int(reference.requantize([acc], stage)[0])
    steps = [  # the label, the value, its bits, its lowest bit's column, the bits to be dropped
        (f"accumulator << {left}" if left else "accumulator", shifted, 32, 0, 0),
        ("multiplier", multiplier, 32, 0, 0),
        ("their product", shifted * multiplier, 63, 0, 31),
        ("rounded once, less 31 bits", high, 32, 31, right),
        (f"rounded again, less {right} more", result, 32 - right, 31 + right, 0),
    ]
    colours, labels = np.ones((10, 63, 3)), np.full((10, 63), "")
    figure, (axes,) = panels(1, 3.4, left=0.15, right=0.15, bottom=0.5)
    for step, (label, value, bits, lowest, dropped) in enumerate(steps):
        for bit in range(bits):
            cell = 2 * step + 1, 62 - lowest - bit
            labels[cell] = str(value >> bit & 1)
            tint = ORANGE if bit == dropped - 1 else GREY if bit < dropped else BLUE
            strength = 0.9 if tint == ORANGE else 0.15 + 0.3 * (value >> bit & 1)
            colours[cell] = 1 - strength * (1 - np.array(to_rgb(tint)))
        side = {"x": 62.4, "ha": "right"} if step < 3 else {"x": -0.4}
        axes.text(y=2 * step + 0.3, s=f"{label}: {value:,}", **side)
    draw_cells(axes, colours, labels, tall=1.9, lines=False)
    exact = acc * multiplier / 2 ** (31 + shift)
    axes.set_title(f"The exact value is {exact:,.4f}, and double rounding gives {result:,}")
    note = "Blue bits are kept and grey ones dropped. The orange bit is worth one half."
    if right and high < 0 and high % 2**right == 2 ** (right - 1):
        note += "\nThe second rounding meets a tie below zero, which goes down: away from zero."
    axes.set_xlabel(note)
    return figure


@styled
def stage_curves(
    acc: Any, stages: Mapping[str, Stage | None], *, real: float | None = None, title: str = ""
) -> Picture:
    """What each named stage stores for each accumulator, beside the ideal line acc * real.

    A stage of None is not drawn, and leaves the others their colours.
    """
    check_named("stages", stages)
    figure, (axes,) = panels(right=2.2, left=0.9)
    acc = np.sort(checks.as_integers("acc", acc, *LIMITS[checks.INT32]), axis=None)
    for i, (label, stage) in enumerate(stages.items()):
        if stage is None:
            continue
        # Each is drawn thinner than the last, so that equal results do not hide each other.
        weight, stored = len(stages) - i, reference.requantize(acc, stage)
        style = {"ls": "", "marker": "osD^v"[i % 5], "ms": 1 + 3 * weight} if acc.size <= 64 else {}
        axes.plot(
            acc, stored, color=PALETTE[i % len(PALETTE)], lw=1.6 * weight, label=label, **style
        )
    if real is not None:
        axes.autoscale_view()
        axes.plot(acc, acc * float(real), ":", color=INK, lw=1, label="ideal", scaley=False)
    axes.locator_params(integer=True, nbins=7)
    for axis in (axes.xaxis, axes.yaxis):
        if max(map(abs, axis.get_data_interval())) >= 1e6:  # else "1e9" lands on the title
            axis.set_major_formatter(EngFormatter())
    axes.set(xlabel="accumulator", ylabel="stored integer", title=title)
    axes.grid()
    legend_at_right(axes)
    return figure
