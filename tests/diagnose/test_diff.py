import numpy as np
import pytest
from oracles import live_tensors
from support import random_values

import lowpcl
from lowpcl import Model, QArray, QParams
from lowpcl.models.tflite.write import to_bytes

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


def test_the_counts_are_those_of_the_live_runtimes(rng):
    model, x = lowpcl.digits_model(), random_values(rng, (50, 8, 8, 1), "int8")
    likes, indices = ("litert-reference", "xnnpack"), [layer.output for layer in model.layers]
    a, b = (live_tensors(to_bytes(model), like, [x], indices) for like in likes)
    expected = [np.sum(left != right) for left, right in zip(a, b, strict=True)]
    assert [row.propagated for row in lowpcl.diff(model, x, likes).layers] == expected
    assert any(expected)


def test_a_notebook_gets_a_table_and_a_plot(monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.publish_display_data", shown.append)
    lowpcl.diff(MODEL, np.int8([[1]]))._ipython_display_()
    assert "<table>" in shown[0]["text/html"]
    assert shown[1]["image/png"].startswith(b"\x89PNG")


def test_like_must_be_a_pair():
    with pytest.raises(ValueError, match="pass two presets"):
        lowpcl.diff(MODEL, np.int8([[1]]), "xnnpack")
