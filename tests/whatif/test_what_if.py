import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from support import random_values

import lowpcl
from lowpcl import Model, Preset, QArray, QParams, Rule, reference
from lowpcl.tools.cli import main
from lowpcl.tools.diagnose.studied_layer import layer_of_model, starting_point

DIGITS, DATA = lowpcl.digits_model(), load_digits()
PIXELS, LABELS = np.rint(DATA.images[:60] / 16 * 255).astype(np.uint8), DATA.target[:60]
X = (PIXELS[..., None].astype(int) - 128).astype(np.int8)
WEIGHTED = ("conv2d", "depthwise_conv2d", "fully_connected")


def chip(**fields):
    return Preset(
        "chip", dict.fromkeys(WEIGHTED, Rule("double", **fields)), fallback="tflite-micro"
    )


def plainly(setting, value, layer):
    """The changed model's output, from whole runs."""
    if setting in ("weight_bits", "activation_bits"):
        layers = None if layer is None else [layer]
        return reference.run(lowpcl.narrow(DIGITS, layers=layers, **{setting: value}), X)
    is_sum = setting == "accumulator_bits"
    changed = chip(accumulator=value) if is_sum else chip(multiplier=f"{value}_bits")
    if layer is None:
        return reference.run(DIGITS, X, like=changed)
    source, result = DIGITS.layers[layer].inputs[0], DIGITS.layers[layer].output
    y = reference.trace(DIGITS, X, like=changed, given={source: reference.trace(DIGITS, X)[source]})
    return reference.trace(DIGITS, X, given={result: y[result]})[DIGITS.outputs[0]].values


def test_each_row_is_that_of_a_whole_run():
    widths = {"weight_bits": (3,), "activation_bits": 3, "accumulator_bits": [15]}
    found = reference.what_if(
        DIGITS, X, **widths, multiplier_bits=(3,), labels=LABELS, by_layer=True
    )
    unchanged = reference.run(DIGITS, X)
    assert [row.layer for row in found.rows] == [None, 0, 1, 2, 4] * 4
    assert found.accuracy == np.mean(unchanged.argmax(1) == LABELS) > 0.9
    for row in found.rows:
        y = plainly(row.setting, row.value, row.layer)
        signal, noise = unchanged + 128.0, y.astype(float) - unchanged
        snr = 10 * np.log10(np.sum(signal**2) / np.sum(noise**2)) if noise.any() else np.inf
        assert row.snr == pytest.approx(snr)
        assert row.agreement == np.mean(y.argmax(1) == unchanged.argmax(1))
        assert row.accuracy == np.mean(y.argmax(1) == LABELS)
    worst = min(found.rows[1:5], key=lambda row: row.snr)
    assert f"Layer {worst.layer}, {worst.operator}, can least afford weight_bits=3" in repr(found)
    (axes,) = found.plot().axes
    assert list(axes.lines[0].get_ydata()) == [row.snr for row in found.rows[1:5]]


def test_opencl_gives_the_rows_of_the_reference():
    options = {"weight_bits": (4,), "accumulator_bits": (16,), "by_layer": True}
    assert lowpcl.what_if(DIGITS, X, **options) == reference.what_if(DIGITS, X, **options)


def test_an_accumulator_overflows_as_the_given_chip_does():
    model = Model.start((1, 1), QParams(1.0)).then("fully_connected", QArray(np.int8([[1], [0]])))
    rows = {
        overflow: reference.what_if(model, np.int8([[10]]), accumulator_bits=(4, 5), like=like).rows
        for overflow, like in (("wrap", None), ("saturate", chip(overflow="saturate")))
    }
    assert [row.snr for row in rows["wrap"]] == [pytest.approx(20 * np.log10(10 / 16)), np.inf]
    assert rows["saturate"][0].snr == pytest.approx(20 * np.log10(10 / 3))
    assert (rows["wrap"][0].agreement, rows["saturate"][0].agreement) == (0, 1)
    assert rows["wrap"][0].accuracy is None


