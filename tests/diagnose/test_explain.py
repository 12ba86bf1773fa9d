import re
from fractions import Fraction

import boards
import numpy as np
import pytest
from support import data_path, random_operand, random_stage, random_values

import lowpcl
from lowpcl import (
    PRESETS,
    FixedPoint,
    Model,
    Preset,
    QArray,
    QParams,
    Rule,
    digits_model,
    explain,
    reference,
)
from lowpcl.core.stages import ROUNDINGS
from lowpcl.presets import NoRule
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum


def test_every_step_by_hand():
    a, b = QArray(np.uint8([[130, 126]]), 0.5, 128), QArray(np.uint8([[5], [1]]), 0.5, 3)
    why = explain(a, b, (0, 0), bias=[-3], to=QParams(1.0, 10), activation="relu")
    assert why.steps == {
        "raw sum": 776,
        "input zero point": -768,
        "weight zero point": -768,
        "both zero points": 768,
        "bias": -3,
        "accumulator": 5,
        "multiplier": 2**30,
        "shift": 1,
        "left shift": 5,
        "high multiply": 3,
        "rounding shift": 2,
        "zero point": 12,
        "clamp": 12,
    }
    assert (why.result, why.exact, why.tie_distance) == (12, Fraction(45, 4), 0.25)
    assert {rule for rule, y in why.others.items() if y == 11} == {
        *("single", "float32", "float64", "acl")
    }
    for shown in (repr(why), why._repr_html_()):
        for part in ("is 12, with rounding double", "3 / 2^1 = 1.5", "11.25", "to [10, 127]"):
            assert part in shown


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_agrees_with_matmul(rng, rounding):
    a, b = random_operand(rng, (2, 1, 3, 9), "uint8", -2), random_operand(rng, (2, 9, 4), "int8", 2)
    bias, stage = rng.integers(-999, 999, 4, np.int32), random_stage(rng, rounding, 4)
    acc, y = reference.matmul(a, b, bias=bias), reference.matmul(a, b, bias=bias, stage=stage)
    for index in np.ndindex(y.shape):
        why = explain(a, b, index, bias=bias, stage=stage)
        assert why.steps["accumulator"] == acc[index]
        assert why.result == why.others[rounding] == y[index]
        *_, before_clamp, _ = why.steps.values()
        assert abs(before_clamp - why.exact) <= 1
        assert np.clip(before_clamp, stage.min or -128, stage.max or 127) == y[index]


def test_vectors_and_plain_products():
    a, b = np.int8([[1, 2], [3, 4]]), QArray(np.int8([[5, 6], [7, 8]]), [0.5, 0.25], axis=1)
    assert explain(a, b, (-1, 0)).result == 43
    assert explain(a[1], b, 1, to=QParams(1.0)).exact == Fraction(50, 4)
    assert explain(a, a[0], 1).result == 11
    assert explain(a[0], a[1], ()).result == 11


@pytest.mark.parametrize("like", ["tflite-micro", "litert-optimized", "xnnpack"])
def test_agrees_with_a_model(rng, like):
    model, x = digits_model(), random_values(rng, (2, 8, 8, 1), np.int8)
    values = reference.trace(model, x, like=like)
    for number in (0, 1, 2, 4):
        y = values[model.layers[number].output].values
        for index in [(0,) * y.ndim, (-1,) * y.ndim, *rng.integers(0, y.shape, (6, y.ndim))]:
            assert explain(model, values, index, layer=number, like=like).result == y[(*index,)]
        assert explain(model, x, index, layer=number, like=like).result == y[(*index,)]


def test_leftover_channels_show_their_own_rule():
    x, w = (QArray(np.full((1, 1, 1, 12), v, np.int8), 0.5) for v in (-6, 1))
    options = {"operator": "depthwise_conv2d", "to": QParams(1.0), "like": "litert-optimized"}
    assert "is -1, with rounding double_up." in repr(explain(x, w, (0, 0, 0, 7), **options))
    assert "is -2, with rounding double." in repr(explain(x, w, (0, 0, 0, 8), **options))


