"""Files as converters and editors leave them, read as the runtimes read them."""

import pickle

import numpy as np
import pytest
from networks import BYTES, weights
from oracles import TFLITE_LIKES, edited, from_bytes, live_tensors
from support import assert_same, random_values
from tflite_files import add_operator, open_sizes, saved

from lowpcl import Model, QArray, QParams, reference

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
LITERT = TFLITE_LIKES[1:]
IMAGE = Model.start((1, 4, 6, 2), BYTES)


def assert_read_alike(rng, data, likes=TFLITE_LIKES, **options):
    model = from_bytes(data, **options)
    first = model.tensors[model.inputs[0]]
    x = random_values(rng, first.shape, first.dtype)
    for like in likes:
        (expected,) = live_tensors(data, like, [x], model.outputs)
        assert_same(reference.run(model, x, like=like), expected)
    return model


@pytest.mark.parametrize("unused", ["builtinCode", "deprecatedBuiltinCode"])
def test_an_opcode_may_stand_in_either_field(rng, unused):
    data = saved(IMAGE.then("multiply", weights(rng, 2)))
    data = edited(data, lambda model, graph: setattr(model.operatorCodes[0], unused, 0))
    assert assert_read_alike(rng, data).layers[0].opcode == "MUL"


def test_an_opcode_above_127_is_written_and_read(rng):
    data = saved(IMAGE.then("broadcast_to", shape=(3, 4, 6, 2)))
    (code,) = schema.ModelT.InitFromPackedBuf(data).operatorCodes
    assert (code.deprecatedBuiltinCode, code.builtinCode) == (127, 130)
    assert assert_read_alike(rng, data).layers[0].opcode == "BROADCAST_TO"


def without_options(model, graph):
    graph.operators[0].builtinOptions, graph.operators[0].builtinOptionsType = None, 0


def test_a_softmax_with_no_options_has_beta_0(rng):
    data = edited(saved(IMAGE.then("softmax")), without_options)
    model = assert_read_alike(rng, data, LITERT[1:])  # the others abort
    assert model.layers[0].options["beta"] == 0
    assert model.preset().name == "litert-optimized"
    y = reference.run(model, random_values(rng, (1, 4, 6, 2), "int8"))
    assert np.all(y == 0)  # a half


@pytest.mark.parametrize(
    ("operator", "operands", "options"),
    [
        ("leaky_relu", (), {"alpha": 0.5}),
        ("concatenation", (0,), {"axis": 3}),
        ("add", (0,), {"activation": "relu", "pot_scale_int16": True}),
        ("mean", (), {"axis": 1, "keepdims": True}),
    ],
)
def test_absent_options_are_the_schemas_defaults(rng, operator, operands, options):
    def change(model, graph):
        without_options(model, graph)
        graph.tensors[graph.outputs[0]].shape = []

    data = edited(saved(IMAGE.then(operator, *operands, **options)), change)
    read = assert_read_alike(rng, data, LITERT[:2]).layers[0].options
    assert not any(read[name] for name in options if (operator, name) != ("mean", "axis"))


def test_pad_widths_in_int64(rng):
    def widen(model, graph):
        widths = graph.tensors[graph.operators[0].inputs[1]]
        stored = model.buffers[widths.buffer]
        widths.type = schema.TensorType.INT64
        stored.data = stored.data.view("int32").astype("int64").view("uint8")

    model = IMAGE.then("pad", widths=((0, 0), (1, 2), (3, 0), (0, 1)))
    assert_read_alike(rng, edited(saved(model), widen), LITERT)


@pytest.mark.parametrize("shape", [None, []])
def test_a_reshape_whose_result_has_no_stored_shape(rng, shape):
    data = saved(IMAGE.then("reshape", shape=(2, 24)).then("softmax"))
    data = edited(data, lambda model, graph: setattr(graph.tensors[1], "shape", shape))
    assert assert_read_alike(rng, data, LITERT).tensors[1].shape == (2, 24)


def test_a_reshape_that_folds_an_axis_into_an_open_batch(rng):
    model = IMAGE.then("reshape", shape=(24, 2)).then("fully_connected", weights(rng, 5, 2))
    read = assert_read_alike(rng, edited(saved(model), open_sizes(0)), LITERT)
    assert read.tensors[read.outputs[0]].shape == (24, 5)


@pytest.mark.parametrize("error", [-3e-6, 3e-6])
def test_a_softmax_scale_that_is_a_little_off(rng, error):
    def change(model, graph):
        graph.tensors[1].quantization.scale = [(1 + error) / 256]

    model = assert_read_alike(rng, edited(saved(IMAGE.then("softmax")), change), LITERT)
    assert model.tensors[1].scale == np.float32((1 + error) / 256)


@pytest.mark.parametrize(("units", "shape"), [(3, [1, 3]), (1, [])])
def test_a_bias_may_have_any_shape(rng, units, shape):
    model = IMAGE.then("fully_connected", weights(rng, units, 2), np.int32([900] * units))
    data = edited(saved(model), lambda model, graph: setattr(graph.tensors[2], "shape", shape))
    assert_read_alike(rng, data)


