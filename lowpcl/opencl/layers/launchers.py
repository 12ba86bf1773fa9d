"""Which kernels serve each kind of step.

A launcher takes (step, call, out, *operands). `out` is a dense view, or a tuple of them, and each
operand is whatever `call.read` takes.
"""

from collections.abc import Callable
from typing import Any

from ...core.checks import Tensor
from ...core.tensors import TensorInfo, plain
from ...operators import (
    acl,
    composite,
    conversions,
    extremes,
    reductions,
    resize,
    softmax,
    steps,
    weighted_sums,
)
from ...operators.base import several
from ...operators.functions import Functions
from ..products.weights import Prepared
from ..runtime.calls import Call
from ..runtime.transfers import to_host
from ..runtime.views import View
from . import batched, convolutions, elementwise, planes, quantization, selections
from . import reductions as reducing
from .dense_repeats import find_repeat


def _in_numpy(
    step: steps.Formula, call: Call, out: View | tuple[View, ...], *operands: Tensor
) -> None:
    outs = several(out)

    def work(call: Call, *views: View) -> None:
        results = several(step.compute(*map(call.download, views[len(outs) :])))
        for view, values in zip(views, results, strict=False):
            call.write(view, values)

    call.on_host(work, *outs, *(call.read("an operand", x) for x in operands))


def _after(step: composite.After, call: Call, out: View, *operands: Tensor) -> None:
    ready = list(operands)
    for position, copies in step.first.items():
        worker, (moved,) = call.eager(operands[position]), several(copies.y)
        ready[position] = worker.empty(moved.shape, moved.dtype)
        launch(copies, worker, ready[position], operands[position])
    launch(step.then, call, out, *ready)


_LAUNCHERS: dict[type[steps.Step], Callable[..., None]] = {
    steps.Formula: _in_numpy,
    steps.Lookup: elementwise.look_up,
    planes.SlopedLookup: planes.look_up_sloped,
    steps.Copies: elementwise.copy_all,
    acl.OnReals: elementwise.on_reals,
    composite.After: _after,
    composite.BatchedProduct: batched.batched_product,
    conversions.Rounded: quantization.round_reals,
    reductions.Pooling: reducing.pool,
    reductions.ScaledSum: reducing.scaled_sum,
    extremes.Extreme: selections.extreme,
    resize.Resample: selections.resample,
    softmax.FixedPointSoftmax: reducing.softmax,
    softmax.FloatSoftmax: reducing.softmax,
    weighted_sums.WeightedSum: convolutions.weighted_sum,
}


def launch(step: steps.Step, call: Call, out: View | tuple[View, ...], *operands: Any) -> None:
    if any(view.size for view in several(out)):
        _LAUNCHERS[type(step)](step, call, out, *operands)


def _execute(step: steps.Step, y: TensorInfo, operands: dict[str, Tensor], w: object) -> Tensor:
    if isinstance(w, Prepared) and isinstance(step, weighted_sums.WeightedSum):
        operands = {**operands, "w": w}
    with Call(*operands.values()) as call:
        for name, x in operands.items():
            call.check(name, plain(x))
        launch(step, call, call.output(y.shape, y.dtype), *operands.values())
        return call.result()


FUNCTIONS = Functions(_execute, to_host, find_repeat)
