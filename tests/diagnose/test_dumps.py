"""Observed values, as people dump them."""

import io
import math
import re
import tracemalloc

import numpy as np
import pytest
from support import assert_same

from lowpcl.tools.diagnose.reading.dumps import Dump

VALUES = np.int8([[2, -3, 127], [-128, 0, 16]])


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def from_content(name, content, dtype="int8", shape=VALUES.shape, format=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        dump = Dump.read(tmp_path / name, np.dtype(dtype), shape and math.prod(shape), format)
        return dump.shaped(np.dtype(dtype), shape)

    return from_content


FORMS = {
    "lines.txt": "2\n-3\n127\n-128\n0\n16\n",
    "windows.csv": "\ufeff2,-3,127\r\n-128,0,16\r\n\r\n",
    "serial.log": "# layer 3\r2\t-3\t127 // row 0\r-128\t0\t+16",
    "semicolons.csv": '"2";"-3";"127";\n"-128";"0";"16";\n;;;\n',
    "printed.txt": "[[   2   -3  127]\n [-128    0   16]]",
    "initializer.inc": "{0x02, 0xFD, 0x7f, 0X80, 0x0, 0x10,};",
    "sign extended.txt": "0x2 0xfffffffd 0x7f 0xff80 0x0 0x10",
    "signed hex.txt": "0x2 -0x3 0x7f -0x80 0 16",
    "savetxt.txt": "2.000e+00 -3.000e+00 1.270e+02\n-1.28E+02 0E+00 16.0",
    "typeset.txt": "2\u00a0\u22123 127 \u2212128 000 016",
    "writememh.mem": "// 0x00000000\n02\nfd\n7f\n80\n00\n10\n",
    "UPPER.HEX": "02 FD 7F 80 00 10",
    "bytes.bin": VALUES.tobytes(),
    "bytes.dat": VALUES.tobytes(),
    "array.npy": npy(VALUES),
    "array": npy(VALUES),
    "flat and wide.npy": npy(VALUES.ravel().astype(">i8")),
    "fortran.npy": npy(np.asfortranarray(VALUES[None])),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_values(read, name):
    assert_same(read(name, FORMS[name]), VALUES)


def test_other_types(read):
    assert read("a.txt", "0xff 128", "uint8", None).tolist() == [255, 128]
    assert read("a.txt", "0xfffffffe 0xfffe", "int32", None).tolist() == [-2, 65534]
    assert read("a.bin", b"\x01\x02\xfe\xff", "int16", None).tolist() == [513, -2]
    assert read("a.csv", "0.5,-2,1e3", "float32", None).tolist() == [0.5, -2, 1000]
    assert read("a.hex", "3f000000 c0000000", "float32", None).tolist() == [0.5, -2]
    assert read("a.hex", "3c00 c000", "float16", None).tolist() == [1, -2]
    assert read("a.txt", "1 0", "bool", None).tolist() == [True, False]
    assert read("a.txt", "-5 30000000000", "int64", None).tolist() == [-5, 30000000000]
    assert read("a.txt", "@0 17 -5", "int8", None).tolist() == [17, -5]


def test_a_format_overrides_the_name(read):
    assert read("a.txt", "10 11", shape=(2,), format="hex").tolist() == [16, 17]
    assert read("a.txt", "10", shape=(2,), format="raw").tolist() == [49, 48]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "1 2 3\r\n4 5 6\r\n7", "7 values, .* the first extra one is at line 3, column 1"),
        ("a.csv", "1,2\n,4\n5,6", "line 1: '1,2' may be one number or two"),
        ("a.txt", "1 2 3\r4 200 6", "line 2, column 3 has '200': int8 holds -128 to 127"),
        ("a.txt", "1 2 3 4 5 0x100", "column 11 has '0x100': int8 holds"),
        ("a.txt", "1 2 3 4 5 6.5", "has '6.5': it is not a whole number"),
        ("a.txt", "1 2 3 4 5", "has 5 values, .* the last one is at line 1, column 9"),
        ("a.txt", "1 2 3 ... 4 5 6", "line 1: an ellipsis leaves values out"),
        ("a.csv", "0,1,2\n7,8,9\n4,5,6", "line 1: it numbers the columns"),
        ("a.mem", "@0 01 02 03\n@4 04 05 06", "has @4 after 3 values"),
        ("a.csv", "1,2,3,#DIV/0!\n4,5,6", "column 7 has '#DIV/0!'"),
        ("a.txt", "02 fd 7f 80 00 10", "has 'fd': it looks like hex"),
        ("a.hex", "02 xx 7f 80 00 10", "column 4 has 'xx'"),
        ("a.hex", "// lowpcl-vectors 2\n00", "is of version 2, not 1"),
        ("a.txt", "# nothing\n", "holds no values"),
        ("a.bmp", bytes(range(256)), "is no text"),
        ("a.bin", bytes(24), "read as raw, has 24 values, but shape"),
        ("a.npy", "1 2 3 4 5 6", "is not an array written by numpy.save"),
        ("a.npy", npy(VALUES)[:-1], "is not an array written by numpy.save"),
        ("a.npy", npy(VALUES.astype(object)), "is not an array written by numpy.save"),
        ("a.npy", npy(VALUES / 2), "holds float64; save int8 values"),
        ("a.npy", npy(VALUES.view(np.uint8)), r"\[0, 1\] is 253; use -128 to 127"),
        ("a.npy", npy(VALUES.T), r"has shape \(3, 2\); pass shape \(2, 3\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_bad_dump_says_where(read, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(name, content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1.0;2.0\n7;0,5", "line 2: '0,5' may be one number or two"),
        ("0.5,(1.25)", r"'\(1.25\)': it is not a finite"),
        ("1 nan", "'nan': it is not a finite float32"),
        ("1 1e39", "'1e39': it is not a finite float32"),
        ("1 n/a", "'n/a': it is not a finite float32"),
    ],
)
def test_bad_reals(read, content, message):
    with pytest.raises(ValueError, match=message):
        read("a.csv", content, "float32", None)


