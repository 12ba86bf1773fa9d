"""Recording a call's launches without running them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyopencl as cl

from lowpcl.core.checks import Tensor, on_device

from .calls import Call
from .programs import Kernel, Run
from .replay import Replay, Step
from .views import View


@dataclass(eq=False)
class Room:
    """Stands for a buffer, which each replay may bring anew."""

    size: int


class Recorder(Call):
    """Launchers take it for a Call. Any array that is not declared an `input` is a constant.

    with Recorder(queue) as call:
        y = call.empty(shape, dtype)
        call.map(kernel, y, call.input("x", x))
        replay = call.finish([y])
    (result,) = replay([x])
    """

    def __init__(self, queue: cl.CommandQueue) -> None:
        super().__init__(queue=queue)
        self.steps: list[Step] = []
        self.inputs: list[Room] = []
        self._eager = Call(queue=queue)

    def input(self, name: str, x: Tensor) -> View:
        """The place of the next array that each replay is given, which has the form of x."""
        view = self._device_view(name, x) if on_device(x) else self.empty(x.shape, x.dtype, name)
        self.inputs.append(Room(0))
        return replace(view, buffer=self.inputs[-1])

    def varies(self, operand: Tensor) -> bool:
        return isinstance(operand, View) and isinstance(operand.buffer, Room)

    def eager(self, operand: Tensor) -> Call:
        return self if self.varies(operand) else self._eager

    def read(self, name: str, x: Tensor) -> View:
        return self._eager.read(name, x)

    def _allocate(self, name: str, nbytes: int) -> Room:
        self.target.check_size(name, nbytes)
        return Room(nbytes)

    def _enqueue(self, kernel: Kernel, run: Run) -> None:
        self.steps.append((kernel, run))

    def on_host(self, work: Callable[..., None], *views: View) -> None:
        queue = self.target.queue

        def later(buffers: list[Any]) -> None:
            real = (replace(view, buffer=b) for view, b in zip(views, buffers, strict=True))
            with Call(queue=queue) as call:
                work(call, *real)

        self.steps.append((later, Run(0, [view.buffer for view in views])))

    def finish(self, results: Sequence[View], kind: type[Replay] = Replay) -> Replay:
        """Each result fills a room of its own. Any other room is scratch, for one replay."""
        rooms = [*self.inputs, *(y.buffer for y in results)]
        own, steps = len(rooms), []
        for work, run in self.steps:
            found = {at: arg for at, arg in enumerate(run.args) if isinstance(arg, Room)}
            rooms += [room for room in dict.fromkeys(found.values()) if room not in rooms]
            fixed = [None if at in found else arg for at, arg in enumerate(run.args)]
            slots = [(at, rooms.index(room)) for at, room in found.items()]
            steps.append((work, Run(run.items, fixed, slots)))
        return kind(self.target, steps, results, [room.size for room in rooms[own:]])
