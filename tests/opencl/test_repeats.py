"""A repeated matmul skips its checks, and must never give stale bytes."""

import itertools
import sys

import numpy as np
import pyopencl as cl
import pytest
from support import (
    assert_same,
    current_target,
    random_operand,
    random_stage,
    random_values,
    with_values,
)

import lowpcl
from lowpcl import FixedPoint, QArray, reference, to_device
from lowpcl.core import products
from lowpcl.core.checks import on_device
from lowpcl.core.values import with_params
from lowpcl.opencl.runtime.transfers import to_host


@pytest.fixture
def planned(monkeypatch):
    """Grows by one for each call of lowpcl.matmul that is not a repeat."""
    calls, check = [], products.check_matmul

    def counted(*args):
        if sys._getframe(1).f_code is lowpcl.matmul.__code__:  # the reference checks too
            calls.append(None)
        return check(*args)

    monkeypatch.setattr(products, "check_matmul", counted)
    return calls


def check(a, b, out, bias=None, **options):
    """Compares with the reference, given the operands as they are now."""
    host = [
        with_values(x, to_host(x.values)) if isinstance(x, QArray) else to_host(x) for x in (a, b)
    ]
    expected = reference.matmul(*host, bias=None if bias is None else to_host(bias), **options)
    assert lowpcl.matmul(a, b, bias=bias, out=out, **options) is out
    assert_same(to_host(out), expected)


def fresh(rng, x):
    """Other values in another buffer, under the very same parameters."""
    return with_params(to_device(random_values(rng, x.shape, x.dtype)), x.params)


def empty(*shape, dtype=np.int32):
    return to_device(np.zeros(shape, dtype))


@pytest.mark.parametrize("prepare", [False, True])
def test_a_repeat_reads_the_arrays_that_it_is_given(strategy, prepare, planned, rng):
    a = to_device(random_operand(rng, (2, 33, 70), "uint8", -2))
    b = to_device(random_operand(rng, (70, 50), "int8", -1))
    b = lowpcl.prepare(b) if prepare else b
    results = []
    for _ in range(6):
        a, b = fresh(rng, a), b if prepare else fresh(rng, b)
        bias, out = to_device(random_values(rng, 50, "int32")), empty(2, 33, 50)
        check(a, b, out, bias, strategy=strategy, overflow="wrap")
        a.values.set(random_values(rng, a.shape, a.dtype))
        check(a, b, out, bias, strategy=strategy, overflow="wrap")
        results.append((out, out.get()))
    assert len(planned) == 1
    for out, result in results:
        assert_same(out.get(), result)


def test_a_changed_setting_is_no_repeat(planned, rng):
    """Each new stage and QParams is likely to take the address of the one before."""
    a, b = (to_device(random_values(rng, (20, 20), "int8")) for _ in "ab")
    out = empty(20, 20, dtype=np.int8)
    stage = FixedPoint(2**30, 7)
    for number in range(1, 41):
        check(a, b, out, stage=random_stage(rng, "double", 20))
        check(QArray(a, 1, number), b, out, stage=stage)
        check(a, QArray(b, 1, number), out, stage=stage)
        check(a, lowpcl.prepare(random_values(rng, (20, 20), "int8")), out, stage=stage)
    assert len(planned) == 160


def test_parameters_belong_to_one_operand(rng):
    a, b = (to_device(random_values(rng, (9, 9), "int8")) for _ in "ab")
    q, out = QArray(a, 1, 5), empty(9, 9)
    for operands in [(q, b), (b, q), (a, b), (b, a)] * 2:
        check(*operands, out)


def test_host_operands_that_change_in_place(rng):
    a, out = to_device(random_values(rng, (9, 9), "int8")), empty(9, 9)
    b, bias = random_values(rng, (9, 9), "int8"), np.arange(9, dtype=np.int32)
    resident, listed, column = to_device(b), [0] * 9, empty(9)
    for _ in range(3):
        for given in (bias, bias, bias[::-1], bias.view(">i4") >> 8, listed, None):
            lowpcl.matmul(a, resident, bias=given, out=out)
            assert_same(out.get(), reference.matmul(a.get(), resident.get(), bias=given))
        check(a, b, out)
        check(a, b[0], column)
        b += 1
        bias += 7
        listed[3] += 1


def test_other_views_of_the_same_buffers(rng):
    a, b = (to_device(random_values(rng, (16, 16), "int8")) for _ in "ab")
    out = empty(16, 16)
    views = [np.s_[:8, :8], np.s_[8:, :8], np.s_[::2, :8], np.s_[:8, ::2], np.s_[7::-1, 8:]]
    for view in views * 2:
        check(a[view], b[:8, :8], out[:8, :8])
        check(a[:8, :8], b[view], out[:8, :8])
        check(a[:8, :8], b[:8, :8], out[view])
    for dtype in (np.int8, np.uint8) * 2:
        check(a.view(dtype), b, out)


def test_an_out_that_becomes_an_operand(rng):
    a, b, c = (to_device(random_values(rng, (160, 160), "int8")) for _ in "abc")
    stage = FixedPoint(2**30, 9)
    for arrays in [(a, b, c), (a, b, a), (a, b, b), (a, a, c), (a, b, c), (c, b, a)] * 2:
        check(*arrays, stage=stage)


