"""Files that are not wholly static integer: dynamic quantization, blocks and float layers."""

import logging

import numpy as np
import pytest
from onnx_graphs import Graph, assert_live, downloaded, dumps_of_session, here, onnx, session
from support import assert_same

import lowpcl
from lowpcl import reference
from lowpcl.tools.cli import main

CLOSE = 1e-5


def assert_verifies(path, x):
    """Each layer, on the session's own inputs, is exact or close as the table says."""
    model = lowpcl.load_onnx(path)
    report = lowpcl.verify(
        model, list(x.values()) if len(x) > 1 else x["x"], dumps_of_session(path, x)
    )
    assert report.ok, report
    return model


def quantized_dynamically(g, folder, y, kind="QInt8", **options):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    logging.disable(logging.WARNING)
    try:
        quantize_dynamic(
            g.save(folder, y), folder / "q.onnx", weight_type=QuantType[kind], **options
        )
    finally:
        logging.disable(logging.NOTSET)
    return folder / "q.onnx"


def test_a_dynamic_result_depends_on_the_batch(ops, tmp_path):
    g = Graph(None, ("batch", 3))
    q, scale, zero_point = g.node("DynamicQuantizeLinear", "x", results=3)
    sums = g.node("MatMulInteger", q, np.int8([[10, -20], [30, 5], [-7, 40]]), zero_point)
    y = g.node("Mul", g.node("Cast", sums, to=1), g.node("Mul", scale, np.float32(0.02)))
    x = np.float32([[0.11, -0.52, 0.93], [40, -3, 1]])
    model = assert_live(g.save(tmp_path, y), x, [ops])
    np.testing.assert_allclose(ops.run(model, x[:1]), [[-0.4194, 0.6511]], atol=1e-4)
    np.testing.assert_allclose(ops.run(model, x)[0], [-0.4115, 0.6914], atol=1e-4)


@pytest.mark.parametrize(("kind", "per_channel"), [("QInt8", True), ("QUInt8", False)])
def test_dynamic_convolutions_and_products(ops, rng, tmp_path, kind, per_channel):
    g = Graph(rng)
    x = g.node("Relu", g.conv("x", 6, 4, 3, 3, pads=[1, 0, 1, 2], strides=[2, 1]))
    y = g.node("MatMul", g.conv(x, 6, 1, 3, 3, group=6, pads=[1] * 4), g.weights(8, 5))
    path = quantized_dynamically(g, tmp_path, y, kind, per_channel=per_channel)
    model = assert_live(path, g.sample(), [ops], ["onnxruntime"])
    products = [line for line in repr(model).splitlines() if "Integer " in line and "int32" in line]
    assert sum("in numpy" not in line for line in products) == 3
    assert_verifies(path, {"x": g.sample()})


def test_integer_products_of_other_forms(rng, tmp_path):
    """A zero point for each column of the weights, and weights that are computed."""
    g, x = Graph(rng, (6, 6)), rng.integers(0, 256, (6, 6), np.uint8)
    by_column = g.node("MatMulInteger", "x", x[:, :3], np.uint8(9), np.uint8([1, 200, 30]))
    computed = g.node("MatMulInteger", "x", "x", np.uint8(9), np.uint8(100))
    assert_live(g.save(tmp_path, by_column, computed, dtype=np.uint8), x)


