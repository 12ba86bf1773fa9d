"""Launching the kernels of an earlier call again, on other buffers, with no checks or planning."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import pyopencl as cl

from .programs import Kernel, Run
from .targets import Target


class HostWork(NamedTuple):
    """Python between two launches. Its Run's arguments are the buffers that it gets."""

    function: Callable[[list[Any]], None]


Step: TypeAlias = tuple[Kernel | HostWork, Run]


class Replay:
    """Recorded steps, in which each call puts its own buffers in the place of the `changing`."""

    def __init__(self, target: Target, steps: Sequence[Step], changing: Sequence[object]) -> None:
        self.target, self._steps = target, []
        slots = {id(buffer): slot for slot, buffer in enumerate(changing)}
        for work, run in steps:
            fixed = [None if id(arg) in slots else arg for arg in run.args]
            places = [(at, slots[id(arg)]) for at, arg in enumerate(run.args) if id(arg) in slots]
            self._steps.append((work, Run(run.items, fixed, places)))

    @functools.cached_property
    def _own_steps(self) -> list[Step]:
        """With a kernel object for each launch, fixed arguments are set only once."""
        return [(w.duplicate() if isinstance(w, Kernel) else w, run) for w, run in self._steps]

    def __call__(self, buffers: Sequence[Any], events: list[cl.Event]) -> list[cl.Event]:
        """Starts after `events`, and returns those that mark its end."""
        for work, run in self._own_steps:
            if isinstance(work, Kernel):
                events = [self.target.enqueue(work, run, buffers, events)]
            else:
                events = [cl.enqueue_barrier(self.target.queue, wait_for=events)]
                work.function(run.arguments(buffers))
        return events
