"""Boards with one fault each. Nothing here uses the diagnosis, or the reference's sums."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import lowpcl
from lowpcl import reference

WEIGHTED = ("conv2d", "depthwise_conv2d", "fully_connected")


def plain(x):
    return getattr(x, "values", x)


def noise(model, rng):
    """An input for any model: a list, if it takes several."""
    xs = []
    for tensor in map(model.tensors.get, model.inputs):
        if tensor.dtype == np.float32:
            xs.append(rng.uniform(-1, 1, tensor.shape).astype(np.float32))
        else:
            info = np.iinfo(tensor.dtype)
            xs.append(rng.integers(info.min, info.max, tensor.shape, tensor.dtype, endpoint=True))
    return xs if len(xs) > 1 else xs[0]


def dumps_of(model, x, like="tflite-micro", given=None):
    """Each layer's results."""
    values = reference.trace(model, x, like=like, given=given)
    return {i: plain(values[i]) for layer in model.layers for i in layer.outputs if i in values}


def _windows(x, size, options, fill, early, below=None):
    """[N, y, x, C, window y, window x]. If `early`, an odd pixel of padding comes first.

    The values `below` take the place of the padding under the image.
    """
    widths = []
    for n, k, s in zip(x.shape[1:3], size, np.resize(options["stride"], 2), strict=True):
        total = max((-(-n // s) - 1) * s + k - n, 0) if options["padding"] == "same" else 0
        ends = total // 2, total - total // 2
        widths.append(ends[::-1] if early else ends)
    padded = np.pad(x, [(0, 0), *widths, (0, 0)], constant_values=fill)
    if below is not None:
        (top, _), (left, _) = widths
        under = padded[:, top + x.shape[1] :, left : left + x.shape[2]]
        under[...] = np.resize(below, under.shape)
    down, across = np.resize(options["stride"], 2)
    return sliding_window_view(padded, size, (1, 2))[:, ::down, ::across]


def weighted_layer(model, layer, x, like, *faults, below=None):
    """A layer with weights, from its definition, with perhaps some mistakes."""
    source, w, *bias = (model.tensors[i] for i in layer.inputs)
    to, zero = model.tensors[layer.output].params, int(source.params.zero_point)
    taken = -zero if "zero_point_sign" in faults else zero
    taken = 0 if "zero_point_sign/left out" in faults else taken
    x, weights = x.astype(float), w.data - np.ravel(w.params.zero_point)[0].astype(float)
    if layer.operator == "fully_connected":
        acc = (x.reshape(-1, weights.shape[1]) - taken) @ weights.T
    else:
        fill = 0 if "raw_zero_padding" in faults else taken
        seen = (
            _windows(x, w.shape[1:3], layer.options, fill, "padding_side" in faults, below) - taken
        )
        if layer.operator == "conv2d":
            acc = np.tensordot(seen, weights, ([4, 5, 3], [1, 2, 3]))
        else:
            seen = seen.repeat(w.shape[3] // x.shape[3], 3)
            acc = np.einsum("nyxcij,ijc->nyxc", seen, weights[0])
    acc = acc.astype(np.int64) + (bias[0].data if bias and "missing_bias" not in faults else 0)
    if "wrapping_accumulator" in faults:
        acc = acc.astype(np.int16)
    if "saturating_accumulator" in faults:
        acc = acc.clip(-(2**13), 2**13 - 1)
    scales = np.ravel(w.params.scale)
    scales = scales[:1] if "per_tensor_scale" in faults else scales
    options = {"operator": layer.operator, "activation": layer.options["activation"]}
    like = ("xnnpack" if like != "xnnpack" else "tflite-micro") if "rounding" in faults else like
    stage = lowpcl.output_stage(source.params.scale, scales, to, like=like, **options)
    low, high = np.iinfo(to.dtype).min, np.iinfo(to.dtype).max
    if "truncation" in faults:
        y = np.floor(acc * (float(source.params.scale) * scales.astype(float) / float(to.scale)))
        y = (y + to.zero_point).clip(low if stage.min is None else stage.min, stage.max or high)
    elif "wrapping_output" in faults:
        y = reference.requantize(np.int32(acc), replace(stage, dtype="int32", min=None, max=None))
    else:
        y = reference.requantize(np.int32(acc), stage)
    return y.astype(to.dtype).reshape(model.tensors[layer.output].shape)


def _spoil(y, fault, rng):
    flat, start = y.ravel().copy(), int(rng.integers(max(y.size // 2, 1)))
    run = slice(start, start + int(rng.integers(y.size // 8, y.size // 3 + 1)))
    info = np.iinfo(y.dtype)
    match fault:
        case "layout":
            flat = np.moveaxis(y, -1, 1).ravel() if y.ndim > 2 else flat
        case "signedness":
            flat = (flat.astype(int) + 128).astype(y.dtype) if y.itemsize == 1 else flat
        case "shifted":
            flat = np.roll(flat, rng.choice([-4, -1, 1, 2, 16]) if y.size > 64 else 1)
        case "overwritten":
            flat[run] = rng.choice([0, 85])
        case "overwritten/noise":
            flat[run] = rng.integers(info.min, info.max, flat[run].size)
        case "unknown/bits":
            flat[rng.choice(y.size, min(3, y.size), replace=False)] ^= 16
        case "unknown/channel":
            flat[y.shape[-1] // 2 :: y.shape[-1]] ^= 5
        case "unknown/run":
            flat[run] ^= 2
    return flat.reshape(y.shape)


IN_THE_LAYER = (
    *("missing_bias", "padding_side", "raw_zero_padding", "zero_point_sign", "per_tensor_scale"),
    *("wrapping_accumulator", "saturating_accumulator", "wrapping_output", "truncation"),
    "rounding",
)
IN_THE_INPUT = {
    "layout/input": lambda x: np.moveaxis(x, -1, 1).reshape(x.shape) if x.ndim > 2 else x,
    "channel_order": lambda x: x[..., ::-1] if x.shape[-1] == 3 else x,
    "signedness/input": lambda x: (x.astype(int) + 128).astype(x.dtype),
}
IN_THE_RESULT = ("layout", "signedness", "shifted", "overwritten", "overwritten/noise")
IN_THE_RESULT += ("unknown/bits", "unknown/channel", "unknown/run")
FAULTS = (*IN_THE_LAYER, *IN_THE_INPUT, *IN_THE_RESULT)


def cause_of(fault):
    return None if fault.startswith("unknown") else fault.partition("/")[0]


def plant(model, x, clean, like, fault, rng):
    """The number of a layer that the fault changes, and all the board's dumps. Or None."""
    values = dict(zip(model.inputs, x if isinstance(x, list) else [x], strict=True)) | clean
    for number in rng.permutation(len(model.layers)).tolist():
        layer = model.layers[number]
        right = clean.get(layer.output)
        if right is None or right.dtype == np.float32:
            continue
        if fault in IN_THE_RESULT:
            y = _spoil(right, fault, rng)
        elif layer.operator not in WEIGHTED or np.any(
            np.array(layer.options.get("dilation", 1)) > 1
        ):
            continue
        elif fault in IN_THE_INPUT:
            y = weighted_layer(model, layer, IN_THE_INPUT[fault](values[layer.inputs[0]]), like)
        else:
            y = weighted_layer(model, layer, values[layer.inputs[0]], like, fault)
        if not np.array_equal(y, right):
            earlier = {i: clean[i] for a in model.layers[:number] for i in a.outputs if i in clean}
            return number, dumps_of(model, x, like, earlier | {layer.output: y})
    return None
