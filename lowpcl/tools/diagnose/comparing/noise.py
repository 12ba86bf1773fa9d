"""Each layer's noise against the float model: its own, and all that has built up."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, LIMITS, Array
from lowpcl.core.values import plain
from lowpcl.presets import Preset
from lowpcl.tools.diagnose.causes.evidence import check_same_order
from lowpcl.tools.diagnose.reading.dumps import read_npz
from lowpcl.tools.diagnose.real_values import as_real, as_stored
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.networks.formats import load_model
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch, fitted
from lowpcl.tools.networks.on_reference import trace
from lowpcl.tools.networks.progress import with_progress
from lowpcl.tools.networks.tensors import TensorInfo

from .accuracy import decibels

# What ONNX Runtime's quantizer appends to the float model's names.
_SUFFIX = re.compile(r"(_quantized|_(De)?[Qq]uantizeLinear_(Output|Input))+$")


class Noise(NamedTuple):
    """A layer's result against the float model's."""

    layer: int
    tensor: int
    snr: float  # in dB
    clipped: float  # the share of the float values that lie beyond the quantized range


def _outline(model: Model) -> dict[int, tuple[object, ...]]:
    """By result, what the layers do, apart from converting types."""
    layers = (a for a in model.layers if a.operator not in ("quantize", "dequantize"))
    return {a.output: (a.opcode, model.tensors[a.output].shape) for a in layers}


def _traced(original: Model, model: Model, known: Batch) -> dict[Any, Array]:
    """The float model's tensors for the same input: by name, or by the quantized model's index.

    Converters may rename tensors. Where both models have the same layers, their order decides.
    """
    if len(original.inputs) != len(model.inputs):
        raise ValueError("floats is a model with other inputs; pass the one that was quantized")
    inputs = []
    for ours, theirs in zip(model.inputs, original.inputs, strict=True):
        tensor, wanted = model.tensors[ours], original.tensors[theirs]
        is_real = wanted.dtype == FLOAT32
        x = as_real(tensor, known.values[ours]) if is_real else known.values[ours]
        inputs.append(x.astype(wanted.dtype))
    x = inputs if len(inputs) > 1 else inputs[0]
    try:
        original = fitted(original, x)
        values = trace(original, x)
    except (TypeError, ValueError) as error:
        raise ValueError(f"floats is a model that does not take this input: {error}") from None
    if any(original.tensors[index].params for index in values):
        raise ValueError("floats is a quantized model; pass the float one that it was made from")
    outline, float_outline = _outline(model), _outline(original)
    by_name = {original.tensors[index].name: plain(y) for index, y in values.items()}
    if list(outline.values()) != list(float_outline.values()):
        return by_name
    pairs = zip(outline, float_outline, strict=True)
    return {ours: values[theirs] for ours, theirs in pairs if theirs in values}


def _activated(tensor: TensorInfo, real: Array) -> Array:
    """In QOperator form, a ReLU or ReLU6 is left to the range of the tensor before it."""
    low, high = LIMITS[tensor.dtype]
    if tensor.zero_point != low:
        return real
    return real.clip(0, 6 if np.isclose((high - low) * tensor.scale, 6) else None)


def float_results(model: Model, known: Batch, floats: Any) -> dict[int, Array]:
    """What the float model has in the place of each known result, by tensor index."""
    if isinstance(floats, str | os.PathLike):
        path = Path(floats).expanduser()
        floats = read_npz(path) if path.suffix.lower() == ".npz" else load_model(path, strict=False)
    if isinstance(floats, Model):
        floats = _traced(floats, model, known)
    checks.check_instance("floats", floats, Mapping)
    reals = {}
    for index in (i for layer in model.layers for i in layer.outputs if i in known.values):
        tensor, shape = model.tensors[index], known.values[index].shape
        keys = [key for key in (index, tensor.name, _SUFFIX.sub("", tensor.name)) if key in floats]
        if keys and (tensor.params or tensor.dtype == FLOAT32):
            name, real = f"floats[{keys[0]!r}]", np.asarray(floats[keys[0]])
            if real.dtype != FLOAT32:
                real = checks.as_reals(name, real, np.dtype(np.float64))
            check_same_order(name, real.shape, shape)
            if tensor.params and tensor.name == f"{keys[0]}_quantized":
                real = _activated(tensor, real)
            reals[index] = real.reshape(shape)
    if not reals:
        names = [model.tensors[layer.output].name for layer in model.layers[:2]]
        raise ValueError(
            f"floats has keys such as {list(floats)[:2]}, but none is a layer's result; "
            f"use tensor indices, or the model's names, such as {names}"
        )
    return reals


def _noise(model: Model, number: int, stored: Array, real: Array) -> Noise:
    index = model.layers[number].output
    tensor, clipped = model.tensors[index], 0.0
    if tensor.params:
        steps, (low, high) = real / tensor.scale + tensor.zero_point, LIMITS[tensor.dtype]
        clipped = float(np.mean((steps < low - 0.5) | (steps > high + 0.5)))
    is_number = np.isfinite(real)  # an attention mask may hold infinities
    exact = real[is_number].astype(np.float64)
    errors = as_real(tensor, stored)[is_number] - exact
    return Noise(number, index, decibels(float(exact @ exact), float(errors @ errors)), clipped)


def noise_by_layer(
    model: Model, values: Mapping[int, Array], reals: Mapping[int, Array], left_out: Collection[int]
) -> tuple[Noise, ...]:
    """For each layer that ran, and whose result the float model has too."""
    results = {n: layer.output for n, layer in enumerate(model.layers) if n not in left_out}
    return tuple(_noise(model, n, values[i], reals[i]) for n, i in results.items() if i in reals)


def own_results(
    model: Model,
    known: Batch,
    preset: Preset,
    reals: Mapping[int, Array],
    left_out: Collection[int],
) -> dict[int, Array]:
    """What each layer gives for the float model's inputs, quantized.

    Where the float model lacks an input, the layers since the last one that it has make that.
    """
    inputs, results = Batch(dict(known.values), known.size), dict[int, Array]()
    for number in with_progress(range(len(model.layers)), "measuring", "layers"):
        if number not in left_out:
            results |= (own := Subject.of(model, number, inputs, preset).results())
            for index, y in own.items():
                is_known = index in reals
                inputs.values[index] = (
                    as_stored(model.tensors[index], reals[index]) if is_known else y
                )
    return results
