"""Packed layouts: a matrix cut into blocks, in the order in which a kernel reads them."""

from typing import Any

import numpy as np

from lowpcl.core import blocks as layouts
from lowpcl.core.blocks import Blocks
from lowpcl.core.checks import Array, on_host
from lowpcl.core.products import check_accumulators, exact_product


def reshape_lhs(
    a: Any, m0: int, k0: int, v0: int = 1, *, interleave: bool = False, transpose: bool = False
) -> Array:
    """Pack [..., M, K] in m0 x k0 blocks, v0 to a row. Partial blocks are filled with 0.

    >>> reshape_lhs(np.int8([[1, 2, 3], [4, 5, 6]]), 2, 2).tolist()
    [[1, 2, 4, 5, 3, 0, 6, 0]]
    """
    a, packing = layouts.check_reshape_lhs(a, m0, k0, v0, interleave, transpose)
    return packing.pack(on_host("a", a))


def reshape_rhs(
    b: Any, n0: int, k0: int, h0: int = 1, *, interleave: bool = False, transpose: bool = False
) -> Array:
    """Pack [..., K, N] in k0 x n0 blocks, h0 to a row. Partial blocks are filled with 0.

    >>> reshape_rhs(np.int8([[1, 2, 3], [4, 5, 6]]), 2, 2, transpose=True).tolist()
    [[1, 4, 2, 5], [3, 6, 0, 0]]
    """
    b, packing = layouts.check_reshape_rhs(b, n0, k0, h0, interleave, transpose)
    return packing.pack(on_host("b", b).swapaxes(-1, -2))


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
    a = layouts.lhs_packing(blocks).unpack(on_host("lhs", lhs), m, k)
    b = layouts.rhs_packing(blocks).unpack(on_host("rhs", rhs), n, k)
    exact = exact_product(a, b.swapaxes(-1, -2))
    if overflow == "raise":
        check_accumulators(exact)
    return exact.astype(np.int32)
