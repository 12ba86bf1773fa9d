"""Models on the numpy reference."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowpcl.core.checks import Array, Tensor, on_host
from lowpcl.presets import Like
from lowpcl.tools.networks.operators.base import several

from .graph import OWN, Model
from .layers import naming
from .plans import Plan, Planned
from .progress import progress
from .runners import Backend, BaseRunner, Program

# In the largest tensor of a part of a batch. Steps hold several copies of it as int64.
_PART_ELEMENTS = 2**20


def compute_layer(plan: Plan, planned: Planned, values: Mapping[int, Array]) -> dict[int, Array]:
    """The results of one layer, from the `values` of those operands that are not constants."""
    number, layer, step, _ = planned
    stored: list[Any] = [values.get(index, plan.tensors[index].data) for index in layer.inputs]
    with naming(number, layer):
        results = several(step.compute(*map(layer.to_step, layer.inputs, stored)))
    return {i: layer.to_file(i, y) for i, y in zip(layer.outputs, results, strict=True)}


def still_needed(steps: Sequence[Planned], wanted: Collection[int]) -> list[frozenset[int]]:
    """After each step, the tensors that a later one reads or that are wanted."""
    needed = [frozenset(wanted)]
    for planned in steps[:0:-1]:
        needed.append(needed[-1] | set(planned.layer.inputs))
    return list(reversed(needed))


def compile_plan(plan: Plan, queue: None) -> Program:
    """A large batch goes through all layers in parts, so that memory does not grow with it."""
    largest = max(plan.sample[i].size for i, tensor in plan.tensors.items() if tensor.data is None)
    parts, needed = plan.parts(_PART_ELEMENTS // largest), still_needed(plan.steps, plan.wanted)
    plans = {size: replace(plan, batch=size) for size in set(map(len, parts))} | {plan.batch: plan}

    def program(given: list[Tensor]) -> list[Tensor]:
        arrays = dict(zip(plan.given, (on_host("x", x) for x in given), strict=True))
        results = [np.empty(plan.tensors[i].shape, plan.tensors[i].dtype) for i in plan.wanted]
        with progress(len(parts) * len(plan.steps), "running") as advance:
            for part in parts:
                smaller = plans[len(part)]
                values = {index: x[plan.rows(index, part)] for index, x in arrays.items()}
                for planned, kept in zip(smaller.steps, needed, strict=False):
                    values = compute_layer(smaller, planned, values) | values
                    values = {index: x for index, x in values.items() if index in kept}
                    advance()
                for index, result in zip(plan.wanted, results, strict=True):
                    result[plan.rows(index, part)] = values[index]
        return results

    return program


BACKEND = Backend(lambda model, batch, queue: None, compile_plan, np.asarray, "in numpy")


class Runner(BaseRunner):
    """As `lowpcl.Runner`, in numpy. It ignores `queue`."""

    _backend = BACKEND


def run(model: Model, x: Any, *, like: Like = OWN) -> Any:
    """The model's output for x, as the runtime `like` computes it.

    Any batch size may replace a leading 1 of the input's shape. A model with several inputs takes
    a list, and one with several outputs returns a tuple. With no `like`, here and in `trace` and
    `Runner`, a model from an .onnx file runs as "onnxruntime".

    >>> from lowpcl import QParams
    >>> run(Model.start((1, 2), QParams(1.0)).then("mean", axis=1), np.int8([[1, 3], [5, 9]]))
    array([2, 7], dtype=int8)
    """
    return BACKEND.run(model, x, like)


def trace(
    model: Model, x: Any, *, like: Like = OWN, given: Mapping[int, Any] | None = None
) -> dict[int, Any]:
    """As run, but the input and each layer's result by tensor index, as QArrays where they can be.

    Tensors in `given` are used as they are. What depends on an unsupported layer is left out.
    """
    return BACKEND.trace(model, x, like, given)
