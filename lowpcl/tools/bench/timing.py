"""Timing contenders side by side, after checking their results."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

ROUNDS = 9
_BURST_SECONDS, _PAUSE_SECONDS = 0.05, 0.06


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Any]
    check: Callable[[Any], bool]  # given what `run` returned
    wait: Callable[[], Any] = lambda: None  # until all runs so far have finished
    peer: bool = False
    timer: Callable[[], float] | None = None  # runs once and gives the seconds, by another clock


@dataclass(frozen=True)
class Measurement:
    """One contender on one case. Times are per call, in seconds, and None for a wrong result."""

    suite: str
    case: str
    contender: str
    peer: bool
    work: int  # per call, in units
    unit: str  # "OP" (a multiply or an add), "B" (a byte read or written), or what a suite names
    median: float | None
    fastest: float | None
    slowest: float | None

    @property
    def rate(self) -> float | None:
        """Units per second."""
        return None if self.median is None else self.work / self.median


def _burst(contender: Contender, calls: int) -> float:
    if contender.timer:
        return float(np.median([contender.timer() for _ in range(min(calls, 15))]))
    start = time.perf_counter()
    for _ in range(calls):
        contender.run()
    contender.wait()
    return (time.perf_counter() - start) / calls


def race(
    suite: str,
    case: str,
    work: int,
    unit: str,
    contenders: Sequence[Contender],
    rounds: int = ROUNDS,
) -> list[Measurement]:
    """Check each contender, then time those that are right, in turns.

    Taking turns spreads a shared machine's slow minutes over everyone. The pause before each
    burst of calls lets the last contender's threads stop spinning.
    """
    right = [contender for contender in contenders if contender.check(contender.run())]
    calls = {}
    for contender in right:
        once = min(_burst(contender, 1) for _ in range(3))  # a repeated call may build kernels
        once = min(once, _burst(contender, 3)) if once < _BURST_SECONDS else once
        calls[contender.name] = max(1, round(_BURST_SECONDS / once))
    times: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for _ in range(rounds):
        for contender in right:
            time.sleep(_PAUSE_SECONDS if len(right) > 1 else 0)
            times[contender.name].append(_burst(contender, calls[contender.name]))
    results = []
    for contender in contenders:
        taken = times[contender.name]
        summary = (float(np.median(taken)), min(taken), max(taken)) if taken else (None,) * 3
        results.append(
            Measurement(suite, case, contender.name, contender.peer, work, unit, *summary)
        )
    return results
