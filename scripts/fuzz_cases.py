"""Random calls of every operation, for fuzz.py.

A recipe takes two generators and returns a function's name, its arguments and its keywords.
Whatever needs a build of its own (types, rounding, strategy, blocks) comes from `fixed`, which
is the same for a whole group of cases. Shapes, values and parameters come from `rng`.
"""

import numpy as np
from support import (
    current_target,
    extreme_stage,
    hard_quotients,
    random_operand,
    random_stage,
    random_values,
)

from lowpcl import PRESETS, Blocks, QArray, QParams, reference
from lowpcl.core.blocks import VECTOR_SIZES
from lowpcl.core.products import BLOCKED_STRATEGIES, COMPARISONS
from lowpcl.core.stages import ROUNDINGS
from lowpcl.opencl.products.dispatch import strategy_names
from lowpcl.tools.networks.operators.elementwise.acl import FUNCTIONS

BYTES = ("uint8", "int8")
QUANTIZED = (*BYTES, "int16")
ACTIVATIONS = (None, None, "relu", "relu6", "relu_n1_to_1")
LAYOUTS = ("NHWC", "NCHW")
FLAGS = (False, True)


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def size(rng, most=70):
    """Mostly small; often at a multiple of 16, or beside one; now and then 0."""
    chance = rng.random()
    if chance < 0.01:
        return 0
    n = int(np.exp(rng.uniform(0, np.log(most + 1))))
    return -(-n // 16) * 16 + pick(rng, (-1, 0, 0, 0, 1)) if chance < 0.3 and most > 16 else n


def batch(rng):
    return tuple(size(rng, 3) for _ in range(pick(rng, (0, 0, 0, 1, 1, 2))))


def narrowed(rng, shape):
    """A shape that broadcasts to `shape`."""
    kept = shape[rng.integers(len(shape) + 1) :] if rng.random() < 0.4 else shape
    return tuple(1 if rng.random() < 0.2 else n for n in kept)


def operand(rng, shape, dtype, axis=None):
    """With no zero point, one, or one for each index along `axis`."""
    kind = rng.integers(3)
    q = random_operand(rng, shape, dtype, axis if kind == 2 else None)
    return q if kind else QArray(q.values, q.params.scale)


def accumulators(rng, shape):
    """Of every magnitude. Those that end in a run of zeros make ties."""
    values = random_values(rng, shape, "int32") >> rng.integers(0, 32, shape, "int32")
    shifts = rng.integers(0, 12, shape, "int32")
    return np.asarray(values << np.where(rng.random(shape) < 0.3, shifts, np.int32(0)))


def bias(rng, columns):
    return rng.integers(-(2**15), 2**15, columns, "int32") if rng.integers(3) else None


def stage(fixed, rng, columns, typical=2**15, optional=True):
    roundings = [r for r in ROUNDINGS if r != "float64" or current_target().features.fp64]
    rounding = pick(fixed, roundings + [None] * 2 * optional)
    dtype, columns = pick(fixed, (*BYTES, *QUANTIZED, "int32")), pick(rng, (None, columns))
    if rounding is None:
        return None
    if rng.random() < 0.4:
        return extreme_stage(rng, rounding, columns, dtype)
    return random_stage(rng, rounding, columns, dtype, typical)


def params(rng, dtype, scale):
    return QParams(scale * 2 ** rng.uniform(-2, 2), random_values(rng, (), dtype), dtype)


def preset(fixed, operator):
    features = current_target().features
    usable = [
        name
        for name, like in PRESETS.items()
        if (operator in like.rules or like.fallback)
        and (features.fp64 or all(rule.rounding != "float64" for rule in like.rules.values()))
    ]
    return pick(fixed, usable)


def blocks(fixed, rng):
    tile = int(fixed.integers(1, 9)), pick(fixed, VECTOR_SIZES[1:]), pick(fixed, VECTOR_SIZES[1:])
    return Blocks(*tile, *rng.integers(1, 6, 2), pick(rng, FLAGS))


def matmul(fixed, rng):
    names = strategy_names(current_target().features)
    strategy = pick(fixed, ["auto", *names, *names[len(BLOCKED_STRATEGIES) :]])
    large = rng.random() < 0.03  # beyond the tuned kernels' tiles and blocks
    m, n, k = rng.integers(1, (300, 600, 1200)) if large else (size(rng, 140) for _ in "mnk")
    outer = () if large else batch(rng)
    left = (*narrowed(rng, outer), m, k) if rng.random() < 0.95 else (k,)
    right = (*pick(rng, ((), narrowed(rng, outer))), k, n) if rng.random() < 0.95 else (k,)
    a = operand(rng, left, pick(fixed, BYTES), -2 if len(left) > 1 else None)
    b = operand(rng, right, pick(fixed, BYTES), -1 if len(right) > 1 else None)
    n = n if len(right) > 1 else 1
    options = {
        "bias": accumulators(rng, n) if rng.random() < 0.05 else bias(rng, n),
        "stage": stage(fixed, rng, n, 2**13 * (k + 1) ** 0.5),
        "overflow": pick(rng, ("raise", "wrap")),
        "strategy": strategy,
    }
    if strategy in BLOCKED_STRATEGIES and fixed.integers(3):
        options["blocks"] = blocks(fixed, rng)
    return "matmul", (a, b), options


def matmul_reshaped(fixed, rng):
    tile, outer, (m, n, k) = blocks(fixed, rng), batch(rng), (size(rng) for _ in "mnk")
    a = random_values(rng, (*outer, m, k), pick(fixed, BYTES))
    b = random_values(rng, (*narrowed(rng, outer), k, n), pick(fixed, BYTES))
    lhs = reference.reshape_lhs(a, tile.m0, tile.k0, tile.v0, interleave=tile.interleave)
    rhs = reference.reshape_rhs(
        b, tile.n0, tile.k0, tile.h0, interleave=tile.interleave, transpose=True
    )
    return "matmul_reshaped", (lhs, rhs), {"shape": (m, n, k), "blocks": tile}


def reshape(fixed, rng):
    side, dtype = pick(fixed, ("lhs", "rhs")), np.dtype(pick(fixed, (*BYTES, "float32")))
    lines = pick(fixed, range(1, 9) if side == "lhs" else VECTOR_SIZES[1:])
    x = random_values(rng, (*batch(rng), size(rng), size(rng)), f"u{dtype.itemsize}").view(dtype)
    options = {"interleave": pick(rng, FLAGS), "transpose": pick(fixed, FLAGS)}
    return f"reshape_{side}", (x, lines, pick(fixed, VECTOR_SIZES), pick(rng, range(1, 6))), options


def sums(fixed, rng):
    x = random_values(rng, (*batch(rng), size(rng, 300), size(rng, 300)), pick(fixed, BYTES))
    options = {"scalar": pick(rng, (1, int(accumulators(rng, ()))))}
    if rng.integers(2):
        return "column_sums", (x,), options
    return "row_sums", (x,), options | {"dot": pick(rng, FLAGS)}


def gemv(fixed, rng):
    outer, width = batch(rng), size(rng, 1200)
    x = operand(rng, (*narrowed(rng, outer), size(rng), width), pick(fixed, BYTES), -2)
    return "gemv", (x, operand(rng, (*narrowed(rng, outer), width), pick(fixed, BYTES))), {}


def requantize(fixed, rng):
    n = size(rng, 140)
    acc = accumulators(rng, (*batch(rng), size(rng, 20), n)) >> pick(rng, (0, 12))
    options = {"bias": bias(rng, n), "vector_size": pick(fixed, (None, None, *VECTOR_SIZES))}
    return "requantize", (acc, stage(fixed, rng, n, optional=False)), options


def offset_contribution(fixed, rng):
    outer, m, n = batch(rng), size(rng, 20), size(rng)
    options = {
        "k": pick(rng, (0, 77, 2**31 - 1)),
        "a_zero_point": rng.integers(-128, 256, pick(rng, ((), m))) * rng.integers(2),
        "b_zero_point": rng.integers(-128, 256, pick(rng, ((), n))) * rng.integers(2),
        "row_sums": accumulators(rng, (*narrowed(rng, outer), m)),
        "column_sums": accumulators(rng, (*narrowed(rng, outer), n)),
        "bias": bias(rng, n),
        "stage": stage(fixed, rng, n, 2**30),
    }
    return "offset_contribution", (accumulators(rng, (*outer, m, n)),), options


def pair(fixed, rng, types=BYTES):
    """Two operands that broadcast, with scales in small whole ratios, which make ties."""
    shape = (*batch(rng), size(rng, 9), size(rng))
    both = [random_operand(rng, narrowed(rng, shape), pick(fixed, types)) for _ in "ab"]
    return [QArray(q.values, rng.integers(1, 13) * 0.01, q.params.zero_point) for q in both]


def compare(fixed, rng):
    a, b = pair(fixed, rng, QUANTIZED)
    if rng.integers(2):  # few values, so that many are equal
        a, b = (QArray(np.asarray(q.values % 7, q.dtype), q.params.scale, 2) for q in (a, b))
    options = {"vector_size": pick(fixed, (None, None, *VECTOR_SIZES))}
    return "compare", (a, b, pick(fixed, COMPARISONS)), options


def quantize(fixed, rng):
    dtype, ties = pick(fixed, QUANTIZED), pick(fixed, ("even", "away"))
    shape, axis = (*batch(rng), size(rng, 9), size(rng)), pick(rng, (None, None, 0, -1))
    match rng.integers(3):
        case 0:
            return "quantize", hard_quotients(rng, shape, dtype, axis), {"ties": ties}
        case 1:
            x = np.float32(rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9))
            return "quantize", (x,), {"dtype": dtype, "axis": axis, "ties": ties}
    return "dequantize", (operand(rng, shape, dtype, axis),), {}


