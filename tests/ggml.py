"""ggml's own portable functions, from the folder of libraries that LOWPCL_GGML names."""

import ctypes
import functools
import os
from pathlib import Path

import numpy as np
import pytest

NAMES = {"int4": "q4_0", "int8": "q8_0"}
BLOCK_BYTES = {"int4": 18, "int8": 34}


@functools.cache
def _library():
    if not (folder := os.environ.get("LOWPCL_GGML")):
        pytest.skip("LOWPCL_GGML does not name the folder that holds llama.cpp's libggml-cpu.so")
    library = ctypes.CDLL(str(Path(folder, "libggml-cpu.so")))
    library.ggml_cpu_init()
    return library


def _address(array):
    return ctypes.c_void_p(array.ctypes.data)


def quantize(x, dtype):
    """float32 [rows, K] as the bytes of its blocks, [rows, K / 32, bytes of a block]."""
    x = np.ascontiguousarray(x, np.float32)
    blocks = np.empty((len(x), x.shape[1] // 32, BLOCK_BYTES[dtype]), np.uint8)
    function = getattr(_library(), f"quantize_row_{NAMES[dtype]}_ref")
    function(_address(x), _address(blocks), ctypes.c_int64(x.size))
    return blocks


def dequantize(blocks, dtype):
    x = np.empty((len(blocks), blocks.shape[1] * 32), np.float32)
    function = getattr(_library(), f"dequantize_row_{NAMES[dtype]}")
    function(_address(blocks), _address(x), ctypes.c_int64(x.size))
    return x


def product(x, w, dtype):
    """float32 x [M, K] times float32 w [N, K], both quantized by ggml."""
    rows, columns = quantize(x, "int8"), quantize(w, dtype)
    function = getattr(_library(), f"ggml_vec_dot_{NAMES[dtype]}_q8_0_generic")
    y, unused = np.empty((len(x), len(w)), np.float32), ctypes.c_size_t(0)
    for i, j in np.ndindex(y.shape):
        operands = _address(columns[j]), unused, _address(rows[i]), unused
        function(x.shape[1], _address(y[i, j:]), unused, *operands, 1)
    return y
