"""A file means what it says: groups that stay float, and attributes that once were ignored."""

import numpy as np
import pytest
import random_onnx
from onnx_graphs import SESSIONS, Graph, assert_live, dumps_of_session, here, onnx, session
from support import assert_same

import lowpcl
from lowpcl import reference

UNOPTIMIZED = ["onnxruntime-unoptimized"]
KINDS = onnx.TensorProto


def ints(*values):
    return np.int64(values)


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 900), marks=pytest.mark.sweep)], ids=str
)
def test_random_graphs(tmp_path, seeds):
    outcomes = {seed: random_onnx.compare(seed, tmp_path) for seed in seeds}
    assert {s: v for s, v in outcomes.items() if v not in random_onnx.HARMLESS} == {}
    assert list(outcomes.values()).count("exact") > 0.9 * len(seeds)


@pytest.mark.parametrize("seed", [1180, 18396, 19457, 24008, 25142, 25149, 29601])
def test_rare_random_graphs(tmp_path, seed):
    assert random_onnx.compare(seed, tmp_path) == "exact"


@pytest.mark.parametrize("seed", [24008, 25991])
def test_random_graphs_with_close_layers(tmp_path, seed):
    path, x = random_onnx.make(seed, tmp_path)
    dumps = dumps_of_session(path, {"x": x})
    report = lowpcl.verify(lowpcl.load_onnx(path), x, dumps, like=here())
    assert report.ok, report


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("has_relu", [False, True])
@pytest.mark.parametrize("shape", [(9, 16), (2, 9, 16)], ids=str)
def test_a_matmul_and_an_add_of_floats(rng, tmp_path, shape, has_relu, dtype):
    g = Graph(rng, shape, dtype)
    y = g.node("Add", g.node("MatMul", g.pair("x"), g.weights(16, 6)), g.weights(6))
    y = g.node("Relu", y) if has_relu else y
    assert_live(g.save(tmp_path, g.pair(y, 0.0173, 0)), g.sample())


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_an_output_before_the_pair_does_not_keep_weights_float(rng, tmp_path, op):
    g = Graph(rng)
    y = g.node("Relu", g.node(op, g.pair("x"), g.weights(4, 4, 2, 2), g.weights(4)))
    path = g.save(tmp_path, y, g.node("Neg", g.pair(y, 100.0)))
    assert_live(path, g.sample(), tolerance=1e-5)


@pytest.mark.sweep
def test_random_graphs_on_the_kernels(tmp_path):
    for seed in range(0, 105, 7):  # these have all three sessions
        assert random_onnx.compare(seed, tmp_path, lowpcl) in random_onnx.HARMLESS


def on_ties(g, *shape, **attributes):
    """With these scales, one result in 20 is a tie, which the float sum's last bits decide."""
    w = g.node("DequantizeLinear", g.rng.integers(-1, 2, shape, np.int8), np.float32(0.05))
    return g.pair(g.node("Conv", g.pair("x", 0.03), w, **attributes), 0.03, 128)


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((20, 12, 12), (19, 20, 3, 3), {"pads": [1, 0, 1, 2], "strides": [1, 2]}),
        ((40, 7, 7), (6, 20, 4, 4), {"group": 2, "dilations": [1, 2], "pads": [2] * 4}),
        ((40, 9, 9), (40, 1, 3, 5), {"group": 40}),
        ((40, 9, 3), (40, 1, 3, 3), {"group": 40}),
        ((30, 2, 2), (203, 30, 2, 2), {}),
    ],
    ids=["runs", "long runs", "depthwise", "whole width", "one pixel"],
)
def test_the_order_of_a_float_convolution(ops, rng, tmp_path, image, weights, attributes):
    g = Graph(rng, ("batch", *image))
    path, x = g.save(tmp_path, on_ties(g, *weights, **attributes)), g.sample(4) / 2
    model = assert_live(path, x, [ops], UNOPTIMIZED)
    assert np.any(reference.run(model, x) != reference.run(model, x, like=UNOPTIMIZED[0]))


