"""matmul on every strategy, against the reference."""

import pickle

import numpy as np
import pytest
from support import (
    TYPE_PAIRS,
    assert_matches_reference,
    assert_ran,
    assert_same,
    current_target,
    kernels_in,
    random_operand,
    random_stage,
    random_values,
    swept,
    with_values,
)

import lowpcl
from lowpcl import Blocks, QArray, reference, to_device
from lowpcl.core.products import BLOCKED_STRATEGIES, TUNED_STRATEGIES
from lowpcl.core.stages import ROUNDINGS
from lowpcl.opencl.products.dispatch import strategy_names

# (M, N, K) on both sides of the tuned kernels' tiles and blocks.
LARGE = [(600, 70, 1104), (37, 600, 2200), (270, 530, 529), (256, 256, 256), (129, 257, 2192)]
OUTPUTS = ("int8", "uint8", "int8", "int16", "int32")


def random_product(rng, m, n, k, types=("uint8", "int8"), batches=((), ())):
    """Operands and a bias, with no zero point, one, or one for each line."""
    operands = []
    shapes = (*batches[0], m, k), (*batches[1], k, n)
    for shape, dtype, axis in zip(shapes, types, (-2, -1), strict=True):
        kind = rng.integers(3)
        q = random_operand(rng, shape, dtype, axis if kind == 2 else None)
        operands.append(q if kind else QArray(q.values))
    return *operands, rng.integers(-(2**17), 2**17, n, "int32") if rng.integers(3) else None


def check(strategy, a, b, **options):
    assert_ran(assert_matches_reference("matmul", a, b, strategy=strategy, **options), strategy)


def check_shapes(strategy, types, rng):
    small = [(m, *rng.integers(1, (140, 200))) for m in range(1, 34)]
    whole_k = [(m, rng.integers(1, 300), 16 * rng.integers(1, 20)) for m in range(1, 34, 2)]
    medium = [rng.integers(1, (300, 300, 600)) for _ in range(4)]
    for m, n, k in [(1, 1, 1), (2, 3, 0), (1, 600, 2200), *small, *whole_k, *medium, *LARGE]:
        a, b, bias = random_product(rng, m, n, k, types)
        check(strategy, a, b, bias=bias)


def test_shapes(strategy, rng):
    check_shapes(strategy, ("uint8", "int8"), rng)


@pytest.mark.parametrize("types", [TYPE_PAIRS[0], *TYPE_PAIRS[2:]], ids="-".join)
def test_shapes_of_the_other_types(best_strategy, types, rng):
    check_shapes(best_strategy, types, rng)


@pytest.mark.parametrize("types", TYPE_PAIRS, ids="-".join)
def test_operands_at_the_ends_of_their_range(best_strategy, types):
    """Instructions that add pairs of products in 16 bits saturate on these."""
    left, right = map(np.iinfo, types)
    for a, za in ((left.min, left.max), (left.max, left.min), (left.max, 0), (left.min, 0)):
        b = np.tile(np.array([right.min, right.max], right.dtype), (1040, 20))
        for zb in (right.min, 0, right.max):
            result = lowpcl.matmul(
                QArray(np.full((35, 1040), a, left.dtype), zero_point=za),
                QArray(b, zero_point=zb),
                strategy=best_strategy,
            )
            assert_same(result, np.tile(1040 * (a - za) * (b[0].astype(np.int32) - zb), (35, 1)))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_fused_stages(best_strategy, rounding, rng):
    index = list(ROUNDINGS).index(rounding)
    if rounding == "float64" and not current_target().features.fp64:
        pytest.skip("the device has no fp64")
    types, dtype = TYPE_PAIRS[(index + 3) % 4], OUTPUTS[index % 5]
    for m, n, k in [*rng.integers(1, (40, 80, 80), (12, 3)), (270, 530, 96), (140, 272, 531)]:
        a, b, bias = random_product(rng, m, n, k, types)
        typical = 2**13 * k**0.5
        for columns in (None, n):
            stage = random_stage(rng, rounding, columns, dtype, typical)
            check(best_strategy, a, b, bias=bias, stage=stage)


BATCHES = [
    ((3,), ()),
    ((), (3,)),
    ((3,), (3,)),
    ((1,), (2,)),
    ((2, 3), (1, 1)),
    ((2, 1), (3,)),
    ((2, 1, 2), (1, 3, 1)),
    ((2, 3), (2, 1)),
]


