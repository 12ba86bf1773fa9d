"""What an .onnx file holds, checked: its nodes, its constants and the types of its tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from onnx.inliner import inline_local_functions

from lowpcl.core.checks import Array, DType
from lowpcl.tools.networks.layers import check_shape
from lowpcl.tools.networks.operators.custom import USER_OPERATORS
from lowpcl.tools.networks.tensors import TensorInfo

_DAMAGED = "it is truncated, damaged or no ONNX model; copy or export it again, or use load_tflite"
DEQUANTIZE, QUANTIZE = "DequantizeLinear", "QuantizeLinear"


@dataclass(eq=False)
class Node:
    """An input that is left out is "". `label` is the operator's name in the file."""

    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    label: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)  # all those of its file
    stored: onnx.NodeProto | None = None
    asked: set[str | int] = field(default_factory=set)  # the attributes and slots that were read

    def input(self, slot: int) -> str:
        return self.inputs[slot] if slot < len(self.inputs) else ""

    def get(self, name: str, default: Any = None, slot: int | None = None) -> Any:
        """An attribute. Later versions of ONNX make many of them the input at `slot`."""
        self.asked.update([name] if slot is None else [name, slot])
        given = "" if slot is None else self.input(slot)
        if given and given not in self.constants:
            raise ValueError(f"its {name} is computed, where lowpcl needs a constant")
        if given and self.constants[given].size:
            return self.constants[given].tolist()
        if default is None and name not in self.attributes:
            raise ValueError(f"it has no {name}")
        return self.attributes.get(name, default)

    def require(self, **usual: Any) -> None:
        for name, value in usual.items():
            if self.get(name, value) != value:
                raise ValueError(f"its {name} is {self.get(name)}, where lowpcl takes {value}")

    def check_all_read(self) -> None:
        """So that no attribute or operand is ever ignored."""
        slots = [slot for slot, name in enumerate(self.inputs) if name]
        for key in (*self.attributes, *slots):
            if key not in self.asked:
                what = f"input {key}" if isinstance(key, int) else f"attribute {key}"
                raise ValueError(f"lowpcl does not know its {what}")


def _outer_names(node: onnx.NodeProto) -> list[str]:
    """What the graphs within a node, such as the branches of an If, read from outside it."""
    names: list[str] = []
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {"", *(value.name for value in (*graph.input, *graph.initializer))}
        for inner in graph.node:
            names += [name for name in (*inner.input, *_outer_names(inner)) if name not in own]
            own.update(inner.output)
    return list(dict.fromkeys(names))


def all_inputs(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *_outer_names(node)]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    for name, value in values.items():
        if isinstance(value, bytes):
            values[name] = value.decode(errors="replace")
    return values


def as_dtype(name: str, code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        raise ValueError(f"{name!r} has the unknown type {code}")
    dtype: DType = helper.tensor_dtype_to_np_dtype(code)
    return dtype


def described(name: str, kind: onnx.TypeProto) -> TensorInfo:
    """An open size is 0."""
    shape = tuple(max(size.dim_value, 0) for size in kind.tensor_type.shape.dim)
    return TensorInfo(name, shape, as_dtype(name, kind.tensor_type.elem_type))


class OnnxFile:
    def __init__(self, path: Path) -> None:
        if path.stat().st_size >= 2**31:  # the limit of the format
            raise ValueError(_DAMAGED)
        try:
            self._path, proto = path, onnx.load_model_from_string(path.read_bytes())
        except DecodeError:
            raise ValueError(_DAMAGED) from None
        if proto.functions:
            proto = inline_local_functions(proto)
        graph, opsets = proto.graph, proto.opset_import
        self.opset = max((s.version for s in opsets if s.domain in ("", "ai.onnx")), default=0)
        if not (self.opset and graph.output):
            raise ValueError(_DAMAGED)
        self.constants = {tensor.name: self._array(tensor) for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in self.constants]
        self.inputs = [described(value.name, value.type) for value in inputs]
        self.declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        self.outputs = [value.name for value in graph.output]
        self.nodes = [self._node(node) for node in graph.node]
        known = {"", *self.constants, *(tensor.name for tensor in self.inputs)}
        for node in [*self.nodes, Node("", self.outputs, ["the outputs"])]:
            if missing := [name for name in node.inputs if name not in known]:
                raise ValueError(f"{missing[0]!r} is read before it has a value: {_DAMAGED}")
            if not node.outputs or known & set(node.outputs):
                raise ValueError(f"a {node.op} has the outputs {node.outputs}: {_DAMAGED}")
            known |= set(node.outputs)
        if not all(isinstance(name, str) for name in known):  # protobuf gives bad UTF-8 as bytes
            raise ValueError(_DAMAGED)

    def _node(self, node: onnx.NodeProto) -> Node:
        attributes = attributes_of(node)
        for name, value in attributes.items():
            if isinstance(value, onnx.TensorProto):
                attributes[name] = self._array(value)
        is_usual = node.domain in ("", "ai.onnx", "com.microsoft") or node.op_type in USER_OPERATORS
        op = str(node.op_type) if is_usual else f"{node.domain}.{node.op_type}"
        outputs = [*filter(None, node.output)]
        return Node(op, all_inputs(node), outputs, op, attributes, self.constants, node)

    def _array(self, tensor: onnx.TensorProto) -> Array:
        shape, dtype = tuple(tensor.dims), as_dtype(tensor.name, tensor.data_type)
        check_shape(repr(tensor.name), [size or 1 for size in shape])
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = self._external(tensor, math.prod(shape) * dtype.itemsize)
            tensor.data_location = onnx.TensorProto.DEFAULT
        try:
            return np.asarray(numpy_helper.to_array(tensor))
        except ValueError:
            raise ValueError(f"{tensor.name!r} does not fill shape {shape}: {_DAMAGED}") from None

    def _external(self, tensor: onnx.TensorProto, size: int) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = str(entries.get("location", ""))
        path = (self._path.parent / location).resolve()
        where = f"the data of {tensor.name!r} is in {location!r}, which"
        # A download cache links both the model and its data into another folder.
        if not {self._path.parent.resolve(), self._path.resolve().parent} & set(path.parents):
            raise ValueError(f"{where} is outside the model's folder; save the two together")
        if not path.is_file():
            raise ValueError(f"{where} is missing; put that file beside the model")
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        if not 0 <= offset <= offset + length <= path.stat().st_size:
            raise ValueError(f"{where} is too short; copy it again")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(min(length, size))
