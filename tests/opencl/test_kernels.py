"""Stages, reductions, reshapes and element-wise kernels, against the reference."""

import itertools

import numpy as np
import pytest
from support import (
    TYPE_PAIRS,
    assert_matches_reference,
    assert_same,
    current_target,
    extreme_stage,
    hard_quotients,
    kernels_in,
    random_operand,
    random_stage,
    random_values,
    swept,
    with_values,
)

import lowpcl
from lowpcl import QArray, QParams, reference, to_device
from lowpcl.core.blocks import VECTOR_SIZES
from lowpcl.core.products import COMPARISONS
from lowpcl.core.stages import ROUNDINGS

check = assert_matches_reference
WIDTHS = (*range(1, 35), 100, 1031)
BATCHES = ((), (3,), (2, 1, 3))
VIEWS = (np.s_[1:, :, 3:], np.s_[::-1, ::2, :-1], np.s_[:, 1:, ::-2], np.s_[1])


def accumulators(rng, shape):
    """Every magnitude, and numbers that end in a run of zeros, which make ties."""
    values = random_values(rng, shape, "int32") >> rng.integers(0, 32, shape, "int32")
    zeros = rng.integers(0, 12, shape, "int32") * (rng.random(shape) < 0.5)
    return np.where(rng.random(shape) < 0.1, random_values(rng, shape, "int32"), values << zeros)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("wide", [False, *swept(True)], ids=["narrow", "int32"])
def test_requantize(rounding, wide, rng):
    if rounding == "float64" and not current_target().features.fp64:
        pytest.skip("the device has no fp64")
    index = list(ROUNDINGS).index(rounding)
    dtype = "int32" if wide else ("int8", "uint8", "int16")[index % 3]
    for width in WIDTHS:
        acc = accumulators(rng, (*BATCHES[width % 3], rng.integers(1, 40), width))
        bias = accumulators(rng, width)
        for columns in (None, width):
            check("requantize", acc, extreme_stage(rng, rounding, columns, dtype), bias=bias)
            check("requantize", acc, extreme_stage(rng, rounding, columns, dtype))
            check("requantize", acc >> 12, random_stage(rng, rounding, columns, dtype))


@pytest.mark.parametrize("size", [3, 16, *swept(1, 2, 4, 8)])
def test_requantize_at_each_vector_size(size, rng):
    for width in WIDTHS:
        acc, stage = accumulators(rng, (5, width)), extreme_stage(rng, "double", width, "int8")
        (launch,) = check("requantize", acc, stage, vector_size=size)
        assert f"-DVECTOR_SIZE={size}" in launch.options


def test_requantize_takes_any_rank_and_view(rng):
    stage = random_stage(rng, "double")
    for shape in ((), (1,), (0,), (3, 0), (0, 3), (2, 1, 3, 1, 2, 2, 5)):
        check("requantize", rng.integers(-(2**15), 2**15, shape, "int32"), stage)
    acc = rng.integers(-(2**15), 2**15, (3, 4, 5, 22), "int32")
    for view in (*VIEWS, np.s_[::2, ::2, ::2, 1:]):
        expected = reference.requantize(acc[view], stage)
        assert_same(lowpcl.requantize(acc[view], stage), expected)
        assert_same(lowpcl.requantize(to_device(acc)[view], stage).get(), expected)


def random_offsets(rng, batch, m, n):
    return {
        "k": int(rng.choice([0, 77, 2**31 - 1])),
        "a_zero_point": rng.integers(-128, 256, [(), m][rng.integers(2)]) * rng.integers(2),
        "b_zero_point": rng.integers(-128, 256, [(), n][rng.integers(2)]) * rng.integers(2),
        "row_sums": accumulators(rng, (*batch[rng.integers(4) :], m)),
        "column_sums": accumulators(rng, (*batch[rng.integers(4) :], n)),
        "bias": accumulators(rng, n) if rng.integers(2) else None,
    }


