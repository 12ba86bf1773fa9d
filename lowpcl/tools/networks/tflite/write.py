"""Writing a .tflite file that LiteRT and TFLite Micro can load."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, INT16, INT32, INT64
from lowpcl.core.files import PathLike, write_file
from lowpcl.core.values import QParams
from lowpcl.tools.networks.graph import Model, State
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.operators.weighted.layers import WeightedLayer
from lowpcl.tools.networks.tensors import TensorInfo

from .builder import Builder
from .options import custom_bytes, table_fields
from .schema import DECLARE_BIAS, ROWS, row_of
from .variables import at_rest

_UNUSED = TensorInfo("unused", (), INT32, None, np.zeros((), INT32))


class _Graph:
    def __init__(self, file: Builder, tensors: Mapping[int, TensorInfo]) -> None:
        self.file, self.tensors, self.operators = file, dict(tensors), list[int]()
        self.extras: dict[int, dict[str, Any]] = {}  # of tensors: what the model does not hold

    def include(self, tensor: TensorInfo, **extras: Any) -> int:
        index = next(i for i in count() if i not in self.tensors)
        self.tensors[index], self.extras[index] = tensor, extras
        return index

    def constant(self, name: str, values: Any, dtype: checks.DType = INT32) -> int:
        data = np.array(values, dtype)
        return self.include(TensorInfo(name, data.shape, dtype, None, data))

    def with_bias(self, layer: Layer) -> list[int]:
        """LiteRT's convolution insists on a bias, and checks its scale."""
        x, w, out = (self.tensors[index] for index in (*layer.inputs[:2], layer.output))
        inputs, dtype = list(layer.inputs), INT64 if x.dtype == INT16 else INT32
        if x.dtype == FLOAT32 and len(inputs) == 2:
            inputs.append(self.constant(f"{out.name}/bias", np.zeros(out.shape[-1]), FLOAT32))
        if x.dtype == FLOAT32:
            return inputs
        if len(inputs) == 2 and x.dtype == INT16 and layer.operator == "fully_connected":
            return inputs  # here even a bias of 0 would change which of its kernels runs
        if len(inputs) == 2:
            inputs.append(self.constant(f"{out.name}/bias", np.zeros(out.shape[-1]), dtype))
        assert w.params
        product = x.scale * w.params.scale
        self.extras[inputs[2]] = {"scale": np.maximum(product, np.finfo(FLOAT32).tiny)}
        return inputs

    def has_short_bias(self, layer: Layer) -> bool:
        """In a 16x8 layer, LiteRT takes the bias for int64 unless the options say otherwise."""
        x, _, *bias = (self.tensors[index].dtype for index in layer.inputs)
        return x == INT16 and bias == [INT32] and layer.opcode in DECLARE_BIAS

    def with_svdf_bias(self, layer: Layer) -> list[int]:
        """TFLite Micro insists on one, and checks its scale."""
        x, w, over_time, *bias, state = layer.inputs
        out = self.tensors[layer.output]
        bias = bias or [self.constant(f"{out.name}/bias", np.zeros(out.shape[-1]))]
        self.extras[bias[0]] = {"scale": self.tensors[over_time].scale * self.tensors[state].scale}
        return [x, w, over_time, *bias, state]

    def add_layer(self, layer: Layer) -> None:
        out, definition = self.tensors[layer.output], layer.definition
        row = row_of(layer.opcode, out.dtype)
        options = definition.spelled_out(self.tensors[layer.inputs[0]])
        if not isinstance(options.get("padding", ""), str):
            raise ValueError("a .tflite file has only padding 'same' or 'valid'; add a pad layer")
        if "shape" in options:  # with -1, LiteRT can reshape a batch of another size
            is_open = layer.operator == "reshape" and out.shape
            options["shape"] = (-1, *out.shape[1:]) if is_open else out.shape
        if scaled := options.get("int32"):
            index = layer.output if out.dtype == INT32 else layer.inputs[0]
            self.extras[index] = {"scale": scaled[0], "zero_point": scaled[1]}
        weighted = isinstance(definition, WeightedLayer)
        operands = self.with_bias(layer) if weighted else list(layer.inputs)
        if layer.operator == "svdf":
            operands = self.with_svdf_bias(layer)
        plain, inputs = len(operands) - definition.states, [] if row.inputs else operands
        for role in row.inputs:
            if isinstance(role, str):
                inputs.append(self.constant(f"{out.name}/{role}", options[role]))
            else:
                inputs.append(operands[role] if role is not None and role < plain else -1)
        ends = {
            "Inputs": inputs,
            "Outputs": layer.outputs[: len(layer.outputs) - definition.states],
        }
        if row.intermediates:
            blanks = [TensorInfo("", (0,), FLOAT32)] * (row.intermediates - 1)
            scale, zero_point = options["intermediate"] or (out.scale, out.zero_point)
            last = TensorInfo.of((0,), QParams(scale, zero_point, out.dtype))
            ends["Intermediates"] = [*map(self.include, [*blanks, last])]
        fields = table_fields(row, options)
        if weighted and self.has_short_bias(layer):
            fields["QuantizedBiasType"] = self.file.tflite.TensorType.INT32
        if row.derived:
            fields |= row.derived(
                *([self.tensors[i] for i in t] for t in (layer.outputs, operands))
            )
        table = "" if row.fields.keys() & set(row.inputs) else row.table
        custom = custom_bytes(options) if layer.opcode.startswith("CUSTOM") else b""
        self.operators.append(self.file.operator(layer.opcode, ends, table, custom, **fields))

    def add(
        self, opcode: str, inputs: list[int], outputs: list[int], table: str = "", **fields: Any
    ) -> None:
        ends = {"Inputs": inputs, "Outputs": outputs}
        self.operators.append(self.file.operator(opcode, ends, table, **fields))

    def add_handle(self, state: State) -> int:
        name = f"state_{state.tensor}"
        handle = self.include(
            TensorInfo(name, (), INT32), Type=self.file.tflite.TensorType.RESOURCE
        )
        self.add("VAR_HANDLE", [], [handle], "VarHandleOptions", Container="", SharedName=name)
        return handle

    def finish(self, inputs: Sequence[int], outputs: Sequence[int]) -> int:
        file, indices = self.file, range(max(self.tensors) + 1)
        tensors = [
            file.tensor(self.tensors.get(i, _UNUSED), **self.extras.get(i, {})) for i in indices
        ]
        return file.table(
            "SubGraph",
            Operators=file.tables(self.operators),
            Tensors=file.tables(tensors),
            Inputs=file.vector(inputs),
            Outputs=file.vector(outputs),
        )


