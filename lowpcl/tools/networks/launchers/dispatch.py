"""Which kernels serve each kind of step.

A launcher takes (step, call, out, *operands). `out` is a dense view, or a tuple of them, and each
operand is whatever `call.read` takes.
"""

from collections.abc import Callable
from typing import Any

from lowpcl.core.checks import Tensor
from lowpcl.core.steps import Step
from lowpcl.opencl import quantization
from lowpcl.opencl.block_product import launch_block_product
from lowpcl.opencl.products.weights import Prepared
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.views import View
from lowpcl.presets.block_rules import BlockProduct
from lowpcl.presets.quantizing import Rounded
from lowpcl.tools.networks.onnx.weighted_groups import FloatConvolution
from lowpcl.tools.networks.operators import steps
from lowpcl.tools.networks.operators.base import several
from lowpcl.tools.networks.operators.elementwise import acl
from lowpcl.tools.networks.operators.reducing import extremes, reductions, softmax
from lowpcl.tools.networks.operators.resizing import resize
from lowpcl.tools.networks.operators.weighted import sums, transposed_and_batched

from . import batched, convolutions, elementwise, float_convolutions, selections, sloped_lookups
from . import reductions as reducing
from .in_numpy import in_numpy


def _formula(
    step: steps.Formula, call: Call, out: View | tuple[View, ...], *operands: Tensor
) -> None:
    in_numpy(step.compute, call, out, *operands)


def _after(step: transposed_and_batched.After, call: Call, out: View, *operands: Tensor) -> None:
    ready = list(operands)
    for position, copies in step.first.items():
        if isinstance(w := operands[position], Prepared):
            ready[position] = convolutions.part_of(w, "moved", copies.compute(w.values))
            continue
        worker, (moved,) = call.eager(operands[position]), several(copies.y)
        ready[position] = worker.empty(moved.shape, moved.dtype)
        launch(copies, worker, ready[position], operands[position])
    launch(step.then, call, out, *ready)


_LAUNCHERS: dict[type[Step], Callable[..., None]] = {
    steps.Formula: _formula,
    steps.Lookup: elementwise.look_up,
    sloped_lookups.SlopedLookup: sloped_lookups.look_up_sloped,
    sloped_lookups.ThenAdded: sloped_lookups.convolve_then_add,
    steps.Copies: elementwise.copy_all,
    acl.OnReals: elementwise.on_reals,
    transposed_and_batched.After: _after,
    transposed_and_batched.BatchedProduct: batched.batched_product,
    Rounded: quantization.round_reals,
    reductions.Pooling: reducing.pool,
    reductions.ScaledSum: reducing.scaled_sum,
    extremes.Extreme: selections.extreme,
    resize.Resample: selections.resample,
    softmax.FixedPointSoftmax: reducing.softmax,
    softmax.FloatSoftmax: reducing.softmax,
    FloatConvolution: float_convolutions.float_convolution,
    BlockProduct: launch_block_product,
    sums.WeightedSum: convolutions.weighted_sum,
}


def place_of_weights(step: Step) -> int | None:
    """Which operand its launcher takes as a Prepared, if any."""
    if isinstance(step, transposed_and_batched.After):
        return place_of_weights(step.then)
    if isinstance(step, sloped_lookups.ThenAdded):
        return 2
    return 1 if isinstance(step, sums.WeightedSum | transposed_and_batched.BatchedProduct) else None


def launch(step: Step, call: Call, out: View | tuple[View, ...], *operands: Any) -> None:
    if any(view.size for view in several(out)):
        _LAUNCHERS[type(step)](step, call, out, *operands)
