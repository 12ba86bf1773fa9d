"""viz.inspect, without a browser. tests/notebooks/test_browser.py clicks on it."""

import html
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from matplotlib.colors import to_rgb
from PIL import Image
from support import data_path

import lowpcl
from lowpcl import Model, QArray, QParams, reference, viz
from lowpcl.tools.diagnose.inspector.graph_picture import Grid, edges
from lowpcl.viz.style import BLUE, RED

SAME, DIFFERS, INHERITS, UNKNOWN = (207, 232, 247), (238, 138, 77), (251, 231, 181), (255,) * 3
X = np.int8([[1]])


def chain():
    """A copy; 5 / 4 and 8 / 4, of which TFLite Micro rounds the first to 2; and another copy."""
    model = Model.start((1, 1), QParams(1.0)).then("reshape", shape=(1, 1))
    model = model.then("fully_connected", QArray(np.int8([[8], [5]]), 0.25), to=QParams(1.0))
    return model.then("reshape", shape=(1, 2))


def pixels(image):
    return np.asarray(Image.open(io.BytesIO(image.value)).convert("RGB")).astype(int)


def colours(widget):
    """The colour under each layer's button."""
    picture, count = pixels(widget.graph), len(widget.controls["layer"].options)
    for number in range(count):
        left, top, _, _ = np.array(Grid(count).shares(number)) / 100
        found = picture[round(top * len(picture)) + 3, round(left * picture.shape[1]) + 3]
        yield next(c for c in (SAME, DIFFERS, INHERITS, UNKNOWN) if abs(found - c).max() < 9)


def marks(widget, colour):
    """Which pixels of the maps have this colour."""
    return abs(pixels(widget.image)[221:359] - np.multiply(to_rgb(colour), 255)).max(-1) < 9


def words(part):
    return " ".join(html.unescape(re.sub("<.*?>", " ", part.value)).split())


def test_from_the_graph_to_a_layer_to_an_element():
    widget = viz.inspect(chain(), X)
    assert repr(widget) == "tflite-micro and xnnpack first diverge at layer 1, FULLY_CONNECTED."
    assert list(colours(widget)) == [SAME, DIFFERS, INHERITS]
    assert "of 2 values, 1 differ on the same inputs" in words(widget.parameters)
    assert "constant 2 2x1 int8 0.25 0" in words(widget.parameters)
    assert widget.controls["element"].options == (("[0, 1], by -1", (0, 1)),)
    assert "xnnpack is 1 lower than tflite-micro" in words(widget.explanation)
    assert "is 2, with rounding double" in words(widget.explanation)
    assert marks(widget, RED)[100].any() and not marks(widget, RED)[30].any()

    widget.controls["steps"].index = 1
    assert "is 1, with rounding float32" in words(widget.explanation)
    widget.controls["index"].value = "[0, 0]"
    assert "xnnpack equals tflite-micro" in words(widget.explanation)
    assert "accumulator 8 " in words(widget.explanation)
    widget.controls["layer"].value = 2
    assert "0 differ on the same inputs, and 1 when each" in words(widget.parameters)
    assert widget.controls["element"].disabled and not marks(widget, RED).any()
    assert marks(viz.inspect(chain(), X, like=("xnnpack", "tflite-micro")), BLUE).any()


@pytest.mark.parametrize("typed", ["", "7", "0, 2", "0, -1", "<b>"])
def test_a_bad_index_gets_a_sentence(typed):
    widget = viz.inspect(chain(), X)
    widget.controls["index"].value = typed
    assert f"the index is {typed!r}; type one that is in shape (1, 2)" in words(widget.explanation)


def test_a_board_is_judged_on_its_own_inputs_and_as_far_as_it_dumped():
    dumps = {"layer 1": [2, 9], "layer 2": [2]}
    widget = viz.inspect(chain(), X, dumps=dumps)
    assert "Layer 1, FULLY_CONNECTED, is the first bad one" in widget.verdict
    assert list(colours(widget)) == [UNKNOWN, DIFFERS, SAME]
    assert "the board is 7 higher than tflite-micro" in words(widget.explanation)
    widget.controls["layer"].value = 2
    widget.controls["index"].value = "0, 1"
    assert "The dump does not reach [0, 1]" in words(widget.explanation)
    widget.controls["layer"].value = 0
    assert "not dumped" in words(widget.parameters)


@pytest.mark.parametrize(
    ("options", "colour"),
    [({}, SAME), ({"like": "xnnpack"}, SAME), ({"like": ("tflite-micro", "xnnpack")}, DIFFERS)],
)
def test_a_board_is_held_against_the_best_preset_unless_one_is_named(options, colour):
    assert list(colours(viz.inspect(chain(), X, dumps={"layer 1": [2, 1]}, **options)))[1] == colour


