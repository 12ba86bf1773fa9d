"""The commands that take a model, as they are typed."""

import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from oracles import live_tensors
from PIL import Image
from support import assert_same, data_path, random_values

import lowpcl
from lowpcl import Model, QArray, QParams
from lowpcl.tools.cli import main
from lowpcl.tools.diagnose.reading import samples
from lowpcl.tools.diagnose.verdicts.hazards import hazards
from lowpcl.tools.networks.tflite.write import to_bytes

SCALES = "--a-scale 0.5 --b-scale 0.5 --out-scale 1"
# Layer 1 turns the input 1 into the accumulators 5, 10, -10 and -6, and scales them by a quarter.
MODEL = Model.start((1, 1), QParams(1.0)).then("reshape", shape=(1, 1))
MODEL = MODEL.then("fully_connected", QArray(np.int8([[5], [10], [-10], [-6]]), 0.25))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with a few files. Returns all that it prints."""
    monkeypatch.chdir(tmp_path)
    lowpcl.save_tflite(MODEL, "my model.tflite")
    for name, text in [("x.txt", "1"), ("acc.txt", "5 10 -10 -6"), ("y.csv", "2,3,-2,-1\r\n")]:
        Path(name).write_text(text)

    def run(line, status=0):
        assert main(shlex.split(line)) == status
        printed = capsys.readouterr()
        assert bool(printed.err) == (status == 2)
        return printed.out + printed.err

    return run


def test_identify_from_accumulators(command):
    printed = command(f"identify y.csv --acc acc.txt {SCALES}")
    assert "Rounding double_up fits all 4 values." in printed and "litert-optimized" in printed
    printed = command(f"identify y.csv --acc acc.txt {SCALES} --zero-point -9", status=1)
    assert "No candidate fits" in printed and "[0] acc 5 gives -7, observed 2" in printed
    Path("y.log").write_text("81 82 7f 7f")
    options = "--format hex --dtype uint8 --zero-point 128 --min 127 --max 200"
    assert "Rounding float32 fits" in command(f"identify y.log --acc acc.txt {SCALES} {options}")


@pytest.mark.parametrize("acc", ["acc.npy", "acc.bin", "acc.txt"])
@pytest.mark.parametrize("observed", ["y.npy", "y.csv"])
@pytest.mark.parametrize("b_scale", ["0.5", "0.5 0.5"])
def test_arrays_with_shapes_go_with_flat_dumps(command, acc, observed, b_scale):
    np.save("acc.npy", np.int32([5, 10, -10, -6]).reshape(1, 2, 1, 2))
    np.save("y.npy", np.int8([2, 3, -2, -1]).reshape(1, 2, 1, 2))
    np.int32([5, 10, -10, -6]).tofile("acc.bin")
    line = f"identify {observed} --acc {acc} --a-scale 0.5 --b-scale {b_scale} --out-scale 1"
    assert "Rounding double_up fits all 4 values." in command(line)


@pytest.mark.parametrize("given", ["--input x.txt", "--layer 1 --layer-input x.txt"])
def test_identify_from_a_model(command, given):
    printed = command(f"identify y.csv --model 'my model.tflite' {given}")
    assert printed.splitlines()[:4] == [
        "Read x.txt as text: int8 of shape (1, 1).",
        "Layer 1, FULLY_CONNECTED, gives shape (1, 4).",
        "Read y.csv as text: int8 of shape (1, 4).",
        "Rounding double_up fits all 4 values.",
    ]


@pytest.mark.sweep
def test_identify_a_live_runtime_from_its_logits(command, rng):
    model, x = lowpcl.digits_model(), random_values(rng, (40, 8, 8, 1), "int8")
    lowpcl.save_tflite(model, "digits.tflite")
    x.tofile("x.bin")
    (y,) = live_tensors(to_bytes(model), "xnnpack", [x], [model.layers[4].output])
    np.savetxt("logits.txt", y)
    line = "identify logits.txt --model digits.tflite --input x.bin --batch 40 --layer 4"
    assert "if the earlier layers too run like 'xnnpack'" in command(line, status=1)
    assert "fits all 400 values" in command(f"{line} --like xnnpack")


def test_export_and_identify_what_was_exported(command):
    line = "export 'my model.tflite' {} --input x.txt --like xnnpack"
    assert command(line.format("v.npz")).endswith("\nwrote v.npz\n")
    with np.load("v.npz") as file:
        assert_same(file["layer1_output"], np.int8([[1, 2, -2, -2]]))
    assert "v.npz exists" in command(line.format("v.npz"), status=2)
    command(line.format("v.npz --overwrite"))
    command(line.format("v.h --layer 1"))
    assert "1, 2, -2, -2" in Path("v.h").read_text() and "layer0" not in Path("v.h").read_text()
    assert "wrote v/, with" in command(line.format("v/"))
    for source in (
        f"--acc v/layer1_accumulators.hex {SCALES}",
        "--model 'my model.tflite' --input v/layer0_input.hex",
    ):
        assert "Rounding float32" in command(f"identify v/layer1_output.hex {source}")


@pytest.mark.parametrize("x", ["x.npy", "x.txt"])
def test_diff(command, x):
    np.save("x.npy", np.int8([[1]]))
    printed = command(f"diff 'my model.tflite' --input {x} --like tflite-micro xnnpack")
    _, verdict, prediction, _, first, second = printed.splitlines()
    assert verdict == "tflite-micro and xnnpack first diverge at layer 1, FULLY_CONNECTED"
    assert prediction.startswith("The prediction did not change: it is 1 ")
    assert first.split()[-4:] == ["1", "0", "0", "0"]
    assert second.split()[-4:] == ["4", "3", "3", "1"]  # 2 3 -3 -2 against 1 2 -2 -2


def test_diff_of_many_runtimes_and_its_exit_status(command):
    line = "diff --like tflite-micro cmsis-nn {} 'my model.tflite' --input x.txt --exit-code"
    assert "agree on every byte" in command(line.format(""))
    assert "xnnpack first diverge at layer 1" in command(line.format("xnnpack"), status=1)
    np.savez("floats.npz", fully_connected_1=np.float32([[1.25, 2.5, -2.5, -1.5]]))
    printed = command("diff 'my model.tflite' --input x.txt --floats floats.npz")
    assert "its SNR is 10.9 dB" in printed  # 16.3125 over 1.3125


def test_verify(command):
    Path("good.log").write_text("booting\nlayer 1\n2 3 -3 -2\n")
    Path("bad.log").write_text("tensor 0: 1\nlayer 1\n-126 -125 125 126\n")
    assert "is right" in command("verify 'my model.tflite' good.log --input x.txt")
    assert "name it with --input" in command("verify 'my model.tflite' good.log", status=1)
    printed = command("verify 'my model.tflite' bad.log", status=1)
    assert "The input is the one in the dumps" in printed and "Cause: signedness" in printed


def test_run_and_verify_share_the_seeded_input(command):
    printed = command("run 'my model.tflite' --seed 3 --like xnnpack --out y.npz")
    x = np.random.RandomState(3).randint(-128, 128)
    assert "random, from seed 3" in printed
    assert_same(
        np.load("y.npz")["tensor3"],
        np.int8(np.clip(np.rint([[5, 10, -10, -6]] * np.array(x / 4)), -128, 127)),
    )
    Path("run.log").write_text(printed.partition("wrote")[0])
    for dumps in ("run.log", "y.npz"):
        assert "xnnpack" in command(f"verify 'my model.tflite' {dumps} --seed 3")


@pytest.fixture
def echo(command):
    """What a model with this input gets for some options, and what is printed."""

    def run(shape, params, options, status=0):
        model = Model.start(shape, params).then("reshape", shape=shape)
        lowpcl.save_tflite(model, "echo.tflite", overwrite=True)
        printed = command(f"run echo.tflite --out y.npy --overwrite {options}", status)
        return printed if status else (np.load("y.npy"), printed)

    return run


def test_a_picture_as_the_input(echo, rng):
    pixels = random_values(rng, (4, 6, 3), "uint8")
    Image.fromarray(pixels).save("a.PNG")
    y, printed = echo((1, 4, 6, 3), QParams(2 / 255, -1), "--input a.PNG")
    assert_same(y[0], np.int8(pixels.astype(int) - 128))
    assert "a 6x4 PNG in mode RGB" in printed and "stand for -0.996078 to 1.00392" in printed
    y, printed = echo((1, 3, 4, 6), None, "--input a.PNG --range -1 1")
    assert_same(y[0], np.float32(pixels.transpose(2, 0, 1) / 255 * 2 - 1))

    Image.fromarray(np.uint16([[257 * 40] * 8] * 8)).save("deep.png")
    y, printed = echo((1, 2, 2), QParams(1.0, 0, "uint8"), "--input deep.png")
    assert (y == 40).all() and "resized to 2x2 (bilinear" in printed
    turned, exif = np.uint8([[0] * 8 + [255] * 8] * 8), Image.Exif()
    exif[274] = 6  # a phone's note that the left edge is the top
    Image.fromarray(turned).save("a.jpg", exif=exif)
    y, _ = echo((1, 16, 8, 1), QParams(1.0, 0, "uint8"), "--input a.jpg")
    assert y[0, :8].max() < 5 and y[0, 8:].min() > 250
    Path("cut.png").write_bytes(Path("a.PNG").read_bytes()[:60])
    assert "is no PNG or JPEG" in echo((1, 4, 6, 3), None, "--input cut.png", status=2)


def test_a_float_input_spans_the_range_of_its_quantizer(command):
    lowpcl.save_tflite(Model.start((1, 1, 2, 1)).then("quantize", to=QParams(0.5, 28)), "f.tflite")
    Image.fromarray(np.uint8([[0, 200]])).save("a.png")
    assert "from -78 to 49.5" in command("run f.tflite")
    command("run f.tflite --input a.png --out y.npy")
    assert np.load("y.npy").ravel().tolist() == [-128, 72]


@pytest.mark.sweep
def test_plain_bytes_take_the_pixels_as_they_are(tmp_path, rng):
    model = lowpcl.load_tflite(data_path("models/movenet.tflite"))
    pixels, index = random_values(rng, (192, 192, 3), "uint8"), model.inputs[0]
    Image.fromarray(pixels).save(tmp_path / "a.png")
    span = samples.real_range(model, index)
    assert_same(samples.from_picture(tmp_path / "a.png", model.tensors[index], span)[0][0], pixels)
    assert samples.seeded(model, index, 0, 0)[0].max() == 255


def test_info_flags_hazards_with_their_remedies(command, monkeypatch):
    def info(pair, bias):
        start = Model.start((1, 2), QParams(1.0, 0, "uint8"))
        model = start.then("fully_connected", QArray(np.int8([pair])), np.int32([bias]))
        monkeypatch.setattr("lowpcl.tools.cli.inputs.load_model", lambda *_, **__: model)
        return command("info 'my model.tflite'")

    assert "Hazard" not in info([64, 64], 2**30)  # 255 * 128 fits int16
    assert "layer 0: weights can saturate" in (printed := info([64, 65], 0))
    assert "reduce_range=True" in printed
    assert "near the limit of int32" in (printed := info([1, 1], -(2**31) + 9))
    assert "prune it" in printed


@pytest.mark.parametrize("signed", [False, True])
def test_int8_saturates_only_where_onnx_runtime_makes_it_unsigned(signed):
    model = Model.start((1, 2), QParams(1.0)).then("fully_connected", QArray(np.int8([[99, 99]])))
    layers, likes = (replace(model.layers[0], signed=signed),), ("onnxruntime",) * 2
    assert not hazards(model)
    assert bool(hazards(replace(model, layers=layers, likes=likes))) != signed


def test_real_values_as_the_input(echo):
    real, params = np.float32([[0.5, -1.25, 3, 99]]), QParams(0.25, 1)
    np.save("real.npy", real)
    np.savetxt("real.csv", real, delimiter=",")
    real.tofile("real.bin")
    for options in ("real.npy", "real.csv", "real.bin --real"):
        y, printed = echo((1, 4), params, f"--input {options}")
        assert y.tolist() == [[3, -4, 13, 127]] and "(25.0% clipped)" in printed
    assert echo((1, 4), params, "--input acc.txt --real")[0].tolist() == [[21, 41, -39, -23]]
    np.save("whole.npy", real.round())
    assert "may be stored or real" in echo((1, 4), params, "--input whole.npy", status=2)


def test_a_wrong_file_is_not_taken_for_a_batch(echo, rng):
    x = random_values(rng, (1, 16), "int8")
    for kind in ("float32", "int64", "int16", "float16"):
        x.astype(kind).tofile("wide.bin")
        assert "save it as .npy" in echo((1, 16), QParams(1.0), "--input wide.bin", status=2)
    Path("commas.csv").write_text("0,5\n" * 16)
    assert "one number or two" in echo((1, 16), QParams(1.0), "--input commas.csv", status=2)
    np.savetxt("header.csv", [np.arange(16), x[0]], "%d", ",")
    assert "it numbers the columns" in echo((1, 16), QParams(1.0), "--input header.csv", status=2)
    np.save("x.npy", x)
    Path("x.npy").rename("x.bin")
    y, printed = echo((1, 16), QParams(1.0), "--input x.bin")
    assert (y == x).all() and "Read x.bin as npy: int8 of shape (1, 16)." in printed
    random_values(rng, (8, 16), "int8").tofile("batch.bin")
    assert "how many with --batch" in echo((1, 16), QParams(1.0), "--input batch.bin", status=2)
    assert "(8, 16), a batch of 8" in echo((1, 16), QParams(1.0), "--input batch.bin --batch 8")[1]


def test_savetxt_and_save_give_one_input(echo):
    image, params = np.float64([[0, 1, 1, 0]]), QParams(1 / 255, -128)
    np.save("image.npy", image)
    np.savetxt("image.txt", image)
    for name in ("image.npy", "image.txt"):
        assert "stored or real" in echo((1, 4), params, f"--input {name}", status=2)
        assert echo((1, 4), params, f"--input {name} --real")[0].tolist() == [
            [-128, 127, 127, -128]
        ]
    np.savetxt("stored.txt", [[-128, 5, 127, 0]])
    assert echo((1, 4), params, "--input stored.txt")[0].tolist() == [[-128, 5, 127, 0]]


@pytest.mark.parametrize(("ink", "expected"), [(0, [255, 0]), (255, [0, 255])])
def test_ink_on_a_transparent_picture_stays_visible(echo, ink, expected):
    Image.fromarray(np.uint8([[[0, 0, 0, 0], [ink, ink, ink, 255]]])).save("ink.png")
    y, _ = echo((1, 1, 2, 1), QParams(1.0, 0, "uint8"), "--input ink.png")
    assert y.ravel().tolist() == expected


def test_the_logger_is_copied_and_never_replaces_a_file(command):
    assert "lowpcl::Log logger(resolver)" in command("logger")
    assert "class Log" in Path("lowpcl_log.h").read_text()
    assert "lowpcl_log.h exists" in command("logger .", status=2)
    assert "is no folder" in command("logger my.h", status=2)
    assert "wrote lowpcl_log.py" in command("logger --linux")


def test_a_command_that_cannot_do_its_job_fails_and_writes_nothing(command, monkeypatch):
    model = MODEL.then("relu")
    layers = (model.layers[0], replace(model.layers[1], problem="it is custom"), model.layers[2])
    monkeypatch.setattr(
        "lowpcl.tools.cli.inputs.load_model", lambda *_, **__: replace(model, layers=layers)
    )
    assert "Cannot run: layer 1: it is custom." in command("info 'my model.tflite'")
    Path("given.log").write_text("layer 1: 4 -4 5 -5")
    for line in ("run MODEL --out y.npy", "export MODEL v.npz", "diff MODEL --exit-code"):
        assert "Left out: layer 2: an operand" in command(line, status=2)
    assert not Path("y.npy").exists() and not Path("v.npz").exists()
    Path("moved.log").write_text("layer 0: 1\nlayer 1: 4 -4 5 -5")
    assert "No layer that computes" in command("verify MODEL moved.log --input x.txt", status=2)
    assert "Left out: layer 2" not in command("export MODEL v.npz --given given.log")
    assert "[[4 0 5 0]]" in command("run MODEL --given given.log")


def test_running_out_of_memory_is_no_verdict(command, monkeypatch):
    monkeypatch.setattr(
        "lowpcl.tools.cli.identify.identify", lambda *_, **__: np.empty(2**60, np.int8)
    )
    assert "out of memory" in command(f"identify y.csv --acc acc.txt {SCALES}", status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("identify y.csv --acc acc.txt", "--acc needs --a-scale"),
        (f"identify y.csv --acc acc.txt {SCALES} --layer 1", "--layer does not go with --acc"),
        (f"identify y.csv --acc acc.txt {SCALES} --b-scale 1 2 3", "--b-scale has 3 values"),
        (f"identify y.csv --acc acc.txt {SCALES} --dtype uint8", "y.csv, line 1, column 5"),
        (f"identify y.csv --acc x.txt {SCALES}", "the first extra one is at line 1, column 3"),
        (f"identify gone.txt --acc acc.txt {SCALES}", "No such file or directory: 'gone.txt'"),
        ("identify y.csv --model MODEL --input x.txt --min 0", "--min does not go with --model"),
        ("identify y.csv --model MODEL", "give the model's --input"),
        ("identify y.csv --model MODEL --layer-input x.txt", "a --layer and its --layer-input"),
        ("identify y.csv --model MODEL --input x.txt --layer 2", "use -2 to 1"),
        ("identify y.csv --model x.txt --input x.txt", "x.txt is not a .tflite model"),
        ("export MODEL v.c --input x.txt", "end it in .npz or .h"),
        ("export MODEL v.h --input x.txt --input x.txt", "--input is given 2 times"),
        ("diff MODEL --like acl", "name two or more"),
        ("diff MODEL --like acl xnpack", "'xnpack'"),
        ("diff --like acl xnnpack", "No such file"),
        ("run MODEL --input x.txt --range 0 1", "an --input that is a picture"),
        ("run MODEL --input x.png", "which is no grey or RGB image"),
        ("run MODEL --out y.txt", "end it in .npz or .npy"),
        ("run MODEL --out y.csv", "y.csv exists"),
        ("verify MODEL y.csv", "has no values of a tensor"),
    ],
)
def test_mistakes_get_a_message(command, line, message):
    assert message in command(line.replace("MODEL", "'my model.tflite'"), status=2)


@pytest.mark.sweep
@pytest.mark.skipif(not Path("/dev/stdin").exists(), reason="there is no /dev/stdin")
def test_a_pipe_and_no_opencl_driver(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PYOPENCL_CTX", "no such platform")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    line = f"-m lowpcl identify /dev/stdin --acc acc.txt {SCALES}"
    printed = subprocess.check_output([sys.executable, *line.split()], input=b"1 3 -2 -1")
    assert b"Rounding single fits all 4 values." in printed


def test_dark_pixels_are_not_taken_for_int8(command):
    np.save("dark.npy", np.uint8([[5]]))
    assert "holds uint8, but the input is int8" in command(
        "run 'my model.tflite' --input dark.npy", 2
    )
    assert "real values" in command("run 'my model.tflite' --input dark.npy --real")


def test_an_edited_copy_of_a_preset_goes_by_its_files_name(command):
    path = lowpcl.PRESETS["tflite-micro"].save("mine.toml")
    text = path.read_text("utf-8").replace('conv2d = "double"', 'conv2d = "single"')
    path.write_text(text, "utf-8")
    printed = command("diff 'my model.tflite' --input x.txt --like tflite-micro mine.toml")
    assert "tflite-micro and mine.toml" in printed
