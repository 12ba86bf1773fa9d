"""Running kernels under Oclgrind, which reports stray accesses, races and uninitialised reads.

Oclgrind reads its settings when it starts and prints its reports, so it runs in a subprocess.
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ...core.checks import Array
from ..runtime.devices import DeviceError, default_queue, devices, use_device
from ..runtime.programs import build, inline_headers
from .features import is_simulator

_SETTINGS = {
    "OCLGRIND_DATA_RACES": "1",
    "OCLGRIND_UNIFORM_WRITES": "1",  # storing the same value twice is a race too
    "OCLGRIND_UNINITIALIZED": "1",
    "OCLGRIND_MAX_ERRORS": "10000",
    "PYOPENCL_NO_CACHE": "1",  # a report quotes its line only if the program came from source
}


class Simulation(NamedTuple):
    """What a function returned, and Oclgrind's reports: none if the kernels are sound."""

    result: Any
    reports: list[str]


def has_oclgrind() -> bool:
    return any(map(is_simulator, devices()))


def simulate(function: Callable[..., Any], *args: Any, timeout: float = 600) -> Simulation:
    """Call function(*args) with Oclgrind as the default device. Its errors are raised here.

    The function must be importable, so not one from a notebook: see `simulate_kernel`.
    """
    if not has_oclgrind():
        raise DeviceError("Oclgrind is not installed; docs/troubleshooting.md says how to get it")
    environment = os.environ | _SETTINGS | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment.pop("OCLGRIND_LOG", None)
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        child = subprocess.run(
            [sys.executable, "-c", f"from {__name__} import _serve; _serve()", answer],
            input=pickle.dumps((function, args)),
            capture_output=True,
            env=environment,
            timeout=timeout,
        )
        log = child.stderr.decode(errors="replace")
        if not answer.exists():
            raise DeviceError(f"Oclgrind stopped with status {child.returncode}:\n{log[-4000:]}")
        result, error = pickle.loads(answer.read_bytes())
    if "OCLGRIND FATAL ERROR" in log:  # it carries on, with the kernel's work left undone
        reason = log[log.index("OCLGRIND FATAL ERROR") :][:1000]
        raise DeviceError(f"Oclgrind cannot run this kernel:\n{reason}")
    if error is not None:
        raise error
    # A report is one line at the margin and the indented lines after it.
    return Simulation(result, [text.strip() for text in re.split(r"\n(?=\S)", log) if text.strip()])


def _serve() -> None:
    sys.stderr = sys.stdout  # leaves the real stream to Oclgrind
    try:
        function, args = pickle.load(sys.stdin.buffer)
        use_device("Oclgrind")
        answer = pickle.dumps((function(*args), None))
    except Exception as error:
        answer = pickle.dumps((None, error))
    Path(sys.argv[1]).write_bytes(answer)


def run_kernel(
    source: str, name: str, items: int, args: Sequence[Any], options: Sequence[str] = ()
) -> list[Array]:
    """Run OpenCL C on the default device. Returns the array arguments as the kernel left them.

    Each numpy array gets a buffer of exactly its size; scalars are numpy scalars.
    """
    queue = default_queue()
    program = build(queue.context, queue.device, inline_headers(source), options)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    arrays = {i: x.copy() for i, x in enumerate(args) if isinstance(x, np.ndarray)}
    buffers = {i: cl.Buffer(queue.context, flags, hostbuf=x) for i, x in arrays.items()}
    kernel: Any = cl.Kernel(program, name)
    kernel(queue, (items,), None, *(buffers.get(i, x) for i, x in enumerate(args)))
    for i, x in arrays.items():
        cl.enqueue_copy(queue, x, buffers[i])
    queue.finish()
    return list(arrays.values())


def simulate_kernel(
    source: str, name: str, items: int, args: Sequence[Any], options: Sequence[str] = ()
) -> Simulation:
    """`run_kernel` under Oclgrind, where a stray access is reported and does no harm."""
    return simulate(run_kernel, source, name, items, args, [*options, "-cl-opt-disable", "-w"])
