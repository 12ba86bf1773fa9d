"""What lowpcl keeps for each queue: built kernels, spare buffers and small constants."""

import functools
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import pyopencl as cl
from pyopencl import tools

from lowpcl.core.checks import Array
from lowpcl.core.recent import Contents, Recent
from lowpcl.opencl.drivers.features import Features, detect
from lowpcl.opencl.errors import DeviceError, LimitError

from .devices import describe
from .forks import check_driver_lives
from .launches import Launch, watchers
from .programs import Kernel, Run, Variant

_QUEUE = cl.command_queue_properties
_COMPLETE = cl.command_execution_status.COMPLETE
_SPARE_BYTES = 1 << 28
_SIZE_BITS = 2  # four sizes of buffer to each doubling, so that changing shapes soon reuse them
_CONSTANTS_KEPT, _LARGEST_CONSTANT = 512, 1 << 17
_targets: "weakref.WeakSet[Target]" = weakref.WeakSet()
_targets_lock = threading.Lock()


@functools.lru_cache(maxsize=8)
def _kernels(context: cl.Context, device: cl.Device, features: Features) -> dict[Variant, Kernel]:
    """Queues that share a context and a device share their kernels."""
    return {}


def _pool(allocator: tools.DeferredAllocator) -> tools.MemoryPool:
    """pyopencl warns that it would rather allocate at once, but that crashes NVIDIA's driver.

    Python drops the warnings of code whose module is None, so no filter has to change.
    """
    quietly = types.FunctionType((lambda make, *args: make(*args)).__code__, {"__name__": None})
    return cast(tools.MemoryPool, quietly(tools.MemoryPool, allocator, _SIZE_BITS))


