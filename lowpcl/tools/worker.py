"""A second Python, for code that may crash or never end."""

import contextlib
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import lowpcl
from lowpcl.opencl.errors import DeviceError

_SECONDS_TO_START, _MOST_BYTES_READ = 120, 2**24


class Stopped(DeviceError):
    """The worker ended before it answered."""


class TimedOut(Stopped):
    """The worker was ended, as its time was up."""


class Worker:
    """Calls functions in another process, in which any `device` is the default one.

    `settings` set or, with None, unset environment variables there, and `cwd` is its folder.
    `log` and `printed` are what the driver wrote to stderr and stdout during the last call.
    """

    def __init__(
        self, device: str | None, settings: Mapping[str, str | None], cwd: Path | None = None
    ) -> None:
        search_path = os.pathsep.join(map(os.path.abspath, sys.path))
        environment = {**os.environ, **settings, "PYTHONPATH": search_path}
        folder = tempfile.TemporaryDirectory()
        self._files = Path(folder.name, "log"), Path(folder.name, "printed")
        with self._files[0].open("ab") as log:
            self._process: Any = subprocess.Popen(
                [sys.executable, "-uc", f"import {__name__} as w; w._serve()", self._files[1]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={name: value for name, value in environment.items() if value is not None},
                cwd=cwd,
                start_new_session=True,  # so that whatever it starts can be ended with it
            )
        self.close = weakref.finalize(self, _end, self._process, folder)
        if device is not None:
            self.call(_open, device, timeout=_SECONDS_TO_START)

    @property
    def status(self) -> int | None:
        """Its exit status, or minus the signal that ended it. None while it runs."""
        status: int | None = self._process.poll()
        return status

    @property
    def alive(self) -> bool:
        return self.status is None

    def call(self, function: Callable[..., Any], *args: Any, timeout: float) -> Any:
        """function(*args), whose errors are raised here. The function must be importable."""
        request = pickle.dumps((function, args, timeout))
        for file in self._files:
            file.write_bytes(b"")
        deadline = time.monotonic() + timeout
        alarm = threading.Timer(timeout, _kill, [self._process])
        try:
            alarm.start()
            self._process.stdin.write(request)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)  # for its own status, and not that of being killed
            self._read_files()
            self.close()
            if time.monotonic() >= deadline:
                raise TimedOut(f"the other process did not finish in {timeout:g} s") from None
            raise Stopped(f"the other process crashed:\n{self.log[-4000:]}") from None
        except BaseException:  # such as an interrupt, which must not leave the kernel running
            self.close()
            raise
        finally:
            alarm.cancel()
        self._read_files()
        if error is not None:
            raise error
        return result

    def _read_files(self) -> None:
        with self._files[0].open("rb") as log, self._files[1].open("rb") as printed:
            self.log = log.read(_MOST_BYTES_READ).decode(errors="replace")
            self.printed = printed.read(_MOST_BYTES_READ).decode(errors="replace")


def _kill(process: Any) -> None:
    with contextlib.suppress(OSError, AttributeError):  # Windows has no groups of processes
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()


def _end(process: Any, folder: "tempfile.TemporaryDirectory[str]") -> None:
    _kill(process)
    with contextlib.suppress(BrokenPipeError), process:  # closes the pipes, and waits
        folder.cleanup()


def _open(device: str) -> None:
    lowpcl.use_device(device)  # what this returns cannot be pickled


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt ends
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    with open(os.devnull, "w") as nowhere:
        sys.stdout = sys.stderr = nowhere  # leaves the real streams to the driver
        while requests.peek(1):
            function, args, timeout = pickle.load(requests)
            # If the parent is killed meanwhile, nobody else will end an endless loop.
            faulthandler.dump_traceback_later(timeout + 5, exit=True, file=nowhere)
            try:
                answer = pickle.dumps((function(*args), None))
            except Exception as error:
                answer = pickle.dumps((None, error))
            faulthandler.cancel_dump_traceback_later()
            answers.write(answer)
            answers.flush()
