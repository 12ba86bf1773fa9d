"""A whole model on a batch: lowpcl beside LiteRT, from numpy in to numpy out."""

import importlib.util
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.checks import LIMITS
from ..core.files import PathLike
from ..models import on_opencl, on_reference
from ..models.tflite.read import load_tflite
from .litert import RESOLVERS, litert
from .timing import ROUNDS, Contender, Measurement, race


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
        contenders += [contender(like, like, litert(model, x, like), True) for like in RESOLVERS]
    return race("model", f"{Path(path).stem} x {batch}", batch, "input", contenders, rounds)
