"""Running a recorded call again, on other arrays, with no checks or planning.

Planning takes the host 100 us or more. In that time a GPU finishes a large product, and a CPU a
small network.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import Array, Tensor

from .chains import Chain, chain_of
from .forks import check_process
from .launches import watchers
from .programs import Kernel, Run
from .targets import Target
from .views import View

REPLAYS_KEPT = 16  # in each cache
_MAIN_THREAD = threading.main_thread().ident
_ALIGNMENT = 128  # of a buffer, in bytes
# A kernel, or Python between two launches, which is given the buffers among its Run's arguments.
Step: TypeAlias = tuple[Kernel | Callable[[list[Any]], None], Run]


def with_own_kernels(steps: Sequence[Step]) -> list[Step]:
    """With a kernel object for each launch, fixed arguments are set only once."""
    return [(work.duplicate() if isinstance(work, Kernel) else work, run) for work, run in steps]


def form_of(x: Tensor) -> Hashable:
    """What an array must share with the one that was recorded. None if no replay can take it."""
    if type(x) is np.ndarray:
        flags = x.flags
        return (x.shape, x.dtype) if x.size and flags.c_contiguous and flags.aligned else None
    if isinstance(x, cl_array.Array) and x.size:
        return x.shape, x.strides, x.offset, x.dtype, x.queue, x.context
    return None


def _address(x: Tensor) -> int:
    if x.flags.writeable and x.size:  # then this way is five times quicker
        return ctypes.addressof(ctypes.c_char.from_buffer(x))
    return int(x.ctypes.data)


def _array_maker(target: Target, y: View) -> Callable[..., cl_array.Array]:
    """pyopencl's usual constructor would take longer than a GPU takes for a layer."""
    known: dict[str, Any] = {"_size": y.size, "_context": target.context, "_queue": target.queue}
    known["strides"] = tuple(step * y.dtype.itemsize for step in y.strides)
    return functools.partial(cl_array.Array, None, y.shape, y.dtype, _fast=True, **known)


class Replay:
    """Steps whose slots are the inputs, then the `results`, and then scratch of so many bytes."""

    keeps: object = None  # whatever its key in a cache names by id, so that no other takes that id

    def __init__(
        self, target: Target, steps: list[Step], results: Sequence[View], scratch: list[int]
    ) -> None:
        self.target, self.steps, self._scratch = target, steps, scratch
        self._results = [(y.shape, y.dtype) for y in results]
        self._sizes = [y.size * y.dtype.itemsize for y in results]
        self._makers = [_array_maker(target, y) for y in results]
        self._lock = threading.Lock()  # the buffers among its steps serve one call at a time
        self.has_run = False

    def __call__(self, given: Sequence[Tensor]) -> list[Tensor]:
        """The results, where the first array lives. With none, it writes to the last, as `out`."""
        check_process()
        try:
            return self._on_host(given) if type(given[0]) is np.ndarray else self._on_device(given)
        except cl.Error as error:
            raise self.target.failure(error) from error

    def _on_device(self, given: Sequence[Tensor]) -> list[Tensor]:
        results = [self.target.allocate("the result", nbytes) for nbytes in self._sizes]
        events = self._enqueue(given, self.target.send, results)
        if not results:
            given[-1].events[:] = events
            return [given[-1]]
        return [self._makers[i](data=y, events=events[:]) for i, y in enumerate(results)]

    def _on_host(self, given: Sequence[Tensor]) -> list[Tensor]:
        target, results = self.target, [np.empty(*form) for form in self._results]
        if self._can_run_here(given) and self._chain:
            addresses = [_address(x) for x in (*given, *results)]
            scratch = [np.empty(nbytes + _ALIGNMENT, np.uint8) for nbytes in self._scratch]
            addresses += [cdiv(_address(x), _ALIGNMENT) * _ALIGNMENT for x in scratch]
            with self._lock:
                target.queue.finish()
                self._chain.run_here(addresses)
            return results
        try:
            if target.features.shares_host_memory:
                buffers = [target.borrow(y, writes=True) if y.size else None for y in results]
                self._enqueue(given, target.borrow, buffers)
            else:
                buffers = [target.allocate("the result", y.nbytes) for y in results]
                self._enqueue(given, target.upload, buffers)
            for y, buffer in zip(results, buffers, strict=True):
                if buffer is not None:
                    cl.enqueue_copy(target.queue, y, buffer)
        finally:
            target.queue.finish()
        return results

    def _can_run_here(self, given: Sequence[Tensor]) -> bool:
        """Kernels need much stack, and only the main thread's is known to be large."""
        if not self.has_run or watchers.get() or threading.get_ident() != _MAIN_THREAD:
            return False
        return set(map(type, given)) == {np.ndarray}

    @functools.cached_property
    def _chain(self) -> Chain | None:
        return chain_of(self.target, self.steps)

    @functools.cached_property
    def _own_steps(self) -> list[Step]:
        return with_own_kernels(self.steps)

    def _enqueue(
        self, given: Sequence[Tensor], move: Callable[[Array], Any], results: list[Any]
    ) -> list[cl.Event]:
        """Returns the events that mark the end. `move` gives a buffer for a numpy array."""
        target, buffers, events = self.target, [], []
        for x in given:
            if type(x) is np.ndarray:
                buffers.append(move(x) if x.size else None)
            else:
                buffers.append(x.base_data)
                events += x.events
        buffers += results
        buffers += [target.allocate("an intermediate", nbytes) for nbytes in self._scratch]
        with self._lock:
            events = self.launch_steps(buffers, events)
            self.has_run = True
        return events

    def launch_steps(self, buffers: list[Any], events: list[cl.Event]) -> list[cl.Event]:
        for step in self._own_steps if self.has_run else self.steps:
            events = self.launch_step(step, buffers, events)
        return events

    def launch_step(self, step: Step, buffers: list[Any], events: list[cl.Event]) -> list[cl.Event]:
        work, run = step
        if isinstance(work, Kernel):
            return [self.target.enqueue(work, run, buffers, events)]
        barrier = cl.enqueue_barrier(self.target.queue, wait_for=events)
        work(run.arguments(buffers))
        return [barrier]
