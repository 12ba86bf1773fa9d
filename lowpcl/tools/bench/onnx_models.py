"""An ONNX model on a batch: lowpcl beside ONNX Runtime, from numpy in to numpy out."""

import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.files import PathLike
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.tools.networks import on_opencl, on_reference
from lowpcl.tools.networks.onnx.load import load_onnx

from .models import checker, random_batch
from .timing import Contender, Measurement, race

_TOKENS = 128


def _session(path: PathLike, exact: bool) -> Any:
    """As it comes, the runtime saturates on a processor without VNNI. `exact` is slower there."""
    import onnxruntime

    features, options = target_of(default_queue()).features, onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count() if features.gpu else features.compute_units
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _in_runtime(path: PathLike, name: str, x: Array, exact: bool) -> Callable[[], Array]:
    session = _session(path, exact)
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
        for label, is_exact in ("onnxruntime", False), ("onnxruntime exact", True):
            run = _in_runtime(path, name, x, exact=is_exact)
            likes = exact if is_exact else model.likes
            contenders.append(Contender(label, run, partial(check, likes), peer=True))
    return race(suite, f"{Path(path).stem} x {batch}", batch, "input", contenders, rounds)


def race_minilm(path: PathLike, rounds: int) -> list[Measurement]:
    """Tokens per second, for one sentence. Its float layers are only close to the runtime's."""
    model, ids = load_onnx(path), np.random.default_rng(0).integers(1000, 20000, (1, _TOKENS))
    x = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    expected, session = on_reference.run(model, x), _session(path, exact=False)

    def is_near(y: Array) -> bool:
        """A last bit can change a byte of a later layer, so the ends agree only to about 1%."""
        return bool(np.linalg.norm(y - expected) < 0.03 * np.linalg.norm(expected))

    contenders = [
        Contender("lowpcl", partial(on_opencl.run, model, x), partial(np.array_equal, expected)),
        Contender("onnxruntime", lambda: session.run(None, x)[0], is_near, peer=True),
    ]
    return race("onnx", f"MiniLM x {_TOKENS} tokens", _TOKENS, "token", contenders, rounds)


def onnx_suite(batches: Sequence[int] | None, rounds: int) -> Iterator[Measurement]:
    """A real ResNet-18 and a dynamically quantized transformer, which are downloaded."""
    try:
        from huggingface_hub import hf_hub_download

        from . import resnet18
    except ModuleNotFoundError as error:
        raise ValueError(f"{error}; pip install onnx onnxruntime huggingface_hub") from None
    with tempfile.TemporaryDirectory() as folder:
        resnet18.quantize(path := Path(folder, "resnet18.onnx"))
        for batch in batches or [16]:
            yield from race_onnx(path, batch, rounds, "onnx")
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    yield from race_minilm(minilm, rounds)
