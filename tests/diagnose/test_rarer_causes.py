"""Pairs of faults, reads past the input, and truncation in layers without weights."""

from itertools import combinations

import boards
import numpy as np
import pytest
from support import data_path, random_values

import lowpcl
from lowpcl import Model, QArray, QParams, reference

DIGITS = lowpcl.digits_model()


def judged(model, x, number, *faults, below=None):
    """verify's report, when one layer has these faults."""
    layer, clean = model.layers[number], {model.inputs[0]: x} | boards.dumps_of(model, x)
    operand = clean[layer.inputs[0]]
    y = boards.weighted_layer(model, layer, operand, "tflite-micro", *faults, below=below)
    return lowpcl.verify(model, x, {layer.inputs[0]: operand, layer.output: y}, like="tflite-micro")


def test_a_dense_layer_that_drops_its_bias_and_the_zero_point(rng):
    w = QArray(rng.integers(-20, 20, (10, 16), np.int8), 0.01)
    model = Model.start((1, 16), QParams(0.02, -128))
    model = model.then(
        "fully_connected", w, rng.integers(-3000, 3000, 10, np.int32), to=QParams(0.05)
    )
    x = random_values(rng, (1, 16), np.int8)
    report = judged(model, x, 0, "missing_bias", "zero_point_sign/left out")
    assert report.cause == "missing_bias and zero_point_sign"
    assert "the bias is left out, and the input's zero point of -128 is left out" in report.verdict


PAIRED = ("missing_bias", "raw_zero_padding", "saturating_accumulator", "per_tensor_scale")
PAIRED += ("truncation", "padding_side", "wrapping_accumulator", "zero_point_sign")


@pytest.mark.parametrize(
    "pair", [("missing_bias", "truncation"), ("padding_side", "truncation"), PAIRED[1:4:2]]
)
def test_both_faults_of_a_pair_are_named(rng, pair):
    report = judged(DIGITS, boards.noise(DIGITS, rng), 1, *pair)
    assert set(report.cause.split(" and ")) == set(pair)


@pytest.mark.sweep
def test_no_pair_gets_a_wrong_name(rng):
    """Where one fault hides the other, it may be named alone."""
    resnet, named = lowpcl.load_tflite(data_path("models/pretrainedResnet_quant.tflite")), []
    for model, number in ((DIGITS, 4), (resnet, 8)):
        for pair in combinations(PAIRED, 2):
            report = judged(model, boards.noise(model, rng), number, *pair)
            if not report.ok:
                named.append(report.cause is not None)
                assert set(report.cause.split(" and ") if report.cause else ()) <= set(pair), report
    print(sum(named), "of", len(named), "are named")
    assert np.mean(named) > 0.6


