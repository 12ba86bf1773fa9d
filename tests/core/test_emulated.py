"""The presets of boards against their own builds. `make boards` runs these; see emulated.py."""

from dataclasses import replace

import numpy as np
import pytest
from board_layers import FAMILIES, full_range, side_by_side
from emulated import A53, A72, A76, on_aarch64, on_cortex_m, on_older_micro, require_boards
from models.test_onnx_operators import CASES
from models.test_public import load, some_input
from onnx_graphs import Graph
from operators.test_weighted import layer
from oracles import edited, with_outputs
from support import data_path

import lowpcl
from lowpcl import PRESETS, reference
from lowpcl.tools.networks.soundness import MISCOMPUTES, objections
from lowpcl.tools.networks.tflite.write import to_bytes

pytestmark = pytest.mark.usefixtures("boards")

AARCH64 = {
    "litert-optimized-arm64": (A76, "litert-optimized"),
    "xnnpack-arm64": (A76, "xnnpack"),
    "xnnpack-cortex-a53": (A53, "xnnpack"),
}
OLDER_MICRO = ("tflite-micro-2026-02", "tflite-micro-2026-08")
FIRMWARE = {
    "cmsis-nn-2026-08": "m4",
    "cmsis-nn-single-2026-08": "m4_single",
    "cmsis-nn-helium": "m55",
}
NOT_IN_FIRMWARE = ("relu", "relu6", "sum", "resize_bilinear", "resize_nearest")


@pytest.fixture
def boards():
    require_boards()


def preset(like):
    """The firmware for Helium is as old as the others."""
    if like == "cmsis-nn-helium":
        return replace(PRESETS[like], fallback="cmsis-nn-2026-08")
    return PRESETS[like]


def is_defined(model, like):
    """Whether the runtime is said to run it, with results that lowpcl knows."""
    found = objections(model.layers, model.tensors, preset(like))
    return all(each.verdict == MISCOMPUTES and each.runs for each in found)


def in_firmware(like, model, calls, data=None):
    records = on_cortex_m(FIRMWARE[like], data or to_bytes(model), calls)
    results = {index: model.tensors[index] for index in model.outputs}
    return [
        [np.frombuffer(record[i], y.dtype).reshape(y.shape) for i, y in results.items()]
        for record in records
    ]


def live_layers(like, layers, core=None):
    """For each model of one layer, its result at each call."""
    if like in FIRMWARE:  # which takes long to start, so it gets many layers at a time
        once = [(model, x) for model, (x, *more) in layers if not more]
        results = {}
        for start in range(0, len(once), 20):
            models, inputs = zip(*once[start : start + 20], strict=True)
            (outputs,) = in_firmware(like, side_by_side(models), [inputs])
            results |= {model: [[y]] for model, y in zip(models, outputs, strict=True)}
        return [results.get(m) or in_firmware(like, m, [[x] for x in xs]) for m, xs in layers]
    jobs = [(to_bytes(model), [[x] for x in inputs]) for model, inputs in layers]
    if like in AARCH64:
        usual, runtime = AARCH64[like]
        return on_aarch64(core or usual, runtime, jobs)
    return on_older_micro(like.removeprefix("tflite-micro-"), jobs)


def results_of(like, model, inputs):
    runner = reference.Runner(model, like=like)
    return np.array([[runner(x)] for x in inputs])


@pytest.mark.parametrize(
    ("like", "core"),
    [
        *(pytest.param(like, None, id=like) for like in (*AARCH64, *OLDER_MICRO, *FIRMWARE)),
        pytest.param("xnnpack-arm64", A72, id="A72", marks=pytest.mark.sweep),
    ],
)
def test_layer_by_layer(rng, like, core):
    layers = [
        (model, inputs)
        for dtype in ("int8", "uint8", "int16")
        for family in FAMILIES
        if not (core == A72 and family is full_range)  # there, weights of -128 overflow
        for model, inputs in family(rng, dtype)
        if is_defined(model, like)
        and not (like in FIRMWARE and model.layers[0].operator in NOT_IN_FIRMWARE)
    ]
    told_apart = False
    for (model, inputs), live in zip(layers, live_layers(like, layers, core), strict=True):
        assert not isinstance(live, str), f"{live}\n{model}"
        ours = results_of(preset(like), model, inputs)
        assert np.array_equal(ours, live), model
        if not told_apart and like != "cmsis-nn-helium":  # which only refuses more
            told_apart = np.any(results_of(PRESETS[like].fallback, model, inputs) != ours)
    assert len(layers) > 200
    assert told_apart or like == "cmsis-nn-helium"


def test_an_old_16x8_convolution_with_no_bias(rng):
    def drop_bias(file, graph):
        graph.operators[0].inputs = graph.operators[0].inputs[:2]

    model, x = layer(rng, "conv2d", "int16", bias=None)
    [[[live]]] = on_older_micro("2026-02", [(edited(to_bytes(model), drop_bias), [[x]])])
    assert np.array_equal(reference.run(model, x, like="tflite-micro-2026-02"), live)
    assert np.any(reference.run(model, x, like="tflite-micro") != live)


SMALL = ("kws_ref_model", "micro_speech_quantized", "pretrainedResnet_quant", "mnist_lstm")
SMALL += ("dtln_lstm", "keyword_svdf", "rnnoise", "wake_word", "vww_96_int8")
LARGE = ("deeplab_uint8", "detection", "mcunet_nchw", "mobilenet_v1_shapes", "mobilenet_v2")
LARGE += ("mobilenet_v2_small", "movenet", "presence_new_opcodes", "traffic_custom_op")
IN_FIRMWARE = (*SMALL[:6], "vww_96_int8")


