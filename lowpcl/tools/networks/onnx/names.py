"""The tensor that each name of a file stands for, while the file is read."""

from dataclasses import replace

import numpy as np

from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT32, Array
from lowpcl.core.values import QParams, check_fits
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.tensors import TensorInfo

from .building import Draft, Graph
from .evaluation import evaluate
from .file import DEQUANTIZE, QUANTIZE, Node
from .parameters import WIDER, stated_params
from .weighted_groups import dequantized

_UNNAMED = "/quantized"  # ends the name of integers that stand for one of the file's float tensors
_KEEPING = (
    *("reshape", "transpose", "strided_slice", "split_v", "gather", "pad_v2", "concatenation"),
    *("interpolate", "depth_to_space", "space_to_depth"),
)


class Names:
    """A float tensor may have a carrier: integers from which it is dequantized only if need be."""

    def __init__(self, graph: Graph, constants: dict[str, Array]) -> None:
        self.graph, self.constants = graph, constants
        self.plain: dict[str, int] = {}
        self.carriers: dict[str, int] = {}
        self._unevaluated: dict[str, Node] = {}  # weights in blocks, which are large as floats

    def describe(self, name: str) -> TensorInfo:
        """The shape and type in the file. A constant has `data`, but not its own values."""
        if name in self.plain:
            return self.graph.tensors[self.plain[name]]
        if name in self._unevaluated:
            return self.describe(self._unevaluated[name].inputs[0])
        if name in self.constants:
            x = self.constants[name]
            return TensorInfo(name, x.shape, x.dtype, None, np.zeros(0))
        carrier = self.graph.tensors[self.carriers[name]]
        return TensorInfo(
            name, carrier.shape, FLOAT32, None, None if carrier.data is None else np.zeros(0)
        )

    def is_in_bytes(self, name: str) -> bool:
        return name in self.carriers and self.graph.tensors[self.carriers[name]].dtype in BYTE_TYPES

    def tensor(self, name: str) -> int:
        """With the type that it has in the file. Each use of a constant is a new tensor."""
        if name in self._unevaluated:
            evaluate(self._unevaluated.pop(name), self.graph.opset)
        data = self.constants.get(name)
        if data is None and name not in self.plain:
            x = self.graph.tensors[self.carriers[name]]
            if x.data is not None and x.params:
                data = dequantized(x.data, x.params)
            else:
                self.plain[name] = self.convert("dequantize", self.carriers[name], name)
        if data is None:
            return self.plain[name]
        return self.graph.include(TensorInfo(name, data.shape, data.dtype, None, data))

    def carrier(self, name: str) -> int:
        """In its quantized form, if it has one."""
        return self.carriers[name] if name in self.carriers else self.tensor(name)

    def output(self, name: str) -> int:
        """A model computes its outputs, so a constant one is copied."""
        index = self.tensor(name)
        if self.graph.tensors[index].data is None:
            return index
        return self.convert("reshape", index, name)

    def convert(self, operator: str, index: int, name: str, to: QParams | None = None) -> int:
        node = Node("", [], [name], QUANTIZE if operator == "quantize" else DEQUANTIZE)
        g = Draft(self.graph, node, [index], to)
        if operator == "reshape":
            g.add(operator, shape=g.x.shape)
        else:
            g.add(operator, g.as_it_lies())
        return self.graph.layers[-1].output

    def take_results(self, node: Node, carried: bool = False) -> None:
        """The last layer's results are the node's, or else they carry those."""
        for name, index in zip(node.outputs, self.graph.layers[-1].outputs, strict=True):
            if carried:
                self.graph.tensors[index] = replace(self.graph.tensors[index], name=name + _UNNAMED)
            (self.carriers if carried else self.plain)[name] = index

    def give_name(self, index: int, name: str) -> None:
        """A carrier turns out to be one of the file's quantized tensors."""
        if self.graph.tensors[index].name.endswith(_UNNAMED):
            self.graph.tensors[index] = replace(self.graph.tensors[index], name=name)
        self.plain[name] = index

    def take_back(self, count: int) -> None:
        """Leaves so many layers."""
        gone = {index for layer in self.graph.layers[count:] for index in layer.outputs}
        del self.graph.layers[count:]
        if gone:
            self.plain = {name: index for name, index in self.plain.items() if index not in gone}

    def _alike(self, index: int) -> set[int]:
        """A tensor, and all that are moved from it or to it."""
        found, tensors = {index}, self.graph.tensors

        def ends(layer: Layer) -> set[int]:
            return {
                i
                for i in (*layer.inputs, *layer.outputs)
                if tensors[i].dtype == tensors[index].dtype
            }

        moves = [ends(layer) for layer in self.graph.layers if layer.operator in _KEEPING]
        while more := {i for part in moves if part & found for i in part} - found:
            found |= more
        return found

    def _give_params(self, index: int, params: QParams) -> None:
        """Integers from outside get their first reader's parameters."""
        alike = self._alike(index)
        for layer in self.graph.layers:
            if layer.operator not in _KEEPING and alike.intersection(layer.more_outputs):
                raise ValueError("only a node's first result can have a scale")
        for i in alike:
            self.graph.tensors[i] = replace(self.graph.tensors[i], params=params)

    def _dequantize_constant(self, node: Node, stored: Array) -> None:
        name, scale = node.outputs[0], self.describe(node.inputs[1])
        if node.get("block_size", 0) and all(n in self.constants for n in node.inputs if n):
            self._unevaluated[name] = node
        elif stored.dtype == INT32 and scale.dtype == FLOAT32 and stored.ndim <= 1:  # a bias
            node.require(output_dtype=0)
            steps = stored.astype(np.int64) - node.get("zero point", 0, 2)
            real = steps.astype(FLOAT32) * np.float32(node.get("scale", slot=1))
            self.constants[name] = np.reshape(real, stored.shape)
        else:
            values = stored.astype(WIDER.get(stored.dtype.name, stored.dtype), copy=False)
            params = stated_params(node, values.dtype)
            check_fits(params, values.shape)
            tensor = TensorInfo(node.inputs[0], values.shape, values.dtype, params, values)
            self.carriers[name] = self.graph.include(
                replace(tensor, packed=stored.dtype.name == "int4")
            )
            if values.size == 1:  # it may be an option, such as Pad's value
                self.constants[name] = dequantized(values, params)

    def dequantize(self, node: Node) -> None:
        """Adds no layer yet, since the readers nearly always work on the integers."""
        if node.inputs[0] in self.constants:
            return self._dequantize_constant(node, self.constants[node.inputs[0]])
        index = self.tensor(node.inputs[0])
        x = self.graph.tensors[index]
        params = stated_params(node, x.dtype)
        if params.axis is not None:
            raise ValueError("lowpcl's own operators take activations with one scale")
        if x.params is None:
            self._give_params(index, params)
        elif x.params != params:
            index = self.convert("reshape", index, node.outputs[0] + _UNNAMED, params)
        self.carriers[node.outputs[0]] = index
