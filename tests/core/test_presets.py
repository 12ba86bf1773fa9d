"""Each preset against its runtime. Inputs sit at rounding boundaries, where the rules differ."""

import copy
import dataclasses
import functools
import itertools
import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from oracles import TFLITE_LIKES, live_onnx, live_run
from support import assert_same, golden, random_values

import lowpcl
from lowpcl import PRESETS, Preset, QArray, QParams, Rule, output_stage, reference
from lowpcl.core.scaling import MULTIPLIER_FORMS
from lowpcl.presets.weighted import WEIGHTED
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.operators.base import OPERATORS

ROOT = Path(__file__).parents[2]
# TFLite Micro has no uint8 layers.
RUNTIMES = [(like, "int8") for like in TFLITE_LIKES] + [
    (like, "uint8") for like in TFLITE_LIKES[1:]
]
each_runtime = pytest.mark.parametrize(("like", "dtype"), RUNTIMES)


def params(rng, dtype, round_scale=True):
    """Scales in small whole ratios put many results on ties."""
    scale = rng.integers(1, 13) * 0.01 if round_scale else rng.uniform(0.01, 0.1)
    return QParams(scale, int(rng.integers(-30, 30)) + 128 * (dtype == "uint8"), dtype)


def operand(rng, shape, dtype):
    given = params(rng, dtype)
    return QArray(random_values(rng, shape, dtype), given.scale, given.zero_point)


def agree(like, x, operator, *operands, **options):
    model = Model.start(x.shape, getattr(x, "params", None)).then(operator, *operands, **options)
    assert_same(reference.run(model, x, like=like), live_run(model, getattr(x, "values", x), like))


def boundary_layer(rng, operator, dtype, per_channel, huge):
    """x, w, bias and to, such that each channel's accumulators step across ties.

    Small accumulators separate the roundings, and huge ones the ways to form the multiplier.
    """
    given, to, n = params(rng, dtype, False), params(rng, dtype, False), 45
    real = rng.uniform(0.5, 1, n if per_channel else 1) * (2**-21 if huge else 0.2)
    scales = np.float32(real * to.scale / given.scale)
    real = np.float64(given.scale) * scales / to.scale
    bias = np.int32(np.rint((rng.integers(-90, 90, n) + 0.5) / real))
    depthwise, zero = operator == "depthwise_conv2d", 128 * (dtype == "uint8")
    steps = (np.arange(-90, 90) + given.zero_point).astype(dtype).reshape(1, 1, -1, 1)
    x = QArray(steps.repeat(n if depthwise else 1, 3), given.scale, given.zero_point)
    shape = (1, 1, 1, n) if depthwise else (n, 1) if operator == "fully_connected" else (n, 1, 1, 1)
    w = QArray(
        np.full(shape, zero + 1, dtype), scales, zero, 3 * depthwise if per_channel else None
    )
    return x, w, bias, to


def boundary_layers(rng, operator, dtype):
    for per_channel, huge in itertools.product({False, dtype == "int8"}, [False, True] * 4):
        yield boundary_layer(rng, operator, dtype, per_channel, huge)


@each_runtime
@pytest.mark.parametrize("operator", WEIGHTED)
def test_output_stages(rng, like, dtype, operator):
    for x, w, bias, to in boundary_layers(rng, operator, dtype):
        agree(like, x, operator, w, bias, to=to)


def test_the_boundary_layers_tell_the_rules_apart(rng):
    layers, results = list(boundary_layers(rng, "fully_connected", "int8")), {}
    for rounding in ("double", "double_up", "single", "float32", "float64"):
        for form in MULTIPLIER_FORMS:
            like = Preset("trial", {"fully_connected": Rule(rounding, form)})
            outputs = [
                reference.fully_connected(*layer[:3], to=layer[3], like=like) for layer in layers
            ]
            results[rounding, form] = b"".join(y.values.tobytes() for y in outputs)
    for rule in [("double", "float64"), ("double_up", "float64"), ("float64", "float64")]:
        assert list(results.values()).count(results[rule]) == 1
    assert list(results.values()).count(results["float32", "float32"]) == 2  # and float32_product


