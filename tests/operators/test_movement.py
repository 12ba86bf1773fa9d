"""The operators that move data, against the live runtimes and against numpy."""

import numpy as np
import pytest
from oracles import TFLITE_LIKES, assert_live, from_bytes
from support import assert_same, random_values

from lowpcl import Model, QArray, QParams, reference
from lowpcl.tools.networks.tflite.write import to_bytes

SHAPE = (1, 4, 6, 8)
WIDTHS = [(0, 0), (1, 2), (0, 1), (3, 0)]
# The operator, its further operands, its options, and the same thing in numpy for any batch.
PER_SAMPLE = [
    ("transpose", (), {"order": (0, 3, 1, 2)}, lambda x: x.transpose(0, 3, 1, 2)),
    ("squeeze", (), {"axes": (0,)}, lambda x: x.reshape(-1, 6, 8)),
    ("expand_dims", (), {"axis": -1}, lambda x: x[..., None]),
    ("slice", (), {"begin": (0, 1, 2, 0), "size": (1, 2, -1, 5)}, lambda x: x[:, 1:3, 2:, :5]),
    (
        "strided_slice",
        (),
        {"begin": (0, -1, 1, 7), "end": (1, 0, 99, 2), "strides": (1, -1, 2, -3), "end_mask": 2},
        lambda x: x[:, ::-1, 1::2, 7:2:-3],
    ),
    (
        "strided_slice",
        (),
        {"begin": (0, -2, 0, 0), "end": (0, -1, 3, 8), "end_mask": 1, "shrink_axis_mask": 2},
        lambda x: x[:, -2, :3],
    ),
    ("pack", (0, 0), {"axis": 2}, lambda x: np.stack([x, x, x], 2)),
    ("unpack", (), {"axis": 1}, lambda x: tuple(x[:, i] for i in range(4))),
    ("split", (), {"count": 2}, lambda x: (x[..., :4], x[..., 4:])),
    ("split_v", (), {"sizes": (1, -1, 2), "axis": 2}, lambda x: tuple(np.split(x, [1, 4], 2))),
    ("tile", (), {"multiples": (1, 2, 1, 3)}, lambda x: np.tile(x, (1, 2, 1, 3))),
    ("pad_v2", ("fill",), {"widths": WIDTHS}, lambda x: np.pad(x, WIDTHS, constant_values=9)),
    (
        "space_to_depth",
        (),
        {"block": 2},
        lambda x: np.concatenate([x[:, i::2, j::2] for i in (0, 1) for j in (0, 1)], 3),
    ),
]
ACROSS_SAMPLES = [
    ("transpose", (), {"order": (1, 0, 2, 3)}),
    ("pack", (0,), {"axis": 0}),
    ("unpack", (), {"axis": 0}),
    ("tile", (), {"multiples": (2, 1, 1, 1)}),
    ("broadcast_to", (), {"shape": (3, 4, 6, 8)}),
    (
        "strided_slice",
        (),
        {"begin": [0] * 4, "end": SHAPE, "strides": (-1, 1, 1, 1), "end_mask": 1},
    ),
]
# What this TFLite Micro does not have at all, and what LiteRT has only for 8 bits.
NOT_IN_MICRO, NOT_IN_16_BITS = {"tile"}, {"space_to_depth", "depth_to_space"}


def build(operator, operands, options, dtype="int8"):
    params = QParams(0.1, 0 if dtype == "int16" else 3, dtype)
    fill = QArray(np.array([9], dtype), 0.1, params.zero_point)
    operands = [fill if operand == "fill" else operand for operand in operands]
    return Model.start(SHAPE, params).then(operator, *operands, **options)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize(
    "case", [*PER_SAMPLE, *ACROSS_SAMPLES, ("depth_to_space", (), {"block": 2})], ids=lambda c: c[0]
)
def test_the_runtimes_agree(rng, case, dtype):
    if dtype == "int16" and case[0] in NOT_IN_16_BITS:
        pytest.skip("no runtime has it")
    likes = TFLITE_LIKES[dtype != "int8" or case[0] in NOT_IN_MICRO :]
    assert_live(build(*case[:3], dtype), random_values(rng, SHAPE, dtype), likes)


