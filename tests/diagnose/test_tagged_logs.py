"""The format lowpcl-log: from real firmware, through a bad line, and from the Linux script."""

import runpy
import zlib
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest
from oracles import require_x86

import lowpcl
from lowpcl import Model, verify
from lowpcl.tools.cli import main

DIGITS = lowpcl.digits_model()
X = np.random.RandomState(0).randint(-128, 128, (1, 8, 8, 1)).astype(np.int8)
RIGHT = {index: y.values for index, y in lowpcl.reference.trace(DIGITS, X).items()}


def tagged(tensors, in_full=None, call=0):
    """Written from the format's description."""
    lines = []
    for index, y in tensors.items():
        data = y.tobytes()
        if in_full is None or index in in_full:
            lines += [f"{index} {i} {data[i : i + 32].hex()}" for i in range(0, len(data), 32)]
        lines.append(f"{index} {str(list(y.shape)).replace(' ', '')} {zlib.crc32(data):08x}")
    lines = [f"lowpcl1 {call} {line}" for line in [*lines, f"end {len(lines)}"]]
    return [f"{line} *{zlib.crc32(line.encode()):08x}" for line in lines]


@pytest.fixture
def log(tmp_path):
    def of(lines):
        (tmp_path / "board.log").write_text("\n".join(lines))
        return tmp_path / "board.log"

    return of


@pytest.fixture
def command(tmp_path, capsys):
    def run(model, log, status=0):
        if isinstance(model, Model):
            lowpcl.save_tflite(model, model := tmp_path / "model.tflite", overwrite=True)
        found = main(["verify", str(model), str(log)])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run


def test_a_log_of_real_firmware_needs_no_input(command):
    assert "Cause: raw_zero_padding" in command(
        DIGITS, files("lowpcl.notebooks") / "board_a.log", 1
    )


def test_prefixes_and_messages_are_harmless(log):
    lines = [f"<{n}> layer 3: 1 2 {line} tensor 0\nx x x" for n, line in enumerate(tagged(RIGHT))]
    report = verify(DIGITS, X, log(lines), like="tflite-micro")
    assert report.ok and "on the way" not in report.verdict


def test_no_lost_or_garbled_line_makes_a_bad_layer(log, rng):
    lines = tagged(RIGHT)
    for number in [0, 2, 3, 9, 27, *range(len(lines) - 5, len(lines))]:
        line, at = lines[number], rng.integers(len(lines[number]))
        garbled = line[:at] + "01"[line[at] == "0"] + line[at + 1 :]
        for others, words in (([], "ost"), ([garbled], f"not used: line {number + 1}.")):
            damaged = log([*lines[:number], *others, *lines[number + 1 :]])
            report = verify(DIGITS, X, damaged, like="tflite-micro")
            assert report.ok and words in report.verdict
            assert all(row.verdict == "ok" for row in report.layers)


def test_an_input_that_lost_a_line_is_not_made_up(log, command):
    printed = command(DIGITS, log(tagged(RIGHT)[1:]))
    assert "Lost on the way: 1 of" in printed and "Not judged: layer 0" in printed


def test_a_board_that_halts_does_not_pass(log, command):
    assert "The log stops" in command(DIGITS, log([*tagged(RIGHT)[:30], "HardFault"]), 2)


def test_digests_find_the_layer_and_its_values_the_cause(log):
    spoiled = RIGHT[9].copy()
    spoiled[0, 1] = 85
    board = {i: y.values for i, y in lowpcl.reference.trace(DIGITS, X, given={9: spoiled}).items()}
    assert verify(DIGITS, X, log(tagged(RIGHT, [0]))).ok
    report = verify(DIGITS, X, log(tagged(board, [0])))
    assert [row.verdict for row in report.layers] == ["ok", "ok", "bad", *["not judged"] * 3]
    assert "print tensor 9 in full" in report.verdict
    assert verify(DIGITS, X, log(tagged(board, [0, 9]))).cause == "overwritten"
    assert "input 0 is not x" in verify(DIGITS, ~X, log(tagged(RIGHT, []))).verdict


