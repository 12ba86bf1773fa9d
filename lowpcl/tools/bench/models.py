"""A whole model on a batch: lowpcl beside LiteRT, from numpy in to numpy out."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from lowpcl.core.checks import LIMITS, Array
from lowpcl.core.files import PathLike
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.launches import launches
from lowpcl.opencl.runtime.transfers import to_device, to_host
from lowpcl.tools.networks import on_opencl, on_reference
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.tflite.read import load_tflite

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
_CHECKED_SAMPLES = 3


def _one_by_one(run: Callable[[Array], Array], x: Array) -> Array:
    """A small network's tensors stay in the cache this way, which can beat a batch."""
    return np.concatenate([run(sample) for sample in x[:, None]])


def random_batch(name: PathLike, model: Model, batch: int) -> Array:
    first = model.tensors[model.inputs[0]]
    if len(model.inputs) != 1 or len(model.outputs) != 1 or first.shape[:1] != (1,):
        raise ValueError(f"{name} cannot be timed; pass a model with one batched input and output")
    low, high = LIMITS.get(first.dtype, (-1, 1))
    values = np.random.default_rng(0).uniform(low, high, (batch, *first.shape[1:]))
    return values.astype(first.dtype)


def checker(model: Model, x: Array) -> Callable[[Sequence[str], Array], bool]:
    """Tells whether a few samples of a result have the reference's bytes, under any of `likes`."""
    some = np.linspace(0, len(x) - 1, min(len(x), _CHECKED_SAMPLES)).astype(int)
    expected = cache(lambda like: on_reference.run(model, x[some], like=like).ravel())

    def check(likes: Sequence[str], y: Array) -> bool:
        return any(np.array_equal(y.reshape(len(x), -1)[some].flat, expected(p)) for p in likes)

    return check


def _race_model(
    suite: str, name: str, model: Model, x: Array, peers: Sequence[str], rounds: int
) -> list[Measurement]:
    """Inputs per second."""
    entrants = [
        (label, like, partial(on_opencl.run, model, x, like=like)) for like, label in _OURS.items()
    ]
    if importlib.util.find_spec("ai_edge_litert"):
        entrants += [(like, like, partial(litert(model, x, like), x)) for like in peers]
        if len(x) > 1:
            entrants.append(
                (
                    "xnnpack singly",
                    "xnnpack",
                    partial(_one_by_one, litert(model, x[:1], "xnnpack"), x),
                )
            )
    check = checker(model, x)
    contenders = [
        Contender(label, run, partial(check, [like]), peer=label not in _OURS.values())
        for label, like, run in entrants
    ]
    return race(suite, f"{name} x {len(x)}", len(x), "input", contenders, rounds)


def model_suite(path: PathLike, batch: int = 256, rounds: int = ROUNDS) -> list[Measurement]:
    """A file, against all of LiteRT's back ends."""
    model = load_tflite(path)
    x = random_batch(path, model, batch)
    return _race_model("model", Path(path).stem, model, x, list(RESOLVERS), rounds)


def network_suite(batches: Sequence[int] | None, rounds: int) -> Iterator[Measurement]:
    """Four well-known networks, against XNNPACK."""
    for build, usual in _NETWORKS.items():
        model = build()
        for batch in batches or usual:
            x = random_batch(build.__name__, model, batch)
            yield from _race_model("networks", build.__name__, model, x, ["xnnpack"], rounds)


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
