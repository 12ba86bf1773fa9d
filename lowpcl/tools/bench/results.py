"""A benchmark's measurements with their circumstances, as a table and as a file."""

import dataclasses
import datetime
import json
import math
import platform
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from lowpcl.core.files import PathLike, write_file
from lowpcl.core.tables import Table, Tabular
from lowpcl.opencl.runtime.devices import default_queue

from .timing import Measurement

FORMAT, VERSION = "lowpcl-benchmark", 1
_PACKAGES = {"lowpcl", "numpy", "pyopencl", "onnxruntime", "ai-edge-litert", "torch", "triton"}


def format_rate(rate: float, unit: str) -> str:
    power = min(max(int(math.log10(rate) // 3), 0), 4)
    space = "" if unit in ("OP", "B") or power == 0 else " "
    return f"{rate / 1000**power:.4g} {['', 'k', 'M', 'G', 'T'][power]}{space}{unit}/s"


def timing_cells(m: Measurement) -> tuple[str, str, str]:
    """The median, the spread and the rate."""
    if m.median is None or m.fastest is None or m.slowest is None:
        return "wrong result", "", ""
    spread = f"{m.fastest * 1e3:.4g} to {m.slowest * 1e3:.4g}"
    return f"{m.median * 1e3:.4g}", spread, format_rate(m.work / m.median, m.unit)


@dataclass(frozen=True, repr=False)
class Benchmark(Tabular):
    """What `benchmark` returns. `save` writes it as JSON, and `load_benchmark` reads that."""

    device: str
    driver: str
    compute_units: int
    date: str
    versions: dict[str, str]
    measurements: tuple[Measurement, ...]

    def ratio(self, measurement: Measurement) -> float | None:
        """Its rate over that of the fastest exact peer in the same case, if there is one."""
        rivals = [
            other.rate
            for other in self.measurements
            if other.peer
            and other.rate
            and (other.suite, other.case) == (measurement.suite, measurement.case)
        ]
        return measurement.rate / max(rivals) if rivals and measurement.rate else None

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        content = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(self)}
        write_file(path, json.dumps(content, indent=1).encode() + b"\n", overwrite)

    def _table(self) -> Table:
        rows = []
        for m in self.measurements:
            ratio = None if m.peer else self.ratio(m)
            rows.append(
                (m.suite, m.case, m.contender, *timing_cells(m), f"{ratio:.2f}x" if ratio else "")
            )
        header = ("suite", "case", "contender", "median ms", "spread", "rate", "to best peer")
        title = f"{self.device}, {self.compute_units} compute units, {self.driver}, {self.date}"
        return Table(header, rows, title)


def on_this_machine(measurements: Iterable[Measurement]) -> Benchmark:
    device = default_queue().device
    installed = {d.name.replace("_", "-"): d.version for d in metadata.distributions()}
    return Benchmark(
        device.name.strip(),
        f"{device.platform.name.strip()} {device.driver_version.strip()}",
        device.max_compute_units,
        datetime.date.today().isoformat(),
        {"python": platform.python_version()}
        | {name: installed[name] for name in sorted(_PACKAGES & installed.keys())},
        tuple(measurements),
    )


def load_benchmark(path: PathLike) -> Benchmark:
    """Read a file written by `lowpcl bench --json` or by `benchmark(...).save`."""
    try:
        content = json.loads(Path(path).read_bytes())
        kind, version = content.pop("format"), content.pop("version")
        if (kind, version) == (FORMAT, VERSION):
            measurements = tuple(Measurement(**m) for m in content.pop("measurements"))
            return Benchmark(**content, measurements=measurements)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a lowpcl benchmark file: {error!r}") from None
    raise ValueError(
        f"{path} is {kind!r} version {version!r}, but this lowpcl reads {FORMAT!r} version "
        f"{VERSION}; if the file is newer, upgrade lowpcl"
    )
