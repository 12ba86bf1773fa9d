"""Packed layouts: a matrix cut into blocks, in the order in which a kernel reads them."""

from typing import Any

import numpy as np

from lowpcl.core import blocks as layouts
from lowpcl.core.blocks import Blocks, Packing, cdiv
from lowpcl.core.checks import Array, on_host
from lowpcl.core.products import check_accumulators, exact_product


def _split(packing: Packing, lines: int, k: int) -> tuple[tuple[int, ...], list[int]]:
    """Split [lines, k] into five axes, and give the order in which `packing` stores them."""
    rows = cdiv(lines, packing.group * packing.lines)
    sizes = (rows, packing.group, packing.lines, cdiv(k, packing.k0), packing.k0)
    row, block, line, k_block, term = range(5)
    outer, inner = (line, term) if packing.k_inner else (term, line)
    within = [outer, block, inner] if packing.interleave else [block, outer, inner]
    return sizes, [row, k_block, *within]


def _pack(x: Array, packing: Packing) -> Array:
    *batch, lines, k = x.shape
    sizes, order = _split(packing, lines, k)
    filled = np.zeros((*batch, sizes[0] * sizes[1] * sizes[2], sizes[3] * sizes[4]), x.dtype)
    filled[..., :lines, :k] = x
    moved = np.moveaxis(filled.reshape(*batch, *sizes), [a - 5 for a in order], range(-5, 0))
    return moved.reshape(*batch, *packing.shape(lines, k))


def _unpack(packed: Array, packing: Packing, lines: int, k: int) -> Array:
    batch = packed.shape[:-2]
    sizes, order = _split(packing, lines, k)
    split = packed.reshape(*batch, *(sizes[axis] for axis in order))
    moved = np.moveaxis(split, range(-5, 0), [a - 5 for a in order])
    filled = moved.reshape(*batch, sizes[0] * sizes[1] * sizes[2], sizes[3] * sizes[4])
    return filled[..., :lines, :k]


def reshape_lhs(
    a: Any, m0: int, k0: int, v0: int = 1, *, interleave: bool = False, transpose: bool = False
) -> Array:
    """Pack [..., M, K] in m0 x k0 blocks, v0 to a row. Partial blocks are filled with 0.

    >>> reshape_lhs(np.int8([[1, 2, 3], [4, 5, 6]]), 2, 2).tolist()
    [[1, 2, 4, 5, 3, 0, 6, 0]]
    """
    a, packing = layouts.check_reshape_lhs(a, m0, k0, v0, interleave, transpose)
    return _pack(on_host("a", a), packing)


def reshape_rhs(
    b: Any, n0: int, k0: int, h0: int = 1, *, interleave: bool = False, transpose: bool = False
) -> Array:
    """Pack [..., K, N] in k0 x n0 blocks, h0 to a row. Partial blocks are filled with 0.

    >>> reshape_rhs(np.int8([[1, 2, 3], [4, 5, 6]]), 2, 2, transpose=True).tolist()
    [[1, 4, 2, 5], [3, 6, 0, 0]]
    """
    b, packing = layouts.check_reshape_rhs(b, n0, k0, h0, interleave, transpose)
    return _pack(on_host("b", b).swapaxes(-1, -2), packing)


def matmul_reshaped(
    lhs: Any, rhs: Any, *, shape: tuple[int, int, int], blocks: Blocks, overflow: str = "raise"
) -> Array:
    """The raw int32 product of reshape_lhs(a, ...) and reshape_rhs(b, ..., transpose=True).

    `shape` is (M, N, K), and `blocks` holds the sizes that both were packed with.

    >>> a, b = np.int8([[1, 2, 3]]), np.int8([[1], [1], [2]])
    >>> lhs, rhs = reshape_lhs(a, 2, 2), reshape_rhs(b, 2, 2, transpose=True)
    >>> matmul_reshaped(lhs, rhs, shape=(1, 1, 3), blocks=Blocks(2, 2, 2)).tolist()
    [[9]]
    """
    lhs, rhs, (m, n, k), _ = layouts.check_reshaped(lhs, rhs, shape, blocks, overflow)
    k += -k % blocks.k0  # whole blocks are multiplied, and their zero fill adds nothing
    a = _unpack(on_host("lhs", lhs), layouts.lhs_packing(blocks), m, k)
    b = _unpack(on_host("rhs", rhs), layouts.rhs_packing(blocks), n, k)
    exact = exact_product(a, b.swapaxes(-1, -2))
    if overflow == "raise":
        check_accumulators(exact)
    return exact.astype(np.int32)
