"""`lowpcl identify`, `export` and `diff`, as they are typed."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracles import live_tensors
from support import assert_same, random_values

import lowpcl
from lowpcl import Model, QArray, QParams
from lowpcl.cli import main
from lowpcl.models.tflite.write import to_bytes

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
    assert printed.startswith("Layer 1, FULLY_CONNECTED, gives shape (1, 4).\nRounding double_up ")


def test_identify_a_live_runtime_from_its_logits(command, rng):
    model, x = lowpcl.digits_model(), random_values(rng, (40, 8, 8, 1), "int8")
    lowpcl.save_tflite(model, "digits.tflite")
    x.tofile("x.bin")
    (y,) = live_tensors(to_bytes(model), "xnnpack", [x], [model.layers[4].output])
    np.savetxt("logits.txt", y)
    line = "identify logits.txt --model digits.tflite --input x.bin --layer 4"
    assert "if the earlier layers too run like 'xnnpack'" in command(line, status=1)
    assert "fits all 400 values" in command(f"{line} --like xnnpack")


def test_export_and_identify_what_was_exported(command):
    line = "export 'my model.tflite' {} --input x.txt --like xnnpack"
    assert command(line.format("v.npz")) == "wrote v.npz\n"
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
        assert "Rounding float32 fits" in command(f"identify v/layer1_output.hex {source}")


@pytest.mark.parametrize("x", ["x.npy", "x.txt"])
def test_diff(command, x):
    np.save("x.npy", np.int8([[1]]))
    printed = command(f"diff 'my model.tflite' --input {x} --like tflite-micro xnnpack")
    verdict, _, first, second = printed.splitlines()
    assert verdict == "tflite-micro and xnnpack first diverge at layer 1, FULLY_CONNECTED"
    assert first.split()[-4:] == ["1", "0", "0", "0"]
    assert second.split()[-4:] == ["4", "3", "3", "1"]  # 2 3 -3 -2 against 1 2 -2 -2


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
        ("diff MODEL --input real.npy --like acl xnnpack", "real.npy holds float64; save int8"),
    ],
)
def test_mistakes_get_a_message(command, line, message):
    np.save("real.npy", np.full((1, 1), 0.5))
    assert message in command(line.replace("MODEL", "'my model.tflite'"), status=2)


@pytest.mark.skipif(not Path("/dev/stdin").exists(), reason="there is no /dev/stdin")
def test_a_pipe_and_no_opencl_driver(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PYOPENCL_CTX", "no such platform")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    line = f"-m lowpcl identify /dev/stdin --acc acc.txt {SCALES}"
    printed = subprocess.check_output([sys.executable, *line.split()], input=b"1 3 -2 -1")
    assert b"Rounding single fits all 4 values." in printed
