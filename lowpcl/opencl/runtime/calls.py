"""One call of an operation: its operands on the device, its launches, and its result."""

import math
import struct
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import Array, DType, Shape, Tensor, check_instance, on_device

from .devices import default_queue
from .forks import check_process
from .programs import Kernel, Run, Variant, variant
from .targets import target_of
from .views import View, dense_strides, pieces

WORDS = {1: "uchar", 2: "short", 4: "uint"}  # by size, for kernels that only move bits
_Self = TypeVar("_Self", bound="Call")
_MAX_RANK = 6  # as in kernels/elementwise.h
_pack_extent, _pack_strides = (struct.Struct(f"{_MAX_RANK + extra}q").pack for extra in (2, 1))


def find_queue(operands: Sequence[Any], chosen: cl.CommandQueue | None = None) -> cl.CommandQueue:
    if chosen is not None:
        check_instance("queue", chosen, cl.CommandQueue)
        return chosen
    for operand in operands:
        if (queue := getattr(operand, "queue", None)) is not None:
            return queue  # type: ignore[no-any-return]
    return default_queue()


def storage_of(x: Tensor) -> int:
    """The same number for any two device arrays that may overlap."""
    buffer = x.base_data
    if type(buffer) is cl.Buffer:
        buffer = buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or buffer  # its parent
    return getattr(buffer, "int_ptr", id(buffer))


