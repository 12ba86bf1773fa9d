"""The operators on OpenCL: each step launches its kernels."""

from lowpcl.core.checks import Tensor
from lowpcl.core.steps import Step
from lowpcl.core.values import plain
from lowpcl.opencl.products.weights import Prepared
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.transfers import to_host

from .launchers import block_repeats
from .launchers.dense_repeats import find_repeat
from .launchers.dispatch import launch
from .operators.functions import Functions
from .operators.weighted.sums import WeightedSum
from .tensors import TensorInfo


def _execute(step: Step, y: TensorInfo, operands: dict[str, Tensor], w: object) -> Tensor:
    if isinstance(w, Prepared) and isinstance(step, WeightedSum):
        operands = {**operands, "w": w}
    with Call(*operands.values()) as call:
        for name, x in operands.items():
            call.check(name, plain(x))
        launch(step, call, call.output(y.shape, y.dtype), *operands.values())
        return call.result()


FUNCTIONS = Functions(_execute, to_host, find_repeat, block_repeats.fully_connected)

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
