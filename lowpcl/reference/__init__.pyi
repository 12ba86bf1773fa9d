# Each public name, and the module that defines it.
from lowpcl.core.fixed_point import rounding_divide_by_pot as rounding_divide_by_pot
from lowpcl.core.fixed_point import (
    saturating_rounding_doubling_high_mul as saturating_rounding_doubling_high_mul,
)
from lowpcl.reference.products import column_sums as column_sums
from lowpcl.reference.products import gemv as gemv
from lowpcl.reference.products import matmul as matmul
from lowpcl.reference.products import offset_contribution as offset_contribution
from lowpcl.reference.products import requantize as requantize
from lowpcl.reference.products import row_sums as row_sums
from lowpcl.reference.quantization import compare as compare
from lowpcl.reference.quantization import dequantize as dequantize
from lowpcl.reference.quantization import quantize as quantize
from lowpcl.reference.reshapes import matmul_reshaped as matmul_reshaped
from lowpcl.reference.reshapes import reshape_lhs as reshape_lhs
from lowpcl.reference.reshapes import reshape_rhs as reshape_rhs
from lowpcl.tools.networks.on_reference import Runner as Runner
from lowpcl.tools.networks.on_reference import run as run
from lowpcl.tools.networks.on_reference import trace as trace
from lowpcl.tools.networks.reference_functions import activation as activation
from lowpcl.tools.networks.reference_functions import add as add
from lowpcl.tools.networks.reference_functions import conv2d as conv2d
from lowpcl.tools.networks.reference_functions import convert_fc_weights as convert_fc_weights
from lowpcl.tools.networks.reference_functions import (
    deconvolution_upsample as deconvolution_upsample,
)
from lowpcl.tools.networks.reference_functions import depth_to_space as depth_to_space
from lowpcl.tools.networks.reference_functions import depthwise_conv2d as depthwise_conv2d
from lowpcl.tools.networks.reference_functions import mean as mean
from lowpcl.tools.networks.reference_functions import multiply as multiply
from lowpcl.tools.networks.reference_functions import normalize_planar_yuv as normalize_planar_yuv
from lowpcl.tools.networks.reference_functions import pad as pad
from lowpcl.tools.networks.reference_functions import pool2d as pool2d
from lowpcl.tools.networks.reference_functions import prelu as prelu
from lowpcl.tools.networks.reference_functions import softmax as softmax
from lowpcl.tools.whatif.on_reference import what_if as what_if

try:
    from lowpcl.tools.networks.reference_functions import fully_connected as fully_connected
except ImportError:  # the library alone has the product with weights in blocks
    from lowpcl.reference.block_product import fully_connected as fully_connected  # type: ignore
