from dataclasses import replace

import numpy as np
import pytest
from oracles import live_tensors
from support import random_values

import lowpcl
from lowpcl import Model, Preset, QArray, QParams, Rule
from lowpcl.tools.cli import main
from lowpcl.tools.networks.tflite.write import to_bytes

# 5 / 4 becomes 2 under double rounding and 1 in float32. The later layers are exact.
QUARTER = QArray(np.int8([[5], [8]]), 0.25)
MODEL = Model.start((1, 1), QParams(1.0)).then("reshape", shape=(1, 1))
MODEL = MODEL.then("fully_connected", QUARTER).then("fully_connected", QArray(np.int8([[3, 1]])))


def test_a_difference_is_counted_where_it_arises_and_where_it_spreads():
    result = lowpcl.diff(MODEL, np.int8([[1]]), ("tflite-micro", "xnnpack"))
    counts = [(row.size, row.alone, row.propagated, row.largest) for row in result.layers]
    assert counts == [(1, 0, 0, 0), (2, 1, 1, 1), (1, 0, 1, 3)]
    assert result.first.layer == 1
    assert "first diverge at layer 1, FULLY_CONNECTED" in result._repr_html_()
    bars = [bar.get_height() for bar in result.plot().axes[0].patches]
    assert bars == [0, 50, 0, 0, 50, 100]


def test_agreement_is_said():
    result = lowpcl.diff(MODEL, {"input": np.int8([[4]])})
    assert result.first is None
    assert "agree on every byte" in repr(result)


def test_nan_agrees_with_nan():
    model = Model.start((1, 2), QParams(1.0)).then("dequantize").then("sqrt")
    assert lowpcl.diff(model, np.int8([[-1, 4]]), ("tflite-micro",) * 2).first is None


def test_the_counts_are_those_of_the_live_runtimes(rng):
    model, x = lowpcl.digits_model(), random_values(rng, (50, 8, 8, 1), "int8")
    likes, indices = ("litert-reference", "xnnpack"), [layer.output for layer in model.layers]
    a, b = (live_tensors(to_bytes(model), like, [x], indices) for like in likes)
    expected = [np.sum(left != right) for left, right in zip(a, b, strict=True)]
    assert [row.propagated for row in lowpcl.diff(model, x, likes).layers] == expected
    assert any(expected)


def test_any_number_of_runtimes_and_their_predictions():
    model = Model.start((1, 1), QParams(1.0)).then("fully_connected", QUARTER)
    result = lowpcl.diff(model, np.int8([[1], [4]]), ("tflite-micro", "cmsis-nn", "xnnpack"))
    assert [(r.like, r.changed, r.layers[0].alone) for r in result.rivals] == [
        ("cmsis-nn", 0, 0),
        ("xnnpack", 1, 1),  # 2 2 against 1 2
    ]
    assert result.prediction_changed and result.first.layer == 0
    assert "1 of the 2 predictions changed" in repr(result) and "xnnpack: alone" in repr(result)
    assert lowpcl.diff(model, np.int8([[4]])).prediction_changed is False
    assert lowpcl.diff(MODEL, np.int8([[1]])).prediction_changed is None  # one score is no class


def test_noise_and_clipping_against_the_float_model():
    model = Model.start((1, 4)).then("quantize", to=QParams(1.0)).then("dequantize")
    x = np.float32([[0.25, 3, -100, 227]])
    result = lowpcl.diff(model, x, ["tflite-micro"], floats={"quantize_0": x, "other": [1]})
    ((layer, tensor, snr, clipped),) = result.noise
    assert (layer, tensor, clipped) == (0, 1, 0.25)
    assert snr == pytest.approx(10 * np.log10((0.0625 + 9 + 100**2 + 227**2) / (0.0625 + 100**2)))
    assert repr(result).splitlines()[-2].split()[-2:] == ["7.9", "25.00%"]
    for floats, message in [({"other": x}, "none is a layer's"), ({1: x[:, 1:]}, "pass shape")]:
        with pytest.raises(ValueError, match=message):
            lowpcl.diff(model, x, floats=floats)


@pytest.mark.parametrize(("top", "clipped"), [(6, 0), (5, 0.25)])
def test_an_activation_that_the_range_stands_for_is_no_noise(top, clipped):
    model = Model.start((1, 4)).then("quantize", to=QParams(top / 255, 0, "uint8"))
    named = {**model.tensors, 1: replace(model.tensors[1], name="conv_quantized")}
    x = np.float32([[-50, 1, 3, 9]])
    (noise,) = lowpcl.diff(replace(model, tensors=named), x, floats={"conv": x}).noise
    assert noise.clipped == clipped and (noise.snr > 40) == (top == 6)


