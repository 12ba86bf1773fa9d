"""viz.inspect, without a browser. tests/notebooks/test_browser.py clicks on it."""

import html
import io
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from matplotlib.colors import to_rgb
from PIL import Image
from support import data_path

import lowpcl
from lowpcl import Model, QArray, QParams, reference, viz
from lowpcl.viz.style import BLUE, RED

SAME, DIFFERS, INHERITS, UNKNOWN = "#CFE8F7", "#EE8A4D", "#FBE7B5", "white"
X = np.int8([[1]])


def chain():
    """A copy; 5 / 4 and 8 / 4, of which TFLite Micro rounds the first to 2; and another copy."""
    model = Model.start((1, 1), QParams(1.0)).then("reshape", shape=(1, 1))
    model = model.then("fully_connected", QArray(np.int8([[8], [5]]), 0.25), to=QParams(1.0))
    return model.then("reshape", shape=(1, 2))


def pixels(image):
    return np.asarray(Image.open(io.BytesIO(image.value)).convert("RGB")).astype(int)


def graph(widget):
    return ElementTree.fromstring(widget.controls["layer"].svg)


def colours(widget):
    return [rect.get("fill") for rect in graph(widget).findall("g[@data-layer]/rect")]


def marks(widget, colour):
    """The x and y of the pixels that have this colour, in the maps and not in their key."""
    found = abs(pixels(widget.image)[:135] - np.multiply(to_rgb(colour), 255)).max(-1) < 9
    return np.argwhere(found)[:, ::-1]


def click(widget, x, y):
    widget.image._handle_custom_msg({"x": x + 0.5, "y": y + 0.5}, [])
    return widget.controls["index"].value


def words(part):
    return " ".join(html.unescape(re.sub("<.*?>", " ", part.value)).split())


def test_from_the_graph_to_a_layer_to_an_element():
    widget = viz.inspect(chain(), X)
    assert repr(widget) == "tflite-micro and xnnpack first diverge at layer 1, FULLY_CONNECTED."
    assert colours(widget) == [SAME, DIFFERS, INHERITS]
    assert "1 of 2 values differ on the same inputs" in words(widget.parameters)
    assert "constant 2 2\N{MULTIPLICATION SIGN}1 int8 0.25 0" in words(widget.parameters)
    assert widget.controls["element"].options == (("[0, 1], by -1", (0, 1)),)
    assert "gives 2 (real 2), and xnnpack gives 1, which is 1 lower" in words(widget.explanation)
    assert "is 2, with rounding double" in words(widget.explanation)
    assert marks(widget, RED)[:, 1].min() > 70  # the lower half, which is channel 1

    widget.controls["steps"].index = 1
    assert "is 1, with rounding float32" in words(widget.explanation)
    widget.controls["index"].value = "[0, 0]"
    assert "tflite-micro and xnnpack both give 2 " in words(widget.explanation)
    assert "accumulator 8 " in words(widget.explanation)
    widget.controls["layer"].value = 2
    assert "on the same inputs, and 1 over the whole model" in words(widget.parameters)
    assert "both give 2 (real 2). Here layer 2, RESHAPE, has no steps" in words(widget.explanation)
    assert widget.controls["element"].disabled and not marks(widget, RED).any()
    assert marks(viz.inspect(chain(), X, like=("xnnpack", "tflite-micro")), BLUE).any()


@pytest.mark.parametrize("typed", ["", "7", "0, 2", "0, -1", "<b>"])
def test_a_bad_index_gets_a_sentence(typed):
    widget = viz.inspect(chain(), X)
    widget.controls["index"].value = typed
    assert f"The index is {typed!r}; type one that is in shape (1, 2)" in words(widget.explanation)


def test_a_board_is_judged_on_its_own_inputs_and_as_far_as_it_dumped():
    dumps = {"layer 1": [2, 9], "layer 2": [2]}
    widget = viz.inspect(chain(), X, dumps=dumps)
    assert "Layer 1, FULLY_CONNECTED, is the first bad one" in widget.verdict
    assert colours(widget) == [UNKNOWN, DIFFERS, SAME]
    assert "gives 2 (real 2), and the board gives 9, which is 7 higher" in words(widget.explanation)
    widget.controls["layer"].value = 2
    widget.controls["index"].value = "0, 1"
    assert "gives 9 (real 9). It was not compared" in words(widget.explanation)
    widget.controls["layer"].value = 0
    assert "not dumped" in words(widget.parameters)


