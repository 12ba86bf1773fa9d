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
