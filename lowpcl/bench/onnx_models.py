"""An ONNX model on a batch: lowpcl beside ONNX Runtime, from numpy in to numpy out."""

import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..core.checks import LIMITS, Array
from ..core.files import PathLike
from ..models import on_opencl, on_reference
from ..models.onnx.load import load_onnx
from ..opencl.runtime.devices import default_queue
from ..opencl.runtime.targets import target_of
from .timing import Contender, Measurement, race


def _in_runtime(path: PathLike, name: str, x: Array, exact: bool) -> Callable[[], Array]:
    """As it comes, the runtime saturates on a processor without VNNI. `exact` is slower there."""
    import onnxruntime

    features, options = target_of(default_queue()).features, onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count() if features.gpu else features.compute_units
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    if session.get_inputs()[0].shape[0] != 1:
        return lambda: session.run(None, {name: x})[0]
    return lambda: np.concatenate([session.run(None, {name: one})[0] for one in x[:, None]])


def race_onnx(path: PathLike, batch: int, rounds: int, suite: str = "model") -> list[Measurement]:
    """Inputs per second. Each contender must first give the reference's bytes for two inputs."""
    model = load_onnx(path)
    first = model.tensors[model.inputs[0]]
    if len(model.inputs) != 1 or len(model.outputs) != 1 or first.shape[:1] != (1,):
        raise ValueError(f"{path} cannot be timed; pass a model with one batched input and output")
    low, high = LIMITS.get(first.dtype, (-1, 1))
    x = np.random.default_rng(0).uniform(low, high, (batch, *first.shape[1:])).astype(first.dtype)
    exact, saturated = (on_reference.run(model, x[[0, -1]], like=like) for like in model.likes)

    def gives(allowed: Sequence[Array], y: Array) -> bool:
        return any(np.array_equal(y.reshape(batch, -1)[[0, -1]].flat, e.flat) for e in allowed)

    contenders = [Contender("lowpcl", partial(on_opencl.run, model, x), partial(gives, [exact]))]
    if importlib.util.find_spec("onnxruntime"):
        peers = {"onnxruntime": [exact, saturated], "onnxruntime exact": [exact]}
        for name, allowed in peers.items():
            run = _in_runtime(path, first.name, x, exact=len(allowed) == 1)
            contenders.append(Contender(name, run, partial(gives, allowed), peer=True))
    return race(suite, f"{Path(path).stem} x {batch}", batch, "input", contenders, rounds)


def onnx_suite(batches: Sequence[int] | None, rounds: int) -> Iterator[Measurement]:
    """A real ResNet-18, which is downloaded."""
    try:
        from . import resnet18
    except ModuleNotFoundError as error:
        raise ValueError(f"{error}; pip install onnx onnxruntime huggingface_hub") from None
    with tempfile.TemporaryDirectory() as folder:
        resnet18.quantize(path := Path(folder, "resnet18.onnx"))
        for batch in batches or [16]:
            yield from race_onnx(path, batch, rounds, "onnx")
