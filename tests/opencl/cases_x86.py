"""Convolutions for the x86 kernels, between inaccessible pages. Run in a process of their own."""

import dataclasses
import itertools

import numpy as np
import pyopencl as cl
from opencl.fenced import between_dead_pages
from support import assert_same, current_target, random_operand, random_values, with_values

import lowpcl
from lowpcl import QArray, QParams
from lowpcl.tools.bench.architectures import NetworkBuilder

BYTES = ("int8", "uint8")
WINDOWS = (
    ((3, 3), {"padding": "same"}),
    ((1, 1), {}),
    ((3, 3), {"padding": "same", "stride": 2, "activation": "relu"}),
    ((5, 2), {"padding": "same", "stride": (2, 1), "dilation": (1, 2)}),
    ((1, 1), {"stride": (3, 2)}),
    ((2, 3), {"padding": ((0, 3), (4, 1)), "stride": 3, "activation": "relu6"}),
    ((6, 1), {"padding": ((9, 9), (0, 2)), "stride": (4, 1), "dilation": (2, 1)}),
)


def _layer(rng, name, shape, outputs, size, options, types=BYTES[:1] * 2, symmetric=True):
    x = random_operand(rng, shape, types[0])
    axis = 3 if name == "depthwise_conv2d" else 0
    w_shape = (1, *size, outputs) if axis else (outputs, *size, shape[3])
    middle = 128 if types[1] == "uint8" else 0
    zero_point = middle if symmetric else random_values(rng, outputs, types[1])
    scales = rng.uniform(0.5, 2, outputs) / 200 / np.sqrt(np.prod(w_shape) / outputs)
    w = QArray(random_values(rng, w_shape, types[1]), scales, zero_point, axis)
    to = QParams(x.params.scale, rng.integers(-20, 20))
    return name, x, w, rng.integers(-999, 999, outputs, "int32"), options | {"to": to}


def layers(rng):
    kinds = itertools.cycle(itertools.product(itertools.product(BYTES, BYTES), (True, False)))
    for depth, (size, options) in zip([*range(1, 50), 64, 72], itertools.cycle(WINDOWS)):
        shape, kind = (*rng.integers(1, [4, 8, 12]), depth), next(kinds)
        yield _layer(rng, "conv2d", shape, 1 + 11 * depth % 51, size, options, *kind)
        yield _layer(rng, "depthwise_conv2d", shape, depth, size, options, *kind)
    # Boxes of many images, of part of a long line, and of some of the channels.
    for shape, (size, options) in itertools.product(
        [(37, 3, 4, 8), (1, 2, 4321, 3), (1, 2, 2, 200), (3, 41, 23, 16)], WINDOWS[:4]
    ):
        yield _layer(rng, "conv2d", shape, shape[3], size, options)
        yield _layer(rng, "depthwise_conv2d", shape, shape[3], size, options)
    # Its last channels round in another way, and so are launched on slices of the tensors.
    optimized = {"padding": "same", "like": "litert-optimized"}
    yield _layer(rng, "depthwise_conv2d", (2, 4, 5, 21), 42, (3, 3), optimized)


def residual_network(*shape):
    net = NetworkBuilder(*shape)
    for channels in 21, 40, 7:
        net.conv(channels, 3, 2 if channels == 40 else 1)
        start = net.last
        net.depthwise()
        net.conv(channels, 1, relu=False)
        net.add(start, relu=False)
    return net.model


def run_between_dead_pages(isa):
    target, kept, rng = current_target(), [], np.random.default_rng(0)
    allowed = {isa, "avx512"} if isa == "vnni" else {isa}
    target.features = dataclasses.replace(target.features, x86=frozenset(allowed))

    def fenced(x):
        kept.append(between_dead_pages(x.nbytes, at_end).view(x.dtype).reshape(x.shape))
        kept[-1][...] = x
        return kept[-1]

    def buffer(x):
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        return cl.Buffer(target.context, flags, hostbuf=fenced(x))

    target.allocate = lambda name, nbytes: buffer(np.zeros(nbytes, np.uint8))
    target.constant = target.snapshot = buffer
    seen = set()
    for name, x, w, bias, options in layers(rng):
        expected = getattr(lowpcl.reference, name)(x, w, bias, **options)
        for at_end in (False, True):  # noqa: B007
            on_device = [with_values(q, lowpcl.to_device(q.values)) for q in (x, w)]
            with lowpcl.launches() as record:
                result = getattr(lowpcl, name)(*on_device, bias, **options)
            assert_same(result.values.get(), expected.values)
            assert record[-1].kernel == (name if x.shape[3] > 1 else "conv2d")
            seen |= set(record[-1].options)
    assert f"-DISA={isa.upper()}" in seen
    model = residual_network(7, 9, 5)
    for at_end, batch in itertools.product((False, True), (1, 3)):  # noqa: B007
        x = random_values(rng, (batch, 7, 9, 5), "int8")
        result = lowpcl.Runner(model, like="xnnpack")(lowpcl.to_device(x))
        assert_same(result.get(), lowpcl.reference.run(model, x, like="xnnpack"))
