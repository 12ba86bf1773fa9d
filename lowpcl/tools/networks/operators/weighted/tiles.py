"""Cutting a layer's result into tiles, so that the reference's memory does not grow with it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from lowpcl.core.checks import Array
from lowpcl.tools.networks.operators.windows import Pair, Window, patches

Tile: TypeAlias = tuple[slice, ...]


def tiles(shape: Sequence[int], most: int) -> Iterator[Tile]:
    """Boxes of at most so many elements, but at least one. The last axes stay whole if they can."""
    cuts: list[list[slice]] = []
    for length in reversed(shape):
        size = max(min(length, most), 1)
        cuts.insert(0, [slice(at, min(at + size, length)) for at in range(0, length, size)])
        most //= size
    return itertools.product(*cuts)


def _lines_read(window: Window, axis: int, results: slice) -> tuple[slice, Pair]:
    """The image's lines that these results read along y (0) or x (1), and the padding around."""
    stride, before = window.stride[axis], window.padding[axis][0]
    reach = (window.size[axis] - 1) * window.dilation[axis] + 1
    start, stop = results.start * stride - before, (results.stop - 1) * stride - before + reach
    first, last = max(start, 0), max(stop, 0)
    return slice(first, last), (first - start, max(stop - window.image[axis], 0))


def patches_of(x: Array, window: Window, tile: Tile, fill: int) -> Array:
    """What one tile of (images, rows, columns) sees of x, as [pixels, taps, depth]."""
    images, rows, columns = tile
    (down, ends), (across, sides) = _lines_read(window, 0, rows), _lines_read(window, 1, columns)
    part, out = x[images, down, across], (rows.stop - rows.start, columns.stop - columns.start)
    image = part.shape[1], part.shape[2]
    smaller = Window(image, window.size, window.stride, window.dilation, (ends, sides), out)
    pixels = len(part) * math.prod(out)
    return patches(part, smaller, fill).reshape(pixels, math.prod(window.size), x.shape[3])
