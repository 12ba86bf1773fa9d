"""A whole model on a batch: lowpcl beside LiteRT, from numpy in to numpy out."""

import importlib.util
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.checks import LIMITS, Array
from ..core.files import PathLike
from ..models import on_opencl, on_reference
from ..models.graph import Model
from ..models.read import load_tflite
from ..models.write import to_bytes
from ..opencl.devices import default_queue
from ..opencl.targets import target_of
from .timing import ROUNDS, Contender, Measurement, race

_RESOLVERS = {
    "litert-reference": "BUILTIN_REF",
    "litert-optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "xnnpack": "BUILTIN",
}


def _litert(model: Model, x: Array, like: str) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    features = target_of(default_queue()).features
    interpreter = Interpreter(
        model_content=to_bytes(model),  # unlike some files, this lets RESHAPE take a batch
        experimental_op_resolver_type=getattr(OpResolverType, _RESOLVERS[like]),
        num_threads=os.cpu_count() if features.gpu else features.compute_units,
    )
    interpreter.resize_tensor_input(model.inputs[0], x.shape)
    interpreter.allocate_tensors()

    def run() -> Any:
        interpreter.set_tensor(model.inputs[0], x)
        interpreter.invoke()
        return interpreter.get_tensor(model.outputs[0])

    return run


def model_suite(path: PathLike, batch: int = 256, rounds: int = ROUNDS) -> list[Measurement]:
    """Inputs per second. Each contender must first give the reference's bytes for its preset."""
    model = load_tflite(path)
    first = model.tensors[model.inputs[0]]
    if len(model.inputs) != 1 or len(model.outputs) != 1 or first.shape[:1] != (1,):
        raise ValueError(f"{path} cannot be timed; pass a model with one batched input and output")
    shape = (checks.as_integer("batch", batch, 1), *first.shape[1:])
    low, high = LIMITS.get(first.dtype, (-1, 1))
    x = np.random.default_rng(0).uniform(low, high, shape).astype(first.dtype)

    def contender(name: str, like: str, run: Any, peer: bool = False) -> Contender:
        expected = on_reference.run(model, x, like=like)
        return Contender(name, run, partial(np.array_equal, expected), peer=peer)

    contenders = [contender("lowpcl", "tflite-micro", partial(on_opencl.run, model, x))]
    if importlib.util.find_spec("ai_edge_litert"):
        contenders += [contender(like, like, _litert(model, x, like), True) for like in _RESOLVERS]
    return race("model", f"{Path(path).stem} x {batch}", batch, "input", contenders, rounds)