def test_a_preset_that_lacks_a_rule_gives_a_partial_table(rng):
    x = random_values(rng, (1, 8, 8, 1), "int8")
    result = lowpcl.diff(lowpcl.digits_model(), x, ("tflite-micro", "gemmlowp"))
    assert [row.layer for row in result.layers] == [0, 1, 2, 3, 4]
    assert "Left out: layer 5: gemmlowp has no rule for it." in repr(result)
    assert "top class in tensor 13" in repr(result)  # the logits


def test_one_preset_with_no_rule_does_not_stop_the_others():
    model, x = Model.start((1, 1), QParams(1.0)).then("logistic"), np.int8([[1]])
    result = lowpcl.diff(model, x, ("tflite-micro", "gemmlowp", "xnnpack"))
    assert [len(rival.layers) for rival in result.rivals] == [0, 1]
    assert "gemmlowp have no layer to compare" in repr(result)
    with pytest.raises(ValueError, match="gemmlowp has no rule"):
        lowpcl.diff(model, x, ("tflite-micro", "gemmlowp"))


def test_it_goes_past_an_unsupported_layer_whose_result_is_given():
    first, second, third = MODEL.layers
    model = replace(MODEL, layers=(first, replace(second, problem="it is custom"), third))
    result = lowpcl.diff(model, np.int8([[1]]))
    assert [row.layer for row in result.layers] == [0] and list(result.left_out) == [1, 2]
    assert "only 1 of 3 layers" in repr(result) and "agree" not in repr(result)
    result = lowpcl.diff(model, np.int8([[1]]), given={second.output: np.int8([[1, 2]])})
    assert [row.layer for row in result.layers] == [0, 2] and result.left_out == {1: "it is custom"}