def layer_types(fixed):
    """Of the input, the weights and the result."""
    usual = ("int8",) * 3, ("uint8", "int8", "uint8")
    return pick(fixed, (*usual, *usual, ("uint8",) * 3, ("uint8", "int8", "int16")))


def weights(rng, shape, dtype, axis=0):
    """Most have no zero point, as the tuned convolutions want."""
    w = operand(rng, shape, dtype, axis)
    scales = rng.uniform(1e-4, 1e-3, pick(rng, ((), shape[axis])))
    return QArray(w.values, scales, pick(rng, (0, 0, w.params.zero_point)), axis)


def layer_bias(rng, columns):
    return np.float32(rng.normal(0, 2, columns)) if rng.random() < 0.3 else bias(rng, columns)


def weighted(fixed, rng, name):
    types, large = layer_types(fixed), rng.random() < 0.05  # beyond the tuned kernels' tiles
    depth, outputs = size(rng, 150 if large else 40) or 1, size(rng, 300 if large else 40)
    window, groups = rng.integers(1, pick(rng, (2, 4, 4, 4, 8)), 2), pick(rng, (1, 1, 1, 2, 3))
    image, axis = (size(rng, 3), *rng.integers(1, 30 if large else 11, 2), depth * groups), 0
    options = {"like": preset(fixed, name), "activation": pick(rng, ACTIVATIONS)}
    if name == "fully_connected":
        image, shape = (*batch(rng), depth), (outputs, depth)
    else:
        shape = (outputs * groups, *window, depth)
        padding = pick(rng, ("same", "same", "valid", rng.integers(0, 4, (2, 2)).tolist()))
        steps = {
            step: pick(rng, (1, tuple(rng.integers(1, 4, 2)))) for step in ("stride", "dilation")
        }
        options |= {"padding": padding, **steps}
    if name == "depthwise_conv2d":
        shape, axis = (1, *window, image[3] * pick(rng, (1, 1, 2, 3))), 3
    x, w = operand(rng, image, types[0]), weights(rng, shape, types[1], axis)
    to = params(rng, types[2], x.params.scale * 0.2 * pick(rng, (1, 1, 1, 1e-3)))
    return name, (x, w, layer_bias(rng, shape[axis])), options | {"to": to}