@pytest.mark.parametrize(
    ("rounding", "dtype", "suffix"),
    [
        (None, None, ""),
        ("floor", "uint8", "_quantize_down"),
        ("double", "int8", "_quantize_down_fixedpoint"),
        ("float32", "int8", "_quantize_down_float"),
    ],
)
def test_offset_contribution(rounding, dtype, suffix, rng):
    for n, batch in itertools.product(WIDTHS, BATCHES):
        m, columns = int(rng.integers(1, 12)), [None, n][rng.integers(2)]
        stage = rounding and extreme_stage(rng, rounding, columns, dtype)
        mm, offsets = accumulators(rng, (*batch, m, n)), random_offsets(rng, batch, m, n)
        record = check("offset_contribution", mm, stage=stage, **offsets)
        assert set(kernels_in(record)) == {f"offset_contribution{suffix}"}


def test_offset_contribution_in_place(rng):
    for n in WIDTHS:
        mm, offsets = accumulators(rng, (2, 9, n + 2)), random_offsets(rng, (2,), 9, n)
        expected, whole = mm.copy(), to_device(mm)
        expected[..., 1:-1] = reference.offset_contribution(mm[..., 1:-1], **offsets)
        for view in (whole[..., 1:-1], mm[..., 1:-1]):
            with lowpcl.launches() as record:
                assert lowpcl.offset_contribution(view, out=view, **offsets) is view
            assert kernels_in(record) == ["offset_contribution"]
        assert_same(whole.get(), expected)
        assert_same(mm, expected)