@pytest.mark.parametrize("number", [0, pytest.param(1, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("what", ["all 85", "the start of a tensor", "some bytes there"])
def test_a_last_row_that_reads_past_its_input(rng, number, what):
    x = boards.noise(DIGITS, rng)
    operand = reference.trace(DIGITS, x)[DIGITS.layers[number].inputs[0]].values
    below = {"all 85": [85], "the start of a tensor": operand.ravel()}
    report = judged(DIGITS, x, number, below=below.get(what, rng.integers(-128, 128, 999)))
    assert report.cause == "reads_past_input" and what in report.verdict


@pytest.mark.sweep
@pytest.mark.parametrize("damage", ["filled", "noise", "flipped", "stray"])
@pytest.mark.parametrize("number", [0, 1])
def test_other_damage_to_the_last_row_is_not_taken_for_that(rng, number, damage):
    x, index = boards.noise(DIGITS, rng), DIGITS.layers[number].output
    y = boards.dumps_of(DIGITS, x)[index].copy()
    row, noise = y[0, -1], random_values(rng, y.shape[2:], np.int8)
    stray = np.where(rng.random(row.shape) < 0.05, noise, row)
    y[0, -1] = {"filled": 85, "noise": noise, "flipped": row ^ 2, "stray": stray}[damage]
    report = lowpcl.verify(DIGITS, x, {index: y}, like="tflite-micro")
    assert report.cause in ("overwritten", None)


def real(q):
    return (q.values.astype(float) - q.params.zero_point) * float(q.params.scale)


def softmax(r):
    return np.exp(r) / np.exp(r).sum(-1, keepdims=True)


TO = QParams(0.0713, -11)
OTHER = QArray(np.arange(-96, 96, 12, dtype=np.int8), 0.0231, 3)
OPERATORS = {
    "add": (lambda r: r + real(OTHER), [OTHER], {"to": TO}),
    "subtract": (lambda r: r - real(OTHER), [OTHER], {"to": TO}),
    "multiply": (lambda r: r * real(OTHER), [OTHER], {"to": TO}),
    "mean": (lambda r: r.mean(1), [], {"axis": 1, "to": TO}),
    "pool2d": (
        lambda r: r.reshape(1, 2, 3, 2, 3, 16).mean((2, 4)),
        [],
        {"kind": "average", "size": 3},
    ),
    "softmax": (softmax, [], {}),
    "logistic": (lambda r: 1 / (1 + np.exp(-r)), [], {}),
    "tanh": (np.tanh, [], {}),
    "leaky_relu": (lambda r: np.maximum(r, 0.3 * r), [], {"alpha": 0.3, "to": TO}),
    "hard_swish": (lambda r: r * np.clip(r + 3, 0, 6) / 6, [], {"to": TO}),
    "quantize": (lambda r: r, [], {"to": TO}),
    "batch_matmul": (
        lambda r: r @ real(OTHER)[:, None],
        [QArray(OTHER.values[:, None], 0.0231, 3)],
        {"to": QParams(0.4)},
    ),
}


@pytest.mark.parametrize("cut", [np.floor, pytest.param(np.trunc, marks=pytest.mark.sweep)])
@pytest.mark.parametrize(
    "operator",
    [
        pytest.param(name, marks=() if name in ("add", "mean", "pool2d") else pytest.mark.sweep)
        for name in OPERATORS
    ],
)
def test_any_operator_that_truncates(rng, operator, cut):
    function, operands, options = OPERATORS[operator]
    x = QArray(random_values(rng, (1, 6, 6, 16), np.int8), 0.0377, 5)
    model = Model.start(x.shape, x.params).then(operator, *operands, **options)
    to = model.tensors[model.outputs[0]].params
    steps = np.round(function(real(x)) / float(to.scale), 9)
    y = np.clip(cut(steps) + to.zero_point, -128, 127).astype(np.int8)
    report = lowpcl.verify(model, x, {"layer 0": y}, like="tflite-micro")
    assert report.cause == "truncation", report.verdict

    # Errors of one step, at random places, are no rounding.
    right = reference.run(model, x)
    spoiled = np.where(rng.random(right.shape) < 0.4, right | 1, right)
    assert lowpcl.verify(model, x, {"layer 0": spoiled}, like="tflite-micro").cause is None


def test_a_short_multiplier_and_a_narrow_clamp_are_causes(rng):
    x, index = boards.noise(DIGITS, rng), DIGITS.layers[0].output
    for cause, fields in (
        ("short_multiplier", {"multiplier": "6_bits"}),
        ("narrow_clamp", {"clamp": (-127, 127)}),
    ):
        chip = lowpcl.Preset(
            "chip", {"conv2d": lowpcl.Rule("double", **fields)}, fallback="tflite-micro"
        )
        assert (
            lowpcl.verify(DIGITS, x, {index: boards.dumps_of(DIGITS, x, chip)[index]}).cause
            == cause
        )


@pytest.mark.parametrize("fault", ["missing_bias", "raw_zero_padding"])
def test_a_fault_on_a_chip_of_ones_own(rng, fault):
    rule = lowpcl.Rule("single_even", "5_bits", accumulator=15, overflow="saturate")
    chip = lowpcl.Preset("chip", {"conv2d": rule}, fallback="tflite-micro")
    x, layer = boards.noise(DIGITS, rng), DIGITS.layers[0]
    y = boards.weighted_layer(DIGITS, layer, x, chip, fault)
    assert lowpcl.verify(DIGITS, x, {layer.output: y}, like=chip).cause == fault


def test_what_a_chip_has_by_design_is_no_cause(rng):
    designed, built = (
        lowpcl.Preset("chip", {"conv2d": lowpcl.Rule(rounding, "4_bits")}, fallback="tflite-micro")
        for rounding in ("single_cut_down", "single")
    )
    x, index = boards.noise(DIGITS, rng), DIGITS.layers[0].output
    dumps = {index: boards.dumps_of(DIGITS, x, built)[index]}
    assert lowpcl.verify(DIGITS, x, dumps, like=designed).cause == "rounding"
