"""From OpenCL C to a built program. Drivers keep those on disk, or else lowpcl does."""

import contextlib
import functools
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache
from pytools import strtobool
from pytools.persistent_dict import PersistentDict

from lowpcl.opencl.drivers.features import is_pocl
from lowpcl.opencl.drivers.pocl import make_ready
from lowpcl.opencl.drivers.pocl_header import SKIP_HEADER, with_short_header
from lowpcl.opencl.errors import BuildError, SetupError

from .devices import describe

_lock = threading.Lock()
# PoCL deletes a cached program before it writes it anew, which fails the same build in another
# process. The next try finds the program there.
_POCL_TRIES = 3


def build(
    context: cl.Context, device: cl.Device, source: str | bytes, options: Sequence[str]
) -> Any:
    """A program built from OpenCL C, or from a binary. A BuildError has the build log."""
    given = (source,) if isinstance(source, str) else ([device], [source])
    flags = " ".join([*options, os.environ.get("PYOPENCL_BUILD_OPTIONS", "")])
    with _lock:
        make_ready(device)
        for _ in range(_POCL_TRIES if is_pocl(device.platform) else 1):
            # Drivers write notes to the log of a good build, and pyopencl's own `build` warns about
            # any log. Silencing that would change the warning filters of the whole process.
            program: Any = cl._cl._Program(context, *given)
            try:
                program._build(options=flags.encode(), devices=[device])
                return cl.Program(program)
            except cl.Error as error:
                failure = f"{error}\n{program.get_build_info(device, cl.program_build_info.LOG)}"
    raise BuildError(f"a kernel did not build on {describe(device)}:\n{failure}\n(with {flags})")


@contextlib.contextmanager
def using_pyopencl_cache() -> Iterator[None]:
    """pyopencl keeps the code that sets each kernel's arguments in a database."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise SetupError(
            f"pyopencl cannot use its cache ({error}); delete the folder pytools in your cache "
            "folder, such as ~/.cache, or set PYOPENCL_NO_CACHE=1"
        ) from None


@functools.cache
def _binaries() -> "PersistentDict[tuple[str, ...], bytes]":
    """Beside pyopencl's database."""
    return PersistentDict("lowpcl-binaries-1", safe_sync=False)


def binary_of(program: Any, device: cl.Device) -> bytes:
    return bytes(program.binaries[program.devices.index(device)])


def build_cached(
    context: cl.Context, device: cl.Device, source: str, options: Sequence[str]
) -> Any:
    if shorter := with_short_header(device, source):
        with contextlib.suppress(BuildError):  # then the whole header gives it a second chance
            return build(context, device, shorter, [*options, SKIP_HEADER])
    if has_src_build_cache(device) or strtobool(os.environ.get("PYOPENCL_NO_CACHE"), False):
        return build(context, device, source, options)
    driver = describe(device), device.platform.version, device.driver_version
    key = (*driver, source, *options, os.environ.get("PYOPENCL_BUILD_OPTIONS", ""))
    with using_pyopencl_cache():
        with contextlib.suppress(KeyError, cl.Error, BuildError):  # some refuse their own binaries
            return build(context, device, _binaries()[key], options)
        program = build(context, device, source, options)
        _binaries()[key] = binary_of(program, device)
    return program
