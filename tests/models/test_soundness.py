"""What runtimes make of a file beside its arithmetic, and what `lowpcl info` says of that."""

import copy

import numpy as np
import pytest
from networks import BYTES, weights
from oracles import TFLITE_LIKES, edited, from_bytes, live_calls
from support import assert_same, data_path, random_values
from tflite_files import add_operator, assert_close, open_sizes, saved

import lowpcl
from lowpcl import Model, QArray, QParams, reference
from lowpcl.tools.cli import main

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
LITERT = TFLITE_LIKES[1:]
IMAGE = Model.start((1, 4, 6, 2), BYTES)


@pytest.fixture
def info(tmp_path, capsys):
    """What the command prints for the bytes of a file."""

    def run(data, *options):
        (path := tmp_path / "model.tflite").write_bytes(data)
        assert main(["info", str(path), *options]) == 0
        return capsys.readouterr().out

    return run


def sound_runtimes(printed):
    names = printed.split("soundly: ")[1].split(".\n")[0].split(", ")
    return tuple(name for name in TFLITE_LIKES if name in names)


def some_input(rng, model):
    first = model.tensors[model.inputs[0]]
    if first.dtype == "float32":
        return rng.normal(size=first.shape).astype("float32")
    return random_values(rng, first.shape, first.dtype)


def live(data, like, x):
    return next(live_calls(data, like, [[x]], 1))[0]


def in_floats(rng, stored):
    """A dense layer whose weights pass through a DEQUANTIZE."""
    w = np.float32(rng.normal(size=(3, 4)))
    q = lowpcl.quantize(w, symmetric=True, axis=0)
    data = saved(Model.start((1, 4)).then("float_fully_connected", q))

    def change(model, graph):
        source, result = graph.tensors[1], schema.TensorT()
        if stored == "float16":
            source.type, source.quantization = schema.TensorType.FLOAT16, None
            model.buffers[source.buffer].data = w.astype("float16").ravel().view("uint8")
        result.shape, dense = w.shape, graph.operators[0]
        dense.inputs = [0, add_operator(model, graph, "DEQUANTIZE", [1], result), dense.inputs[2]]

    return edited(data, change)


def computed_widths(rng):
    def change(model, graph):
        pad, widths = graph.operators[0], schema.TensorT()
        widths.shape, widths.type, stored = (4, 2), schema.TensorType.INT32, pad.inputs[1]
        pad.inputs = [0, add_operator(model, graph, "MAXIMUM", [stored, stored], widths)]

    return edited(saved(IMAGE.then("pad", widths=((0, 0), (1, 1), (0, 0), (0, 0)))), change)


def deep_slice(rng):
    model = Model.start((1, 2, 2, 2, 2), BYTES)
    return saved(model.then("strided_slice", begin=[0] * 5, end=[1] * 5, strides=[1] * 5))


def dynamic_range(rng):
    return saved(Model.start((1, 4)).then("float_fully_connected", weights(rng, 3, 4)))


REFUSED_BY_MICRO = {
    "at most 10 operands": lambda rng: saved(IMAGE.then("concatenation", *[0] * 10)),
    "at most 4 axes": deep_slice,
    "no such kernel for int8": lambda rng: saved(IMAGE.then("tile", multiples=(1, 1, 2, 1))),
    "scale and zero point of the operand": lambda rng: saved(
        IMAGE.then("pool2d", kind="average", size=2, to=QParams(1))
    ),
    "no dynamic-range kernels": dynamic_range,
    "comes from a float16 DEQUANTIZE": lambda rng: in_floats(rng, "float16"),
    "computed from shapes": computed_widths,
}


@pytest.mark.parametrize("reason", REFUSED_BY_MICRO)
def test_a_file_that_micro_refuses_runs_as_litert(rng, info, reason):
    data = REFUSED_BY_MICRO[reason](rng)
    x = some_input(rng, model := from_bytes(data))
    with pytest.raises(RuntimeError):
        live(data, "tflite-micro", x)
    printed = info(data)
    assert sound_runtimes(printed) == LITERT
    assert reason in printed.split("refuses layer 0 ")[1]
    assert model.preset().name == "litert-reference"
    assert_close(reference.run(model, x), live(data, "litert-reference", x))


def test_ten_operands_are_not_too_many(rng, info):
    data = saved(model := IMAGE.then("concatenation", *[0] * 9))
    assert sound_runtimes(info(data)) == TFLITE_LIKES
    x = some_input(rng, model)
    assert_same(reference.run(from_bytes(data), x), live(data, "tflite-micro", x))


