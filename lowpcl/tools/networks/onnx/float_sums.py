"""The order in which ONNX Runtime adds float32 products, on one thread of an x86 processor.

Float addition is not associative, so a sum's last bits depend on this order, and now and then they
decide a byte. Each order takes rows of factors, `a` and `b`, and gives one sum for each row.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from lowpcl.core.checks import FLOAT32, LIMITS, Array
from lowpcl.core.fixed_point import fma
from lowpcl.core.scaling import saturate
from lowpcl.core.values import QParams

_UNIT = 2.0**-24  # the largest relative error of one float32 step
_MOST_REDONE = 2**20  # terms at a time


def in_pieces(terms: Array, size: int) -> Array:
    """[..., n] as [..., pieces, size]. The last piece is filled up with zeros."""
    widths = [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % size)]
    return np.pad(terms, widths).reshape(*terms.shape[:-1], -1, size)


def in_order(terms: Array, axis: int = -1) -> Array:
    """The sum along an axis. Unlike numpy's own sum, it adds from first to last."""
    return np.asarray(reduce(np.add, np.moveaxis(terms, axis, 0)))


def in_pairs(lanes: Array) -> Array:
    """The sum of a vector's lanes: neighbours first, then neighbouring pairs, and so on."""
    while lanes.shape[-1] > 1:
        lanes = lanes[..., 0::2] + lanes[..., 1::2]
    return lanes[..., 0]


class Order:
    def depth(self, terms: int) -> int:
        """The most roundings that one term can pass through."""
        return terms + 2

    def add(self, a: Array, b: Array, start: Array, row: Array, column: Array) -> Array:
        """start + the sums of a * b, which lie at these places of their matrix."""
        raise NotImplementedError


@dataclass(frozen=True)
class Runs(Order):
    """Each run of terms is summed from 0 with fused multiply-adds, and joins the total."""

    length: int
    alpha: float = 1

    def depth(self, terms: int) -> int:
        return min(terms, self.length) + terms // self.length + 2

    def add(self, a: Array, b: Array, start: Array, row: Array, column: Array) -> Array:
        a, b = (in_pieces(x, min(self.length, x.shape[-1])).T.copy() for x in (a, b))
        runs = np.zeros(a.shape[1:], FLOAT32)
        for left, right in zip(a, b, strict=True):
            runs = fma(left, right, runs)
        return reduce(lambda total, run: fma(run, np.float32(self.alpha), total), runs, start)


class Fours(Order):
    """Each product is rounded. They join the total in fours, and at the end as two and one."""

    def add(self, a: Array, b: Array, start: Array, row: Array, column: Array) -> Array:
        products = a * b
        if products.shape[-1] % 4 == 3:
            products = np.insert(products, [-1, -1], 0, -1)
        return reduce(np.add, in_order(in_pieces(products, 4)).T, start)


@dataclass(frozen=True)
class Lanes(Order):
    """Eight lanes each sum every eighth product. How they then meet depends on the result's place.

    Of `count` results, along the rows or the columns, it takes four at a time, then two, then one.
    """

    count: int
    along_rows: bool

    def add(self, a: Array, b: Array, start: Array, row: Array, column: Array) -> Array:
        lanes, place = in_order(in_pieces(a * b, 8), -2), row if self.along_rows else column
        of_four = in_pairs(in_order(in_pieces(lanes, 4)))
        of_two = in_pairs(lanes[:, [0, 2, 4, 6, 1, 3, 5, 7]])
        within = [place < self.count // 4 * 4, place < self.count // 2 * 2]
        return np.asarray(np.select(within, [of_four, of_two], in_pairs(lanes)) + start)


@dataclass(frozen=True)
class ByTap(Order):
    """A transposed convolution sums each tap's channels first, and then the taps."""

    taps: int
    channels: Order

    def add(self, a: Array, b: Array, start: Array, row: Array, column: Array) -> Array:
        a, b = (x.reshape(len(x) * self.taps, -1) for x in (a, b))
        sums = self.channels.add(a, b, np.zeros(len(a), FLOAT32), row, column)
        return np.asarray(in_order(sums.reshape(-1, self.taps)) + start)


def run_length(columns: int) -> int:
    """A panel holds 128 x 128 values, so a narrow one takes more terms, down to 16 columns."""
    return 128 * next((128 // width for width in (16, 32, 64) if columns <= width), 1)


def product_order(rows: int, columns: int, transposed: bool, alpha: float = 1) -> Order:
    """Of a matrix product, whose right operand may be stored `transposed`."""
    if alpha == 1 and rows == 1:
        return Lanes(columns, along_rows=False) if transposed else Fours()
    if alpha == 1 and columns == 1 and not transposed:
        return Lanes(rows, along_rows=True)
    return Runs(run_length(columns), alpha)


def quantized(real: Array, to: QParams) -> Array:
    """As QuantizeLinear."""
    with np.errstate(over="ignore", invalid="ignore"):
        return saturate(np.rint(np.nan_to_num(real / to.scale)) + to.zero_point, to.dtype)


def quantized_product(
    a: Array, b: Array, before: Array, after: Array, order: Order, to: QParams
) -> Array:
    """(before + a @ b.T) + after in float32 and in `order`, quantized.

    a is [batch, M, K], b is [batch, N, K], and the other two broadcast to [batch, M, N]. A byte
    depends on the order only near a tie, so a quick product in float64 settles all the others.
    """
    alpha, scale = getattr(order, "alpha", 1), float(to.scale)
    sums = np.matmul(a, b.swapaxes(1, 2), dtype=np.float64)
    before, after = (np.broadcast_to(x, sums.shape) for x in (before, after))
    steps = (alpha * sums + before + after) / scale + to.zero_point
    sizes = abs(alpha) * (abs(a) @ abs(b).swapaxes(1, 2)) + abs(before) + abs(after)
    margin = (order.depth(a.shape[-1]) + 4) * _UNIT / scale * sizes
    low, high = LIMITS[to.dtype]
    nearest_tie = np.clip(np.floor(steps), low, high - 1) + 0.5
    y, unsure = saturate(np.rint(steps), to.dtype), np.argwhere(abs(steps - nearest_tie) <= margin)
    count = max(_MOST_REDONE // a.shape[-1], 1)
    for first in range(0, len(unsure), count):
        batch, row, column = where = tuple(unsure[first : first + count].T)
        real = order.add(a[batch, row], b[batch, column], before[where], row, column)
        y[where] = quantized(real + after[where], to)
    return y
