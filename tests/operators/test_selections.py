"""Resizing, gathering and reducing, against the live runtimes."""

import itertools

import numpy as np
import pytest
from oracles import TFLITE_LIKES, assert_live
from support import assert_same, random_values

import lowpcl
from lowpcl import PRESETS, Model, QArray, QParams, reference

LITERT = TFLITE_LIKES[1:]
each_type = pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])


def params(rng, dtype, step=0.01):
    """Scales in small whole ratios put many results on ties."""
    zero_point = {"int8": 0, "uint8": 128}.get(dtype)
    zero_point = 0 if zero_point is None else zero_point + int(rng.integers(-30, 30))
    return QParams(rng.integers(1, 13) * step, zero_point, dtype)


def start(rng, shape, dtype):
    return Model.start(shape, params(rng, dtype)), random_values(rng, shape, dtype)


def agree(model, x, likes=TFLITE_LIKES):
    """In each runtime that is said to take the type."""
    layer = model.layers[0].operator, model.tensors[0].dtype.name
    assert_live(model, x, [like for like in likes if not PRESETS[like].would_refuse(*layer)])


RESIZES = [
    ((2, 5, 7, 19), (30, 70)),  # on ties, where the two orders in float32 part
    ((1, 3, 4, 16), (24, 32)),  # LiteRT has a kernel of its own for this factor of 8
    ((1, 14, 26, 5), (46, 22)),  # where float32 and fixed point find other nearest pixels
    ((1, 300, 1, 3), (701, 3)),
    ((1, 9, 6, 1), (1, 4)),
]


@each_type
@pytest.mark.parametrize("operator", ["resize_nearest", "resize_bilinear"])
def test_resize(rng, dtype, operator):
    flags = [(False, False), (True, False), (False, True), (True, True)]
    for (corners, centres), (shape, size) in itertools.product(flags, RESIZES):
        model, x = start(rng, shape, dtype)
        options = {"size": size, "align_corners": corners, "half_pixel_centers": centres}
        if corners and centres and operator == "resize_bilinear":
            with pytest.raises(ValueError, match="choose one"):
                model.then(operator, **options)
        else:
            agree(model.then(operator, **options), x)


def test_a_resize_that_reads_past_the_edge_is_refused(rng):
    model, x = start(rng, (1, 1, 33, 1), "int8")
    model = model.then("resize_bilinear", size=(1, 513))
    with pytest.raises(ValueError, match=r"reads past the image's edge.* such as 'xnnpack'"):
        reference.run(model, x, like="tflite-micro")
    assert_live(model, x, ["xnnpack"])


AXES = [((40, 2, 3, 39), (1, 2)), ((999, 10), -1), ((3, 500, 2), (2, 0, 0)), ((3, 5), None)]


@each_type
def test_sum(rng, dtype):
    for (shape, axis), keepdims in itertools.product(AXES * 3, (False, True)):
        model, x = start(rng, shape, dtype)
        agree(model.then("sum", axis=axis, keepdims=keepdims, to=params(rng, dtype, 0.04)), x)


def test_mean_and_pooling_in_16_bits(rng):
    for (shape, axis), keepdims in itertools.product(AXES, (False, True)):
        model, x = start(rng, shape, "int16")
        agree(model.then("mean", axis=axis, keepdims=keepdims, to=params(rng, "int16")), x)
    x = random_values(rng, (2, 8, 9, 5), "int16")
    for kind, padding in itertools.product(("max", "average"), ("same", "valid")):
        model = Model.start(x.shape, QParams(6 / 20000.5, 0, "int16"))
        options = {"size": (2, 3), "stride": (1, 2), "padding": padding}
        for activation in (None, "relu6"):
            agree(model.then("pool2d", kind=kind, activation=activation, **options), x)


@each_type
@pytest.mark.parametrize("end", ["max", "min"])
def test_extremes(rng, dtype, end):
    for (shape, axis), keepdims in itertools.product(AXES, (False, True)):
        model, x = start(rng, shape, dtype)
        agree(model.then(f"reduce_{end}", axis=axis, keepdims=keepdims), x)
    model, x = start(rng, (5, 40, 21), dtype)
    x = x // 32  # with many equal values, of which the first counts
    for axis in (0, 1, -1):
        agree(model.then(f"arg_{end}", axis=axis), x)
        agree(model.then(f"arg_{end}", axis=axis, dtype="int64"), x, LITERT)


