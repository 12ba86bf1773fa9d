"""Helpers that several test modules share."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import lowpcl
from lowpcl.core.stages import ROUNDINGS


def data_path(name):
    """A file of the optional test data. Skips the test when there is none."""
    if not (folder := os.environ.get("LOWPCL_TEST_DATA")):
        pytest.skip("LOWPCL_TEST_DATA does not name a folder of golden vectors and models")
    return Path(folder, name)


def golden(name, *ops):
    """The cases of one golden file, each a dict of its parameters and arrays."""
    with np.load(data_path(f"golden/{name}.npz")) as file:
        cases = [
            case | {array: file[f"{case['id']}_{array}"] for array in case["arrays"]}
            for case in json.loads(str(file["cases"]))
            if not ops or case["op"] in ops
        ]
    assert cases
    return cases


def assert_same(actual, expected):
    """The same dtype, shape and values, and for QArrays the same parameters."""
    if isinstance(expected, lowpcl.QArray):
        assert actual.params == expected.params
        actual, expected = actual.values, expected.values
    assert isinstance(actual, np.ndarray)
    np.testing.assert_array_equal(actual, expected, strict=True)


def random_values(rng, shape, dtype):
    """Integers over the type's whole range, a fifth of them at its ends."""
    info = np.iinfo(dtype)
    values = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    ends = rng.choice(np.array([info.min, info.max], dtype), shape)
    return np.where(rng.random(shape) < 0.2, ends, values)


def random_operand(rng, shape, dtype, axis=None):
    """A QArray with a random zero point, or with one for each index along `axis`."""
    zero_point = random_values(rng, () if axis is None else shape[axis], dtype)
    return lowpcl.QArray(random_values(rng, shape, dtype), rng.uniform(0.01, 1), zero_point, axis)


def random_stage(rng, rounding, columns=None, dtype="int8", typical=2**15):
    """A stage that spreads accumulators of `typical` size over 8 bits; per column if asked."""
    shape = () if columns is None else columns
    real = 64 / typical * 2 ** rng.uniform(-2, 2, shape)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    common = {"dtype": dtype, "rounding": rounding}
    if rng.random() < 0.5:
        common |= {"min": low + int(rng.integers(20)), "max": high - int(rng.integers(20))}
    zero_point = (low + high) // 2 + int(rng.integers(-20, 20))
    kind = ROUNDINGS[rounding]
    if kind is lowpcl.FixedPoint:
        return kind(*lowpcl.quantize_multiplier(real), zero_point, **common)
    if kind is lowpcl.FloatScale:
        return kind(real, zero_point, **common)
    shift = np.clip(np.rint(3 - np.log2(real)), 0, 31).astype(int)
    return kind(rng.integers(4, 16, shape), shift, int(rng.integers(-99, 99)), **common)