@pytest.mark.parametrize("between", ["Relu", "Flatten"])
def test_a_product_that_is_quantized_later(rng, tmp_path, between):
    g = Graph(rng, (40, 9, 16))
    w = g.node("DequantizeLinear", rng.integers(-1, 2, (16, 9), np.int8), np.float32(0.05))
    y = g.node(between, g.node("MatMul", g.pair("x", 0.03), w))
    assert_live(g.save(tmp_path, g.pair(y, 0.03, 128)), g.sample())


def test_diff_shows_where_optimization_changes_a_result(rng, tmp_path):
    g = Graph(rng, ("batch", 20, 9, 9))
    model = lowpcl.load_onnx(g.save(tmp_path, on_ties(g, 8, 20, 3, 3)))
    result = lowpcl.diff(model, g.sample(), like=("onnxruntime", "onnxruntime-unoptimized"))
    assert result.first.operator == "Conv"


def test_two_pairs_in_a_row(ops, tmp_path):
    g, x = Graph(None, (4,)), np.float32([0.04, 0.14, 0.26, -0.37])
    model = assert_live(g.save(tmp_path, g.pair(g.pair("x", 0.1, 128), 0.03, 100)), x, [ops])
    for like, y in (
        ("onnxruntime", [0.03, 0.15, 0.27, -0.36]),
        ("onnxruntime-unoptimized", [0, 0.09, 0.3, -0.39]),
    ):
        np.testing.assert_allclose(ops.run(model, x, like=like), y, atol=1e-6)
        assert [layer.outputs for layer in model.under(like).layers] == [(1,), (2,), (3,)]


def spelled(g, word):
    """A to D are pairs. T and U are Transposes, R is a Slice, N a Neg, and K a Conv of floats."""
    pairs = {"A": (0.031, 128), "B": (0.05, 190), "C": (0.023, 90), "D": (0.04, 30)}
    nodes = {
        "T": lambda x: g.node("Transpose", x, perm=[0, 1, 3, 2]),
        "U": lambda x: g.node("Transpose", x, perm=[0, 2, 3, 1]),
        "R": lambda x: g.node("Slice", x, ints(1), ints(99), ints(2)),
        "N": lambda x: g.node("Neg", x),
        "K": g.conv,
    }
    y = "x"
    for letter in word:
        y = g.pair(y, *pairs[letter]) if letter in pairs else nodes[letter](y)
    return y


@pytest.mark.parametrize(
    "word",
    ["ATTB", "ATBTC", "AATDTD", "AUBUCUD", "ABCD", "BBBBBBA", "ABCRN", "ABCRRD", "NRABC", "DRRABC"],
)
def test_longer_rows_of_pairs(rng, tmp_path, word):
    g = Graph(rng, (2, 4, 5, 6))
    model = assert_live(g.save(tmp_path, spelled(g, word)), g.sample())
    assert len({tuple(a.outputs for a in model.under(like).layers) for like in SESSIONS}) == 1


@pytest.mark.parametrize("word", ["ATBNT", "BTUA", "TATB", "ABCKD"])
def test_pairs_that_may_merge_otherwise_are_refused(rng, tmp_path, word):
    g = Graph(rng, (2, 4, 5, 6))
    path, x = g.save(tmp_path, spelled(g, word)), g.sample()
    with pytest.raises(ValueError, match="onnxruntime-unoptimized"):
        lowpcl.load_onnx(path)
    model, (like,) = lowpcl.load_onnx(path, strict=False), UNOPTIMIZED
    with pytest.raises(ValueError, match="onnxruntime-unoptimized"):
        reference.run(model, x)
    live = session(path, **SESSIONS[like]).run(None, {"x": x})[0]
    assert_same(reference.run(model, x, like=like), live)


def padded_to_another_scale(g):
    return g.node("Relu", g.node("Pad", g.conv("x"), ints(0, 0, 1, 0, 0, 0, 0, 1)))


def resized_after_leaky_relu(g):
    leaky = g.node("LeakyRelu", g.conv("x"))
    return g.node("Resize", leaky, "", np.float32([1, 1, 2, 2]), mode="linear")


