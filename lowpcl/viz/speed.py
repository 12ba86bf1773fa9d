"""Timing calls, and pictures of benchmarks."""

from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import numpy as np

from ..bench.results import Benchmark, load_benchmark
from ..bench.timing import Contender, race
from ..core import checks
from ..core.checks import Array
from .charts import as_numbers, bars, check_named, legend_at_right, plain_ticks
from .style import GREY, INK, ORANGE, Picture, panels, styled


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


def rates(benchmark: Benchmark, suite: str, case: str | None = None, *, note: str = "") -> Picture:
    """Each contender's rate in one case of a suite, or in its last case. Peers are orange."""
    checks.check_instance("benchmark", benchmark, Benchmark)
    checks.check_choice("suite", suite, dict.fromkeys(m.suite for m in benchmark.measurements))
    in_suite = [m for m in benchmark.measurements if m.suite == suite]
    case = case or in_suite[-1].case
    checks.check_choice("case", case, dict.fromkeys(m.case for m in in_suite))
    rows = [m for m in in_suite if m.case == case]
    prefix = min(int(np.log10(max(m.rate or 1 for m in rows)) // 3), 4)
    values = {
        m.contender + ("" if m.rate else " (wrong result)"): [
            m.work / time / 1000**prefix if time else 0 for time in (m.fastest, m.median, m.slowest)
        ]
        for m in rows
    }
    unit = f"{' kMGT'[prefix]}{rows[0].unit}/s".strip()
    figure = bars(
        values,
        xlabel=f"{unit} (longer is better; the line spans all rounds)",
        title=f"{note}{': ' * bool(note)}{case} on {benchmark.device}, {benchmark.date}",
    )
    for bar, m in zip(figure.axes[0].patches, rows, strict=True):
        if m.peer:
            bar.set_color(ORANGE)
    return figure


@styled
def roofline(
    points: Mapping[str, tuple[float, float]], *, bandwidth: float, peak: float, title: str = ""
) -> Picture:
    """Points of (operations per byte, operations per second), under the two limits of a device.

    `bandwidth` is in bytes per second, and `peak` in operations per second.
    """
    check_named("points", points)
    given = as_numbers("points, bandwidth or peak", [*points.values(), (bandwidth, peak)])
    checks.require_all("points, bandwidth or peak", given, given > 0, "pass positive numbers")
    figure, (axes,) = panels(height=3.5, right=2.5)
    ridge = peak / bandwidth
    x = np.array([min(*given[:-1, 0], ridge, 2) / 2, ridge, max(*given[:-1, 0], ridge) * 2])
    axes.plot(
        x[:2], x[:2] * bandwidth, "--", color=GREY, label=f"memory: {bandwidth / 1e9:,.0f} GB/s"
    )
    axes.plot(x[1:], [peak, peak], color=INK, label=f"arithmetic: {peak / 1e9:,.0f} GOP/s")
    for i, (label, point) in enumerate(points.items()):
        axes.plot(*point, "os^Dv"[i % 5], ms=8, label=label)
    axes.set(xscale="log", yscale="log", title=title)
    axes.set(xlabel="operations per byte moved", ylabel="operations per second")
    plain_ticks(axes, "xy")
    axes.grid()
    legend_at_right(axes)
    return figure
