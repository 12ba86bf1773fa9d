"""ONNX's own cases for the quantized operators, through lowpcl's functions and as files."""

import functools
import importlib

import numpy as np
import pytest
from support import assert_same

from lowpcl import QArray, QParams, load_onnx, output_stage, reference

onnx = pytest.importorskip("onnx")
OPERATORS = ("MatMulInteger", "QLinearMatMul", "QLinearConv", "QuantizeLinear", "DequantizeLinear")
DYNAMIC = ("DynamicQuantizeLinear", "ConvInteger")


@functools.cache
def all_cases():
    for operator in (*OPERATORS, *DYNAMIC):
        importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}")
    return list(importlib.import_module("onnx.backend.test.case.node")._NodeTestCases)


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def along(x, scale, zero_point, axis=1, block_size=0):
    """x, with one scale for each index along an axis. Blocked scales become one per element."""
    if not block_size:
        return x, scale, zero_point, axis if scale.size > 1 else None
    spread = (np.broadcast_to(p, scale.shape).repeat(block_size, axis) for p in (scale, zero_point))
    return x.ravel(), *(p.ravel() for p in spread), 0


def compute(ops, operator, inputs, dtype, attributes):
    match operator, inputs:
        case "MatMulInteger", (a, b, a_zero, b_zero):
            return ops.matmul(QArray(a, 1, a_zero), QArray(b, 1, b_zero))
        case "QLinearMatMul", (a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
            stage = output_stage(a_scale, b_scale, QParams(scale, zero, dtype), like="onnxruntime")
            return ops.matmul(QArray(a, a_scale, a_zero), QArray(b, b_scale, b_zero), stage=stage)
        case "QLinearConv", (x, x_scale, x_zero, w, w_scale, w_zero, scale, zero):
            x = QArray(x.transpose(0, 2, 3, 1), x_scale, x_zero)
            w = QArray(w.transpose(0, 2, 3, 1), w_scale, w_zero, axis=0)
            y = ops.conv2d(x, w, to=QParams(scale, zero, dtype), like="onnxruntime")
            return y.values.transpose(0, 3, 1, 2)
    x, scale, zero = (*inputs, 0)[:3]
    values, scale, zero, axis = along(x, scale, zero, **attributes)
    if operator == "QuantizeLinear":
        return ops.quantize(values, QParams(scale, zero, dtype, axis)).values.reshape(x.shape)
    return ops.dequantize(QArray(values, scale, zero, axis)).reshape(x.shape)


@pytest.mark.parametrize("operator", OPERATORS)
def test_conformance(ops, operator):
    passed = 0
    for case in all_cases():
        node = case.model.graph.node[0]
        inputs, (expected, *_) = ([as_array(x) for x in part] for part in case.data_sets[0])
        stored = expected if operator == "QuantizeLinear" else inputs[0]
        if node.op_type == operator and stored.dtype in (np.int8, np.uint8):
            attributes = {a.name: a.i for a in node.attribute if a.name in ("axis", "block_size")}
            assert_same(compute(ops, operator, inputs, expected.dtype, attributes), expected)
            passed += 1
    assert passed >= {"MatMulInteger": 1, "QLinearConv": 1}.get(operator, 3)


@pytest.mark.parametrize("operator", [*OPERATORS, *DYNAMIC])
def test_cases_as_files(operator, tmp_path):
    """All operands but the first become constants. Only arithmetic in float16 may be refused."""
    cases = [case for case in all_cases() if case.model.graph.node[0].op_type == operator]
    for case in cases:
        proto = onnx.ModelProto.FromString(case.model.SerializeToString())
        (x, *constants), expected = ([as_array(x) for x in part] for part in case.data_sets[0])
        for value, described in zip(constants, proto.graph.input[1:], strict=True):
            proto.graph.initializer.append(onnx.numpy_helper.from_array(value, described.name))
        onnx.save(proto, path := tmp_path / "model.onnx")
        model = load_onnx(path, strict=False)
        if model.unsupported:
            assert "float16" in case.name, (case.name, model.unsupported[0].problem)
            continue
        results = reference.run(model, x)
        for y, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
            assert (y.dtype, y.shape, y.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())
    assert cases
