"""Small cases on points from public bug reports. Each test names its report.

Both back ends give the right value. Where the report is about rounding or saturation, the
diagnosis also names the cause from the inputs and the observed values.
"""

import flatbuffers
import numpy as np
import pytest

import lowpcl
from lowpcl import PRESETS, Model, Preset, QArray, QParams, Rule, identify, identify_layer
from lowpcl.core.scaling import make_stage
from lowpcl.tools.networks.tflite.write import to_bytes

RULES = ("double", "double_up", "single", "float64", "float32")
DOUBLES = {"double", "double_saturating", "double_up"}
FLOAT_BIASES = ("bias_first", "bias_last")  # PyTorch's, which are float32 too
ONE = QParams(1.0)


def family(*prefixes):
    """The presets of some runtimes, in all their versions and on all their processors."""
    return tuple(name for name in PRESETS if name.startswith(prefixes))


def by_rule(ops, acc, real, to=ONE):
    return {rule: ops.requantize(acc, make_stage(real, rule, to)).tolist() for rule in RULES}


class Layer:
    """A layer whose accumulators, one for each channel, are `acc`. It scales by 1/4 by default."""

    def __init__(self, operator, acc, a_scale=1.0, b_scale=0.25, to=ONE):
        n = len(acc)
        shapes = {"fully_connected": (n, n), "conv2d": (n, 1, 1, n)}
        self.x = QArray(np.zeros((1, 1, 1, n), np.int8), a_scale)
        self.w = QArray(np.ones(shapes.get(operator, (1, 1, 1, n)), np.int8), b_scale)
        self.operator, self.options = operator, {"bias": acc, "to": to}

    def run(self, ops, like):
        y = getattr(ops, self.operator)(self.x, self.w, **self.options, like=like)
        return y.values.ravel().tolist()

    def identify(self, observed):
        return identify_layer(self.x, self.w, observed, operator=self.operator, **self.options)


def test_five_rules_give_five_answers(ops):
    acc = [5, 10, -10, -6]
    answers = {
        "double": [2, 3, -3, -2],
        "double_up": [2, 3, -2, -1],
        "single": [1, 3, -2, -1],
        "float64": [1, 3, -3, -2],
        "float32": [1, 2, -2, -2],
    }
    assert by_rule(ops, acc, 0.25) == answers
    for rule, observed in answers.items():
        found = identify(acc, observed, a_scale=1, b_scale=0.25, to=ONE)
        assert {*found.roundings} & {*RULES} == {rule}


def test_a_product_that_is_a_tie_only_in_float32(ops):
    """tensorflow/tensorflow#102943"""
    x, w, to = 0.05296124517917633, 0.024093778803944588, QParams(0.11484327912330627, -126)
    layer = Layer("fully_connected", [585], x, w, to)
    assert layer.run(ops, "xnnpack") == layer.run(ops, "onnxruntime") == [-120]
    for rule in RULES[:-1]:
        assert layer.run(ops, Preset("other", {"fully_connected": Rule(rule)})) == [-119]
    found = identify([585], [-120], a_scale=x, b_scale=w, to=to)
    assert {*found.roundings} & {*RULES} == {"float32"}
    assert found.presets == family("xnnpack", "onnxruntime")


def test_rounding_twice_upward_can_miss_the_nearest(ops):
    """tensorflow/tensorflow#104605"""
    assert by_rule(ops, [-7], 0.22) == {rule: [-2] for rule in RULES} | {"double_up": [-1]}
    layer = Layer("conv2d", [-7], b_scale=0.22)
    assert layer.run(ops, "litert-optimized") == [-1]
    found = layer.identify([-1])
    assert (found.roundings, found.presets) == (("double_up",), ("litert-optimized",))


def test_reference_and_optimized_convolutions_disagree(ops):
    """tensorflow/tensorflow#99072"""
    layer = Layer("conv2d", [-10, -6])
    assert layer.run(ops, "litert-reference") == [-3, -2]
    assert layer.run(ops, "litert-optimized") == [-2, -1]
    assert {*layer.identify([-3, -2]).roundings} & {*RULES} == {"double", "float64"}
    assert "litert-reference" in layer.identify([-3, -2]).presets
    assert layer.identify([-2, -1]).roundings == ("double_up", "single")
    once = {"cmsis-nn-single", "cmsis-nn-single-2026-08", "tosa"}
    assert {*layer.identify([-2, -1]).presets} == {*family("litert-optimized"), *once}


