"""A chip's rules hold in ONNX files too, or else the chip is refused."""

import numpy as np
import pytest
from onnx_graphs import Graph

import lowpcl
from lowpcl import Preset, Rule, reference
from lowpcl.tools.networks.plans import make_plan

WEIGHTED = ("conv2d", "depthwise_conv2d", "fully_connected")


def chip(fallback="onnxruntime", **fields):
    return Preset("chip", dict.fromkeys(WEIGHTED, Rule("single", **fields)), fallback=fallback)


@pytest.fixture
def residual(rng, tmp_path):
    """In int8, so that a default session leaves both convolutions and the addition in float."""
    g = Graph(rng, dtype=np.int8)
    first = g.conv("x", 4, 4, 3, 3, pads=[1] * 4)
    return lowpcl.load_onnx(g.quantize(tmp_path, g.node("Add", g.conv(first), first))), g.sample()


def unfused(model, preset):
    return [a.operator for a in model.layers if a.spelling and a.spelling.is_float(a, preset)]


@pytest.mark.parametrize("fallback", ["onnxruntime", "onnxruntime-unoptimized"])
def test_a_chip_runs_the_groups_that_its_fallback_leaves_in_float(residual, fallback):
    model, x = residual
    ours = reference.trace(model, x, like=chip(fallback, accumulator=14))
    fused = reference.trace(model, x, like=chip("tflite-micro", accumulator=14))
    usual = reference.trace(model, x, like=fallback)
    convolutions = [layer.output for layer in model.layers if layer.operator == "conv2d"]
    assert len(convolutions) == 2
    for index in convolutions:
        assert np.array_equal(ours[index].values, fused[index].values)
        assert not np.array_equal(ours[index].values, usual[index].values)


def test_only_the_groups_of_a_chips_own_operators_are_fused(residual):
    model, everything = residual[0], ["conv2d", "conv2d", "add"]
    assert unfused(model, chip()) == ["add"]
    assert unfused(model, Preset("outer", {}, fallback=chip())) == ["add"]
    adder = Preset("adder", {"add/int8": Rule("double")}, fallback="onnxruntime")
    assert unfused(model, adder) == ["conv2d", "conv2d"]
    chooses = Preset("c", {**chip().rules, "qdq_groups": Rule("unsigned")}, fallback="onnxruntime")
    assert unfused(model, chooses) == everything
    assert unfused(model, lowpcl.PRESETS["onnxruntime-no-vnni"]) == everything


def test_a_step_in_float_is_not_reused_for_a_chip(residual):
    model = residual[0]
    plan = make_plan(model, model.inputs, model.outputs, model.preset(), 1)
    changed = [step.layer.operator for step in plan.steps if not step.book.holds_for(chip())]
    assert changed == ["conv2d", "conv2d"]


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape"),
    [("MatMulInteger", (1, 2), (2, 1)), ("ConvInteger", (1, 2, 1, 1), (1, 2, 1, 1))],
)
def test_integer_products_sum_in_the_chips_accumulator(tmp_path, op, x_shape, w_shape):
    g, x = Graph(None, x_shape), np.uint8([15, 12]).reshape(x_shape)
    y = g.node(op, "x", np.int8([50, -25]).reshape(w_shape), np.uint8(10))
    model = lowpcl.load_onnx(g.save(tmp_path, y, dtype=np.uint8))
    likes = [chip(), chip(accumulator=8), chip(accumulator=8, overflow="saturate")]
    # 5 * 50 - 2 * 25
    assert [reference.run(model, x, like=like).item() for like in likes] == [200, -56, 127]
    [row] = lowpcl.accumulators(model, x).layers
    assert (row.seen, row.possible) == ((200, 200), (-255 * 50, 255 * 50))
    with pytest.raises(ValueError, match="no layer that `weight_bits` can change"):
        reference.what_if(model, x, weight_bits=4)
    with pytest.raises(ValueError, match="narrow accumulator"):
        lowpcl.explain(model, x, (0,) * x.ndim, layer=row.layer, like=likes[1])


def test_the_bits_seen_are_the_fewest_that_leave_a_dynamic_model_alone(rng, tmp_path):
    g = Graph(rng)
    q, _, zero_point = g.node("DynamicQuantizeLinear", "x", results=3)
    w = rng.integers(-60, 60, (4, 1, 3, 3), np.int8)
    y = g.node("Cast", g.node("ConvInteger", q, w, zero_point, group=4, pads=[1] * 4), to=1)
    model, x = lowpcl.load_onnx(g.save(tmp_path, y)), g.sample()
    bits = lowpcl.accumulators(model, x).bits_seen
    rows = reference.what_if(model, x, accumulator_bits=(bits - 1, bits), by_layer=True).rows
    assert [row.snr == np.inf for row in rows] == [False, False, True, True]


def test_a_dense_layer_that_gives_floats_sums_in_the_chips_accumulator():
    x, w = np.int8([[5, 2]]), lowpcl.QArray(np.int8([[50, -25]]), 0.5)
    model = lowpcl.Model.start((1, 2), lowpcl.QParams(1.0)).then("dynamic_dense", w)
    assert reference.run(model, x, like=chip(accumulator=8)).item() == -56 / 2
    assert lowpcl.accumulators(model, x).layers[0].seen == (200, 200)


def test_an_accumulator_that_cannot_be_applied_is_refused(tmp_path):
    g, w = Graph(None, (2, 2)), lowpcl.QArray(np.int8([[50, -25]]))
    computed = lowpcl.load_onnx(g.save(tmp_path, g.node("MatMulInteger", "x", "x"), dtype=np.uint8))
    dynamic_range = lowpcl.Model.start((2, 2)).then("float_fully_connected", w)
    g = Graph(None, (2, 2))
    operands = np.zeros((1, 1, 16), np.uint8), np.float32([1])
    options = {"K": 2, "N": 1, "block_size": 32, "accuracy_level": 4, "domain": "com.microsoft"}
    blocks = lowpcl.load_onnx(g.save(tmp_path, g.node("MatMulNBits", "x", *operands, **options)))
    for model, dtype in (computed, np.uint8), (dynamic_range, np.float32), (blocks, np.float32):
        x, own = np.ones((2, 2), dtype), model.preset()
        assert np.array_equal(reference.run(model, x, like=chip(own)), reference.run(model, x))
        with pytest.raises(ValueError, match="accumulator of 8 bits, which lowpcl cannot apply"):
            reference.run(model, x, like=chip(own, accumulator=8))
