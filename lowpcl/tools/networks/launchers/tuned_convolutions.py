"""Choosing a tuned kernel for a convolution. They need no matrix of patches."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyopencl as cl

from lowpcl.core.checks import INT8, QUANTIZED_TYPES, UINT8, DType
from lowpcl.core.products import Epilogue
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import SCALING_ROUNDINGS, make_stage, saturate
from lowpcl.core.values import QParams
from lowpcl.opencl.errors import BuildError
from lowpcl.opencl.products.dispatch import TUNED, random_bytes
from lowpcl.opencl.products.weights import Weights
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.soundness import is_sound, reject
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.operators.windows import check_window, patches

from . import cpu_convolutions, gathering
from .planes import Residual, fit_plane
from .windows import Convolution

# Best first, by the strategy whose instructions each uses. Each returns False for a convolution
# that it leaves to others. AMX needs its rows of A evenly spaced, and windows are not.
CONVOLVERS: dict[str, Callable[[Call, Convolution, Residual | None], bool]] = {
    "wgmma": partial(gathering.convolve, strategy=TUNED["wgmma"]),
    "vnni": partial(cpu_convolutions.convolve, isa="VNNI"),
    "avx512": partial(cpu_convolutions.convolve, isa="AVX512"),
    "avx2": partial(cpu_convolutions.convolve, isa="AVX2"),
    "dotprod": partial(cpu_convolutions.convolve, isa="DOTPROD"),
}


def _some_residual(values: View) -> Residual:
    slopes, dtype = (0.618034, 0.414214), values.dtype
    stored = np.arange(256).astype(dtype)
    sums = np.add.outer(slopes[0] * stored, slopes[1] * stored)
    table = saturate(np.floor(sums), dtype)
    plane = fit_plane(table, (dtype, dtype), slopes)
    assert plane
    return Residual(values, table, plane)


def _is_right(
    queue: cl.CommandQueue,
    name: str,
    depthwise: bool,
    rounding: str,
    types: tuple[DType, ...],
    adds: bool,
) -> bool:
    """With the types and the rounding of the layer that waits, so that most share its build."""
    window, depth = check_window((5, 7), (3, 3), 1, "same"), 48
    x = random_bytes(types[0], 1, 5, 7, depth)
    w = random_bytes(types[1], 9 if depthwise else 9 * depth, depth)
    known = rounding if rounding in SCALING_ROUNDINGS else "float32"
    stage = make_stage(2**-11, known, QParams(1, 100, types[2]))
    centre = 0 if w.dtype == INT8 else 128
    terms, centred = patches(x[0].astype(np.int64) - 1, window, 0), w.astype(np.int64) - centre
    terms = terms.reshape(5, 7, len(w), -1)
    expected = apply_stage((terms * centred).sum(2), stage)
    with Call(x, queue=queue) as call:
        epilogue = Epilogue(len(w), 1, centre, None, stage)
        operands = call.read("x", x), window, Weights(call, w), epilogue
        conv = Convolution(call.output(x.shape, stage.dtype), *operands, depthwise)
        residual = None
        if adds:
            others = random_bytes(stage.dtype, *x.shape)
            residual = _some_residual(call.read("b", others))
            expected = residual.table[expected.view(UINT8), others[0].view(UINT8)]
        launched = CONVOLVERS[name](call, conv, residual)
        return not launched or np.array_equal(call.result()[0], expected)


def convolve(call: Call, conv: Convolution, residual: Residual | None = None) -> bool:
    """Launch a convolution with the best kernel that takes it. False if none does."""
    stage, target = conv.epilogue.stage, call.target
    assert stage is not None
    if conv.epilogue.saturated or stage.dtype not in QUANTIZED_TYPES:  # those take a product
        return False
    types = conv.image.dtype, conv.weights.values.dtype, stage.dtype
    build = conv.depthwise, stage.rounding, types, residual is not None
    for name, launch in CONVOLVERS.items():
        is_right = partial(_is_right, target.queue, name, *build)
        if TUNED[name].runs_on(call.features) and is_sound(target, name, build, is_right):
            try:
                if launch(call, conv, residual):
                    return True
            except BuildError as error:
                reject(target, name, error)
    return False
