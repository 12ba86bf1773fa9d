"""Launchers of additions by their planes: alone, or at the end of a convolution."""

from dataclasses import dataclass

import numpy as np

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import Tensor
from lowpcl.core.steps import Step
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.soundness import is_sound
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.operators.steps import Lookup
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum

from . import convolutions, tuned_convolutions
from .cpu_convolutions import x86_variant
from .elementwise import look_up
from .planes import Residual, fit_plane, residual_args
from .windows import Convolution

_SHARE = 1 << 13  # bytes for a work-item


@dataclass(frozen=True)
class SlopedLookup(Lookup):
    """From bytes to bytes. The result rises by about `slopes` for a step of each operand."""

    slopes: tuple[float, ...]


@dataclass(frozen=True)
class ThenAdded(Step):
    """A convolution in one part, whose result is the first operand of `addition`.

    The other operand of that, which has the same shape, comes before the convolution's own.
    """

    convolution: WeightedSum
    addition: SlopedLookup


def _as_residual(step: SlopedLookup, y: View, a: View, b: View) -> Residual | None:
    are_dense = all(x.shape == y.shape and x.is_dense and not x.offset for x in (y, a, b))
    if not are_dense or step.tables.leftover is not None:
        return None
    table = np.broadcast_to(step.tables.main.reshape(256, -1), (256, 256))
    plane = fit_plane(table, (a.dtype, b.dtype), [*step.slopes, 0][:2])
    return Residual(b, table, plane) if plane else None


def _launch_plane(step: SlopedLookup, call: Call, y: View, a: View, b: View) -> bool:
    isas = sorted(call.features.x86 & {"avx2", "avx512"})
    if call.target.rejected or not isas or not (residual := _as_residual(step, y, a, b)):
        return False
    kernel = x86_variant("x86/plane.cl", "look_up_plane", isas[-1].upper())

    def launch(call: Call, y: View, a: View, b: View) -> None:
        args = y.buffer, a.buffer, *residual_args(call, residual._replace(values=b))
        call.launch(kernel, cdiv(y.size, _SHARE), *args, y.size, _SHARE)

    def gives_the_table() -> bool:
        table = residual.table
        with Call(table, queue=call.target.queue) as trial:
            pairs = [trial.read("x", x) for x in np.indices(table.shape, np.uint8)]
            launch(trial, trial.output(table.shape, table.dtype), *pairs)
            return np.array_equal(trial.result(), table)

    if usable := is_sound(call.target, kernel.name, kernel, gives_the_table):
        launch(call, y, a, b)
    return usable


def look_up_sloped(step: SlopedLookup, call: Call, out: View, *operands: Tensor) -> None:
    inputs = [call.read(name, x) for name, x in zip("ab", operands, strict=False)]
    if not _launch_plane(step, call, out, inputs[0], inputs[-1]):
        look_up(step, call, out, *inputs)


def convolve_then_add(step: ThenAdded, call: Call, out: View, b: View, *operands: Tensor) -> None:
    a = call.empty(out.shape, out.dtype)  # a recording gives it memory only if a launch uses it
    residual, is_added = _as_residual(step.addition, out, a, b), False

    def convolve(call: Call, conv: Convolution) -> None:
        nonlocal is_added
        if residual:
            is_added = tuned_convolutions.convolve(call, conv._replace(out=out), residual)
        if not is_added:
            convolutions.convolve(call, conv)

    convolutions.weighted_sum(step.convolution, call, a, *operands, convolve=convolve)
    if not is_added:
        look_up_sloped(step.addition, call, out, a, b)
