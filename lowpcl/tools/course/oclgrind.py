"""Running kernels under Oclgrind, which reports stray accesses, races and uninitialised reads.

Oclgrind reads its settings when it starts and prints its reports, so it runs in a Worker.
"""

import re

from lowpcl.opencl.drivers.features import is_simulator
from lowpcl.opencl.errors import DeviceError
from lowpcl.opencl.runtime.devices import devices
from lowpcl.tools.worker import Worker

_SETTINGS: dict[str, str | None] = {
    "OCLGRIND_DATA_RACES": "1",
    "OCLGRIND_UNIFORM_WRITES": "1",  # storing the same value twice is a race too
    "OCLGRIND_UNINITIALIZED": "1",
    "OCLGRIND_MAX_ERRORS": "10000",
    "OCLGRIND_LOG": None,  # a log file of the user's would take the reports from us
    "PYOPENCL_NO_CACHE": "1",  # a report quotes its line only if the program came from source
}


class Unsupported(DeviceError):
    """Oclgrind gave up on a kernel, which says nothing about the kernel."""


def has_oclgrind() -> bool:
    return any(map(is_simulator, devices()))


def start_oclgrind(**settings: str) -> Worker:
    if not has_oclgrind():
        raise DeviceError("Oclgrind is not installed; docs/troubleshooting.md says how to get it")
    return Worker("Oclgrind", _SETTINGS | settings)


def reports_in(log: str) -> list[str]:
    """A report is one line at the margin and the indented lines after it."""
    if "OCLGRIND FATAL ERROR" in log:  # it carries on, with the kernel's work left undone
        reason = log[log.index("OCLGRIND FATAL ERROR") :][:1000]
        raise Unsupported(f"Oclgrind cannot run this kernel:\n{reason}")
    log = re.sub(r"(?m)^\d+ warnings? generated\.$", "", log)
    return [text.strip() for text in re.split(r"\n(?=\S)", log) if text.strip()]
