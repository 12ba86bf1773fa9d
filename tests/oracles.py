"""The live runtimes, as functions from a model to its tensors."""

import platform
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest

import lowpcl
from lowpcl.tools.networks.tflite.write import to_bytes

TFLITE_LIKES = ("tflite-micro", "litert-reference", "litert-optimized", "xnnpack")


def require_x86():
    if platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("the presets describe the runtimes' x86-64 builds")


def this_processor():
    """The preset for live ONNX Runtime, whose sums depend on where the tests run."""
    total = live_onnx("MatMulInteger", np.uint8([[255, 255]]), np.int8([[127], [127]]))
    return "onnxruntime" if total.item() == 2 * 255 * 127 else "onnxruntime-no-vnni"


def _micro(data, inputs, tensors):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    keep = runtime.InterpreterConfig.kPreserveAllTensors
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 23, intrepreter_config=keep)
    for position, x in enumerate(inputs):
        interpreter.set_input(x, position)
    interpreter.invoke()
    return [interpreter.GetTensor(index, 0)["tensor_data"].copy() for index in tensors]


def _interpreter(data, like):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = {
        "litert-reference": litert.OpResolverType.BUILTIN_REF,
        "litert-optimized": litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "xnnpack": litert.OpResolverType.BUILTIN,
    }[like]
    return litert.Interpreter(
        model_content=data, experimental_op_resolver_type=resolver, num_threads=1
    )


def _litert(data, inputs, tensors, like):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

    # XNNPACK hides its inner tensors, so those that are asked for become outputs.
    model, builder = schema.ModelT.InitFromPackedBuf(data), flatbuffers.Builder()
    same_outputs = list(model.subgraphs[0].outputs) == list(tensors)
    model.subgraphs[0].outputs, model.signatureDefs = list(tensors), None
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = _interpreter(data if same_outputs else bytes(builder.Output()), like)
    for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(detail["index"], x.shape)
    interpreter.allocate_tensors()
    for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(index) for index in tensors]


def live_tensors(data, like, inputs, tensors):
    """The values of some tensors when the runtime `like` runs the bytes of a .tflite file."""
    require_x86()
    if like == "tflite-micro":
        return _micro(data, inputs, tensors)
    return _litert(data, inputs, tensors, like)


def edited(data, change):
    """A file after change(model, graph), on LiteRT's own view of it."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    model, builder = schema.ModelT.InitFromPackedBuf(data), flatbuffers.Builder()
    change(model, model.subgraphs[0])
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def with_outputs(data, tensors):
    def change(model, graph):
        graph.outputs, model.signatureDefs = list(tensors), None
        model.metadata = None  # a stored plan of memory would let the new outputs overlap

    return edited(data, change)


def live_calls(data, like, calls, count):
    """The first `count` outputs after each call of one interpreter. A call is a list of inputs."""
    require_x86()
    if like == "tflite-micro":
        runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
        micro = runtime.Interpreter.from_bytes(data, arena_size=1 << 25)
        for inputs in calls:
            for position, x in enumerate(inputs):
                micro.set_input(x, position)
            micro.invoke()
            yield [micro.get_output(position).copy() for position in range(count)]
        return
    interpreter = _interpreter(data, like)
    interpreter.allocate_tensors()
    for inputs in calls:
        for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], x)
        interpreter.invoke()
        yield [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()[:count]]


def live_stream(data, like, inputs, tensor=None):
    """The output, or another tensor, after each call of one interpreter on a model's one input."""
    data = data if tensor is None else with_outputs(data, [tensor])
    return [y for (y,) in live_calls(data, like, [[x] for x in inputs], 1)]


def live_run(model, x, like):
    return live_tensors(to_bytes(model), like, [x], model.outputs)[0]


def assert_live(model, x, likes=TFLITE_LIKES):
    """Each runtime gives what both facades give, from the model and from its saved file."""
    data, inputs = to_bytes(model), x if isinstance(x, list) else [x]
    loaded = from_bytes(data)
    for like in likes:
        expected = live_tensors(data, like, inputs, model.outputs)
        for ops, source in ((lowpcl.reference, model), (lowpcl, loaded)):
            results = ops.run(source, x, like=like)
            results = results if isinstance(results, tuple) else [results]
            for result, wanted in zip(results, expected, strict=True):
                np.testing.assert_array_equal(result, wanted, f"{like}", strict=True)


def from_bytes(data, **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.tflite")).write_bytes(data)
        return lowpcl.load_tflite(path, **options)


def live_onnx(operator, *inputs, **attributes):
    """One node on ONNX Runtime."""
    require_x86()
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    helper, names = onnx.helper, [f"input{i}" for i in range(len(inputs))]
    graph = helper.make_graph(
        [helper.make_node(operator, names, ["y"], **attributes)],
        "one node",
        [],
        [helper.make_empty_tensor_value_info("y")],
        [
            onnx.numpy_helper.from_array(np.asarray(v), n)
            for v, n in zip(inputs, names, strict=True)
        ],
    )
    sets = [helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=sets, ir_version=9)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, {})[0]
