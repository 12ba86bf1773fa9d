"""verify, on boards whose dumps come from live runtimes or are worked out by hand."""

import re
from collections import Counter
from dataclasses import replace

import boards
import numpy as np
import pytest
from oracles import live_tensors
from support import data_path, random_values

import lowpcl
from lowpcl import Model, Preset, QArray, QParams, Rule, identify_layer, verify
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum
from lowpcl.tools.networks.tflite.write import to_bytes

DIGITS = lowpcl.digits_model()
OUTPUTS = [layer.output for layer in DIGITS.layers]


@pytest.fixture
def x(rng):
    return random_values(rng, (20, 8, 8, 1), "int8")


@pytest.mark.parametrize("like", ["litert-reference", "litert-optimized", "xnnpack"])
def test_it_names_a_live_runtime(x, like):
    dumps = dict(zip(OUTPUTS, live_tensors(to_bytes(DIGITS), like, [x], OUTPUTS), strict=True))
    report = verify(DIGITS, x, dumps)
    assert (report.ok, report.first, report.cause) == (True, None, None)
    other = "tflite-micro" if like == "xnnpack" else "xnnpack"
    assert like in report.presets and other not in report.presets
    assert verify(DIGITS, x, {OUTPUTS[4]: dumps[OUTPUTS[4]]}).ok  # the logits alone
    wrong = verify(DIGITS, x, dumps, like=other)
    assert (wrong.ok, wrong.first, wrong.cause) == (False, 0, "rounding") and like in wrong.verdict


def test_the_other_layers_outvote_one_that_rounds_like_another_runtime(x):
    first = boards.dumps_of(DIGITS, x, "xnnpack")[OUTPUTS[0]]
    report = verify(DIGITS, x, boards.dumps_of(DIGITS, x, given={OUTPUTS[0]: first}))
    assert (report.first, report.cause, report.like) == (0, "rounding", "tflite-micro")


def test_padding_on_the_other_side():
    w = QArray(np.arange(1, 10, dtype=np.int8).reshape(1, 3, 3, 1))
    model = Model.start((1, 4, 4, 1), QParams(1.0)).then("conv2d", w, stride=2, padding="same")
    x = np.full((1, 4, 4, 1), 2, np.int8)
    assert verify(model, x, {"layer 0": [90, 54, 42, 24]}).ok
    assert verify(model, x, {"layer 0": [56, 78, 66, 90]}).cause == "padding_side"
    assert identify_layer(model, x, [56, 78, 66, 90]).faults == ("padding_side",)


def test_a_fault_does_not_spread_and_a_second_one_is_seen(x):
    dumps = boards.dumps_of(DIGITS, x, given={OUTPUTS[1]: random_like(x, 1)})
    dumps[OUTPUTS[5]] = dumps[OUTPUTS[5]] ^ 1
    verdicts = [row.verdict for row in verify(DIGITS, x, dumps).layers]
    assert verdicts == ["ok", "bad", "ok", "ok", "ok", "bad"]


def random_like(x, number):
    shape = (len(x), *DIGITS.tensors[OUTPUTS[number]].shape[1:])
    return random_values(np.random.default_rng(0), shape, "int8")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("where", "words"),
    [
        (np.s_[..., 5], "all in channel 5"),
        (np.s_[:, 0], "on the border"),
        (np.s_[0, 3, 2:4], "in the run of values 312 to 335"),
    ],
)
def test_an_unknown_cause_gets_a_description(x, where, words):
    y = boards.dumps_of(DIGITS, x[:1])[OUTPUTS[0]].copy()
    y[where] ^= 4
    report = verify(DIGITS, x[:1], {"layer 0": y})
    assert (report.first, report.cause) == (0, None)
    assert words in report.verdict and "by up to 4" in report.verdict
    assert np.array_equal(report.differences(0) != 0, y != boards.dumps_of(DIGITS, x[:1])[3])


