"""The values that a caller gives to a model, checked against its tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, Shape, Tensor
from lowpcl.core.values import QArray, adopted

from .graph import Model
from .plans import batched, mixes_samples
from .tensors import TensorInfo

_batching: WeakKeyDictionary[Model, bool] = WeakKeyDictionary()


class Batch(NamedTuple):
    """Stored values by tensor index, and how many samples they hold."""

    values: dict[int, Tensor]
    size: int


def as_values(name: str, x: Any, tensor: TensorInfo) -> Tensor:
    if isinstance(x := adopted(x), QArray):
        if x.params != tensor.params:
            wanted = tensor.params or f"{tensor.dtype} values"
            raise ValueError(f"{name} has {x.params}, but the model takes {wanted}; convert it")
        x = x.values
    if tensor.dtype == FLOAT32 and not checks.on_device(x):
        x = checks.as_reals(name, x)
    return checks.as_tensor(name, x, (tensor.dtype,))


def _check_input(name: str, x: Any, tensor: TensorInfo) -> Tensor:
    x = as_values(name, x, tensor)
    if tensor.shape[:1] == (1,):
        fixed, hint = slice(1, None), ", where any batch size may replace the first 1"
    else:
        fixed, hint = slice(None), ""
    if len(x.shape) != len(tensor.shape) or x.shape[fixed] != tensor.shape[fixed]:
        raise ValueError(f"{name} has shape {x.shape}; pass shape {tensor.shape}{hint}")
    return x


def _initial_state(model: Model, samples: int) -> dict[int, Tensor]:
    values = {}
    for state in model.state:
        first = np.asarray(model.tensors[state.initial].data)
        shape = batched(model.tensors[state.tensor], samples).shape
        values[state.tensor] = np.resize(first, shape)
    return values


def _named_inputs(model: Model, x: Any) -> list[tuple[str, Any]]:
    """One for each of the model's inputs, with the name that an error would give it."""
    count, names = len(model.inputs), [model.tensors[index].name for index in model.inputs]
    if isinstance(x, Mapping):
        if set(x) != set(names):
            raise ValueError(f"x has the keys {list(x)}, but the model's inputs are {names}")
        return [(f"x[{name!r}]", x[name]) for name in names]
    if count == 1:
        return [("x", x)]
    if not (isinstance(x, list | tuple) and len(x) == count):
        raise ValueError(
            f"the model has {count} inputs; pass x as a list of {count} arrays, "
            f"or as a dict with the keys {names}"
        )
    return [(f"x[{i}]", item) for i, item in enumerate(x)]


def _filled(name: str, x: Any, pattern: Shape) -> Shape:
    """`pattern`, with the sizes of x where it is open."""
    shape = tuple(map(int, np.shape(x)))
    pairs = list(zip(pattern, shape, strict=False))
    if len(shape) != len(pattern) or any(size not in (0, n) for size, n in pairs[1:]):
        sizes = ", ".join(str(size or "any") for size in pattern)
        raise ValueError(f"{name} has shape {shape}; pass shape ({sizes})")
    return tuple(size or n or 1 for size, n in pairs)


def _takes_batches(model: Model) -> bool:
    if model not in _batching:
        layers = [layer for layer in model.layers if not layer.problem]
        _batching[model] = not any(mixes_samples(layer, model.tensors) for layer in layers)
    return _batching[model]


def fitted(model: Model, x: Any) -> Model:
    """The model, with the sizes that its file leaves open taken from x.

    x may also hold tensors by index. The result is for one sample, unless a layer mixes samples.
    """
    checks.check_instance("model", model, Model)
    if not (model.source and model.open_sizes):
        return model
    if isinstance(x, Mapping) and not any(isinstance(key, str) for key in x):
        if not set(model.inputs) <= x.keys():
            return model
        named = {index: (f"x[{index}]", x[index]) for index in model.inputs}
    else:
        named = dict(zip(model.inputs, _named_inputs(model, x), strict=True))
    shapes = {i: _filled(*named[i], pattern) for i, pattern in model.open_sizes.items()}
    samples = {i: (pattern[0] or 1, *shapes[i][1:]) for i, pattern in model.open_sizes.items()}
    is_batch = len({np.shape(item)[:1] for _, item in named.values()}) == 1
    if is_batch and _takes_batches(model) and _takes_batches(model.source.resized(samples)):
        return model.source.resized(samples)
    return model.source.resized(shapes)


def check_inputs(model: Model, x: Any, given: Mapping[int, Any] | None = None) -> Batch:
    """The model's inputs, its initial state, and any `given` tensors.

    Several inputs are a list, or a dict by name.
    """
    checks.check_instance("model", model, Model)
    named = _named_inputs(model, x)
    values, sizes = {}, set()
    for (name, item), index in zip(named, model.inputs, strict=True):
        tensor = model.tensors[index]
        values[index] = _check_input(name, item, tensor)
        sizes.add(int(values[index].shape[0]) // tensor.shape[0] if tensor.shape else 1)
    if len(sizes) > 1:
        shapes = [array.shape for array in values.values()]
        raise ValueError(f"x has shapes {shapes}; give all one batch size")
    size = sizes.pop()
    return Batch(values | _initial_state(model, size) | _check_given(model, given, size), size)


def _check_given(model: Model, given: Mapping[int, Any] | None, samples: int) -> dict[int, Tensor]:
    if given is None:
        return {}
    checks.check_instance("given", given, Mapping)
    values, unknown = {}, {index for layer in model.unsupported for index in layer.outputs}
    for index, item in given.items():
        if index not in model.tensors or model.tensors[index].data is not None:
            raise ValueError(
                f"given has the key {index!r}; use the index of a tensor that the model computes, "
                "as in the output column of its table"
            )
        tensor = batched(model.tensors[index], samples)
        values[index] = as_values(f"given[{index}]", item, tensor)
        if not tensor.shape and np.size(values[index]) > 1 and index in unknown:
            del values[index]  # the file gives it no shape, so no layer that runs can read it
        elif values[index].shape != tensor.shape:
            raise ValueError(
                f"given[{index}] has shape {values[index].shape}; pass shape {tensor.shape}"
            )
    return values
