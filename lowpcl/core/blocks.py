"""Block sizes, the packed layouts that they define, and how leftovers are shared out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import checks
from .checks import BYTE_TYPES, FLOAT32, Array, Shape, Tensor
from .values import QArray, adopted

VECTOR_SIZES = (1, 2, 3, 4, 8, 16)


def cdiv(a: int, b: int) -> int:
    """a / b, rounded up."""
    return -(-a // b)


def check_size(name: str, value: Any, allowed: tuple[int, ...] = VECTOR_SIZES) -> int:
    size = checks.as_integer(name, value)
    checks.check_choice(name, size, allowed)
    return size


@dataclass(frozen=True)
class Blocks:
    """The tile of a portable product: m0 x n0 outputs per work-item, k0 terms per step.

    m0 is 1 to 8; n0 and k0 are 2, 3, 4, 8 or 16. A packed A keeps v0 blocks side by side and a
    packed B keeps h0, whole or with their rows interleaved. Blocks never change a result.
    """

    m0: int
    n0: int
    k0: int
    v0: int = 1
    h0: int = 1
    interleave: bool = False

    def __post_init__(self) -> None:
        self.__dict__.update(
            m0=checks.as_integer("m0", self.m0, 1, 8),
            n0=check_size("n0", self.n0, VECTOR_SIZES[1:]),
            k0=check_size("k0", self.k0, VECTOR_SIZES[1:]),
            v0=checks.as_integer("v0", self.v0, 1),
            h0=checks.as_integer("h0", self.h0, 1),
            interleave=checks.as_flag("interleave", self.interleave),
        )


class Packing(NamedTuple):
    """A packed layout, for either operand. A *line* is a row of A or a column of B.

    Blocks hold `lines` lines of `k0` elements, and `group` blocks share a row of the output.
    """

    lines: int
    k0: int
    group: int = 1
    interleave: bool = False
    k_inner: bool = True  # whether a line's k0 elements are adjacent

    def shape(self, lines: int, k: int) -> tuple[int, int]:
        width = self.lines * self.group
        return cdiv(lines, width), cdiv(k, self.k0) * self.k0 * width

    def _split(self, lines: int, k: int) -> tuple[tuple[int, ...], list[int]]:
        """Split [lines, k] into five axes, and give the order in which they are stored."""
        rows = cdiv(lines, self.group * self.lines)
        sizes = (rows, self.group, self.lines, cdiv(k, self.k0), self.k0)
        row, block, line, k_block, term = range(5)
        outer, inner = (line, term) if self.k_inner else (term, line)
        within = [outer, block, inner] if self.interleave else [block, outer, inner]
        return sizes, [row, k_block, *within]

    def pack(self, x: Array) -> Array:
        *batch, lines, k = x.shape
        sizes, order = self._split(lines, k)
        filled = np.zeros((*batch, sizes[0] * sizes[1] * sizes[2], sizes[3] * sizes[4]), x.dtype)
        filled[..., :lines, :k] = x
        moved = np.moveaxis(filled.reshape(*batch, *sizes), [a - 5 for a in order], range(-5, 0))
        return moved.reshape(*batch, *self.shape(lines, k))

    def unpack(self, packed: Array, lines: int, k: int) -> Array:
        batch = packed.shape[:-2]
        sizes, order = self._split(lines, k)
        split = packed.reshape(*batch, *(sizes[axis] for axis in order))
        moved = np.moveaxis(split, range(-5, 0), [a - 5 for a in order])
        filled = moved.reshape(*batch, sizes[0] * sizes[1] * sizes[2], sizes[3] * sizes[4])
        return filled[..., :lines, :k]


def lhs_packing(blocks: Blocks) -> Packing:
    return Packing(blocks.m0, blocks.k0, blocks.v0, blocks.interleave)


def rhs_packing(blocks: Blocks) -> Packing:
    return Packing(blocks.n0, blocks.k0, blocks.h0, blocks.interleave)


def _movable(name: str, x: Any) -> Tensor:
    x = adopted(x)
    values = x.values if isinstance(x, QArray) else x
    return checks.as_tensor(name, values, (*BYTE_TYPES, FLOAT32), min_rank=2)


def check_reshape_lhs(
    a: Any, m0: int, k0: int, v0: int, interleave: bool, transpose: bool
) -> tuple[Tensor, Packing]:
    m0, v0 = checks.as_integer("m0", m0, 1, 8), checks.as_integer("v0", v0, 1)
    flags = checks.as_flag("interleave", interleave), not checks.as_flag("transpose", transpose)
    return _movable("a", a), Packing(m0, check_size("k0", k0), v0, *flags)


def check_reshape_rhs(
    b: Any, n0: int, k0: int, h0: int, interleave: bool, transpose: bool
) -> tuple[Tensor, Packing]:
    n0, h0 = check_size("n0", n0, VECTOR_SIZES[1:]), checks.as_integer("h0", h0, 1)
    flags = checks.as_flag("interleave", interleave), checks.as_flag("transpose", transpose)
    return _movable("b", b), Packing(n0, check_size("k0", k0), h0, *flags)


def check_reshaped(
    lhs: Any, rhs: Any, shape: Any, blocks: Blocks, overflow: str
) -> tuple[Tensor, Tensor, tuple[int, int, int], Shape]:
    """The arguments of matmul_reshaped: both operands, (M, N, K) and the batch shape."""
    checks.check_instance("blocks", blocks, Blocks)
    checks.check_on_overflow(overflow)
    if not isinstance(shape, tuple | list) or len(shape) != 3:
        raise ValueError(f"shape is {shape!r}; pass (M, N, K)")
    m, n, k = (checks.as_integer("each size in shape", size, 0) for size in shape)
    lhs = checks.as_tensor("lhs", lhs, BYTE_TYPES, min_rank=2)
    rhs = checks.as_tensor("rhs", rhs, BYTE_TYPES, min_rank=2)
    for name, x, expected in (
        ("lhs", lhs, lhs_packing(blocks).shape(m, k)),
        ("rhs", rhs, rhs_packing(blocks).shape(n, k)),
    ):
        if x.shape[-2:] != expected:
            raise ValueError(
                f"{name} has shape {x.shape}, but (M, N, K) = {(m, n, k)} under {blocks} packs "
                f"to {expected}; pass the result of reshape_{name} with the same block sizes"
            )
    batch = checks.broadcast(**{"lhs's batch": lhs.shape[:-2], "rhs's batch": rhs.shape[:-2]})
    return lhs, rhs, (m, n, k), batch


class Access(NamedTuple):
    """The elements of a row that one work-item loads and stores."""

    loads: range
    stores: range


def leftover_accesses(width: int, vector_size: int) -> list[Access]:
    """What each work-item of a vector kernel touches in a row of `width` elements.

    All blocks but the first are moved back so that the last ends with the row. The first then
    overlaps the second, and stores only its own part. A row narrower than a vector is loaded
    in part too.

    >>> for item in leftover_accesses(10, 4):
    ...     print(item)
    Access(loads=range(0, 4), stores=range(0, 2))
    Access(loads=range(2, 6), stores=range(2, 6))
    Access(loads=range(6, 10), stores=range(6, 10))
    """
    width, size = checks.as_integer("width", width, 0), check_size("vector_size", vector_size)
    ends = range(width % size or size, width + 1, size)
    starts = (max(end - size, 0) for end in ends)
    return [
        Access(range(start, min(start + size, width)), range(start, end))
        for start, end in zip(starts, ends, strict=True)
    ]
