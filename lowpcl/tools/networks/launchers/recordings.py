"""From a network's recorded launches to its replay: buffers that are shared, and chains."""

import contextlib
import itertools
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

from lowpcl.opencl.errors import DeviceError
from lowpcl.opencl.runtime.chains import CHAIN, chain_of
from lowpcl.opencl.runtime.forks import check_process
from lowpcl.opencl.runtime.programs import Kernel, Run
from lowpcl.opencl.runtime.recorder import Recorder, Room
from lowpcl.opencl.runtime.replay import Replay, Step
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


def replay_of(call: Recorder, outputs: Sequence[View]) -> Replay:
    """It keeps a buffer for each intermediate, so that a call allocates only its results."""
    changing, results = list(call.inputs), []
    for view in outputs:
        is_own = isinstance(view.buffer, Room) and view.buffer not in changing
        results.append(view if is_own and view.is_dense else call.duplicate(view))
        changing.append(results[-1].buffer)
    buffers = _assign(call.target, call.steps, changing)
    call.steps = [
        (work, Run(run.items, [buffers.get(id(arg), arg) for arg in run.args]))
        for work, run in call.steps
    ]
    replay = call.finish([y.reshape(y.shape) for y in results])
    replay.shorten = partial(_chained, call.target)
    return replay
