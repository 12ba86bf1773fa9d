"""An ONNX model on a batch: lowpcl beside ONNX Runtime, from numpy in to numpy out."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..core.checks import LIMITS
from ..core.files import PathLike
from ..models import on_opencl, on_reference
from ..models.onnx.load import load_onnx
from ..opencl.runtime.devices import default_queue
from ..opencl.runtime.targets import target_of
from .timing import Contender, Measurement, race

# As it comes, the runtime saturates on a processor without VNNI. It is timed both ways.
_SESSIONS = {"onnxruntime": "0", "onnxruntime exact": "1"}


def race_onnx(suite: str, path: PathLike, batch: int, rounds: int) -> list[Measurement]:
    """Inputs per second. Each contender must first give the reference's bytes for one input."""
    import onnxruntime

    model, features = load_onnx(path), target_of(default_queue()).features
    first = model.tensors[model.inputs[0]]
    if len(model.inputs) != 1 or len(model.outputs) != 1 or first.shape[:1] != (1,):
        raise ValueError(f"{path} cannot be timed; pass a model with one batched input and output")
    low, high = LIMITS.get(first.dtype, (-1, 1))
    x = np.random.default_rng(0).uniform(low, high, (batch, *first.shape[1:])).astype(first.dtype)
    expected = [on_reference.run(model, x[-1:], like=like) for like in model.likes]

    def gives(wanted: Sequence[np.ndarray], y: np.ndarray) -> bool:
        return any(np.array_equal(np.reshape(y, (batch, -1))[-1], e.ravel()) for e in wanted)

    ours = partial(on_opencl.run, model, x)
    contenders = [Contender("lowpcl", ours, partial(gives, expected[:1]))]
    for name, precise in _SESSIONS.items():
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = os.cpu_count() if features.gpu else features.compute_units
        options.add_session_config_entry("session.x64quantprecision", precise)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        run, check = partial(session.run, None, {first.name: x}), partial(gives, expected)
        contenders.append(Contender(name, run, check, peer=True))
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
            yield from race_onnx("onnx", path, batch, rounds)