@pytest.fixture
def any_size(rng):
    model = IMAGE.then("conv2d", weights(rng, 3, 3, 3, 2), stride=2)
    return edited(saved(model.then("mean", axis=1)), open_sizes(0, 1, 2))


@pytest.mark.parametrize(
    "shapes", [(1, 9, 7, 2), [(1, 9, 7, 2)], {"input": (1, 9, 7, 2)}, {0: np.array([1, 9, 7, 2])}]
)
def test_input_shapes_sets_open_sizes(rng, any_size, shapes):
    model = assert_read_alike(rng, any_size, LITERT, input_shapes=shapes)
    assert model.tensors[model.outputs[0]].shape == (1, 3, 3)


def test_open_sizes_come_from_the_input(ops, rng, any_size):
    model = pickle.loads(pickle.dumps(from_bytes(any_size)))
    for shape in [(1, 9, 7, 2), (3, 4, 12, 2), (1, 9, 7, 2)]:
        x = random_values(rng, shape, "int8")
        (expected,) = live_tensors(any_size, "litert-reference", [x], model.outputs)
        assert_same(ops.run(model, x), expected)
        assert_same(ops.Runner(model)(x), expected)
    with pytest.raises(ValueError, match=r"pass shape \(any, any, any, 2\)"):
        ops.run(model, np.zeros((1, 9, 7, 3), "int8"))
    with pytest.raises(ValueError, match="make the window fit the image"):
        ops.run(model, np.zeros((1, 2, 2, 2), "int8"))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"image": (1, 9, 7, 2)}, r"the key 'image', but the inputs are 'input' \(tensor 0\)"),
        ((9, 7, 2), "give 0 4 sizes"),
        ([(1, 9, 7, 2)] * 2, "give one shape each"),
        ((1, -1, 7, 2), "is -1"),
        ((1, 10**6, 10**6, 2), "too large"),
        ((1, 9, 7, 5), r"layer 0, CONV_2D: w has shape \(3, 3, 3, 2\)"),
    ],
)
def test_input_shapes_that_do_not_fit(any_size, shapes, message):
    with pytest.raises(ValueError, match=message):
        from_bytes(any_size, input_shapes=shapes)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("operator", ["transpose_conv2d", "resize_bilinear"])
def test_xnnpack_leaves_a_layer_whose_size_is_computed(rng, operator, dtype):
    """Converters compute it whenever the batch size is open."""
    start = Model.start((1, 5, 7, 2), QParams(0.5, 100, dtype))
    w = QArray(rng.integers(0, 3, (9, 2, 2, 2), dtype), 0.25)
    if operator == "resize_bilinear":
        model, slot = start.then(operator, size=(11, 9)), 1
    else:
        model, slot = start.then(operator, w, to=QParams(1, 99, dtype)), 0

    def compute_size(model, graph):
        layer, size = graph.operators[0], schema.TensorT()
        stored = layer.inputs[slot]
        size.shape, size.type = graph.tensors[stored].shape, schema.TensorType.INT32
        layer.inputs = [*layer.inputs]
        layer.inputs[slot] = add_operator(model, graph, "MAXIMUM", [stored, stored], size)

    read = assert_read_alike(rng, edited(saved(model), compute_size), LITERT)
    x = random_values(rng, (1, 5, 7, 2), dtype)
    assert len(read.layers) == 1
    assert (reference.run(read, x, like="xnnpack") != reference.run(model, x, like="xnnpack")).any()


def constant_tensor(model, graph, values):
    tensor, buffer = schema.TensorT(), schema.BufferT()
    tensor.shape, tensor.type = values.shape, getattr(schema.TensorType, values.dtype.name.upper())
    buffer.data, tensor.buffer = values.ravel().view("uint8"), len(model.buffers)
    model.buffers.append(buffer)
    graph.tensors.append(tensor)
    return len(graph.tensors) - 1


def test_outputs_that_are_constants_inputs_or_repeats(ops, rng):
    """Detectors give their anchors so."""
    anchors, x = np.float32([[1, 2], [3, 4]]), random_values(rng, (1, 4, 6, 2), "int8")

    def change(model, graph):
        graph.outputs = [1, constant_tensor(model, graph, anchors), 0, 1]

    results = ops.run(from_bytes(edited(saved(IMAGE.then("relu")), change)), x)
    for y, expected in zip(results, [np.maximum(x, 3), anchors, x, np.maximum(x, 3)], strict=True):
        assert_same(y, expected)


@pytest.mark.parametrize("operator", ["mean", "sum"])
def test_a_float_tail_may_add_up(ops, rng, operator):
    model, x = IMAGE.then("dequantize").then(operator, axis=(1, 2)), np.ones((1, 4, 6, 2), "int8")
    (expected,) = live_tensors(saved(model), "tflite-micro", [x], model.outputs)
    np.testing.assert_allclose(ops.run(model, x), expected, 1e-6)