@each_runtime
def test_windows_and_activations(rng, like, dtype):
    zero = 128 * (dtype == "uint8")
    for _ in range(12):
        x, size = operand(rng, (2, 8, 9, 5), dtype), rng.integers(1, 4, 2)
        options = {
            "stride": rng.integers(1, 4, 2),
            "padding": ["same", "valid"][rng.integers(2)],
            "activation": [None, "relu", "relu6", "relu_n1_to_1"][rng.integers(4)],
        }
        for kind in ("max", "average"):
            agree(like, x, "pool2d", kind=kind, size=size, **options)
        options |= {"dilation": rng.integers(1, 3, 2), "to": params(rng, dtype)}
        for operator, shape in (("conv2d", (7, *size, 5)), ("depthwise_conv2d", (1, *size, 15))):
            w = QArray(random_values(rng, shape, dtype), 0.002, zero)
            agree(like, x, operator, w, **options)
        agree(like, x, "pad", widths=rng.integers(0, 3, (4, 2)))


@each_runtime
def test_the_upper_bound_of_relu6_on_a_tie(rng, like, dtype):
    x, zero = QArray(np.full((1, 2, 2, 1), np.iinfo(dtype).max, dtype)), 128 * (dtype == "uint8")
    one = QArray(np.full((1, 1, 1, 1), zero + 1, dtype), 1, zero)
    for _ in range(8):
        to = QParams(6 / (rng.integers(20, 90) + 0.5), params(rng, dtype).zero_point, dtype)
        agree(like, x, "conv2d", one, to=to, activation="relu6")
        agree(like, x, "add", one, to=to, activation="relu6")
        for kind in ("max", "average"):
            same = QArray(x.values, to.scale, to.zero_point)
            agree(like, same, "pool2d", kind=kind, size=2, activation="relu6")


BROADCASTS = [
    ((9, 301), (9, 301)),
    ((300, 31), (31,)),
    ((99, 31), (1,)),
    ((99, 1), (1, 31)),
    ((60, 5, 9), (1, 5, 9)),
    ((20, 1, 19), (1, 20, 19)),
    ((20, 1, 19), (1, 20, 1)),
]


@each_runtime
def test_add(rng, like, dtype):
    for shapes in BROADCASTS * 12:
        agree(
            like,
            operand(rng, shapes[0], dtype),
            "add",
            operand(rng, shapes[1], dtype),
            to=params(rng, dtype),
        )
    for _ in range(9):  # one scale is too small for XNNPACK, which leaves the layer to LiteRT
        tiny = QArray(random_values(rng, 9999, dtype), 8e-6)
        agree(like, operand(rng, 9999, dtype), "add", tiny, to=params(rng, dtype))


@each_runtime
def test_sums_that_pass_16_bits(rng, like, dtype):
    for shapes, ratio in itertools.product(BROADCASTS[:4], (64.1, 300, 5000)):
        a, b = (operand(rng, shape, dtype) for shape in shapes)
        zero_point = params(rng, dtype).zero_point
        agree(like, a, "add", b, to=QParams(a.params.scale / ratio, zero_point, dtype))


@each_runtime
def test_mean(rng, like, dtype):
    for shape, axis in [((40, 2, 3, 39), (1, 2)), ((9, 7, 2, 64), (2, 1)), ((999, 10), -1)] * 8:
        for keepdims in (False, True):
            x = operand(rng, shape, dtype)
            to = params(rng, dtype) if rng.random() < 0.7 else x.params
            agree(like, x, "mean", axis=axis, keepdims=keepdims, to=to)