def test_a_notebook_gets_the_summary_then_the_plot_then_folded_rows(monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.publish_display_data", shown.append)
    lowpcl.diff(MODEL, np.int8([[1]]))._ipython_display_()
    assert "first diverge" in shown[0]["text/html"] and "<details>" in shown[2]["text/html"]
    assert shown[1]["image/png"].startswith(b"\x89PNG")


def test_like_must_be_a_pair():
    with pytest.raises(ValueError, match="pass two presets"):
        lowpcl.diff(MODEL, np.int8([[1]]), "xnnpack")


def test_own_noise_names_the_layer_that_makes_it_and_not_the_one_where_it_peaks():
    """Layer 1 has a coarse scale. Layer 2 is exact, but cancels most of the signal."""
    model = Model.start((1, 2)).then("quantize", to=QParams(1.0))
    model = model.then("quantize", to=QParams(8.0))
    model = model.then("fully_connected", QArray(np.int8([[1, -1]])), to=QParams(0.25))
    x = np.float32([[99, 93], [83, 72]])
    floats = {1: x, 2: x, 4: x[:, :1] - x[:, 1:]}
    result = lowpcl.diff(model, x, ["xnnpack"], floats={1: x, 2: x})
    own = 10 * np.log10(np.sum(x**2) / 27)  # three values are 3 off
    assert [n.snr for n in result.own_noise] == [np.inf, pytest.approx(own)]
    assert repr(result).startswith("Layer 1, QUANTIZE, costs the most")

    # A first layer that saturates spoils all that follows, but only it is to blame.
    clipping = replace(model.tensors[1], params=QParams(0.5))
    fine = replace(model.tensors[2], params=QParams(1.0))
    model = replace(model, tensors={**model.tensors, 1: clipping, 2: fine})
    result = lowpcl.diff(model, x, ["tflite-micro"], floats=floats)
    assert min(result.noise, key=lambda n: n.snr).layer == 2
    assert result.own_noise[2].snr == np.inf and result.effects[0].layer == 0
    assert list(result.plot().axes[0].lines[0].get_ydata()) == [n.snr for n in result.own_noise]


def test_saturation_and_overflow_are_not_called_rounding():
    w = QArray(np.int8([[71, 107]]))
    model = Model.start((1, 2), QParams(1.0, 0, "uint8"))
    model = model.then("fully_connected", w, to=QParams(256.0, 0, "uint8"))
    likes, x = ("onnxruntime", "onnxruntime-no-vnni"), np.uint8([[211, 171]])
    assert "In layer 0 this is saturation, not rounding" in repr(lowpcl.diff(model, x, likes))
    assert "saturation" not in repr(lowpcl.diff(model, x // 2, likes))
    chip = Preset("chip", {"fully_connected": Rule("float32", accumulator=16)})
    assert "outgrow the accumulator of chip" in repr(lowpcl.diff(model, x, ("xnnpack", chip)))


def test_the_command_fails_unless_it_compared_the_whole_model(tmp_path, capsys):
    lowpcl.save_tflite(MODEL.then("logistic"), path := tmp_path / "model.tflite")
    np.save(tmp_path / "same.npy", np.int8([[4]]))
    np.save(tmp_path / "other.npy", np.int8([[1]]))

    def status(x, *likes):
        x = str(tmp_path / f"{x}.npy")
        return main(["diff", str(path), "--input", x, "--exit-code", "--like", *likes])

    assert status("same", "tflite-micro", "cmsis-nn") == 0
    assert "agree on every byte" in capsys.readouterr().out
    assert status("same", "tflite-micro", "gemmlowp") == 2
    printed = capsys.readouterr()
    assert "agree" not in printed.out and "layer 3 could not be compared" in printed.err
    assert status("other", "xnnpack", "gemmlowp") == 1


def test_why_optimization_changes_a_result(rng, tmp_path):
    from onnx_graphs import Graph

    g, likes = Graph(rng, shape=(1, 4, 32, 32)), ("onnxruntime", "onnxruntime-unoptimized")
    last = g.pair(g.node("Add", g.pair("x", 0.03), g.pair(g.node("Neg", "x"), 0.02)), 0.02)
    result = lowpcl.diff(lowpcl.load_onnx(g.save(tmp_path, last)), g.sample(), likes)
    assert f"In layer {result.first.layer}, onnxruntime fuses the nodes" in repr(result)

    g = Graph(rng, shape=(1, 4))
    model = lowpcl.load_onnx(g.save(tmp_path, g.pair(g.pair("x", 0.1, 128), 0.03, 100)))
    result = lowpcl.diff(model, np.float32([[0.04, 0.14, 0.26, -0.37]]), likes)
    assert "merges two quantizations" in repr(result)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_the_float_file_gives_what_a_session_of_it_gives(rng, tmp_path, form):
    from onnx_graphs import Graph, onnx, session

    g = Graph(rng)
    first = g.conv("x")
    names = [first, g.node("Relu", first)]
    names.append(g.conv(names[-1]))
    onnx.save(g.proto(*names), everything := tmp_path / "everything.onnx")
    onnx.save(g.proto(names[-1]), original := tmp_path / "float.onnx")
    model, x = lowpcl.load_onnx(g.quantize(tmp_path, names[-1], form=form)), g.sample()
    floats = dict(zip(names, session(everything).run(None, {"x": x}), strict=True))
    expected = lowpcl.diff(model, x, ["onnxruntime"], floats=floats).own_noise
    found = {
        n.layer: n.snr for n in lowpcl.diff(model, x, ["onnxruntime"], floats=original).own_noise
    }
    assert len(expected) >= 2 and all(
        found[n.layer] == pytest.approx(n.snr, abs=0.1) for n in expected
    )
    assert min(found.values()) > 15
    with pytest.raises(ValueError, match="floats is a quantized model"):
        lowpcl.diff(model, x, ["onnxruntime"], floats=tmp_path / "model.onnx")


def test_a_float_tflite_file_whose_tensors_have_other_names(tmp_path):
    w, x = np.float32([[1, 0.3], [-0.5, 1]]), np.int8([[10, 20]])
    lowpcl.save_tflite(Model.start((1, 2)).then("float_fully_connected", w), tmp_path / "f.tflite")
    model = Model.start((1, 2), QParams(0.5))
    model = model.then("fully_connected", QArray(np.int8([[2, 1], [-1, 2]]), 0.5))
    (noise,) = lowpcl.diff(model, x, ["xnnpack"], floats=tmp_path / "f.tflite").own_noise
    assert noise.snr == pytest.approx(10 * np.log10((8**2 + 7.5**2) / 2**2))  # 10 for 8


@pytest.mark.parametrize("padding", [0, 60])
def test_the_named_layer_is_the_one_whose_noise_reaches_the_output(padding):
    """Channel 0 alone reaches the output. The first rounding takes 1 from it, and the second 8
    from channel 1. With many layers between them, they are found by halving."""
    model = Model.start((1, 2)).then("quantize", to=QParams(1.0))
    x = np.float32([[65, 40]])

    def then_diagonal(model, *factors):
        return model.then("fully_connected", QArray(np.int8(np.diag(factors)), 1 / 65))

    model = then_diagonal(model, 64, 65)
    for _ in range(padding):
        model = then_diagonal(model, 65, 65)
    model = then_diagonal(model, 65, 52).then("fully_connected", QArray(np.int8([[1, 0]])))
    floats = {layer.output: x for layer in model.layers} | {model.outputs[0]: x[:, :1]}
    result = lowpcl.diff(model, x, ["xnnpack"], floats=floats)
    assert min(result.own_noise, key=lambda noise: noise.snr).layer == padding + 2
    assert result.effects[0] == (1, pytest.approx(20 * np.log10(64), abs=0.01))
    assert repr(result).startswith("Layer 1, FULLY_CONNECTED, costs the most")


@pytest.mark.parametrize(
    ("shape", "changed"), [((1, 6), False), ((1, 1, 1, 6), False), ((1, 4, 6), None)]
)
def test_only_class_scores_make_predictions(shape, changed):
    model, x = Model.start(shape, QParams(1.0)).then("relu"), np.ones(shape, np.int8)
    assert lowpcl.diff(model, x).prediction_changed is changed