def test_the_position_of_the_largest_float(rng):
    x = np.float32(rng.normal(size=(4, 9)))
    agree(Model.start(x.shape).then("arg_max"), x)


@each_type
def test_gather(rng, dtype):
    model, x = start(rng, (3, 4, 5, 19), dtype)
    for shape, axis, batch_dims in [
        ((6,), 0, 0),
        ((2, 3), -1, 0),
        ((), 2, 0),
        ((3, 2), 1, 1),
        ((3, 7), 2, -1),
        ((3, 4, 2, 2), 3, 2),
    ]:
        indices = np.asarray(rng.integers(0, x.shape[axis], shape), "int32")
        agree(model.then("gather", indices, axis=axis, batch_dims=batch_dims), x)
        agree(model.then("gather", np.int64(indices), axis=axis, batch_dims=batch_dims), x, LITERT)
    for depth in (1, 3, 4):
        indices = rng.integers(0, x.shape[:depth], (2, 6, depth), "int32")
        agree(model.then("gather_nd", indices), x)


def test_gather_by_computed_indices(rng):
    model, x = start(rng, (6, 6), "int8")
    found = model.then("arg_max")
    agree(found.then("gather", found.outputs[0], source=0), x)
    short = model.then("reshape", shape=(2, 18)).then("arg_max")
    picked = short.then("gather", short.outputs[0], source=0)
    x[0, 0], x[5, 5] = -128, 127
    x[3:5] = 0
    for ops in (reference, lowpcl):
        with pytest.raises(ValueError, match=r"GATHER: indices.*keep them from 0 to below 6"):
            ops.run(picked, x)


def test_a_batch_gives_what_its_samples_give(rng):
    model, _ = start(rng, (1, 4, 5, 6), "int8")
    model = model.then("resize_bilinear", size=7).then("gather", np.int32([5, 0, 2]), axis=3)
    model = model.then("resize_nearest", size=(3, 9)).then("sum", axis=1, to=QParams(0.5))
    model = model.then("reduce_max", axis=2, keepdims=True).then("arg_max", axis=1, dtype="int64")
    model, x = model.then("reshape", shape=(1,)), random_values(rng, (5, 4, 5, 6), "int8")
    assert "in numpy" not in repr(model)
    expected = np.concatenate([reference.run(model, sample[None]) for sample in x])
    assert_same(lowpcl.run(model, x), expected)
    with pytest.raises(ValueError, match="works across the first axis"):
        lowpcl.run(model.then("gather", np.int32([0, 0])), x)


@pytest.mark.parametrize(
    ("operator", "operands", "options", "message"),
    [
        ("resize_nearest", [], {"size": 0}, "size"),
        ("resize_nearest", [], {"size": (2, 2**30)}, "size"),
        ("resize_bilinear", [], {"size": 2**15}, "too large"),
        ("resize_bilinear", [], {}, "needs size"),
        ("sum", [], {"axis": 4}, "axis is 4"),
        ("arg_max", [], {"axis": (1, 2)}, "pass one axis"),
        ("arg_max", [], {"dtype": "int8"}, "int32"),
        ("gather", [np.int32([-1])], {"axis": 1}, "from 0 to below 2"),
        ("gather", [np.float32([0])], {}, "dtype of indices"),
        ("gather", [QArray(np.int8([0]))], {}, "dtype of indices"),
        ("gather", [np.int32([[0], [0]])], {"axis": 1, "batch_dims": 1}, "batch_dims is 1"),
        ("gather_nd", [np.int32([0, 0, 3])], {}, r"below \(1, 2, 3\)"),
        ("gather_nd", [np.int32([0] * 5)], {}, "last size 1 to 4"),
    ],
)
def test_mistakes(operator, operands, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Model.start((1, 2, 3, 4), QParams(1)).then(operator, *operands, **options)


def test_onnxruntime_rescales_an_average_before_it_rounds(ops):
    x = QArray(np.int8([10, 20, 30, 41]).reshape(1, 2, 2, 1))  # 25.25
    assert ops.pool2d(x, "average", 2, to=QParams(0.25), like="onnxruntime").values.item() == 101
