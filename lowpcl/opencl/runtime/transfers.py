"""Moving arrays between the host and a device."""

from typing import Any

import numpy as np
import pyopencl as cl

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, INT32, QUANTIZED_TYPES, Array, Tensor
from lowpcl.core.values import QArray

from .calls import Call
from .devices import default_queue
from .targets import target_of


def check_room(name: str, x: Any, itemsize: int) -> None:
    """Refuse a host array that the device cannot hold, before memory is spent on converting it."""
    if isinstance(x, np.ndarray):
        target_of(default_queue()).check_size(name, x.size * itemsize)


def to_host(x: Tensor) -> Array:
    """x as a numpy array. Unlike pyopencl's get, this takes any strides."""
    if not checks.on_device(x):
        return np.asarray(x)
    with Call(x) as call:
        return call.download(call.read("the array", x))


def to_device(x: Any, *, queue: cl.CommandQueue | None = None) -> Any:
    """A copy of x on a device: a pyopencl array, or for a QArray, a QArray that holds one.

    Results computed from it stay on the device, and `.get()` brings them back. An array that is
    on that queue already is returned as it is.

    >>> to_device(np.int8([1, 2])).get().tolist()
    [1, 2]
    """
    if isinstance(x, QArray):
        return x.holding(to_device(x.values, queue=queue))
    x = checks.as_tensor("x", x, (*QUANTIZED_TYPES, INT32, FLOAT32))
    if checks.on_device(x) and (queue is None or queue == x.queue):
        return x
    with Call(queue=queue) as call:
        return call.as_array(call.upload("x", to_host(x)))