def test_missing_layers_and_first_values(x):
    w, x = DIGITS.layers[1], x[:1]
    clean = boards.dumps_of(DIGITS, x)
    bad = boards.weighted_layer(DIGITS, w, clean[OUTPUTS[0]], "tflite-micro", "missing_bias")
    board = boards.dumps_of(DIGITS, x, given={w.output: bad})
    report = verify(DIGITS, x, {i: y.ravel()[:40] for i, y in board.items()})
    assert (report.first, report.cause) == (1, "missing_bias")
    assert [row.verdict for row in report.layers].count("bad") == 1
    report = verify(DIGITS, x, {i: board[i] for i in (OUTPUTS[0], OUTPUTS[2])})
    assert (report.first, report.cause) == (2, "missing_bias")
    assert "in layer 1, the bias is left out" in report.verdict


@pytest.mark.sweep
def test_faults_of_the_log_are_suspected(x):
    x = x[:1]
    y = boards.dumps_of(DIGITS, x)[OUTPUTS[0]].ravel()
    cut = np.flatnonzero(y == -128)[5]
    for dumps, words in [
        ({"layer 0": np.delete(y, range(64, 80))}, "the log may have lost them"),
        ({"layer 0": [*y[:cut], -12]}, "only the last one dumped, which may be cut short"),
        ({"layer 1": y[:40]}, "those of layer 0: is it misnumbered?"),
    ]:
        assert words in verify(DIGITS, x, dumps).verdict


def test_it_reads_the_export_of_a_layer_with_many_operands(tmp_path, rng):
    model = lowpcl.load_tflite(data_path("models/mnist_lstm.tflite"))
    x = boards.noise(model, rng)
    assert verify(model, x, lowpcl.export(model, x, tmp_path / "v.npz")[0]).ok


def test_a_dumped_input_that_is_not_x(x):
    off = (x.astype(int) + 128).astype(np.int8)
    report = verify(DIGITS, x, {0: off, **boards.dumps_of(DIGITS, off)})
    assert (report.ok, report.first, report.cause) == (False, None, "signedness")


def test_it_goes_past_an_unsupported_layer(x):
    layers = [*DIGITS.layers]
    layers[1] = replace(layers[1], problem="it is custom")
    report = verify(replace(DIGITS, layers=tuple(layers)), x, boards.dumps_of(DIGITS, x))
    assert report.ok and "Not judged: layer 1: it is custom." in report.verdict
    assert [row.verdict for row in report.layers].count("ok") == 5


def test_explain_and_identify_go_past_an_unsupported_layer(x):
    layers, x = [*DIGITS.layers], x[:1]
    layers[1] = replace(layers[1], problem="it is custom")
    model, right = replace(DIGITS, layers=tuple(layers)), boards.dumps_of(DIGITS, x)
    given, y, at = {OUTPUTS[1]: right[OUTPUTS[1]]}, right[OUTPUTS[2]], (0, 1, 2, 3)
    assert lowpcl.explain(model, x, at, layer=0).result == right[OUTPUTS[0]][at]
    assert lowpcl.explain(model, x, at, layer=2, given=given).result == y[at]
    assert "tflite-micro" in identify_layer(model, x, y, layer=2, given=given).presets
    for number in (1, 2):
        with pytest.raises(ValueError, match=r"layer 1, .* cannot run: it is custom"):
            lowpcl.explain(model, x, at, layer=number)


