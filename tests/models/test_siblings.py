"""Networks in the manner of public ones that no test file stands for, beside the live runtimes."""

from dataclasses import replace

import numpy as np
import pytest
from oracles import TFLITE_LIKES, assert_live, from_bytes, live_stream
from support import assert_same, random_values

import lowpcl
from lowpcl import Model, QArray, reference
from lowpcl.tools.networks.tflite.write import to_bytes


class Network:
    """Layers take and give tensor indices. Like a converter, it calibrates what rescales."""

    def __init__(self, rng, shape, dtype):
        self.rng, self.dtype = rng, dtype
        self.x = random_values(rng, shape, dtype)
        self.model = Model.start(shape, self.spanning(-1, 1))

    def spanning(self, *reals):
        return lowpcl.quantize(np.float32(reals), dtype=self.dtype, symmetric=self.is_wide).params

    @property
    def is_wide(self):
        return self.dtype == "int16"

    def moved(self, operator, x, *operands, **options):
        self.model = self.model.then(operator, *operands, source=x, **options)
        return self.model.outputs if len(self.model.outputs) > 1 else self.model.outputs[0]

    def scaled(self, operator, x, *operands, **options):
        trial = self.model.then(operator, *operands, source=x, to=self.spanning(-40, 40), **options)
        reals = reference.run(trial.then("dequantize"), self.x)
        to = self.spanning(reals.min() - 0.1, reals.max() + 0.1)
        return self.moved(operator, x, *operands, to=to, **options)

    def weighted(self, operator, x, *shape, **options):
        shape = (*shape, self.model.tensors[x].shape[-1])
        real = self.rng.normal(0, 2 / np.sqrt(np.prod(shape[1:])), shape)
        w = lowpcl.quantize(real, symmetric=True, axis=0 if len(shape) == 4 else None)
        bias = self.rng.integers(-2000, 2000, shape[0], "int64" if self.is_wide else "int32")
        return self.scaled(operator, x, w, bias, **options)

    def joined(self, *parts, axis=-1):
        to = max((self.model.tensors[i].params for i in parts), key=lambda p: p.scale)
        alike = (self.moved("quantize", i, to=to) for i in parts)
        return self.moved("concatenation", *alike, axis=axis)

    def constant(self, reals):
        return lowpcl.quantize(np.float32(reals), dtype=self.dtype, symmetric=self.is_wide)


