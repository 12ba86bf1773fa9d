"""What a file alone shows may go wrong: sums that saturate or wrap, and scales that lose values."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from lowpcl.core.checks import INT8, LIMITS, UINT8, Array
from lowpcl.tools.diagnose.sentences import listed
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import Layer, arguments, usual_step
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum
from lowpcl.tools.networks.plans import channels_that_can_wrap
from lowpcl.tools.networks.soundness import can_saturate
from lowpcl.tools.networks.tensors import TensorInfo

_SATURATES = (
    "weights can saturate in ONNX Runtime on a processor without VNNI, which adds pairs of "
    "products in 16 bits. Quantize with reduce_range=True, or set session.x64quantprecision to 1; "
    "diff with onnxruntime-no-vnni shows the effect"
)
_WRAPS = (
    "a bias is near the limit of int32, or the sums can overflow it. The usual cause is a channel "
    "whose weights are all tiny: prune it, or give the weights' scales a floor (in "
    "quantize_static, extra_options={'MinimumRealRange': 1e-4})"
)
_FAINT = (
    "the weights share one scale, at which over a tenth of the channels stay within 2 steps of 0. "
    "Quantize them per channel"
)
_SQUEEZED = (
    "the whole range of {what} is only {steps:.2g} steps of the result's scale, {scale:.4g}. The "
    "usual cause is a join with larger values, as of a detector's scores and boxes: give each its "
    "own output, or bring both to one range before the join"
)
_SILENT = (
    "the result's whole range is below 1e-5, so it was always about 0 in calibration, and any "
    "larger value is clipped. Unless it must be 0, calibrate on inputs like the real ones"
)
_FEWEST_STEPS = 16
_SPANS = {"logistic": 1, "hard_sigmoid": 1, "softmax": 1, "scaled_softmax": 1, "tanh": 2}


def _has_faint_channels(centred: Array) -> bool:
    """Of [terms, channels]. Weights that were given few bits on purpose are faint throughout."""
    peaks = np.abs(centred).max(0)
    return bool(peaks.max() >= 64 and np.mean(peaks <= 2) > 0.1)


def _of_weights(model: Model, layer: Layer) -> Iterator[str]:
    step = usual_step(layer, model.tensors, model.preset())
    if not isinstance(step, WeightedSum):
        return
    y, x, w, *bias = arguments(layer, model.tensors)
    is_near = any(b.data is not None and np.abs(b.data / 2**31).max() > 0.9 for b in bias)
    if is_near or channels_that_can_wrap(layer, step, model.tensors):
        yield _WRAPS
    if w.data is None:
        return
    weights = step.matrix(w.data)
    is_made_unsigned = "onnx" in model.preset().formats and not layer.signed
    is_mixed = w.dtype == INT8 and (x.dtype == UINT8 or is_made_unsigned)
    is_spared = step.depthwise and y.shape[-1] == x.shape[-1]
    if is_mixed and not is_spared and can_saturate(weights):
        yield _SATURATES
    if np.size(w.params.scale) == 1 and _has_faint_channels(weights.astype(int) - w.zero_point):
        yield _FAINT


def _span(x: TensorInfo) -> float:
    low, high = LIMITS[x.dtype]
    return float(x.scale) * (high - low)


def _of_scales(model: Model, layer: Layer) -> Iterator[str]:
    y = model.tensors[layer.output]
    if y.params is None:
        return
    if _span(y) < 1e-5:
        yield _SILENT
    spans: dict[str, float] = {}
    if layer.operator in _SPANS:
        spans["the function"] = _SPANS[layer.operator]
    if layer.operator in ("quantize", "concatenation"):
        operands = {index: model.tensors[index] for index in layer.inputs}
        spans = {
            f"tensor {i}": _span(x) for i, x in operands.items() if x.params and x.data is None
        }
    for what, span in spans.items():
        if span / y.scale < _FEWEST_STEPS:
            yield _SQUEEZED.format(what=what, steps=span / y.scale, scale=y.scale)


def hazards(model: Model) -> list[str]:
    """A sentence for each hazard, with its layers and its remedy."""
    found = defaultdict(list)
    for number, layer in enumerate(model.layers):
        if not layer.problem:
            for text in (*_of_weights(model, layer), *_of_scales(model, layer)):
                found[text].append(number)
    return [f"{listed('layer', numbers)}: {text}" for text, numbers in found.items()]
