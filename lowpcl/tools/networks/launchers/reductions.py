"""Launchers of the steps that make each result out of many values."""

import math

from lowpcl.core.checks import FLOAT32, INT32, Shape, Tensor
from lowpcl.core.products import Epilogue
from lowpcl.opencl.products.epilogue import EpilogueArgs
from lowpcl.opencl.products.reductions import sum_columns, sum_rows
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.parts import by_part
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.operators.reducing.reductions import Affine, Pooling, ScaledSum
from lowpcl.tools.networks.operators.reducing.softmax import FixedPointSoftmax, FloatSoftmax

from .windows import slide


def pool(step: Pooling, call: Call, out: View, x: Tensor) -> None:
    name = "average_pool" if step.average else "max_pool"
    width = call.vector_size(INT32 if step.average else x.dtype)
    kernel = variant("layers/pool.cl", name, X_TYPE=x.dtype, VECTOR_SIZE=width)
    order = [step.layout.index(axis) for axis in "NHWC"]
    images = [view.transpose(*order) for view in (out, call.read("x", x))]
    slide(call, kernel, step.window, images, *step.limits, step.centre)


def _sums(call: Call, x: View, axes: tuple[int, ...], shape: Shape) -> View:
    """Along rows or down columns, whichever leaves the last axis in its place."""
    x = x.reshape((1,)) if not x.shape else x
    *others, last = range(len(x.shape))
    kept, count = [a for a in others if a not in axes], math.prod(x.shape[a] for a in axes)
    if last in axes:
        rows = call.dense(x.transpose(*kept, *axes)).reshape((math.prod(shape), count))
        return sum_rows(call, call.empty(rows.shape[:1], INT32), rows).reshape(shape)
    batch, width = math.prod(x.shape[a] for a in kept), x.shape[last]
    matrices = call.dense(x.transpose(*kept, *axes, last)).reshape((batch, count, width))
    return sum_columns(call, call.empty((batch, width), INT32), matrices).reshape(shape)


def scaled_sum(step: ScaledSum, call: Call, out: View, x: Tensor) -> None:
    sums = _sums(call, call.read("x", x), step.axes, out.shape)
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
        name, scalars = "softmax_fixed_point", [call.constant(step.powers.astype(INT32)).buffer]
    kernel = variant("layers/softmax.cl", name, X_TYPE=x.dtype, VECTOR_SIZE=1)
    rows = out.size // length
    call.target.check_loops(4 * length)
    call.launch(kernel, rows, out.buffer, source.buffer, source.offset, rows, length, *scalars)