def test_a_repeat_still_finds_overflow():
    a, b = (to_device(np.ones(shape, np.uint8)) for shape in ((1, 33026), (33026, 1)))
    bias, out = empty(1), empty(1, 1)
    for _ in range(2):
        check(a, b, out)
        check(a[:, :1], b[:1], out, bias)
    bias.set(np.int32([2**31 - 1]))
    with pytest.raises(OverflowError):
        lowpcl.matmul(a[:, :1], b[:1], bias=bias, out=out)
    for x in (a, b):
        x.set(np.full(x.shape, 255, np.uint8))
    with pytest.raises(OverflowError):
        lowpcl.matmul(a, b, out=out)


def test_an_empty_operand_with_and_without_a_buffer():
    """No buffer is a null pointer, and so is each vector that the kernel does not need."""
    none, out = to_device(np.zeros((4, 0), np.int8)), empty(4, 4)
    buffer = to_device(np.full(64, 9, np.int8)).base_data
    some = type(none)(none.queue, none.shape, none.dtype, strides=none.strides, data=buffer)
    weights = lowpcl.prepare(np.zeros((0, 4), np.int8))
    for a in (none, none, some):
        check(a, weights, out)


def test_a_repeat_on_numpy_arrays_gives_a_new_array(best_strategy, planned, rng):
    b = lowpcl.prepare(random_operand(rng, (70, 50), "int8", -1))
    bias, stage = np.arange(50, dtype=np.int32), random_stage(rng, "double", 50)
    inputs = [QArray(random_values(rng, (2, 33, 70), "uint8"), 0.5, 7) for _ in range(6)]
    results = [lowpcl.matmul(a, b, bias=bias, stage=stage, strategy=best_strategy) for a in inputs]
    assert len(planned) == 1
    for a, result in zip(inputs, results, strict=True):
        assert_same(result, reference.matmul(a, b, bias=bias, stage=stage))


def test_numpy_arrays_that_only_look_like_the_last_ones(rng):
    x, b = random_values(rng, (9, 9), "int8"), lowpcl.prepare(random_values(rng, (9, 9), "int8"))
    bias = np.arange(9, dtype=np.int32)
    for _ in range(3):
        for a in (x, x.T, x[::-1], x.view(np.uint8), x[0], QArray(x, 1, 3), QArray(x, 1, x[0], 0)):
            for given in (None, bias, bias[::-1], bias.tolist(), to_device(bias)):
                expected = reference.matmul(a, b, bias=bias if on_device(given) else given)
                assert_same(lowpcl.matmul(a, b, bias=given), expected)
                assert_same(lowpcl.matmul(a, b, bias=given), expected)
        x += 1
        bias += 7


def test_a_repeat_that_the_driver_refuses_is_a_device_error(monkeypatch):
    a, out, target = empty(4, 4, dtype=np.int8), empty(4, 4), current_target()
    b = lowpcl.prepare(a)
    for _ in range(2):
        check(a, b, out)
    monkeypatch.setattr(target, "enqueue", lambda *_: cl.Buffer(target.context, 0, size=0))
    with pytest.raises(lowpcl.DeviceError, match="failed"):
        lowpcl.matmul(a, b, out=out)


def test_no_argument_of_an_earlier_launch_reaches_a_later_one(rng):
    """A kernel object keeps its arguments, and these calls all share one kernel.

    Each has other operands, and lacks some vector that another has. The earlier operands are
    spoiled or freed, and one launch fails when only some of its arguments are set.
    """
    weights = [lowpcl.prepare(random_operand(rng, (9, 9), "int8", axis)) for axis in (None, 1)]
    biases = [None, np.arange(9, dtype=np.int32)]
    for round_, (b, bias) in enumerate([*itertools.product(weights, biases)] * 4):
        a = random_values(rng, (9, 9), "int8")
        resident = to_device(a)
        if round_ % 3 == 2:
            broken = resident.reshape(9, 9)
            broken.base_data = "no buffer"
            with pytest.raises((lowpcl.DeviceError, TypeError)):
                lowpcl.matmul(broken, b, bias=bias)
        result = lowpcl.matmul(resident, b, bias=bias)
        assert_same(result.get(), reference.matmul(a, b, bias=bias))
        resident.set(np.zeros_like(a))
        result.set(np.zeros((9, 9), np.int32))


def test_no_kernel_goes_on_naming_a_callers_buffer(monkeypatch, rng):
    """NVIDIA's driver unsets such an argument when any thread frees the buffer."""
    named, real_kernel = {}, cl.Kernel

    class Watched(real_kernel):
        def set_arg(self, at, value):
            named[id(self), at] = value
            real_kernel.set_arg(self, at, value)

        def __call__(self, queue, size, local, *args, **options):
            named.update({(id(self), at): value for at, value in enumerate(args)})
            return real_kernel.__call__(self, queue, size, local, *args, **options)

    monkeypatch.setattr(cl, "Kernel", Watched)
    monkeypatch.setattr(current_target(), "kernels", {})
    weights = lowpcl.prepare(random_values(rng, (9, 9), "int8"))
    for _ in range(4):
        a = to_device(random_values(rng, (9, 9), "int8"))
        results = lowpcl.matmul(a, weights), lowpcl.row_sums(a)
        callers = {id(x.base_data) for x in (a, *results)}
        assert named and not callers & set(map(id, named.values()))


def test_prepared_layer_weights_may_have_a_zero_point_for_each_channel():
    w = lowpcl.prepare(QArray(np.full((3, 5), 4, np.int8), 1, [1, 2, 3], axis=0))
    x = QArray(np.ones((1, 5), np.int8))
    y = lowpcl.fully_connected(x, w, to=lowpcl.QParams(1), like="onnxruntime")
    assert y.values.tolist() == [[15, 10, 5]]
    with pytest.raises(ValueError, match="of b vary along axis 0"):
        lowpcl.matmul(np.ones((1, 3), np.int8), w)