class Call:
    """The result lives where the first operand lives, and the first queue among them is used.

    with Call(x, y) as call:
        result = call.output(shape, dtype)
        call.map(kernel, result, call.read("x", x), call.read("y", y))
        return call.result()
    """

    def __init__(self, *operands: Any, queue: cl.CommandQueue | None = None) -> None:
        check_process()
        self.target = target_of(find_queue(operands, queue))
        self.features = self.target.features
        self.stays_on_device = not operands or on_device(operands[0])
        self._in_place = self.features.shares_host_memory and not self.stays_on_device
        self._inputs: list[Tensor] = []
        self._borrowed: list[cl.Buffer] = []  # host memory must outlive the kernels that use it
        self._host: Array | None = None  # the array in which kernels write the result
        self._scratch: list[Any] = []  # the pool must not hand these out before their last launch
        self._wait_for: list[cl.Event] = []
        self._last: cl.Event | None = None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None and self._in_place:
            self.target.queue.finish()
        if isinstance(error, cl.Error):
            raise self.target.failure(error) from error

    def check(self, name: str, x: Tensor) -> None:
        """Raise if kernels could not read this operand."""
        if not on_device(x):
            return self.target.check_size(name, x.nbytes)
        if x.size and x.context != self.target.context:
            raise ValueError(
                f"{name} is in another OpenCL context than the call; "
                "move it with lowpcl.to_device(..., queue=...)"
            )
        size = x.dtype.itemsize
        if size > 1 and any(step % size for step in (x.offset, *x.strides)):
            raise ValueError(f"{name} is not aligned to its {size}-byte elements; copy it")

    def _device_view(self, name: str, x: Tensor) -> View:
        self.check(name, x)
        size = x.dtype.itemsize
        self._wait_for += x.events
        return View(
            x.base_data, x.dtype, x.shape, tuple(s // size for s in x.strides), x.offset // size
        )

    def read(self, name: str, x: Tensor) -> View:
        """An operand on the device, with any strides."""
        if isinstance(x, View):
            return x
        self._inputs.append(x)
        if on_device(x):
            return self._device_view(name, x)
        self.check(name, x)
        if not (x.flags.c_contiguous and x.flags.aligned):
            x = x.copy()
        if x.size == 0:
            buffer = None
        elif self._in_place:
            self._borrowed.append(buffer := self.target.borrow(x))
        elif self.stays_on_device:
            buffer = self.target.snapshot(x)
        else:
            return self.upload(name, x)
        return View(buffer, x.dtype, x.shape, dense_strides(x.shape))

    def whole(self, name: str, x: Tensor) -> View:
        """An operand that lies densely at the start of its buffer."""
        view = self.read(name, x)
        return self.duplicate(view) if view.offset else self.dense(view)

    def upload(self, name: str, x: Array) -> View:
        """A dense copy of a host array, in a buffer of its own. Waits."""
        view = self.empty(x.shape, x.dtype, name)
        self.write(view, x)
        return view

    def write(self, whole: View, x: Array) -> None:
        """Waits."""
        if x.size:
            cl.enqueue_copy(self.target.queue, whole.buffer, np.ascontiguousarray(x))

    def varies(self, operand: Tensor) -> bool:
        """Whether a replay of this call will find other values there."""
        return False

    def eager(self, operand: Tensor) -> "Call":
        """The call for work on this operand alone. A replay skips it if the operand is constant."""
        return self

    def on_host(self, work: Callable[..., None], *views: View) -> None:
        """work(call, *views), which may download and write them, at this point of each replay."""
        work(self, *views)

    def matrix(self, name: str, x: Tensor) -> View:
        """An operand whose last axis is contiguous."""
        view = self.read(name, x)
        return view if view.has_adjacent_columns else self.dense(view)

    def constant(self, values: Array) -> View:
        """A small host array, such as a vector of scales, that is likely to come again."""
        buffer = self.target.constant(values) if values.size else None
        return View(buffer, values.dtype, values.shape, dense_strides(values.shape))

    def _allocate(self, name: str, nbytes: int) -> Any:
        if (buffer := self.target.allocate(name, nbytes)) is not None:
            self._scratch.append(buffer)
        return buffer

    def empty(self, shape: Shape, dtype: DType, name: str = "an intermediate") -> View:
        buffer = self._allocate(name, math.prod(shape) * dtype.itemsize)
        return View(buffer, dtype, shape, dense_strides(shape))

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.duplicate(view)

    def duplicate(self, view: View) -> View:
        copy = self.empty(view.shape, view.dtype)
        self.copy(copy, view)
        return copy

    def output(
        self, shape: Shape, dtype: DType, out: Tensor = None, in_place: Tensor = None
    ) -> View:
        """Where kernels write the result: dense, or else with adjacent columns if `out` is given.

        Call this after reading the operands: if `out` overlaps one, other than by being the
        operand `in_place`, the result takes a detour.
        """
        nbytes = math.prod(shape) * dtype.itemsize
        self.target.check_size("the result", nbytes)
        self._out = out
        others = [x for x in self._inputs if x is not in_place or x is not out]
        if self.stays_on_device and out is not None:
            self._result = self._device_view("out", out)
            shared = storage_of(out) in [storage_of(x) for x in others if on_device(x)]
            if self._result.has_adjacent_columns and not shared:
                return self._result
        elif self._in_place and nbytes:
            direct = out is not None and out.flags.carray
            direct = direct and not any(
                not on_device(x) and np.may_share_memory(x, out) for x in self._inputs
            )
            self._host = out if direct else np.empty(shape, dtype)
            buffer = self.target.borrow(self._host, writes=True)
            self._result = View(buffer, dtype, shape, dense_strides(shape))
            return self._result
        self._result = self.empty(shape, dtype, "the result")
        return self._result

    def result(self) -> Tensor:
        """What was written to the `output`."""
        view, out = self._result, self._out
        if self.stays_on_device:
            if out is None:
                return self.as_array(view)
            if view.buffer is not out.base_data:
                self.copy(self._device_view("out", out), view)
            if self._last is not None:
                out.events[:] = [self._last]  # it follows all the events that it replaces
            return out
        if (host := self._host) is None:
            host = self.download(view)
        else:
            cl.enqueue_copy(self.target.queue, host, view.buffer)  # only waits, as they are one
        if out is None or out is host:
            return host
        out[...] = host
        return out

    def as_array(self, view: View) -> cl_array.Array:
        """A pyopencl array over a dense view of a whole buffer."""
        events = [] if self._last is None else [self._last]
        return cl_array.Array(
            self.target.queue, view.shape, view.dtype, data=view.buffer, events=events
        )

    def download(self, view: View) -> Array:
        """Waits."""
        if view.offset and isinstance(view.buffer, cl.SVMPointer):  # pyopencl reads those from 0
            view = self.duplicate(view)
        view, host = self.dense(view), np.empty(view.shape, view.dtype)
        if host.size:
            start = view.offset * view.dtype.itemsize
            cl.enqueue_copy(
                self.target.queue, host, view.buffer, src_offset=start, wait_for=self._wait_for
            )
        return host

    def launch(self, variant: Variant, items: int, *args: Any) -> None:
        """Run `items` work-items, rounded up to whole groups. Run says how args pass."""
        if items == 0:
            return
        # A pyopencl array's shape may hold numpy's integers, which Run would take for buffers.
        args = tuple(int(arg) if isinstance(arg, np.integer) else arg for arg in args)
        if not self.features.denormals:
            self.target.check_floats("a scale", [arg for arg in args if isinstance(arg, float)])
        self._enqueue(self.target.kernel(variant), Run(int(items), args))

    def _enqueue(self, kernel: Kernel, run: Run) -> None:
        wait_for, self._wait_for = self._wait_for, []
        self._last = self.target.enqueue(kernel, run, (), wait_for)

    def map(self, kernel: Variant, out: View, *inputs: View, scalars: tuple[Any, ...] = ()) -> None:
        """Run a kernel made with kernels/elementwise.h. The inputs broadcast to `out`."""
        if out.size == 0:
            return
        vector_size: Any = dict(kernel.defines)["VECTOR_SIZE"]
        views = [view.broadcast_to(out.shape) for view in (out, *inputs)]
        for piece in pieces(views, out.shape, _MAX_RANK):
            shape = piece[0].shape
            unused = [0] * (_MAX_RANK - len(shape))
            items = math.prod(shape[:-1]) * cdiv(shape[-1], vector_size)
            args = [_pack_extent(items, len(shape), *shape[::-1], *unused)]
            for view in piece:
                args += [view.buffer, _pack_strides(view.offset, *view.strides[::-1], *unused)]
            self.launch(kernel, items, *args, *scalars)

    def vector_size(self, *dtypes: DType) -> int:
        """A GPU is fastest when each work-item moves at most 16 bytes at a time."""
        return 16 // max(dtype.itemsize for dtype in dtypes) if self.features.gpu else 16

    def copy(self, target: View, source: View) -> None:
        if target.dtype.itemsize == 8:
            target, source = target.halves(), source.halves()
        word, size = WORDS[target.dtype.itemsize], self.vector_size(target.dtype)
        kernel = variant("elementwise/copy.cl", "strided_copy", TYPE=word, VECTOR_SIZE=size)
        self.map(kernel, target, source)
