from dataclasses import replace

import numpy as np
import pytest
from oracles import live_tensors
from support import random_values

import lowpcl
from lowpcl import Model, QArray, QParams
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
    result = lowpcl.diff(MODEL, np.int8([[4]]))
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
    assert "agree on every byte that was compared" in repr(result)
    result = lowpcl.diff(model, np.int8([[1]]), given={second.output: np.int8([[1, 2]])})
    assert [row.layer for row in result.layers] == [0, 2] and result.left_out == {1: "it is custom"}


def test_a_notebook_gets_a_table_and_a_plot(monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.publish_display_data", shown.append)
    lowpcl.diff(MODEL, np.int8([[1]]))._ipython_display_()
    assert "<table>" in shown[0]["text/html"]
    assert shown[1]["image/png"].startswith(b"\x89PNG")


def test_like_must_be_a_pair():
    with pytest.raises(ValueError, match="pass two presets"):
        lowpcl.diff(MODEL, np.int8([[1]]), "xnnpack")
