"""Every operation in plain numpy. This is the specification: it defines each bit.

The functions have the signatures of those in `lowpcl`, and need no OpenCL driver. They accept
and ignore choices of kernel, such as `strategy`, `blocks` and `vector_size`.
"""

from ..models.on_reference import run, trace
from .exponentials import softmax
from .fixed_point import rounding_divide_by_pot, saturating_rounding_doubling_high_mul
from .layers import add, conv2d, depthwise_conv2d, fully_connected, mean, pool2d
from .operators import (
    activation,
    convert_fc_weights,
    deconvolution_upsample,
    depth_to_space,
    multiply,
    normalize_planar_yuv,
    pad,
    prelu,
)
from .products import column_sums, gemv, matmul, offset_contribution, row_sums
from .quantization import compare, dequantize, quantize
from .reshapes import matmul_reshaped, reshape_lhs, reshape_rhs
from .stages import requantize

__all__ = [
    "activation",
    "add",
    "column_sums",
    "compare",
    "conv2d",
    "convert_fc_weights",
    "deconvolution_upsample",
    "depth_to_space",
    "depthwise_conv2d",
    "dequantize",
    "fully_connected",
    "gemv",
    "matmul",
    "matmul_reshaped",
    "mean",
    "multiply",
    "normalize_planar_yuv",
    "offset_contribution",
    "pad",
    "pool2d",
    "prelu",
    "quantize",
    "requantize",
    "reshape_lhs",
    "reshape_rhs",
    "rounding_divide_by_pot",
    "row_sums",
    "run",
    "saturating_rounding_doubling_high_mul",
    "softmax",
    "trace",
]
