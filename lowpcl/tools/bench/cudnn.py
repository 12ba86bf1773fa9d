"""Convolutions and ResNet-50 on an NVIDIA GPU, beside cuDNN as PyTorch and JAX call it."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from lowpcl.core.checks import INT8, Array
from lowpcl.core.values import QArray, QParams, with_params
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.opencl.runtime.transfers import to_device
from lowpcl.reference import conv2d
from lowpcl.tools.networks import on_opencl, on_reference
from lowpcl.tools.networks.graph import Model

from .architectures import resnet50
from .timing import Contender, Measurement, race

# Layers of ResNet-50: side, channels in, channels out, window and stride.
_CONVOLUTIONS = (
    (56, 64, 64, 3, 1),
    (28, 128, 128, 3, 1),
    (14, 256, 256, 3, 1),
    (7, 512, 512, 3, 1),
    (56, 64, 256, 1, 1),
    (14, 1024, 256, 1, 1),
    (56, 128, 128, 3, 2),
    (224, 3, 64, 7, 2),
)
_ENDS = [0, -1]  # the samples that are checked
_UNDER_ONE_JIT = 10  # one call of JAX takes the host longer than a convolution takes the GPU


def _has(peer: str) -> bool:
    return bool(find_spec(peer)) and target_of(default_queue()).features.nvidia >= (8, 0)


def _ours(model: Model, x: Array) -> Iterator[Contender]:
    """A Runner on device arrays, with float32 rounding and with the default fixed point."""
    on_device = to_device(x)
    for name, like in ("lowpcl", "xnnpack"), ("lowpcl double", "tflite-micro"):
        expected = on_reference.run(model, x[_ENDS], like=like)

        def check(y: Any, expected: Array = expected) -> bool:
            return np.array_equal(y.get()[_ENDS], expected)

        run = partial(on_opencl.Runner(model, like=like), on_device)
        yield Contender(name, run, check, default_queue().finish)


def _torch_fp16(x: QArray, w: QArray, stride: int, is_near: Callable[[Array], bool]) -> Contender:
    """The bare convolution: a bias or a ReLU would cost it another kernel."""
    import torch

    def half(q: QArray) -> Any:  # NCHW to torch, with channels last in memory
        scale = np.reshape(q.params.scale, (-1, 1, 1, 1))
        real = (q.values.astype(np.float32) - q.params.zero_point) * scale
        return torch.from_numpy(real).cuda().half().permute(0, 3, 1, 2)

    torch.backends.cudnn.benchmark = True
    run = partial(torch.conv2d, half(x), half(w), None, stride, w.shape[1] // 2)
    return Contender(
        "cuDNN fp16",
        run,
        lambda y: is_near(y[_ENDS].permute(0, 2, 3, 1).float().cpu().numpy()),
        torch.cuda.synchronize,
        peer=True,
    )


def _jax_int8(
    x: QArray, w: QArray, stride: int, to: QParams, is_near: Callable[[Array], bool]
) -> Contender:
    """cuDNN fuses no zero points and only one scale, so it gets centred values, and the mean."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax  # type: ignore[import-not-found, unused-ignore]

    scale = float(x.params.scale * w.params.scale.mean() / to.scale)
    padding = [(w.shape[1] // 2,) * 2] * 2

    def layer(image: Any, filters: Any) -> Any:
        options = {"dimension_numbers": ("NHWC", "OHWI", "NHWC"), "preferred_element_type": "int32"}
        sums = jax.lax.conv_general_dilated(image, filters, (stride, stride), padding, **options)
        return (sums.astype("float32") * scale).clip(-128, 127).astype("int8")

    layers = jax.jit(lambda image, copies: [layer(image, filters) for filters in copies])
    copies = [jax.device_put(w.values) for _ in range(_UNDER_ONE_JIT)]
    run = partial(layers, jax.device_put(x.values - np.int8(x.params.zero_point)), copies)

    def timer(calls: int = 8) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            results = run()
        jax.block_until_ready(results)
        return (time.perf_counter() - start) / calls / _UNDER_ONE_JIT

    def check(results: Any) -> bool:
        return is_near(np.asarray(results[0])[_ENDS] * to.scale)

    return Contender("cuDNN int8", run, check, peer=True, timer=timer)


def _race_convolution(case: Sequence[int], batch: int, rounds: int) -> list[Measurement]:
    """Scales per channel, a bias, a ReLU and an input zero point. Peers may be a step off."""
    side, depth, outputs, size, stride = case
    rng, terms, to = np.random.default_rng(0), size * size * depth, QParams(0.1, -20)
    x = QArray(rng.integers(-128, 125, (batch, side, side, depth), INT8), 0.02, -3)
    scales = rng.uniform(1, 1.004, outputs) / 60 / math.sqrt(terms)
    w = QArray(rng.integers(-127, 128, (outputs, size, size, depth), INT8), scales, axis=0)
    layer: dict[str, Any] = {"to": to, "stride": stride, "padding": "same", "activation": "relu"}
    bias = rng.integers(-999, 999, outputs, np.int32)
    model = Model.start((1, *x.shape[1:]), x.params).then("conv2d", w, bias, **layer)
    ends, centred = with_params(x.values[_ENDS], x.params), QParams(to.scale, 0)
    bare = conv2d(ends, w, to=centred, stride=stride, padding=size // 2).values

    def is_near(real: Array) -> bool:
        return bool(np.abs((real / to.scale).clip(-128, 127) - bare).max() < 2)

    contenders = list(_ours(model, x.values))
    if _has("torch"):
        contenders.append(_torch_fp16(x, w, stride, is_near))
    if _has("jax"):
        contenders.append(_jax_int8(x, w, stride, to, is_near))
    name = f"{batch} x {side} x {side} x {depth} to {outputs}, {size} x {size} / {stride}"
    return race("convolutions", name, 2 * batch * bare[0].size * terms, "OP", contenders, rounds)


def convolution_suite(batches: Sequence[int] | None, rounds: int) -> Iterator[Measurement]:
    for batch in batches or [128]:
        for case in _CONVOLUTIONS:
            yield from _race_convolution(case, batch, rounds)


def _torch_resnet50(batch: int) -> Contender:
    """In fp16, with batch normalisation folded, channels last, and one CUDA graph."""
    import torch
    import torchvision  # type: ignore[import-not-found, import-untyped, unused-ignore]
    from torch.fx.experimental.optimization import fuse

    torch.backends.cudnn.benchmark = True
    layout = {"device": "cuda", "dtype": torch.half, "memory_format": torch.channels_last}
    network = fuse(torchvision.models.resnet50().eval()).to(**layout)
    x, graph = torch.randn(batch, 3, 224, 224).to(**layout), torch.cuda.CUDAGraph()
    with torch.no_grad():
        expected = network(x)
        with torch.cuda.graph(graph):
            y = network(x)

    def check(_: None, kept: Any = (network, x)) -> bool:  # the graph reads their memory
        return bool((y - expected).abs().max() <= 0.01 * expected.abs().max())

    return Contender("PyTorch fp16", graph.replay, check, torch.cuda.synchronize, peer=True)


def resnet50_suite(batches: Sequence[int] | None, rounds: int) -> Iterator[Measurement]:
    model = resnet50()
    for batch in batches or [128]:
        x = np.random.default_rng(0).integers(-128, 128, (batch, 224, 224, 3), INT8)
        contenders = list(_ours(model, x))
        if _has("torchvision"):
            contenders.append(_torch_resnet50(batch))
        yield from race("resnet50", f"resnet50 x {batch}", batch, "input", contenders, rounds)
