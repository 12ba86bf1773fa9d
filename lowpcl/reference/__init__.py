"""Every operation in plain numpy. This is the specification: it defines each bit.

The functions have the signatures of those in `lowpcl`, and need no OpenCL driver. They accept
and ignore choices of kernel, such as `strategy`, `blocks` and `vector_size`.
"""

from ..core.fixed_point import rounding_divide_by_pot, saturating_rounding_doubling_high_mul
from ..models.on_reference import Runner, run, trace
from .layers import FUNCTIONS as _functions
from .products import column_sums, gemv, matmul, offset_contribution, requantize, row_sums
from .quantization import compare, dequantize, quantize
from .reshapes import matmul_reshaped, reshape_lhs, reshape_rhs

activation = _functions.activation
add = _functions.add
conv2d = _functions.conv2d
convert_fc_weights = _functions.convert_fc_weights
deconvolution_upsample = _functions.deconvolution_upsample
depth_to_space = _functions.depth_to_space
depthwise_conv2d = _functions.depthwise_conv2d
fully_connected = _functions.fully_connected
mean = _functions.mean
multiply = _functions.multiply
normalize_planar_yuv = _functions.normalize_planar_yuv
pad = _functions.pad
pool2d = _functions.pool2d
prelu = _functions.prelu
softmax = _functions.softmax

__all__ = [
    "Runner",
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