class Target:
    """A queue, and what its device can do."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue, self.context, self.device = queue, queue.context, queue.device
        check_driver_lives(self.context, self.device)
        self.features = detect(queue.device)
        self.out_of_order = bool(queue.properties & _QUEUE.OUT_OF_ORDER_EXEC_MODE_ENABLE)
        self.kernels = _kernels(self.context, self.device, self.features)
        self.checked: set[object] = set()  # tuned kernels that passed their self-check
        self.rejected: dict[str, DeviceError] = {}  # tuned kernels that failed, and why
        self.lock = threading.RLock()
        self._flags: int = cl.mem_flags.READ_WRITE
        if self.features.shares_host_memory:
            # Otherwise PoCL allocates at the first use, and crashes if there is no memory then.
            self._flags |= cl.mem_flags.ALLOC_HOST_PTR
        # A freed buffer is reused only on this queue, so only after the kernels that used it.
        self._pool = _pool(tools.DeferredAllocator(self.context, self._flags))
        self._constants: Recent[cl.Buffer] = Recent(_CONSTANTS_KEPT)
        self._sending: deque[cl.Event] = deque()
        self._has_siblings = False
        self._last: cl.Event | None = None
        self._simulated: list[cl.Buffer] = []

    def share_context(self) -> None:
        """Another queue may now still be reading a freed buffer, which only the driver knows."""
        self._pool.stop_holding()
        self._has_siblings = True

    def _buffer(self, flags: int, **contents: Any) -> cl.Buffer:
        buffer = cl.Buffer(self.context, flags, **contents)
        if self.features.simulator:
            # Oclgrind would give a freed buffer's record of initialised bytes to the next one.
            self._simulated.append(buffer)
        return buffer

    def kernel(self, variant: Variant) -> Kernel:
        if (kernel := self.kernels.get(variant)) is None:
            with self.lock:
                if (kernel := self.kernels.get(variant)) is None:
                    kernel = self.kernels[variant] = Kernel(self.queue, self.features, variant)
        return kernel

    def enqueue(
        self, kernel: Kernel, run: Run, buffers: Sequence[Any], wait_for: list[cl.Event]
    ) -> cl.Event:
        if watchers.get():
            return self._enqueue_and_report(kernel, run, buffers, wait_for)
        # The queue keeps its own order, and each event costs the driver time.
        others = [event for event in wait_for if event is not self._last]
        self._last = event = kernel.enqueue(self.queue, run, buffers, others)
        if self.out_of_order:
            cl.enqueue_barrier(self.queue)
        if self._has_siblings:  # another queue may wait only for an event that has been flushed
            self.queue.flush()
        return event

    def _enqueue_and_report(
        self, kernel: Kernel, run: Run, buffers: Sequence[Any], wait_for: list[cl.Event]
    ) -> cl.Event:
        built = not kernel.has_run
        seconds = self.time(lambda queue: kernel.enqueue(queue, run, buffers, wait_for))
        local = kernel.local_size
        shown = (kernel.name, kernel.source, kernel.options, self.device, seconds, built)
        for record in watchers.get():
            record.append(Launch(*shown, run.items + -run.items % local, local))
        return cl.enqueue_marker(self.queue)

    @functools.cached_property
    def _profiling_queue(self) -> cl.CommandQueue:
        """Kept apart, because profiling makes each launch half as costly again for the host."""
        return cl.CommandQueue(self.context, self.device, _QUEUE.PROFILING_ENABLE)

    def time(self, enqueue: Callable[[cl.CommandQueue], cl.Event]) -> float:
        """Run one command after all earlier ones, and wait. Seconds, by the device's clock."""
        self.queue.finish()
        try:
            event = enqueue(self._profiling_queue)
        finally:  # after an interrupt too, as callers wait only for `queue`
            self._profiling_queue.finish()
        return float(event.profile.end - event.profile.start) * 1e-9

    def failure(self, error: cl.Error) -> DeviceError:
        return DeviceError(f"{describe(self.device)} failed: {error}")

    def check_size(self, name: str, nbytes: int) -> None:
        if nbytes > self.features.max_allocation:
            raise DeviceError(
                f"{name} needs {nbytes:,} bytes, but {describe(self.device)} allows "
                f"{self.features.max_allocation:,} in one buffer; work in smaller pieces"
            )

    def check_floats(self, name: str, values: Any, bits: int = 50) -> None:
        """A device may flush denormal float32 values to zero. Within these bounds it cannot show.

        A kernel multiplies up to two parameters of 50 bits, or takes one of 100, and then has 26
        bits to spare above the smallest normal number, 2**-126.
        """
        if not self.features.denormals:
            sizes = np.abs(np.atleast_1d(values))
            if (far := sizes[(sizes > 2.0**bits) | (sizes < 2.0**-bits) & (sizes > 0)]).size:
                raise LimitError(
                    f"{name} has the size {far[0]:g}, but {describe(self.device)} flushes "
                    f"denormals and is exact only from {2**-bits:.0e} to {2**bits:.0e}; "
                    "use another device, or lowpcl.reference"
                )

    def check_loops(self, rounds: int) -> None:
        """`rounds` bounds how often the loops of one work-item repeat, taken together."""
        if self.features.ends_loops and rounds > 65_535:
            raise LimitError(
                f"this sum or row is too long for {describe(self.device)}, which ends a loop after "
                "65,535 rounds; use another device, or lowpcl.reference"
            )

    def allocate(self, name: str, nbytes: int) -> Any:
        self.check_size(name, nbytes)
        if nbytes == 0:
            return None
        # The pool rounds sizes up, which would hide stray accesses from a simulator and could
        # pass the device's limit.
        if self.features.simulator or nbytes > self.features.max_allocation // 2:
            return self._buffer(self._flags, size=nbytes)
        with self.lock:
            pool = self._pool
            if pool.managed_bytes - pool.active_bytes > _SPARE_BYTES + 2 * nbytes:
                pool.free_held()
            return pool.allocate(nbytes)

    def borrow(self, x: Array, writes: bool = False) -> cl.Buffer:
        """A buffer over an array's own memory, for a device that shares the host's."""
        access = cl.mem_flags.READ_WRITE if writes else cl.mem_flags.READ_ONLY
        return cl.Buffer(self.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=x)

    def upload(self, x: Array) -> Any:
        """A copy of a dense array. Waits."""
        buffer = self.allocate("a copy", x.nbytes)
        cl.enqueue_copy(self.queue, buffer, x)
        return buffer

    def snapshot(self, data: Array | bytes) -> cl.Buffer:
        """A copy of host data, made without waiting for the queue."""
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return self._buffer(flags, hostbuf=data)

    def send(self, values: Array) -> Any:
        """A copy of an array for one use, made in the queue's order.

        NVIDIA's driver takes longer to make and free a snapshot than to run a large product.
        """
        buffer, sending = self.allocate("a copy", values.nbytes), self._sending
        with self.lock:
            # Each event keeps its array alive, and dropping one too early would wait for it.
            while sending and sending[0].command_execution_status <= _COMPLETE:
                sending.popleft()
            sending.append(cl.enqueue_copy(self.queue, buffer, values.copy(), is_blocking=False))
        if self.out_of_order:
            cl.enqueue_barrier(self.queue)
        return buffer

    def constant(self, values: Array) -> cl.Buffer:
        """A snapshot that is reused while the same bytes come again, as a layer's vectors do."""
        data = values.tobytes()
        if len(data) > _LARGEST_CONSTANT:
            return self.snapshot(data)
        key = Contents(data)
        return self._constants.get(key) or self._constants.put(key, self.snapshot(data))


@functools.lru_cache(maxsize=32)
def target_of(queue: cl.CommandQueue) -> Target:
    with _targets_lock:  # lru_cache lets threads that miss together each make their own
        siblings = {target.queue: target for target in _targets if target.context == queue.context}
        if queue not in siblings:
            siblings[queue] = Target(queue)
            _targets.add(siblings[queue])
        if len(siblings) > 1:
            for target in siblings.values():
                target.share_context()
        return siblings[queue]
