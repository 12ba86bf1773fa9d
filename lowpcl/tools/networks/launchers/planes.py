"""Tables that are nearly a rounded plane, which a CPU computes faster: kernels/x86/plane.h."""

import math
import struct
from dataclasses import dataclass

import numpy as np

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import INT8, Array, Tensor
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.soundness import is_sound
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.operators.steps import Lookup

from .cpu_convolutions import x86_variant
from .elementwise import look_up

_PIECE = 1 << 13  # bytes for a work-item
_MOST_DOUBT = 1 / 256  # of all pairs. Beyond that, most runs would take the table anyway.


@dataclass(frozen=True)
class SlopedLookup(Lookup):
    """From bytes to bytes. The result rises by about `slopes` for a step of each operand."""

    slopes: tuple[float, ...]


def fit_plane(table: Array, flips: list[int], slopes: list[float]) -> tuple[int, ...] | None:
    """The fields of Plane, found by trying every pair, or None if the plane is too often wrong."""
    bits = 31 - math.ceil(255 * sum(map(abs, slopes)) + 258).bit_length()
    if bits < 8:
        return None
    a_slope, b_slope = (round(slope * 2**bits) for slope in slopes)
    a, b = (np.arange(256, dtype=np.int64) ^ flip for flip in flips)
    heights, wanted = np.add.outer(a * a_slope, b * b_slope), table.astype(np.int64)
    low, high = int(wanted.min()), int(wanted.max())
    if low == high:
        return None
    level = int(((wanted << bits) - heights)[wanted > low].max())  # the least that is never too low
    heights += level
    wrong = np.clip(heights >> bits, low, high) != wanted
    doubt = int((heights % 2**bits)[wrong].max(initial=-1)) + 1
    if doubt > _MOST_DOUBT * 2**bits or max(abs(level), np.abs(heights).max()) >= 2**31:
        return None
    return *flips, a_slope, b_slope, level, bits, low, high, doubt


def _launch(step: SlopedLookup, call: Call, y: View, a: View, b: View) -> bool:
    isas = sorted(call.features.x86 & {"avx2", "avx512"})
    are_dense = all(x.shape == y.shape and x.is_dense and not x.offset for x in (y, a, b))
    if call.target.rejected or not (isas and are_dense and step.tables.leftover is None):
        return False
    table = np.broadcast_to(step.tables.main.reshape(256, -1), (256, 256))
    flips = [128 * (x.dtype == INT8) for x in (a, b)]
    plane = fit_plane(table, flips, [*step.slopes, 0][:2])
    kernel = x86_variant("x86/plane.cl", "look_up_plane", isas[-1].upper())
    if plane is None:
        return False

    def launch(call: Call, *views: View) -> None:
        buffers, size = (view.buffer for view in (*views, call.constant(table))), views[0].size
        call.launch(kernel, cdiv(size, _PIECE), *buffers, size, struct.pack("10i", *plane, _PIECE))

    def gives_the_table() -> bool:
        with Call(table, queue=call.target.queue) as trial:
            pairs = [trial.read("x", x) for x in np.indices(table.shape, np.uint8)]
            launch(trial, trial.output(table.shape, table.dtype), *pairs)
            return np.array_equal(trial.result(), table)

    if usable := is_sound(call.target, kernel.name, kernel, gives_the_table):
        launch(call, y, a, b)
    return usable


def look_up_sloped(step: SlopedLookup, call: Call, out: View, *operands: Tensor) -> None:
    inputs = [call.read(name, x) for name, x in zip("ab", operands, strict=False)]
    if not _launch(step, call, out, inputs[0], inputs[-1]):
        look_up(step, call, out, *inputs)
