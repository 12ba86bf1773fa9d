"""Showing the kernels behind a call."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

import pyopencl as cl

from lowpcl.core.tables import Table, Tabular


@dataclass(frozen=True)
class Launch:
    """One run of a kernel. `time` is in seconds; `built` says if this launch had to build it."""

    kernel: str
    source: str = field(repr=False)
    options: tuple[str, ...]
    device: cl.Device
    time: float
    built: bool
    global_size: int
    local_size: int


class Launches(Tabular, list[Launch]):
    def _table(self) -> Table:
        rows = [
            (run.kernel, f"{run.time * 1e3:.3f} ms", run.device.name, " ".join(run.options))
            for run in self
        ]
        return Table(("kernel", "time", "device", "options"), rows)


watchers: ContextVar[tuple[Launches, ...]] = ContextVar("watchers", default=())


@contextlib.contextmanager
def launches() -> Iterator[Launches]:
    """Record each kernel that this thread launches. While recording, every launch is waited for.

    >>> import lowpcl, numpy as np
    >>> with lowpcl.launches() as record:
    ...     _ = lowpcl.matmul(np.int8([[1]]), np.int8([[2]]), strategy="native")
    >>> [launch.kernel for launch in record]
    ['mm_native']
    """
    record = Launches()
    token = watchers.set((*watchers.get(), record))
    try:
        yield record
    finally:
        watchers.reset(token)


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """For launches that are lowpcl's own housekeeping, and not the caller's."""
    token = watchers.set(())
    try:
        yield
    finally:
        watchers.reset(token)
