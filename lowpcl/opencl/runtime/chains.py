"""Running several launches as one, in the caller's thread and its helpers: kernels/x86/chain.cl."""

import ctypes
import functools
import itertools
import os
import struct
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import INT64, Array
from lowpcl.opencl.drivers import pocl_groups
from lowpcl.opencl.drivers.pocl_threads import callers_queue

from .calls import Call
from .programs import Kernel, Run, Variant
from .soundness import is_sound
from .targets import Target, target_of

CHAIN = Variant("x86/chain.cl", "chain", (("VECTOR_SIZE", 1),), 1)
_ADD_ADDRESS = CHAIN._replace(name="add_address")
_WORD = 16  # longs in a Word
_STACK_BYTES = 1 << 23  # kernels keep over a megabyte there
_GroupFunction = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)


class NoChain(Exception):
    """PoCL has no function loaded for one of the kernels, or that needs local memory."""


def _addresses(target: Target, steps: Sequence[tuple[Kernel, Run]]) -> dict[int, int]:
    """Of each buffer among the arguments, by its id. Waits for all that is in the queue."""
    buffers = {id(buffer): buffer for _, run in steps for _, buffer in run.buffers()}
    with Call(queue=target.queue) as call:
        noted = call.upload("addresses", np.zeros(len(buffers), INT64))
        for at, buffer in enumerate(buffers.values()):
            call.launch(_ADD_ADDRESS, 1, noted.buffer, at, buffer)
        return dict(zip(buffers, call.download(noted).tolist(), strict=True))


def _function(libraries: set[str], kernel: Kernel, items: int) -> int:
    function = pocl_groups.group_function(libraries, kernel.name, kernel.mark, items)
    if function is None or kernel.has_local_memory:
        raise NoChain
    return function


class _Tables:
    """Memory that a kernel reads by its address."""

    def __init__(self) -> None:
        self._kept: list[Array] = []

    def add(self, values: Any) -> int:
        self._kept.append(np.array(values, INT64))
        return int(self._kept[-1].ctypes.data)

    def add_arguments(self, args: Sequence[Any], addresses: dict[int, int]) -> list[int]:
        """The address of each, once it is stored as Run describes."""
        fields = []
        for arg in args:
            if isinstance(arg, float):
                arg = struct.pack("f", arg)
            elif not isinstance(arg, bytes):
                arg = struct.pack("q", addresses.get(id(arg), arg or 0))
            fields.append(arg + bytes(-len(arg) % 8))
        start = self.add(np.frombuffer(b"".join(fields), INT64))
        return list(itertools.accumulate(map(len, fields[:-1]), initial=start))


class Chain(Run):
    """Launches that have run before. This is also the Run of CHAIN that does them in a queue."""

    def __init__(self, target: Target, steps: Sequence[tuple[Kernel, Run]]) -> None:
        self._target, self._steps, self._tables = target, steps, _Tables()
        slots = [slot for _, run in steps for _, slot in run.slots]
        self._slots = (ctypes.c_int64 * (max(slots, default=0) + 1))()
        addresses = _addresses(target, steps)  # by then PoCL has loaded all that has been launched
        libraries, links, workers = pocl_groups.loaded_libraries(), [], 1
        for kernel, run in steps:
            arguments = self._tables.add_arguments(run.args, addresses)
            for at, slot in run.slots:
                arguments[at] = ctypes.addressof(self._slots) + 8 * slot
            groups = cdiv(run.items, kernel.local_size)
            function = _function(libraries, kernel, groups * kernel.local_size)
            context = pocl_groups.group_context(groups, kernel.local_size)
            links.append([function, self._tables.add(arguments), groups, *context])
            workers = max(workers, min(groups, target.features.compute_units))
        counters = np.zeros(len(steps) * (workers + 1) * _WORD)
        fields = [self._tables.add(links), self._tables.add(counters), len(steps), workers]
        super().__init__(workers, [self._tables.add(fields + [0] * 2 * _WORD), 0])

    def run_here(self, addresses: list[Any]) -> None:
        """Waits. The addresses fill the slots."""
        self._slots[:] = addresses[: len(self._slots)]
        with _crew_lock:
            _crew(self._target).lead(self.args[0])


class _Crew:
    """Threads that help the main one. They sleep unless a chain has just run."""

    def __init__(self, target: Target) -> None:
        size, self._tables = target.features.compute_units, _Tables()
        function = _function(pocl_groups.loaded_libraries(), target.kernel(CHAIN), size)
        self._function = _GroupFunction(function)
        self._context = self._tables.add(pocl_groups.group_context(size, 1))
        self._address = self._tables.add([0] * (2 + 2 * size) * _WORD)
        self._chain = ctypes.c_int64()
        pointers = ctypes.addressof(self._chain), self._tables.add([self._address])
        self._arguments = self._tables.add(pointers)
        self.seat: cl.CommandQueue | None = None  # to enter a chain by a launch, and not a call
        usual = threading.stack_size(_STACK_BYTES)
        for worker in range(1, min(size, len(os.sched_getaffinity(0)))):
            threading.Thread(None, self._work, "lowpcl helper", (worker,), daemon=True).start()
        threading.stack_size(usual)

    def _work(self, worker: int) -> None:
        self._function(self._arguments, self._context, worker, 0, 0)

    def lead(self, chain: int) -> None:
        if self.seat is None:
            self._chain.value = chain
            return self._work(0)
        kernel = target_of(self.seat).kernel(CHAIN)
        kernel.enqueue(self.seat, Run(1, [chain, self._address]), (), []).wait()


_crew_lock = threading.Lock()
_crews: dict[int, _Crew] = {}  # by size. Chains hold only addresses, so any context will do.


def _crew(target: Target) -> _Crew:
    size = target.features.compute_units
    return _crews.get(size) or _crews.setdefault(size, _Crew(target))


def _is_right(target: Target) -> bool:
    """Two launches, made three times: in the usual way, as a chain in the queue, and here."""
    values, kernel = np.ones(99, INT64), target.kernel(_ADD_ADDRESS)
    steps = [(kernel, Run(len(values), [target.borrow(values, writes=True), 0, None]))] * 2
    try:
        for step in steps:
            target.enqueue(*step, (), [])
        chain = Chain(target, steps)
        target.enqueue(target.kernel(CHAIN), chain, (), [])
    finally:
        target.queue.finish()
    if (values != 2**4).any():
        return False
    chain.run_here([0])
    if (values != 2**6).any():  # a launch takes longer than a call, and holds up other threads
        values[:], _crew(target).seat = 2**4, callers_queue(target.device)
        chain.run_here([0])
    return bool((values == 2**6).all())


def chain_of(target: Target, steps: Sequence[Any]) -> Chain | None:
    """None if these steps can only be launched in the usual way."""
    are_launches = all(isinstance(work, Kernel) for work, _ in steps)
    if not (steps and are_launches and pocl_groups.has_group_functions(target.device)):
        return None
    try:
        if is_sound(target, CHAIN.name, CHAIN, functools.partial(_is_right, target)):
            return Chain(target, steps)
    except NoChain:
        pass
    return None