def test_a_runtime_that_merely_refuses_a_file_still_lends_its_rules(ops):
    """5 / 4 rounds to 2 in two steps, and to 1 in LiteRT's float64."""
    start = Model.start((1, 1), QParams(1, 0, "uint8"))
    built = start.then("fully_connected", QArray(np.uint8([[1]])), to=QParams(4, 0, "uint8"))
    for model in (built, from_bytes(saved(built))):
        assert ops.run(model, np.uint8([[5]])).item() == 1
        assert ops.run(model, np.uint8([[5]]), like="tflite-micro").item() == 2


def test_uint8_at_the_ends_of_an_int8_model_is_sound(info):
    model = Model.start((1, 1), QParams(1, 128, "uint8")).then("quantize", to=QParams(1))
    model = model.then("relu").then("quantize", to=QParams(1, 128, "uint8"))
    assert sound_runtimes(info(saved(model))) == TFLITE_LIKES


def stale_shapes(rng):
    model = IMAGE.then("reshape", shape=(24, 2)).then("fully_connected", weights(rng, 5, 2))

    def change(model, graph):
        graph.tensors[3].shape, graph.tensors[3].shapeSignature = [1, 5], [-1, 5]

    return edited(saved(model), change)


MISCOMPUTED_BY_MICRO = {
    "trusts the shape": stale_shapes,
    "first of the weights' scales": lambda rng: in_floats(rng, "int8"),
    "pads with": lambda rng: data_path("models/dilated.tflite").read_bytes(),
}


@pytest.mark.parametrize("defect", MISCOMPUTED_BY_MICRO)
def test_a_file_that_micro_miscomputes_is_refused_under_its_preset(ops, rng, info, defect):
    data = MISCOMPUTED_BY_MICRO[defect](rng)
    x = some_input(rng, model := from_bytes(data))
    right, on_a_board = (live(data, like, x) for like in ("litert-reference", "tflite-micro"))
    assert right.shape != on_a_board.shape or not np.allclose(right, on_a_board, atol=1e-3)
    assert_close(ops.run(model, x), right)
    for like in ("tflite-micro", "cmsis-nn"):
        with pytest.raises(ValueError, match="such as 'litert-reference'"):
            ops.run(model, x, like=like)
    printed = info(data)
    assert sound_runtimes(printed) == LITERT
    assert defect in printed.split("  miscomputes layer", 1)[1]


def test_saving_mends_stale_shapes(rng):
    model = from_bytes(saved(from_bytes(stale_shapes(rng))))
    x = some_input(rng, model)
    assert_same(reference.run(model, x, like="tflite-micro"), live(saved(model), "tflite-micro", x))


def test_a_kernel_that_works_its_shape_out_again_is_sound(rng, info):
    model = IMAGE.then("gather", np.int32([0, 0, 0])).then("mean", axis=0, keepdims=True)
    data = edited(saved(model), open_sizes(0))
    assert sound_runtimes(info(data)) == TFLITE_LIKES
    x = some_input(rng, model := from_bytes(data))
    assert_same(reference.run(model, x), live(data, "tflite-micro", x))


def wide_layer(rng, operator, bias, declared):
    """A 16x8 layer whose quantized_bias_type is `declared`."""
    w = weights(rng, 4, 2) if operator == "fully_connected" else weights(rng, 4, 2, 2, 2)
    start = Model.start((1, 20, 20, 2), QParams(0.001, 0, "int16"))
    data = saved(start.then(operator, w, bias, to=QParams(0.00077, 0, "int16")))

    def change(model, graph):
        layer = graph.operators[0]
        layer.builtinOptions.quantizedBiasType = getattr(schema.TensorType, declared)
        if bias is None:
            layer.inputs = [*layer.inputs[:2], -1]

    return edited(data, change)


@pytest.mark.parametrize("declared", ["FLOAT32", "INT32", "INT64"])  # the first means not set
@pytest.mark.parametrize(
    ("operator", "likes"), [("fully_connected", TFLITE_LIKES), ("conv2d", ["tflite-micro"])]
)
def test_with_no_bias_the_declared_type_chooses_the_kernel(rng, operator, likes, declared):
    data = wide_layer(rng, operator, None, declared)
    x = some_input(rng, model := from_bytes(data))
    for like in likes:
        assert_same(reference.run(model, x, like=like), live(data, like, x))


