"""Compiling and running a kernel that a user wrote. It may do anything: use a Worker."""

import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from lowpcl.core.checks import Array
from lowpcl.opencl.drivers.features import is_simulator
from lowpcl.opencl.runtime.builds import build
from lowpcl.opencl.runtime.devices import default_queue

_CANARY = 0xA5
_WARN = r'_Pragma("clang diagnostic warning \"-Wuninitialized\"") '  # no build option does this


class UserLaunch(NamedTuple):
    """Work-items in up to three dimensions, those of a work-group, and numpy arrays or scalars."""

    items: tuple[int, ...]
    group: tuple[int, ...] | None
    args: Sequence[Any]


class KernelRun(NamedTuple):
    """For each array argument, its final values, and the offsets of bytes changed near it."""

    arrays: list[Array]
    overwritten: list[Array]
    seconds: Array


def _build(context: cl.Context, source: str) -> Any:
    device, options = context.devices[0], ["-cl-kernel-arg-info"]
    if is_simulator(device):
        options.append("-cl-opt-disable")  # optimisation would hide faults
    # The pragma shares the first line that is no directive, so that lines keep their numbers.
    return build(context, device, re.sub(r"(?m)^(?![ \t]*#)", _WARN, source, count=1), options)


def compile_kernels(source: str) -> tuple[dict[str, dict[str, str]], str]:
    """Each kernel's parameters, as "array", "local array" or "int" by name, and the build log."""
    queue, info = default_queue(), cl.kernel_arg_info
    program = _build(queue.context, source)

    def kind(kernel: Any, i: int) -> str:
        if kernel.get_arg_info(i, info.ADDRESS_QUALIFIER) == cl.kernel_arg_address_qualifier.LOCAL:
            return "local array"
        declared = str(kernel.get_arg_info(i, info.TYPE_NAME))
        return "array" if "*" in declared else "int" if declared == "uint" else declared

    kernels = {
        k.function_name: {k.get_arg_info(i, info.NAME): kind(k, i) for i in range(k.num_args)}
        for k in (program.all_kernels() if program.num_kernels else [])
    }
    return kernels, program.get_build_info(queue.device, cl.program_build_info.LOG)


def run_kernel(
    source: str, name: str, launch: UserLaunch, guard: int = 0, runs: int = 1
) -> KernelRun:
    """Run on the default device, with `guard` known bytes before and after each array."""
    # In a new context, Oclgrind numbers the buffers from 1, so an address tells its array.
    context = cl.Context([default_queue().device])
    queue, passed, zones = cl.CommandQueue(context), list(launch.args), []
    for i, x in enumerate(launch.args):
        if isinstance(x, np.ndarray):
            host = np.pad(np.frombuffer(x.tobytes(), np.uint8), guard, constant_values=_CANARY)
            buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, host.nbytes)
            cl.enqueue_copy(queue, buffer, host)  # or a GPU would hold the middle part alone
            zones.append((x, host, buffer))
            passed[i] = buffer.get_sub_region(guard, x.nbytes)
    kernel: Any = cl.Kernel(_build(context, source), name)
    kernel.set_args(*passed)
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        cl.enqueue_nd_range_kernel(queue, kernel, launch.items, launch.group).wait()
        seconds.append(time.perf_counter() - start)
    arrays, overwritten = [], []
    for x, host, buffer in zones:
        cl.enqueue_copy(queue, host, buffer)
        arrays.append(host[guard : guard + x.nbytes].view(x.dtype).reshape(x.shape))
        outside = np.r_[-guard:0, x.nbytes : x.nbytes + guard]
        overwritten.append(outside[host[guard + outside] != _CANARY])
    return KernelRun(arrays, overwritten, np.array(seconds))
