"""Small random models, for fuzz.py. They reach the layers that have no function of their own.

A kind of layer takes a generator and the tensor that it reads, which is a batch of images, and
returns an operator's name, its further operands and its options.
"""

import contextlib

import numpy as np
from fuzz_cases import (
    ACTIVATIONS,
    BYTES,
    FLAGS,
    layer_bias,
    operand,
    params,
    pick,
    preset,
    size,
    weights,
)
from support import hard_quotients, random_values

from lowpcl import Model, reference

PADDINGS = ("same", "same", "valid")


def pair(rng, most):
    return tuple(rng.integers(1, most + 1, 2).tolist())


def rescaled(rng, x):
    return params(rng, x.dtype, x.scale)


def convolving(rng, x, names=("conv2d", "conv2d", "depthwise_conv2d")):
    name, depth = pick(rng, names), x.shape[3]
    shape, axis = (size(rng, 40) or 1, *pair(rng, 3), depth), 0
    if name == "depthwise_conv2d":
        shape, axis = (1, *shape[1:]), 3
    options = {"stride": pick(rng, (1, 1, pair(rng, 3))), "padding": pick(rng, PADDINGS)}
    if name != "transpose_conv2d" and rng.random() < 0.2:  # a PAD layer, which is then fused
        options["padding"] = rng.integers(0, 3, (2, 2)).tolist()
    options |= {"activation": pick(rng, ACTIVATIONS), "to": params(rng, x.dtype, x.scale * 0.3)}
    return name, (weights(rng, shape, "int8", axis), layer_bias(rng, shape[axis])), options


def transposed(rng, x):
    return convolving(rng, x, ["transpose_conv2d"])


def products(rng, x):
    flipped, shape = pick(rng, FLAGS), (x.shape[3], size(rng, 40) or 1)
    b = operand(rng, (*pick(rng, ((), x.shape[1:2])), *shape[:: -1 if flipped else 1]), x.dtype)
    to = params(rng, x.dtype, x.scale * b.params.scale * 300)
    return "batch_matmul", (b,), {"transpose_b": flipped, "to": to}


def lookups(rng, x):
    if rng.integers(2):
        name = pick(rng, ("relu", "relu6", "hard_swish", "leaky_relu", "quantize", "logistic"))
        options = {"alpha": rng.uniform(0, 1)} if name == "leaky_relu" else {}
        return name, (), options if name == "logistic" else options | {"to": rescaled(rng, x)}
    shape = [pick(rng, (1, n)) for n in x.shape[rng.integers(1, 4) :]]
    name = pick(rng, ("add", "subtract", "multiply", "prelu", "squared_difference"))
    return name, (operand(rng, shape, x.dtype),), {"to": rescaled(rng, x)}


def copies(rng, x):
    begin = [0, *(int(rng.integers(n)) for n in x.shape[1:])]
    steps = [1, *(pick(rng, (1, 2, -1, -2)) for _ in range(3))]
    name, options = pick(
        rng,
        [
            ("transpose", {"order": [0, *rng.permutation([1, 2, 3]).tolist()]}),
            ("tile", {"multiples": [1, *rng.integers(1, 3, 3).tolist()]}),
            ("pad", {"widths": [[0, 0], *rng.integers(0, 3, (3, 2)).tolist()]}),
            ("slice", {"begin": begin, "size": [-1] * 4}),
            ("strided_slice", {"begin": begin, "end": [0] * 4, "strides": steps, "end_mask": 15}),
            ("space_to_depth", {"block": 2}),
            ("depth_to_space", {"block": 2}),
            ("split", {"count": 2, "axis": int(rng.integers(1, 4))}),
        ],
    )
    return name, (), options


def resizing(rng, x):
    corners, centres = pick(rng, ((False, False), (True, False), (False, True)))
    options = {"size": pair(rng, 20), "align_corners": corners, "half_pixel_centers": centres}
    return pick(rng, ("resize_nearest", "resize_bilinear")), (), options


def reducing(rng, x):
    name = pick(rng, ("sum", "mean", "reduce_max", "reduce_min", "arg_max", "arg_min", "pool2d"))
    if name == "pool2d":
        options = {"kind": pick(rng, ("max", "average")), "padding": pick(rng, PADDINGS)}
        return name, (), options | {"size": pair(rng, 3), "stride": pair(rng, 2)}
    if name.startswith("arg"):
        return name, (), {"axis": int(rng.integers(1, 4))}
    options = {"axis": pick(rng, (1, 2, 3, (1, 2), (1, 3), (1, 2, 3))), "keepdims": True}
    return name, (), options | ({"to": rescaled(rng, x)} if name in ("sum", "mean") else {})


def joined(rng, model, y):
    """With an earlier tensor of the same shape, as in a residual block."""
    computed = [*model.inputs, *(layer.output for layer in model.layers)]
    other = pick(rng, [i for i in computed if model.tensors[i].shape == y.shape])
    if rng.random() < 0.3:
        return "concatenation", (other,), {"axis": int(rng.integers(1, 4))}
    options = {"to": rescaled(rng, y), "activation": pick(rng, ACTIVATIONS)}
    return pick(rng, ("add", "add", "multiply")), (other,), options


def random_model(fixed, rng, kinds, layers, rule):
    """Layers that the operator or the preset refuses are left out."""
    dtype, like = pick(fixed, ("int8", *BYTES)), preset(fixed, rule)
    shape = (*pair(rng, 12), size(rng, 40) or 1)
    model = Model.start((1, *shape), params(rng, dtype, 0.05))
    sample = np.zeros((1, *shape), dtype)
    for _ in range(5 * layers):
        y = model.tensors[model.outputs[0]]
        if len(model.layers) >= layers or y.params is None or y.size > 20_000:
            break
        kind = pick(rng, kinds)
        name, operands, options = joined(rng, model, y) if kind is joined else kind(rng, y)
        with contextlib.suppress(ValueError):
            longer = model.then(name, *operands, **options)
            reference.run(longer, sample, like=like)
            model = longer
    x = random_values(rng, (pick(rng, (1, 1, 2, 3, 9)), *shape), dtype)
    return "Runner", (x, model), {"like": like}


def one_layer(kind, rule):
    """The recipe for one kind of layer, under the presets that have `rule`."""

    def recipe(fixed, rng):
        return random_model(fixed, rng, [kind], 1, rule)

    recipe.__name__ = kind.__name__
    return recipe


def network(fixed, rng):
    kinds = (*[convolving] * 5, *[joined] * 3, lookups, copies, resizing, reducing, transposed)
    return random_model(fixed, rng, kinds, int(rng.integers(2, 8)), "conv2d")


def conversions(fixed, rng):
    """A model's QUANTIZE and DEQUANTIZE."""
    x, to = hard_quotients(rng, (1, size(rng) or 1), pick(fixed, BYTES))
    model = Model.start(x.shape).then("quantize", to=to)
    like = preset(fixed, "requantize")
    if rng.integers(2):
        model = model.then("quantize", to=params(rng, pick(fixed, BYTES), to.scale))
    return "Runner", (x, model.then("dequantize") if rng.integers(2) else model), {"like": like}


_RULES = {
    transposed: "transpose_conv2d",
    products: "batch_matmul",
    lookups: "add",
    copies: "add",
    resizing: "resize_bilinear",
    reducing: "sum",
}
MODELS = (*(one_layer(*each) for each in _RULES.items()), conversions, *[network] * 3)