@each_runtime
def test_softmax(rng, like, dtype):
    for columns, scale in itertools.product((2, 10, 101), (0.003, 0.02, 0.07, 0.3, 1.7)):
        x = QArray(random_values(rng, (40000 // columns, columns), dtype), scale, 9)
        agree(like, x, "softmax", beta=rng.choice([1, 0.7]))


@each_runtime
def test_quantize_and_dequantize(rng, like, dtype):
    for size in (7, 15, 15, 1007) * 6:
        to = params(rng, dtype, False)
        agree(like, np.float32((rng.integers(-90, 90, size) + 0.5) * to.scale), "quantize", to=to)
        x = operand(rng, (size,), dtype)
        agree(like, x, "dequantize")
        for to in (params(rng, "int8"), params(rng, "uint8"), QParams(99, 0, dtype)):
            agree(like, x, "quantize", to=to)


def onnx_arguments(*quantized):
    for q in quantized:
        given = getattr(q, "params", q)
        yield from [q.values] if isinstance(q, QArray) else []
        yield given.scale
        yield np.full(np.shape(given.scale), given.zero_point, given.dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_onnxruntime(rng, dtype):
    like, microsoft = "onnxruntime", {"domain": "com.microsoft"}
    for x, w, bias, to in boundary_layers(rng, "conv2d", dtype):
        nchw = QArray(x.values.transpose(0, 3, 1, 2), x.params.scale, x.params.zero_point)
        expected = live_onnx("QLinearConv", *onnx_arguments(nchw, w, to), bias).transpose(
            0, 2, 3, 1
        )
        assert_same(reference.conv2d(x, w, bias, to=to, like=like).values, expected)
    for x, w, bias, to in boundary_layers(rng, "depthwise_conv2d", dtype):
        nchw = QArray(x.values.transpose(0, 3, 1, 2), x.params.scale, x.params.zero_point)
        arguments = list(onnx_arguments(nchw, w, to))
        arguments[3] = w.values.T
        expected = live_onnx("QLinearConv", *arguments, bias, group=len(bias)).transpose(0, 2, 3, 1)
        assert_same(reference.depthwise_conv2d(x, w, bias, to=to, like=like).values, expected)
    for shapes in [*BROADCASTS, *(pair[::-1] for pair in BROADCASTS)] * 3:
        a, b, to = *(operand(rng, shape, dtype) for shape in shapes), params(rng, dtype)
        expected = live_onnx("QLinearAdd", *onnx_arguments(a, b, to), **microsoft)
        assert_same(reference.add(a, b, to=to, like=like).values, expected)
    for _ in range(10):
        x, to = operand(rng, (9, 99, 2, 3), dtype), params(rng, dtype)
        expected = live_onnx("QLinearGlobalAveragePool", *onnx_arguments(x, to), **microsoft)
        assert_same(reference.mean(x, (2, 3), to=to, keepdims=True, like=like).values, expected)
        x, w = operand(rng, (999, 1), dtype), QArray(rng.integers(1, 9, (9, 1), dtype), 0.25)
        expected = live_onnx("QLinearMatMul", *onnx_arguments(x, QArray(w.values.T, 0.25), to))
        assert_same(reference.fully_connected(x, w, to=to, like=like).values, expected)
        ties = np.float32((rng.integers(-90, 90, 999) + 0.5) * to.scale)
        result = reference.run(Model.start([999]).then("quantize", to=to), ties, like=like)
        assert_same(result, live_onnx("QuantizeLinear", ties, *onnx_arguments(to)))
        result = reference.run(Model.start(x.shape, x.params).then("dequantize"), x, like=like)
        assert_same(result, live_onnx("DequantizeLinear", *onnx_arguments(x)))
        x = operand(rng, (1, 2, 5, 5), dtype)
        result = reference.pool2d(x, "max", 2, stride=1, padding=1, layout="NCHW", like=like)
        assert_same(
            result.values, live_onnx("MaxPool", x.values, kernel_shape=[2, 2], pads=[1] * 4)
        )
        to = QParams(6 / (rng.integers(20, 90) + 0.5), to.zero_point, dtype)
        six = live_onnx("QuantizeLinear", np.float32([6]), *onnx_arguments(to))
        assert output_stage(1, 1, to, like=like, activation="relu6").max == six


def test_litert_vectors():
    for case in golden("litert_fully_connected"):
        x, to = (
            QArray(case["x"], case["x_scale"], case["x_zero_point"]),
            QParams(case["out_scale"], case["out_zero_point"]),
        )
        w = QArray(case["w"], case["w_scales"], axis=0)
        activation = (
            None
            if (case["min"], case["max"]) == (-128, 127)
            else "relu"
            if case["max"] == 127
            else "relu6"
        )
        for like, name in zip(
            TFLITE_LIKES, ("conv_reference", "reference", "optimized", "xnnpack"), strict=True
        ):
            y = reference.fully_connected(
                x, w, case["bias"], to=to, activation=activation, like=like
            )
            assert_same(y.values, case[f"out_{name}"])


def test_onnxruntime_vectors():
    for case in golden("onnxruntime_qlinearmatmul"):
        a, b = (QArray(case[name], zero_point=case[f"{name}_zero_point"]) for name in "ab")
        to = QParams(case["out_scale"], case["out_zero_point"], case["out"].dtype)
        stage = output_stage(case["a_scale"], case["b_scales"], to, like="onnxruntime")
        assert_same(reference.matmul(a, b, stage=stage), case["out"])


def test_acl_forms_its_multiplier_as_its_vectors_show():
    for case in golden("quantize_multiplier", "acl"):
        kept = case["ok"] & (case["real"] >= 2**-32) & (case["real"] < 2**30)
        stage = output_stage(1.0, case["real"][kept], QParams(1.0), like="acl")
        assert_same(stage.multiplier, case["multiplier"][kept])
        assert_same(stage.shift, case["shift"][kept])
    assert output_stage(0.1, 0.003, QParams(0.7), like="acl").multiplier % 128 == 0  # a float32


@pytest.mark.parametrize("like", ["acl", "gemmlowp"])
def test_acl_and_gemmlowp_round_as_their_vectors_show(like):
    rounding = PRESETS[like].rule("fully_connected").rounding
    for case in golden("requantize"):
        stage = lowpcl.FixedPoint(
            case["multiplier"], case["shift"], dtype="int32", rounding=rounding
        )
        assert_same(reference.requantize(case["x"], stage), case[f"out_{like}"])


def test_a_float32_product_changes_the_integer_multiplier():
    """tensorflow/tensorflow#23800"""
    product = Preset("product", {"fully_connected": Rule("double", "float32_product")})
    stages = [
        output_stage(0.1, 0.003, QParams(0.1), like=like) for like in ("tflite-micro", product)
    ]
    assert [(s.multiplier, s.shift) for s in stages] == [(1649267456, 8), (1649267495, 8)]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"conv": Rule("double")}, "'conv'"),
        ({"conv2d/int2": Rule("double")}, "'int2'"),
        ({"conv2d": Rule("floor")}, "rounding of conv2d"),
        ({"conv2d": Rule("double", "float16")}, "multiplier of conv2d"),
        ({"conv2d": Rule("double", group=0)}, "group of conv2d"),
    ],
)
def test_a_preset_is_checked(rules, message):
    with pytest.raises(ValueError, match=message):
        Preset("chip", rules)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_fallback_declines_what_it_would_decline_alone(rng, dtype):
    a, b = (QArray(random_values(rng, 9999, dtype), scale) for scale in (0.0004, 0.5))
    mine, to = Preset("mine", {}, fallback="xnnpack"), QParams(1, 0, dtype)
    for name, operands, options in [
        ("add", (a, b), {}),
        ("multiply", (a, b), {}),
        ("activation", (b, "leaky_relu"), {"alpha": 0.001}),
    ]:
        call = getattr(reference, name)
        results = [call(*operands, to=to, like=like, **options) for like in (mine, "xnnpack")]
        assert_same(*results)


