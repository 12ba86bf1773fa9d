"""Each bad argument is named, on both facades, before anything is launched."""

import numpy as np
import pytest

import lowpcl
from lowpcl import Blocks, FixedPoint, FloatScale, IntegerScale, QArray, QParams

A, B, ACC = np.ones((2, 3), np.uint8), np.ones((3, 4), np.int8), np.ones((2, 4), np.int32)
STAGE, BLOCKS = FixedPoint(2**30, 1), Blocks(2, 2, 2)
LHS, RHS = np.ones((1, 8), np.int8), np.ones((2, 8), np.int8)
SHAPE = {"shape": (2, 4, 3), "blocks": BLOCKS}
READ_ONLY = np.broadcast_to(ACC, ACC.shape)
NAN, INF = float("nan"), float("inf")


def case(error, message, function, *args, **kwargs):
    name = getattr(function, "__name__", function)
    return pytest.param(error, message, function, args, kwargs, id=f"{name}: {message}")


def bad_type(*args, **kwargs):
    return case(TypeError, *args, **kwargs)


def bad_value(*args, **kwargs):
    return case(ValueError, *args, **kwargs)


VALUES = [
    bad_value("scale is 0;", QParams, 0),
    bad_value("scale is -1.0", QParams, -1.0),
    bad_value("scale is nan", QParams, NAN),
    bad_value("scale is 1e+300", QParams, 1e300),
    bad_value("scale is 1e-300", QParams, 1e-300),
    bad_value("scale[1] is inf", QParams, [1, INF], axis=0),
    bad_type("scale is '1'", QParams, "1"),
    bad_value("zero_point is 128; use -128 to 127", QParams, 1, 128),
    bad_value("zero_point is -1; use 0 to 255", QParams, 1, -1, "uint8"),
    bad_value(f"zero_point is {2**70}", QParams, 1, 2**70),
    bad_type("zero_point is 1.5", QParams, 1, 1.5),
    bad_type("zero_point is True", QParams, 1, True),
    bad_type("dtype is 'int32'", QParams, 1, 0, "int32"),
    bad_value("scale has 2 values; say which axis", QParams, [1, 2]),
    bad_value("scale has shape (1, 2)", QParams, [[1, 2]], axis=0),
    bad_value("zero_point has 3 values for 2 scales", QParams, [1, 2], [0, 0, 0], axis=0),
    bad_type("axis is 0.0", QParams, 1, axis=0.0),
    bad_type("values has dtype float32", QArray, np.float32([1])),
    bad_type("values has dtype int64", QArray, np.int64([1])),
    bad_value("scale has 2 values for 3 channels", QArray, A, [1, 2], axis=1),
    bad_value("axis is 2", QArray, A, axis=2),
    bad_value("axis is 0", QArray, np.int8(1), axis=0),
    bad_type("use .values", np.asarray, QArray(A)),
    bad_value("real is -0.5", lowpcl.quantize_multiplier, -0.5),
    bad_value("real[1] is nan", lowpcl.quantize_multiplier, [1, NAN]),
    bad_value("multiplier is -1", FixedPoint, -1, 0),
    bad_value(f"multiplier is {2**31}", FixedPoint, 2**31, 0),
    bad_type("multiplier is 0.5", FixedPoint, 0.5, 0),
    bad_value("shift is 32", FixedPoint, 1, 32),
    bad_value("shift[1] is -32", FixedPoint, 1, [0, -32]),
    bad_value("shift is -31; use -30 to 31", FixedPoint, 1, -31, rounding="single"),
    bad_value("shift has 3 values for 2 multipliers", FixedPoint, [1, 2], [0, 0, 0]),
    bad_value("zero_point is 256", FixedPoint, 1, 0, 256, "uint8"),
    bad_value("min is -129", FixedPoint, 1, 0, min=-129),
    bad_value("max is 128", FixedPoint, 1, 0, max=128),
    bad_value("min is 5 but max is 4", FixedPoint, 1, 0, min=5, max=4),
    bad_value("rounding is 'floor'; use 'double'", FixedPoint, 1, 0, rounding="floor"),
    bad_type("dtype is 'float32'", FixedPoint, 1, 0, dtype="float32"),
    bad_value("multiplier is nan", FloatScale, NAN),
    bad_value("multiplier is -1.0", FloatScale, -1),
    bad_value("multiplier is 1e+39", FloatScale, 1e39),
    bad_value("shift is -1; use 0 to 31", IntegerScale, 1, -1),
    bad_value(f"offset is {2**31}", IntegerScale, 1, 0, 2**31),
    bad_value("m0 is 9", Blocks, 9, 4, 4),
    bad_value("n0 is 5; use 2, 3, 4, 8 or 16", Blocks, 4, 5, 4),
    bad_value("k0 is 1", Blocks, 4, 4, 1),
    bad_value("v0 is 0", Blocks, 4, 4, 4, 0),
    bad_type("h0 is 1.0", Blocks, 4, 4, 4, 1, 1.0),
    bad_value("interleave is 'no'", Blocks, 4, 4, 4, interleave="no"),
    bad_value("vector_size is 5", lowpcl.leftover_accesses, 9, 5),
    bad_value("width is -1", lowpcl.leftover_accesses, -1, 4),
    bad_type("b has dtype float32", lowpcl.prepare, np.float32(B)),
    bad_value("b has shape (4,)", lowpcl.prepare, B[0]),
    bad_type("queue is of type str", lowpcl.prepare, B, queue="gpu"),
    bad_type("x has dtype float64", lowpcl.to_device, np.ones(2)),
    bad_value("exponent is 32", lowpcl.reference.rounding_divide_by_pot, 1, 32),
    bad_value(f"a is {2**31}", lowpcl.reference.saturating_rounding_doubling_high_mul, 2**31, 1),
]

