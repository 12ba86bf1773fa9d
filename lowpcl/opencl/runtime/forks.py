"""A driver's threads do not survive a fork, so a forked child would wait for them for ever."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import pyopencl as cl

from lowpcl.opencl.errors import DeviceError

_PATIENCE = 5  # seconds, for what takes a living driver well under a millisecond
_NO_PROCESS = -1
_FORKED_WITHOUT_EXEC = 0x40  # among Linux's flags of a process
_driver_process: int | None = None  # in which the drivers work


def check_process() -> None:
    global _driver_process
    _driver_process = _driver_process or os.getpid()
    if os.getpid() != _driver_process:
        raise DeviceError(
            "this process was forked after OpenCL had started, and cannot use it; start workers "
            "with multiprocessing.get_context('spawn'), or use lowpcl.reference in them"
        )


def _was_forked() -> bool:
    """Only Linux knows of a fork that came before lowpcl's first use of a device."""
    stat = Path("/proc/self/stat")
    if sys.platform != "linux" or not stat.exists():
        return False
    return bool(int(stat.read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)


def _give_up() -> None:
    global _driver_process
    _driver_process = _NO_PROCESS
    check_process()


@contextlib.contextmanager
def blaming_a_fork() -> Iterator[None]:
    """A GPU's driver does not hang after a fork, but fails with a code that says nothing of it."""
    try:
        yield
    except cl.Error:
        if _was_forked():
            _give_up()
        raise


def check_driver_lives(context: cl.Context, device: cl.Device) -> None:
    """The parent may have started a CPU's driver without lowpcl. Only trying it shows that."""

    def copy_a_byte() -> None:
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 1)
        cl.enqueue_copy(cl.CommandQueue(context, device), buffer, b"\0")

    if device.type & cl.device_type.CPU and _was_forked():
        trial = threading.Thread(target=copy_a_byte, daemon=True)
        trial.start()
        trial.join(_PATIENCE)
        if trial.is_alive():
            _give_up()
