"""Kernels, one to a program: their sources, options and launches."""

import copy
import functools
import posixpath
import re
import threading
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from lowpcl.core.checks import DType
from lowpcl.opencl.drivers.features import Features
from lowpcl.opencl.drivers.pocl import repair_cache
from lowpcl.opencl.drivers.pocl_groups import marked
from lowpcl.opencl.errors import GroupError

from .builds import binary_of, build, build_cached, using_pyopencl_cache
from .devices import describe

_C_TYPES = {
    "uint8": "uchar",
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "float32": "float",
}
_REFUSALS = (  # of a launch that might pass in smaller groups
    cl.status_code.INVALID_WORK_GROUP_SIZE,
    cl.status_code.INVALID_WORK_ITEM_SIZE,
    cl.status_code.OUT_OF_RESOURCES,
)


class Variant(NamedTuple):
    """One kernel with its structure fixed. Sizes and quantization parameters are never in here."""

    file: str
    name: str
    defines: tuple[tuple[str, object], ...]
    local_size: int | None = None  # None for the device's usual one
    edit_binary: Callable[[bytes], bytes] | None = None


def variant(file: str, name: str, **defines: int | str | DType) -> Variant:
    """The kernel `name` in kernels/`file`. A dtype among the defines stands for its C type."""
    return Variant(file, name, tuple(defines.items()))


def read_kernel_file(file: str) -> str:
    return resources.files("lowpcl.kernels").joinpath(file).read_text(encoding="utf-8")


def inline_headers(text: str, folder: str = "") -> str:
    """Replace each #include with the header, once. Drivers fail on include paths with a space."""
    seen: set[str] = set()

    def expand(text: str, folder: str) -> str:
        def header(match: re.Match[str]) -> str:
            beside = posixpath.join(folder, match[1])
            file = (
                beside if resources.files("lowpcl.kernels").joinpath(beside).is_file() else match[1]
            )
            if file in seen:
                return ""
            seen.add(file)
            return expand(read_kernel_file(file), posixpath.dirname(file))

        return re.sub(r'^#include "(.+)"$', header, text, flags=re.MULTILINE)

    return expand(text, folder)


@functools.cache
def source_of(file: str) -> str:
    return inline_headers(read_kernel_file(file), posixpath.dirname(file))


class Run:
    """The work-items and arguments of a launch.

    An int is passed as a long, a float as a float, bytes as a struct and None as null. Each slot
    names an argument, and which of the buffers given to Kernel.enqueue takes its place.
    """

    def __init__(
        self, items: int, args: Sequence[Any], slots: Sequence[tuple[int, int]] = ()
    ) -> None:
        self.items, self.args, self.slots = items, args, slots

    def buffers(self) -> list[tuple[int, Any]]:
        """The fixed ones, each after its place."""
        others = int | float | bytes | None
        return [(at, arg) for at, arg in enumerate(self.args) if not isinstance(arg, others)]

    def arguments(self, buffers: Sequence[Any]) -> list[Any]:
        args = list(self.args)
        for at, slot in self.slots:
            args[at] = buffers[slot]
        return args


class Kernel:
    """A built variant, which any thread may launch."""

    def __init__(self, queue: cl.CommandQueue, features: Features, variant: Variant) -> None:
        self.name, self.source = variant.name, source_of(variant.file)
        self._context, self._device = queue.context, queue.device
        self._features, self._variant = features, variant
        self._launched = threading.Event()  # duplicates share it
        self._lock = threading.Lock()  # a kernel object holds its arguments between calls
        self._is_for_one_run = False
        repair_cache(self._device, self.name)
        self._build(variant.local_size or features.local_size)

    def _build(self, local_size: int) -> None:
        context, device = self._context, self._device
        features, variant = self._features, self._variant
        defines = (
            f"-D{name}={_C_TYPES[value.name] if isinstance(value, np.dtype) else value}"
            for name, value in (*variant.defines, ("LOCAL_SIZE", local_size))
        )
        options = (f"-D{self.name.upper()}", *defines, *features.build_options(), "-w")
        source, self.mark = marked(self.source, options) if features.x86 else (self.source, "")
        program = build_cached(context, device, source, options)
        if variant.edit_binary:
            program = build(context, device, variant.edit_binary(binary_of(program, device)), ())
        self._program, self.options, self.local_size = program, options, local_size
        self._instantiate()
        limit = self._kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        # NVIDIA's driver may report less than it launches, so there a launch decides.
        if limit < local_size and features.nvidia == (0, 0):
            self._shrink(limit, f"it allows {limit}")

    def _shrink(self, limit: int, reason: str) -> None:
        """Build again for smaller groups, unless the variant needs its size."""
        if self._variant.local_size or limit == 0:
            raise GroupError(
                f"{describe(self._device)} refuses {self.name} in groups of {self.local_size} "
                f"work-items: {reason}"
            )
        self._build(1 << (limit.bit_length() - 1))

    def _instantiate(self) -> None:
        with using_pyopencl_cache():
            self._kernel: Any = cl.Kernel(self._program, self.name)
        self._typed = self._has_fixed_arguments = False

    def duplicate(self) -> "Kernel":
        """The same build, for one Run alone, whose fixed arguments it then sets only once."""
        other = copy.copy(self)
        other._lock, other._is_for_one_run = threading.Lock(), True
        other._instantiate()
        return other

    @property
    def has_run(self) -> bool:
        return self._launched.is_set()

    @property
    def has_local_memory(self) -> bool:
        wanted = cl.kernel_work_group_info.LOCAL_MEM_SIZE
        return bool(self._kernel.get_work_group_info(wanted, self._device))

    def again(self, queue: cl.CommandQueue, run: Run) -> Callable[[], cl.Event]:
        """The cheapest way to repeat `run`, if it has no slots and is all that this object runs."""
        size = run.items + -run.items % self.local_size
        return functools.partial(
            cl.enqueue_nd_range_kernel, queue, self._kernel, (size,), (self.local_size,)
        )

    def enqueue(
        self, queue: cl.CommandQueue, run: Run, buffers: Sequence[Any], wait_for: list[cl.Event]
    ) -> cl.Event:
        while True:
            try:
                with self._lock:
                    return self._enqueue(queue, run, buffers, wait_for)
            except cl.Error as error:
                if error.code not in _REFUSALS:
                    raise
                with self._lock:
                    self._shrink(self.local_size // 2, str(error))

    def _enqueue(
        self, queue: cl.CommandQueue, run: Run, buffers: Sequence[Any], wait_for: list[cl.Event]
    ) -> cl.Event:
        kernel, local = self._kernel, (self.local_size,)
        size = (run.items + -run.items % self.local_size,)
        if self._has_fixed_arguments:
            for at, slot in run.slots:
                kernel.set_arg(at, buffers[slot])
            event = cl.enqueue_nd_range_kernel(queue, kernel, size, local, None, wait_for)
        else:
            args = run.arguments(buffers)
            self._launched.set()
            if not self._typed:
                kinds = {int: np.int64, float: np.float32, bytes: np.void}
                with using_pyopencl_cache():
                    kernel.set_scalar_arg_dtypes([kinds.get(type(arg)) for arg in args])
                self._typed = True
            event = kernel(queue, size, local, *args, wait_for=wait_for)
            self._has_fixed_arguments = self._is_for_one_run
        # When a buffer is freed, in whichever thread, NVIDIA's driver unsets the arguments that
        # name it. So no kernel object may go on naming a buffer that could be freed before it.
        for at, _ in run.slots if self._is_for_one_run else [*run.slots, *run.buffers()]:
            kernel.set_arg(at, None)
        return event
