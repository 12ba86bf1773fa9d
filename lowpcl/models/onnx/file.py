"""What an .onnx file holds, checked: its nodes, its constants and the types of its tensors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from ...core.checks import Array, DType
from ...core.tensors import TensorInfo
from ..layers import MOST_ELEMENTS, check_shape

_DAMAGED = "it is truncated, damaged or no ONNX model; copy or export it again"


@dataclass
class Node:
    """An input that is left out is "". `label` is the operator's name in the file."""

    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    label: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    constants: Mapping[str, Array] = field(default_factory=dict)  # all those of its file

    def input(self, slot: int) -> str:
        return self.inputs[slot] if slot < len(self.inputs) else ""

    def get(self, name: str, default: Any = None, slot: int | None = None) -> Any:
        """An attribute. Later versions of ONNX make many of them the input at `slot`."""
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


def _dtype(name: str, code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        raise ValueError(f"{name!r} has the unknown type {code}")
    dtype: DType = helper.tensor_dtype_to_np_dtype(code)
    return dtype


def _described(value: onnx.ValueInfoProto) -> TensorInfo:
    """An open size is 0."""
    kind = value.type.tensor_type
    shape = tuple(max(size.dim_value, 0) for size in kind.shape.dim)
    return TensorInfo(value.name, shape, _dtype(value.name, kind.elem_type))


class File:
    def __init__(self, path: Path) -> None:
        if path.stat().st_size >= 2**31:  # the limit of the format
            raise ValueError(_DAMAGED)
        try:
            self._path, self._proto = path, onnx.load_model_from_string(path.read_bytes())
        except DecodeError:
            raise ValueError(_DAMAGED) from None
        graph, opsets = self._proto.graph, self._proto.opset_import
        self.opset = max((s.version for s in opsets if s.domain in ("", "ai.onnx")), default=0)
        if not (self.opset and graph.output):
            raise ValueError(_DAMAGED)
        self.constants = {tensor.name: self._array(tensor) for tensor in graph.initializer}
        self.inputs = [_described(v) for v in graph.input if v.name not in self.constants]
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
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        for name, value in attributes.items():
            if isinstance(value, onnx.TensorProto):
                attributes[name] = self._array(value)
            elif isinstance(value, bytes):
                attributes[name] = value.decode(errors="replace")
        is_usual = node.domain in ("", "ai.onnx", "com.microsoft")
        op = str(node.op_type) if is_usual else f"{node.domain}.{node.op_type}"
        return Node(op, [*node.input], [*filter(None, node.output)], op, attributes, self.constants)

    def _array(self, tensor: onnx.TensorProto) -> Array:
        shape, dtype = tuple(tensor.dims), _dtype(tensor.name, tensor.data_type)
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

    @cached_property
    def inferred(self) -> dict[str, TensorInfo]:
        """Tensors as the onnx package works them out, from `inputs` as they now are."""
        graph, shapes = self._proto.graph, {tensor.name: tensor.shape for tensor in self.inputs}
        for value in graph.input:
            sizes = value.type.tensor_type.shape.dim
            for size, known in zip(sizes, shapes.get(value.name, ()), strict=False):
                size.dim_value = known
        try:
            graph = onnx.shape_inference.infer_shapes(self._proto, data_prop=True).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return {}
        typed = [v for v in (*graph.value_info, *graph.output) if v.type.tensor_type.elem_type]
        return {value.name: _described(value) for value in typed}

    def evaluate(self, node: Node) -> None:
        """Works out a node on constants, such as arithmetic on shapes."""
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        given = {name: self.constants[name] for name in node.inputs if name}
        if node.op == "ConstantOfShape":
            check_shape("the result", given[node.inputs[0]])
        elif math.prod(x.size for x in given.values()) > MOST_ELEMENTS:
            raise ValueError("its constant operands are too large")
        stored = next(n for n in self._proto.graph.node if n.output[:1] == node.outputs[:1])
        try:
            results = ReferenceEvaluator(stored, opsets={"": self.opset}).run(None, given)
        except Exception as error:  # it raises whatever numpy does
            raise ValueError(f"its constant operands do not fit: {error}") from None
        self.constants.update(zip(node.outputs, map(np.asarray, results), strict=False))
