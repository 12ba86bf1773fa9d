"""What the readers of all file formats share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from .layers import check_shape
from .tensors import TensorInfo

InputShapes: TypeAlias = (
    Mapping[Any, Sequence[int]] | Sequence[Sequence[int]] | Sequence[int] | None
)


def resized_inputs(inputs: Mapping[int, TensorInfo], shapes: InputShapes) -> dict[int, TensorInfo]:
    """The inputs to which `input_shapes` gives another shape, by tensor index."""
    if shapes is None:
        return {}
    names = {tensor.name: index for index, tensor in inputs.items()}
    known = ", ".join(f"{name!r} (tensor {index})" for name, index in names.items())
    if not isinstance(shapes, Mapping):
        listed: Any = [shapes] if all(np.ndim(size) == 0 for size in shapes) else shapes
        if len(listed) != len(inputs):
            raise ValueError(f"input_shapes is {shapes!r}; give one shape each for {known}")
        shapes = dict(zip(inputs, listed, strict=True))
    resized = {}
    for key, sizes in shapes.items():
        index = key if key in inputs else names.get(key)
        if index is None:
            raise ValueError(f"input_shapes has the key {key!r}, but the inputs are {known}")
        shape, stored = check_shape(f"input {key!r} in input_shapes", sizes), inputs[index]
        if stored.shape and len(shape) != len(stored.shape):
            raise ValueError(f"input_shapes has {shape}; give {key!r} {len(stored.shape)} sizes")
        if shape != stored.shape:
            resized[index] = replace(stored, shape=shape)
    return resized
