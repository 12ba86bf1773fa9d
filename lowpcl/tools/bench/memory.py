"""The kernels that only stream through memory, against a device copy or the reference."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyopencl as cl

from lowpcl.core.stages import FixedPoint, quantize_multiplier
from lowpcl.core.values import QArray
from lowpcl.opencl import quantization
from lowpcl.opencl.products import reductions, reshapes, stages
from lowpcl.opencl.products.blocked import default_blocks
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.launches import launches
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.opencl.runtime.transfers import to_device
from lowpcl.reference import products as reference_products
from lowpcl.reference import quantization as reference_quantization
from lowpcl.reference import reshapes as reference_reshapes

from .timing import Contender, Measurement, race
from .workloads import on_gpu, random_bytes

_WIDTH = 8192


def device_copy(traffic: int, by_device_clock: bool = False) -> Contender:
    """The driver's own copy, reading and writing `traffic` bytes in all."""
    data = random_bytes(np.random.default_rng(0), traffic // 2)
    source, target = to_device(data), to_device(np.zeros_like(data))
    copy = functools.partial(cl.enqueue_copy, dest=target.data, src=source.data)
    return Contender(
        "device copy",
        functools.partial(copy, source.queue),
        lambda _: np.array_equal(target.get(), data),
        source.queue.finish,
        peer=True,
        timer=functools.partial(target_of(source.queue).time, copy) if by_device_clock else None,
    )


def _kernel_time(run: Callable[[], Any]) -> float:
    with launches() as record:
        run()
    return sum(launch.time for launch in record)


def _operations(nbytes: int) -> Iterator[tuple[str, Any, Any, tuple[Any, ...], dict[str, Any]]]:
    """Each operation's name, its two modules, its operands and its other arguments."""
    rng = np.random.default_rng(0)
    x = random_bytes(rng, nbytes // _WIDTH, _WIDTH)
    acc = rng.integers(-(2**20), 2**20, (nbytes // _WIDTH // 4, _WIDTH), np.int32)
    stage = FixedPoint(*quantize_multiplier(rng.uniform(5e-5, 2e-4, _WIDTH)), zero_point=3)
    blocks = default_blocks("reshaped", target_of(default_queue()).features)
    common = {"k0": blocks.k0, "interleave": blocks.interleave}
    lhs, rhs = {"m0": blocks.m0, "v0": blocks.v0}, {"n0": blocks.n0, "h0": blocks.h0}
    q, other = QArray(x, 0.1, 3), QArray(x[::-1].copy(), 0.3, -5)
    yield "requantize", stages, reference_products, (acc,), {"stage": stage}
    yield "row_sums", reductions, reference_products, (x,), {}
    yield "column_sums", reductions, reference_products, (x,), {}
    yield "gemv", reductions, reference_products, (q, QArray(x[0], 1, -7)), {}
    yield "reshape_lhs", reshapes, reference_reshapes, (x,), common | lhs
    yield "reshape_rhs", reshapes, reference_reshapes, (x,), common | rhs | {"transpose": True}
    yield "compare", quantization, reference_quantization, (q, other), {"op": "lt"}


def memory_suite(rounds: int, megabytes: int = 64) -> Iterator[Measurement]:
    """On a GPU, kernels' time by the device's clock. On a CPU, whole calls on numpy arrays."""
    for name, ours, reference, operands, options in _operations(megabytes << 20):
        define = functools.partial(getattr(reference, name), *operands, **options)
        expected = define()
        right = functools.partial(np.array_equal, expected)
        traffic = expected.nbytes + sum(getattr(x, "values", x).nbytes for x in operands)
        if on_gpu():
            run = functools.partial(getattr(ours, name), *map(to_device, operands), **options)
            timer = functools.partial(_kernel_time, run)
            fetched = functools.partial(lambda right, result: right(result.get()), right)
            contenders = [
                Contender("lowpcl", run, fetched, timer=timer),
                device_copy(traffic, True),
            ]
        else:
            run = functools.partial(getattr(ours, name), *operands, **options)
            contenders = [
                Contender("lowpcl", run, right),
                Contender("reference", define, right, peer=True),
            ]
        yield from race("memory", f"{name} {megabytes} MB", traffic, "B", contenders, rounds)