def dense(fixed, rng):
    return weighted(fixed, rng, "fully_connected")


def convolution(fixed, rng):
    return weighted(fixed, rng, "conv2d")


def depthwise(fixed, rng):
    return weighted(fixed, rng, "depthwise_conv2d")


def w8a8(fixed, rng):
    large = rng.random() < 0.05
    m, n, k = rng.integers(1, (300, 600, 600)) if large else (size(rng, 140) for _ in "mnk")
    shape, axis = (*batch(rng), m, k or 1), pick(rng, (None, -2, -2, 0))
    x = operand(rng, shape, pick(fixed, BYTES), axis)
    scales = 10 ** rng.uniform(-6, 2, () if axis is None else shape[axis])
    x = QArray(x.values, scales, x.params.zero_point, axis)
    w = weights(rng, (n, shape[-1]), pick(fixed, ("int8", *BYTES)))
    options = {"to": "float32", "like": preset(fixed, "dynamic_dense")}
    return "fully_connected", (x, w, layer_bias(rng, n)), options


def saturation(fixed, rng):
    """Without VNNI, ONNX Runtime adds pairs of products in int16."""
    name, args, options = pick(fixed, (dense, convolution, depthwise, w8a8))(fixed, rng)
    return name, args, options | {"like": "onnxruntime-no-vnni"}


