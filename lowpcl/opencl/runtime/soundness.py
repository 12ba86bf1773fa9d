"""The self-check: a tuned kernel must give right bytes once before it is trusted."""

import warnings
from collections.abc import Callable, Hashable

from lowpcl.opencl.errors import DeviceError, GroupError, SetupError

from .devices import describe
from .launches import unrecorded
from .targets import Target


def reject(target: Target, name: str, error: DeviceError) -> None:
    """Never use the kernel with this name again."""
    with target.lock:
        if name in target.rejected:  # another thread has warned
            return
        target.rejected[name] = error
    if not isinstance(error, GroupError):
        warnings.warn(
            f"lowpcl will not use its {name!r} kernel on {describe(target.device)}, "
            f"and takes a slower one with the same results: {error}",
            RuntimeWarning,
            stacklevel=2,
        )


def is_sound(target: Target, name: str, build: Hashable, is_right: Callable[[], bool]) -> bool:
    """Whether to use a kernel. Asks `is_right` once for each `build` of it."""
    if (name, build) not in target.checked:
        with target.lock, unrecorded():
            if (name, build) not in target.checked and name not in target.rejected:
                try:
                    if not is_right():
                        raise DeviceError("it gave wrong bytes in its self-check")
                    target.checked.add((name, build))
                except SetupError:
                    raise
                except DeviceError as error:
                    reject(target, name, error)
    return name not in target.rejected
