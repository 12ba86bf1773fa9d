"""Repeating a product without checking and planning it again.

Planning takes the host about 100 us, and in that time a GPU finishes a large product and a CPU a
small one. So the first call is recorded, and a later one with the same signature replays it, on
the buffers of its own arrays and intermediates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from lowpcl.core.checks import Array, Tensor
from lowpcl.core.values import QArray
from lowpcl.opencl.runtime.calls import Call, storage_of
from lowpcl.opencl.runtime.devices import in_main_thread
from lowpcl.opencl.runtime.forks import check_process
from lowpcl.opencl.runtime.replay import Replay

_KEPT = 16


def signature(
    operands: Sequence[Any], bias: Any, settings: Sequence[Any], on_host: bool
) -> tuple[Any, list[Any]]:
    """What two calls must share to be repeats, or None if they cannot be; and their arrays.

    Parameters and settings are frozen, so their identity stands for their value.
    """
    key: list[Any] = [*map(id, settings), on_host and in_main_thread()]
    if type(bias) is np.ndarray:
        key.append((bias.shape, bias.dtype))  # its contents are compared apart
        bias = None
    elif on_host and bias is not None:
        return None, []
    arrays = []
    for x in (bias, *operands):
        if isinstance(x, QArray):
            zero_point = x.params.zero_point
            key.append(zero_point if type(zero_point) is int else id(x.params))
            x = x.values
        if x is None:
            key.append(None)
            continue
        if on_host and type(x) is np.ndarray and x.flags.c_contiguous:
            key.append((x.shape, x.dtype))
        elif not on_host and isinstance(x, cl_array.Array) and x.size:  # else maybe no buffer
            key.append((x.shape, x.strides, x.offset, x.dtype, x.queue, x.context))
        else:
            return None, []
        arrays.append(x)
    distinct = on_host or len(set(map(storage_of, arrays))) == len(arrays)
    return tuple(key) if distinct else None, arrays


def contents(bias: Any) -> object:
    """A bias on the host is part of a replay, which serves only while it stays the same."""
    return (bias.shape, bias.dtype, bias.tobytes()) if isinstance(bias, np.ndarray) else None


class _WithScratch(Replay):
    """Between two launches, another thread's repeat could write to an intermediate they shared."""

    def __init__(self, call: Call, changing: list[Any]) -> None:
        super().__init__(call.target, call.steps, [*changing, *call.scratch])
        self._sizes = [buffer.size for buffer in call.scratch]

    def __call__(self, buffers: Sequence[Any], events: list[cl.Event]) -> list[cl.Event]:
        scratch = (self.target.allocate("an intermediate", size) for size in self._sizes)
        return super().__call__([*buffers, *scratch], events)


class Repeat:
    """On device arrays, the last of which is the output."""

    def __init__(self, call: Call, buffers: list[Any], bias: Any, identities: Any) -> None:
        self.bias = contents(bias)
        self._identities = identities  # kept alive, so that no other object takes their ids
        if len(call.steps) > 1:
            self._replay: Replay = _WithScratch(call, buffers)
        else:
            self._replay = Replay(call.target, call.steps, buffers)

    def __call__(self, arrays: list[Any]) -> Tensor:
        check_process()
        buffers, events = [], []
        for x in arrays:
            buffers.append(x.base_data)
            events += x.events
        try:
            arrays[-1].events[:] = self._replay(buffers, events)
        except cl.Error as error:
            raise self._replay.target.failure(error) from error
        return arrays[-1]


class HostRepeat(Repeat):
    """From one numpy array to a new one, on a device that works in the host's memory."""

    def __init__(self, call: Call, result: Array, bias: Any, identities: Any) -> None:
        super().__init__(call, call.borrowed, bias, identities)
        self._wanted = [(result.shape, result.dtype)]

    def __call__(self, arrays: list[Any]) -> Tensor:
        return self._replay.in_place(arrays, self._wanted)[0]


def remember(repeats: dict[Any, Any], key: Any, repeat: object) -> None:
    if len(repeats) >= _KEPT:
        repeats.clear()
    repeats[key] = repeat
