"""Small calls that reach every portable kernel, with every class of leftover.

There is one generator for each folder of kernels/. It yields (group, call), and the calls of a
group differ only in shapes and quantization parameters, so they must share their builds.
"""

import functools
import itertools

import numpy as np
from opencl import cases_blocks
from opencl.cases_layers import layers
from support import (
    TYPE_PAIRS,
    deferred,
    hard_quotients,
    random_operand,
    random_stage,
    random_values,
)

from lowpcl import Blocks, reference
from lowpcl.core.blocks import VECTOR_SIZES
from lowpcl.core.products import BLOCKED_STRATEGIES, COMPARISONS, TUNED_STRATEGIES
from lowpcl.core.stages import ROUNDINGS
from lowpcl.opencl.products.gpu import pack_a
from lowpcl.opencl.runtime.calls import Call
from lowpcl.tools.networks.launchers.gathering import fold
from lowpcl.tools.networks.operators.windows import check_window

# Oclgrind cannot run these. test_fences.py checks them on a real device.
ASSEMBLY = [name for name in TUNED_STRATEGIES if name != "tiled"]
# Between them, these have every m0, n0 and k0.
BLOCKS = [(1, 16, 2), (2, 2, 16), (3, 3, 3), (4, 8, 4), (5, 4, 8), (6, 2, 3), (7, 3, 2), (8, 4, 4)]


def widths(size):
    """Each width below one vector, each remainder above one, and two whole vectors."""
    return range(1, 2 * size + 1)


def shapes(*sizes):
    """Shapes in which each axis goes through its own widths, all ending on whole blocks."""
    count = 2 * max(sizes)
    return [tuple((i - count) % (2 * size) + 1 for size in sizes) for i in range(count)]


def _accumulators(rng, *shape):
    return rng.integers(-(2**15), 2**15, shape, "int32")


def _product(rng, m, n, k, types, rounding, full, **options):
    """If `full`, with a batch and every vector that an epilogue can read."""
    batch = (2,) * full
    a = random_operand(rng, (*batch, m, k), types[0], -2)
    b = random_operand(rng, (*batch, k, n), types[1], -1)
    stage = rounding and random_stage(rng, rounding, n)
    operands = (a, b) if full else (a.values, b.values)
    return deferred("matmul", *operands, bias=_accumulators(rng, n), stage=stage, **options)


def products(rng, gpu):
    kinds = [
        *((strategy, None) for strategy in BLOCKED_STRATEGIES),
        ("reshaped_only_rhs", "double"),
    ]
    for index, sizes in enumerate(BLOCKS):
        for turn, (strategy, rounding) in enumerate(kinds):
            if gpu and (index + turn) % 4:  # only their loads and stores differ from a CPU's
                continue
            types = TYPE_PAIRS[(index + turn) % 4]
            for i, shape in enumerate(shapes(*sizes)):
                blocks = Blocks(*sizes, i % 3 + 1, i % 2 + 1, i % 4 < 2)
                options = {"strategy": strategy, "blocks": blocks}
                call = _product(rng, *shape, types, rounding, i in (0, 6), **options)
                yield f"{strategy} {rounding} {sizes}", call
    for m, n, k in [(1, 1, 1), (2, 5, 7), (3, 21, 4)]:
        x, w = random_operand(rng, (m, k), "uint8", 0), random_operand(rng, (n, k), "int8")
        options = {"to": "float32", "like": "onnxruntime-no-vnni"}
        yield "saturating", deferred("fully_connected", x, w, np.ones(n, np.float32), **options)


def _pack_a(ops, a):
    if ops is reference:
        return ops.reshape_lhs(np.pad(a, [(0, 0), (0, 0), (0, -a.shape[2] % 128)]), 8, 16, 16)
    with Call(a) as call:
        return call.download(pack_a(call, call.matrix("a", a)))


def _fold(ops, x, blocks):
    if ops is not reference:
        with Call(x) as call:
            return call.download(fold(call, call.read("x", x), blocks, 7))
    padded = np.pad(x, [(0, 0), *blocks.padding, (0, 0)], constant_values=7)
    batch, (height, width), (rows, columns) = len(x), blocks.out, blocks.size
    pixels = padded.reshape(batch, height, rows, width, columns, -1).swapaxes(2, 3)
    pixels = pixels.reshape(batch, height, width, -1)
    return np.pad(pixels, [(0, 0)] * 3 + [(0, -pixels.shape[3] % 16)], constant_values=7)


def tuned(rng, gpu):
    """The tuned kernels that are plain OpenCL C. The tile of `tiled` is 128 x 128 x 32."""
    for shape in [(1, 1, 1), (2, 4, 37), (1, 4, 35), (1, 129, 3), (1, 2, 131)][: 5 if gpu else 2]:
        yield "pack_a", functools.partial(_pack_a, a=random_values(rng, shape, "uint8"))
    for depth, size in [(1, (1, 1)), (3, (2, 2)), (5, (2, 3)), (16, (1, 2))]:
        x, blocks = (
            random_values(rng, (2, 2, 4, depth), "int8"),
            check_window((2, 4), size, size, 1),
        )
        yield "fold", functools.partial(_fold, x=x, blocks=blocks)
    leftovers = [(3, 1, 1), (9, 6, 17), (129, 3, 15), (1, 132, 32), (2, 257, 35)]
    for i, shape in enumerate(leftovers if gpu else leftovers[:2]):
        yield "tiled", _product(rng, *shape, TYPE_PAIRS[1], "double", i == 0, strategy="tiled")


