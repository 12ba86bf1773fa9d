"""Files written by the gguf package, whose own quantizers give the expected values."""

import struct
import tracemalloc

import numpy as np
import pytest
from support import assert_same

import lowpcl
from lowpcl import reference

gguf = pytest.importorskip("gguf")
Type = gguf.GGMLQuantizationType
REAL = np.random.default_rng(0).standard_normal((6, 64), np.float32)


def write(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_array("tokenizer.ggml.scores", [0.5] * 20)
    for name, (real, kind) in tensors.items():
        writer.add_tensor(name, gguf.quantize(real, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def path(tmp_path):
    kinds = Type.Q4_0, Type.Q8_0, Type.Q4_1, Type.Q5_0, Type.F16, Type.BF16, Type.F32
    tensors = {"experts": (REAL.reshape(2, 3, 64), Type.Q4_0), "vector": (REAL[0], Type.Q8_0)}
    return write(tmp_path / "a model.gguf", tensors | {kind.name: (REAL, kind) for kind in kinds})


@pytest.mark.parametrize(("name", "dtype"), [("Q4_0", "int4"), ("Q8_0", "int8")])
def test_two_types_stay_quantized(path, ops, name, dtype):
    tensors, ours = lowpcl.load_gguf(path), reference.quantize(REAL, dtype=dtype, block=32)
    w = tensors[name]
    assert w is tensors[name] and w.shape == (6, 64)
    assert_same(w, ours)
    assert_same(ops.dequantize(w), gguf.dequantize(gguf.quantize(REAL, Type[name]), Type[name]))
    expected = reference.fully_connected(REAL, ours, to="float32")
    assert_same(ops.fully_connected(REAL, w, to="float32"), expected)


def test_other_types_and_ranks(path):
    tensors = lowpcl.load_gguf(str(path))
    assert len(tensors) == 9 and "F16" in tensors and "f16" not in tensors
    for kind in Type.Q4_1, Type.Q5_0, Type.F16, Type.BF16, Type.F32:
        assert_same(tensors[kind.name], gguf.dequantize(gguf.quantize(REAL, kind), kind))
    assert_same(tensors["experts"].integers(), tensors["Q4_0"].integers().reshape(2, 3, 64))
    assert_same(tensors["vector"].integers(), tensors["Q8_0"].integers()[0])
    assert "Q5_0" in repr(tensors) and "(2, 3, 64)" in tensors._repr_html_()


def test_nothing_is_read_until_it_is_used(tmp_path):
    large = np.ones((1024, 1024), np.float32)
    path = write(tmp_path / "large.gguf", {"q": (large, Type.Q8_0), "h": (large, Type.F16)})
    tracemalloc.start()
    try:
        tensors = lowpcl.load_gguf(path)
        assert tensors["q"].shape == large.shape and "h" in tensors and repr(tensors)
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


def test_a_cut_file(path):
    whole = path.read_bytes()
    for size in [*range(4, 600, 23), len(whole) // 2, len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"a model\.gguf is cut short"):
            lowpcl.load_gguf(path)


def test_foreign_and_damaged_files(path, tmp_path):
    whole = path.read_bytes()
    count = struct.pack("<Q", 20)
    for content, message in [
        (b"", "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "starts with b'vers'"),
        (b"GGUF" + struct.pack("<I", 9) + whole[8:], "newer than the gguf package.*version 9"),
        (whole.replace(b"\6\0\0\0" + count, b"\6\0\0\0" + struct.pack("<Q", 2**60)), "cut short"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            lowpcl.load_gguf(path)
    big = write(tmp_path / "big.gguf", {"w": (REAL, Type.F32)}, endianess=gguf.GGUFEndian.BIG)
    with pytest.raises(ValueError, match="big-endian"):
        lowpcl.load_gguf(big)
    with pytest.raises(FileNotFoundError):
        lowpcl.load_gguf(tmp_path / "missing.gguf")
