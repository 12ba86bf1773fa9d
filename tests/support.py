"""Helpers that several test modules share."""

import json
import os
import re
from pathlib import Path

import lowpcl.kernels
import numpy as np
import pytest

import lowpcl
from lowpcl.core.stages import ROUNDINGS
from lowpcl.core.values import broadcastable
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.targets import target_of


def swept(*values):
    """Parameters that only `make sweeps` takes, as each costs builds of its own."""
    return [pytest.param(value, marks=pytest.mark.sweep) for value in values]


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


TYPE_PAIRS = [("uint8", "uint8"), ("uint8", "int8"), ("int8", "uint8"), ("int8", "int8")]


def current_target():
    """The queue that calls on numpy arrays use, with its device's features."""
    return target_of(default_queue())


def kernels_in(record):
    return [launch.kernel for launch in record]


def assert_ran(record, strategy):
    """The products in a record of launches are all of this strategy, and there is one."""
    prefix = "mm_reshaped_lhs" if strategy == "reshaped" else f"mm_{strategy}"
    products = [name for name in kernels_in(record) if name.startswith("mm_")]
    assert products and all(name.startswith(prefix) for name in products), kernels_in(record)


def assert_matches_reference(name, *args, **kwargs):
    """Calls one function of both facades. Returns the launches."""
    with lowpcl.launches() as record:
        actual = getattr(lowpcl, name)(*args, **kwargs)
    assert_same(actual, getattr(lowpcl.reference, name)(*args, **kwargs))
    return record


def with_values(q, values):
    """Other values, or the same ones elsewhere, with the parameters of q."""
    return lowpcl.QArray(values, q.params.scale, q.params.zero_point, q.params.axis)


def extreme_stage(rng, rounding, columns, dtype):
    """A stage from anywhere in its permitted range, ends and powers of two included."""
    shape, kind = () if columns is None else columns, ROUNDINGS[rounding]
    low, zero_point, high = sorted(random_values(rng, 3, dtype).tolist())
    common = {"dtype": dtype, "rounding": rounding}
    if rng.random() < 0.3:
        common |= {"min": low, "max": high}
    plain = rng.random(shape) < 0.4
    if kind is lowpcl.FloatScale:
        real = np.where(plain, 1, rng.uniform(1, 2, shape)) * 2.0 ** rng.integers(-33, 4, shape)
        real = np.where(rng.random(shape) < 0.1, rng.choice([0, 1e-42, 1e9, 3e38], shape), real)
        return kind(real, zero_point, **common)
    multiplier = np.where(plain, 2**30, random_values(rng, shape, "uint32") >> 1)
    if kind is lowpcl.IntegerScale:
        offset = int(random_values(rng, (), "int32")) >> int(rng.integers(32))
        multiplier = multiplier >> rng.integers(0, 31, shape)
        return kind(multiplier, rng.integers(0, 32, shape), offset, **common)
    shift = rng.integers(-30 if rounding == "single" else -31, 32, shape)
    return kind(multiplier, shift, zero_point, **common)


def hard_quotients(rng, shape, dtype, axis=None):
    """Reals and parameters for which x / scale is a tie, or a last bit to either side of one."""
    channels = () if axis is None else shape[axis]
    to = lowpcl.QParams(
        2 ** rng.uniform(-20, 20, channels), random_values(rng, channels, dtype), dtype, axis
    )
    scale, zero_point = broadcastable(to, len(shape))
    ties = np.float32((random_values(rng, shape, dtype) - zero_point + 0.5) * scale)
    return (ties.view(np.int32) + rng.integers(-1, 2, shape, "int32")).view(np.float32), to


def deferred(name, *args, **kwargs):
    """A call of one function, to be made on either facade."""
    return lambda ops: getattr(ops, name)(*args, **kwargs)


def declared_kernels():
    """The names of the kernels in each portable folder of kernels/, found by their guards."""
    found = {}
    for path in sorted(Path(lowpcl.kernels.__file__).parent.rglob("*.cl")):
        if path.parent.name in ("cpu", "nvidia", "x86"):
            continue
        code = re.sub("//.*", "", path.read_text())
        tested = {name.lower() for name in re.findall(r"(?:#ifdef |defined\()(\w+)", code)}
        named = set(re.findall(r"(?:KERNEL |#define NAME |^[A-Z_]+\()(\w+)", code, re.MULTILINE))
        found.setdefault(path.parent.name, set()).update(tested & named - {"name"})
    return found


def require_oclgrind():
    if not any("Oclgrind" in device.platform.name for device in lowpcl.devices()):
        pytest.skip("Oclgrind is not installed")
