"""Tables that are nearly a rounded plane, which kernels compute faster: kernels/plane.h."""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core.checks import INT8, Array, DType
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.views import View

_MOST_DOUBT = 1 / 256  # of all pairs. Beyond that, most runs would take the table anyway.


class Plane(NamedTuple):
    a_flip: int = 0
    b_flip: int = 0
    a_slope: int = 0
    b_slope: int = 0
    level: int = 0
    bits: int = 0
    low: int = 0
    high: int = 0
    doubt: int = 0


class Residual(NamedTuple):
    """The second operand of a lookup, dense and at the start of its buffer, with the table."""

    values: View
    table: Array
    plane: Plane


def residual_args(call: Call, residual: Residual | None) -> tuple[Any, ...]:
    """RESIDUAL_PARAMETERS."""
    if residual is None:
        return None, None, struct.pack("9i", *Plane())
    table = call.constant(residual.table)
    return residual.values.buffer, table.buffer, struct.pack("9i", *residual.plane)


def _levelled(plane: Plane, wanted: Array) -> Plane | None:
    """The plane at the least level that is never too low, with its doubt. It tries every pair."""
    a, b = (np.arange(256, dtype=np.int64) ^ flip for flip in (plane.a_flip, plane.b_flip))
    heights = np.add.outer(a * plane.a_slope, b * plane.b_slope)
    level = int(((wanted << plane.bits) - heights)[wanted > plane.low].max())
    heights += level
    if max(abs(level), np.abs(heights).max()) >= 2**31:
        return None
    wrong = np.clip(heights >> plane.bits, plane.low, plane.high) != wanted
    doubt = int((heights[wrong] % 2**plane.bits).max(initial=-1)) + 1
    return plane._replace(level=level, doubt=doubt)


def fit_plane(table: Array, types: Sequence[DType], slopes: Sequence[float]) -> Plane | None:
    """The plane of a table, or None if that is too often wrong."""
    bits = 31 - math.ceil(255 * sum(map(abs, slopes)) + 258).bit_length()
    wanted = table.astype(np.int64)
    low, high = int(wanted.min()), int(wanted.max())
    if bits < 8 or low == high:
        return None
    a_flip, b_flip = (128 if dtype == INT8 else 0 for dtype in types)
    a_slope, b_slope = (round(slope * 2**bits) for slope in slopes)
    plane = _levelled(Plane(a_flip, b_flip, a_slope, b_slope, 0, bits, low, high), wanted)
    return plane if plane and plane.doubt <= _MOST_DOUBT * 2**bits else None
