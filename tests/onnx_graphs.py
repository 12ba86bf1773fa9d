"""Small ONNX graphs, and ONNX Runtime as the judge of what they give."""

import functools
import logging
from pathlib import Path

import numpy as np
import pytest
from oracles import require_x86

import lowpcl

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
runtime.set_default_logger_severity(4)


class Graph:
    """Nodes are named by their outputs. An input that is no name becomes a constant."""

    def __init__(self, rng, shape=("batch", 4, 9, 8), dtype=np.uint8, opset=17):
        self.rng, self.shape, self.dtype, self.opset = rng, shape, dtype, opset
        self.nodes, self.constants = [], []

    def constant(self, values):
        self.constants.append(onnx.numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op, *inputs, results=1, **attributes):
        names = [x if isinstance(x, str) else self.constant(np.asarray(x)) for x in inputs]
        outputs = [f"{op}{len(self.nodes)}" + "'" * i for i in range(results)]
        self.nodes.append(onnx.helper.make_node(op, names, outputs, **attributes))
        return outputs if results > 1 else outputs[0]

    def weights(self, *shape):
        return (self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def conv(self, x, *shape, **attributes):
        shape = shape or (4, 4, 1, 1)
        return self.node("Conv", x, self.weights(*shape), self.weights(shape[0]) / 4, **attributes)

    def pair(self, x, scale=0.03, zero_point=100):
        params = np.float32(scale), self.dtype(zero_point + np.iinfo(self.dtype).min)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *params), *params)

    def stored(self, *shape):
        values = self.rng.integers(-60, 60, shape).astype(np.int8)
        return self.node("DequantizeLinear", values, np.float32(0.01), np.int8(0))

    def sample(self, batch=3):
        shape = [batch if isinstance(size, str) else size for size in self.shape]
        return self.rng.normal(size=shape).astype(np.float32)

    def proto(self, *outputs, dtype=np.float32):
        helper = onnx.helper
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        first = helper.make_tensor_value_info("x", kind, self.shape)
        last = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", [first], last, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return onnx.shape_inference.infer_shapes(model)

    def save(self, folder, *outputs, **options):
        onnx.save(self.proto(*outputs, **options), path := Path(folder, "model.onnx"))
        return path

    def quantize(self, folder, *outputs, form="QDQ", **options):
        """By the runtime's own tool. Weights have 7 bits, so that no processor saturates."""
        from onnxruntime import quantization as q

        class Samples(q.CalibrationDataReader):
            left = iter([{"x": self.sample()}])

            def get_next(self):
                return next(self.left, None)

        kind = q.QuantType.QUInt8 if self.dtype == np.uint8 else q.QuantType.QInt8
        options = {"quant_format": q.QuantFormat[form], "activation_type": kind, **options}
        options.setdefault("reduce_range", True)
        logging.disable(logging.WARNING)
        try:
            path = Path(folder, "model.onnx")
            q.quantize_static(self.proto(*outputs), path, Samples(), **options)
        finally:
            logging.disable(logging.NOTSET)
        return path


def downloaded(name, file):
    """A file of a public model. Skips the test if the hub cannot be reached."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(name, file)
    except hub.errors.LocalEntryNotFoundError as error:  # a wrong name raises another
        pytest.skip(f"{name} cannot be downloaded: {error.__cause__!r}")


# The options of the session that each preset follows.
SESSIONS = {
    "onnxruntime": {},
    "onnxruntime-int8": {"qdqisint8allowed": 1},
    "onnxruntime-unoptimized": {"level": runtime.GraphOptimizationLevel.ORT_DISABLE_ALL},
}


def session(path, optimized=None, level=None, **settings):
    require_x86()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(optimized or "")
    if level is not None:
        options.graph_optimization_level = level
    for name, value in settings.items():
        options.add_session_config_entry(f"session.{name}", str(value))
    return runtime.InferenceSession(path, options, ["CPUExecutionProvider"])


@functools.cache
def saturates():
    """Whether the runtime adds pairs of products in 16 bits on this processor."""
    g = Graph(None, (1, 2))
    y = g.node("MatMulInteger", "x", np.int8([[71], [107]]))
    live = session(g.proto(y, dtype=np.uint8).SerializeToString())
    return live.run(None, {"x": np.uint8([[211, 171]])})[0].item() == 32767


@functools.cache
def here(like="onnxruntime"):
    """The preset of a session on this processor."""
    if not saturates():
        return lowpcl.PRESETS[like]
    groups = {"qdq_groups": lowpcl.PRESETS[like].rule("qdq_groups")}
    return lowpcl.Preset(like, groups, fallback="onnxruntime-no-vnni")


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def assert_live(path, x, facades=(lowpcl.reference,), likes=SESSIONS, tolerance=0):
    """The outputs are those of each preset's session, to a share of their largest value."""
    model = lowpcl.load_onnx(path)
    for like in likes:
        live = session(path, **SESSIONS[like])
        feed = x if isinstance(x, dict) else {live.get_inputs()[0].name: x}
        for ops in facades:
            results = as_list(ops.run(model, feed, like=here(like)))
            for y, wanted in zip(results, live.run(None, feed), strict=True):
                limit = tolerance * np.abs(wanted.astype(float)).max()
                assert (y.shape, y.dtype) == (wanted.shape, wanted.dtype)
                np.testing.assert_allclose(y, wanted, 0, limit, err_msg=like)
    return model


def dumps_of_session(path, x, like="onnxruntime"):
    """Every tensor that a layer gives, by name, from a session that has them all as outputs."""
    model, proto = lowpcl.load_onnx(path), onnx.load(path)
    written = {name for node in proto.graph.node for name in node.output}
    names = {model.tensors[i].name for layer in model.layers for i in layer.outputs} & written
    shown = names - {output.name for output in proto.graph.output}
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(shown)))
    live = session(proto.SerializeToString(), **SESSIONS[like])
    return dict(zip(sorted(names), live.run(sorted(names), x), strict=True))