def add(fixed, rng):
    a, b = pair(fixed, rng, pick(fixed, (("int8",), ("uint8",), BYTES)))
    to = QParams(rng.integers(1, 25) * 0.01, random_values(rng, (), a.dtype), a.dtype)
    options = {"to": to, "like": preset(fixed, "add"), "activation": pick(rng, ACTIVATIONS)}
    return "add", (a, b), options


def pool2d(fixed, rng):
    x = operand(rng, (size(rng, 3), *rng.integers(3, 20, 3)), pick(fixed, BYTES))
    window = rng.integers(1, 5, 2)
    options = {
        "stride": pick(rng, (None, tuple(rng.integers(1, 4, 2)))),
        "padding": pick(rng, ("same", "valid", rng.integers(0, window, (2, 2)).T.tolist())),
        "to": pick(rng, (None, params(rng, x.dtype, x.params.scale))),
        "activation": pick(rng, ACTIVATIONS),
        "layout": pick(rng, LAYOUTS),
    }
    return "pool2d", (x, pick(rng, ("max", "average")), tuple(window)), options


def mean(fixed, rng):
    x = operand(rng, (size(rng, 3), *rng.integers(1, 9, 2), size(rng, 40)), pick(fixed, BYTES))
    options = {
        "to": pick(rng, (None, params(rng, x.dtype, x.params.scale / 2))),
        "keepdims": pick(rng, FLAGS),
        "like": preset(fixed, "mean"),
    }
    return "mean", (x, pick(rng, ((1, 2), (1, 2), -1, 0, (0, 3), None))), options


def softmax(fixed, rng):
    values = random_values(rng, (*batch(rng), size(rng, 700)), pick(fixed, BYTES))
    options = {"beta": rng.uniform(0.1, 2), "like": preset(fixed, "softmax")}
    return "softmax", (QArray(values, 2 ** rng.uniform(-12, 5)),), options


def activation(fixed, rng):
    x = operand(rng, (*batch(rng), size(rng, 300)), pick(fixed, (*BYTES, *QUANTIZED)))
    function = pick(rng, FUNCTIONS)
    numbers = {"alpha": rng.uniform(0, 6), "beta": rng.uniform(-6, 0)}
    options = {name: numbers[name] for name in FUNCTIONS[function]}
    return "activation", (x, function), options | {"to": params(rng, x.dtype, x.params.scale)}


def on_reals(fixed, rng):
    name = pick(fixed, ("prelu", "multiply", "normalize_planar_yuv"))
    if name == "normalize_planar_yuv":
        layout, dtype = pick(rng, LAYOUTS), pick(fixed, BYTES)
        x = operand(rng, (size(rng, 3), size(rng, 9), size(rng, 9), size(rng, 40)), dtype)
        channels = x.shape[layout.index("C")]
        std = QArray(rng.integers(1, 99, channels, dtype), 0.1)
        return name, (x, operand(rng, channels, dtype), std), {"layout": layout}
    a, b = pair(fixed, rng, BYTES if name == "prelu" else QUANTIZED)
    options = {"to": params(rng, a.dtype, 0.2)}
    return name, (a, b), options if name == "prelu" else options | {"scale": rng.uniform(0, 2)}


def moves(fixed, rng):
    dtype, layout, block = pick(fixed, BYTES), pick(rng, LAYOUTS), int(rng.integers(1, 4))
    sizes = {axis: size(rng, 6) for axis in "NHW"} | {"C": size(rng, 9) * block**2}
    x = operand(rng, tuple(sizes[axis] for axis in layout), dtype)
    match rng.integers(4):
        case 0:
            return "pad", (x, rng.integers(0, 4, (4, 2)).tolist()), {}
        case 1:
            return "depth_to_space", (x, block), {"layout": layout}
        case 2:
            options = {"padding": rng.integers(0, 3, (2, 2)).tolist(), "layout": layout}
            return "deconvolution_upsample", (x, tuple(rng.integers(1, 4, 2))), options
    chw = tuple(rng.integers(1, 6, 3))
    w = operand(rng, (np.prod(chw), size(rng)), dtype, 1)
    return "convert_fc_weights", (w, chw), {"trained_layout": layout}


# Groups take these in turn. Products and convolutions have the most variants, so they come often.
_OTHERS = (matmul_reshaped, reshape, sums, gemv, requantize, offset_contribution, compare, quantize)
_LAYERS = (add, pool2d, mean, softmax, activation, on_reals, moves, dense, w8a8, saturation)
CALLS = (*_OTHERS, *_LAYERS, requantize, *[depthwise] * 2, *[convolution] * 4, *[matmul] * 10)
