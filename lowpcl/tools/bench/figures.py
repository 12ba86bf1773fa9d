"""Timing calls, and pictures of benchmarks."""

import re
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import Array
from lowpcl.viz.charts import (
    as_numbers,
    bars,
    check_named,
    legend_at_right,
    line_style,
    plain_ticks,
)
from lowpcl.viz.style import GREY, INK, ORANGE, Picture, panels, styled

from .results import Benchmark, format_rate, load_benchmark
from .timing import Contender, Measurement, race


def time_calls(calls: Mapping[str, Callable[[], Any]], rounds: int = 5) -> dict[str, Array]:
    """The fastest, median and slowest time of each call in seconds, ready for `bars`.

    The calls are warmed up, then take turns. Each must wait for its own result, and checking
    that result is up to you.
    """
    check_named("calls", calls)
    contenders = [Contender(label, call, lambda _: True) for label, call in calls.items()]
    measured = race("", "", 1, "", contenders, checks.as_integer("rounds", rounds, 1))
    return {m.contender: np.array([m.fastest, m.median, m.slowest]) for m in measured}


def recorded_benchmarks() -> dict[str, Benchmark]:
    """The runs that ship with lowpcl, by name, such as "cpu" and "gpu"."""
    with resources.as_file(resources.files("lowpcl.notebooks") / "results") as folder:
        return {path.stem: load_benchmark(path) for path in sorted(folder.glob("*.json"))}


def _suite(benchmark: Benchmark, suite: str) -> list[Measurement]:
    checks.check_instance("benchmark", benchmark, Benchmark)
    checks.check_choice("suite", suite, dict.fromkeys(m.suite for m in benchmark.measurements))
    return [m for m in benchmark.measurements if m.suite == suite]


def _unit(rows: list[Measurement]) -> tuple[int, str]:
    """The unit that suits the highest rate, such as 10**9 and "GOP/s"."""
    prefix = int(np.clip(np.log10(max(m.rate or 1 for m in rows)) // 3, 0, 4))
    return 1000**prefix, f"{' kMGT'[prefix]}{rows[0].unit}/s".strip()


def _title(benchmark: Benchmark, subject: str, note: str) -> str:
    title = f"{subject} on {benchmark.device}, {benchmark.date}"
    return f"{note}: {title}" if note else title


def rates(benchmark: Benchmark, suite: str, case: str | None = None, *, note: str = "") -> Picture:
    """Each contender's rate in one case of a suite, or in its last case. Peers are orange."""
    in_suite = _suite(benchmark, suite)
    case = case or in_suite[-1].case
    checks.check_choice("case", case, dict.fromkeys(m.case for m in in_suite))
    rows = [m for m in in_suite if m.case == case]
    factor, unit = _unit(rows)
    values = {
        m.contender + ("" if m.rate else " (wrong result)"): [
            m.work / time / factor if time else 0 for time in (m.fastest, m.median, m.slowest)
        ]
        for m in rows
    }
    xlabel = f"{unit} (longer is better; the line spans all rounds)"
    figure = bars(values, xlabel=xlabel, title=_title(benchmark, case, note))
    for bar, m in zip(figure.axes[0].patches, rows, strict=True):
        if m.peer:
            bar.set_color(ORANGE)
    return figure


@styled
def scaling(benchmark: Benchmark, suite: str, *, note: str = "") -> Picture:
    """Each contender's rate against size, over a suite's square products with int8 results."""
    lines: dict[str, dict[int, Measurement]] = {}
    for m in _suite(benchmark, suite):
        if m.rate and (square := re.fullmatch(r"(\d+)x\1x\1 int8", m.case)):
            lines.setdefault(m.contender, {})[int(square[1])] = m
    if not lines:
        raise ValueError(f"suite {suite!r} has no square product; time shapes such as (64, 64, 64)")
    factor, unit = _unit([m for line in lines.values() for m in line.values()])
    figure, (axes,) = panels(height=3.5, right=2.2)
    for i, (label, line) in enumerate(lines.items()):
        sizes = sorted(line)
        heights = [(line[size].rate or 0) / factor for size in sizes]
        axes.plot(sizes, heights, label=label, **line_style(i))
    axes.set(xscale="log", yscale="log", xlabel="size (M = N = K)", ylabel=f"{unit} (median)")
    plain_ticks(axes, "xy")
    sizes = sorted({size for line in lines.values() for size in line})
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_title(_title(benchmark, "square products", note))
    axes.grid()
    legend_at_right(axes)
    return figure


@styled
def roofline(
    points: Mapping[str, tuple[float, float]],
    *,
    bandwidth: float,
    peak: float,
    title: str = "",
    mark: str | None = None,
) -> Picture:
    """Points of (operations per byte, operations per second), under the two limits of a device.

    `bandwidth` is in bytes per second, and `peak` in operations per second. The point labelled
    `mark` shows its share of what the limits allow.
    """
    check_named("points", points)
    given = as_numbers("points, bandwidth or peak", [*points.values(), (bandwidth, peak)])
    checks.require_all("points, bandwidth or peak", given, given > 0, "pass positive numbers")
    figure, (axes,) = panels(height=3.5, right=2.5)
    ridge = peak / bandwidth
    x = np.array([min(*given[:-1, 0], ridge, 2) / 2, ridge, max(*given[:-1, 0], ridge) * 2])
    axes.plot(
        x[:2], x[:2] * bandwidth, "--", color=GREY, label=f"memory: {format_rate(bandwidth, 'B')}"
    )
    axes.plot(x[1:], [peak, peak], color=INK, label=f"arithmetic: {format_rate(peak, 'OP')}")
    for i, (label, point) in enumerate(points.items()):
        axes.plot(*point, "os^Dv"[i % 5], ms=8, label=label)
    if mark is not None:
        checks.check_choice("mark", mark, points)
        intensity, rate = points[mark]
        roof = min(intensity * bandwidth, peak)
        axes.vlines(intensity, rate, roof, INK, ":")
        limit = "memory" if roof < peak else "arithmetic"
        text = f"{format_rate(rate, 'OP')}, {rate / roof:.0%} of the {limit} limit"
        axes.plot(intensity, rate, "o", color=INK, mfc="none", ms=16)
        axes.text(0.02, 0.99, f"Ringed: {text}", transform=axes.transAxes, va="top")
    axes.set(xscale="log", yscale="log", title=title)
    axes.set_ylim(top=3 * max(peak, *given[:-1, 1]))
    axes.set(xlabel="operations per byte moved", ylabel="operations per second")
    plain_ticks(axes, "xy")
    axes.grid()
    legend_at_right(axes)
    return figure
