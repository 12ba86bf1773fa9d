"""Both facades against the recorded outputs of ACL, gemmlowp, ruy, LiteRT and ONNX Runtime."""

import numpy as np
import pytest
from support import assert_same, golden, swept

from lowpcl import (
    Blocks,
    FixedPoint,
    FloatScale,
    IntegerScale,
    QArray,
    quantize_multiplier,
    reference,
)
from lowpcl.core.products import COMPARISONS

STRATEGY = {"native": "native", "only_rhs": "reshaped_only_rhs", "reshaped": "reshaped"}

slow_on_opencl = pytest.mark.parametrize("ops", ["reference", *swept("opencl")], indirect=True)


def operands(case):
    """ACL's and gemmlowp's offsets are minus the zero points."""
    return (QArray(case[x], zero_point=-case.get(f"{x}_offset", 0)) for x in "ab")


def blocks_of(case):
    return Blocks(*(case.get(size, 1) for size in ("m0", "n0", "k0", "v0", "h0", "interleave")))


def output_of(case):
    return {"dtype": case["out"].dtype, "min": case["min"], "max": case["max"]}


def as_3d(x, case):
    """[batch, rows, columns] with its rows split into `depth` planes."""
    return x.reshape(x.shape[0], case["depth"], -1, x.shape[-1])


def test_fixed_point_primitives():
    (case,) = golden("gemmlowp_fixedpoint", "srdhm")
    assert_same(reference.saturating_rounding_doubling_high_mul(case["a"], case["b"]), case["out"])
    (case,) = golden("gemmlowp_fixedpoint", "rdivpot")
    assert_same(reference.rounding_divide_by_pot(case["x"], case["exponent"]), case["out"])


@pytest.mark.parametrize(
    ("program", "rounding"),
    [
        ("acl", "double"),
        ("tflite_double", "double"),
        ("gemmlowp", "double_saturating"),
        ("tflite_single", "single"),
        ("ruy", "single"),
    ],
)
def test_requantize(ops, program, rounding):
    (case,) = golden("requantize")
    kept = case["single_fits"] & (case["shift"] >= -30) if rounding == "single" else slice(None)
    stage = FixedPoint(case["multiplier"][kept], case["shift"][kept], 0, "int32", rounding=rounding)
    assert_same(ops.requantize(case["x"][kept], stage), case[f"out_{program}"][kept])


def test_quantize_multiplier():
    for case in golden("quantize_multiplier"):
        real = case["real"].astype(np.float64)
        if case["op"] == "acl":  # ACL keeps shifts past 31, which no kernel handles
            shift, kept = case["shift"], case["ok"] & (real >= 0) & (case["shift"] <= 31)
        else:  # a single-rounding build clamps what FixedPoint refuses
            shift, kept = -case["exponent"], (real < 2**30 - 0.25) | (not case["single_rounding"])
        assert kept.mean() > 0.8
        multiplier, ours = quantize_multiplier(real[kept])
        assert_same(multiplier, case["multiplier"][kept])
        assert_same(ours, shift[kept])


def test_gemmlowp_products(ops):
    for case in golden("gemmlowp_gemm"):
        scale = case["multiplier"], case["shift"], case["result_offset"]
        if case["op"] == "fixedpoint":
            stage = FixedPoint(*scale, **output_of(case), rounding="double_saturating")
        else:
            stage = IntegerScale(*scale, **output_of(case), rounding="nearest")
        assert_same(ops.matmul(*operands(case), bias=case["bias"]), case["acc"])
        assert_same(ops.matmul(*operands(case), bias=case["bias"], stage=stage), case["out"])


def test_litert_products(ops):
    for case in golden("litert_fully_connected"):
        x_scale, out_scale, w_scales = case["x_scale"], case["out_scale"], case["w_scales"]
        real = x_scale * w_scales.astype(np.float64) / out_scale
        single = np.float32(x_scale) * w_scales
        mixed = real if case["per_channel"] else single.astype(np.float64) / out_scale
        output = case["out_zero_point"], "int8", case["min"], case["max"]
        stages = {
            "conv_reference": FixedPoint(*quantize_multiplier(real), *output),
            "optimized": FixedPoint(*quantize_multiplier(mixed), *output, "double_up"),
            "reference": FloatScale(real, *output, "float64"),
            "xnnpack": FloatScale(single / np.float32(out_scale), *output),
        }
        x = QArray(case["x"], zero_point=case["x_zero_point"])
        for name, stage in stages.items():
            result = ops.matmul(x, case["w"].T, bias=case["bias"], stage=stage)
            assert_same(result, case[f"out_{name}"])