@pytest.mark.parametrize("case", PER_SAMPLE, ids=lambda case: case[0])
def test_a_batch_moves_as_in_numpy(ops, rng, case):
    x = random_values(rng, (3, *SHAPE[1:]), "int8")
    results, expected = ops.run(build(*case[:3]), x, like="xnnpack"), case[3](x)
    if not isinstance(expected, tuple):
        results, expected = [results], [expected]
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize("case", ACROSS_SAMPLES, ids=lambda case: case[0])
def test_a_batch_that_would_be_mixed_is_refused(case):
    with pytest.raises(ValueError, match="works across the first axis"):
        reference.run(build(*case), np.zeros((2, *SHAPE[1:]), np.int8))


def test_strided_slice_under_random_masks(rng):
    x, checked = random_values(rng, SHAPE, "int8"), 0
    while checked < 60:
        count = int(rng.integers(1, 5))
        options = {name: rng.integers(-7, 8, count).tolist() for name in ("begin", "end")}
        options["strides"] = rng.choice([-2, -1, 1, 1, 3], count).tolist()
        index, masks = [], dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
        for i, (begin, end, stride) in enumerate(zip(*options.values(), strict=True)):
            meanings = {
                "begin": slice(None, end, stride),
                "end": slice(begin, None, stride),
                "ellipsis": ...,
                "new_axis": None,
                "shrink_axis": begin,
            }
            kind = rng.choice([*meanings, "plain"])
            index.append(meanings.get(kind, slice(begin, end, stride)))
            masks[kind] = masks.get(kind, 0) | 1 << i
        try:
            expected = x[tuple(index)]
        except IndexError:
            continue
        if expected.size:
            options |= {f"{kind}_mask": mask for kind, mask in masks.items() if kind != "plain"}
            model = from_bytes(to_bytes(build("strided_slice", (), options)))
            assert_same(reference.run(model, x), np.asarray(expected))
            checked += 1


@pytest.mark.parametrize(
    ("operator", "options", "message"),
    [
        ("transpose", {"order": (0, 1, 1, 2)}, "name each axis"),
        ("squeeze", {"axes": 1}, "name axes of size 1"),
        ("slice", {"begin": (0, 0, 0, 7), "size": (1, 1, 1, 2)}, "keep them within"),
        ("strided_slice", {"begin": (0,), "end": (1,), "strides": (0,)}, "no stride of 0"),
        ("split", {"count": 3}, "does not cut into whole parts"),
        ("split", {"count": 10**9}, "count is 1000000000"),
        ("split_v", {"sizes": (-1, -1)}, "does not cut into whole parts"),
        ("tile", {"multiples": (999, 999, 999, 1)}, "too large"),
        ("space_to_depth", {"block": 4}, "must divide both"),
        ("transpose", {}, "transpose needs order"),
    ],
)
def test_options_that_do_not_fit(operator, options, message):
    with pytest.raises(ValueError, match=message):
        build(operator, (), options)


def test_space_to_batch_pads_with_the_zero_point_where_that_is_defined(rng):
    x, start = random_values(rng, (1, 4, 6, 3), "int8"), Model.start((1, 4, 6, 3), QParams(1, 9))
    assert_live(start.then("space_to_batch", block=(2, 3), widths=((0, 0), (0, 0))), x)
    padded = start.then("space_to_batch", block=(2, 3), widths=((1, 1), (0, 3)))
    assert_live(padded, x, TFLITE_LIKES[1:])
    with pytest.raises(ValueError, match=r"whatever its arena held.* such as 'litert-reference'"):
        reference.run(padded, x, like="tflite-micro")