def _setup_graph(file: Builder, model: Model, variables: Sequence[State]) -> int:
    graph = _Graph(file, {})
    for state in variables:
        ends = [graph.add_handle(state), graph.include(model.tensors[state.initial])]
        graph.add("ASSIGN_VARIABLE", ends, [])
    return graph.finish([], [])


def _check_writable(model: Model) -> None:
    checks.check_instance("model", model, Model)
    if any(layer.label for layer in model.layers):
        raise ValueError("model is from an .onnx file; only a model in TFLite's layout is written")
    for number, layer in enumerate(model.layers):
        if layer.problem or layer.opcode not in ROWS:
            raise ValueError(
                f"layer {number}, {layer.opcode}, cannot be written: "
                f"{layer.problem or 'TFLite has no such operator'}"
            )


def to_bytes(model: Model) -> bytes:
    _check_writable(model)
    file = Builder()
    graph, variables = _Graph(file, model.tensors), []
    in_place = {i for a in model.layers for i in a.inputs[len(a.inputs) - a.definition.states :]}
    for state in model.state:
        first = model.tensors[state.initial]
        if state.tensor not in in_place:
            variables.append(state)
        elif np.array_equal(np.asarray(first.data), np.asarray(at_rest(first).data)):
            graph.extras[state.tensor] = {"IsVariable": True}
        else:
            raise ValueError(f"a .tflite file starts {first.name} at 0; give it no other values")
    if variables:
        graph.add("CALL_ONCE", [], [], "CallOnceOptions", InitSubgraphIndex=1)
    handles = {state: graph.add_handle(state) for state in variables}
    for state, handle in handles.items():
        graph.add("READ_VARIABLE", [handle], [state.tensor])
    for layer in model.layers:
        graph.add_layer(layer)
    for state, handle in handles.items():
        graph.add("ASSIGN_VARIABLE", [handle, state.next], [])
    graphs = [graph.finish(model.inputs, model.outputs)]
    if variables:
        graphs.append(_setup_graph(file, model, variables))
    return file.finish(graphs)


def save_tflite(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model as a .tflite file. Tensors keep their indices."""
    write_file(path, to_bytes(model), overwrite)
