"""Starting PoCL: a thread on each core, and a hidden device that works in the caller's thread."""

import ctypes
import functools
import glob
import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec

import pyopencl as cl

from .features import is_pocl
from .pocl import WHEEL, given_names, may_patch, name_the_processor

_AVAILABLE_OFFSET = 444  # of a field in each device of the wheel's PoCL
_THREAD_SETTINGS = {"POCL_AFFINITY", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"}
_DEVICE_SETTINGS = {"POCL_DEVICES", "POCL_OFFLINE_COMPILE"}
_LOADER_SETTINGS = {"OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH"}
_basic_devices: dict[cl.Device, cl.Device] = {}  # by the threaded device on the same processor


def _may_pin_threads() -> bool:
    """Linux often wakes two on one core, and a launch is over before it moves them apart."""
    chosen = _THREAD_SETTINGS & os.environ.keys()
    return not chosen and sys.platform == "linux" and len(os.sched_getaffinity(0)) == os.cpu_count()


def _may_add_basic_device() -> bool:
    """Only the wheel's can be hidden, and another PoCL would lose its GPUs by the setting."""
    chosen = (_DEVICE_SETTINGS | _LOADER_SETTINGS) & os.environ.keys()
    roots = "", glob.escape(sys.prefix)  # the system's, and conda's
    others = any(glob.glob(f"{root}/etc/OpenCL/vendors/*pocl*") for root in roots)
    return may_patch() and not (chosen or others) and bool(find_spec("pocl_binary_distribution"))


def _hide(basic: cl.Device, threaded: cl.Device) -> None:
    """PoCL lists the basic device first, where other programs would take it and get one core.

    No setting changes the order. So lowpcl takes a copy of the device, as PoCL does for a
    sub-device, and marks the original as not available. The copy is never freed, since a context
    refers to its device until Python has ended.
    """
    name_the_processor(basic)
    malloc, nbytes = ctypes.CDLL(None).malloc, threaded.int_ptr - basic.int_ptr
    malloc.restype = ctypes.c_void_p
    copy = ctypes.memmove(malloc(nbytes), basic.int_ptr, nbytes)
    _basic_devices[threaded] = cl.Device.from_int_ptr(copy, retain=False)
    ctypes.c_uint32.from_address(basic.int_ptr + _AVAILABLE_OFFSET).value = False


@functools.cache
def start_pocl() -> None:
    """Call before anything asks for platforms, since PoCL reads its settings only as it starts."""
    settings = {"POCL_AFFINITY": "1"} if _may_pin_threads() else {}
    settings |= {"POCL_DEVICES": "pthread basic"} if _may_add_basic_device() else {}
    os.environ.update(settings)
    try:
        for platform in filter(is_pocl, cl.get_platforms()):
            found = platform.get_devices()
            has_both = len(found) == 2 and found[0].name.startswith("basic")
            if "POCL_DEVICES" in settings and platform.version == WHEEL and has_both:
                _hide(*found)
    finally:
        for name in settings:
            del os.environ[name]


@functools.cache
def callers_queue(device: cl.Device) -> cl.CommandQueue | None:
    """A queue on the same processor, whose kernels run in the thread that launches them."""
    basic = _basic_devices.get(device)
    return cl.CommandQueue(cl.Context([basic])) if basic else None


def changes_to(device: cl.Device) -> Iterator[str]:
    """What lowpcl has written to the driver's memory."""
    if name := given_names.get(device):
        yield f"PoCL misjudges this processor, so lowpcl names it {name!r} in its memory"
    if device in _basic_devices:
        yield "chains can fall back on PoCL's basic device, which lowpcl hides in its memory"
