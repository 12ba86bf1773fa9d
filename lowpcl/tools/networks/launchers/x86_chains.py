"""Joining a network's launches, so that threads stay awake between them: kernels/x86/chain.cl."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from lowpcl.core.checks import INT8, INT64
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.launches import unrecorded
from lowpcl.opencl.runtime.programs import Run, Variant
from lowpcl.opencl.runtime.replay import Replay, Step
from lowpcl.opencl.runtime.soundness import is_sound
from lowpcl.opencl.runtime.targets import Target

_KINDS = ("conv2d", "depthwise_conv2d", "look_up_plane")  # as enum Kind
_LINK_BYTES, _COUNTER_BYTES = 512, 64
_SHORTEST = 5  # fewer launches are not worth another build


def _stretches(
    steps: Sequence[Step], variants: dict[Any, Variant]
) -> Iterator[tuple[list[Step], Any]]:
    """Neighbours that one build can serve, with its options. Any other step comes alone."""
    stretch: list[Step] = []
    defines = None
    for kernel, run in steps:
        variant = variants.get(kernel)
        joins = variant and variant.name in _KINDS and not run.slots  # whose addresses change
        own = variant.defines if variant and variant.name.endswith("conv2d") else None
        if not joins or (own and defines and own != defines):
            yield stretch, defines
            stretch, defines = [], None
        if joins:
            stretch.append((kernel, run))
            defines = defines or own
        else:
            yield [(kernel, run)], None
    yield stretch, defines


def _addresses(target: Target, steps: Sequence[Step]) -> dict[int, int]:
    """Of each buffer among the arguments, by its id."""
    args = (arg for _, run in steps for arg in run.args)
    buffers = {id(arg): arg for arg in args if not isinstance(arg, int | bytes | None)}
    kernel = Variant("x86/chain.cl", "note_address", (), 1)
    with Call(queue=target.queue) as call:
        noted = call.empty((len(buffers),), INT64)
        for at, buffer in enumerate(buffers.values()):
            call.launch(kernel, 1, noted.buffer, at, buffer)
        return dict(zip(buffers, call.download(noted).tolist(), strict=True))


def _chain(target: Target, steps: Sequence[Step], variants: dict[Any, Variant]) -> Run:
    addresses, workers = _addresses(target, steps), target.features.compute_units

    def field(arg: Any) -> bytes:
        """Each struct among the arguments is a whole number of longs, so none needs padding."""
        return arg if isinstance(arg, bytes) else struct.pack("q", addresses.get(id(arg), arg or 0))

    links = b""
    for own, run in steps:
        fields = _KINDS.index(variants[own].name), run.items, *run.args
        links += b"".join(map(field, fields)).ljust(_LINK_BYTES, b"\0")
    with Call(queue=target.queue) as call:
        zeros = np.zeros((len(steps) * (workers + 1) + 1, _COUNTER_BYTES), np.uint8)
        table, counters = (call.upload("a chain", x) for x in (np.frombuffer(links, INT64), zeros))
    return Run(workers, [table.buffer, len(steps), counters.buffer])


def _checksums(target: Target, steps: Sequence[Step], written: Sequence[Any]) -> list[int]:
    """Of the buffers `written`, after the steps have run on fixed contents."""
    for buffer in written:
        cl.enqueue_fill_buffer(target.queue, buffer, b"M", 0, buffer.size)
    Replay(target, steps, [])([], [])
    read = partial(cl.enqueue_map_buffer, target.queue, flags=cl.map_flags.READ, offset=0)
    return [zlib.crc32(read(buf=b, shape=b.size, dtype=INT8)[0]) for b in written]


def _agrees(target: Target, kernel: Variant, run: Run, steps: Sequence[Step]) -> bool:
    """Whether a chain leaves the same bytes as its own steps. Each writes to its first argument."""
    written = list({id(own.args[0]): own.args[0] for _, own in steps}.values())
    chain = [(target.kernel(kernel), run)]
    return _checksums(target, chain, written) == _checksums(target, steps, written)


@unrecorded()
def chained(target: Target, steps: Sequence[Step]) -> list[Step]:
    """The same work in fewer launches. The caller must keep `steps`, which own the buffers."""
    if not target.features.x86:  # it waits in x86 assembly
        return list(steps)
    built = target.kernels.copy().items()
    variants = {
        kernel: variant for variant, kernel in built if variant.file.startswith(("cpu/", "x86/"))
    }
    shorter = []
    for stretch, defines in _stretches(steps, variants):
        kernel = Variant("x86/chain.cl", "chain", defines, 1)
        if defines and len(stretch) >= _SHORTEST and not target.rejected:
            run = _chain(target, stretch, variants)
            if is_sound(
                target, kernel.name, kernel, partial(_agrees, target, kernel, run, stretch)
            ):
                stretch = [(target.kernel(kernel), run)]
        shorter += stretch
    return shorter