def n_bits(g, terms, bits, has_zero_points, **attributes):
    blocks, rng = -(-terms // 32), g.rng
    operands = [rng.integers(0, 256, (5, blocks, 4 * bits), np.uint8), g.weights(5 * blocks)]
    if has_zero_points:
        operands.append(rng.integers(0, 256, (5, -(-blocks * bits // 8)), np.uint8))
    sizes = {"K": terms, "N": 5, "bits": bits, "block_size": 32}
    return g.node("MatMulNBits", "x", *operands, domain="com.microsoft", **sizes, **attributes)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(("bits", "has_zero_points"), [(4, False), (4, True), (8, True)])
def test_matmul_n_bits(ops, rng, tmp_path, level, bits, has_zero_points):
    g = Graph(rng, ("batch", 3, 80))
    path = g.save(tmp_path, n_bits(g, 80, bits, has_zero_points, accuracy_level=level))
    model = assert_live(path, x := g.sample(), [ops], ["onnxruntime"], CLOSE)
    assert_same(ops.run(model, x[1:2]), reference.run(model, x)[1:2])


def test_one_huge_activation_erases_its_block_at_level_4(rng, tmp_path):
    x = rng.uniform(0.5, 1, (1, 32)).astype(np.float32)
    x[0, 0], packed = 400, np.uint8([[[0x98, *[0x99] * 15]]])  # the weights 0, 1, 1, ...
    for level, expected in ((0, x[0, 1:].sum()), (4, 0)):
        g, sizes = Graph(rng, x.shape), {"K": 32, "N": 1, "bits": 4, "block_size": 32}
        sizes |= {"domain": "com.microsoft", "accuracy_level": level}
        path = g.save(tmp_path, g.node("MatMulNBits", "x", packed, np.float32([1]), **sizes))
        model = assert_live(path, x, tolerance=CLOSE)
        assert reference.run(model, x).item() == pytest.approx(expected)


@pytest.mark.parametrize(("kind", "block"), [("INT4", 32), ("UINT4", 16), ("INT8", 0)])
@pytest.mark.parametrize("is_quantized", [False, True])
def test_dequantized_weights_alone(rng, tmp_path, kind, block, is_quantized):
    """An optimizing session makes a MatMulNBits of them, unless its result is quantized."""
    g = Graph(rng, (4, 80), opset=21)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    shape, along = ((-(-80 // block), 5), {"axis": 0, "block_size": block}) if block else ((5,), {})
    stored, zero_points = (rng.integers(0, 8, size).astype(dtype) for size in ((80, 5), shape))
    w = g.node("DequantizeLinear", stored, abs(g.weights(*shape)) / 50, zero_points, **along)
    y = g.node("MatMul", "x", w)
    assert_live(g.save(tmp_path, g.pair(y) if is_quantized else y), g.sample(), tolerance=CLOSE)


def normalized(g):
    return g.node("BatchNormalization", "x", *abs(g.weights(4, 4)), epsilon=0.01, momentum=0.9)


FLOAT_LAYERS = {
    "convolution": (17, lambda g: g.conv("x", 6, 2, 3, 2, group=2, pads=[1, 0, 0, 1])),
    "normalization": (11, normalized),
    "old softmax": (11, lambda g: g.node("Softmax", "x")),
    "softmax": (17, lambda g: g.node("Softmax", "x")),
    "erf": (17, lambda g: g.node("Erf", g.node("Mul", "x", np.float32(2)))),
    "means": (17, lambda g: g.node("ReduceMean", "x", axes=[-1])),
    "layer norm": (17, lambda g: g.node("LayerNormalization", "x", g.weights(8), g.weights(8))),
    "max pool": (17, lambda g: g.node("MaxPool", "x", kernel_shape=[3, 2], pads=[1] * 4)),
    "average": (17, lambda g: g.node("AveragePool", "x", kernel_shape=[2, 3], pads=[1] * 4)),
    "resize": (17, lambda g: g.node("Resize", "x", "", np.float32([1, 1, 2, 2]), mode="linear")),
    "top": (17, lambda g: g.node("TopK", "x", np.int64([3]), results=2)[1]),
    "mask": (17, lambda g: g.node("Where", g.node("Less", "x", np.float32(0)), np.float32(9), "x")),
}


@pytest.mark.parametrize("case", FLOAT_LAYERS)
def test_float_layers(rng, tmp_path, case):
    opset, build = FLOAT_LAYERS[case]
    g = Graph(rng, opset=opset)
    assert_live(g.save(tmp_path, build(g)), g.sample(), likes=["onnxruntime"], tolerance=CLOSE)


@pytest.mark.parametrize("kind", ["QInt16", "QUInt16"])
def test_sixteen_bit_activations(rng, tmp_path, kind):
    from onnxruntime.quantization import QuantType

    g = Graph(rng, opset=21)
    y = g.conv(g.node("MaxPool", g.node("Relu", g.conv("x")), kernel_shape=[2, 2]))
    path, x = g.quantize(tmp_path, y, activation_type=QuantType[kind]), g.sample()
    model = assert_verifies(path, {"x": x})
    assert "2 close" in repr(model)
    assert_same(lowpcl.run(model, x), reference.run(model, x))


def test_the_commands_need_no_shapes(rng, tmp_path):
    g = Graph(rng, ("batch", "tokens"))
    y = g.node("MatMul", g.node("Gather", g.weights(50, 8), "x"), g.weights(8, 3))
    path, tokens = g.save(tmp_path, y, dtype=np.int64), rng.integers(0, 50, (2, 7))
    np.save(tmp_path / "x.npy", tokens)
    main(["run", str(path), "--input", str(tmp_path / "x.npy"), "--out", str(tmp_path / "y.npy")])
    (expected,) = session(path).run(None, {"x": tokens})
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, 0, CLOSE)


@pytest.mark.sweep
def test_minilm(rng):
    path = downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ids = rng.integers(1000, 20000, (2, 9))
    x = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    model = assert_verifies(path, x)
    assert_same(lowpcl.run(model, x, like=here()), reference.run(model, x, like=here()))


def test_parameters_that_are_computed(rng, tmp_path):
    g = Graph(rng)
    real = g.node("DequantizeLinear", *g.node("DynamicQuantizeLinear", "x", results=3))
    bias = g.node("DequantizeLinear", np.int32([5, -900, 70, 0]), np.float32(3e-4))
    y = g.node("Conv", real, g.stored(4, 4, 1, 1), bias)
    y = g.node("Clip", y, g.node("ReduceMin", "x", keepdims=0))
    assert_live(g.save(tmp_path, y), g.sample(), tolerance=CLOSE)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ((4, 2, 3, 3), {"group": 2}),
        ((4, 3, 2, 3), {"group": 2, "dilations": [2, 1]}),
        ((4, 1, 3, 3), {"group": 2, "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((4, 1, 4, 4), {"group": 4, "strides": [2, 2], "pads": [1] * 4}),
        ((4, 2, 3), {"group": 4, "strides": [2], "output_padding": [1]}),
    ],
)
def test_a_transposed_convolution_in_groups(rng, tmp_path, weights, attributes, has_bias):
    g = Graph(rng, ("batch", 4, 3, 4)[: len(weights)])
    bias = g.weights(weights[1] * attributes["group"]) if has_bias else ""
    y = g.node("ConvTranspose", "x", g.weights(*weights), bias, **attributes)
    assert_live(g.save(tmp_path, y), g.sample(2), likes=["onnxruntime"], tolerance=CLOSE)


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(g, op, lengths="", directions=1, **attributes):
    """Of 4 units, on an x of shape (steps, batch, 8)."""
    rows = 4 * GATES[op]
    weights = [g.weights(directions, *shape) for shape in ((rows, 8), (rows, 4), (2 * rows,))]
    return g.node(op, "x", *weights, lengths, hidden_size=4, **attributes)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        *((op, {"lengths": np.int32([5, 5])}) for op in GATES),
        ("RNN", {"activations": ["Tanh"]}),
        ("LSTM", {"activations": ["Sigmoid", "Tanh", "Tanh"], "input_forget": 0}),
        (
            "GRU",
            {"activations": ["Sigmoid", "Tanh"] * 2, "directions": 2, "direction": "bidirectional"},
        ),
    ],
)
def test_a_recurrent_layer_may_state_its_defaults(rng, tmp_path, op, options):
    g = Graph(rng, (5, 2, 8))
    path = g.save(tmp_path, recurrent(g, op, **options))
    assert_live(path, g.sample(), likes=["onnxruntime"], tolerance=CLOSE)


@pytest.mark.parametrize(
    ("op", "options", "cause"),
    [
        *((op, {"lengths": np.int32([5, 2])}, "sequence_lens are not all 5") for op in GATES),
        *((op, {"clip": 0.1}, "has a clip") for op in GATES),
        ("RNN", {"activations": ["Relu"]}, "its activations"),
        ("GRU", {"activations": ["Sigmoid", "Relu"]}, "its activations"),
        ("LSTM", {"activations": ["HardSigmoid", "Tanh", "Tanh"]}, "its activations"),
        ("LSTM", {"input_forget": 1}, "has input_forget"),
    ],
)
def test_no_option_of_a_recurrent_layer_is_ignored(tmp_path, op, options, cause):
    results = []
    for given in ({}, options):
        g = Graph(np.random.default_rng(0), (5, 2, 8))
        path = g.save(tmp_path, recurrent(g, op, **given))
        results += session(path).run(None, {"x": g.sample()})
    assert not np.allclose(*results, atol=1e-3)
    with pytest.raises(ValueError, match=cause):
        lowpcl.load_onnx(path)


def test_a_cubic_resize_takes_only_floats(rng, tmp_path):
    g = Graph(rng, (1, 4, 3, 4))
    y = g.node("Resize", g.conv("x"), "", np.float32([1, 1, 2, 2]), mode="cubic")
    with pytest.raises(ValueError, match="cubic, which lowpcl takes only on floats"):
        lowpcl.load_onnx(g.quantize(tmp_path, y, form="QOperator"))
    assert "close" in repr(assert_verifies(g.quantize(tmp_path, y), {"x": g.sample()}))


def test_g_idx_is_refused_by_name(rng, tmp_path):
    g = Graph(rng, (1, 64))
    y = n_bits(g, 64, 4, has_zero_points=True)
    g.nodes[-1].input.append(g.constant(np.int32([0, 1] * 32)))
    path = g.save(tmp_path, y)
    assert session(path).run(None, {"x": g.sample()})[0].shape == (1, 5)
    with pytest.raises(ValueError, match="it has a g_idx"):
        lowpcl.load_onnx(path)


@pytest.mark.parametrize("is_stored", [False, True], ids=["float weights", "int8 weights"])
@pytest.mark.parametrize(
    ("op", "image", "weights", "attributes"),
    [
        ("ConvTranspose", (1, 4, 5, 5), (4, 1, 3, 3), {"group": 4}),
        ("ConvTranspose", (1, 4, 5, 5), (4, 4, 2, 2), {"dilations": [2, 2]}),
        ("Conv", (1, 2, 4, 4, 4), (4, 2, 2, 2, 2), {}),
        ("Gemm", (6, 50), (6, 4), {"transA": 1}),
    ],
)
def test_constants_are_rounded_in_numpy_too(
    rng, tmp_path, op, image, weights, attributes, is_stored
):
    """An optimizing session quantizes a group's float weights and bias."""
    g = Graph(rng, image)
    w = g.stored(*weights) if is_stored else g.weights(*weights)
    y = g.node(op, g.pair("x", 0.3), w, g.weights(4), **attributes)
    path = g.save(tmp_path, g.pair(y, 0.0173))
    assert "in numpy" in repr(assert_live(path, g.sample()))