@pytest.mark.sweep
def test_an_onnx_model_in_its_own_layout_and_names(tmp_path):
    pytest.importorskip("onnx")
    model = lowpcl.load_onnx(data_path("onnx/net_qdq.onnx"))
    recorded = np.load(data_path("onnx/net_outputs.npz"))
    x, logits = recorded["x"], {"gemm18": recorded["qdq_saturating_logits"]}
    assert verify(model, x, logits).presets == ("onnxruntime-no-vnni",)
    assert lowpcl.diff(model, x).likes == ("onnxruntime", "onnxruntime-no-vnni")

    x = x[:1]
    saturated, exact = (boards.dumps_of(model, x, like) for like in model.likes[::-1])
    report = verify(model, x, saturated, like="onnxruntime")
    assert report.cause == "saturating_pairs" and "onnxruntime-no-vnni" in report.verdict
    y = exact[model.layers[3].output]
    report = verify(model, x, {"conv3_QuantizeLinear_Output": y.transpose(0, 2, 3, 1)})
    assert (report.first, report.cause) == (3, "layout")
    for table in (report, lowpcl.diff(model, x)):
        assert " conv3_QuantizeLinear_Output " in repr(table)
    for number in (1, 2, 3, 5, 6, 8, 11, 15, 17):
        y = saturated[model.layers[number].output]
        index = np.unravel_index(y.size // 2 + 3, y.shape)
        why = lowpcl.explain(model, x, index, layer=number, like="onnxruntime-no-vnni")
        assert why.result == y[index] and abs(np.clip(why.exact, 0, 255) - why.result) < 0.51
    lowpcl.export(model, x, tmp_path / "v.npz")
    with np.load(tmp_path / "v.npz") as file:
        assert file["layer3_accumulators"].shape == file["layer3_output"].shape == (1, 16, 15, 15)
    assert verify(model, x, tmp_path / "v.npz").like == "onnxruntime"


def test_mistakes(x):
    for dumps, message in [
        ({}, "has no values"),
        ({"nowhere": [1]}, "has the key 'nowhere'"),
        ({99: [1]}, "has no tensor 99"),
        ({3: [0.5]}, "holds float64"),
        ({0: x}, "No layer can be judged"),
        ([1, 2], "dumps is of type list"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            verify(DIGITS, x, dumps)


@pytest.mark.sweep
def test_another_input_is_suspected_and_a_bad_report_is_false(rng):
    model = lowpcl.digits_model()
    x, other = rng.integers(-128, 128, (2, 1, 8, 8, 1), np.int8)
    dumps = {"layer 0": lowpcl.reference.trace(model, x)[3].values}
    assert verify(model, x, dumps) and not verify(model, other, dumps)
    assert "Is this the input that the board ran?" in verify(model, other, dumps).verdict


def test_the_input_is_not_doubted_when_earlier_layers_vouch_for_it(x):
    dumps = {i: y.ravel()[:8] for i, y in boards.dumps_of(DIGITS, x[:1]).items()}
    dumps[OUTPUTS[0]] = dumps[OUTPUTS[0]] ^ np.int8([0] * 7 + [4])
    assert "4 of 6 dumped layers fit" in verify(DIGITS, x[:1], dumps).verdict
    model = Model.start((1, 9), QParams(1.0)).then("relu").then("add", 0, to=QParams(1.0))
    ramp = np.int8([[1, 2, 3, 4, 5, 6, 7, 8, 9]])
    report = verify(model, ramp, {"layer 0": ramp, "layer 1": [2, 4, 6, 8, 17, 12, 14, 16, 18]})
    assert report.first == 1 and "Is this the input" not in report.verdict


def test_a_tflite_board_that_saturates_pairs_is_bad():
    w = QArray(np.int8([[127, 127], [100, 90], [1, 2], [120, 110]]), 1.0)
    model = Model.start((1, 2), QParams(1.0, -128)).then("fully_connected", w, to=QParams(512.0))
    x = np.int8([[127, 127], [72, 122], [-28, -118], [100, -128]])
    sums = ((x.astype(int) + 128) @ w.values.T.astype(int)).clip(max=2**15 - 1)
    report = verify(model, x, {"output": np.rint(sums / 512).astype(int)})
    assert not report.ok and report.cause == "saturating_pairs"
    assert not any(name.startswith("onnxruntime") for name in report.presets)


def test_a_second_bad_layer_gets_its_cause(x):
    x, given = x[:1], {}
    for number, fault in ((0, "raw_zero_padding"), (2, "missing_bias")):
        layer = DIGITS.layers[number]
        operand = ({0: x} | boards.dumps_of(DIGITS, x, given=given))[layer.inputs[0]]
        given[layer.output] = boards.weighted_layer(DIGITS, layer, operand, "tflite-micro", fault)
    report = verify(DIGITS, x, boards.dumps_of(DIGITS, x, given=given))
    assert [row.cause for row in report.layers[:3]] == ["raw_zero_padding", None, "missing_bias"]
    assert report.cause == "raw_zero_padding" and "Layer 2, CONV_2D, is bad too" in report.verdict


def test_it_says_which_layers_could_tell_the_fitting_presets_apart():
    w = QArray(np.int8([[5], [10], [-10], [-6]]), 0.25)
    model = Model.start((1, 1), QParams(1.0)).then("reshape", shape=(1, 1))
    model = model.then("fully_connected", w)

    def advice(x, dumps, name):
        lines = verify(model, np.int8([[x]]), dumps).verdict.splitlines()
        return next(line for line in lines if re.match(f"- .*{name}[,:]", line))

    assert "other rules in layer 1" in advice(4, {"layer 1": [5, 10, -10, -6]}, "xnnpack")
    assert "other bytes in layer 1" in advice(1, {"layer 0": [1]}, "xnnpack")
    assert "no input can tell" in advice(4, {"layer 1": [5, 10, -10, -6]}, "cmsis-nn")


def test_a_defect_that_gives_the_bytes_is_named_with_its_remedy():
    w, x = QArray(np.int8([1, -1]).reshape(2, 1, 1, 1)), np.int8([5, -7]).reshape(1, 1, 2, 1)
    model = Model.start(x.shape, QParams(1.0)).then("transpose_conv2d", w, activation="relu")
    model = model.then("reshape", shape=(1, 4))
    for like in (None, "cmsis-nn"):
        for heading in ("layer 0", "output"):
            report = verify(model, x, {heading: [5, -5, -7, 7]}, like=like)
            assert report.cause == "runtime_defect" and "a layer of its own" in report.verdict
    report = verify(model, x, {"layer 0": [5, 0, 0, 7]})
    assert report.ok and "cmsis-nn" not in report.presets
    report = verify(model.then("relu"), x, {"layer 0": [5, -5, -7, 7], "output": [5, 0, 0, 7]})
    assert report.ok and "shows in layer 0, but changes no output" in report.verdict


def test_a_defect_that_leaves_the_result_undefined_is_named(rng):
    model = lowpcl.load_tflite(data_path("models/dilated.tflite"))
    x = boards.noise(model, rng)
    tensors = [layer.output for layer in model.layers]
    data = data_path("models/dilated.tflite").read_bytes()
    dumps = dict(zip(tensors, live_tensors(data, "tflite-micro", [x], tensors), strict=True))
    report = verify(model, x, dumps)
    assert report.cause == "runtime_defect" and "of tflite-micro" in report.verdict


@pytest.mark.parametrize("form", ["%.2f", "%f", "%.3g", "%.1e", "%.9g"])
def test_floats_are_judged_to_the_digits_that_were_printed(tmp_path, form):
    model = Model.start((1, 4), QParams(0.0123)).then("dequantize")
    x, log = np.int8([[-128, 1, 37, 100]]), tmp_path / "board.log"
    for last, ok in ((1.23, True), (1.33, False)):
        log.write_text("output\n" + " ".join(form % v for v in (-1.5744, 0.0123, 0.4551, last)))
        assert verify(model, x, log).ok == ok


def test_an_input_with_few_digits_does_not_make_its_quantizer_bad(tmp_path, rng):
    model = Model.start((1, 64)).then("quantize", to=QParams(1 / 255, -128))
    real, log = rng.uniform(0, 1, (1, 64)).astype(np.float32), tmp_path / "board.log"
    right, printed = lowpcl.reference.run(model, real), real.round(2)
    for y, verdict in ((right, "not judged"), (right ^ -128, "bad")):
        log.write_text(f"input\n{np.array2string(printed)}\noutput\n{y}")
        assert verify(model, real, log).layers[0].verdict == ("ok" if y is right else "bad")
        if verdict == "bad":
            assert verify(model, printed, log).first == 0
        else:
            with pytest.raises(ValueError, match="not dumped with all its digits"):
                verify(model, printed, log)


@pytest.mark.parametrize(
    "rule",
    [
        Rule("single_even", "5_bits", accumulator=15, overflow="saturate", clamp=(-120, 90)),
        Rule(lambda acc, multiplier: np.ceil(acc * multiplier)),
    ],
)
def test_a_chip_of_ones_own(x, rule):
    chip, x = Preset("chip", {"conv2d": rule}, fallback="tflite-micro"), x[:1]
    dumps = boards.dumps_of(DIGITS, x, chip)
    assert verify(DIGITS, x, dumps, like=chip).presets == ("chip",)
    layer = DIGITS.layers[2]
    bias = replace(DIGITS.tensors[layer.inputs[2]], data=np.zeros(16, np.int32))
    careless = replace(DIGITS, tensors={**DIGITS.tensors, layer.inputs[2]: bias})
    report = verify(DIGITS, x, boards.dumps_of(careless, x, chip), like=chip)
    assert (report.first, report.cause) == (2, "missing_bias")


def test_presets_share_their_plans_and_their_sums(x, monkeypatch):
    dumps, calls = boards.dumps_of(DIGITS, x), Counter()
    for owner, name in ((WeightedSum, "accumulators"), (WeightedSum, "finish"), (Subject, "of")):
        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=usual: calls.update([f.__name__]) or f(*a))
    verify(DIGITS, x, dumps)
    before = calls.copy()
    copies = {f"{name} 2": replace(p, name=f"{name} 2") for name, p in lowpcl.PRESETS.items()}
    monkeypatch.setattr(
        "lowpcl.tools.diagnose.verdicts.verify.PRESETS", {**lowpcl.PRESETS, **copies}
    )
    assert "tflite-micro 2" in verify(DIGITS, x, dumps).presets
    assert before["accumulators"] == 4 and calls - before == before


@pytest.mark.parametrize("name", ["encoder_block", "lenet_float_tail"])
def test_a_healthy_session_with_float_layers_passes_and_a_bad_float_does_not(rng, tmp_path, name):
    path = data_path(f"models/{name}.tflite")
    model = lowpcl.load_tflite(path)
    x, tensors = boards.noise(model, rng), [layer.output for layer in model.layers]
    dumps = dict(
        zip(tensors, live_tensors(path.read_bytes(), "xnnpack", [x], tensors), strict=True)
    )
    report = verify(model, x, dumps)
    assert "xnnpack" in report.presets and {row.verdict for row in report.layers} == {"ok"}
    number = max(n for n, i in enumerate(tensors) if dumps[i].dtype == np.float32)
    dumps[tensors[number]] = dumps[tensors[number]] + np.float32(0.001)
    assert verify(model, x, dumps, like="xnnpack").first == number
    assert verify(model, x, lowpcl.export(model, x, tmp_path / "v.npz")[0]).ok


def test_few_digits_do_not_hide_a_dead_float_layer(tmp_path):
    model, log = Model.start((1, 3), QParams(0.001)).then("dequantize"), tmp_path / "board.log"
    x, zeros = np.int8([[4, -3, 1]]), np.zeros((1, 3), np.int8)
    for dead in ("[0. 0. 0.]", "[-0. 0. 0.]", "0.0e+00 " * 3, "0.000000 " * 3, "0 0 0"):
        log.write_text(f"layer 0\n{dead}\n")
        assert verify(model, x, log).first == 0 and verify(model, zeros, log).ok
    log.write_text("layer 0\n[1. 0. 0.]\n")
    coarse = Model.start((1, 3), QParams(0.25)).then("dequantize")
    assert verify(coarse, x, log).first == verify(coarse, np.int8([[5, 1, 0]]), log).first == 0
    log.write_text("layer 0\n0.00 -0.00 0.00\n")
    with pytest.raises(ValueError, match="line 1, has only zeros, with too few digits"):
        verify(model, x, log)
