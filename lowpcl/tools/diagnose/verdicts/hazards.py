"""What a model's constants alone show may go wrong: saturated pairs of products, wrapped sums."""

import numpy as np

from lowpcl.core.checks import INT8, UINT8, Array
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import arguments, usual_step
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum
from lowpcl.tools.networks.plans import channels_that_can_wrap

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


def _can_saturate(weights: Array) -> bool:
    """Of [terms, channels]. The worst input is 255 where a pair has one sign, and 0 elsewhere."""
    pairs = weights[: len(weights) // 2 * 2].astype(np.int32).reshape(-1, 2, weights.shape[1])
    high, low = (255 * part(pairs, 0).sum(1) for part in (np.maximum, np.minimum))
    return bool(np.any((high >= 2**15) | (low < -(2**15))))


def hazards(model: Model) -> list[str]:
    """A sentence for each kind of hazard, with its layers and its remedy."""
    found: dict[str, list[int]] = {_SATURATES: [], _WRAPS: []}
    for number, layer in enumerate(model.layers):
        step = None if layer.problem else usual_step(layer, model.tensors, model.preset())
        if not isinstance(step, WeightedSum):
            continue
        y, x, w, *bias = arguments(layer, model.tensors)
        is_made_unsigned = "onnx" in model.preset().formats and not layer.signed
        is_mixed = w.dtype == INT8 and (x.dtype == UINT8 or is_made_unsigned)
        is_spared = w.data is None or (step.depthwise and y.shape[-1] == x.shape[-1])
        if is_mixed and not is_spared and _can_saturate(step.matrix(w.data)):
            found[_SATURATES].append(number)
        is_near = any(b.data is not None and np.abs(b.data / 2**31).max() > 0.9 for b in bias)
        if is_near or channels_that_can_wrap(layer, step, model.tensors):
            found[_WRAPS].append(number)
    return [
        f"layer{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}: {text}"
        for text, numbers in found.items()
        if numbers
    ]
