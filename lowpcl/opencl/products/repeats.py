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

from ...core.checks import Array, Tensor
from ...core.values import QArray
from ..runtime.calls import Call, storage_of
from ..runtime.devices import check_process, in_main_thread
from ..runtime.replay import Replay

_KEPT = 16


def signature(
    operands: Sequence[Any], bias: Any, settings: Sequence[Any], on_host: bool
) -> tuple[Any, list[Any]]:
    """What two calls must share to be repeats, or None if they cannot be; and their arrays.

    Parameters and settings are frozen, so their identity stands for their value.
    """
    key: list[Any] = [*map(id, settings), on_host and in_main_thread()]
    if type(bias) is np.ndarray:
        key.append((bias.shape, bias.dtype))  # Repeat compares its values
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


def _contents(bias: Any) -> bytes | None:
    return bias.tobytes() if type(bias) is np.ndarray else None


class Repeat:
    """On device arrays, the last of which is the output."""

    def __init__(self, call: Call, buffers: list[Any], bias: Any, identities: Any) -> None:
        self._bias, self._target = _contents(bias), call.target
        self._identities = identities  # kept alive, so that no other object takes their ids
        # Between two launches, another thread's repeat could write to an intermediate they shared.
        scratch = call.scratch if len(call.steps) > 1 else []
        self._scratch_bytes = [buffer.size for buffer in scratch]
        self._replay = Replay(call.target, call.steps, [*buffers, *scratch])

    def has_bias(self, bias: Any) -> bool:
        return self._bias == _contents(bias)

    def _launch(self, buffers: list[Any], events: list[Any]) -> list[Any]:
        for size in self._scratch_bytes:
            buffers.append(self._target.allocate("an intermediate", size))
        return self._replay(buffers, events)

    def __call__(self, arrays: list[Any]) -> Tensor:
        check_process()
        try:
            return self._run(arrays)
        except cl.Error as error:
            raise self._target.failure(error) from error

    def _run(self, arrays: list[Any]) -> Tensor:
        buffers, events = [], []
        for x in arrays:
            buffers.append(x.base_data)
            events += x.events
        arrays[-1].events[:] = self._launch(buffers, events)
        return arrays[-1]


class HostRepeat(Repeat):
    """From one numpy array to a new one, on a device that works in the host's memory."""

    def __init__(self, call: Call, result: Array, bias: Any, identities: Any) -> None:
        super().__init__(call, call.borrowed, bias, identities)
        self._shape, self._dtype = result.shape, result.dtype

    def _run(self, arrays: list[Any]) -> Tensor:
        target, result = self._target, np.empty(self._shape, self._dtype)
        buffers = [target.borrow(arrays[0]), target.borrow(result, writes=True)]
        try:
            self._launch(buffers, [])
            target.give_back(buffers[1], result)
        finally:
            target.queue.finish()
        return result


def remember(repeats: dict[Any, Any], key: Any, repeat: object) -> None:
    if len(repeats) >= _KEPT:
        repeats.clear()
    repeats[key] = repeat