def test_one_runtime_rounds_two_operators_differently(ops):
    """google-ai-edge/LiteRT#8567, ARM-software/CMSIS-NN#214"""
    conv, dense = Layer("conv2d", [5]), Layer("fully_connected", [5])
    assert conv.run(ops, "litert-reference") + dense.run(ops, "litert-reference") == [2, 1]
    assert conv.run(ops, "tflite-micro") + dense.run(ops, "tflite-micro") == [2, 2]
    twice, once = conv.identify([2]), dense.identify([1])
    assert {*twice.roundings} == DOUBLES and "float64" in once.roundings
    assert {*twice.presets} & {*once.presets} == {"litert-reference"}


def test_delegated_and_built_in_operators_disagree(ops):
    """google-ai-edge/LiteRT#7441"""
    layer = Layer("conv2d", [5, 10])
    assert layer.run(ops, "xnnpack") == [1, 2]
    assert layer.run(ops, "litert-optimized") == [2, 3]
    assert by_rule(ops, [5, 10], 0.25)["single"] == [1, 3]
    found = layer.identify([1, 2])
    assert found.roundings == ("float32", *FLOAT_BIASES)
    assert {*found.presets} == {*family("xnnpack", "onnxruntime", "torch")}
    assert {*layer.identify([2, 3]).roundings} == DOUBLES


def test_channels_left_over_from_groups_of_eight(ops):
    """tensorflow/tflite-micro#3046"""
    layer, observed = Layer("depthwise_conv2d", [-6] * 12), [-1] * 8 + [-2] * 4
    assert layer.run(ops, "tflite-micro") == [-2] * 12
    assert layer.run(ops, "litert-optimized") == observed
    found = layer.identify(observed)
    assert (found.faults, found.presets) == (("leftover_channels",), family("litert-optimized"))
    assert (found.fits[0].rounding, found.fits[0].detail) == (
        "double_up",
        "double after groups of 8",
    )


def test_a_float32_product_of_scales_changes_the_multiplier():
    """tensorflow/tensorflow#23800"""
    for form, multiplier in (("float64", 1649267456), ("float32_product", 1649267495)):
        like = Preset("chip", {"fully_connected": Rule("double", form)})
        stage = lowpcl.output_stage(0.1, 0.003, QParams(0.1), like=like)
        assert (stage.multiplier, stage.shift) == (multiplier, 8)

    # The two differ by 2 parts in 10**8, which only a wide result can show.
    acc, to = np.arange(10_900_000, 10_901_000), QParams(0.1, 0, "int16")
    observed = (((acc * 1649267495 + 2**30) >> 31) + 128) >> 8
    found = identify(acc, observed, a_scale=0.1, b_scale=0.003, to=to)
    assert {stage.multiplier for stage in found.matches} == {1649267495}


def test_extreme_multipliers():
    """google/ruy#300, ARM-software/CMSIS-NN#114"""
    multipliers, shifts = lowpcl.quantize_multiplier([1, 1 - 2**-33, 2**-32, 2**-33, 0, 2**30])
    assert multipliers.tolist() == [2**30, 2**30, 2**30, 0, 0, 2**30]
    assert shifts.tolist() == [-1, -1, 31, 0, 0, -31]
    with pytest.raises(ValueError, match="shift is -31"):
        lowpcl.FixedPoint(2**30, -31, rounding="single")


def test_a_multiplier_above_one(ops):
    """tensorflow/tensorflow#61698"""
    assert lowpcl.quantize_multiplier(2.5) == (1342177280, -2)
    for rule, result in by_rule(ops, [3, -3, 100], 2.5).items():
        assert result == [8, -8 if "float" in rule else -7, 127]
    layer = Layer("conv2d", [3, -3, 100], b_scale=2.5)
    assert {*layer.identify([8, -7, 127]).roundings} == {*DOUBLES, "single"}
    assert {*layer.identify([8, -8, 127]).roundings} == {"float32", "float64", "acl", *FLOAT_BIASES}


def test_pairs_of_products_do_not_saturate(ops):
    """pytorch/pytorch#44939"""
    a, b = np.uint8([211, 171]), np.int8([[71], [107]])
    assert ops.matmul(a, b).tolist() == [33278]
    assert identify_layer(a, b, [33278], operator="matmul").verdict.startswith("The exact sums fit")
    # With one pair, a 16-bit accumulator gives the same.
    faults = identify_layer(a, b, [32767], operator="matmul").faults
    assert faults == ("saturating_pairs", "saturating_accumulator")


def test_zero_points_are_subtracted(ops):
    """ARM-software/ComputeLibrary#1033"""
    a, b = QArray(np.uint8([130, 126]), 1, 128), QArray(np.uint8([[5], [1]]), 1, 3)
    assert ops.matmul(a, b).tolist() == [8]
    (fit,) = identify_layer(a, b, [3080], operator="matmul").fits
    assert fit.fault == "zero_point_sign" and "the input's and the weights'" in fit.detail


