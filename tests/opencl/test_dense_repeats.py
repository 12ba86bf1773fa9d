"""A dense layer with a float32 result is replayed, and takes nothing over from the call before."""

import numpy as np
import pytest
from support import assert_same, random_values

import lowpcl
from lowpcl import QArray, reference
from lowpcl.opencl.runtime.transfers import to_host
from lowpcl.tools.networks import opencl_functions
from lowpcl.tools.networks.launchers import dense_repeats

OPTIONS = {"to": "float32", "like": "onnxruntime"}


@pytest.fixture(params=["host", "device"])
def check(request):
    move = lowpcl.to_device if request.param == "device" else lambda x: x

    def check(x, w, bias, **options):
        y = lowpcl.fully_connected(move(x), w, bias, **OPTIONS | options)
        assert isinstance(y, np.ndarray) == (request.param == "host")
        assert_same(to_host(y), reference.fully_connected(x, w, bias, **OPTIONS | options))

    return check


def random_rows(rng, shape, axis=0, zero_point=0):
    scales = rng.uniform(0.01, 0.1, () if axis is None else shape[axis])
    return QArray(random_values(rng, shape, "int8"), scales, zero_point, axis)


def test_new_rows_with_new_scales_are_not_planned(check, rng, monkeypatch):
    w, bias = lowpcl.prepare(random_rows(rng, (40, 33))), rng.standard_normal(40, "f")
    check(w, w, bias)  # the scales of the rows are those of the columns too
    check(w, w, bias)
    monkeypatch.setattr(opencl_functions, "launch", None)  # which all other calls need
    monkeypatch.setattr(dense_repeats, "plan_call", None)
    for _ in range(3):
        check(random_rows(rng, (40, 33)), w, bias)


def test_every_other_change_is_seen(check, rng):
    w, bias = lowpcl.prepare(random_rows(rng, (40, 33))), rng.standard_normal(40, "f")
    for shape, axis, zero_point in [
        ((5, 33), 0, 0),
        ((5, 33), 0, 7),
        ((5, 33), 0, np.arange(5)),
        ((5, 33), None, 0),
        ((5, 33), None, 0),  # with another scale
        ((2, 5, 33), 1, 0),
        ((0, 33), 0, 0),
    ]:
        x = random_rows(rng, shape, axis, zero_point)
        for like in ("onnxruntime", "torch-onednn", "onnxruntime-no-vnni"):
            for _ in range(3):
                check(x, w, bias, like=like)
        bias[0] += 1
        check(x, w, bias)
        check(x, w, None)


def test_a_repeat_still_finds_an_overflow(check):
    w = lowpcl.prepare(QArray(np.full((1, 2**17), -128, np.int8)))
    for _ in range(3):
        check(QArray(np.ones((1, 2**17), np.int8)), w, None)
    with pytest.raises(OverflowError):
        check(QArray(w.values), w, None)


def test_calls_in_flight_keep_their_own_scales(rng):
    w, rows = lowpcl.prepare(random_rows(rng, (40, 33))), random_rows(rng, (9, 33))
    values, scales = lowpcl.to_device(rows.values), rng.uniform(0.01, 0.1, (50, 9))
    ys = [lowpcl.fully_connected(QArray(values, s, axis=0), w, **OPTIONS) for s in scales]
    for y, s in zip(ys, scales, strict=True):
        assert_same(
            y.get(), reference.fully_connected(QArray(rows.values, s, axis=0), w, **OPTIONS)
        )
