"""Public models, in every tensor, beside each live runtime that runs them."""

from dataclasses import replace

import numpy as np
import pytest
from oracles import TFLITE_LIKES, from_bytes, live_calls, with_outputs
from support import assert_same, data_path, random_values
from tflite_files import assert_each_layer_is_live

import lowpcl
from lowpcl import reference
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.plans import make_plan

MICRO, LITERT = TFLITE_LIKES[:1], TFLITE_LIKES[1:]
QUICK = {
    "dilated": LITERT,  # TFLite Micro trusts its stored shapes
    "dtln_lstm": TFLITE_LIKES,
    "encoder_block": LITERT,  # it has a GELU
    "keyword_svdf": MICRO,  # LiteRT corrupts its heap on an int8 state
    "kws_ref_model": TFLITE_LIKES,
    "lenet_float_tail": TFLITE_LIKES,
    "micro_speech_quantized": TFLITE_LIKES,
    "mnist_lstm": TFLITE_LIKES,
    "pretrainedResnet_quant": TFLITE_LIKES,
    "rnnoise": TFLITE_LIKES,
    "wake_word": TFLITE_LIKES,
}
SLOW = {
    "deeplab_uint8": LITERT,  # TFLite Micro has no uint8 layers
    "detection": TFLITE_LIKES,
    "mcunet_nchw": TFLITE_LIKES,
    "mobilenet_v1_shapes": TFLITE_LIKES,
    "mobilenet_v2": TFLITE_LIKES,
    "mobilenet_v2_small": TFLITE_LIKES,
    "movenet": LITERT,  # nor a CAST from uint8
    "presence_new_opcodes": TFLITE_LIKES,
    "traffic_custom_op": LITERT,
    "vww_96_int8": TFLITE_LIKES,
}
WITH_FLOAT_TAILS = ("lenet_float_tail", "movenet", "traffic_custom_op")
NOT_ON_BYTES_ALONE = (*WITH_FLOAT_TAILS, "encoder_block", "dtln_lstm", "keyword_svdf", "mnist_lstm")


def load(name):
    """The model, with all its results as outputs."""
    model = lowpcl.load_tflite(data_path(f"models/{name}.tflite"))
    return replace(model, outputs=tuple(layer.output for layer in model.layers))


def some_input(rng, tensor):
    if tensor.dtype == "float32":
        return rng.normal(size=tensor.shape).astype("float32")
    return random_values(rng, tensor.shape, tensor.dtype)


@pytest.mark.parametrize("name", QUICK | SLOW)
def test_it_opens_and_8_bit_layers_stay_on_the_device(name):
    model = load(name)
    assert model.preset().name == (QUICK | SLOW)[name][0]
    given = (*model.inputs, *(state.tensor for state in model.state))
    steps = make_plan(model, given, model.outputs, model.preset(), 1).steps
    assert any(isinstance(s.step, Formula) for s in steps) == (name in NOT_ON_BYTES_ALONE)


@pytest.mark.parametrize(
    ("name", "like"),
    [
        pytest.param(name, like, marks=pytest.mark.sweep if name in SLOW else ())
        for name, likes in (QUICK | SLOW).items()
        for like in likes
    ],
)
def test_every_tensor_is_the_runtimes(rng, name, like):
    model = load(name)
    data = with_outputs(data_path(f"models/{name}.tflite").read_bytes(), model.outputs)
    count = 20 if model.state else 1
    calls = [[some_input(rng, model.tensors[i]) for i in model.inputs] for _ in range(count)]
    runners = [ops.Runner(model, like=like) for ops in (reference, lowpcl)]
    for inputs, live in zip(calls, live_calls(data, like, calls, len(model.outputs)), strict=True):
        ours, on_opencl = (runner(inputs if len(inputs) > 1 else inputs[0]) for runner in runners)
        for y, same, expected in zip(ours, on_opencl, live, strict=True):
            assert_same(same, y)
            if name in WITH_FLOAT_TAILS and y.dtype == "float32":
                np.testing.assert_allclose(y, expected, rtol=1e-6, atol=1e-6)
            else:
                assert_same(y, expected)


@pytest.mark.parametrize("like", LITERT)
def test_each_layer_of_a_dynamic_range_model_is_close_given_its_inputs(rng, like):
    model = load("yunet_dynamic")
    x = 255 * rng.random(model.tensors[model.inputs[0]].shape, "float32")
    assert_each_layer_is_live(data_path("models/yunet_dynamic.tflite").read_bytes(), x, like)


def test_trace_goes_up_to_a_custom_operator_whose_results_have_no_shape(rng):
    data = data_path("models/traffic_custom_op.tflite").read_bytes()
    model = from_bytes(data.replace(b"TFLite_Detection", b"Myself_Detection"), strict=False)
    (custom,) = model.unsupported
    x = [some_input(rng, model.tensors[i]) for i in model.inputs]
    boxes = rng.random((1, 100, 4), "float32")
    traced = reference.trace(model, x, like="xnnpack", given={custom.output: boxes})
    made = (index for layer in model.layers[:-1] for index in layer.outputs)
    assert {*traced} == {*model.inputs, *made}


def test_opcodes_that_stand_only_in_the_newer_field():
    """The counts are those of LiteRT's own schema."""
    model = lowpcl.load_tflite(data_path("models/presence_new_opcodes.tflite"))
    opcodes = [layer.opcode for layer in model.layers]
    assert [*map(opcodes.count, ("PAD", "STRIDED_SLICE", "CONCATENATION", "ADD"))] == [25, 8, 2, 0]
