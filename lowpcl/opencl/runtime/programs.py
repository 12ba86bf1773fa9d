"""Building kernels, one to a program. Drivers and pyopencl keep built programs on disk."""

import contextlib
import copy
import functools
import posixpath
import re
import sqlite3
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ...core.checks import DType
from ..drivers.features import Features, is_pocl
from ..drivers.pocl import make_ready
from ..errors import BuildError, SetupError
from .devices import describe

_C_TYPES = {
    "uint8": "uchar",
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "float32": "float",
}
_build_lock = threading.Lock()
# PoCL deletes a cached program before it writes it anew, which fails the same build in another
# process. The next try finds the program there.
_POCL_RETRIES = 2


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


def build(
    context: cl.Context, device: cl.Device, source: str | bytes, options: Sequence[str]
) -> Any:
    """A program built from OpenCL C, or from a binary. A BuildError has the build log."""

    def attempt() -> Any:
        if isinstance(source, bytes):
            return cl.Program(context, [device], [source]).build()
        return cl.Program(context, source).build(list(options), [device])

    try:
        # Drivers write notes to the log of a good build, and pyopencl warns about any log.
        with _build_lock, warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            make_ready(device)
            for _ in range(_POCL_RETRIES if is_pocl(device.platform) else 0):
                with contextlib.suppress(cl.Error):
                    return attempt()
            return attempt()
    except cl.Error as error:
        raise BuildError(f"a kernel did not build on {describe(device)}:\n{error}") from None


@contextlib.contextmanager
def _using_pyopencl_cache() -> Iterator[None]:
    """pyopencl keeps the code that sets each kernel's arguments in a database."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise SetupError(
            f"pyopencl cannot use its cache ({error}); delete the folder pytools in your cache "
            "folder, such as ~/.cache, or set PYOPENCL_NO_CACHE=1"
        ) from None


class Run:
    """The work-items and arguments of a launch.

    An int is passed as a long, a float as a float, bytes as a struct and None as null. Each slot
    names an argument, and which of the buffers given to Kernel.enqueue takes its place.
    """

    def __init__(
        self, items: int, args: Sequence[Any], slots: Sequence[tuple[int, int]] = ()
    ) -> None:
        self.items, self.args, self.slots = items, args, slots
        self.token = object()  # lets a kernel know this run again, without keeping its buffers

    def arguments(self, buffers: Sequence[Any]) -> list[Any]:
        args = list(self.args)
        for at, slot in self.slots:
            args[at] = buffers[slot]
        return args


class Kernel:
    """A built variant, which any thread may launch."""

    def __init__(self, queue: cl.CommandQueue, features: Features, variant: Variant) -> None:
        self.name, self.source = variant.name, source_of(variant.file)
        self.local_size = variant.local_size or features.local_size
        defines = (
            f"-D{name}={_C_TYPES[value.name] if isinstance(value, np.dtype) else value}"
            for name, value in (*variant.defines, ("LOCAL_SIZE", self.local_size))
        )
        self.options = (f"-D{self.name.upper()}", *defines, *features.build_options(), "-w")
        program = build(queue.context, queue.device, self.source, self.options)
        if variant.edit_binary:
            binary = program.binaries[program.devices.index(queue.device)]
            program = build(queue.context, queue.device, variant.edit_binary(binary), ())
        self._program, self._launched = program, threading.Event()  # duplicates share both
        self._instantiate()

    def _instantiate(self) -> None:
        with _using_pyopencl_cache():
            self._kernel: Any = cl.Kernel(self._program, self.name)
        self._typed = False
        self._set_for: object = None
        self._lock = threading.Lock()  # a kernel object holds its arguments between calls

    def duplicate(self) -> "Kernel":
        """The same build, with arguments of its own."""
        other = copy.copy(self)
        other._instantiate()
        return other

    @property
    def has_run(self) -> bool:
        return self._launched.is_set()

    def again(self, queue: cl.CommandQueue, run: Run) -> Callable[[], cl.Event]:
        """The cheapest way to repeat `run`, if it has no slots and is all that this object runs."""
        size = run.items + -run.items % self.local_size
        return functools.partial(
            cl.enqueue_nd_range_kernel, queue, self._kernel, (size,), (self.local_size,)
        )

    def enqueue(
        self, queue: cl.CommandQueue, run: Run, buffers: Sequence[Any], wait_for: list[cl.Event]
    ) -> cl.Event:
        kernel, local = self._kernel, (self.local_size,)
        size = (run.items + -run.items % self.local_size,)
        with self._lock:
            if self._set_for is run.token:
                for at, slot in run.slots:
                    kernel.set_arg(at, buffers[slot])
                return cl.enqueue_nd_range_kernel(queue, kernel, size, local, None, wait_for)
            args = run.arguments(buffers)
            self._launched.set()
            if not self._typed:
                kinds = {int: np.int64, float: np.float32, bytes: np.void}
                with _using_pyopencl_cache():
                    kernel.set_scalar_arg_dtypes([kinds.get(type(arg)) for arg in args])
                self._typed = True
            self._set_for = None  # in case of an interrupt
            event: cl.Event = kernel(queue, size, local, *args, wait_for=wait_for)
            self._set_for = run.token
        return event