def test_offset_contribution_into_an_overlapping_view(rng):
    mm, offsets = accumulators(rng, (300, 40)), random_offsets(rng, (), 299, 40)
    expected, whole = reference.offset_contribution(mm[:-1], **offsets), to_device(mm)
    lowpcl.offset_contribution(whole[:-1], out=whole[1:], **offsets)
    assert_same(whole.get()[1:], expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_reductions(dtype, rng):
    shapes = [(rng.integers(1, 70), width) for width in WIDTHS]
    for index, shape in enumerate([*shapes, (5000, 19), (3, 70001), (0, 4), (4, 0), (513, 512)]):
        x = random_values(rng, (*BATCHES[index % 3], *shape), dtype)
        scalar = (1, -3, int(random_values(rng, (), "int32")), 0)[index % 4]
        check("column_sums", x, scalar=scalar)
        for dot, name in ((False, "matrix_a_reduction"), (True, "matrix_a_reduction_dot8")):
            record = check("row_sums", x, scalar=scalar, dot=dot)
            assert kernels_in(record) == ([name] if shape[0] else [])


@pytest.mark.parametrize("types", [*swept(*TYPE_PAIRS[:2]), *TYPE_PAIRS[2:]], ids="-".join)
def test_gemv(types, rng):
    for index, width in enumerate([*WIDTHS, 0, 512, 4096, 70001]):
        batch, height = BATCHES[index % 3], int(rng.integers(1, 40))
        x = random_operand(rng, (*batch, height, width), types[0], [None, -2][index % 2])
        w = random_operand(rng, (*batch[rng.integers(3) :], width), types[1])
        assert set(kernels_in(check("gemv", x, w))) == {"gemv"}
    check("gemv", random_operand(rng, (3, 5), types[0]), random_operand(rng, (2, 5), types[1]))
    check("gemv", random_operand(rng, (0, 5), types[0]), random_operand(rng, 5, types[1]))


@pytest.mark.parametrize(
    ("side", "transpose", "lines", "k0", "dtypes"),
    [
        ("lhs", False, 5, 8, ("uint8", "int8")),
        ("lhs", False, 3, 3, ("float32",)),
        ("lhs", True, 7, 16, ("uint8", "int8")),
        ("lhs", True, 4, 2, ("float32",)),
        ("rhs", False, 16, 1, ("uint8", "int8")),
        ("rhs", False, 2, 4, ("float32",)),
        ("rhs", True, 3, 16, ("uint8", "int8")),
        ("rhs", True, 8, 3, ("float32",)),
    ],
)
def test_reshapes(side, transpose, lines, k0, dtypes, rng):
    for index, shape in enumerate([*rng.integers(1, 40, (60, 2)), (0, 3), (3, 0), (300, 260)]):
        dtype = np.dtype(dtypes[index % len(dtypes)])
        # Random bits include NaNs and denormals, which must move unchanged.
        x = random_values(rng, (*BATCHES[index % 3], *shape), f"u{dtype.itemsize}").view(dtype)
        args = x, lines, k0, int(rng.integers(1, 6))
        options = {"interleave": bool(rng.integers(2)), "transpose": transpose}
        with lowpcl.launches() as record:
            actual = getattr(lowpcl, f"reshape_{side}")(*args, **options)
        expected = getattr(reference, f"reshape_{side}")(*args, **options)
        assert_same(actual, expected)
        assert actual.tobytes() == expected.tobytes()
        name = f"reshape_{side}_{'t' if transpose else 'nt'}"
        assert kernels_in(record) == ([name] if x.size else [])


@pytest.mark.parametrize(("op", "size"), [*zip(COMPARISONS, VECTOR_SIZES, strict=True)])
def test_compare(op, size, rng):
    types = [*TYPE_PAIRS, ("int16", "int8"), ("uint8", "int16")][COMPARISONS.index(op)]
    for width in WIDTHS:
        for shapes in [((3, width),) * 2, ((2, 1, width), (3, 1)), ((), (width,)), ((0, 1), width)]:
            a, b = (rng.integers(0, 12, s, t) for s, t in zip(shapes, types, strict=True))
            # 3 * 0.1 and 0.3 are equal in float32 for some multiples and not for others.
            check("compare", QArray(a, 0.1, 2), QArray(b, 0.3, 1), op, vector_size=size)
        a = random_operand(rng, (4, width), types[0], axis=width % 2)
        b = random_operand(rng, (4, width), types[1])
        assert kernels_in(check("compare", a, b, op, vector_size=size)) == [f"compare_{op}"]


@pytest.mark.parametrize(
    ("dtype", "ties"), [("int8", "even"), ("uint8", "away"), ("int16", "even"), ("int16", "away")]
)
def test_quantize_and_dequantize(dtype, ties, rng):
    for width in WIDTHS:
        x, to = hard_quotients(rng, (7, width), dtype, (None, 0, -1)[width % 3])
        check("quantize", x, to, ties=ties)
        check("dequantize", reference.quantize(x, to))
        x = rng.normal(size=(2, 3, width)) * 10.0 ** rng.integers(-9, 9)
        check("quantize", x, dtype=dtype, axis=(None, 1, -1)[width % 3], ties=ties)
    for x in (3.5, [], np.zeros((2, 0, 3)), np.ones((2,) * 8)[..., ::-1]):
        check("quantize", x, QParams(0.5, 1, dtype), ties=ties)
        check("dequantize", reference.quantize(x, QParams(0.5, 1, dtype)))


def test_denormal_and_infinite_results():
    ends = np.int8([-128, -1, 0, 1, 127])
    for scale in (1e-45, 1e-39, 3e38):
        check("dequantize", QArray(ends, scale))
        check("quantize", np.float32([-3e38, -2e-39, -0.0, 1e-45, 1, 3e38]), QParams(scale))


def test_device_views_give_device_results(rng):
    x = random_operand(rng, (3, 6, 37), "int8")
    reals = reference.dequantize(x)
    calls = [
        lambda ops, q, real: ops.row_sums(q, dot=True),
        lambda ops, q, real: ops.column_sums(q),
        lambda ops, q, real: ops.gemv(q, q.values[..., 1, :]),
        lambda ops, q, real: ops.reshape_lhs(q, 5, 8),
        lambda ops, q, real: ops.reshape_rhs(real, 2, 4),
        lambda ops, q, real: ops.compare(q, np.int8(5), "ge", vector_size=4),
        lambda ops, q, real: ops.dequantize(q),
        lambda ops, q, real: ops.quantize(real).values,
    ]
    for call, view in itertools.product(calls, VIEWS):
        result = call(lowpcl, with_values(x, to_device(x.values)[view]), to_device(reals)[view])
        assert result.queue == current_target().queue
        assert_same(result.get(), call(reference, with_values(x, x.values[view]), reals[view]))


def test_to_device_copies(rng):
    q = random_operand(rng, (4, 6), "uint8", axis=1)
    moved, before = to_device(q), q.values.copy()
    q.values[...] = 0
    assert moved.params == q.params
    assert_same(moved.values.get(), before)
    assert to_device(moved.values) is moved.values
    for x in (before.T, before[::-1, ::2], before[:0], np.array(3, "int16")):
        assert_same(to_device(x).get(), x)
    assert_same(to_device(np.array([1, 2], ">i4")).get(), np.int32([1, 2]))