def test_batches_broadcast(strategy, rng):
    for batches in BATCHES:
        for m, n, k in [*rng.integers(1, 50, (4, 3)), (33, 70, 48)]:
            a, b, bias = random_product(rng, m, n, k, batches=batches)
            check(strategy, a, b, bias=bias)


def test_vectors(strategy, rng):
    for left, right in [((9,), (9,)), ((9,), (9, 5)), ((4, 9), (9,)), ((9,), (2, 9, 5))]:
        for batch in ((), (3, 1)) if len(left) > 1 else ((),):
            a, b = random_operand(rng, batch + left, "uint8"), random_operand(rng, right, "int8")
            check(strategy, a, b)
            expected = reference.matmul(a, b)
            assert expected.shape == (a.values @ b.values).shape
            assert_same(
                lowpcl.matmul(to_device(a), to_device(b), strategy=strategy).get(), expected
            )
            out = np.empty_like(expected)
            assert lowpcl.matmul(a, b, strategy=strategy, out=out) is out
            assert_same(out, expected)


def test_empty_products(strategy, rng):
    for m, n, k, batch in [(0, 3, 4, ()), (3, 0, 4, ()), (3, 4, 0, (2,)), (3, 4, 5, (0,))]:
        for _ in range(6):
            a, b, bias = random_product(rng, m, n, k, batches=(batch, ()))
            expected = reference.matmul(a, b, bias=bias)
            assert_same(lowpcl.matmul(a, b, bias=bias, strategy=strategy), expected)
            result = lowpcl.matmul(to_device(a), lowpcl.prepare(b), bias=bias, strategy=strategy)
            assert_same(result.get(), expected)


def test_any_numpy_layout(strategy, rng):
    a, b = random_values(rng, (40, 66), "uint8"), random_values(rng, (66, 66), "int8")
    a.flags.writeable = b.flags.writeable = False
    bias = rng.integers(-99, 99, 132).astype(">i4")[::-2]
    for left in (a, a[::-1], a[::3, ::-1], np.asfortranarray(a), np.broadcast_to(a[0], (5, 66))):
        for right in (b, b.T, b[::-1, ::-1]):
            check(strategy, left, right, bias=bias)


VIEWS = [
    np.s_[:, :, 1:6, :48],  # a gap between planes
    np.s_[:, ::2, :, 3:40],
    np.s_[1, :, ::-1, 16:],
    np.s_[::-1, 1:, 2:, ::2],
    np.s_[:, :, 3, ::-1],
]


@pytest.mark.parametrize("staged", [False, *swept(True)])
def test_3d_views_on_the_device(strategy, staged, rng):
    """Rows are stepped over in the input and the output, and what lies between is left alone."""
    stage = random_stage(rng, "single", None, "int16") if staged else None
    types = TYPE_PAIRS[2] if staged else TYPE_PAIRS[1]  # as built by test_fused_stages
    whole = random_operand(rng, (2, 3, 7, 64), types[0])
    for view in VIEWS:
        a = with_values(whole, whole.values[view])
        k = a.shape[-1]
        wide = random_operand(rng, (k + 2, k + 5), types[1])
        b, bias = with_values(wide, wide.values[2:, 1 : k + 1]), random_values(rng, 2 * k, "int16")
        bias = bias.astype(np.int32)
        canvas = random_values(rng, whole.shape, "int16" if staged else "int32")
        on_device = to_device(canvas)
        out = on_device[view]
        with lowpcl.launches() as record:
            result = lowpcl.matmul(
                with_values(a, to_device(whole.values)[view]),
                with_values(b, to_device(wide.values)[2:, 1 : k + 1]),
                bias=to_device(bias)[k:],
                stage=stage,
                strategy=strategy,
                out=out,
            )
        assert result is out
        assert_ran(record, strategy)
        canvas[view] = reference.matmul(a, b, bias=bias[k:], stage=stage)
        assert_same(on_device.get(), canvas)


