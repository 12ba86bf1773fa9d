"""Running a model's layers in order, over either set of operations."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import checks
from ..core.checks import FLOAT32, Tensor
from ..core.layers import Like
from ..core.presets import as_preset
from ..core.values import QArray
from .graph import Layer, Model, TensorInfo, call, reshape


def _mixes_samples(model: Model, layer: Layer) -> bool:
    """Whether a layer's result for one index of the first axis depends on the others."""
    given, out = [model.tensors[index] for index in layer.inputs], model.tensors[layer.output]
    rank = len(given[0].shape)
    if not out.shape or all(tensor.data is not None for tensor in given):
        return True
    match layer.operator:
        case "mean":
            return layer.options["axis"] is None or 0 in np.ravel(layer.options["axis"]) % rank
        case "pad":
            return out.shape[0] != given[0].shape[0]
        case "softmax" | "fully_connected" if len(out.shape) == 1:
            return True
        case "add":
            rows = [t.shape[0] if len(t.shape) == len(out.shape) else 0 for t in given]
            pairs = zip(rows, given, strict=True)
            return any(n != out.shape[0] if t.data is None else n > 1 for n, t in pairs)
    return False


def _check_input(name: str, x: Any, tensor: TensorInfo) -> Tensor:
    if isinstance(x, QArray):
        if x.params != tensor.params:
            wanted = tensor.params or "float32 values"
            raise ValueError(f"{name} has {x.params}, but the model takes {wanted}; convert it")
        x = x.values
    if tensor.dtype == FLOAT32 and not checks.on_device(x):
        x = checks.as_reals(name, x)
    x = checks.as_tensor(name, x, (tensor.dtype,))
    batched = tensor.shape[:1] == (1,)
    if len(x.shape) != len(tensor.shape) or x.shape[batched:] != tensor.shape[batched:]:
        raise ValueError(
            f"{name} has shape {x.shape}; pass shape {tensor.shape}"
            + ", where any batch size may replace the first 1" * batched
        )
    return x


def check_inputs(model: Model, x: Any) -> list[Tensor]:
    """The model's inputs as plain arrays. Several inputs come as a list."""
    count = len(model.inputs)
    if count > 1 and not (isinstance(x, list | tuple) and len(x) == count):
        raise ValueError(f"the model has {count} inputs; pass x as a list of {count} arrays")
    named = [("x", x)] if count == 1 else [(f"x[{i}]", item) for i, item in enumerate(x)]
    tensors = [model.tensors[index] for index in model.inputs]
    arrays = [_check_input(*pair, t) for pair, t in zip(named, tensors, strict=True)]
    batch, *others = {
        a.shape[0] // t.shape[0] if t.shape else 1 for a, t in zip(arrays, tensors, strict=True)
    }
    if others:
        raise ValueError(f"x has shapes {[a.shape for a in arrays]}; give all one batch size")
    for number, layer in enumerate(model.layers if batch != 1 else ()):
        if _mixes_samples(model, layer):
            raise ValueError(
                f"x is a batch of {batch}, but layer {number}, {layer.opcode}, works across the "
                "first axis; run one input at a time"
            )
    return arrays


def constants(model: Model) -> dict[int, Any]:
    return {i: t.holding(t.data) for i, t in model.tensors.items() if t.data is not None}


class Backend(NamedTuple):
    functions: Mapping[str, Callable[..., Any]]  # by operator
    # The model's constants and the given inputs, where the functions want them.
    place: Callable[[Model, Sequence[Tensor]], tuple[Mapping[int, Any], Sequence[Tensor]]]
    fetch: Callable[[Tensor], Any]

    def run_layer(self, model: Model, layer: Layer, values: Mapping[int, Any], like: Like) -> Any:
        """One layer's result, from the `values` of its operands by tensor index."""
        operands, out = [values[index] for index in layer.inputs], model.tensors[layer.output]
        if layer.operator != "reshape":
            return call(self.functions, layer, operands, out.params, like)
        x = operands[0] if out.params is None else operands[0].values
        batch = x.size // int(np.prod(out.shape))
        return out.holding(reshape(x, (*[batch * n for n in out.shape[:1]], *out.shape[1:])))

    def compute(self, model: Model, x: Any, like: Like, kept: Collection[int]) -> dict[int, Any]:
        """The tensors `kept`, as plain arrays on the host. Others are dropped once used."""
        preset = as_preset(like)
        weights, inputs = self.place(model, check_inputs(model, x))
        values = dict(weights)
        for index, array in zip(model.inputs, inputs, strict=True):
            values[index] = model.tensors[index].holding(array)
        last_use = {index: layer for layer in model.layers for index in layer.inputs}
        for number, layer in enumerate(model.layers):
            try:
                values[layer.output] = self.run_layer(model, layer, values, preset)
            except (ValueError, OverflowError) as error:
                raise type(error)(f"layer {number}, {layer.opcode}: {error}") from None
            for index in set(layer.inputs):
                if last_use[index] is layer and index not in kept:
                    del values[index]
        return {i: self.fetch(getattr(values[i], "values", values[i])) for i in kept}

    def run(self, model: Model, x: Any, like: Like) -> Any:
        checks.check_instance("model", model, Model)
        results = self.compute(model, x, like, model.outputs)
        outputs = tuple(results[index] for index in model.outputs)
        return outputs if len(outputs) > 1 else outputs[0]

    def trace(self, model: Model, x: Any, like: Like) -> dict[int, Any]:
        checks.check_instance("model", model, Model)
        kept = (*model.inputs, *(layer.output for layer in model.layers))
        results = self.compute(model, x, like, kept)
        return {index: model.tensors[index].holding(array) for index, array in results.items()}
