"""What the host packs, read back as the device's compiler lays out the kernels' structs."""

import re

import numpy as np
from pyopencl.tools import get_or_register_dtype, match_dtype_to_c_struct
from support import current_target

from lowpcl.core.blocks import Packing
from lowpcl.core.products import Epilogue
from lowpcl.core.stages import FloatBias
from lowpcl.opencl.products.epilogue import EpilogueArgs
from lowpcl.opencl.products.reshapes import packing_arg
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import source_of, variant
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.launchers.cpu_boxes import Boxes
from lowpcl.tools.networks.launchers.selections import _table
from lowpcl.tools.networks.launchers.windows import image_args, window_arg
from lowpcl.tools.networks.operators.resizing.resize import Taps
from lowpcl.tools.networks.operators.windows import Window

SCALARS = {"int": np.int32, "long": np.int64, "float": np.float32}
INT8 = np.dtype(np.int8)


def declared(file, name):
    """A struct of the kernels as a dtype, with the offsets that pyopencl finds on the device."""
    source = re.sub(r"//.*", "", source_of(file))
    body = re.search(rf"typedef struct \{{([^}}]*)\}} {name};", source)[1]
    fields = []
    for kind, members in re.findall(r"(\w+) ([^;]+);", body):
        for member, length in re.findall(r"(\w+)(?:\[(\w+)\])?", members):
            if length and not length.isdigit():
                length = re.search(rf"#define {length} (\d+)", source)[1]
            dtype = SCALARS.get(kind) or declared(file, kind)
            fields.append((member, dtype, (int(length),) if length else ()))
    target, dtype = current_target(), np.dtype(fields)
    matched, _ = match_dtype_to_c_struct(target.device, f"checked_{name}", dtype, target.context)
    return get_or_register_dtype(f"checked_{name}", matched)


def unpack(file, name, packed):
    def as_dict(record):
        if not record.dtype.names:
            return record.tolist()
        return {field: as_dict(record[field]) for field in record.dtype.names}

    (record,) = np.frombuffer(packed, declared(file, name))
    return as_dict(record)


def test_layout():
    _, packed = View(None, INT8, (1, 1, 1), (3, 2, 1), 4).matrix_args()
    assert unpack("vectors.h", "Layout", packed) == {"offset": 4, "row": 2, "batch": 3}


def test_packing():
    packed = packing_arg(Packing(4, 2, 3, True, False))
    assert unpack("packing.h", "Packing", packed) == {"group": 3, "interleave": 1}


def test_image_and_window():
    _, packed = image_args(View(None, INT8, (1, 1, 1, 1), (2, 3, 4, 5), 6))
    image = {"offset": 6, "n": 2, "y": 3, "x": 4, "c": 5}
    assert unpack("layers/window.h", "Image", packed) == image
    window = Window((1, 2), (3, 4), (5, 6), (7, 8), ((9, 0), (10, 0)), (11, 12))
    assert unpack("layers/window.h", "Window", window_arg(window, 13, 14)) == {
        **{"image": [1, 2], "size": [3, 4], "stride": [5, 6], "dilation": [7, 8]},
        **{"before": [9, 10], "out": [11, 12], "batch": 13, "channels": 14},
    }


def test_tap():
    packed = _table(Taps(np.array([3]), np.array([4]), np.float32([0.25]))).tobytes()
    assert unpack("layers/resample.cl", "Tap", packed) == {"first": 3, "second": 4, "share": 0.25}


def test_boxes():
    dtype = declared("cpu/convolution.cl", "Boxes")
    assert dtype.names[: len(Boxes._fields)] == Boxes._fields
    assert dtype.itemsize == 8 * len(dtype.names)


def test_extent_and_strides(monkeypatch):
    seen = []
    monkeypatch.setattr(Call, "launch", lambda call, kernel, items, *args: seen.extend(args))
    with Call() as call:
        kernel = variant("elementwise/copy.cl", "copy", VECTOR_SIZE=4)
        call.map(kernel, View(None, INT8, (3, 8), (100, 2), 7))
    extent = unpack("elementwise.h", "Extent", seen[0])
    strides = unpack("elementwise.h", "Strides", seen[2])
    assert (extent["items"], extent["rank"], extent["size"][:2]) == (6, 2, [8, 3])
    assert (strides["offset"], strides["stride"][:2]) == (7, [2, 100])


def test_epilogue():
    stage = FloatBias(0.5, 4, INT8, -5, 6, "bias_last", bias=2.0, before=0.25, after=8.0)
    rows, columns = (View(None, np.dtype(np.int32), (1, 1, 1), (i, 0, 0), i + 1) for i in (10, 20))
    with Call() as call:
        packed = EpilogueArgs(call, Epilogue(1, 2, 3, None, stage))(rows, columns)[-1]
    assert unpack("epilogue.h", "EpilogueScalars", packed) == {
        **{"row_sums_batch": 10, "row_sums_offset": 11, "bias_offset": 0},
        **{"column_sums_batch": 20, "column_sums_offset": 21},
        **{"k": 1, "a_zero_point": 2, "b_zero_point": 3},
        **{"multiplier": 0x3F000000, "shift": 0x40000000},  # the bits of 0.5 and of 2.0
        "output": {"offset": 4, "min": -5, "max": 6, "spare_bits": 0, "before": 0.25, "after": 8.0},
    }