def test_onnxruntime_adds_no_int16_with_or_without_vnni():
    x = QArray(np.int16([1]))
    with pytest.raises(ValueError, match="no rule for add"):
        reference.add(x, x, to=x.params, like="onnxruntime-no-vnni")


def test_a_preset_survives_pickling():
    assert pickle.loads(pickle.dumps(PRESETS["xnnpack"])) == PRESETS["xnnpack"]


@pytest.mark.parametrize("name", PRESETS)
def test_a_deep_copy_gives_the_same_bytes(rng, name):
    """So no code goes by a preset's name or identity."""
    copied = dataclasses.replace(copy.deepcopy(PRESETS[name]), name="another")
    a, b = operand(rng, (1, 6, 6, 24), "int8"), operand(rng, (1, 6, 6, 24), "int8")
    w, to = QArray(rng.integers(-3, 4, (1, 3, 3, 24), "int8"), 0.25), params(rng, "int8")
    for function, operands, options in [
        ("depthwise_conv2d", (a, w), {"to": to}),
        ("add", (a, b), {"to": to}),
        ("multiply", (a, b), {"to": to}),
        ("activation", (a, "hard_swish"), {}),
        ("pool2d", (a, "average", 2), {}),
        ("softmax", (a,), {}),
    ]:
        call = functools.partial(getattr(reference, function), *operands, **options)
        try:
            expected = call(like=name)
        except ValueError:
            with pytest.raises(ValueError, match="'another', which has no rule"):
                call(like=copied)
        else:
            assert_same(call(like=copied), expected)