def reshapes(rng, gpu):
    sides = {
        "reshape_lhs": [(1, 16), (2, 8), (3, 3), (4, 2), (5, 4), (6, 1), (7, 2), (8, 4)],
        "reshape_rhs": [(2, 16), (3, 1), (4, 3), (8, 2), (16, 4), (4, 8)],
    }
    for (name, sizes), transpose in itertools.product(sides.items(), (False, True)):
        for index, (lines, k0) in enumerate(sizes):
            dtype = "float32" if (index + transpose + gpu) % 2 else "int8"
            for i, shape in enumerate(shapes(lines, k0)):
                shape = shape if name == "reshape_lhs" else shape[::-1]
                x = random_values(rng, (2, *shape) if i == 0 else shape, "int8").astype(dtype)
                options = {"interleave": i % 2 == 1, "transpose": transpose}
                call = deferred(name, x, lines, k0, i % 3 + 1, **options)
                yield f"{name} {lines} x {k0} {transpose}", call


def reductions(rng, gpu):
    # On a GPU, 32 work-items share a row and 16 a column.
    for height, width in [*((width % 3 + 1, width) for width in widths(16)), (131, 5), (2, 533)]:
        x = random_operand(rng, (2, height, 1) if width == 1 else (height, width), "int8", -2)
        yield "rows", deferred("row_sums", x.values, scalar=width, dot=False)
        yield "dot rows", deferred("row_sums", x.values, scalar=width, dot=True)
        yield "columns", deferred("column_sums", x.values, scalar=width)
        yield "gemv", deferred("gemv", x, random_operand(rng, width, "uint8"))


def stages(rng, gpu):
    outputs = [("double", "int16"), *((r, ("int8", "uint8")[len(r) % 2]) for r in ROUNDINGS)]
    for (rounding, dtype), size in zip(outputs, itertools.cycle(VECTOR_SIZES)):
        for m, n in shapes(5, size):
            stage, acc = random_stage(rng, rounding, n, dtype), _accumulators(rng, m, n)
            call = deferred("requantize", acc, stage, bias=_accumulators(rng, n), vector_size=size)
            yield f"requantize {rounding} {dtype}", call
    for m, n in shapes(5, 4 if gpu else 16):
        mm, offsets = _accumulators(rng, 2 if n < 3 else 1, m, n), {"k": n}
        offsets |= {"row_sums": _accumulators(rng, m), "column_sums": _accumulators(rng, n)}
        offsets |= {"a_zero_point": rng.integers(1, 9, m), "b_zero_point": rng.integers(1, 9, n)}
        for rounding in (None, "floor", "double", "acl"):
            stage = rounding and random_stage(rng, rounding, n)
            yield f"offsets {rounding}", deferred("offset_contribution", mm, stage=stage, **offsets)
        yield "offsets in place", functools.partial(_in_place, mm=mm, offsets=offsets)


def _in_place(ops, mm, offsets):
    on_device = ops is not reference
    mm = ops.to_device(mm) if on_device else mm.copy()
    ops.offset_contribution(mm, out=mm, **offsets)
    return mm.get() if on_device else mm


def elementwise(rng, gpu):
    for op, size in zip(COMPARISONS, VECTOR_SIZES, strict=True):
        for width in widths(size):
            a = random_operand(rng, (2, width), "uint8", (None, 1)[width % 2])
            for shape in ((2, width), (2, 1)):
                b = random_operand(rng, shape, "int8")
                yield op, deferred("compare", a, b, op, vector_size=size)
    for width in widths(16):
        q = random_operand(rng, (2, width), "int16", (None, 1, 0)[width % 3])
        yield "dequantize", deferred("dequantize", q)
        for ties, dtype in (("even", "int8"), ("away", "uint8")):
            x, to = hard_quotients(rng, (2, width), dtype, (None, 1, 0)[width % 3])
            yield f"quantize {ties}", deferred("quantize", x, to, ties=ties)
        x = random_operand(rng, (1, 1, 2, width), "int8")
        yield "pad", deferred("pad", x, [(0, 0), (0, 0), (0, 1), (1, 0)])
        yield "table", deferred("activation", x, "hard_swish", to=x.params)
        yield "pairs", deferred("multiply", x, random_operand(rng, (2, 1), "int8"), to=x.params)
        yield "dense pairs", deferred("prelu", x, x, to=x.params)
        yield "upsample", deferred("deconvolution_upsample", x, (1, 2), layout="NCHW")
    for width in (1, 5, 16):
        x = random_operand(rng, (1, 1, 2, 4 * width), "int8")
        yield "depth to space", deferred("depth_to_space", x, 2)
        w = random_operand(rng, (6, width), "int8")
        yield "fc weights", deferred("convert_fc_weights", w, (2, 3, 1), trained_layout="NCHW")


_FOLDERS = products, tuned, reshapes, reductions, stages, elementwise, layers, cases_blocks.blocks
CASES = {cases.__name__: cases for cases in _FOLDERS}


def groups(folder, gpu):
    """The calls for a folder of kernels/, by group, for a GPU's vector sizes or a CPU's."""
    found = {}
    for group, call in CASES[folder](np.random.default_rng(int(gpu)), gpu):
        found.setdefault(group, []).append(call)
    return found