def test_a_capture_that_starts_in_the_midst_of_a_call(log):
    other = {i: ~y for i, y in RIGHT.items()}
    lines = [*tagged(other, call=7)[30:], *tagged(RIGHT, call=8), *tagged(other, call=9)]
    assert "this is call 8" in (report := verify(DIGITS, X, log(lines))).verdict and report.ok


def test_what_is_not_this_models_log_gets_a_message(log):
    newer = "lowpcl2 0 end 0"
    for lines, message in [
        (tagged({3: RIGHT[6]}), "pass the model that the board ran"),
        ([*tagged(RIGHT), *tagged({0: ~X})], "line 59: an earlier line has other values"),
        ([f"{newer} *{zlib.crc32(newer.encode()):08x}"], "version 2, not 1; upgrade"),
        (["lowpcl1 0 end 0 *00000000"], "has its checksum"),
    ]:
        with pytest.raises(ValueError, match=message):
            verify(DIGITS, X, log(lines))


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    """The log that the script for Linux boards prints."""
    require_x86()
    main(["logger", "--linux", str(tmp_path)])

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["lowpcl_log.py", *map(str, arguments)])
        runpy.run_path(str(tmp_path / "lowpcl_log.py"), run_name="__main__")
        (tmp_path / "board.log").write_text(capsys.readouterr().out)
        return tmp_path / "board.log"

    return run


@pytest.mark.parametrize(
    ("kernels", "like", "unlike"),
    [("default", "xnnpack", "litert-reference"), ("reference", "litert-reference", "xnnpack")],
)
def test_the_script_on_litert(tmp_path, script, command, rng, kernels, like, unlike):
    pytest.importorskip("ai_edge_litert")
    lowpcl.save_tflite(DIGITS, path := tmp_path / "digits.tflite")
    np.save(tmp_path / "x.npy", x := rng.integers(-128, 128, (9, 8, 8, 1), np.int8))
    report = verify(DIGITS, x, log := script(path, tmp_path / "x.npy", "--kernels", kernels))
    assert report.ok and like in report.presets and unlike not in report.presets
    assert "All 6 judged layers are right" in command(path, log)


@pytest.fixture
def small_onnx(tmp_path):
    """A float network with a residual sum, whose height and width are open."""
    onnx, rng = pytest.importorskip("onnx"), np.random.default_rng(0)
    pytest.importorskip("onnxruntime")
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["" : 17]>
        net (float[1, 4, H, W] x) => (float[1, 4, H, W] y) {
            [first] a = Conv<pads = [1, 1, 1, 1]>(x, u)
            [second] b = Conv<pads = [1, 1, 1, 1]>(a, v)
            [third] c = Conv<pads = [1, 1, 1, 1]>(b, u)
            [sum] d = Add(b, c)
            [tail] y = Erf(d)
        }"""
    )
    for name in "uv":
        weights = rng.normal(0, 0.2, (4, 4, 3, 3)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, tmp_path / "float.onnx")
    return tmp_path / "float.onnx"


@pytest.mark.parametrize("kind", ["static", "dynamic"])
def test_the_commands_on_a_session_of_onnx_runtime(
    tmp_path, small_onnx, script, command, rng, kind
):
    from onnxruntime import quantization

    x, path = rng.normal(size=(1, 4, 9, 7)).astype(np.float32), tmp_path / "quantized.onnx"
    if kind == "static":
        feeds = iter([{"x": x}, None])
        quantization.quantize_static(small_onnx, path, SimpleNamespace(get_next=feeds.__next__))
    else:
        quantization.quantize_dynamic(small_onnx, path, weight_type=quantization.QuantType.QUInt8)
    np.save(tmp_path / "x.npy", x)
    printed = command(path, log := script(path, tmp_path / "x.npy"))
    assert "onnxruntime" in printed and "Not judged" not in printed and printed.count(" ok ") >= 6
    options = [str(path), "--input", str(tmp_path / "x.npy")]
    assert main(["verify", *options, str(log)]) == 0
    assert main(["run", *options, "--out", str(tmp_path / "y.npy")]) == 0
    assert np.load(tmp_path / "y.npy").shape == x.shape
    for name in ("v.npz", "v.h", "hex"):
        assert main(["export", *options, str(tmp_path / name)]) == 0
    assert "are right" in command(path, tmp_path / "v.npz")
    assert main(["verify", *options, str(tmp_path / "hex")]) == 0
