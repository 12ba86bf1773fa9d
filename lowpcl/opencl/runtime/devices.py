"""Finding devices, and choosing the one that calls on numpy arrays use."""

import contextlib
import functools
import os
import threading

import pyopencl as cl

from lowpcl.core.checks import check_instance
from lowpcl.opencl.drivers.features import is_pocl, is_pocl_cpu, is_simulator
from lowpcl.opencl.drivers.pocl import name_the_processor
from lowpcl.opencl.drivers.pocl_cache import cache_folder
from lowpcl.opencl.drivers.pocl_threads import start_pocl
from lowpcl.opencl.errors import DeviceError

from .forks import blaming_a_fork, check_process

_SOFTWARE_RENDERERS = ("llvmpipe", "softpipe", "Basic Render Driver")
_lock = threading.RLock()
_default_queue: cl.CommandQueue | None = None
_default_context: cl.Context | None = None  # as in _context_on


def _rank(device: cl.Device) -> tuple[bool, bool, bool, bool, bool, int]:
    """Only PoCL runs the tuned kernels for CPUs, and a software renderer is slower than any."""
    renderer = any(name in device.name for name in _SOFTWARE_RENDERERS)
    gpu = bool(device.type & cl.device_type.GPU)
    own_memory = gpu and not device.host_unified_memory
    kind = not is_simulator(device), not renderer, gpu, own_memory, is_pocl_cpu(device)
    return *kind, device.max_compute_units


def platforms() -> dict[cl.Platform, list[cl.Device]]:
    check_process()
    found: dict[cl.Platform, list[cl.Device]] = {}
    # The loader reports "no platforms" and "no devices" as errors.
    with _lock, contextlib.suppress(cl.Error):
        with contextlib.suppress(cl.Error):
            start_pocl()
        for platform in cl.get_platforms():
            found[platform] = []
            with contextlib.suppress(cl.Error):
                found[platform] += platform.get_devices()
            for device in found[platform]:
                name_the_processor(device)
    return found


def devices() -> list[cl.Device]:
    """Every OpenCL device, best first: GPUs, then CPUs, then the Oclgrind simulator."""
    found = (device for listed in platforms().values() for device in listed)
    # A loader lists a driver twice if it finds it by two routes.
    with blaming_a_fork():
        return sorted(dict.fromkeys(found), key=_rank, reverse=True)


def describe(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()})"


def _check_pocl_has_devices() -> None:
    if any(is_pocl(platform) and not listed for platform, listed in platforms().items()):
        raise DeviceError(
            "PoCL offers no device, as happens when it cannot write to its cache, "
            f"{cache_folder()}; set POCL_CACHE_DIR to a writable folder, or run `lowpcl doctor`"
        )


def _best_device() -> cl.Device:
    found = devices()
    if choice := os.environ.get("PYOPENCL_CTX"):
        try:
            return cl.choose_devices(interactive=False)[0]
        except (RuntimeError, cl.Error) as error:
            raise DeviceError(
                f"PYOPENCL_CTX is {choice!r}, which selects no device ({error}); "
                "unset it, or run `lowpcl doctor` to see the devices"
            ) from None
    if not found or is_simulator(found[0]):
        _check_pocl_has_devices()
        raise DeviceError(
            "no OpenCL device was found; run `lowpcl doctor` for the remedy, "
            "or use lowpcl.reference, which needs none"
        )
    return found[0]


def _device_named(name: str) -> cl.Device:
    found = devices()
    for device in found:
        if name.lower() in describe(device).lower():
            return device
    kind = {"cpu": cl.device_type.CPU, "gpu": cl.device_type.GPU}.get(name.lower(), 0)
    for device in found:
        if device.type & kind and not is_simulator(device):
            return device
    if kind == cl.device_type.CPU:
        _check_pocl_has_devices()
    raise DeviceError(f"no device is named {name!r}; there are {[describe(d) for d in found]}")


@functools.cache
def _context_on(device: cl.Device) -> cl.Context:
    """Kept here, since Intel's driver frees a context that only a queue refers to."""
    return cl.Context([device])


@functools.cache
def _queue_on(device: cl.Device) -> cl.CommandQueue:
    """One queue a device, so that coming back to a device finds its programs built."""
    with blaming_a_fork():
        return cl.CommandQueue(_context_on(device))


def use_device(device_or_name_or_queue: cl.Device | str | cl.CommandQueue | None) -> cl.Device:
    """Choose where calls on numpy arrays run from now on, in all threads. Returns that device.

    Takes a device, part of its name or its platform's, "cpu", "gpu", or a queue of your own.
    None restores the default: the device that PYOPENCL_CTX selects, or else the best one.
    """
    global _default_queue, _default_context
    choice = device_or_name_or_queue
    check_process()
    with _lock:
        if choice is None:
            choice = _best_device()
        check_instance("the device", choice, cl.Device, str, cl.CommandQueue)
        if isinstance(choice, str):
            choice = _device_named(choice)
        queue = choice if isinstance(choice, cl.CommandQueue) else _queue_on(choice)
        try:
            _default_queue, _default_context = queue, queue.context
        except cl.LogicError:
            raise DeviceError(
                "the driver has freed this queue's context; keep the context in a variable"
            ) from None
        name_the_processor(queue.device)
        return queue.device


def default_queue() -> cl.CommandQueue:
    check_process()
    if _default_queue is None:
        with _lock:
            if _default_queue is None:
                use_device(None)
    assert _default_queue is not None
    return _default_queue
