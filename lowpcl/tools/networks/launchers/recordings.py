"""From a network's recorded launches to its replay: buffers that are shared, and chains."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from lowpcl.opencl.errors import DeviceError
from lowpcl.opencl.runtime.chains import CHAIN, chain_of
from lowpcl.opencl.runtime.forks import check_process
from lowpcl.opencl.runtime.launches import watchers
from lowpcl.opencl.runtime.programs import Kernel, Run
from lowpcl.opencl.runtime.recorder import Recorder, Room
from lowpcl.opencl.runtime.replay import Replay, Step, with_own_kernels
from lowpcl.opencl.runtime.targets import Target
from lowpcl.opencl.runtime.views import View

_SHORTEST_CHAIN = 3


def _assign(target: Target, steps: Sequence[Step], given: Sequence[Room]) -> dict[int, Any]:
    """A buffer for each room, by its id. Largest first, each shares the first that is free."""
    lives: dict[Room, range] = {}
    for time, (_, run) in enumerate(steps):
        for room in (arg for arg in run.args if isinstance(arg, Room) and arg not in given):
            lives[room] = range(lives[room].start if room in lives else time, time + 1)
    buffers: list[tuple[Any, set[int]]] = []  # each with the steps at which it is busy
    assigned = {}
    for room in sorted(lives, key=lambda room: -room.size):
        free = [(buffer, busy) for buffer, busy in buffers if busy.isdisjoint(lives[room])]
        if not free or target.features.simulator:  # which finds strays only past a buffer's end
            free = [(target.allocate("an intermediate", room.size), set())]
            buffers += free
        assigned[id(room)], busy = free[0]
        busy.update(lives[room])
    return assigned


def _wait(target: Target) -> None:
    with contextlib.suppress(DeviceError):  # a forked child would wait for ever
        check_process()
        target.queue.finish()


def _is_fixed_launch(step: Step) -> bool:
    work, run = step
    return isinstance(work, Kernel) and not run.slots


def _chained(target: Target, steps: list[Step]) -> list[Step]:
    """The same work in fewer launches. Those that touch the caller's arrays stay as they are."""
    shorter: list[Step] = []
    for is_fixed, neighbours in itertools.groupby(steps, _is_fixed_launch):
        stretch = list(neighbours)
        if is_fixed and len(stretch) >= _SHORTEST_CHAIN and (chain := chain_of(target, stretch)):
            weakref.finalize(chain, _wait, target)  # the driver knows nothing of its memory
            stretch = [(target.kernel(CHAIN), chain)]
        shorter += stretch
    return shorter


class _NetworkReplay(Replay):
    """Most of its many launches have nothing to set or to wait for."""

    @functools.cached_property
    def _quick_steps(self) -> list[Step]:
        return with_own_kernels(_chained(self.target, self.steps))

    @functools.cached_property
    def _shortcuts(self) -> dict[Run, Callable[[], object]]:
        return {}

    def launch_steps(self, buffers: list[Any], events: list[cl.Event]) -> list[cl.Event]:
        if not self.has_run or self.target.out_of_order or watchers.get():
            return super().launch_steps(buffers, events)
        steps, shortcuts = self._quick_steps, self._shortcuts
        for step in steps:
            work, run = step
            if shortcut := shortcuts.get(run):
                shortcut()
                continue
            events = self.launch_step(step, buffers, events)
            # The first launch waits for the events, and the last gives the new one.
            is_inner = step is not steps[0] and step is not steps[-1]
            if is_inner and isinstance(work, Kernel) and not run.slots:
                shortcuts[run] = work.again(self.target.queue, run)
        return events


class NetworkRecorder(Recorder):
    # Wraps the errors of host work, which come long after it was recorded.
    blame: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    def on_host(self, work: Callable[..., None], *views: View) -> None:
        blame = self.blame

        def blamed(*arguments: object) -> None:
            with blame():
                work(*arguments)

        super().on_host(blamed, *views)

    def has_launched(self, name: str) -> bool:
        return any(isinstance(work, Kernel) and work.name == name for work, _ in self.steps)

    def replay_of(self, outputs: Sequence[View]) -> Replay:
        """It keeps a buffer for each intermediate, so that a call allocates only its results."""
        changing, results = list(self.inputs), []
        for view in outputs:
            is_own = isinstance(view.buffer, Room) and view.buffer not in changing
            results.append(view if is_own and view.is_dense else self.duplicate(view))
            changing.append(results[-1].buffer)
        buffers = _assign(self.target, self.steps, changing)
        self.steps = [
            (work, Run(run.items, [buffers.get(id(arg), arg) for arg in run.args]))
            for work, run in self.steps
        ]
        return self.finish([y.reshape(y.shape) for y in results], _NetworkReplay)