def test_one_wrong_value_in_a_million_shows_where_it_is():
    model = Model.start((1, 256, 256, 16), QParams(1.0)).then("relu")
    x = np.zeros((1, 256, 256, 16), np.int8)
    dump = x.copy()
    dump[0, 200, 64, 15] = 1
    rows, columns = np.nonzero(marks(viz.inspect(model, x, dumps={"layer 0": dump}), BLUE))
    by_pixel = columns >= 680
    assert abs(rows[by_pixel].mean() - 140 * 200 / 256) < 4
    assert abs(columns[by_pixel].mean() - (680 + 140 * 64 / 256)) < 4
    assert rows[~by_pixel].min() > 125


def test_250_layers_with_shortcuts():
    model = Model.start((1, 4), QParams(1.0)).then("relu")
    for _ in range(83):
        shortcut = model.outputs[0]
        model = model.then("relu").then("relu").then("add", shortcut, to=QParams(1.0))
    assert {(0, 1), (0, 3), (2, 3), (246, 249)} <= set(edges(model)) and len([*edges(model)]) == 332
    x = np.int8([[0, -1, 0, 0]])
    dumps = {f"layer {n}": [0, 0, 0, 0] for n in range(250)} | {"layer 249": [0, 0, 0, 5]}
    widget = viz.inspect(model, x, like="tflite-micro", dumps=dumps)
    assert list(colours(widget)) == [SAME] * 249 + [DIFFERS]
    assert widget.controls["layer"].value == 249 and len(pixels(widget.graph)) < 550


def with_a_stranger(name="Flex"):
    model = chain()
    *layers, last = model.layers
    tensors = {i: replace(t, name=f"{name}{i}") for i, t in model.tensors.items()}
    stranger = replace(last, operator=name, problem=f"it is {name}", options={})
    return replace(model, tensors=tensors, layers=(*layers, stranger))


def test_layers_that_cannot_run_are_named_and_drawn():
    widget = viz.inspect(with_a_stranger(), X)
    assert widget.verdict.endswith("Left out: layer 2: it is Flex.")
    assert list(colours(widget)) == [SAME, DIFFERS, UNKNOWN]
    widget.controls["layer"].value = 2
    assert "Layer 2, Flex: it is Flex" in words(widget.parameters)


def test_the_static_form_has_the_findings_and_names_stay_text():
    name = "<script>$x^$"
    widget = viz.inspect(with_a_stranger(name), X)
    shell = InteractiveShell.instance()
    try:
        with capture_output() as shown:
            shell.display_formatter.format(widget)
    finally:
        InteractiveShell.clear_instance()
    picture, still = (output.data for output in shown.outputs)
    assert "first diverge" in picture["text/plain"] and picture["image/png"]
    assert "first diverge" in still["text/html"] and "high multiply" in still["text/html"]
    widget.controls["layer"].value = 2
    for text in (still["text/html"], widget.children[0].value, widget.parameters.value):
        assert html.escape(name) in text and name not in text
    widget.plot().savefig(io.BytesIO())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["net_qdq.onnx", "net_qoperator.onnx"])
def test_an_onnx_model_has_its_own_presets_and_layout(name):
    model = lowpcl.load_onnx(data_path(f"onnx/{name}"))
    x = np.random.default_rng(0).random(model.tensors[model.inputs[0]].shape, np.float32)
    assert viz.inspect(model, x).verdict.startswith("{} and {} ".format(*model.likes))

    number = next(n for n, layer in enumerate(model.layers) if layer.operator == "conv2d")
    right = reference.trace(model, x)[model.layers[number].output].values
    dump = right.copy()
    dump[0, -1, 0, 1] ^= 1
    widget = viz.inspect(model, x, dumps={f"layer {number}": dump})
    assert widget.controls["element"].value == (0, right.shape[1] - 1, 0, 1)
    assert f"is {right[0, -1, 0, 1]}, with rounding" in words(widget.explanation)
    rows, columns = np.nonzero(marks(widget, RED) | marks(widget, BLUE))
    assert rows[columns < 680].min() > 100 and rows[columns >= 680].max() < 40
    for each in range(len(model.layers)):
        widget.controls["layer"].value = each
        assert f"Layer {each}, " in words(widget.parameters)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X, {"like": "xnnpack"}, "pass two presets"),
        (X, {"like": ("xnnpack", "tflight")}, "tflight"),
        (X[:0], {}, "empty batch"),
        (X[0], {}, "pass shape"),
        (X, {"dumps": {"layer 7": [1]}}, "no layer 7"),
    ],
)
def test_mistakes(x, options, message):
    with pytest.raises(ValueError, match=message):
        viz.inspect(chain(), x, **options)
