"""Weights in blocks: values worked by hand, ggml's bits, and the errors."""

import pickle

import ggml
import numpy as np
import pytest
from opencl.cases_blocks import random_blocks, random_rows
from support import assert_same

import lowpcl
from lowpcl import BlockQArray, reference


def times(ops, x, w, *bias, **options):
    return ops.fully_connected(x, w, *bias, to="float32", **options)


def test_q4_0_by_hand(ops):
    """The first weight of the largest size, 4, becomes -8. So the scale is -0.5, and -4 is cut."""
    real = np.zeros(32, np.float32)
    real[[0, 1, 2, 16, 17]] = 4, -4, 0.25, 1, -0.25
    w = ops.quantize(real, dtype="int4", block=32, like="ggml")
    assert isinstance(w, lowpcl.QArray) and (w.shape, w.dtype, w.nbytes) == ((32,), "int4", 18)
    assert w.params.scale.tolist() == [-0.5]
    assert w.values[0, :4].tolist() == [0x60, 0x9F, 0x88, 0x88]
    assert ops.dequantize(w)[[0, 1, 2, 16, 17]].tolist() == [4, -3.5, 0, 1, -0.5]


def test_uint4_by_hand():
    w = reference.quantize([[-1.5, 0, 6, 0.74], [3.75, 1, 2, 3]], dtype="uint4", block=16)
    assert w.params.scale.tolist() == [[0.5], [0.25]]
    assert w.params.zero_point.tolist() == [[3], [0]]
    assert w.integers().tolist() == [[0, 3, 15, 4], [15, 4, 8, 12]]
    assert reference.dequantize(w).tolist() == [[-1.5, 0, 6, 0.5], [3.75, 1, 2, 3]]


def hard_rows(rng, rows, k=256):
    """Rows of every size, then rows full of ties, with zeros and equal extremes among them."""
    x = np.float32(rng.standard_normal((rows, k)) * 10 ** rng.uniform(-9, 4, (rows, 1)))
    x[0], x[1] = rng.integers(-254, 255, k) / 2, rng.integers(-16, 17, k) / 2
    x[0, ::32], x[1, 5::32] = 127, -8
    x[2, :32], x[2, 32:64] = 0.0, -0.0
    x[3:13] = rng.uniform(0.6, 1, (10, k))  # only large sums show the order of the two scales
    return x


@pytest.mark.parametrize("dtype", ["int4", "int8"])
def test_quantize_has_the_bytes_of_ggml(ops, rng, dtype):
    real = hard_rows(rng, 200)
    w, expected = ops.quantize(real, dtype=dtype, block=32, like="ggml"), ggml.quantize(real, dtype)
    assert_same(w.params.scale[..., None].view(np.uint8), expected[..., :2])
    assert_same(w.values.view(np.uint8), expected[..., 2:])
    assert ops.dequantize(w).tobytes() == ggml.dequantize(expected, dtype).tobytes()


@pytest.mark.parametrize("dtype", ["int4", "int8"])
def test_the_product_has_the_bits_of_ggml(ops, rng, dtype):
    x, real = hard_rows(rng, 40), hard_rows(rng, 70)
    w, expected = reference.quantize(real, dtype=dtype, block=32), ggml.product(x, real, dtype)
    assert times(ops, x, w, like="ggml").tobytes() == expected.tobytes()
    other_order = lowpcl.Rule("scales_first" if dtype == "int4" else "weight_first")
    control = lowpcl.Preset("control", {"block_sum": other_order}, fallback="ggml")
    assert not np.array_equal(times(reference, x, w, like=control), expected)


def test_the_product_by_hand(ops):
    """x's scales are 1 and 2. Its ties go away from zero under ggml, and to even otherwise."""
    x, integers = np.zeros(35, np.float32), np.zeros((1, 35), int)
    x[[0, 1, 32, 34]], integers[0, [0, 1, 32, 34]] = (127, 2.5, -254, 1), (1, -8, 2, 7)
    w = BlockQArray(integers, np.float16([[0.5, 0.25]]))
    assert times(ops, x, w).tolist() == [(127 - 8 * 3) * 0.5 + (-254 + 7) * 0.25 * 2]
    assert times(ops, x, w, [100.0], activation="relu6").tolist() == [6]
    assert times(ops, x, w, activation="relu").tolist() == [0]
    even = times(reference, x, w, like="onnxruntime")
    assert even.tolist() == [(127 - 8 * 2) * 0.5 - 254 * 0.25 * 2]


def test_blocks_are_added_in_order(ops):
    """127 is lost beside 127 * 2**26, unless it comes after that has cancelled."""
    x, integers = np.zeros(96, np.float32), np.zeros((2, 96), int)
    x[::32], integers[:, ::32] = 127, [[1, 1, -1], [1, -1, 1]]
    scale = np.float16([[2**13, 2**-13, 2**13], [2**13, 2**13, 2**-13]])
    assert times(ops, x, BlockQArray(integers, scale)).tolist() == [0, 127 * 2**-13]