def test_shows_where_the_form_of_the_multiplier_matters():
    a, b = QArray(np.int8([0]), 0.05296124517917633), QArray(np.int8([0]), 0.024093778803944588)
    why = explain(a, b, (), bias=[585], to=QParams(0.11484327912330627, -126), like="xnnpack")
    assert (why.result, why.steps["product"], why.others["double"]) == (-120, 6.5, -119)
    assert (why.others["float32"], why.others["float32/float32"]) == (-119, -120)
    assert 0 < why.tie_distance < 1e-6


def test_overflows_are_pointed_out():
    full = np.full(33026, 255, np.uint8)
    assert "is 2147515650, which overflows int32" in repr(explain(full, full, ()))
    for rounding, word, held in (
        ("double", "wraps", 0),
        ("double_saturating", "saturates", 2**31 - 1),
    ):
        stage = FixedPoint(2**30, -2, rounding=rounding)
        why = explain(np.int8([0]), np.int8([0]), (), bias=[2**30], stage=stage)
        assert why.steps["left shift"] == held and f"which {word} in int32" in repr(why)


def test_a_sum_by_hand():
    a, b = QArray(np.int8([7]), 0.5, 2), QArray(np.int8([-3]), 0.25, -4)
    why = explain(a, b, 0, operator="add", to=QParams(0.5, 10))
    assert (why.steps["a less zero point"], why.steps["b less zero point"]) == (5, 1)
    assert (why.steps["a rescaled"], why.steps["b rescaled"]) == (5 << 19, 1 << 18)
    assert (why.steps["sum"], why.exact, why.result) == (11 << 18, Fraction(31, 2), 16)
    assert why.others["fused"] == 16 and why.others["float32"] == 16


def test_a_product_by_hand():
    a, b = QArray(np.int8([5, 10, -10, -6]), 0.5), QArray(np.int8([1]), 0.5)
    whys = [explain(a, b, i, operator="multiply", to=QParams(1.0)) for i in range(4)]
    assert [why.result for why in whys] == [2, 3, -3, -2]
    assert [why.others["float32"] for why in whys] == [1, 2, -2, -2]
    assert (whys[0].steps["high multiply"], whys[0].exact) == (3, Fraction(5, 4))


def test_pooling_and_the_mean_by_hand():
    x = QArray(np.int8([-10, -10, -11, -11]).reshape(1, 2, 2, 1), 1.0, -128)
    why = explain(x, None, (0, 0, 0, 0), operator="pool2d", kind="average", size=2)
    assert why.steps == {"count": 4, "sum": -42, "divide": -11, "clamp": -11}
    assert (why.exact, why.others["centred"]) == (Fraction(-21, 2), -10)
    corner = {"operator": "pool2d", "kind": "max", "size": 2, "stride": 1, "padding": "same"}
    assert explain(x, None, (0, 1, 0, 0), **corner).steps["count"] == 2
    why = explain(x, None, (0, 0), operator="mean", axis=(1, 2), to=QParams(2.0))
    assert (why.steps["accumulator"], why.exact, why.result) == (470, Fraction(235, 4), 59)


WITHOUT_WEIGHTS = {
    "add": {"activation": "relu"},
    "subtract": {},
    "multiply": {},
    "pool2d": {"kind": "average", "size": 3, "stride": 2, "padding": "same"},
    "mean": {"axis": (1, 2), "keepdims": True},
    "sum": {"axis": 1},
}