def test_results_saturate(ops):
    """onnx/onnx#7835"""
    a, b, to = np.int8([-100]), np.int8([[100]]), QParams(0.5)
    for rule in RULES:
        assert ops.matmul(a, b, stage=make_stage(2, rule, to)).tolist() == [-128]
    wrapped = [-20000 + 78 * 256]
    assert identify_layer(a, b, wrapped, operator="matmul", to=to).faults == ("wrapping_output",)


def test_zero_points_per_row(ops):
    """microsoft/onnxruntime#27897"""
    a = QArray(np.uint8([[11, 12], [23, 24]]), zero_point=[10, 20], axis=0)
    assert ops.matmul(a, np.uint8([[1, 2], [3, 4]])).tolist() == [[7, 10], [15, 22]]


def test_an_accumulator_that_overflows_is_reported(ops):
    """onera/acetone#51"""
    high = np.full(33026, 255, np.uint8)
    low = QArray(high * 0, zero_point=255)
    assert ops.matmul(high[1:], high[1:]) == 2147450625
    for a, sign in ((high, 1), (low, -1)):
        with pytest.raises(OverflowError, match=f"is {sign * 2147515650},"):
            ops.matmul(a, high)
        assert ops.matmul(a, high, overflow="wrap") == sign * -2147451646
    assert ops.matmul(low, high, bias=[32002]) == -(2**31)
    (fit,) = identify_layer(high, high[:, None], [-2147451646], operator="matmul").fits
    assert (fit.fault, fit.detail) == ("wrapping_accumulator", "32 bits")


def test_ties_in_quantize(ops):
    """tenstorrent/tt-metal#56525"""
    x, to = [0.5, 1.5, 2.5, -0.5, -1.5, -2.5], QParams(1, 1)
    model = Model.start((6,)).then("quantize", to=to)
    for ties, expected in (("even", [1, 3, 3, 1, -1, -1]), ("away", [2, 3, 4, 0, -1, -2])):
        assert ops.quantize(x, to, ties=ties).values.tolist() == expected
        assert {*identify_layer(model, x, expected).roundings} & {"even", "away"} == {ties}
    assert ops.quantize([0.49999997], to, ties="away").values.tolist() == [1]


@pytest.mark.parametrize("operator", ["conv2d", "depthwise_conv2d"])
def test_convolutions_pad_with_the_zero_point(ops, operator):
    """pytorch/pytorch#53807"""
    x, w = QArray(np.int8([[[[12]]]]), zero_point=10), QArray(np.ones((1, 3, 3, 1), np.int8))
    assert getattr(ops, operator)(x, w, to=ONE, padding=1).values.tolist() == [[[[2]]]]
    assert identify_layer(x, w, [-78], operator=operator, padding=1).faults == ("raw_zero_padding",)


ROWS, VECTOR = np.int8([[1, 2], [3, 4], [5, 6]]), np.int8([2, -1])


def test_an_odd_number_of_rows_leaves_the_bytes_after_the_output(strategy):
    """ggml-org/llama.cpp#25640"""
    memory = lowpcl.to_device(np.full(64, 99, np.int32))
    lowpcl.matmul(lowpcl.to_device(ROWS), VECTOR, strategy=strategy, out=memory[:3])
    assert memory.get().tolist() == [0, 2, 4] + [99] * 61


def test_an_odd_number_of_rows_in_gemv(ops):
    """ggml-org/llama.cpp#25640. The Oclgrind tests watch this kernel's stores."""
    assert ops.gemv(ROWS, VECTOR).tolist() == [0, 2, 4]


def test_a_mislabelled_bias_axis(ops, tmp_path):
    """tensorflow/tflite-micro#2680"""
    w = QArray(np.ones((1, 1, 1, 8), np.int8), np.arange(1, 9), axis=3)
    model = Model.start((1, 1, 1, 8), ONE).then("depthwise_conv2d", w, [*range(8)])
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    content = schema.ModelT.InitFromPackedBuf(to_bytes(model))
    bias = content.subgraphs[0].tensors[2]
    assert list(bias.shape) == [8] == [len(bias.quantization.scale)]
    bias.quantization.quantizedDimension = 3
    builder = flatbuffers.Builder()
    builder.Finish(content.Pack(builder), b"TFL3")
    (tmp_path / "model.tflite").write_bytes(builder.Output())
    y = ops.run(lowpcl.load_tflite(tmp_path / "model.tflite"), np.ones((1, 1, 1, 8), np.int8))
    assert y.ravel().tolist() == [1, 4, 9, 16, 25, 36, 49, 64]
