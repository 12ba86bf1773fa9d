"""Recording a whole network's launches without running them, and giving its tensors buffers."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyopencl as cl

from lowpcl.core.checks import Tensor

from .calls import Call
from .programs import Kernel, Run
from .replay import HostWork, Replay, Step
from .targets import Target
from .views import View


@dataclass(eq=False)
class _Room:
    """Stands for a buffer, until it is known which others are in use at the same time."""

    size: int


class Recorder(Call):
    """Launchers take it for a Call. Whatever they read from the host is a constant."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        super().__init__(queue=queue)
        self._eager = Call(queue=queue)
        # Wraps the errors of host work, which come long after it was recorded.
        self.blame: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    def varies(self, operand: Tensor) -> bool:
        return isinstance(operand, View) and isinstance(operand.buffer, _Room)

    def eager(self, operand: Tensor) -> Call:
        return self if self.varies(operand) else self._eager

    def read(self, name: str, x: Tensor) -> View:
        return self._eager.read(name, x)

    def _allocate(self, name: str, nbytes: int) -> _Room:
        self.target.check_size(name, nbytes)
        return _Room(nbytes)

    def _enqueue(self, kernel: Kernel, run: Run) -> None:
        pass

    def on_host(self, work: Callable[..., None], *views: View) -> None:
        queue, blame = self.target.queue, self.blame

        def later(buffers: list[Any]) -> None:
            real = (replace(view, buffer=b) for view, b in zip(views, buffers, strict=True))
            with Call(queue=queue) as call, blame():
                work(call, *real)

        self.steps.append((HostWork(later), Run(0, [view.buffer for view in views])))

    def finish(self, inputs: Sequence[View], outputs: Sequence[View]) -> Replay:
        """A replay that takes a buffer for each input, and then one for each output."""
        changing = [view.buffer for view in inputs]
        for view in outputs:
            is_own = isinstance(view.buffer, _Room) and view.buffer not in changing
            changing.append(view.buffer if is_own else self.duplicate(view).buffer)
        buffers = _assign(self.target, self.steps, changing)
        steps = [
            (work, Run(run.items, [buffers.get(id(arg), arg) for arg in run.args]))
            for work, run in self.steps
        ]
        return _Exclusive(self.target, steps, changing)


class _Exclusive(Replay):
    """Its own buffers serve one call at a time. The queue's order then keeps calls apart."""

    def __init__(self, target: Target, steps: Sequence[Step], changing: Sequence[object]) -> None:
        super().__init__(target, steps, changing)
        self._lock = threading.Lock()

    def __call__(self, buffers: Sequence[Any], events: list[cl.Event]) -> list[cl.Event]:
        with self._lock:
            return super().__call__(buffers, events)


def _assign(target: Target, steps: Sequence[Step], given: Sequence[_Room]) -> dict[int, Any]:
    """A buffer for each room, by its id. Largest first, each shares the first that is free."""
    lives: dict[_Room, range] = {}
    for time, (_, run) in enumerate(steps):
        for room in (arg for arg in run.args if isinstance(arg, _Room) and arg not in given):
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