@pytest.mark.parametrize(
    "dtype", ["int8", *(pytest.param(t, marks=pytest.mark.sweep) for t in ("uint8", "int16"))]
)
@pytest.mark.parametrize("operator", WITHOUT_WEIGHTS)
def test_the_steps_lead_to_the_result_under_every_preset(rng, operator, dtype):
    zero, shape, tried = {"int8": -3, "uint8": 120, "int16": 0}[dtype], (1, 3, 4, 19), set()
    x, given = random_values(rng, shape, dtype), QParams(0.5, zero, dtype)
    other = QArray(random_values(rng, shape[3:], dtype), 0.1875, zero)
    operands = [other] if operator in ("add", "subtract", "multiply") else []
    scale = {"pool2d": 0.5, "multiply": 4.0 ** (4 * x.itemsize - 2)}.get(operator, 0.75)
    options = {"to": QParams(scale, zero, dtype), **WITHOUT_WEIGHTS[operator]}
    model = Model.start(shape, given).then(operator, *operands, **options)
    for like in PRESETS:
        try:
            y = reference.run(model, x, like=like)
        except NoRule:
            continue
        if y.tobytes() in tried:
            continue
        for flat in (rng.choice(y.size), y.size - 1):
            index = np.unravel_index(flat, y.shape)
            why = explain(model, x, index, like=like)
            *_, (_, last, _), (_, _, limits) = why.rows
            unrounded = np.clip(last, *map(int, re.findall(r"-?\d+", limits)))
            assert why.result == y[index] and abs(last - why.exact) < 2
            assert abs(unrounded - y[index]) <= (0 if isinstance(last, int) else 0.501)
        tried.add(y.tobytes())
    assert tried


def test_only_the_sample_is_computed(rng, monkeypatch):
    model, x = digits_model(), random_values(rng, (300, 8, 8, 1), np.int8)
    y, sizes, usual = reference.trace(model, x)[13].values, [], WeightedSum.compute
    monkeypatch.setattr(
        WeightedSum, "compute", lambda s, x, *w: sizes.append(len(x)) or usual(s, x, *w)
    )
    assert explain(model, x, (217, 3), layer=4).result == y[217, 3]
    assert sizes == [1, 1, 1]


@pytest.mark.parametrize("like", ["torch-fbgemm", "torch-onednn", "torch-qnnpack", "xnnpack"])
def test_a_float_bias(like):
    x, w = QArray(np.uint8([[13]]), 0.5, 3), QArray(np.int8([[1], [2]]), 0.5)
    options = {"operator": "fully_connected", "bias": np.float32([0, 0.6]), "to": x.params}
    why = explain(x, w, (0, 1), like=like, **options)
    *_, before_clamp, _ = why.steps.values()
    assert why.result == before_clamp == why.others["double"] == 14  # (5 + 0.6) / 0.5 + 3
    if like in ("torch-qnnpack", "xnnpack"):  # these round it: 0.6 / 0.25 becomes 2
        assert (why.steps["bias"], why.exact) == (2, 14)
    else:
        assert "bias" not in why.steps and float(why.exact) == pytest.approx(14.2)


def test_saturation_is_a_step():
    x, w = np.uint8([[211, 171]]), np.int8([[71, 107]])
    why = explain(x, w, (0, 0), operator="fully_connected", like="onnxruntime-no-vnni")
    assert (why.steps["raw sum"], why.steps["saturation"], why.result) == (33278, -511, 32767)


