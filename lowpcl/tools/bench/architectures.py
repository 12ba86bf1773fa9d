"""Well-known networks with random weights, so that a benchmark needs no files."""

import math
from typing import Any

import numpy as np

from lowpcl.core.checks import INT8, INT32
from lowpcl.core.values import QArray, QParams
from lowpcl.tools.networks.graph import Model

_SIGNED, _POSITIVE = QParams(0.05, -3), QParams(0.025, -128)


class NetworkBuilder:
    """Adds layers whose results keep a spread of about 1, so that few of them saturate."""

    def __init__(self, *shape: int) -> None:
        self.model = Model.start((1, *shape), _SIGNED)
        self._rng = np.random.default_rng(0)

    @property
    def last(self) -> int:
        return self.model.outputs[0]

    def then(self, operator: str, *operands: Any, **options: Any) -> None:
        self.model = self.model.then(operator, *operands, **options)

    def _weighted(self, operator: str, shape: tuple[int, ...], relu: bool, **options: Any) -> None:
        axis = 3 if operator == "depthwise_conv2d" else 0
        channels = shape[axis]
        scales = self._rng.uniform(1, 2, channels) / 90 / math.sqrt(math.prod(shape) / channels)
        w = QArray(self._rng.integers(-127, 128, shape, INT8), scales, axis=axis)
        bias = self._rng.integers(-999, 999, channels, INT32)
        to, activation = (_POSITIVE, "relu") if relu else (_SIGNED, None)
        self.then(operator, w, bias, to=to, activation=activation, **options)

    def depth(self, tensor: int | None = None) -> int:
        return self.model.tensors[self.last if tensor is None else tensor].shape[-1]

    def conv(
        self, outputs: int, size: Any, stride: int = 1, relu: bool = True, source: int | None = None
    ) -> None:
        shape = (outputs, *np.broadcast_to(size, 2), self.depth(source))
        self._weighted("conv2d", shape, relu, stride=stride, padding="same", source=source)

    def depthwise(self, stride: int = 1) -> None:
        shape = (1, 3, 3, self.depth())
        self._weighted("depthwise_conv2d", shape, True, stride=stride, padding="same")

    def dense(self, outputs: int) -> None:
        self._weighted("fully_connected", (outputs, self.depth()), False)

    def add(self, other: int, relu: bool) -> None:
        to, activation = (_POSITIVE, "relu") if relu else (_SIGNED, None)
        self.then("add", other, to=to, activation=activation)

    def classify(self, classes: int) -> Model:
        self.then("mean", axis=(1, 2))
        self.dense(classes)
        return self.model.then("softmax")


def tiny_layers() -> Model:
    net = NetworkBuilder(16)
    for _ in range(30):
        net.dense(16)
    return net.model


def resnet8() -> Model:
    """MLPerf Tiny's image classifier."""
    net = NetworkBuilder(32, 32, 3)
    net.conv(16, 3)
    for channels, stride in (16, 1), (32, 2), (64, 2):
        other = net.last
        net.conv(channels, 3, stride)
        net.conv(channels, 3, relu=False)
        if stride > 1:
            shortcut, other = other, net.last
            net.conv(channels, 1, stride, relu=False, source=shortcut)
        net.add(other, relu=True)
    return net.classify(10)


def ds_cnn() -> Model:
    """MLPerf Tiny's keyword spotter."""
    net = NetworkBuilder(49, 10, 1)
    net.conv(64, (10, 4), 2)
    for _ in range(4):
        net.depthwise()
        net.conv(64, 1)
    return net.classify(12)


def mobilenet_v1() -> Model:
    """At a quarter of the width, as in MLPerf Tiny's visual wake words."""
    net = NetworkBuilder(96, 96, 3)
    net.conv(8, 3, 2)
    for channels in 16, 32, 32, 64, 64, *[128] * 6, 256, 256:
        net.depthwise(2 if 16 < channels != net.depth() else 1)
        net.conv(channels, 1)
    return net.classify(2)


def mobilenet_v2() -> Model:
    net = NetworkBuilder(224, 224, 3)
    net.conv(32, 3, 2)
    net.depthwise()
    net.conv(16, 1, relu=False)
    groups = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for channels, blocks, stride in groups:
        for block in range(blocks):
            start = net.last
            net.conv(6 * net.depth(), 1)
            net.depthwise(1 if block else stride)
            net.conv(channels, 1, relu=False)
            if block:
                net.add(start, relu=False)
    net.conv(1280, 1)
    return net.classify(1000)


def resnet50() -> Model:
    """As in torchvision, up to the logits."""
    net = NetworkBuilder(224, 224, 3)
    net.conv(64, 7, 2)
    net.then("pool2d", kind="max", size=3, stride=2, padding="same")
    for channels, blocks, stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for block in range(blocks):
            other = net.last
            net.conv(channels, 1)
            net.conv(channels, 3, 1 if block else stride)
            net.conv(4 * channels, 1, relu=False)
            if block == 0:
                shortcut, other = other, net.last
                net.conv(4 * channels, 1, stride, relu=False, source=shortcut)
            net.add(other, relu=True)
    net.classify(1000)
    return net.model
