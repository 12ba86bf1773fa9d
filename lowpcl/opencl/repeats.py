"""Repeating a call on device arrays without checking and planning it again.

A GPU finishes a large product in 100 us, so the host must not take as long to ask for it. The
first call is recorded. A later one with the same signature launches the same kernels with the
same arguments, but for the buffers of its arrays and of its intermediates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl.array as cl_array

from ..core.values import QArray
from .calls import Call
from .devices import check_process
from .programs import Run

_KEPT = 16


def signature(operands: Sequence[Any], settings: Sequence[Any]) -> tuple[Any, list[Any]]:
    """What two calls must share to be repeats, and their device arrays.

    Parameters and settings are frozen, so their identity stands for their value.
    """
    key: list[Any] = list(map(id, settings))
    arrays = []
    for x in operands:
        if isinstance(x, QArray):
            key.append(id(x.params))
            x = x.values
        if isinstance(x, cl_array.Array) and x.size:  # an empty one may or may not have a buffer
            key.append((x.shape, x.strides, x.offset, x.dtype, x.queue, x.context))
            arrays.append(x)
        elif isinstance(x, np.ndarray) and x.ndim == 1:  # a bias: Repeat compares its values
            key.append((x.shape, x.dtype))
        elif x is None:
            key.append(None)
        else:
            return None, arrays
    distinct = len({id(x.base_data) for x in arrays}) == len(arrays)
    return tuple(key) if distinct else None, arrays


class Repeat:
    def __init__(self, call: Call, arrays: list[Any], bias: bytes | None, identities: Any) -> None:
        self.bias = bias
        self._identities = identities  # kept alive, so that no other object takes their ids
        self._target = call.target
        # Between two launches, another thread's repeat could write to an intermediate they shared.
        scratch = call.scratch if len(call.steps) > 1 else []
        self._scratch_bytes = [buffer.size for buffer in scratch]
        slots = {id(b): i for i, b in enumerate([*(x.base_data for x in arrays), *scratch])}
        self._steps = []
        for kernel, run in call.steps:
            fixed = [None if id(arg) in slots else arg for arg in run.args]
            changing = [(at, slots[id(arg)]) for at, arg in enumerate(run.args) if id(arg) in slots]
            self._steps.append((kernel, Run(run.items, fixed, changing)))

    def __call__(self, arrays: list[Any]) -> None:
        """The last array is the output."""
        check_process()
        target, buffers, events = self._target, [], []
        for x in arrays:
            buffers.append(x.base_data)
            events += x.events
        for size in self._scratch_bytes:
            buffers.append(target.allocate("an intermediate", size))
        for kernel, run in self._steps:
            events = [target.enqueue(kernel, run, buffers, events)]
        arrays[-1].events[:] = events


def remember(repeats: dict[Any, Repeat], key: Any, repeat: Repeat) -> None:
    if len(repeats) >= _KEPT:
        repeats.clear()
    repeats[key] = repeat