@pytest.mark.parametrize("operator", ["fully_connected", "conv2d", "transpose_conv2d"])
def test_litert_misreads_an_int32_bias_that_is_not_declared(rng, info, operator):
    data = wide_layer(rng, operator, np.int32([9000, 1, -9000, 5]), "FLOAT32")
    x = some_input(rng, model := from_bytes(data))
    with pytest.raises(ValueError, match="reads this int32 bias as int64"):
        reference.run(model, x, like="litert-reference")
    assert "litert-reference" not in sound_runtimes(info(data))
    mended = from_bytes(saved(model))
    for like in LITERT:
        assert_same(reference.run(mended, x, like=like), live(saved(model), like, x))
    for like in sound_runtimes(info(data)):
        assert_same(reference.run(model, x, like=like), live(data, like, x))


def test_a_bias_of_another_type_than_the_declared_one(rng):
    with pytest.raises(ValueError, match="bias is int32, but its quantized_bias_type is int64"):
        from_bytes(wide_layer(rng, "conv2d", np.int32([1, 2, 3, 4]), "INT64"))


def with_signatures(*names):
    """The first subgraph has a RELU, and the second a TANH."""
    tanh = schema.ModelT.InitFromPackedBuf(saved(IMAGE.then("tanh")))

    def change(model, graph):
        model.operatorCodes += tanh.operatorCodes
        model.subgraphs.append(copy.deepcopy(tanh.subgraphs[0]))
        model.subgraphs[1].operators[0].opcodeIndex, model.signatureDefs = 1, []
        for number, name in enumerate(names):
            entry, x, y = schema.SignatureDefT(), schema.TensorMapT(), schema.TensorMapT()
            x.name, y.name, y.tensorIndex = "x", "y", 1
            entry.signatureKey, entry.subgraphIndex = name, number
            entry.inputs, entry.outputs = [x], [y]
            model.signatureDefs.append(entry)

    return edited(saved(IMAGE.then("relu")), change)


@pytest.mark.parametrize(
    ("names", "asked", "taken"),
    [
        (("encode", "serving_default"), None, "serving_default"),
        (("encode", "serving_default"), "encode", "encode"),
        (("encode", "decode"), None, "encode"),
        (("encode", "decode"), "decode", "decode"),
    ],
)
def test_signatures(rng, names, asked, taken):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    data, x = with_signatures(*names), some_input(rng, IMAGE)
    expected = litert.Interpreter(model_content=data).get_signature_runner(taken)(x=x)["y"]
    assert_same(reference.run(from_bytes(data, signature=asked), x, like="xnnpack"), expected)


def test_a_signature_that_the_file_lacks():
    with pytest.raises(ValueError, match=r"signature is 'decod'.*'decode'"):
        from_bytes(with_signatures("encode", "decode"), signature="decod")
    with pytest.raises(ValueError, match="the file has none"):
        from_bytes(saved(IMAGE.then("relu")), signature="encode")


def test_info_lists_signatures(info):
    data = with_signatures("encode", "serving_default")
    assert "default first: serving_default, encode." in (printed := info(data))
    assert "(TANH): it runs only a file's first subgraph" in printed
    assert sound_runtimes(info(data, "--signature", "encode")) == TFLITE_LIKES


def test_scores_that_are_joined_to_boxes(info):
    """Scores up to 1 at a scale of 1.134 can only be -128 or -127."""

    def detector(scale):
        joined = QParams(scale, -128)
        scores = Model.start((1, 4), joined).then("logistic").then("quantize", to=joined)
        return saved(scores.then("concatenation", 0))

    assert "layer 1: the whole range of tensor 1 is only 0.88 steps" in info(detector(1.134))
    assert "Hazard" not in info(detector(0.0045))


def test_channels_that_one_scale_erases(info):
    def dense(axis):
        w = lowpcl.quantize(np.float32([[100, -50], [0.5, 0.3]]), symmetric=True, axis=axis)
        return saved(Model.start((1, 2), BYTES).then("fully_connected", w))

    assert "Quantize them per channel" in info(dense(None))
    assert "Hazard" not in info(dense(0))


def test_a_tensor_that_was_0_in_calibration(info):
    model = IMAGE.then("relu", to=QParams(7.8e-9))
    assert "layer 0: the result's whole range is below 1e-5" in info(saved(model))
