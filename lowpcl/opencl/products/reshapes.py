"""Launchers of the kernels that pack operands."""

import struct
from typing import Any

from lowpcl.core import blocks as layouts
from lowpcl.core.blocks import Packing
from lowpcl.core.checks import Shape, Tensor
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View, matrix_batches


def packing_arg(packing: Packing) -> bytes:
    """Packing in kernels/packing.h."""
    return struct.pack("2q", packing.group, packing.interleave)


def packed_shape(side: str, shape: Shape, packing: Packing, k_multiple: int = 1) -> Shape:
    lines, k = shape[-2:] if side == "lhs" else shape[:-3:-1]
    return shape[:-2] + packing.shape(lines, k + -k % k_multiple)


def pack(call: Call, side: str, x: View, packing: Packing, out: View | None = None) -> View:
    """Pack the "lhs" or "rhs" operand x. A wider `out` gets more zero fill along K."""
    if out is None:
        out = call.empty(packed_shape(side, x.shape, packing), x.dtype)
    lhs = side == "lhs"
    height, width = (packing.lines, packing.k0) if lhs else (packing.k0, packing.lines)
    kernel = variant(
        "reshapes/reshape.cl",
        f"reshape_{side}_{'nt' if packing.k_inner == lhs else 't'}",
        TYPE="uchar" if x.dtype.itemsize == 1 else "uint",
        HEIGHT=height,
        VECTOR_SIZE=width,
    )
    for target, source in matrix_batches(x.shape[:-2], out, x):
        _, groups, length = target.shape
        call.launch(
            kernel,
            target.size // (height * width),
            *target.matrix_args(),
            *source.matrix_args(),
            *source.shape,
            groups,
            length // (height * width * packing.group),
            packing_arg(packing),
        )
    return out


def _reshape(side: str, name: str, x: Tensor, packing: Packing) -> Tensor:
    with Call(x) as call:
        source = call.matrix(name, x)
        pack(
            call, side, source, packing, call.output(packed_shape(side, x.shape, packing), x.dtype)
        )
        return call.result()


def reshape_lhs(
    a: Any, m0: int, k0: int, v0: int = 1, *, interleave: bool = False, transpose: bool = False
) -> Tensor:
    """Pack [..., M, K] in m0 x k0 blocks, v0 to a row. Partial blocks are filled with 0.

    Takes uint8, int8 and float32.
    """
    return _reshape("lhs", "a", *layouts.check_reshape_lhs(a, m0, k0, v0, interleave, transpose))


def reshape_rhs(
    b: Any, n0: int, k0: int, h0: int = 1, *, interleave: bool = False, transpose: bool = False
) -> Tensor:
    """Pack [..., K, N] in k0 x n0 blocks, h0 to a row. Partial blocks are filled with 0.

    Takes uint8, int8 and float32.
    """
    return _reshape("rhs", "b", *layouts.check_reshape_rhs(b, n0, k0, h0, interleave, transpose))