@pytest.mark.parametrize(
    ("options", "colour"),
    [({}, SAME), ({"like": "xnnpack"}, SAME), ({"like": ("tflite-micro", "xnnpack")}, DIFFERS)],
)
def test_a_board_is_held_against_the_best_preset_unless_one_is_named(options, colour):
    assert colours(viz.inspect(chain(), X, dumps={"layer 1": [2, 1]}, **options))[1] == colour


def test_one_wrong_value_in_a_million_is_seen_and_a_click_picks_it():
    model = Model.start((1, 256, 256, 64), QParams(1.0)).then("relu")
    x = np.zeros((1, 256, 256, 64), np.int8)
    dump = x.copy()
    dump[0, 200, 64, 50] = 1
    widget = viz.inspect(model, x, like="tflite-micro", dumps={"layer 0": dump})
    assert "Output, channel 50" in [each.title for each in widget._maps]
    found = marks(widget, BLUE).tolist()
    for in_each_map in (min(found), max(found)):
        widget.controls["index"].value = "0, 0, 0, 0"
        assert click(widget, *in_each_map) == "0, 200, 64, 50"
    assert click(widget, 2, 2) == "0, 200, 64, 50"  # beside the maps


@pytest.mark.parametrize("winner", [0, 1, 500, 653, 1000])
def test_a_softmax_of_1001_classes_shows_its_winner(winner):
    x = np.zeros((1, 1001), np.int8)
    x[0, winner] = 100
    widget = viz.inspect(Model.start(x.shape, QParams(1.0)).then("softmax"), x)
    assert widget.controls["index"].value == f"0, {winner}"
    widget.controls["index"].value = "0, 300"
    in_the_output = [pixel for pixel in marks(widget, "#62A9D6") if 250 < pixel[0] < 390]
    assert click(widget, *np.mean(in_the_output, axis=0)) == f"0, {winner}"
    assert "both give 127 " in words(widget.explanation)


def test_a_deep_graph_flows_down_with_its_branches_side_by_side():
    model = Model.start((1, 4), QParams(1.0))
    for _ in range(84):
        shortcut = model.outputs[0]
        left = model.then("relu")
        model = left.then("relu", source=shortcut).then("add", left.outputs[0], to=QParams(1.0))
    dumps = {f"layer {n}": [0, 0, 0, 0] for n in range(251)} | {"layer 251": [0, 0, 0, 5]}
    widget = viz.inspect(model, np.int8([[0, -1, 0, 0]]), like="tflite-micro", dumps=dumps)
    assert colours(widget) == [SAME] * 251 + [DIFFERS]
    assert widget.controls["layer"].value == 251

    boxes, arrows = graph(widget).findall("g"), graph(widget).findall("path")
    assert [text.text for text in boxes[2].findall("text")] == [
        "2 ADD",
        "1\N{MULTIPLICATION SIGN}4",
    ]
    x, y = np.array([re.findall(r"\d+", box.get("transform")) for box in boxes], int).T
    ends = [(int(arrow.get("data-from")), int(arrow.get("data-to"))) for arrow in arrows]
    assert len(ends) == 4 * 84 and all(y[source] < y[target] for source, target in ends)
    width = float(boxes[249].find("rect").get("width"))
    assert y[249] == y[250] and abs(x[249] - x[250]) > width


def with_a_stranger(name="Flex"):
    model = chain()
    *layers, last = model.layers
    tensors = {i: replace(t, name=f"{name}{i}") for i, t in model.tensors.items()}
    stranger = replace(last, operator=name, problem=f"it is {name}", options={})
    return replace(model, tensors=tensors, layers=(*layers, stranger))


def test_layers_that_cannot_run_are_named_and_drawn():
    widget = viz.inspect(with_a_stranger(), X)
    assert widget.verdict.endswith("Left out: layer 2: it is Flex.")
    assert colours(widget) == [SAME, DIFFERS, UNKNOWN]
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
    live = widget.children[0].value, widget.parameters.value, widget.controls["layer"].svg
    for text in (still["text/html"], *live):
        assert html.escape(name) in text and name not in text
    for figure in (widget.plot(), widget.plot_layer()):
        figure.savefig(io.BytesIO())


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
    by_pixel = max([*marks(widget, RED).tolist(), *marks(widget, BLUE).tolist()])
    widget.controls["index"].value = "0, 0, 2, 2"
    assert click(widget, *by_pixel) == f"0, {right.shape[1] - 1}, 0, 1"
    for each in {layer.opcode: n for n, layer in enumerate(model.layers)}.values():
        widget.controls["layer"].value = each
        assert f"Layer {each}, " in words(widget.parameters)
        assert " gives " in words(widget.explanation)
        if model.layers[each].operator == "concatenate":
            assert "axis=1" in words(widget.parameters)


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
