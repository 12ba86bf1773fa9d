"""Sizes beyond the device's limit are refused before memory is spent, and no cache grows."""

import gc
import sys
import weakref

import children
import numpy as np
import operations
import pytest
from support import current_target, random_values

import lowpcl
from lowpcl import Blocks, Model, QArray, to_device
from lowpcl.opencl.products import matmul as products
from lowpcl.opencl.runtime import targets
from lowpcl.opencl.runtime.transfers import to_host


def too_large():
    """Calls whose operands take no memory, but which need a buffer beyond the device's limit."""
    limit, to = current_target().features.max_allocation, operations.TO
    rng, side = np.random.default_rng(0), int(limit**0.5) + 16 & -16

    def huge(*shape, dtype="int8"):
        return np.broadcast_to(np.ones((), dtype), shape)

    def q(*shape):
        return QArray(huge(*shape), 0.5, 1)

    def stretched(x):
        return np.broadcast_to(x[:1], (limit + 1, *x.shape[1:]))

    # An operand is too large.
    for name, (args, keywords) in operations.calls(rng, 1, 3).items():
        at = int(name in ("run", "trace"))
        args = [operations.changed(x, stretched) if i == at else x for i, x in enumerate(args)]
        if name == "matmul_reshaped":
            args[0] = huge(limit, *operations.calls(rng, 1, 3)[name][0][0].shape)
        if name == "convert_fc_weights":
            args[0] = q(6, limit)
        yield name, args, {"k": 1} if name == "offset_contribution" else keywords
    yield "quantize", [huge(limit, dtype="float64")], {}
    yield "to_device", [huge(limit + 1)], {}
    yield "prepare", [huge(side, side)], {}
    yield "matmul", [huge(1, side), huge(side, side)], {}
    yield "fully_connected", [q(1, side), q(side, side)], {"to": to}
    yield "conv2d", [q(1, 2, 2, side), q(side, 2, 2, side)], {"to": to}
    # Only the result is.
    column, row, pixel = q(side, 1), q(1, side), q(1, 1, 1, 1)
    for first in (column, to_device(column)):
        yield "matmul", [first, row], {"bias": np.full(side, 2**31 - 1, np.int32)}
        yield "fully_connected", [first, column], {"to": to}
        yield "compare", [first, row, "eq"], {}
        for name in ("add", "multiply", "prelu"):
            yield name, [first, row], {"to": to}
    yield "gemv", [q(side, 1, 1, 1), q(side, 1)], {}
    shape = {"shape": (side, side, 2), "blocks": Blocks(2, 2, 2)}
    yield "matmul_reshaped", [huge(side // 2, 4), huge(side // 2, 4)], shape
    yield "pad", [pixel, [(0, 0), (side, 0), (side, 0), (0, 0)]], {}
    yield "deconvolution_upsample", [q(1, 2, 2, 1), side], {}
    yield "reshape_lhs", [huge(side, 1, 1), 1, 1, side], {}
    for name in ("conv2d", "depthwise_conv2d"):
        yield name, [pixel, pixel, np.int32([2**31 - 1])], {"to": to, "padding": side}
    yield "run", [Model.start((1, 1), row.params).then("add", row, to=to), column], {}


def cap_memory(spare):
    import resource

    with open("/proc/self/statm") as statm:
        used = int(statm.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, used + spare))


def refuse_all_under_a_cap():
    calls = list(too_large())
    ordinary = operations.calls(np.random.default_rng(0), 2, 3)["add"]
    operations.check("add", *ordinary)  # starts the compiler and the driver's threads
    cap_memory(min(2**29, current_target().features.max_allocation // 2))
    for name, args, keywords in calls:
        print(name, [getattr(x, "shape", x) for x in args], flush=True)
        with pytest.raises(lowpcl.DeviceError, match=r"needs [\d,]+ bytes, but .* allows [\d,]+"):
            getattr(lowpcl, name)(*args, **keywords)
    operations.check("add", *ordinary)


def run_out_of_memory():
    """Within the device's limit, but beyond what the process may have."""
    x = QArray(np.int8([1]))
    size = min(current_target().features.max_allocation, 2**31)
    resident = to_device(x)
    lowpcl.pad(x, [(1, 1)])
    cap_memory(min(2**28, size // 8))
    for first in (x, resident):
        for width in (size // 3, size - 2):
            with pytest.raises((MemoryError, lowpcl.DeviceError)):
                to_host(lowpcl.pad(first, [(0, width)]).values)
    assert lowpcl.pad(x, [(1, 1)]).values.tolist() == [0, 1, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
@pytest.mark.parametrize("function", [refuse_all_under_a_cap, run_out_of_memory])
def test_under_a_memory_cap(function):
    children.run(f"from opencl.test_memory import *; {function.__name__}()")


def test_what_is_kept_between_calls_is_bounded(monkeypatch, rng):
    monkeypatch.setattr(targets, "_SPARE_BYTES", 2**20)
    target, b = current_target(), to_device(random_values(rng, (4, 16), "int8"))
    for m in range(1, 700):
        a, bias = to_device(np.zeros((8 * m, 4), np.int8)), rng.integers(0, 99, 16, "int32")
        lowpcl.matmul(a, b, bias=bias, out=lowpcl.matmul(a, b))
    assert len(products._replays) <= 16 and len(target._constants) <= 512
    assert target._pool.managed_bytes - target._pool.active_bytes < 2**22


def test_nothing_keeps_a_callers_arrays_alive(rng):
    host = random_values(rng, (9, 9), "int8")
    a, weights = to_device(host), lowpcl.prepare(host)
    out = lowpcl.matmul(a, weights)
    for b in (weights, to_device(host), host) * 2:
        lowpcl.matmul(a, b, out=out)
    lowpcl.matmul(host, weights)
    references = [weakref.ref(x) for x in (host, a, weights, out)]
    del host, a, weights, out, b
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