def test_parts_change_no_figure_and_hold_memory_flat(monkeypatch):
    options = {"weight_bits": (3,), "labels": LABELS[:53]}
    (whole,) = reference.what_if(DIGITS, X[:53], **options).rows
    monkeypatch.setattr("lowpcl.tools.whatif.trials._PART_ELEMENTS", 768 * 20)
    (parted,) = reference.what_if(DIGITS, X[:53], **options).rows
    assert parted._replace(snr=0) == whole._replace(snr=0) and parted.snr == pytest.approx(
        whole.snr
    )
    peaks = []
    for x in (X[:40], np.tile(X, (4, 1, 1, 1))):
        tracemalloc.start()
        reference.what_if(DIGITS, x, weight_bits=(3,))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "digits").mkdir()
    for number, pixels in enumerate(PIXELS[:12]):
        Image.fromarray(pixels).save(tmp_path / "digits" / f"{number}.png")
    (tmp_path / "digits" / "._0.png").write_bytes(b"what macOS leaves")
    return tmp_path / "digits"


LISTINGS = {
    "lines.txt": "".join(f"{label}\n" for label in LABELS[:12]),
    "savetxt.txt": "".join(f"{label:.18e}\n" for label in LABELS[:12]),
    "row.csv": ",".join(map(str, LABELS[:12])),
    "named.csv": "\ufefffile,label\r\n"
    + "".join(f"{i}.png,{LABELS[i]}\r\n" for i in range(59, -1, -1)),
    "spaced.txt": "".join(f"./{i}.png {LABELS[i]}\n" for i in range(12)),
}


@pytest.mark.parametrize("name", [*LISTINGS, "labels.npy"])
def test_a_folder_and_a_file_of_labels_give_what_arrays_give(folder, name):
    path = folder.parent / name
    if name in LISTINGS:
        path.write_bytes(LISTINGS[name].encode())
    else:
        np.save(path, LABELS[:12])
    expected = reference.what_if(DIGITS, X[:12], weight_bits=(2,), labels=LABELS[:12])
    assert reference.what_if(DIGITS, str(folder), weight_bits=(2,), labels=path) == expected


def test_a_label_belongs_to_one_picture(tmp_path):
    names = ["cat/0.png", "cat/1.png", "dog/0.png", "dog/1.png"]
    for name, pixels in zip(names, PIXELS, strict=False):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)

    def accuracy(text):
        (path := tmp_path / "labels.txt").write_text(text)
        return reference.what_if(DIGITS, tmp_path, weight_bits=8, labels=path).accuracy

    assert accuracy("dog/1.png 3\ncat/1.png 1\ncat/0.png 0\ndog/0.png 2") == 1
    with pytest.raises(ValueError, match=r"gives 0\.png two labels"):
        accuracy("0.png 0\n1.png 1\n0.png 2\n1.png 3")
    with pytest.raises(ValueError, match=r"for both cat/0\.png and dog/0\.png"):
        accuracy("0.png 0\n1.png 1")


def test_mistakes(folder):
    (folder / "words.txt").write_text("zero\none\n")
    (folder / "few.txt").write_text("0.png 0\n")
    for x, options, message in [
        (X, {"weight_bits": ()}, "nothing to try"),
        (X, {"weight_bits": (9,)}, "weight_bits is 9; use 2 to 8"),
        (X, {"labels": LABELS[:5]}, "5 labels for 60 samples"),
        (X, {"labels": np.eye(10)[LABELS]}, "not one-hot rows"),
        (X, {"labels": LABELS + 1}, "a label is 10; the model has classes 0 to 9"),
        (X, {"labels": ["cat"] * 60}, "numbers of classes"),
        (X[:0], {}, "no sample"),
        (X[0], {}, "pass shape"),
        (folder / "0.png", {}, "is no folder"),
        (folder, {"labels": folder / "words.txt"}, "line 2"),
        (folder, {"labels": folder / "few.txt"}, "no label for 1.png"),
    ]:
        with pytest.raises(ValueError, match=message):
            reference.what_if(DIGITS, x, **{"weight_bits": (4,)} | options)
    no_weights = Model.start((1, 8, 8, 1), QParams(1.0)).then("relu")
    with pytest.raises(ValueError, match="no layer that `accumulator_bits` can change"):
        reference.what_if(no_weights, X, accumulator_bits=(8,))


def test_the_command(folder, capsys):
    lowpcl.save_tflite(DIGITS, model := folder.parent / "digits.tflite")
    np.save(labels := folder.parent / "labels.npy", LABELS[:12])
    words, plot = ["what-if", str(model), "--input", str(folder)], folder.parent / "plot.png"
    options = f"--weight-bits 2 4 --by-layer --reference --labels {labels} --plot {plot}".split()
    assert main(words + options) == 0 and plot.read_bytes().startswith(b"\x89PNG")
    found = reference.what_if(DIGITS, X[:12], weight_bits=(2, 4), by_layer=True, labels=labels)
    assert [axes.get_xlabel() for axes in found.plot().axes] == ["bits", "layer"]
    assert repr(found) in capsys.readouterr().out
    assert main(words + options) == 2  # the plot exists
    assert main(words) == 0
    assert repr(lowpcl.accumulators(DIGITS, X[:12])) in capsys.readouterr().out


