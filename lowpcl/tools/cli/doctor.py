"""`lowpcl doctor`: which devices there are, whether each runs a kernel, and what to do if not."""

import argparse
import contextlib
import ctypes.util
import os
import re
import signal
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import numpy as np
import pyopencl as cl

from lowpcl import reference
from lowpcl.core.stages import FixedPoint
from lowpcl.core.values import QArray
from lowpcl.opencl.drivers.features import is_pocl, is_simulator
from lowpcl.opencl.drivers.pocl import has_known_cache
from lowpcl.opencl.drivers.pocl_cache import cache_folder, drop_damaged_files
from lowpcl.opencl.drivers.pocl_threads import changes_to
from lowpcl.opencl.errors import DeviceError
from lowpcl.opencl.products.matmul import matmul
from lowpcl.opencl.runtime.devices import default_queue, describe, devices, platforms, use_device
from lowpcl.opencl.runtime.launches import launches
from lowpcl.tools.worker import Stopped, TimedOut, Worker

_PATIENCE = 120  # seconds
_NEWER_POCL = "conda install -c conda-forge pyopencl pocl"
# What drivers print as they fail, and the remedy. The first match counts.
_REMEDIES = {
    r"linker|linking of kernel": "PoCL links each kernel with `ld` and the C library's development "
    "files. Install them: apt install gcc libc6-dev, or dnf install gcc glibc-devel.",
    r"unknown target CPU|Illegal instruction|use a newer PoCL": "This PoCL is older than "
    f"the processor. Use a newer one: {_NEWER_POCL}.",
    r"failed to map segment|No space left|cannot grow": "PoCL's cache must have room and allow "
    "programs to run. Set POCL_CACHE_DIR to a folder on another disk.",
    r"INVALID_BUILD_OPTIONS": "The driver refuses a build "
    "option. Unset PYOPENCL_BUILD_OPTIONS, and install Python's packages under a path with no "
    "space.",
    r"INVALID_WORK_(GROUP|ITEM)_SIZE": "The driver refuses a work-group size that it advertises. "
    f"Use another device, such as PoCL's: {_NEWER_POCL}.",
    r"OUT_OF_(HOST_MEMORY|RESOURCES)|ALLOCATION_FAILURE|DEVICE_NOT_AVAILABLE": "The device is "
    "full or busy. Close other programs that use it.",
    r"": "Update the device's driver, or choose another device with PYOPENCL_CTX.",
}


def version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # Python was started in a clone
        return "(not installed)"


def _identity(device: cl.Device) -> str:
    return f"{describe(device)} {device.platform.version}"


def _multiply_on(identity: str) -> tuple[str, list[str]]:
    """A product with leftovers, zero points and a stage. Returns its kernel, and any warnings."""
    rng, stage = np.random.default_rng(0), FixedPoint(2**30, 9)
    a = QArray(rng.integers(0, 256, (35, 67), np.uint8), zero_point=131)
    b = rng.integers(-128, 128, (67, 19), np.int8)
    try:
        use_device(next(device for device in devices() if _identity(device) == identity))
        with launches() as record, warnings.catch_warnings(record=True) as caught:
            result = matmul(a, b, stage=stage)
    except cl.Error as error:  # which cannot be pickled
        raise DeviceError(str(error)) from None
    if not np.array_equal(result, reference.matmul(a, b, stage=stage)):
        raise DeviceError(f"{record[-1].kernel} gave other bytes than the reference")
    return record[-1].kernel, [str(warning.message) for warning in caught]


