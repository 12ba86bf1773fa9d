"""Launchers of the steps that make each result out of many values."""

import math

from ...core.checks import FLOAT32, INT32, Tensor
from ...core.products import Epilogue
from ...operators.reductions import Affine, Pooling, ScaledSum
from ...operators.softmax import FixedPointSoftmax, FloatSoftmax
from ..products.epilogue import EpilogueArgs
from ..products.reductions import sum_rows
from ..runtime.calls import Call
from ..runtime.programs import variant
from ..runtime.views import View
from .elementwise import by_part
from .windows import slide


def pool(step: Pooling, call: Call, out: View, x: Tensor) -> None:
    name, width = "average_pool" if step.average else "max_pool", call.vector_size(INT32)
    kernel = variant("layers/pool.cl", name, X_TYPE=x.dtype, VECTOR_SIZE=width)
    order = [step.layout.index(axis) for axis in "NHWC"]
    images = [view.transpose(*order) for view in (out, call.read("x", x))]
    slide(call, kernel, step.window, images, *step.limits, step.centre)


def scaled_sum(step: ScaledSum, call: Call, out: View, x: Tensor) -> None:
    kept = [axis for axis in range(len(x.shape)) if axis not in step.axes]
    matrix = call.dense(call.read("x", x).transpose(*kept, *step.axes))
    rows = matrix.reshape((out.size, math.prod(x.shape[axis] for axis in step.axes)))
    sums = sum_rows(call, call.empty((out.size,), INT32), rows).reshape(out.shape)
    file, size = "layers/sums.cl", call.vector_size(FLOAT32)
    for how, (target, source) in by_part(call, step.scalings, out, sums):
        if isinstance(how, Affine):
            kernel = variant(file, "scale_sums_affine", Y_TYPE=out.dtype, VECTOR_SIZE=size)
            scalars = float(how.ratio), float(how.offset), how.zero_point, int(how.ties_away)
            call.map(kernel, target, source, scalars=scalars)
        else:
            args = EpilogueArgs(call, Epilogue(stage=how))
            kernel = variant(file, "scale_sums", Y_TYPE=out.dtype, VECTOR_SIZE=size, **args.defines)
            call.map(kernel, target, source, scalars=(step.bias, *args()))


def softmax(step: FixedPointSoftmax | FloatSoftmax, call: Call, out: View, x: Tensor) -> None:
    source, length = call.dense(call.read("x", x)), out.shape[-1]
    if isinstance(step, FloatSoftmax):
        name, scalars = "softmax_float32", [call.constant(step.powers).buffer, float(step.scale)]
    else:
        name, scalars = "softmax_fixed_point", [step.multiplier, step.left, step.reach]
    kernel = variant("layers/softmax.cl", name, X_TYPE=x.dtype, VECTOR_SIZE=1)
    rows = out.size // length
    call.launch(kernel, rows, out.buffer, source.buffer, source.offset, rows, length, *scalars)
