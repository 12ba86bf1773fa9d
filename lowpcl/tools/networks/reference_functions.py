"""The operators in numpy: each step computes its own formula."""

from lowpcl.core.checks import Tensor, on_host
from lowpcl.core.steps import Step
from lowpcl.reference import block_product
from lowpcl.tools.networks.operators.functions import Functions

from .tensors import TensorInfo


def _execute(step: Step, y: TensorInfo, operands: dict[str, Tensor], w: object) -> Tensor:
    return step.compute(*(on_host(name, x) for name, x in operands.items()))


FUNCTIONS = Functions(
    _execute,
    to_host=lambda x: on_host("an operand", x),
    find_repeat=lambda *arguments: None,
    block_product=block_product.fully_connected,
)

activation = FUNCTIONS.activation
add = FUNCTIONS.add
conv2d = FUNCTIONS.conv2d
convert_fc_weights = FUNCTIONS.convert_fc_weights
deconvolution_upsample = FUNCTIONS.deconvolution_upsample
depth_to_space = FUNCTIONS.depth_to_space
depthwise_conv2d = FUNCTIONS.depthwise_conv2d
fully_connected = FUNCTIONS.fully_connected
mean = FUNCTIONS.mean
multiply = FUNCTIONS.multiply
normalize_planar_yuv = FUNCTIONS.normalize_planar_yuv
pad = FUNCTIONS.pad
pool2d = FUNCTIONS.pool2d
prelu = FUNCTIONS.prelu
softmax = FUNCTIONS.softmax
