"""Every operation in plain numpy. This is the specification: it defines each bit.

The functions have the signatures of those in `lowpcl`, and need no OpenCL driver. They accept
and ignore choices of kernel, such as `strategy`, `blocks` and `vector_size`.
"""

from .fixed_point import rounding_divide_by_pot, saturating_rounding_doubling_high_mul
from .products import column_sums, gemv, matmul, offset_contribution, row_sums
from .quantization import compare, dequantize, quantize
from .reshapes import matmul_reshaped, reshape_lhs, reshape_rhs
from .stages import requantize

__all__ = [
    "column_sums",
    "compare",
    "dequantize",
    "gemv",
    "matmul",
    "matmul_reshaped",
    "offset_contribution",
    "quantize",
    "requantize",
    "reshape_lhs",
    "reshape_rhs",
    "rounding_divide_by_pot",
    "row_sums",
    "saturating_rounding_doubling_high_mul",
]