def _multiply_apart(device: cl.Device, cache: str) -> tuple[str | None, str]:
    """The kernel, if it gave the right bytes, and all that was said about it."""
    cold = {"POCL_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
    if not is_pocl(device.platform):
        cold["PYOPENCL_NO_CACHE"] = "1"
    kernel = None
    with contextlib.closing(Worker(None, cold)) as worker:
        try:
            kernel, notes = worker.call(_multiply_on, _identity(device), timeout=_PATIENCE)
        except TimedOut:
            notes = [f"no answer in {_PATIENCE} s"]
        except Stopped:
            status = worker.status or 0
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            notes = [f"The driver ended Python: {cause}"]
        except Exception as error:
            notes = [str(error) or repr(error)]
        return kernel, "\n".join([worker.log, *notes])


def _try_device(device: cl.Device) -> tuple[bool, list[str]]:
    """In a subprocess, since drivers abort, and with a cold cache, since a warm one hides that."""
    # Beside PoCL's real cache, the cold one meets the same limits of the disk.
    beside = cache_folder() if os.access(cache_folder(), os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="doctor", dir=beside) as cache:
        kernel, log = _multiply_apart(device, cache)
    verdict = f"ok: {kernel} gave the reference's bytes" if kernel else "FAILED:"
    lines = [verdict, *(f"  {line}" for line in log.splitlines()[-12:] if line.strip())]
    if not kernel or "lowpcl will not use" in log:
        remedy = next(text for sign, text in _REMEDIES.items() if re.search(sign, log))
        lines.append(f"Remedy: {remedy}")
    return kernel is not None, lines


def repair_all_entries() -> int:
    return drop_damaged_files(cache_folder().glob("[A-P][A-P]/[A-P]*"))


def _advice(found: dict[cl.Platform, list[cl.Device]]) -> Iterator[str]:
    """On traps that show in the list of platforms itself."""
    real = [device for listed in found.values() for device in listed if not is_simulator(device)]
    pocls = [listed for platform, listed in found.items() if is_pocl(platform)]
    if pocls and not any(pocls):
        yield (
            f"PoCL offers no device, as happens when it cannot write to {cache_folder()}. "
            "Set POCL_CACHE_DIR to a writable folder."
        )
    elif not real:
        yield (
            "No OpenCL driver was found. Install PoCL: pip install pocl-binary-distribution "
            f"(Linux x86-64), apt install pocl-opencl-icd, or {_NEWER_POCL}. "
            "lowpcl.reference works without a driver."
        )
    if len(pocls) > 1:
        yield (
            "Several PoCLs are installed, and one can hide another's devices. "
            "Choose with PYOPENCL_CTX, or uninstall all but one."
        )
    if real and any(map(is_simulator, next(iter(found.values())))):
        yield (
            "Platform 0 is the Oclgrind simulator, so PYOPENCL_CTX=0 and pyopencl's own default "
            "are very slow. lowpcl passes over it unless asked."
        )
    if not any("NVIDIA" in p.name for p in found) and ctypes.util.find_library("nvidia-opencl"):
        yield (
            "NVIDIA's OpenCL library is installed but offers no platform. Check that nvidia-smi "
            "sees the GPU, and that /etc/OpenCL/vendors/nvidia.icd holds the line "
            "libnvidia-opencl.so.1."
        )


def _run(_: argparse.Namespace) -> int:
    versions = (f"{name} {version_of(name)}" for name in ("lowpcl", "pyopencl", "numpy"))
    print(*versions, f"Python {sys.version.split()[0]}", sep=", ")
    found, working, default, verdict = platforms(), {}, None, ""
    try:
        default = default_queue().device
    except (DeviceError, cl.Error) as error:
        verdict = str(error).partition(";")[0]
    for p, (platform, listed) in enumerate(found.items()):
        for d, device in enumerate(listed):
            print(f"\n{describe(device)}{', the default' if device == default else ''}")
            print(f"  PYOPENCL_CTX={p}:{d}, {platform.version}", flush=True)
            works, lines = False, ["a simulator for checking kernels; not tried"]
            if device == default or not is_simulator(device):
                works, lines = _try_device(device)
            if works:
                working[device] = f"{p}:{d}"
            lines += [f"{text}; LOWPCL_PATCH_POCL=0 turns that off" for text in changes_to(device)]
            print(textwrap.indent("\n".join(lines), "  "))
    if any(map(has_known_cache, devices())) and (dropped := repair_all_entries()):
        print(f"\nDeleted {dropped} damaged file(s) in {cache_folder()}. PoCL builds them again.")
    for advice in _advice(found):
        print(f"\n{advice}")
    if default in working:
        print("\nlowpcl is ready.")
        return 0
    print(f"\nlowpcl is not ready: {verdict or 'the default device failed'}.")
    if working:
        print(f"To use a device that works, set PYOPENCL_CTX={next(iter(working.values()))}.")
    return 1


def register(commands: Any) -> None:
    about = "list the OpenCL devices, run a kernel on each, and name the remedy for any fault"
    commands.add_parser("doctor", help=about, description=about).set_defaults(run=_run)
