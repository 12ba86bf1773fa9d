"""Getting PoCL past the faults that would end every build or abort Python."""

import ctypes
import functools
import glob
import os
import shutil
import subprocess
import sys
import tempfile

import pyopencl as cl

from lowpcl.opencl.errors import SetupError

from .features import host_x86, is_pocl_cpu
from .pocl_cache import check_room, loaded_kernels, repair_entries_of

# The build in the pocl-binary-distribution wheel, and where its devices keep the processor's name.
WHEEL = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_NAME_OFFSET = 640
_GCC_FOLDERS = ("/usr/lib*/gcc*/*/*", "/opt/rh/*/root/usr/lib/gcc/*/*")  # where clang looks
given_names: dict[cl.Device, str] = {}  # of processors that PoCL misjudged


def may_patch() -> bool:
    """Whether lowpcl may write to the driver's memory."""
    return os.environ.get("LOWPCL_PATCH_POCL") != "0"


def _stored_name(device: cl.Device) -> ctypes.c_void_p:
    return ctypes.c_void_p.from_address(device.int_ptr + _NAME_OFFSET)


def _better_name(guess: str, sets: frozenset[str]) -> str | None:
    """One that is no longer, and matches the built-in functions that PoCL picks for the sets.

    LLVM 14 calls AMD's Zen 5 "generic", which clang refuses. It takes Zen 4 for a Zen 3, and so
    calls PoCL's AVX-512 built-in functions as if they were AVX2's, which crashes.
    """
    if guess == "generic" or (guess == "znver3" and "avx512" in sets):
        return "skx" if "avx512" in sets else "haswell" if "avx2" in sets else "x86-64"
    return None


@functools.cache
def name_the_processor(device: cl.Device) -> bool:
    """Let the wheel's PoCL build on a processor newer than its LLVM. False if it cannot.

    No option or variable overrides the name, so it is replaced in the driver's memory. Call this
    as soon as a device is seen: PoCL keeps the code generator that it made for its first kernel.
    """
    guess = device.version.rpartition("-linux-gnu-")[2]  # such as "skylake-avx512"
    if device.platform.version != WHEEL or not (name := _better_name(guess, host_x86())):
        return True
    if ctypes.string_at(_stored_name(device)) == guess.encode():  # a copy may be renamed already
        if not may_patch() or loaded_kernels():
            return False
        ctypes.memmove(_stored_name(device), name.encode(), len(name) + 1)
        given_names[device] = name
    return True


def _check_linker() -> None:
    """Link the libraries that the wheel's PoCL links. It aborts at the first launch if it can't."""
    cause = "there is no `ld` on the PATH"
    if linker := shutil.which("ld"):
        folders = [f"-L{folder}" for pattern in _GCC_FOLDERS for folder in glob.glob(pattern)]
        with tempfile.TemporaryDirectory() as scratch:
            command = [linker, "-shared", "-o", f"{scratch}/empty.so", *folders, "-lgcc", "-lc"]
            trial = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if trial.returncode == 0:
            return
        cause = trial.stderr.strip()
    raise SetupError(
        f"PoCL needs a linker and the C library's development files, but {cause}; install them "
        "(apt install gcc libc6-dev), or use lowpcl.reference, which needs neither"
    )


@functools.cache
def make_ready(device: cl.Device) -> None:
    """Call before building for a device of any driver."""
    if not is_pocl_cpu(device):
        return
    if device.platform.version == WHEEL:  # PoCL's other packages bring a linker with them
        _check_linker()
    if not name_the_processor(device):
        cause = (
            "a kernel of yours ran before lowpcl could correct that; restart Python, and call "
            "lowpcl.devices() before your first kernel"
            if may_patch()
            else "LOWPCL_PATCH_POCL=0 forbids correcting that; unset it, or use a newer PoCL"
        )
        raise SetupError(f"this PoCL misjudges the processor, and {cause}")


def has_known_cache(device: cl.Device) -> bool:
    """Whether the device is PoCL's, with the kinds of file that pocl_cache can check."""
    return is_pocl_cpu(device) and sys.platform == "linux" and device.address_bits == 64


def repair_cache(device: cl.Device, kernel: str) -> None:
    """Call before each build of one of lowpcl's kernels."""
    if has_known_cache(device):
        check_room()
        repair_entries_of(kernel)
