"""An ONNX model on a batch: lowpcl beside ONNX Runtime, from numpy in to numpy out."""

import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.files import PathLike
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.tools.networks import on_opencl
from lowpcl.tools.networks.onnx.load import load_onnx

from .models import checker, random_batch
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
    """Inputs per second."""
    model = load_onnx(path)
    x, exact = random_batch(path, model, batch), model.likes[:1]
    check, name = checker(model, x), model.tensors[model.inputs[0]].name
    contenders = [Contender("lowpcl", partial(on_opencl.run, model, x), partial(check, exact))]
    if importlib.util.find_spec("onnxruntime"):
        for label, likes in ("onnxruntime", model.likes), ("onnxruntime exact", exact):
            run = _in_runtime(path, name, x, exact=likes == exact)
            contenders.append(Contender(label, run, partial(check, likes), peer=True))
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