def yolo(net):
    """YOLOv8 with a mask head, as onnx2tf lays it out."""

    def conv(x, channels, size=3, stride=1):
        options = {"stride": stride, "padding": size // 2}
        y = net.weighted("conv2d", x, channels, size, size, **options)
        return net.scaled("multiply", y, net.moved("logistic", y))

    def part(x, axis, begin, end):
        rank = len(net.model.tensors[x].shape)
        others = 2**rank - 1 - 2**axis
        ends = {"begin": (begin,) * rank, "end": (end,) * rank}
        return net.moved("strided_slice", x, **ends, begin_mask=others, end_mask=others)

    def split_and_shortcut(x):
        both = conv(x, 20, 1)
        first, second = part(both, 3, 0, 10), part(both, 3, 10, 20)
        third = net.scaled("add", second, conv(second, 10))
        return conv(net.joined(first, second, third), 12, 1)

    fine = split_and_shortcut(conv(0, 8, stride=2))
    pooled = [conv(fine, 12, stride=2)]
    for _ in range(2):
        pooled.append(net.moved("pool2d", pooled[-1], kind="max", size=5, stride=1, padding="same"))
    coarse = conv(net.joined(*pooled), 12, 1)
    fine = conv(net.joined(net.moved("resize_nearest", coarse, size=8), fine), 12, 1)
    masks = net.weighted("transpose_conv2d", fine, 4, 2, 2, stride=2)
    heads = [net.weighted("conv2d", x, 4 * 16 + 3, 1, 1) for x in (fine, coarse)]
    planes = [net.moved("transpose", x, order=(0, 3, 1, 2)) for x in heads]
    anchors = net.joined(*(net.moved("reshape", x, shape=(1, 67, -1)) for x in planes))
    bins = net.moved("reshape", part(anchors, 1, 0, 64), shape=(1, 4, 16, 80))
    shares = net.moved("softmax", net.moved("transpose", bins, order=(0, 1, 3, 2)))
    steps = lowpcl.quantize(np.arange(16.0).reshape(1, 1, 1, 16), symmetric=True, axis=0)
    sides = net.moved("reshape", net.scaled("conv2d", shares, steps), shape=(1, 4, 80))
    grid = net.constant(net.rng.integers(8, size=(1, 2, 80)) + 0.5)
    low = net.scaled("subtract", part(sides, 1, 0, 2), grid)
    boxes = net.joined(low, net.scaled("add", part(sides, 1, 2, 4), grid), axis=1)
    boxes = net.scaled("multiply", boxes, net.constant([[[0.125] * 64 + [0.25] * 16]]))
    found = net.joined(boxes, net.moved("logistic", part(anchors, 1, 64, 67)), axis=1)
    return replace(net.model, outputs=(found, masks))


def test_a_detector_like_yolov8(rng):
    net = Network(rng, (1, 16, 16, 3), "int8")
    model = yolo(net)
    assert all(len(np.unique(y)) > 50 for y in reference.run(model, net.x))
    assert_live(model, net.x)
    assert "in numpy" not in repr(model)


def denoiser(net):
    """Convolutions down and up, around one step of a GRU whose state is a variable."""
    down = net.weighted("conv2d", 0, 6, 1, 3, stride=(1, 2), padding="same", activation="relu")
    features = net.moved("reshape", down, shape=(1, -1))
    net.model = net.model.then("read_variable", QArray(np.zeros((1, 12), "int16"), 2**-14.5))
    (state,) = net.model.outputs
    new, old = (
        net.moved("split", net.weighted("fully_connected", x, 36), count=3)
        for x in (features, state)
    )
    update, reset = (net.moved("logistic", net.scaled("add", new[i], old[i])) for i in (0, 1))
    proposal = net.moved("tanh", net.scaled("add", new[2], net.scaled("multiply", reset, old[2])))
    change = net.scaled("multiply", update, net.scaled("subtract", proposal, state))
    hidden = net.moved("add", state, change, to=net.model.tensors[state].params)
    net.model = net.model.then("assign_variable", state)
    image = net.moved("reshape", net.weighted("fully_connected", hidden, 48), shape=(1, 1, 8, 6))
    both = net.joined(image, net.scaled("leaky_relu", down, alpha=0.2))
    up = net.weighted("transpose_conv2d", both, 1, 1, 3, stride=(1, 2), padding="same")
    net.scaled("multiply", 0, net.moved("logistic", up))
    return net.model


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("like", TFLITE_LIKES[:2])
def test_a_streaming_denoiser_in_16x8(ops, rng, like):
    data = to_bytes(denoiser(Network(rng, (1, 1, 16, 1), "int16")))
    frames = random_values(rng, (20, 1, 1, 16, 1), "int16")
    runner, expected = ops.Runner(from_bytes(data), like=like), live_stream(data, like, frames)
    assert_same(np.stack([runner(x) for x in frames]), np.stack(expected))
    assert len(np.unique(expected)) > 200


def test_attention_and_layer_normalization(rng):
    net = Network(rng, (1, 6, 16), "int8")
    mean = net.scaled("mean", 0, axis=-1, keepdims=True)
    variance = net.scaled("mean", net.scaled("squared_difference", 0, mean), axis=2, keepdims=True)
    gain = net.scaled("rsqrt", net.scaled("add", variance, net.constant(1e-3)))
    normal = net.scaled("multiply", net.scaled("subtract", 0, mean), gain)
    three = net.weighted("fully_connected", normal, 48, keepdims=True)
    heads = net.moved("reshape", three, shape=(1, 6, 3, 2, 8))
    q, k, v = net.moved("unpack", net.moved("transpose", heads, order=(0, 2, 3, 1, 4)), axis=1)
    shares = net.moved("softmax", net.scaled("batch_matmul", q, k, transpose_b=True), beta=0.35)
    mixed = net.moved("reshape", net.scaled("batch_matmul", shares, v), shape=(6, 16))
    net.scaled("fully_connected", mixed, net.moved("reshape", normal, shape=(6, 16)))
    assert len(np.unique(reference.run(net.model, net.x))) > 20
    assert_live(net.model, net.x)
