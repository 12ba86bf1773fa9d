"""Launching the kernels of an earlier call again, on other buffers, with no checks or planning."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from lowpcl.core.checks import Array, DType, Shape

from .forks import check_process
from .programs import Kernel, Run
from .targets import Target


class HostWork(NamedTuple):
    """Python between two launches. Its Run's arguments are the buffers that it gets."""

    function: Callable[[list[Any]], None]


Step: TypeAlias = tuple[Kernel | HostWork, Run]


class Replay:
    """Recorded steps, in which each call puts its own buffers in the place of the `changing`."""

    def __init__(self, target: Target, steps: Sequence[Step], changing: Sequence[object]) -> None:
        self.target = target
        self.steps: list[Step] = []
        self._shortcuts: dict[Run, Callable[[], object]] = {}
        slots = {id(buffer): slot for slot, buffer in enumerate(changing)}
        for work, run in steps:
            fixed = [None if id(arg) in slots else arg for arg in run.args]
            places = [(at, slots[id(arg)]) for at, arg in enumerate(run.args) if id(arg) in slots]
            self.steps.append((work, Run(run.items, fixed, places)))
        self.shorter = self.steps  # or the same work in fewer launches, for when nobody watches

    @functools.cached_property
    def _own_steps(self) -> list[Step]:
        """With a kernel object for each launch, fixed arguments are set only once."""
        return [(w.duplicate() if isinstance(w, Kernel) else w, run) for w, run in self.shorter]

    def __call__(self, buffers: Sequence[Any], events: list[cl.Event]) -> list[cl.Event]:
        """Starts after `events`, and returns those that mark its end."""
        quick = self.target.only_enqueues
        steps, shortcuts = (self._own_steps, self._shortcuts) if quick else (self.steps, {})
        for work, run in steps:
            if shortcut := shortcuts.get(run):
                shortcut()
            elif isinstance(work, Kernel):
                events = [self.target.enqueue(work, run, buffers, events)]
                # The first launch waits for the events, and the last gives the new one.
                if not run.slots and run is not steps[0][1] and run is not steps[-1][1]:
                    shortcuts[run] = work.again(self.target.queue, run)
            else:
                events = [cl.enqueue_barrier(self.target.queue, wait_for=events)]
                work.function(run.arguments(buffers))
        return events

    def in_place(
        self, given: Sequence[Array], wanted: Sequence[tuple[Shape, DType]]
    ) -> list[Array]:
        """From dense numpy arrays to new ones, on a device that works in the host's memory."""
        check_process()
        target, results = self.target, [np.empty(shape, dtype) for shape, dtype in wanted]
        try:
            buffers = [*map(target.borrow, given), *(target.borrow(y, True) for y in results)]
            self(buffers, [])
            for buffer, y in zip(buffers[len(given) :], results, strict=True):
                target.give_back(buffer, y)
        except cl.Error as error:
            raise target.failure(error) from error
        finally:
            target.queue.finish()
        return results


def _form(x: cl_array.Array) -> tuple[object, ...]:
    return x.shape, x.strides, x.offset, x.dtype, x.queue, x.context


class ArrayRepeat:
    """A replay from one device array to a new one, both of the same form as in a checked call.

    The checks and pyopencl's usual constructor would take longer than a GPU takes for a layer.
    """

    def __init__(self, replay: Replay, x: cl_array.Array, y: cl_array.Array) -> None:
        self._replay, self._form, self._nbytes = replay, _form(x), y.nbytes
        known: dict[str, Any] = {"_size": y.size, "_context": y.context, "_queue": y.queue}
        self._array = functools.partial(
            cl_array.Array, None, y.shape, y.dtype, strides=y.strides, _fast=True, **known
        )

    @staticmethod
    def can_follow(*arrays: Any) -> bool:
        return all(
            isinstance(x, cl_array.Array) and x.size and x.flags.c_contiguous and not x.offset
            for x in arrays
        )

    def takes(self, x: object) -> bool:
        return isinstance(x, cl_array.Array) and _form(x) == self._form

    def __call__(self, x: cl_array.Array, *vectors: Array) -> cl_array.Array:
        """`vectors` are further inputs, which are small and on the host."""
        check_process()
        target = self._replay.target
        try:
            y = target.allocate("the result", self._nbytes)
            buffers = [x.base_data, *map(target.send, vectors), y]
            return self._array(data=y, events=self._replay(buffers, x.events))
        except cl.Error as error:
            raise target.failure(error) from error