def test_onnxruntime_products(ops):
    for case in golden("onnxruntime_qlinearmatmul"):
        a, b = (QArray(case[x], zero_point=case[f"{x}_zero_point"]) for x in "ab")
        real = np.float32(case["a_scale"]) * case["b_scales"] / np.float32(case["out_scale"])
        stage = FloatScale(real, case["out_zero_point"], case["out"].dtype)
        assert_same(ops.matmul(a, b, stage=stage), case["out"])


@slow_on_opencl
def test_acl_products(ops):
    for case in golden("acl_matmul"):
        a, b = case["a"], case["b"]
        choice = {"strategy": STRATEGY[case["op"]], "blocks": blocks_of(case)}
        if case.get("overflow"):
            with pytest.raises(OverflowError):
                ops.matmul(a, b, **choice)
            if case["op"] == "native":  # ACL's other two saturate
                assert_same(ops.matmul(a, b, overflow="wrap", **choice), case["out"])
        elif case["depth"]:
            assert_same(ops.matmul(as_3d(a, case), b[:, None], **choice), case["out"])
        else:
            assert_same(ops.matmul(a, b, **choice), case["out"])


@slow_on_opencl
def test_acl_fused_products(ops):
    for case in golden("acl_matmul_fused"):
        scale = case["multipliers"], case["shifts"], case["result_offset"]
        result = ops.matmul(
            *operands(case),
            bias=case.get("bias"),
            stage=FixedPoint(*scale, **output_of(case)),
            strategy="reshaped_only_rhs",
            blocks=blocks_of(case),
        )
        assert_same(as_3d(result, case) if case["depth"] else result, case["out"])


def test_acl_reductions(ops):
    for case in golden("acl_reduction"):
        scalar = 1 if case["scalar"] is None else case["scalar"]
        if case["op"] == "b":
            sums = ops.column_sums(case["x"], scalar=scalar)
        else:
            sums = ops.row_sums(case["x"], scalar=scalar, dot=case["op"] == "a_dot8")
        assert_same(sums, case["out"])


def test_acl_offset_contribution(ops):
    for case in golden("acl_offset_contribution"):
        mm, stage = case["mm"], None
        if case["op"] == "integer" and (case["shifts"] < 0).any():
            continue  # an error here; ACL shifts by the value modulo 32
        if case["op"] != "none":
            kind = FixedPoint if case["op"] == "fixedpoint" else IntegerScale
            scale = case["multipliers"], case["shifts"], case["result_offset"]
            stage = kind(*scale, **output_of(case))
        rows, columns = case.get("sum_row"), case.get("sum_col")
        if case["depth"]:
            rows = None if rows is None else rows.reshape(mm.shape[:-1])
            columns = None if columns is None else columns[:, None]
        result = ops.offset_contribution(
            mm,
            k=case["k"],
            a_zero_point=-case["a_offset"],
            b_zero_point=-case["b_offset"],
            row_sums=rows,
            column_sums=columns,
            bias=case.get("bias"),
            stage=stage,
        )
        assert_same(result, case["out"])


def test_acl_output_stages(ops):
    for case in golden("acl_output_stage"):
        offset, output = case["result_offset"], output_of(case)
        if case["op"] == "float":
            stage = FloatScale(case["real_multiplier"], offset, **output, rounding="acl")
        elif case["op"] != "integer":
            stage = FixedPoint(case["multiplier"], case["shift"], offset, **output)
        elif case["shift"] >= 0:
            stage = IntegerScale(case["multiplier"], case["shift"], offset, **output)
        else:
            continue  # an error here; ACL shifts right all the same
        assert_same(ops.requantize(case["acc"], stage, bias=case.get("bias")), case["out"])


@slow_on_opencl
def test_acl_reshapes(ops):
    for side, sizes in (("lhs", ("m0", "k0", "v0")), ("rhs", ("n0", "k0", "h0"))):
        for case in golden(f"acl_reshape_{side}"):
            options = {name: case[name] for name in (*sizes, "interleave", "transpose")}
            assert_same(getattr(ops, f"reshape_{side}")(case["x"], **options), case["out"])


def test_acl_gemv(ops):
    for case in golden("acl_gemv"):
        x = QArray(case["x"], zero_point=-case["input_offset"])
        w = QArray(case["w"], zero_point=-case["weights_offset"])
        assert_same(ops.gemv(x, w).ravel(), case["out"])


@slow_on_opencl
def test_acl_comparisons(ops):
    for case in golden("acl_compare"):
        a, b = (QArray(case[x], case[f"{x}_scale"], case[f"{x}_zero_point"]) for x in "ab")
        for op in COMPARISONS:
            assert_same(ops.compare(a, b, op), case[f"out_{op}"] == 255)


def test_acl_dequantize(ops):
    for case in golden("acl_misc", "dequantize"):
        q = QArray(case["x"], case["scale"], case["zero_point"])
        assert_same(ops.dequantize(q), case["out"])
