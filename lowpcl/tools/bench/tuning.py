"""Finding the fastest strategy and block sizes for one shape on the default device."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lowpcl.core import checks
from lowpcl.core.blocks import Blocks
from lowpcl.core.products import BLOCKED_STRATEGIES
from lowpcl.core.tables import Table, Tabular
from lowpcl.opencl.drivers.features import Features
from lowpcl.opencl.products.blocked import default_blocks
from lowpcl.opencl.products.dispatch import strategy_names
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.tools.networks.progress import with_progress

from .results import timing_cells
from .timing import Measurement, race
from .workloads import Workload, check_shape

_TILES = ((2, 16, 4), (4, 4, 16), (4, 8, 8), (4, 16, 4), (8, 4, 16), (8, 16, 4))


@dataclass(frozen=True)
class TunedChoice:
    strategy: str
    blocks: Blocks | None
    measurement: Measurement


@dataclass(frozen=True, repr=False)
class Tuning(Tabular):
    """The trials of `tune`, fastest first. Those with a wrong result come last, untimed."""

    rows: tuple[TunedChoice, ...]

    @property
    def best(self) -> dict[str, Any]:
        """The fastest row, for `matmul(a, b, **tuning.best)`."""
        if self.rows[0].measurement.median is None:
            raise ValueError("every candidate gave a wrong result; run `lowpcl doctor`")
        return {"strategy": self.rows[0].strategy, "blocks": self.rows[0].blocks}

    def _table(self) -> Table:
        rows = [
            (row.strategy, row.blocks or "", *timing_cells(row.measurement)) for row in self.rows
        ]
        header = ("strategy", "blocks", "median ms", "spread", "rate")
        return Table(header, rows, self.rows[0].measurement.case)


def _candidates(
    features: Features, strategies: Sequence[str], blocks: Sequence[Blocks] | None
) -> Iterator[tuple[str, Blocks | None]]:
    for name in strategies:
        if name not in BLOCKED_STRATEGIES:
            yield name, None
            continue
        usual = default_blocks(name, features)
        tiles = [dataclasses.replace(usual, m0=m0, n0=n0, k0=k0) for m0, n0, k0 in _TILES]
        yield from ((name, candidate) for candidate in blocks or tiles)


def tune(
    shape: tuple[int, int, int],
    *,
    strategies: Sequence[str] | None = None,
    blocks: Sequence[Blocks] | None = None,
    progress: bool = True,
) -> Tuning:
    """Check and time each strategy, and block sizes for those that take them, at (M, N, K).

    By default it tries all that the device can run, each of which may need a build of about a
    second. The product is int8, fused to int8, with prepared weights. Nothing is stored.
    """
    features = target_of(default_queue()).features
    available = strategy_names(features)
    strategies = [strategies] if isinstance(strategies, str) else strategies or available
    for name in strategies:
        checks.check_choice("strategy", name, available)
    for candidate in blocks or ():
        checks.check_instance("each of blocks", candidate, Blocks)
    work, trials = Workload(check_shape(shape), fused=True), []
    candidates = list(_candidates(features, strategies, blocks))
    for name, sizes in with_progress(candidates, "tuning", "trials") if progress else candidates:
        contender = work.contender(name, name, sizes)
        (measurement,) = race("tune", work.case, work.operations, "OP", [contender], rounds=3)
        trials.append(TunedChoice(name, sizes, measurement))
    return Tuning(tuple(sorted(trials, key=lambda trial: -(trial.measurement.rate or 0))))