CALLS = [
    bad_value("x[1] is nan", "quantize", [0, NAN]),
    bad_value("x[0, 0] is -inf", "quantize", [[-INF]], QParams(1)),
    bad_value("x[0] is 1e+39", "quantize", [1e39]),
    bad_type("pass real numbers", "quantize", [1j]),
    bad_value("already fixes dtype", "quantize", [1], QParams(1), dtype="int8"),
    bad_value("already fixes dtype, symmetric", "quantize", [1], QParams(1), symmetric=True),
    bad_value("symmetric and axis", "quantize", [1], QParams(1), axis=0),
    bad_type("to is of type float", "quantize", [1], 0.5),
    bad_value("scale has 2 values for 1 channels", "quantize", [1], QParams([1, 2], axis=0)),
    bad_value("ties is 'up'", "quantize", [1], ties="up"),
    bad_value("symmetric is 'no'", "quantize", [1], symmetric="no"),
    bad_value("axis is 1", "quantize", [1], axis=1),
    bad_value("symmetric uint8", "quantize", [-1], dtype="uint8", symmetric=True),
    bad_type("q is of type ndarray", "dequantize", A),
    bad_type("a has dtype float32", "matmul", np.float32(A), B),
    bad_type("b has dtype int16", "matmul", A, QArray(np.int16(B))),
    bad_type("a has dtype bool", "matmul", A > 0, B),
    bad_value("a has shape ()", "matmul", np.int8(1), B),
    bad_value("give b 3 rows", "matmul", A, B.T),
    bad_value("a's batch (2,) and b's batch (3,)", "matmul", np.stack([A] * 2), np.stack([B] * 3)),
    bad_value("of a vary along axis 1", "matmul", QArray(A, 1, [1, 2, 3], 1), B),
    bad_value("of b vary along axis 0", "matmul", A, QArray(B, 1, [1, 2, 3], 0)),
    bad_value("bias has shape (3,)", "matmul", A, B, bias=[1, 2, 3]),
    bad_type("bias has dtype int64", "matmul", A, B, bias=np.ones(4, np.int64)),
    bad_type("bias is [0.5", "matmul", A, B, bias=[0.5] * 4),
    bad_value(f"bias[0] is {2**31}", "matmul", A, B, bias=[2**31] * 4),
    bad_type("stage is of type QParams", "matmul", A, B, stage=QParams(1)),
    bad_value("multiplier has 2 values for 4 columns", "matmul", A, B, stage=FloatScale([1, 2])),
    bad_value("shift has 2 values for 4 columns", "matmul", A, B, stage=FixedPoint(1, [1, 2])),
    bad_value("strategy is 'fast'", "matmul", A, B, strategy="fast"),
    bad_value("overflow is 'clip'", "matmul", A, B, overflow="clip"),
    bad_type("blocks is of type tuple", "matmul", A, B, blocks=(4, 4, 4)),
    bad_value("has a fixed tile", "matmul", A, B, blocks=BLOCKS, strategy="avx2"),
    bad_type("out has dtype int32", "matmul", A, B, stage=STAGE, out=ACC),
    bad_value("out has shape (4, 2)", "matmul", A, B, out=ACC.T),
    bad_value("out is read-only", "matmul", A, B, out=READ_ONLY),
    bad_type("pass a numpy array", "matmul", A, B, out=[]),
    bad_type("acc has dtype int64", "requantize", np.int64(ACC), STAGE),
    bad_type("stage is of type NoneType", "requantize", ACC, None),
    bad_value("bias has shape (2, 4)", "requantize", ACC, STAGE, bias=ACC),
    bad_value("vector_size is 0", "requantize", ACC, STAGE, vector_size=0),
    bad_value("a has shape (3,)", "row_sums", A[0]),
    bad_value("dot is 'yes'", "row_sums", A, dot="yes"),
    bad_type("scalar is 0.5", "row_sums", A, scalar=0.5),
    bad_value(f"scalar is {2**31}", "column_sums", B, scalar=2**31),
    bad_type("b has dtype int32", "column_sums", ACC),
    bad_type("mm has dtype uint8", "offset_contribution", A, k=1),
    bad_value("k is -1", "offset_contribution", ACC, k=-1),
    bad_value("column_sums is None", "offset_contribution", ACC, k=1, a_zero_point=1),
    bad_value("row_sums is None", "offset_contribution", ACC, k=1, b_zero_point=1),
    bad_value("a_zero_point is 256", "offset_contribution", ACC, k=1, a_zero_point=256),
    bad_value("2 values for 4 columns", "offset_contribution", ACC, k=1, b_zero_point=[1, 2]),
    bad_value("row_sums has shape (4,)", "offset_contribution", ACC, k=1, row_sums=ACC[0]),
    bad_value("column_sums has shape (2, 4)", "offset_contribution", ACC, k=1, column_sums=ACC),
    bad_type("out has dtype int32", "offset_contribution", ACC, k=1, stage=STAGE, out=ACC),
    bad_value("same last dimension", "gemv", A, B[0]),
    bad_value("x's batch (2,) and w's batch (3,)", "gemv", np.stack([B] * 2), B),
    bad_value("of w vary along axis 0", "gemv", A, QArray(A[0], 1, [1, 2, 3], 0)),
    bad_value("op is '=='", "compare", A, A, "=="),
    bad_value("a (2, 3) and b (3, 4) do not broadcast", "compare", A, B, "eq"),
    bad_value("vector_size is 32", "compare", A, A, "eq", vector_size=32),
    bad_type("a has dtype int32", "reshape_lhs", ACC, 2, 2),
    bad_value("m0 is 0", "reshape_lhs", A, 0, 2),
    bad_value("k0 is 5", "reshape_lhs", A, 2, 5),
    bad_value("transpose is 'no'", "reshape_lhs", A, 2, 2, transpose="no"),
    bad_value("n0 is 1", "reshape_rhs", B, 1, 2),
    bad_value("h0 is 0", "reshape_rhs", B, 2, 2, 0),
    bad_value("b has shape (4,)", "reshape_rhs", B[0], 2, 2),
    bad_value("lhs has shape (2, 8)", "matmul_reshaped", RHS, RHS, **SHAPE),
    bad_value("packs to (2, 8)", "matmul_reshaped", LHS, LHS, **SHAPE),
    bad_type("rhs has dtype float32", "matmul_reshaped", LHS, np.float32(RHS), **SHAPE),
    bad_value("shape is (2, 4)", "matmul_reshaped", LHS, RHS, shape=(2, 4), blocks=BLOCKS),
]
FIELDS = ("error", "message", "function", "args", "kwargs")


def assert_refused(error, message, function, *args, **kwargs):
    with lowpcl.launches() as record, pytest.raises(error) as raised:
        function(*args, **kwargs)
    assert message in str(raised.value)
    assert "; " in str(raised.value), "the remedy follows a semicolon"
    assert not record


@pytest.mark.parametrize(FIELDS, VALUES)
def test_values(error, message, function, args, kwargs):
    assert_refused(error, message, function, *args, **kwargs)


@pytest.mark.parametrize(FIELDS, CALLS)
def test_calls(ops, error, message, function, args, kwargs):
    assert_refused(error, message, getattr(ops, function), *args, **kwargs)
    assert (ACC == 1).all()


def test_device_arrays_in_the_wrong_place():
    a, acc, real = map(lowpcl.to_device, (A, ACC, np.float32([1, NAN])))
    assert_refused(TypeError, "a is on a device", lowpcl.reference.matmul, a, B)
    assert_refused(TypeError, "pass a numpy array", lowpcl.matmul, A, B, out=acc)
    assert_refused(TypeError, "pass a pyopencl array", lowpcl.matmul, a, B, out=ACC)
    assert_refused(TypeError, "on the host", QParams, real)
    assert_refused(ValueError, "x[1] is nan", lowpcl.quantize, real)
