"""A whole model on a batch: lowpcl beside LiteRT, from numpy in to numpy out."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..core.checks import LIMITS, Array
from ..core.files import PathLike
from ..models import on_opencl, on_reference
from ..models.graph import Model
from ..models.tflite.read import load_tflite
from ..opencl.runtime.devices import default_queue
from ..opencl.runtime.launches import launches
from ..opencl.runtime.transfers import to_device, to_host
from . import architectures
from .litert import RESOLVERS, litert
from .timing import ROUNDS, Contender, Measurement, race

_NETWORKS = {
    architectures.resnet8: (1, 256),
    architectures.ds_cnn: (1, 256),
    architectures.mobilenet_v1: (1, 64),
    architectures.mobilenet_v2: (1, 16),
}
_OURS = {"xnnpack": "lowpcl", "tflite-micro": "lowpcl double"}  # by preset
_CHECKED_SAMPLES = 4


def _one_by_one(model: Model, x: Array) -> Callable[[], Array]:
    """A small network's tensors stay in the cache this way, which can beat a batch."""
    run = litert(model, x[:1], "xnnpack")
    return lambda: np.concatenate([run(sample) for sample in x[:, None]])


def _race_model(
    suite: str, name: str, model: Model, batch: int, peers: Sequence[str], rounds: int
) -> list[Measurement]:
    """Inputs per second. Each contender must first give the reference's bytes for its preset."""
    first = model.tensors[model.inputs[0]]
    low, high = LIMITS.get(first.dtype, (-1, 1))
    x = np.random.default_rng(0).uniform(low, high, (batch, *first.shape[1:])).astype(first.dtype)
    some = np.linspace(0, batch - 1, min(batch, _CHECKED_SAMPLES)).astype(int)
    expected = {like: on_reference.run(model, x[some], like=like) for like in {*peers, *_OURS}}

    def contender(name: str, like: str, run: Callable[[], Array], peer: bool) -> Contender:
        def check(y: Array) -> bool:
            return np.array_equal(y.reshape(batch, -1)[some].ravel(), expected[like].ravel())

        return Contender(name, run, check, peer=peer)

    contenders = [
        contender(label, like, partial(on_opencl.run, model, x, like=like), False)
        for like, label in _OURS.items()
    ]
    if importlib.util.find_spec("ai_edge_litert"):
        contenders += [contender(p, p, partial(litert(model, x, p), x), True) for p in peers]
        if batch > 1:
            contenders.append(contender("xnnpack singly", "xnnpack", _one_by_one(model, x), True))
    return race(suite, f"{name} x {batch}", batch, "input", contenders, rounds)


def model_suite(path: PathLike, batch: int = 256, rounds: int = ROUNDS) -> list[Measurement]:
    """A file, against all of LiteRT's back ends."""
    model = load_tflite(path)
    first = model.tensors[model.inputs[0]]
    if len(model.inputs) != 1 or len(model.outputs) != 1 or first.shape[:1] != (1,):
        raise ValueError(f"{path} cannot be timed; pass a model with one batched input and output")
    return _race_model("model", Path(path).stem, model, batch, list(RESOLVERS), rounds)


def network_suite(batches: Sequence[int] | None, rounds: int) -> Iterator[Measurement]:
    """Four well-known networks, against XNNPACK."""
    for build, usual in _NETWORKS.items():
        model = build()
        for batch in batches or usual:
            yield from _race_model("networks", build.__name__, model, batch, ["xnnpack"], rounds)


def launch_cost(rounds: int) -> Iterator[Measurement]:
    """A repeated call of a Runner whose layers take no time, divided by its launches."""
    model = architectures.tiny_layers()
    x = np.arange(16, dtype=np.int8).reshape(1, 16)
    runner, expected = on_opencl.Runner(model), on_reference.run(model, x)

    def check(y: Array) -> bool:
        return np.array_equal(to_host(y), expected)

    contenders = [
        Contender(name, partial(runner, values), check, default_queue().finish)
        for name, values in (("device arrays", to_device(x)), ("numpy", x))
    ]
    runner(x)
    with launches() as record:
        runner(x)
    for m in race("overhead", f"each of {len(record)} launches", 1, "launches", contenders, rounds):
        times = {name: getattr(m, name) for name in ("median", "fastest", "slowest")}
        yield replace(m, **{name: time and time / len(record) for name, time in times.items()})