def test_a_header_that_promises_a_terabyte(read):
    header = {"descr": "|i1", "fortran_order": False, "shape": (2**40,)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    with pytest.raises(ValueError, match="is not an array written by"):
        read("a.npy", file.getvalue() + bytes(6))


def mutated(rng, data):
    """One to three bytes or runs of bytes replaced, dropped or repeated."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(data) + 1)
        stop = start + rng.choice([0, 1, 1, 4])
        typed = bytes([rng.choice(list(b"0123456789-,; \n\rxe.#"))])
        data[start:stop] = [rng.bytes(1), typed, typed, b"", data[start:stop] * 9][rng.integers(5)]
    return bytes(data)


def plainly(name, data):
    """What a file says, by numpy's or Python's own parser. None if they cannot tell."""
    try:
        if name.endswith(".npy"):
            return np.load(io.BytesIO(data)).ravel().tolist()
        if name.endswith(".bin"):
            return np.frombuffer(data, np.int8).tolist()
        words = re.findall(r"[^\s,;]+", data.decode("utf-8-sig"))
        if name.endswith(".HEX"):
            return np.array([int(word, 16) for word in words]).astype(np.int8).tolist()
        return [float(word) for word in words]
    except ValueError:
        return None


@pytest.mark.filterwarnings("ignore")  # numpy remarks on some odd headers
@pytest.mark.parametrize(
    "name", ["lines.txt", "windows.csv", "UPPER.HEX", "bytes.bin", "array.npy"]
)
def test_mutated_dumps_give_what_they_say_or_a_clear_error(read, rng, name):
    original, compared, refused = FORMS[name], 0, 0
    tracemalloc.start()
    try:
        for _ in range(120):
            data = mutated(rng, original.encode() if isinstance(original, str) else original)
            try:
                values = read(name, data)
            except ValueError as error:
                assert name in str(error) and len(str(error)) < 1000
                refused += 1
                continue
            if (expected := plainly(name, data)) is not None:
                assert values.ravel().tolist() == expected, data
                compared += 1
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    assert compared > 5 and refused > 5
