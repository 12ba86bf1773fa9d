"""Test vectors, read back by numpy, a C compiler and a Verilog simulator."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from oracles import live_tensors
from support import assert_same, random_values

import lowpcl
from lowpcl import FixedPoint, FloatScale, Model, QArray, QParams, export, reference
from lowpcl.diagnose.dumps import read_dump
from lowpcl.models.tflite.write import to_bytes

DIGITS = lowpcl.digits_model()
ODD_NAME = 'a */ "b" ??/\n#error \\\r\u2028é\0\\'


@pytest.fixture
def x(rng):
    return random_values(rng, (2, 8, 8, 1), "int8")


def read_npz(path):
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(str(arrays.pop("manifest"))), arrays


def varied(rng):
    """A model with every type of array and odd names, and its input."""
    w = QArray(random_values(rng, (1, 2, 2, 10), "uint8"), rng.uniform(1e-7, 0.01, 10), 99, 3)
    bias = np.int32([-(2**31) + 2**20, *range(9)])
    model = Model.start((1, 3, 3, 5)).then("quantize", to=QParams(0.03, 120, "uint8"))
    model = model.then("depthwise_conv2d", w, bias, padding="same", activation="relu")
    model = model.then("add", model.outputs[0]).then("mean", axis=(1, 2))
    model = model.then("fully_connected", QArray(np.ones((2, 10), np.uint8), 0.1))
    model = model.then("quantize", to=QParams(0.1)).then("dequantize")
    named = {index: replace(tensor, name=ODD_NAME) for index, tensor in model.tensors.items()}
    return replace(model, tensors=named), rng.normal(0, 2, (2, 3, 3, 5))


def tool(*command, cwd):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, cwd=cwd, capture_output=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_one_layer_by_hand(tmp_path):
    w = QArray(np.int8([[1, 2], [3, -4]]), [0.25, 2.5], axis=0)
    model = Model.start((1, 2), QParams(1.0, 1))
    model = model.then("fully_connected", w, [1, 0], to=QParams(1.0, -3), activation="relu6")
    assert export(model, np.int8([[3, 2]]), tmp_path / "a.npz") == [tmp_path / "a.npz"]
    manifest, arrays = read_npz(tmp_path / "a.npz")
    assert (manifest["format"], manifest["version"]) == ("lowpcl-vectors", 1)
    assert (manifest["like"], manifest["layer0"]["rounding"]) == ("tflite-micro", "double")
    assert {name.removeprefix("layer0_"): array.tolist() for name, array in arrays.items()} == {
        **{"input": [[3, 2]], "input_scale": 1, "input_zero_point": 1},
        **{"weights": [[1, 2], [3, -4]], "weights_scale": [0.25, 2.5], "weights_zero_point": 0},
        **{"bias": [1, 0], "accumulators": [[5, 2]], "min": -3, "max": 3},
        **{"multiplier": [2**30, 1342177280], "shift": [1, -2]},
        **{"output": [[-1, 2]], "output_scale": 1, "output_zero_point": -3},
    }


@pytest.mark.parametrize("like", ["litert-reference", "litert-optimized", "xnnpack"])
def test_the_parameters_alone_give_the_live_runtimes_bytes(tmp_path, x, like):
    export(DIGITS, x, tmp_path / "a.npz", like=like)
    manifest, arrays = read_npz(tmp_path / "a.npz")
    live = live_tensors(to_bytes(DIGITS), like, [x], [layer.output for layer in DIGITS.layers])
    for n, (given, y) in enumerate(zip([x, *live], live, strict=False)):
        entry, prefix = manifest[f"layer{n}"], f"layer{n}_"
        a = {name.removeprefix(prefix): array for name, array in arrays.items()}
        assert_same(a["input"], given)
        assert_same(a["output"], y)
        if "weights" not in a:
            continue
        kind, scaling = FixedPoint, ("multiplier", "shift")
        if "real_multiplier" in a:
            kind, scaling = FloatScale, ("real_multiplier",)
        fields = (
            *(a[name] for name in scaling),
            a["output_zero_point"],
            "int8",
            a["min"],
            a["max"],
        )
        scaled = np.empty_like(y)
        for rule in (entry, entry.get("leftover", entry)):
            channels = np.s_[..., rule.get("from_channel", 0) :]
            stage = kind(*fields, rule["rounding"])
            scaled[channels] = reference.requantize(a["accumulators"], stage)[channels]
        assert_same(scaled, y)


def test_one_layer_is_that_part_of_the_whole(tmp_path, x):
    export(DIGITS, x, tmp_path / "all.npz")
    export(DIGITS, x, tmp_path / "one.npz", layer=1)
    export(DIGITS, reference.trace(DIGITS, x), tmp_path / "given.npz", layer=-5)
    whole = read_npz(tmp_path / "all.npz")[1]
    for name in ("one.npz", "given.npz"):
        arrays = read_npz(tmp_path / name)[1]
        assert list(arrays) == [key for key in whole if key.startswith("layer1_")]
        for key, array in arrays.items():
            assert_same(array, whole[key])


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_a_compiled_header_holds_the_same_bytes(tmp_path, rng, compiler, standard):
    model, x = varied(rng)
    for name in ("a.npz", "2 odd-é.h", "other.h"):
        export(model, x, tmp_path / name, like="litert-reference")
    manifest, arrays = read_npz(tmp_path / "a.npz")
    assert {a.dtype.name for a in arrays.values()} >= {"uint8", "int8", "float32", "float64"}
    arrays |= {f"{name}_shape": np.int32(a.shape) for name, a in arrays.items() if a.ndim > 1}
    writes = [f"fwrite(&v2_odd_{name}, sizeof v2_odd_{name}, 1, stdout);" for name in arrays]
    includes = ["<stdio.h>", '"2 odd-é.h"', '"other.h"', '"other.h"']
    source = [*(f"#include {name}" for name in includes), "int main(void) {", *writes, "}\n"]
    (tmp_path / "main.c").write_text("\n".join(source), "utf-8")
    flags = (f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror")
    tool(compiler, *flags, "-x", standard.rstrip("19"), "main.c", "-o", "main", cwd=tmp_path)
    assert tool(tmp_path / "main", cwd=tmp_path) == b"".join(a.tobytes() for a in arrays.values())

    comment = (tmp_path / "other.h").read_text("ascii").partition("#ifndef")[0]
    assert json.loads(re.sub("(?m)^// ", "", comment)) == manifest
    assert manifest["layer1"]["tensors"]["weights"] == ODD_NAME


def test_hex_files_hold_the_same_values(tmp_path, rng):
    model, x = varied(rng)
    export(model, x, tmp_path / "a.npz", like="litert-reference")
    files = export(model, x, tmp_path / "hex", like="litert-reference")
    manifest, arrays = read_npz(tmp_path / "a.npz")
    assert {*files} == {*(tmp_path / "hex").iterdir()} and len(files) == len(arrays) + 1
    assert json.loads((tmp_path / "hex/manifest.json").read_text("ascii")) == manifest
    for name, array in arrays.items():
        path = tmp_path / f"hex/{name}.hex"
        mark, description, *words = path.read_text("ascii").splitlines()
        assert mark == "// lowpcl-vectors 1" and str(list(array.shape)) in description
        assert {len(word) for word in words} == {2 * array.itemsize}
        bits = np.array([int(word, 16) for word in words], f"u{array.itemsize}")
        assert_same(bits.view(array.dtype).reshape(array.shape), array)
        if array.dtype != np.float64:
            assert_same(read_dump(path, array.dtype, array.shape), array)


def test_verilog_recomputes_a_layer_from_the_hex_files(tmp_path, x):
    export(DIGITS, x[:1], tmp_path, layer=4)
    (tmp_path / "bench.v").write_text("""
        module bench;
          reg signed [7:0] x[0:255], w[0:2559];
          reg signed [31:0] bias[0:9], zero[0:0], acc;
          integer n, k;
          initial begin
            $readmemh("layer4_input.hex", x);
            $readmemh("layer4_input_zero_point.hex", zero);
            $readmemh("layer4_weights.hex", w);
            $readmemh("layer4_bias.hex", bias);
            for (n = 0; n < 10; n = n + 1) begin
              acc = bias[n];
              for (k = 0; k < 256; k = k + 1) acc = acc + (x[k] - zero[0]) * w[256 * n + k];
              $display("%h", acc);
            end
          end
        endmodule
    """)
    tool("iverilog", "-o", "bench", "bench.v", cwd=tmp_path)
    expected = (tmp_path / "layer4_accumulators.hex").read_bytes().splitlines()[2:]
    assert tool("vvp", "bench", cwd=tmp_path).splitlines() == expected


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("out", "mine"), [("a.npz", "a.npz"), ("a.h", "a.h"), ("", "layer5_output.hex")]
)
def test_a_file_is_replaced_whole_and_only_when_asked(tmp_path, monkeypatch, x, out, mine):
    (tmp_path / mine).write_text("mine")
    with pytest.raises(FileExistsError, match=f"{mine} exists"):
        export(DIGITS, x, tmp_path / out)
    assert contents(tmp_path) == {tmp_path / mine: b"mine"}

    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", fill_the_disk)
        export(DIGITS, x, tmp_path / out, overwrite=True)
    assert contents(tmp_path) == {tmp_path / mine: b"mine"}

    files = export(DIGITS, x, tmp_path / out, overwrite=True)
    assert {*contents(tmp_path)} == {*files} and (tmp_path / mine).read_bytes() != b"mine"


def test_mistakes_leave_nothing_behind(tmp_path, x):
    for given, out, options, message in [
        (x, "a.txt", {}, r"end it in \.npz or \.h"),
        (x, "no/a.h", {}, "does not exist; create it first"),
        (x[:0], "hex", {}, "is empty; pass at least one input"),
        (x[0], "hex", {}, r"pass shape \(1, 8, 8, 1\)"),
        (x, "hex", {"layer": 6}, "use -6 to 5"),
        (x, "hex", {"like": "gemmlowp"}, "has no rule for softmax"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            export(DIGITS, given, tmp_path / out, **options)
    assert not [*tmp_path.iterdir()]