def test_accumulators_by_hand():
    w = QArray(np.int8([[3, -1], [-100, -100]]))
    model = Model.start((1, 2), QParams(1.0, -128))
    model = model.then("fully_connected", w, np.int32([7, 0]), to=QParams(1.0), activation="relu6")
    model = model.then("fully_connected", QArray(np.int8([[10, -20]])))
    first, second = lowpcl.accumulators(model, np.int8([[-128, -126], [-118, -128]])).layers
    assert (first.seen, first.possible) == ((-1000, 37), (-51000, 772))
    assert (first.bits_seen, first.bits_possible) == (11, 17)
    assert (second.seen, second.possible) == ((50, 60), (-120, 60))  # its input is 0 to 6


def test_the_bits_seen_are_the_fewest_that_change_nothing(rng):
    """Also in a transposed convolution and a product of two tensors."""
    w, to = QArray(random_values(rng, (4, 2, 2, 4), np.int8), 0.004), QParams(0.2, 3)
    model = Model.start((1, 4, 4, 4), QParams(0.1, -5)).then("conv2d", w, to=to)
    model = model.then("transpose_conv2d", w, stride=2, to=to)
    model = model.then("batch_matmul", model.outputs[0], transpose_b=True, to=QParams(8.0))
    x = random_values(rng, (8, 4, 4, 4), np.int8)
    found = lowpcl.accumulators(model, x)
    assert {"TRANSPOSE_CONV", "BATCH_MATMUL"} <= {row.operator for row in found.layers}
    for row in found.layers:
        assert row.possible[0] <= row.seen[0] <= row.seen[1] <= row.possible[1]
        shorter = replace(model, outputs=model.layers[row.layer].outputs)
        bits = (row.bits_seen - 1, row.bits_seen)
        rows = reference.what_if(shorter, x, accumulator_bits=bits, by_layer=True).rows
        too_few, enough = (r.snr for r in rows if r.layer == row.layer)
        assert too_few < np.inf == enough


@pytest.mark.parametrize("dtype", [np.int8, pytest.param(np.uint8, marks=pytest.mark.sweep)])
def test_an_onnx_file(rng, tmp_path, dtype):
    """With int8, the runtime leaves the residual group in float, where no chip would have a say."""
    from onnx_graphs import Graph

    g = Graph(rng, dtype=dtype)
    first = g.node("Relu", g.conv("x", 4, 4, 3, 3, pads=[1] * 4))
    pooled = g.node("MaxPool", g.node("Add", g.conv(first), first), kernel_shape=[2, 2])
    last = g.node("Gemm", g.node("Flatten", pooled), g.weights(5, 224), g.weights(5), transB=1)
    model, x = lowpcl.load_onnx(g.quantize(tmp_path, last, per_channel=True)), g.sample(6)
    widths = {"weight_bits": (3, 6), "activation_bits": (3, 6), "accumulator_bits": (9, 32)}
    rows = reference.what_if(model, x, **widths, by_layer=True).rows
    assert len(rows) == 6 * 4
    for few, many in zip(rows[::8], rows[4::8], strict=True):
        assert few.snr + 10 < many.snr and many.snr > 15
    assert all(row.snr < np.inf for row in rows[:20]) and rows[20].snr == np.inf
    assert len(lowpcl.accumulators(model, x).layers) == 3


def test_boxes_have_no_top_class_unless_labels_say_so():
    w, x = QArray(np.int8([[1, 0], [0, 1]])), np.int8([[[5, 1], [2, 7], [9, 3]]])
    model = Model.start((1, 3, 2), QParams(1.0)).then("fully_connected", w, keepdims=True)
    assert reference.what_if(model, x, weight_bits=4).rows[0].agreement is None
    assert reference.what_if(model, x, weight_bits=4, labels=[[0, 1, 1]]).accuracy == 2 / 3


def test_a_chip_is_studied_whatever_its_name():
    mine = replace(chip(accumulator=15), name="tflite-micro")
    subject = layer_of_model(DIGITS, starting_point(DIGITS, X[:1]), 0, mine)
    widths = [other.rules()[-1].accumulator for other in subject.under_each_preset()]
    assert widths.count(15) == 1
