"""Test vectors, read back by numpy, a C compiler and a Verilog simulator."""

import itertools
import json
import os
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
from lowpcl import FixedPoint, FloatScale, Model, Preset, QArray, QParams, Rule, export, reference
from lowpcl.tools.diagnose.reading.dumps import Dump
from lowpcl.tools.networks.tflite.write import to_bytes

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
    size = f"typedef char sized[V2_ODD_LAYER1_OUTPUT_SIZE == {2 * 3 * 3 * 10} ? 1 : -1];"
    writes = [f"fwrite(&v2_odd_{name}, sizeof v2_odd_{name}, 1, stdout);" for name in arrays]
    includes = ["<stdio.h>", '"2 odd-é.h"', '"other.h"', '"other.h"']
    source = [*(f"#include {name}" for name in includes), size, "int main(void) {", *writes, "}\n"]
    (tmp_path / "main.c").write_text("\n".join(source), "utf-8")
    flags = (f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror")
    tool(compiler, *flags, "-x", standard.rstrip("19"), "main.c", "-o", "main", cwd=tmp_path)
    assert tool(tmp_path / "main", cwd=tmp_path) == b"".join(a.tobytes() for a in arrays.values())

    comment = (tmp_path / "other.h").read_text("ascii").partition("#ifndef")[0]
    assert json.loads(re.sub("(?m)^// ", "", comment)) == manifest
    assert manifest["layer1"]["tensors"]["weights"] == ODD_NAME


def test_a_header_holds_infinities_and_truth_values(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 9, opset_import: ["" : 17]>
    net (float[1, 3] x) => (bool[1, 3] y) { logs = Log(x)  y = Less(logs, x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    export(lowpcl.load_onnx(tmp_path / "m.onnx"), np.float32([[0, -1, 1]]), tmp_path / "v.h")
    shown = "L[0] < -1e38, L[1] != L[1], v_layer1_output[2]".replace("L", "v_layer0_output")
    source = f'#include "v.h"\nint main(void) {{ printf("%d%d%d", {shown}); return 0; }}'
    (tmp_path / "main.c").write_text(source)
    tool("cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "main.c", "-o", "main", cwd=tmp_path)
    assert tool(tmp_path / "main", cwd=tmp_path) == b"111"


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
            assert_same(
                Dump.read(path, array.dtype, array.size, None).shaped(array.dtype, array.shape),
                array,
            )


def rescaled(values, multiplier, shift, zero_point=0, dtype="int32", *limits):
    return reference.requantize(
        np.int32(values), FixedPoint(multiplier, shift, zero_point, dtype, *limits)
    )


@pytest.mark.parametrize("operator", ["add", "subtract", "multiply"])
def test_the_constants_of_sums_and_products_give_the_live_runtimes_bytes(tmp_path, rng, operator):
    x, b = random_values(rng, (2, 1, 999), "int8")
    to = QParams(0.11 if operator == "multiply" else 0.043, -9)
    model = Model.start(x.shape, QParams(0.031, 5))
    model = model.then(operator, QArray(b, 0.047, -7), to=to, activation="relu6")
    export(model, x, tmp_path / "a.npz", like="litert-reference")
    a = {name[7:]: array for name, array in read_npz(tmp_path / "a.npz")[1].items()}
    p, q = (a[role].astype(int) - a[f"{role}_zero_point"] for role in ("input", "input2"))
    acc = p * q
    if operator != "multiply":
        p = rescaled(p << a["left_shift"], a["input_multiplier"], a["input_shift"])
        q = rescaled(q << a["left_shift"], a["input2_multiplier"], a["input2_shift"])
        acc = p + q if operator == "add" else p - q
    y = rescaled(acc, a["multiplier"], a["shift"], -9, "int8", a["min"], a["max"])
    assert_same(y, *live_tensors(to_bytes(model), "litert-reference", [x], model.outputs))


def test_the_constants_of_softmax_by_hand(tmp_path):
    model = Model.start((1, 2), QParams(0.1875)).then("softmax")
    export(model, np.int8([[1, 2]]), tmp_path / "a.npz")
    a = read_npz(tmp_path / "a.npz")[1]  # 0.1875 * 2**26 is 0.75 * 2**24
    found = [a[f"layer0_{name}"] for name in ("multiplier", "shift", "diff_min")]
    assert found == [0.75 * 2**31, -24, -31 * 2**26 // 2**24]


def run_testbench(folder, language):
    if language == "c":
        flags = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
        tool("cc", *flags, "-o", "testbench", "my vectors_testbench.c", cwd=folder)
        return subprocess.run([folder / "testbench"], capture_output=True)
    tool("iverilog", "-g2012", "-o", "testbench", "testbench.v", cwd=folder)
    return subprocess.run(["vvp", "testbench"], cwd=folder, capture_output=True)


@pytest.mark.sweep
@pytest.mark.parametrize("like", ["tflite-micro", "cmsis-nn-single"])
@pytest.mark.parametrize("language", ["c", "verilog"])
def test_a_testbench_prints_what_verify_reads_and_notices_a_fault(tmp_path, rng, language, like):
    model, x = Model.start((1, 5, 6, 4), QParams(0.1, 7)), random_values(rng, (2, 5, 6, 4), "int8")
    for operator, shape, scale, options in [
        ("conv2d", (6, 3, 2, 2), 2**-8, {"stride": (2, 1), "padding": "same"}),
        ("depthwise_conv2d", (1, 2, 2, 12), 2**-7, {"dilation": (1, 2), "activation": "relu"}),
        ("fully_connected", (3, 96), 0.001, {}),
    ]:
        w = QArray(random_values(rng, shape, "int8"), scale)
        bias = None if "dilation" in options else rng.integers(-999, 999, shape[0], np.int32)
        model = model.then(operator, w, bias, **options)
    model = model.then("fully_connected", QArray(np.int8([[1, 0, -1]]), 1.5))  # shifts left
    path = tmp_path / ("my vectors.h" if language == "c" else "")
    export(model, x, path, like=like, testbench=True)
    done = run_testbench(tmp_path, language)
    assert done.returncode == 0 and b"PASS" in done.stdout
    (tmp_path / "board.log").write_bytes(done.stdout)
    report = lowpcl.verify(model, x, tmp_path / "board.log", like=like)
    assert report.ok and [row.checked for row in report.layers] == [216, 192, 6, 2]

    source = tmp_path / ("my vectors_testbench.c" if language == "c" else "testbench.v")
    source.write_text(re.sub(r"l->bias \?|HAS_BIAS \?", "0 ?", source.read_text()))
    done = run_testbench(tmp_path, language)
    (tmp_path / "board.log").write_bytes(done.stdout)
    report = lowpcl.verify(model, x, tmp_path / "board.log")
    assert done.returncode and (report.first, report.cause) == (0, "missing_bias")


def chip(rule):
    operators = ("conv2d", "depthwise_conv2d", "fully_connected")
    return Preset("chip", dict.fromkeys(operators, rule), fallback="tflite-micro")


@pytest.mark.parametrize("language", ["c", "verilog"])
@pytest.mark.parametrize(
    "rule",
    [
        Rule("single", "6_bits", accumulator=15, overflow="saturate", clamp=(-120, 90)),
        Rule("double", accumulator=14),
    ],
)
def test_a_testbench_follows_a_chip_of_ones_own(tmp_path, x, language, rule):
    path, like = tmp_path / ("my vectors.h" if language == "c" else ""), chip(rule)
    export(DIGITS, x[:1], path, like=like, testbench=True)
    (tmp_path / "board.log").write_bytes((done := run_testbench(tmp_path, language)).stdout)
    assert done.returncode == 0 and lowpcl.verify(DIGITS, x[:1], tmp_path / "board.log", like=like)
    assert not np.array_equal(reference.run(DIGITS, x[:1], like=like), reference.run(DIGITS, x[:1]))


@pytest.mark.parametrize(
    "rule",
    [Rule("single_even"), Rule(lambda acc, m: np.floor(acc * m))],
)
def test_any_chip_has_vectors_but_not_a_testbench(tmp_path, x, rule):
    assert lowpcl.verify(
        DIGITS, x, export(DIGITS, x, tmp_path / "a.npz", like=chip(rule))[0], like=chip(rule)
    )
    assert read_npz(tmp_path / "a.npz")[1]["layer4_accumulators"].shape == (2, 10)
    with pytest.raises(ValueError, match="no layer suits the testbenches"):
        export(DIGITS, x, tmp_path / "a.h", like=chip(rule), testbench=True)
    mixed = Preset("chip", {"fully_connected": rule}, fallback="tflite-micro")
    with pytest.warns(UserWarning, match="Not in the testbench: layer 4"):
        export(DIGITS, x, tmp_path / "a.h", like=mixed, testbench=True)


def test_the_sums_of_a_narrow_accumulator_by_hand(tmp_path):
    model = Model.start((1, 2), QParams(1.0))
    model = model.then("fully_connected", QArray(np.int8([[100, 100], [1, 2]])), to=QParams(4.0))
    export(model, np.int8([[2, 1]]), tmp_path / "a.npz", like=chip(Rule("single", accumulator=8)))
    manifest, arrays = read_npz(tmp_path / "a.npz")
    assert arrays["layer0_accumulators"].tolist() == [[300 - 256, 4]]
    assert manifest["layer0"]["accumulator"] == {"bits": 8, "overflow": "wrap"}


def test_a_file_that_the_user_changed_is_never_removed(tmp_path, x):
    export(DIGITS, x, tmp_path, testbench=True)
    for name in ("testbench.v", "layer0_input.hex"):
        (tmp_path / name).write_text((tmp_path / name).read_text() + "// mine\n")
    files = export(DIGITS, x, tmp_path, layer=5, overwrite=True)
    assert {path.name for path in {*contents(tmp_path)} - {*files}} == {
        "testbench.v",
        "layer0_input.hex",
    }
    export(DIGITS, x, tmp_path, testbench=True, overwrite=True)
    assert "mine" not in (tmp_path / "testbench.v").read_text()


def test_unsupported_layers_are_left_out_and_named(tmp_path, x):
    layers = [*DIGITS.layers]
    layers[3] = replace(layers[3], problem="it is custom")
    model, flat = replace(DIGITS, layers=tuple(layers)), reference.trace(DIGITS, x)[10]
    with pytest.warns(UserWarning, match="layer 3: it is custom.* layers 4 to 5"):
        export(model, x, tmp_path / "a.npz")
    assert list(read_npz(tmp_path / "a.npz")[0]["left_out"]) == ["3", "4", "5"]
    with pytest.warns(UserWarning, match=r"layer 3: it is custom\.$"):
        export(model, x, tmp_path / "b.npz", given={10: flat})
    assert_same(read_npz(tmp_path / "b.npz")[1]["layer5_output"], reference.run(DIGITS, x))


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


def test_a_folder_is_replaced_all_or_nothing(tmp_path, monkeypatch, x):
    export(DIGITS, x, tmp_path, testbench=True)
    (tmp_path / "layer2_board.hex").write_text("mine")
    before, usual = contents(tmp_path), Path.replace
    for failing in (1, 20, len(before) + 5):  # while old files go, and while new ones come
        calls = itertools.count(1)

        def replace_or_fail(path, target, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError("Input/output error")
            return usual(path, target)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
            patch.setattr(Path, "replace", replace_or_fail)
            export(DIGITS, x[:1], tmp_path, layer=1, overwrite=True)
        assert contents(tmp_path) == before
    files = export(DIGITS, x[:1], tmp_path, layer=1, overwrite=True)
    assert {*contents(tmp_path)} == {*files, tmp_path / "layer2_board.hex"}


@pytest.mark.skipif(os.name != "posix", reason="links and modes are POSIX's")
def test_links_modes_and_names_are_respected(tmp_path, x):
    for link, target in (("A.NPZ", "private"), ("run.v2", "elsewhere")):
        (tmp_path / link).symlink_to(target)
    (tmp_path / "private").touch(0o600)
    for name in ("A.NPZ", "run.v2", "run.v2", "B.H", "my.hex/"):
        export(DIGITS, x, f"{tmp_path}/{name}", layer=5, overwrite=True)
    assert (tmp_path / "A.NPZ").is_symlink() and (tmp_path / "run.v2").is_symlink()
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    assert (
        read_npz(tmp_path / "private")[0]["layer5"] and "B_layer5" in (tmp_path / "B.H").read_text()
    )
    assert all((tmp_path / name / "manifest.json").exists() for name in ("elsewhere", "my.hex"))


def test_mistakes_leave_nothing_behind(tmp_path, x):
    for given, out, options, message in [
        (x, "a.txt", {}, r"end it in \.npz or \.h"),
        (x, "no/a.h", {}, "does not exist; create it first"),
        (x[:0], "hex", {}, "is empty; pass at least one input"),
        (x[0], "hex", {}, r"pass shape \(1, 8, 8, 1\)"),
        (x, "a.npz", {"testbench": True}, "a testbench goes with"),
        (x, "hex", {"testbench": True, "like": "xnnpack"}, "round only by 'double' or 'single'"),
        (x, "hex", {"layer": 6}, "use -6 to 5"),
        (x, "hex", {"like": "gemmlowp"}, "has no rule for softmax"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            export(DIGITS, given, tmp_path / out, **options)
    assert not [*tmp_path.iterdir()]