def test_an_outlier_erases_its_block(ops):
    x, real = np.full(64, 0.9, np.float32), np.ones((2, 64), np.float32)
    x[0], real[:, 0], real[0, 32:] = 400, 0, 0
    y = times(ops, x, reference.quantize(real, block=32))
    assert y[0] == 0 and y[1] == pytest.approx(32 * 0.9, 1e-3)


def test_nan_infinity_and_zeros(ops, rng):
    w, x = random_blocks(rng, 5, 64), random_rows(rng, 7, 64)
    clean = times(ops, x, w)
    x[0, 3], x[1, 40], x[2, 0], x[3], x[4] = -np.nan, np.inf, -np.inf, 0, 1e-42
    x[5, 0] = 3e38  # its scale is beyond float16
    y = times(ops, x, w)
    assert (y[:3].view(np.uint32) == 0x7FC00000).all()
    assert (y[3:5].view(np.uint32) == 0).all()
    assert not np.isfinite(y[5]).any()
    assert_same(y[6], clean[6])


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8"])
@pytest.mark.parametrize("block", [16, 48, 256])
def test_any_shape_is_near_the_float_product(rng, dtype, block):
    x, real = random_rows(rng, 6, 301).reshape(2, 3, 301), rng.standard_normal((7, 301))
    w = reference.quantize(real, dtype=dtype, block=block)
    steps = np.repeat(np.abs(w.params.scale), block, 1)[:, :301]
    assert (np.abs(reference.dequantize(w) - real) <= 1.01 * steps).all()
    exact = x @ reference.dequantize(w).T
    error = np.abs(times(reference, x, w) - exact).max(-1)
    assert (error < 0.01 * np.linalg.norm(x, axis=-1) * 4).all()


def test_empty_operands(ops):
    for m, n, k in [(0, 3, 32), (2, 0, 32), (2, 3, 0)]:
        w = ops.quantize(np.ones((n, k)), block=32)
        assert ops.dequantize(w).shape == (n, k)
        y = times(ops, np.ones((m, k), np.float32), w, np.ones(n, np.float32))
        assert_same(y, np.ones((m, n), np.float32))


def test_weights_are_constants(rng):
    scale = np.ones((1, 1), np.float32)
    w = BlockQArray([[1, 2]], scale)
    scale[...] = 5
    for each in (w, pickle.loads(pickle.dumps(w))):
        assert reference.dequantize(each).tolist() == [[1, 2]]
        for array in (each.values, each.params.scale):
            with pytest.raises(ValueError, match="read-only"):
                array[...] = 0


X, W = np.ones((2, 32), np.float32), reference.quantize(np.ones((3, 32)), block=32)
MISTAKES = {
    "only in blocks; pass block=32": lambda ops: ops.quantize(X, dtype="int4"),
    "choose parameters; pass block=32": lambda ops: ops.quantize(X, like="ggml"),
    "block is 24; use a multiple of 16": lambda ops: ops.quantize(X, block=24),
    "block is 512; use 16 to 256": lambda ops: ops.quantize(X, block=512),
    "for blocks use 'int4', 'uint4' or 'int8'": lambda ops: ops.quantize(
        X, dtype="uint8", block=32
    ),
    "leave out to, symmetric, axis": lambda ops: ops.quantize(X, axis=0, block=32),
    r"x\[0, 0\] is nan": lambda ops: ops.quantize(X * np.nan, block=32),
    "must fit float16": lambda ops: ops.quantize(X * 1e6, block=32),
    "no axis to cut": lambda ops: ops.quantize(1.0, block=32),
    "no rule for block_weights.*'ggml'": lambda ops: ops.quantize(X, block=32, like="xnnpack"),
    "pass a QParams": lambda ops: ops.quantize(X, W.params),
    "no rule for block_rows": lambda ops: times(ops, X, W, like="tflite-micro"),
    r"activation is \['relu'\]": lambda ops: times(ops, X, W, activation=["relu"]),
    "overflow is 'clip'": lambda ops: times(ops, X, W, overflow="clip"),
    "give x 32 columns": lambda ops: times(ops, X.T, W),
    "x is float64.*float32": lambda ops: times(ops, np.ones(32), W),
    "x is int8.*plain array": lambda ops: times(ops, reference.quantize(X), W),
    "each of 3 outputs": lambda ops: times(ops, X, W, [1.0]),
    "bias is int32": lambda ops: times(ops, X, W, np.ones(3, np.int32)),
    "two dimensions": lambda ops: times(ops, X, reference.quantize(X[0], block=32)),
    "to, for weights in blocks": lambda ops: ops.fully_connected(X, W, to=lowpcl.QParams(1)),
    "serves only as fully_connected": lambda ops: ops.matmul(np.int8([[1, 1, 1]]), W),
    "quantize without `block`": lambda ops: ops.add(W, W, to=lowpcl.QParams(1)),
    r"integers\[0\] is 8; use -8 to 7": lambda ops: BlockQArray([8], [1.0]),
    r"one for each block, \(1,\)": lambda ops: BlockQArray([1, 2], [1.0, 1.0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(ops, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message](ops)