def test_bad_arguments():
    a, model, x = np.ones((2, 2), np.int8), digits_model(), np.zeros((1, 8, 8, 1), np.int8)
    along_k = QArray(a, [1, 2], axis=1)
    for arguments, options, message in [
        ((a, a, (0, 2)), {}, r"index, for shape \(2, 2\), is 2"),
        ((a, a, 0), {}, "one integer for each axis"),
        ((a, a, (0, 0)), {"to": QParams(1.0), "stage": FixedPoint(1, 1)}, "stage is given"),
        ((a, a, (0, 0)), {"padding": 1}, "an option of matmul is 'padding'"),
        ((along_k, a, (0, 0)), {"to": QParams(1.0)}, "vary along the summed axis"),
        ((model, x, (0, 0)), {}, r"SOFTMAX, has no steps .* choose from layers 0 to 2, 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            explain(*arguments, **options)


@pytest.mark.parametrize(
    ("rule", "steps"),
    [
        (Rule("single", accumulator=8), {"held": -56, "clamp": -14}),
        (Rule("float32", accumulator=8, overflow="saturate"), {"held": 127, "clamp": 32}),
        (Rule("single_cut_down", "3_bits", clamp=(-40, 40)), {"zero point": 50, "clamp": 40}),
        (Rule(lambda acc, real: np.ceil(acc * real / 3)), {"round": 17, "clamp": 17}),
    ],
)
def test_a_chip_of_ones_own(rule, steps):
    x, w = QArray(np.int8([[100]]), 0.5), QArray(np.int8([[2]]), 0.5)
    like = Preset("chip", {"fully_connected": rule})
    why = explain(x, w, (0, 0), operator="fully_connected", to=QParams(1.0), like=like)
    assert why.steps["accumulator"] == 200 and steps.items() <= why.steps.items()


def test_a_dynamic_range_layer():
    """The values of a public report, where LiteRT gives 1.4679 and plain float 1.488."""
    w = QArray(np.int8([[100, -70, 30, 5], [-20, 90, 110, -127]]), 0.01)
    model = Model.start((1, 4)).then("float_fully_connected", w, np.float32([0.5, -0.25]))
    why = explain(model, np.float32([[0.013, -0.42, 0.77, 9]]), (0, 0), like="xnnpack")
    assert why.result == pytest.approx(1.4679, abs=1e-4) and "quantizes the inputs" in repr(why)
    assert why.steps["real result"] == pytest.approx(1.488) == float(why.exact)


def explain_every_layer(rng, model, x, like):
    """The operators that have steps. Each explanation must lead to the layer's result."""
    values, explained = reference.trace(model, x, like=like), set()
    for number, layer in enumerate(model.layers):
        y = getattr(values[layer.output], "values", values[layer.output])
        index = tuple(int(rng.integers(size)) for size in y.shape)
        try:
            why = explain(model, values, index, layer=number, like=like)
        except ValueError as error:
            assert "has no steps" in str(error)
            continue
        assert why.result == y[index] and why._repr_html_()
        if y.dtype.itemsize == 1 and np.iinfo(y.dtype).min < y[index] < np.iinfo(y.dtype).max:
            assert abs(why.exact - int(y[index])) <= 1, why
        elif y.dtype == np.float32:
            assert float(why.exact) == pytest.approx(y[index], abs=0.05 * float(abs(y).max())), why
        explained.add(layer.opcode)
    return explained


@pytest.mark.parametrize("like", ["onnxruntime", "onnxruntime-unoptimized"])
def test_an_onnx_file_fused_and_as_written(rng, tmp_path, like):
    from onnx_graphs import Graph

    g = Graph(rng)
    first = g.conv("x", 4, 2, 3, 3, group=2, pads=[1] * 4)
    pooled = g.node("GlobalAveragePool", g.node("Add", g.conv(first, 4, 1, 1, 1, group=4), first))
    last = g.node("Gemm", g.node("Flatten", pooled), g.weights(4, 3), g.weights(3))
    model = lowpcl.load_onnx(g.quantize(tmp_path, g.node("Erf", last), per_channel=True))
    explained = explain_every_layer(rng, model, g.sample(2), like)
    assert len(explained) >= 6, explained


def test_a_dynamically_quantized_onnx_file(rng, tmp_path):
    from onnx_graphs import Graph

    g = Graph(rng, shape=(2, 8))
    q, scale, zero = g.node("DynamicQuantizeLinear", "x", results=3)
    sums = g.node("MatMulInteger", q, rng.integers(-60, 60, (8, 3), np.int8), zero)
    model = lowpcl.load_onnx(g.save(tmp_path, g.node("Mul", g.node("Cast", sums, to=1), scale)))
    assert "MatMulInteger" in explain_every_layer(rng, model, g.sample(), "onnxruntime")


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["yunet_dynamic", "lenet_float_tail", "encoder_block"])
def test_public_models_that_are_not_wholly_integer(rng, name):
    model = lowpcl.load_tflite(data_path(f"models/{name}.tflite"))
    x = boards.noise(model, rng)
    assert explain_every_layer(rng, model, x, "litert-reference")
    compared = lowpcl.diff(model, x, ("litert-reference", "xnnpack"))
    assert not compared.left_out and len(compared.layers) == len(model.layers)
