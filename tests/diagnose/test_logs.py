"""Many tensors at once, as boards, debuggers and shells print them."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from lowpcl import Model, QParams, digits_model
from lowpcl.tools.diagnose.reading import dumps
from lowpcl.tools.diagnose.reading.logs import Dumps

MODEL = Model.start((1, 40), QParams(1.0)).then("relu").then("relu").then("relu")
A, B = np.int8(np.arange(40) * 37 % 256 - 128), np.int8([-128] * 35 + [1, 2, 3, 65, 127])


def rows(values, form, gap=" ", width=16):
    words = [form(value) for value in values.tolist()]
    return [gap.join(words[i : i + width]) for i in range(0, len(words), width)]


def byte(value):
    return f"{value & 255:02x}"


def decimal(n, y):
    return [f"layer {n}", *rows(y, str)]


FORMS = {
    "decimal": decimal,
    "one line": lambda n, y: [f"Layer {n} (RELU) output, shape [1, 40]: {', '.join(map(str, y))}"],
    "by tensor": lambda n, y: [f"--- TENSOR #{n + 1} ---", *rows(y, str, ",", 1)],
    "in brackets": lambda n, y: [f"layer[{n}]:", *rows(y, str)],
    "after a colon": lambda n, y: [f"Layer: {n}", f"tensor: {' '.join(map(str, y))}"],
    "in two lines": lambda n, y: [f"Layer {n}", "took: 12", "Output:", *rows(y, str)],
    "a role on each line": lambda n, y: [f"layer {n}", *(f"output: {s}" for s in rows(y, str))],
    "four wide": lambda n, y: [f"layer {n}", *rows(y, lambda v: f"{v:4d}", "")],
    "unspaced hex": lambda n, y: [f"layer {n}", *rows(y, byte, "", 13)],
    "RTT": lambda n, y: [f"00> {s}" for s in decimal(n, y)],
    "by name": lambda n, y: [f"relu_{n}: 40 bytes", *rows(y, str, "\t")],
    "size in the heading": lambda n, y: [f"layer {n} size 40", *rows(y, str)],
    "ESP-IDF": lambda n, y: [f"\x1b[0;32mI (1{n}2) nn: {s}\x1b[0m" for s in decimal(n, y)],
    "Zephyr": lambda n, y: [f"[00:00:01.234,567] <inf> nn: {s}" for s in decimal(n, y)],
    "Arduino": lambda n, y: [f"12:30:0{n}.123 -> {s}" for s in decimal(n, y)],
    "kernel": lambda n, y: [f"[    {n}.002311] {s}" for s in decimal(n, y)],
    "glog": lambda n, y: [f"I0612 12:30:01.123456  771 main.cc:42] {s}" for s in decimal(n, y)],
    "a prefix of one's own": lambda n, y: [f"[nn.c:4{n}] {s}" for s in decimal(n, y)],
    "the output again": lambda n, y: [
        *decimal(n, y),
        *(f"output[{i}] = {value}" for i, value in enumerate(y) if n == 2),
    ],
    "statistics": lambda n, y: [f"layer {n}", "min/max: -3 99", *rows(y, str), "zero: 55"],
    "a label on each line": lambda n, y: [f"layer {n}", *(f"val: {v}" for v in y)],
    "a bare size": lambda n, y: [f"layer {n} 40", *rows(y, str)],
    "a bare shape": lambda n, y: [f"layer {n} [1, 40]", *rows(y, str)],
    "labels": lambda n, y: [f"layer {n}", *(f"out[{i}] = {v}" for i, v in enumerate(y))],
    "timings": lambda n, y: [*decimal(n, y), f"layer {n} took 1234 us", "free heap: 4096"],
    "C": lambda n, y: [
        f"static const int8_t layer{n}_out[40] = {{ /* after 3 runs,",
        "  on 2 cores */",
        *(f"  {row}, // 16 values" for row in rows(y, lambda v: f"0x{byte(v)}", ", ")),
        "};",
    ],
    "bare hex": lambda n, y: [f"layer {n}", *rows(y, byte)],
    "as unsigned": lambda n, y: [f"layer {n}", *rows(y.view(np.uint8), str)],
    "floats": lambda n, y: [f"layer {n}", *rows(y, lambda v: f"{v:f}", ", ")],
    "repr": lambda n, y: [f"layer {n}", repr(y[None])],
    "list of scalars": lambda n, y: [f"layer {n}: {list(y)}"],
    "bytes": lambda n, y: [f"layer {n}: {y.tobytes()}"],
    "addresses": lambda n, y: [
        f"// layer {n}",
        *(f"@{16 * i:04x} {row}" for i, row in enumerate(rows(y, byte))),
    ],
    "gdb x": lambda n, y: [
        f"(gdb) x/40xb layer{n}_out",
        *(
            f"0x{0x20000100 + 8 * i:x} <arena+{8 * i}>:\t{row}"
            for i, row in enumerate(rows(y, lambda v: f"0x{byte(v)}", "\t", 8))
        ),
    ],
    "gdb x/d": lambda n, y: [
        f"(gdb) x/40db layer{n}_out",
        *(f"0x{0x20000100 + 8 * i:x}:\t{row}" for i, row in enumerate(rows(y, str, "\t", 8))),
    ],
    "gdb print": lambda n, y: [
        f"(gdb) p/d layer{n}_out",
        f"${n + 1} = {{{', '.join(map(str, y))}}}".replace(
            "-128, " * 35, "-128 <repeats 35 times>, "
        ),
    ],
}
BOOT = ["ets Jul 29 2019 12:21:46", "rst:0x1 (POWERON_RESET),boot:0x13", "Model has 3 layers"]


@pytest.fixture
def read(tmp_path):
    def from_lines(lines, encoding="utf-8", end="\n"):
        (tmp_path / "board.log").write_bytes((end.join(lines) + end).encode(encoding))
        return Dumps(MODEL, tmp_path / "board.log")

    return from_lines


def as_lists(found):
    return {index: values.tolist() for index, values in found.values.items()}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_values(read, name):
    encoding, end = ("utf-16", "\r\n") if len(name) % 2 else ("utf-8", "\n")
    found = read([*BOOT, *FORMS[name](0, A), *FORMS[name](2, B), "done in 12 ms"], encoding, end)
    assert as_lists(found) == {1: A.tolist(), 3: B.tolist()}
    assert found.notes[0].startswith("Read 80 values (int8) of tensors 1, 3 from ")


@pytest.mark.parametrize(
    "program", ["xxd", "xxd -g1", "xxd -p", "hexdump", "hexdump -C", "od -Ax -tx1z"]
)
def test_listings_by_real_programs(read, program):
    if not shutil.which(program.split()[0]):
        pytest.skip(f"{program} is not installed")
    a, b = (subprocess.check_output(program.split(), input=y.tobytes()).decode() for y in (A, B))
    assert as_lists(read(["layer 0", a, "layer 2", b])) == {1: A.tolist(), 3: B.tolist()}


def test_only_the_first_values(read):
    found = read(["layer 0, first 4 values: 1 2 3 4", "layer 1: [5, 6, 7, ..., 8, 9]"])
    assert as_lists(found) == {1: [1, 2, 3, 4], 2: [5, 6, 7]}
    assert "only the first values of tensors 1 to 2" in found.notes[1]


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("count", [2, 8, 20])
def test_the_first_values_in_any_form_are_read_or_refused_by_line(read, name, count):
    try:
        found = as_lists(read([*BOOT, *FORMS[name](0, A[:count]), *FORMS[name](2, A[:count])]))
    except ValueError as error:
        assert re.search(r"line \d|has no values", str(error))
        assert count < 8 or name in ("a bare size", "unspaced hex")
    else:
        assert found == {1: A[:count].tolist(), 3: A[:count].tolist()}


@pytest.mark.parametrize(
    "lines",
    [
        ["layer 0 (first 4) 7 -2 3 4"],
        ["layer 0 first 4 7 -2 3 4 ..."],
        ["layer 0 [4] 7 -2 3 4"],
        ["int8_t layer0_out[4] = {7, -2, 3, 4};"],
        ["layer 0 (CONV_2D) n=4 7 -2 3 4"],
        ["layer 0 CONV_2D: 7 -2 3 4 (first 4 of 40)"],
        ["layer 0 min/max: -3 99", "7 -2 3 4"],
        ["layer 0", "7 -2 3 4", "min/max: -3 99"],
        ["layer 0", "data: 7 -2", "3 4", "layer 1 took 12 us", "input ready", "input: 40 bytes"],
    ],
)
def test_what_stands_beside_the_first_values_is_no_value(read, lines):
    assert as_lists(read(lines)) == {1: [7, -2, 3, 4]}


def test_a_message_does_not_make_up_the_count(read):
    assert as_lists(read(["layer 0", "min/max: -3 99", *rows(A[:38], str)])) == {1: A[:38].tolist()}


def test_hex_is_decided_for_the_whole_log(read):
    assert as_lists(read(["layer 0", "80 17", "layer 1", "7f 10"])) == {1: [-128, 23], 2: [127, 16]}
    assert as_lists(read(["layer 0", "80 17", "layer 1", "-7 10"])) == {1: [80, 17], 2: [-7, 10]}


@pytest.mark.parametrize(
    "after",
    ["x x x", "HardFault at 0x0800123c", "zero: 55", "output[3] = 55", "min/max: -3 99", ""],
)
def test_a_heading_without_values_is_refused(read, after):
    with pytest.raises(ValueError, match=r"line [56]"):
        read([*decimal(0, A), "layer 2", after])
    with pytest.raises(ValueError, match=r"line [34]"):
        read(["layer 0 conv, 12 us", "1 2 3", "layer 1 pool, 9 us", after])


def test_input_and_output_are_the_models_unless_they_follow_a_layers_heading(read):
    found = read(["[0.1] INPUT", "1 2", "layer 0", "3 4", "output: 5, 6", "Output: 7"])
    assert as_lists(found) == {0: [1, 2], 1: [3, 4], 3: [5, 6]}
    found = read(["layer 1", "input:", "1 2", "output:", "3 4"])
    assert as_lists(found) == {1: [1, 2], 2: [3, 4]}


def test_a_layers_number_for_a_key_and_a_logs_text_for_its_path():
    model = digits_model()
    notes = Dumps(model, {3: [0], 1: [0]}).notes
    assert notes[-1] == "Skipped dumps[1], a constant; is it 'layer 1'?"
    with pytest.raises(TypeError, match="and no path"):
        Dumps(model, "layer 0\n1 2 3")


def test_a_file_of_one_tensor_and_a_log_in_hex(tmp_path):
    np.save(tmp_path / "layer0.npy", A)
    (tmp_path / "all.hex").write_text("layer 0\n" + " ".join(f"{v % 2**32:x}" for v in A.tolist()))
    for name in ("layer0.npy", "all.hex"):
        assert as_lists(Dumps(MODEL, tmp_path / name)) == {1: A.tolist()}


def test_a_mapping_a_folder_and_an_archive(tmp_path):
    np.savez(tmp_path / "a.NPZ", **{"layer_0": A, "relu_2": B[None], "speed": 3})
    (folder := tmp_path / "dumps.d").mkdir()
    A.tofile(folder / "tensor_1.bin")
    np.savetxt(folder / "relu_2.csv", B)
    (tmp_path / "a.NPZ.npz").rename(tmp_path / "a.NPZ")
    np.savez(tmp_path / "roles.npz", input=A, output=B)
    for source in ({"input": A, "output": B}, tmp_path / "roles.npz"):
        assert as_lists(Dumps(MODEL, source)) == {0: A.tolist(), 3: B.tolist()}
    for source in ({1: A, "relu_2": B.tolist()}, folder, str(tmp_path / "a.NPZ")):
        assert as_lists(Dumps(MODEL, source)) == {1: A.tolist(), 3: B.tolist()}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1 2 3"], "has no values of a tensor"),
        (["layer 3", "1 2 3"], "line 1: the model has no layer 3; they count from 0"),
        ([*decimal(0, A), "1 2"], "has 42 values, .* the first extra one is at line 5"),
        ([*decimal(0, A), *decimal(1, A), *decimal(0, B)], "give tensor 1 different values"),
        ([*decimal(0, A), *decimal(0, B)], "keep to one run"),
        (["layer 0", "0.5 0.25"], "line 2, column 1 has '0.5': it is not a whole number"),
        (["layer 0", "1 2 3 4 5 6 7 wifi: connected", "8 9"], "line 2: text interrupts"),
        (["layer 0", "1 2 3", "-12 wifi is up", "4 5 6"], "line 3: text interrupts"),
        (["layer 0", "1 2 3", "x x x"], "line 3, column 1 has 'x'"),
        (["layer 0 [1, 5]", "1 2 3 4"], "line 1: its numbers may be values or not"),
        (["layer 0 zp=-128 1 2 3 4"], "line 1: its numbers may be values or not"),
        (["layer 0 last 4: 1 2 3 4"], "line 1: its numbers may be values or not"),
        (["layer 0 range [-3, 99]", *rows(A[:38], str)], "line 1: its numbers may be values or"),
        (["layer 0", "0 -5", "1 17", "2 9", "3 0"], "line 2: it numbers the columns or the rows"),
        (["layer 0", "hist: 9 8 7 6", "1 2 3 4"], "line 2: its numbers may be values or not"),
        ([*decimal(2, A), "output[3] = 55"], "line 5: its index, 3, is not that of the next"),
        (["layer 0", "80 81 80 95 17 80 80 42"], "from line 1, has values that may be hex or"),
        (["layer 0: -3 4", "layer 1: 7f 80", "layer 2: 80 81"], "line 3, has values that may be"),
        ([*decimal(0, A), "got b'ok'"], "line 2: it has a list and bytes too"),
        (["layer 0", "0x100:\t0x01\t0x02", "0x104:\t0x03\t0x04"], "line 3: .* is a line lost"),
    ],
)
def test_what_is_unclear_gets_a_message(read, lines, message):
    with pytest.raises(ValueError, match=message):
        read(lines)


def test_a_file_that_is_too_large(read, monkeypatch):
    monkeypatch.setattr(dumps, "MOST_BYTES", 100)
    with pytest.raises(ValueError, match="or split it"):
        read(decimal(0, A))


@pytest.mark.parametrize(
    "label",
    ["[16:24]", "[-4:]", "[:, 0]", "[16..19]", "offset 16", "channel 0", "(channel 0)", "(last 4)"],
)
@pytest.mark.parametrize("gap", [": ", ":\n", "\n"])
def test_a_part_of_a_tensor_is_not_taken_for_its_start(read, label, gap):
    with pytest.raises(ValueError, match="line 1: "):
        read([f"layer 0 {label}{gap}7 -2 3 4"])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("layer 0\nstats: -128 99 -80 40", 2),
        ("layer 0\nquartiles: -128 99 -80 40", 2),
        ("layer 0 stats: -128 99 -80 40", 1),
        ("layer 0 offset 16\nb'abcd'", 1),
        ("layer 0 filter 3: 7 -2 3 4", 1),
        ("layer 0\n16: 7 -2 3 4", 2),
        ("layer 0\n0: 7 -2 3 4\n4: 7 -2 3 4\n12: 7 -2 3 4", 4),
        ("layer 0\n0: 7 -2 3 4\n1: 7 -2 3 4\n3: 7 -2 3 4", 4),
        ("layer 0\nout[0]: 7 -2 3 4\nout[8]: 7 -2 3 4", 3),
        ("layer 0\n0: 7\n1: -2\n3: 3\n4: 4", 4),
        ("layer 0\n0x20000100: 7 -2 3 4\n0x20000108: 7 -2 3 4", 3),
    ],
)
def test_a_label_that_casts_doubt_on_a_short_dump_is_refused(read, text, line):
    with pytest.raises(ValueError, match=f"line {line}: "):
        read([text])


@pytest.mark.parametrize("labels", ["0 12 24", "00 0c 18", "0x0 0xc 0x18", "0 1 2"])
def test_labelled_rows_with_no_gap_are_read(read, labels):
    lines = map("{}: {}".format, labels.split(), rows(A, str, width=12))
    assert as_lists(read(["layer 0 [0:36]:", *lines])) == {1: A[:36].tolist()}


@pytest.mark.parametrize("form", [str, byte, lambda value: f"0x{byte(value)}"])
def test_a_capture_that_stops_anywhere_gives_only_true_values(tmp_path, form):
    text = " ".join(rows(A, form))
    for stop in range(30, 45):
        (tmp_path / "board.log").write_text(f"layer 0\n{text[:stop]}")
        (tmp_path / "layer0.txt").write_text(text[:stop])
        for source in (tmp_path / "board.log", tmp_path):
            assert as_lists(Dumps(MODEL, source)) == {1: A[: text[:stop].count(" ")].tolist()}