@pytest.mark.parametrize(
    "names", [SMALL, pytest.param(LARGE, marks=pytest.mark.sweep)], ids=["small", "large"]
)
@pytest.mark.parametrize("like", AARCH64)
def test_every_tensor_of_public_models_on_aarch64(rng, like, names):
    models, jobs = [], []
    for name in names:
        if is_defined(model := load(name), like):
            data = with_outputs(data_path(f"models/{name}.tflite").read_bytes(), model.outputs)
            calls = range(3 if model.state else 1)
            models.append((name, model))
            jobs.append(
                (data, [[some_input(rng, model.tensors[i]) for i in model.inputs] for _ in calls])
            )
    assert len(models) >= len(names) - 1
    for (name, model), (_, calls), live in zip(
        models, jobs, on_aarch64(*AARCH64[like], jobs), strict=True
    ):
        assert_every_tensor(name, model, like, calls, live)


@pytest.mark.parametrize("like", OLDER_MICRO)
def test_every_tensor_of_public_models_on_older_micro(rng, like):
    for name in IN_FIRMWARE:
        model = load(name)
        x = model.tensors[model.inputs[0]]
        calls = [[some_input(rng, x)] for _ in range(3 if model.state else 1)]
        data = data_path(f"models/{name}.tflite").read_bytes()
        jobs = [(with_outputs(data, [index]), calls) for index in model.outputs]
        by_tensor = on_older_micro(like.removeprefix("tflite-micro-"), jobs)
        live = [[results[call][0] for results in by_tensor] for call in range(len(calls))]
        assert_every_tensor(name, model, like, calls, live)


@pytest.mark.parametrize("like", FIRMWARE)
def test_every_tensor_of_public_models_in_firmware(rng, like):
    for name in IN_FIRMWARE:
        if not is_defined(model := load(name), like):
            assert (name, like) == ("keyword_svdf", "cmsis-nn-helium")
            continue
        calls = [
            [some_input(rng, model.tensors[model.inputs[0]])]
            for _ in range(3 if model.state else 1)
        ]
        data = data_path(f"models/{name}.tflite").read_bytes()
        assert_every_tensor(name, model, like, calls, in_firmware(like, model, calls, data))


def assert_every_tensor(name, model, like, calls, live):
    assert not isinstance(live, str), f"{name}: {live}"
    runner = reference.Runner(model, like=preset(like))
    for inputs, expected in zip(calls, live, strict=True):
        ours = runner(inputs if len(inputs) > 1 else inputs[0])
        for index, y, wanted in zip(model.outputs, ours, expected, strict=True):
            tolerance = 1e-5 if y.dtype == np.float32 else 0
            np.testing.assert_allclose(y, wanted, tolerance, tolerance, err_msg=f"{name} {index}")


def onnx_files(rng, folder):
    """Each operator after a convolution, with weights of all 8 bits."""
    for number, case in enumerate(CASES):
        for dtype in (np.uint8, np.int8):
            g = Graph(rng, dtype=dtype)
            y = CASES[case](g, g.conv("x"))
            options = {"form": rng.choice(["QDQ", "QOperator"]), "per_channel": number % 2 == 0}
            yield case, g.quantize(folder, y, reduce_range=False, **options), g.sample(8)


def onnx_ties(rng, folder):
    """Round scales put many results on ties."""
    pool = {"kernel_shape": [2, 2]}
    resize = ("", np.float32([1, 1, 2, 2.5]))
    builders = {
        "add": lambda g, x: g.node(
            "Add", x, g.pair(g.node("Transpose", x, perm=[0, 1, 3, 2]), 0.02)
        ),
        "mul": lambda g, x: g.node(
            "Mul", x, g.pair(g.node("Transpose", x, perm=[0, 1, 3, 2]), 0.05)
        ),
        "average": lambda g, x: g.node("AveragePool", x, **pool),
        "linear": lambda g, x: g.node("Resize", x, *resize, mode="linear"),
    }
    for dtype in (np.uint8, np.int8):
        for case, build in builders.items():
            for scale in (0.03, 0.06, 0.05):
                g = Graph(rng, (1, 4, 40, 40), dtype)
                yield case, g.save(folder, g.pair(build(g, g.pair("x")), scale, 131)), g.sample()


@pytest.mark.parametrize(
    "core", [A76, pytest.param(A53, marks=pytest.mark.sweep)], ids=["A76", "A53"]
)
def test_onnxruntime(rng, tmp_path, core):
    cases = [
        (case, lowpcl.load_onnx(path), path.read_bytes(), x)
        for files in (onnx_files, onnx_ties)
        for case, path, x in files(rng, tmp_path)
    ]
    answers = on_aarch64(core, "onnxruntime", [(data, [[x]]) for _, _, data, x in cases])
    for (case, model, _, x), ((live,),) in zip(cases, answers, strict=True):
        np.testing.assert_array_equal(reference.run(model, x, like="onnxruntime-arm64"), live, case)


def test_whole_networks_on_onnxruntime(rng):
    paths = [data_path(f"onnx/net_{form}.onnx") for form in ("qdq", "qoperator")]
    models = [lowpcl.load_onnx(path) for path in paths]
    x = rng.normal(size=models[0].tensors[models[0].inputs[0]].shape).astype(np.float32)
    lives = on_aarch64(A76, "onnxruntime", [(path.read_bytes(), [[x]]) for path in paths])
    for model, [live] in zip(models, lives, strict=True):
        np.testing.assert_equal(list(reference.run(model, x, like="onnxruntime-arm64")), live)
