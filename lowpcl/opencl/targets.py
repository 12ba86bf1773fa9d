"""What lowpcl keeps for each queue: built kernels, spare buffers and small constants."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import pyopencl as cl
from pyopencl import tools

from ..core.checks import Array
from .devices import DeviceError, describe
from .features import Features, detect
from .programs import Kernel, Variant

_SPARE_BYTES = 1 << 28
_CONSTANTS_KEPT, _LARGEST_CONSTANT = 512, 1 << 17


@functools.lru_cache(maxsize=8)
def _kernels(context: cl.Context, device: cl.Device, features: Features) -> dict[Variant, Kernel]:
    """Queues that share a context and a device share their kernels."""
    return {}


class Target:
    """A queue, and what its device can do."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue, self.context, self.device = queue, queue.context, queue.device
        self.features = detect(queue.device)
        properties = cl.command_queue_properties
        self.profiles = bool(queue.properties & properties.PROFILING_ENABLE)
        self._out_of_order = bool(queue.properties & properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
        self.kernels = _kernels(self.context, self.device, self.features)
        self.checked: set[object] = set()  # tuned kernels that passed their self-check
        self.rejected: dict[str, str] = {}  # tuned kernels that failed, and why
        self.lock = threading.RLock()
        # A freed buffer is reused only on this queue, so only after the kernels that used it.
        self._pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
        self._constants: dict[tuple[int, bytes], tuple[bytes, cl.Buffer]] = {}

    def kernel(self, variant: Variant) -> Kernel:
        if (kernel := self.kernels.get(variant)) is None:
            with self.lock:
                if (kernel := self.kernels.get(variant)) is None:
                    kernel = self.kernels[variant] = Kernel(self.queue, self.features, variant)
        return kernel

    def enqueue(
        self, kernel: Kernel, items: int, args: Sequence[Any], wait_for: list[cl.Event]
    ) -> cl.Event:
        event = kernel.enqueue(self.queue, items, args, wait_for)
        if self._out_of_order:
            cl.enqueue_barrier(self.queue)
        return event

    def check_size(self, name: str, nbytes: int) -> None:
        if nbytes > self.features.max_allocation:
            raise DeviceError(
                f"{name} needs {nbytes:,} bytes, but {describe(self.device)} allows "
                f"{self.features.max_allocation:,} in one buffer; work in smaller pieces"
            )

    def allocate(self, name: str, nbytes: int) -> Any:
        self.check_size(name, nbytes)
        if nbytes == 0:
            return None
        # The pool rounds sizes up, which would hide stray accesses from a simulator and could
        # pass the device's limit.
        if self.features.simulator or nbytes > self.features.max_allocation // 2:
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
        with self.lock:
            pool = self._pool
            if pool.managed_bytes - pool.active_bytes > _SPARE_BYTES + 2 * nbytes:
                pool.free_held()
            return pool.allocate(nbytes)

    def snapshot(self, data: Array | bytes) -> cl.Buffer:
        """A copy of host data, made without waiting for the queue."""
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=data)

    def constant(self, values: Array) -> cl.Buffer:
        """A snapshot that is reused while the same bytes come again, as a layer's vectors do."""
        data = values.tobytes()
        if len(data) > _LARGEST_CONSTANT:
            return self.snapshot(data)
        key = (len(data), data[:: len(data) // 64 | 1])  # comparing is much quicker than hashing
        kept = self._constants.get(key)
        if kept is None or kept[0] != data:
            with self.lock:
                if len(self._constants) >= _CONSTANTS_KEPT:
                    del self._constants[next(iter(self._constants))]
                kept = self._constants[key] = (data, self.snapshot(data))
        return kept[1]


@functools.lru_cache(maxsize=32)
def target_of(queue: cl.CommandQueue) -> Target:
    return Target(queue)