def averaged_with_two_readers(g):
    x, window = g.conv("x"), {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [0, 1, 0, 0]}
    pooled = g.node("AveragePool", x, **window, ceil_mode=1, count_include_pad=1)
    return g.node("Add", pooled, g.node("GlobalAveragePool", x))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    "build", [padded_to_another_scale, resized_after_leaky_relu, averaged_with_two_readers]
)
def test_what_the_quantizer_writes(rng, tmp_path, build, form):
    g = Graph(rng, dtype=np.int8 if form == "QDQ" else np.uint8)
    assert_live(g.quantize(tmp_path, build(g), form=form), g.sample())


def with_bias_zero_point(g):
    bias = g.node("DequantizeLinear", np.int32([5, -900, 70, 0]), np.float32(3e-4), np.int32(400))
    return g.node("Conv", g.pair("x"), g.stored(4, 4, 1, 1), bias)


def with_bias_by_row(g):
    rows = g.pair(g.node("Reshape", "x", ints(4, 72)))
    return g.node("Gemm", rows, g.stored(72, 4), g.weights(4, 1))


def skipping(mode):
    def build(g):
        return g.node("Conv", g.pair("x"), g.stored(4, 4, 1, 1), auto_pad=mode, strides=[5, 4])

    return build


def old_resize(mode, *scales):
    return lambda g: g.node("Resize", g.pair("x"), np.float32([1, 1, *scales]), mode=mode)


def viewed(g):
    """PyTorch's x.view(x.size(0), -1), where Unsqueeze has its axes as an attribute."""
    x = g.pair("x")
    batch = g.node("Unsqueeze", g.node("Gather", g.node("Shape", x), np.int64(0)), axes=[0])
    return g.node("Reshape", x, g.node("Concat", batch, ints(-1), axis=0))


@pytest.mark.parametrize(
    ("build", "opset"),
    [
        (with_bias_zero_point, 17),
        (with_bias_by_row, 17),
        (skipping("SAME_UPPER"), 17),
        (skipping("SAME_LOWER"), 17),
        (old_resize("nearest", 0.6, 1.7), 10),
        (old_resize("linear", 0.6, 1.7), 10),
        (old_resize("linear", 1.05, 1.1), 10),
        (viewed, 11),
        (viewed, 12),
        (lambda g: g.node("Pad", g.pair("x"), ints(0, 0, -1, 2, 0, -1, 1, -3)), 17),
    ],
)
def test_nothing_is_ignored(rng, tmp_path, build, opset):
    g = Graph(rng, (1, 4, 9, 8), opset=opset)
    assert_live(g.save(tmp_path, g.pair(build(g), 0.021)), g.sample())


@pytest.mark.parametrize("kind", ["INT16", "UINT16", "INT4", "UINT4", "INT8", "FLOAT8E4M3FN"])
def test_output_dtype(ops, rng, tmp_path, kind):
    g, scale = Graph(rng, opset=21), np.float32(0.013)
    stored = g.node("QuantizeLinear", "x", scale, output_dtype=getattr(KINDS, kind))
    path = g.save(tmp_path, g.node("DequantizeLinear", stored, scale))
    assert_live(path, g.sample(), [ops], UNOPTIMIZED)


def narrow(g):
    return g.node("QuantizeLinear", g.node("Cast", "x", to=KINDS.FLOAT16), np.float16(0.1))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (narrow, "16-bit floats"),
        (lambda g: g.node("QuantizeLinear", "x", np.float32(1), precision=10), "precision"),
        (
            lambda g: g.node("Resize", g.pair("x"), "", "", ints(2, 4, 9, 8)),
            "only height and width",
        ),
    ],
)
def test_what_is_not_read_wholly_is_refused(rng, tmp_path, build, cause):
    g = Graph(rng, (1, 4, 9, 8), opset=23)
    with pytest.raises(ValueError, match=cause):
        lowpcl.load_onnx(g.save(tmp_path, build(g)))


def test_four_bit_weights_are_exact(ops, rng, tmp_path):
    from onnxruntime.quantization import QuantType

    g = Graph(rng, opset=21)
    y = g.conv(g.node("Relu", g.conv("x")))
    path = g.quantize(
        tmp_path, y, weight_type=QuantType.QInt4, per_channel=True, reduce_range=False
    )
    assert "close" not in repr(assert_live(path, g.sample(), [ops], ["onnxruntime"]))