def test_out_on_the_host(strategy, rng):
    a, b, bias = random_product(rng, 9, 21, 30)
    for view in (np.s_[:9], np.s_[::-2], np.s_[1:10, ::-1]):
        actual, expected = np.ones((2, 18, 21), np.int32)
        out = actual[view]
        assert lowpcl.matmul(a, b, bias=bias, strategy=strategy, out=out) is out
        reference.matmul(a, b, bias=bias, out=expected[view])
        assert_same(actual, expected)


@pytest.mark.parametrize("place", [np.copy, to_device], ids=["host", "device"])
def test_out_may_be_an_operand(strategy, place, rng):
    a, b = random_values(rng, (2, 160, 160), "int8")
    stage = random_stage(rng, "double", 160, typical=2**16)
    expected = reference.matmul(a, b, stage=stage)
    for overwritten in (0, 1):
        operands = place(a), place(b)
        out = lowpcl.matmul(*operands, stage=stage, strategy=strategy, out=operands[overwritten])
        assert out is operands[overwritten]
        assert_same(out if place is np.copy else out.get(), expected)
    both = place(np.concatenate([a, b]))
    lowpcl.matmul(both[:160], both[160:], stage=stage, strategy=strategy, out=both[80:240])
    assert_same((both if place is np.copy else both.get())[80:240], expected)


def test_overflow_is_found_exactly(best_strategy):
    def product(k, **options):
        a, b = np.full((1, k), 255, np.uint8), np.full((k, 1), 255, np.uint8)
        return lowpcl.matmul(a, b, strategy=best_strategy, **options).item()

    assert product(33025) == 2147450625
    assert product(33026, overflow="wrap") == -2147451646
    assert product(33026, bias=[-32003]) == 2**31 - 1
    assert product(1, bias=to_device(np.int32([2**31 - 1 - 65025]))) == 2**31 - 1
    for k, bias in ((33026, None), (33026, [-32002]), (1, [2**31 - 65025]), (66052, None)):
        out = np.full((1, 1), 7, np.int32)
        with pytest.raises(OverflowError, match=r"at \[0, 0\] is \d+.*overflow='wrap'"):
            product(k, bias=bias, out=out)
        assert out.item() == 7


def test_long_products_that_fit(best_strategy, rng):
    """The raw sums pass 2**31, but the accumulators do not."""
    a = QArray(rng.integers(200, 256, (2, 3, 70001), "uint8"), 1, [230, 220, 0], axis=1)
    b = QArray(rng.integers(200, 256, (70001, 5), "uint8"), zero_point=228)
    expected = reference.matmul(a, b)
    for left, right in ((a, b), (a, lowpcl.prepare(b)), (a, to_device(b))):
        assert_same(lowpcl.matmul(left, right, strategy=best_strategy), expected)
    assert_same(lowpcl.matmul(to_device(a), b, strategy=best_strategy).get(), expected)
    check(best_strategy, a.values, b.values, overflow="wrap")


def test_prepared_weights(strategy, rng):
    for batches in (((), ()), ((2,), ()), ((2, 1), (3,))):
        for m, n, k in [*rng.integers(1, 150, (3, 3)), (130, 260, 144)]:
            a, b, bias = random_product(rng, m, n, k, batches=batches)
            expected = reference.matmul(a, b, bias=bias)
            weights = lowpcl.prepare(b)
            b.values[...] = 1  # the snapshot does not see this
            assert_same(lowpcl.matmul(a, weights, bias=bias, strategy=strategy), expected)
            with lowpcl.launches() as record:
                result = lowpcl.matmul(to_device(a), weights, bias=bias, strategy=strategy)
            assert_same(result.get(), expected)
            assert_ran(record, strategy)
            assert not {"matrix_b_reduction", "reshape_rhs_t"} & set(kernels_in(record))
            assert_same(reference.matmul(a, weights, bias=bias), expected)


def test_one_prepared_operand_serves_all_strategies(rng):
    a, b, _ = random_product(rng, 20, 70, 90)
    weights = lowpcl.prepare(to_device(b))
    for strategy in ["auto", *strategy_names(current_target().features)] * 2:
        assert_same(lowpcl.matmul(a, weights, strategy=strategy), reference.matmul(a, b))
    assert_same(pickle.loads(pickle.dumps(weights)), b)


