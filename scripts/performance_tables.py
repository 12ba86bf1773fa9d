"""Rewrite the tables of docs/performance.md from the runs in notebooks/results/.

Each follows a comment such as <!-- suite: networks; runs: cpu, amx -->.
"""

import re
import statistics
from pathlib import Path

import lowpcl
from lowpcl.tools.bench.results import Benchmark, format_rate
from lowpcl.tools.bench.timing import Measurement

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
MACHINES = {"cpu": "Zen 3", "amx": "Xeon", "amx_2_cores": "Xeon, 2 cores"}
TABLE = re.compile(r"(<!-- suite: (\w+); runs: (.*) -->\n)(?:\n(?:\|.*\n)+)?")
Row = tuple[str, str]  # a case, and which of lowpcl's contenders


def _machine(name: str, run: Benchmark) -> str:
    return MACHINES.get(name) or run.device.split()[1]


def _speed(m: Measurement) -> str:
    if m.median is None or m.rate is None:
        return "wrong"
    if m.unit in ("OP", "B"):
        return format_rate(m.rate, m.unit)
    return f"{m.median * 1e6:.3g} µs" if m.median < 1e-3 else f"{m.median * 1e3:.1f} ms"


def _columns(name: str, run: Benchmark, suite: str) -> dict[str, dict[Row, str]]:
    """One machine's speeds and ratios, and the ratios of its default preset."""
    ours = [m for m in run.measurements if m.suite == suite and not m.peer]
    doubles = [m for m in ours if m.contender == "lowpcl double"]
    main = [m for m in ours if m not in doubles]

    def row(m: Measurement) -> Row:
        return m.case, "" if m.contender.startswith("lowpcl") else m.contender

    def ratios(measurements: list[Measurement]) -> dict[Row, str]:
        found = {row(m): ratio for m in measurements if (ratio := run.ratio(m))}
        products = [ratio for (case, _), ratio in found.items() if "bytes of" not in case]
        if len(products) > 3:
            found["geometric mean", ""] = statistics.geometric_mean(products)
        return {key: f"{ratio:.2f}" for key, ratio in found.items()}

    columns = {_machine(name, run): {row(m): _speed(m) for m in main}}
    columns |= {"ratio": ratios(main), "double's": ratios(doubles)}
    return {heading: cells for heading, cells in columns.items() if cells}


def table(suite: str, names: list[str]) -> str:
    columns: list[tuple[str, dict[Row, str]]] = []
    for name in names:
        if (path := ROOT / "notebooks" / "results" / f"{name}.json").exists():
            columns += _columns(name, lowpcl.load_benchmark(path), suite).items()
    rows = list(dict.fromkeys(row for _, cells in columns for row in cells))
    rows.sort(key=lambda row: row[0] == "geometric mean")
    lines = [["Case", *(heading for heading, _ in columns)], ["---"] + ["--:"] * len(columns)]
    for row in rows:
        lines.append([", ".join(filter(None, row)), *(cells.get(row, "") for _, cells in columns)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def refreshed(page: str) -> str:
    return TABLE.sub(lambda found: f"{found[1]}\n{table(found[2], found[3].split(', '))}", page)


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
