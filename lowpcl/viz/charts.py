"""Lines, bars and matrices: the general figures, which the particular ones build on."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from lowpcl.core import checks
from lowpcl.core.checks import Array
from lowpcl.core.values import QArray

from .style import BLUE, GREY, INK, PALETTE, Picture, panels, styled
from .wording import counted

SIGNED = LinearSegmentedColormap.from_list("signed", ["#EE9A55", "white", "#62A9D6"])
_MOST_LABELS = 300
_LETTER = 0.09  # the inches that a digit needs


def as_numbers(name: str, x: Any) -> Array:
    """What a figure can draw: finite numbers on the host, and at least one."""
    values = checks.on_host(name, x.values if isinstance(x, QArray) else x)
    if not values.size:
        raise ValueError(f"{name} is empty; pass at least one number to draw")
    return checks.as_reals(name, values * 1, np.dtype(np.float64))


def check_named(name: str, items: Any) -> None:
    checks.check_instance(name, items, Mapping)
    if not items:
        raise ValueError(f"{name} is empty; pass a dict with a label for each thing to draw")


@functools.lru_cache(2048)
def _outline(text: str) -> Path:
    """The shape of a label, centred on 0 and upside down, as rows count downward."""
    path = TextPath((0, 0), text, size=1)
    points = np.asarray(path.vertices)
    return Path((points - (points[:, 0].max() / 2, 0.36)) * (1, -1), path.codes)


def draw_cells(
    axes: Any, colours: Array, labels: Array | None = None, tall: float = 1, lines: bool = True
) -> None:
    """A grid of coloured cells, each `tall` times as high as it is wide."""
    rows, columns = colours.shape[:2]
    axes.imshow(colours, aspect=tall, interpolation="nearest")
    if lines and max(rows, columns) <= 80:
        axes.hlines(np.arange(rows + 1) - 0.5, -0.5, columns - 0.5, "#CCCCCC", lw=0.6)
        axes.vlines(np.arange(columns + 1) - 0.5, -0.5, rows - 0.5, "#CCCCCC", lw=0.6)
    axes.set(xlim=(-0.55, columns - 0.45), ylim=(rows - 0.45, -0.55), xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if labels is not None and any(labels.flat):
        # All labels are one shape, which draws far quicker than one text each.
        axes.apply_aspect()
        inches = axes.bbox.width / axes.figure.dpi / columns
        size = min(0.55 * tall, 1.3 / max(map(len, labels.flat)), 0.14 / inches)
        shapes = [
            Path(np.multiply(shape.vertices, (size, size / tall)) + index[::-1], shape.codes)
            for index, label in np.ndenumerate(labels)
            if label
            for shape in [_outline(str(label))]
        ]
        axes.add_artist(PathPatch(Path.make_compound_path(*shapes), fc=INK, lw=0, snap=False))


def line_style(index: int, marked: bool = True) -> dict[str, Any]:
    """Dashes and a marker, so that colour is never the only difference."""
    marker = "os^Dv"[index % 5] if marked else ""
    return {"ls": ("-", "--", "-.", ":")[index % 4], "marker": marker, "ms": 4}


def legend_at_right(axes: Any, **options: Any) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), **options)


@styled
def curves(
    x: Any,
    lines: Mapping[str, Any],
    *,
    xlabel: str,
    ylabel: str,
    title: str = "",
    log: str = "",
    levels: Mapping[str, float] | None = None,
) -> Picture:
    """One line over x for each label. `log` names the logarithmic axes: "x", "y" or "xy".

    `levels` are heights to mark, such as a limit.
    """
    check_named("lines", lines)
    checks.check_choice("log", log, ("", "x", "y", "xy"))
    figure, (axes,) = panels(right=2.2)
    x = as_numbers("x", x)
    for i, (label, y) in enumerate(lines.items()):
        axes.plot(x, as_numbers(label, y), label=label, **line_style(i, x.size <= 40))
    for label, level in (levels or {}).items():
        axes.axhline(level, color=GREY, lw=1)
        axes.text(0.5, level, label, transform=axes.get_yaxis_transform(), ha="center", va="bottom")
    axes.set(xlabel=xlabel, ylabel=ylabel, title=title, **{f"{a}scale": "log" for a in log})
    axes.margins(y=0.1)
    if log:
        plain_ticks(axes, log)
    axes.grid()
    legend_at_right(axes)
    return figure


def _tick(value: float) -> str:
    power = min(int(np.log10(value * 1.001) // 3), 4) if value >= 1e4 else 0
    return f"{value / 1000**power:g} {' kMGT'[power]}".strip()


def plain_ticks(axes: Any, which: str) -> None:
    """Ticks such as 100 on logarithmic axes. They read and draw faster than powers of ten."""
    for name in which:
        axis, (low, high) = getattr(axes, f"{name}axis"), getattr(axes, f"get_{name}lim")()
        decades = np.arange(np.floor(np.log10(low)), np.log10(high))
        ticks = np.outer(10**decades, (1, 2, 5) if high < low * 500 else (1,)).ravel()
        ticks = ticks[(ticks >= low) & (ticks <= high)][:: 1 + len(decades) // 10]
        axis.set_ticks(ticks, [_tick(t) for t in ticks])
        axis.set_ticks([], minor=True)


@styled
def bars(values: Mapping[str, Any], *, xlabel: str, title: str = "") -> Picture:
    """One bar for each label. Several numbers give their median, with a line over their range."""
    check_named("values", values)
    left = min(0.3 + 0.27 * max(_outline(f"|{label}").get_extents().x1 for label in values), 4)
    figure, (axes,) = panels(height=1 + 0.34 * len(values), left=left, right=0.4)
    for row, (label, value) in enumerate(values.items()):
        low, middle, high = np.percentile(as_numbers(label, value), (0, 50, 100))
        axes.barh(row, middle, 0.7, color=BLUE)
        axes.hlines(row + 0.27, low, high, INK)  # below the number, which is at the bar's end
        text = f"{middle:,.0f}" if abs(middle) >= 100 else f"{middle:.3g}"
        axes.text(max(middle, 0), row, f" {text}", va="center")
    axes.set(xlabel=xlabel, yticks=range(len(values)), yticklabels=list(values))
    figure.suptitle(title, x=0.02, y=1 - 0.1 / figure.get_figheight(), ha="left", size=10.5)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    return figure


def _cell_text(value: float) -> str:
    is_whole = value == int(value) or abs(value) >= 100
    return f"{value + 0:.0f}" if is_whole else f"{value:.3g}"  # adding 0 turns -0 into 0


@styled
def matrices(
    arrays: Mapping[str, Any], *, shared: bool = True, xlabel: str = "", ylabel: str = ""
) -> Picture:
    """Matrices side by side, blue where positive and orange where negative.

    Small ones show their numbers. With `shared`, a colour means the same in all of them.
    """
    check_named("arrays", arrays)
    grids = [np.atleast_2d(as_numbers(name, x)) for name, x in arrays.items()]
    if (rank := max(grid.ndim for grid in grids)) > 2:
        raise ValueError(f"arrays holds one of {rank} dimensions; pass matrices or vectors")
    labels = [np.vectorize(_cell_text)(g) if g.size <= _MOST_LABELS else None for g in grids]
    letters = max(
        (len(text) for each in labels if each is not None for text in each.flat), default=0
    )
    rows, columns = max(map(len, grids)), [grid.shape[1] for grid in grids]
    room = 8 - 0.3 * len(grids)  # in inches, as are the cells' sizes
    cell_height = min(room / sum(columns), 0.65, 3 / rows)
    cell_width = min(room / sum(columns), max(cell_height, _LETTER * letters))
    spare = max(room - cell_width * sum(columns), 0)
    widths = [cell_width * count + spare / len(grids) for count in columns]
    height = 0.85 + max(cell_height * rows, 0.3)
    figure, row = panels(widths, height, left=0.3, top=0.5, bottom=0.35, gap=0.3)
    for axes, name, grid, texts in zip(row, arrays, grids, labels, strict=True):
        largest = max(np.abs(other).max() for other in (grids if shared else [grid])) or 1
        draw_cells(axes, SIGNED(0.5 + grid / largest / 2), texts, cell_height / cell_width)
        size = f"{counted(len(grid), 'row')}, {counted(grid.shape[1], 'column')}"
        axes.set(title=name, xlabel=xlabel or size, ylabel=ylabel, anchor="NW")
    return figure


@styled
def prediction(image: Any, scores: Mapping[str, Any]) -> Picture:
    """An image, beside the score that each named classifier gives to each class."""
    check_named("scores", scores)
    figure, (left, right) = panels((1, 2.2), 3, left=0.2, right=1.5, gap=0.8)
    left.imshow(as_numbers("image", image), cmap="gray_r", interpolation="nearest")
    left.set(title="The input", xticks=[], yticks=[])
    left.spines[:].set_visible(True)
    width, verdicts = 0.8 / len(scores), []
    for i, (name, values) in enumerate(scores.items()):
        values = as_numbers(name, values).ravel()
        classes = np.arange(values.size)
        places = classes - 0.4 + (i + 0.5) * width
        right.bar(places, values, width, color=PALETTE[i % len(PALETTE)], label=name)
        verdicts.append(f"{name}: {values.argmax()}")
    right.set(xlabel="class", ylabel="score", xticks=classes[:: 1 + len(classes) // 20])
    right.set_title(f"Highest score in {', in '.join(verdicts)}")
    right.axhline(0, color=GREY, lw=0.8)
    legend_at_right(right)
    return figure
