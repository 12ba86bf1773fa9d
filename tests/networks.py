"""Small networks that, between them, have every operator of a .tflite file."""

from dataclasses import replace

import numpy as np
from support import random_values

from lowpcl import Model, QArray, QParams

BYTES = QParams(0.1, 3)


def weights(rng, *shape, dtype="int8"):
    return QArray(random_values(rng, shape, dtype) // 4, 0.004)


def chain(model, *layers):
    """Each layer is (operator, operands..., options). The operand `...` is the tensor before."""
    for operator, *operands, options in layers:
        operands = [model.outputs[0] if operand is ... else operand for operand in operands]
        model = model.then(operator, *operands, **options)
    return model


def images(rng):
    return chain(
        Model.start((1, 4, 4, 4), BYTES),
        ("conv2d", weights(rng, 4, 2, 2, 2), {"padding": 1}),
        ("depthwise_conv2d", weights(rng, 1, 2, 2, 4), {}),
        ("transpose_conv2d", weights(rng, 4, 2, 2, 4), {"stride": 2}),
        ("pool2d", {"kind": "max", "size": 2}),
        ("depth_to_space", {"block": 2}),
        ("resize_nearest", {"size": (6, 4)}),
        ("resize_bilinear", {"size": (4, 4), "half_pixel_centers": True}),
        ("space_to_depth", {"block": 2}),
        ("pool2d", {"kind": "average", "size": 2, "stride": 1, "padding": "same"}),
        ("batch_matmul", ..., {"transpose_b": True}),
        ("mean", {"axis": 1}),
        ("fully_connected", weights(rng, 3, 4), {}),
        ("softmax", {}),
    )


def pointwise(rng):
    unary = ("relu_n1_to_1", "tanh", "hard_swish", "logistic", "rsqrt", "relu6", "relu")
    return chain(
        Model.start((1, 2, 3), BYTES),
        *((name, weights(rng, 3), {}) for name in ("add", "subtract", "multiply", "prelu")),
        *((name, 0, {}) for name in ("squared_difference", "maximum", "minimum")),
        ("leaky_relu", {"alpha": 0.2}),
        *((name, {}) for name in (*unary, "relu_0_to_1")),
        ("sum", {"axis": 1}),
    )


def movement(rng):
    return chain(
        Model.start((1, 4, 2, 2), BYTES),
        ("pad", {"widths": ((0, 0), (1, 1), (0, 0), (0, 0))}),
        ("space_to_batch", {"block": (2, 1), "widths": ((0, 0), (0, 0))}),
        ("batch_to_space", {"block": (2, 1), "widths": ((2, 0), (0, 0))}),
        ("mirror_pad", {"widths": ((0, 0), (1, 0), (0, 1), (0, 0))}),
        ("pad_v2", QArray(np.int8([5]), 0.1, 3), {"widths": ((0, 0), (0, 1), (0, 0), (0, 0))}),
        ("transpose", {"order": (0, 3, 1, 2)}),
        ("concatenation", ..., {"axis": 1}),
        ("split", {"count": 2, "axis": 1}),
        ("split_v", {"sizes": (4, -1), "axis": 2}),
        ("slice", {"begin": (0, 0, 1, 0), "size": (1, -1, 3, 3)}),
        ("strided_slice", {"begin": (0, 0, 2), "end": (1, 2, 0), "strides": (1, 1, -1)}),
        ("unpack", {"axis": 1}),
        ("pack", ..., {"axis": 1}),
        ("tile", {"multiples": (1, 1, 2, 1)}),
        ("gather", np.int32([3, 0]), {"axis": 2}),
        ("reduce_max", {"axis": 1, "keepdims": True}),
        ("squeeze", {"axes": (1,)}),
        ("expand_dims", {"axis": 1}),
        ("broadcast_to", {"shape": (1, 2, 2, 3)}),
        ("reduce_min", {"axis": 2}),
        ("reshape", {"shape": (1, 6)}),
        ("arg_max", {}),
    )


def streaming(rng):
    def at_rest(size, scale, dtype):
        return QArray(np.zeros((1, size), dtype), scale)

    gates = [*(weights(rng, 2, 2) for _ in range(8)), *np.int32([[5, -5]] * 4)]
    over_time = weights(rng, 2, 3, dtype="int16")
    model = chain(
        Model.start((1, 3, 2), BYTES),
        ("lstm", *gates, at_rest(2, 0.1, "int8"), at_rest(2, 2**-12, "int16"), {}),
        ("reshape", {"shape": (1, 6)}),
        ("svdf", weights(rng, 2, 6), over_time, at_rest(6, 0.01, "int16"), {"to": BYTES}),
    )
    (result,) = model.outputs
    model = model.then("read_variable", QArray(np.int8([[7, 8]]), 0.1, 3))
    (variable,) = model.outputs
    return model.then("add", result).then("assign_variable", variable)


def wide_with_a_tail(rng):
    model = chain(
        Model.start((1, 4)),
        ("quantize", {"to": QParams(0.001, 0, "int16")}),
        ("fully_connected", weights(rng, 4, 4), np.int64([1, 2, 3, 4]), {}),
        ("multiply", ..., {}),
        ("tanh", {}),
        ("softmax", {}),
        ("dequantize", {}),
        *((name, {}) for name in ("sqrt", "exp", "log_softmax")),
        ("divide", np.float32([2]), {}),
    )
    (reals,) = model.outputs
    model = chain(
        model,
        ("arg_min", {}),
        ("floor_divide", np.int32([2]), {}),
        ("floor_mod", np.int32([3, 1]), {}),
        ("gather_nd", np.int32([[1], [0]]), {}),
        ("reduce_prod", {"axis": 0}),
        ("cast", {"dtype": "float32"}),
    )
    return replace(model, outputs=(*model.outputs, reals))


NETWORKS = (images, pointwise, movement, streaming, wide_with_a_tail)