def test_auto_takes_a_tuned_kernel_where_there_is_one(rng):
    tuned = set(strategy_names(current_target().features)) & set(TUNED_STRATEGIES) - {"tiled"}
    for m, n, k in [(1, 300, 512), (5, 70, 33), (40, 40, 40), *LARGE]:
        a, b, bias = random_product(rng, m, n, k)
        record = assert_matches_reference("matmul", a, b, bias=bias)
        assert not tuned or "mm_native" not in kernels_in(record)


def test_a_strategy_that_the_device_lacks_is_an_error():
    lacking = set(TUNED_STRATEGIES) - set(strategy_names(current_target().features))
    assert lacking  # no device is both an x86 processor and a GPU
    for strategy in lacking:
        with pytest.raises(lowpcl.DeviceError, match=f"{strategy}.*cannot run; use 'auto'"):
            lowpcl.matmul(np.int8([[1]]), np.int8([[1]]), strategy=strategy)


# Between them, these have every n0 and k0. The cases for Oclgrind have every m0.
BLOCKS = [(1, 2, 3), (3, 3, 2), (5, 8, 8), (8, 16, 4), (2, 4, 16)]


@pytest.mark.parametrize("sizes", [BLOCKS[0], *swept(*BLOCKS[1:])], ids=str)
def test_blocks_never_change_a_result(sizes, rng):
    types = TYPE_PAIRS[BLOCKS.index(sizes) % 4]
    for strategy in BLOCKED_STRATEGIES:
        for _ in range(25):
            blocks = Blocks(*sizes, *rng.integers(1, 6, 2), bool(rng.integers(2)))
            a, b, bias = random_product(rng, *rng.integers(1, 40, 3), types, ((2,), (2,)))
            check(strategy, a, b, bias=bias, blocks=blocks)


@pytest.mark.parametrize("place", [np.copy, to_device], ids=["host", "device"])
def test_the_unfused_steps_give_the_fused_bytes(place, rng):
    blocks = Blocks(8, 16, 4, v0=2, h0=3, interleave=True)
    for m, n, k in rng.integers(1, 70, (8, 3)):
        a, b = random_operand(rng, (2, m, k), "int8", -2), random_operand(rng, (k, n), "int8", -1)
        bias = rng.integers(-999, 999, n, "int32")
        stage = random_stage(rng, "double", n, typical=2**13 * k**0.5)
        left, right = place(a.values), place(b.values)
        lhs = lowpcl.reshape_lhs(left, 8, 4, 2, interleave=True)
        rhs = lowpcl.reshape_rhs(right, 16, 4, 3, interleave=True, transpose=True)
        mm = lowpcl.matmul_reshaped(lhs, rhs, shape=(m, n, k), blocks=blocks)
        host = np.copy if place is np.copy else lambda x: x.get()
        assert_same(host(mm), a.values.astype(np.int32) @ b.values)
        acc = lowpcl.offset_contribution(
            mm,
            k=k,
            a_zero_point=a.params.zero_point,
            b_zero_point=b.params.zero_point,
            row_sums=lowpcl.row_sums(left),
            column_sums=lowpcl.column_sums(right),
            out=mm,
        )
        assert_same(host(acc), lowpcl.matmul(a, b))
        result = lowpcl.requantize(acc, stage, bias=bias)
        assert_same(host(result), lowpcl.matmul(a, b, bias=bias, stage=stage))


def test_matmul_reshaped_checks_for_overflow(ops):
    def product(k, **options):
        lhs = ops.reshape_lhs(np.full((1, k), 255, np.uint8), 2, 16)
        rhs = ops.reshape_rhs(np.full((k, 1), 255, np.uint8), 4, 16, transpose=True)
        return ops.matmul_reshaped(lhs, rhs, shape=(1, 1, k), blocks=Blocks(2, 4, 16), **options)

    assert product(33025).item() == 2147450625
    assert product(33026, overflow="wrap").item() == -2147451646
    with pytest.raises(OverflowError, match="2147515650"):
        product(33026)


def test_matmul_reshaped_agrees_on_bytes_that_no_reshape_made(rng):
    """Whatever stands in place of the zero fill is multiplied too."""
    lhs, rhs = random_values(rng, (2, 64), "uint8"), random_values(rng, (2, 128), "uint8")
    assert_matches_reference("matmul_reshaped", lhs, rhs, shape=(3, 7, 20), blocks=Blocks(2, 4, 16))