def test_a_preset_that_falls_back_on_acl_has_acls_functions(ops):
    mine, one = Preset("mine", {}, fallback="acl"), QArray(np.int8([1]), 0.5)
    x = QArray(np.int8([5, 10, -10, -6]), 0.5)
    assert ops.multiply(x, one, to=QParams(1), like=mine).values.tolist() == [1, 2, -2, -2]
    assert ops.prelu(x, one, to=QParams(1), like=mine).values.tolist() == [2, 5, -2, -2]
    assert ops.activation(x, "bounded_relu", alpha=4, like=mine).values.tolist() == [5, 8, 0, 0]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("rounding", ["weighted_sum", "weighted_sum_away", "fused", "float32"])
def test_a_rule_with_no_conditions_is_sound_or_refuses(rng, rounding, dtype):
    """Its runtime would leave these scales and types to other kernels."""
    mine, refused = Preset("mine", {"add": Rule(rounding)}), 0
    for ratio in 2.0 ** np.arange(-70, 70, 3):
        a, b = (QArray(random_values(rng, 99, dtype), s, 3) for s in (ratio, ratio * 0.7))
        try:
            y = reference.add(a, b, to=QParams(1, 5, dtype), like=mine).values
        except ValueError as error:
            assert "to has scale 1.0" in str(error)
            refused += 1
        else:
            terms = [(x.values.astype(float) - 3) * float(x.params.scale) for x in (a, b)]
            exact = np.clip(sum(terms) + 5, np.iinfo(dtype).min, np.iinfo(dtype).max)
            assert np.abs(y - exact).max() <= 1, ratio
    assert refused < 32


def test_xnnpack_on_arm_has_all_the_rules_that_it_has_on_x86():
    arm, x86 = PRESETS["xnnpack-arm64"], PRESETS["xnnpack"]
    differing = {key for key, rule in x86.rules.items() if arm.rules[key] != rule}
    assert differing == {"mean", "sum", "dynamic_range/pointwise"}
    assert arm.refuses == x86.refuses


def test_only_float_results_are_close():
    close = {
        key.partition("/")[0]
        for p in PRESETS.values()
        for key, rule in p.rules.items()
        if rule.inexact
    }
    assert close <= {"block_sum", "detection", "dynamic_dense", "dynamic_range", "float_function"}


def test_the_manual_shows_the_presets_as_they_are():
    script = runpy.run_path(str(ROOT / "scripts/rules_table.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run scripts/rules_table.py"


def test_every_rounding_and_case_is_explained():
    """In the manual, or else in the comments of presets/choices. A case may be an operator."""
    manual = (ROOT / "docs/runtimes.md").read_text("utf-8")
    choices = "".join(p.read_text("utf-8") for p in ROOT.glob("lowpcl/presets/choices/*.toml"))
    for name, preset in PRESETS.items():
        assert preset.runtime and preset.version and preset.evidence, name
        for key, rule in preset.rules.items():
            operator, *case = key.split("/")
            words = {rule.rounding, rule.multiplier, rule.leftover, *case} - {None, *OPERATORS}
            missing = [word for word in words if f"`{word}`" not in manual]
            assert not missing or re.search(rf"^#.*\n\[{operator}\]", choices, re.MULTILINE), key


def test_a_rule_with_numpys_integers_is_saved(tmp_path):
    chip = Preset("chip", {"conv2d": Rule("single", accumulator=np.int64(20))})
    assert lowpcl.load_preset(chip.save(tmp_path / "chip.toml")).rules["conv2d"].accumulator == 20
