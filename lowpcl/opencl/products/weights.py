"""matmul's second operand in the forms that kernels read: packed, and summed by column."""

from collections.abc import Callable, Hashable
from typing import Any

import pyopencl as cl

from lowpcl.core.blocks import Packing
from lowpcl.core.checks import INT32, Tensor
from lowpcl.core.recent import Recent
from lowpcl.core.values import QArray
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.replay import REPLAYS_KEPT, Replay
from lowpcl.opencl.runtime.views import View

from .reductions import sum_columns
from .reshapes import pack, packed_shape

_LAYOUTS_KEPT = 2


class Prepared(QArray):
    """What `prepare` returns: a read-only copy of the operand, with its forms on a device."""

    queue: cl.CommandQueue
    forms: dict[Any, View]
    parts: dict[Hashable, "Prepared"]  # matrices that layers cut out of these weights
    replays: Recent[Replay]  # kept here, so that they are freed with the weights

    def __reduce__(self) -> tuple[Any, ...]:
        """Device memory cannot be pickled, so a copy is a plain QArray."""
        return QArray, (self.values, self.params.scale, self.params.zero_point, self.params.axis)


def prepared_on(queue: cl.CommandQueue, snapshot: QArray) -> Prepared:
    """With no forms yet."""
    prepared = object.__new__(Prepared)
    prepared.__dict__.update(values=snapshot.values, params=snapshot.params, queue=queue)
    prepared.__dict__.update(forms={}, parts={}, replays=Recent(REPLAYS_KEPT))
    return prepared


class Weights:
    """Makes each form when it is first needed. A Prepared keeps them from call to call."""

    def __init__(self, call: Call, values: Tensor, prepared: Prepared | None = None) -> None:
        if prepared is not None and prepared.queue.context != call.target.context:
            raise ValueError(
                "b was prepared in another OpenCL context than a's; use prepare(b, queue=a.queue)"
            )
        self.call, self.values = call, values
        self._kept = None if prepared is None else prepared.forms
        self._made: dict[Any, View] = {}  # for this call alone
        # Reading a caller's array now lets the call see whether `out` overlaps it.
        self._plain = call.matrix("b", values) if prepared is None else None

    def plain(self) -> View:
        """[..., K, N], with adjacent columns."""
        if self._plain is None:
            self._plain = self.call.upload("b", self.values)
        return self._plain

    def form(self, key: Any, make: Callable[[], View]) -> View:
        """What `make` launches on `self.call`, unless that has been made under this key."""
        if self._kept is None:
            return self._made.get(key) or self._made.setdefault(key, make())
        if (view := self._kept.get(key)) is None:
            view = make()
            self.call.target.queue.finish()  # other queues and threads may use it from now on
            # The sums and the default layout come first and stay. A sweep must not pile up more.
            for stale in list(self._kept)[_LAYOUTS_KEPT:]:
                self._kept.pop(stale, None)
            self._kept[key] = view
        return view

    def column_sums(self) -> View:
        """[..., 1, N]"""
        call, shape = self.call, self.values.shape[:-2] + self.values.shape[-1:]
        return self.form(
            "sums", lambda: sum_columns(call, call.empty(shape, INT32), self.plain()).with_axis(1)
        )

    def packed(self, packing: Packing | None, k_multiple: int) -> View:
        """In the layout that a strategy reads."""
        call, values = self.call, self.values

        def make() -> View:
            if packing is None:
                return self.plain()
            shape = packed_shape("rhs", values.shape, packing, k_multiple)
            return pack(call, "rhs", self.plain(), packing, call.empty(shape, values.dtype, "b"))

        return self.form((packing, k_multiple), make)
