"""Getting PoCL past the faults that would end every build, abort Python or halve its speed."""

import contextlib
import ctypes
import functools
import glob
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import pyopencl as cl

from ..errors import SetupError
from .features import HIDDEN_CPU, host_x86, is_pocl_cpu

# The build in the pocl-binary-distribution wheel, and where a device has its CPU's name and type.
_WHEEL = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_NAME_OFFSET, _TYPE_OFFSET = 640, 80
_THREAD_SETTINGS = {"POCL_AFFINITY", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"}
_GCC_FOLDERS = ("/usr/lib*/gcc*/*/*", "/opt/rh/*/root/usr/lib/gcc/*/*")  # where clang looks
basic_devices: dict[cl.Device, cl.Device] = {}  # by the threaded device on the same processor


def cache_folder() -> Path:
    if chosen := os.environ.get("POCL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pocl/kcache")


def _may_pin_threads() -> bool:
    """Linux often wakes two on one core, and a launch is over before it moves them apart."""
    chosen = _THREAD_SETTINGS & os.environ.keys()
    return not chosen and sys.platform == "linux" and len(os.sched_getaffinity(0)) == os.cpu_count()


def _may_add_basic_device() -> bool:
    """Only the wheel's can be hidden, and another PoCL would lose its GPUs by the setting."""
    chosen = {"POCL_DEVICES", "OCL_ICD_VENDORS"} & os.environ.keys()
    others = glob.glob("/etc/OpenCL/vendors/*pocl*")
    return not (chosen or others) and find_spec("pocl_binary_distribution") is not None


@contextlib.contextmanager
def start_settings() -> Iterator[bool]:
    """Have a PoCL that starts now keep a thread on each core, and add its `basic` device.

    Gives whether it asked for that.
    """
    settings = {"POCL_AFFINITY": "1"} if _may_pin_threads() else {}
    settings |= {"POCL_DEVICES": "pthread basic"} if _may_add_basic_device() else {}
    os.environ.update(settings)
    try:
        yield "POCL_DEVICES" in settings
    finally:
        for name in settings:
            del os.environ[name]


def hide_basic_device(platform: cl.Platform) -> None:
    """Keep for lowpcl the device that `start_settings` added, which works in the caller's thread.

    PoCL lists it first, where other programs would take it and get one core. No setting changes
    the order. So its type is replaced in the driver's memory, by one that no query asks for.
    """
    if platform.version == _WHEEL:
        basic, *others = platform.get_devices()
        if others and basic.name.startswith("basic"):
            knows_the_processor(basic)
            ctypes.c_uint64.from_address(basic.int_ptr + _TYPE_OFFSET).value = HIDDEN_CPU
            basic_devices[others[0]] = basic


def _has_run_a_kernel() -> bool:
    """PoCL loads each kernel as a library from its cache."""
    return os.fsencode(cache_folder().resolve()) in Path("/proc/self/maps").read_bytes()


def _name_the_processor(device: cl.Device) -> bool:
    """Let the wheel's PoCL build on a processor newer than its LLVM.

    LLVM calls AMD's Zen 5 "generic", which clang refuses. It takes Zen 4 for a Zen 3, and so calls
    PoCL's AVX-512 built-in functions as if they were AVX2's, which crashes. No option or variable
    overrides the name. So it is replaced in the driver's memory, by one that is no longer and
    that matches the built-in functions which PoCL picks for the instruction set.

    False if it is too late: PoCL keeps the code generator that it made for its first kernel.
    """
    guess, sets = device.version.rpartition("-")[2].encode(), host_x86()
    if guess == b"generic" or (guess == b"znver3" and "avx512" in sets):
        name = ctypes.c_void_p.from_address(device.int_ptr + _NAME_OFFSET)
        if ctypes.string_at(name) == guess:
            if _has_run_a_kernel():
                return False
            known = b"skx" if "avx512" in sets else b"haswell" if "avx2" in sets else b"x86-64"
            ctypes.memmove(name, known, len(known) + 1)
    return True


@functools.cache
def knows_the_processor(device: cl.Device) -> bool:
    """Call as soon as a device of any driver is seen, before the user can run a kernel on it."""
    return device.platform.version != _WHEEL or _name_the_processor(device)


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


def _is_whole(file: str) -> bool:
    """Whether an ELF library, or LLVM bitcode, is as long as it says it is."""
    with open(file, "rb", buffering=0) as data:
        size, head = os.fstat(data.fileno()).st_size, data.read(64)
        if file.endswith(".so"):
            if len(head) < 64 or not head.startswith(b"\x7fELF\x02\x01"):
                return False
            sections, entry_size, entries = struct.unpack_from("<Q10xHH", head, 40)
            return bool(sections + entry_size * entries <= size)
        end = 4  # each block starts with a word, and then its length in words
        while end + 8 <= size and (words := os.pread(data.fileno(), 4, end + 4)).strip(b"\0"):
            end += 8 + 4 * int.from_bytes(words, "little")
        return head.startswith(b"BC\xc0\xde") and 4 < end == size


def _drop_damaged_files() -> None:
    """PoCL aborts on a cached file that a crash has cut short, but it rebuilds a lost one."""
    programs = os.path.join(glob.escape(str(cache_folder())), "[A-P][A-P]", "[A-P]*")
    for file in (*glob.glob(f"{programs}/program.bc"), *glob.glob(f"{programs}/*/*/*.so")):
        try:
            with contextlib.suppress(FileNotFoundError):  # another process came first
                if not _is_whole(file):
                    os.remove(file)
        except OSError as error:
            raise SetupError(
                f"PoCL's cache is unusable ({error}); delete {cache_folder()}, "
                "or set POCL_CACHE_DIR to another folder"
            ) from None


@functools.cache
def make_ready(device: cl.Device) -> None:
    """Call before building for a device of any driver."""
    if not is_pocl_cpu(device):
        return
    if device.platform.version == _WHEEL:  # PoCL's other packages bring a linker with them
        _check_linker()
    if not knows_the_processor(device):
        raise SetupError(
            "this PoCL misjudges the processor, and a kernel of yours ran before lowpcl could "
            "correct that; restart Python, and call lowpcl.devices() before your first kernel"
        )
    if "Linux" in device.platform.version and device.address_bits == 64:
        _drop_damaged_files()