def test_each_preset_has_the_same_layers(rng, tmp_path):
    g = Graph(rng, dtype=np.int8)
    path, x = g.quantize(tmp_path, averaged_with_two_readers(g)), g.sample()
    model = lowpcl.load_onnx(path)
    assert len({tuple(reference.trace(model, x, like=like)) for like in SESSIONS}) == 1
    assert_same(reference.run(model, x, like=here()), session(path).run(None, {"x": x})[0])


@pytest.mark.parametrize("scale", [2, 1.7, 0.5, 1])
@pytest.mark.parametrize("form", ["float", "pairs", "QDQ", "QOperator"])
def test_a_linear_resize_of_sequences(rng, tmp_path, form, scale):
    """The last channel and the last sample each round in a way of their own."""
    g = Graph(rng, ("batch", 4, 200))

    def resized(x):
        return g.node("Resize", x, "", np.float32([1, 1, scale]), mode="linear")

    if form == "float":
        path = g.save(tmp_path, resized("x"))
    elif form == "pairs":
        path = g.save(tmp_path, g.pair(resized(g.pair("x"))))
    else:
        path = g.quantize(tmp_path, g.conv(resized(g.conv("x", 4, 4, 3)), 4, 4, 3), form=form)
    for batch in (1, 3):
        assert_live(path, g.sample(batch))


def test_more_sequences_than_the_file_takes_at_once(rng, tmp_path):
    g = Graph(rng, (1, 4, 200))
    y = g.node("Resize", g.pair("x"), "", np.float32([1, 1, 2]), mode="linear")
    path, parts = g.save(tmp_path, g.pair(y)), [g.sample() for _ in range(3)]
    wanted = [session(path).run(None, {"x": x})[0] for x in parts]
    found = reference.run(lowpcl.load_onnx(path), np.concatenate(parts), like=here())
    assert_same(found, np.concatenate(wanted))


def with_branches(g, folder, then, otherwise):
    """`then` makes the result if the input's largest value is positive."""
    branches = {}
    for name, build in (("then_branch", then), ("else_branch", otherwise)):
        y = onnx.helper.make_tensor_value_info(build(g), KINDS.FLOAT, None)
        y.name = g.nodes[-1].output[0] = name
        branches[name], g.nodes = onnx.helper.make_graph(g.nodes, name, [], [y]), []
    is_positive = g.node("Greater", g.node("ReduceMax", "x", keepdims=0), np.float32(0))
    return g.save(folder, g.node("If", is_positive, **branches))


def grouped(g):
    return g.node("ConvTranspose", "x", g.weights(4, 2, 1, 1), g.weights(4), group=2)


def test_nodes_in_branches_are_mended(rng, tmp_path):
    g = Graph(rng, (1, 4, 3, 3), opset=11)
    path = with_branches(g, tmp_path, grouped, lambda g: g.node("Softmax", "x", axis=1))
    for x in (g.sample(), -abs(g.sample())):
        assert_live(path, x, tolerance=1e-5)


def clipped(g):
    weights = g.weights(1, 4, 4), g.weights(1, 4, 4)
    return g.node("Squeeze", g.node("RNN", "x", *weights, hidden_size=4, clip=0.1), ints(1))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (clipped, "RNN, and it has a clip"),
        (lambda g: g.node("RandomNormalLike", "x"), "its result is random"),
        (lambda g: g.pair("x"), "QuantizeLinear, and .* only outside an If"),
    ],
)
def test_nodes_in_branches_are_refused(rng, tmp_path, build, cause):
    g = Graph(rng, (3, 2, 4))
    with pytest.raises(ValueError, match=cause):
        lowpcl.load_onnx(with_branches(g, tmp_path, build, lambda g: g.node("Neg", "x")))
    g = Graph(rng, (3, 2, 4))
    model = lowpcl.load_onnx(with_branches(g, tmp_path, lambda g: g.node("Neg", "x"), build))
    with pytest.raises(ValueError, match=cause):
        reference.run(model, -abs(g.sample()))
