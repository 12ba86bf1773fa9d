"""From the nodes of an .onnx file to a model's layers.

A node becomes one of lowpcl's operators if that can stand for all of it. Otherwise it runs as it is
written, through onnx.reference.
"""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT8, TENSOR_TYPES, Shape
from lowpcl.core.values import QParams
from lowpcl.presets.quantizing import plan_quantize
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.operators.custom import USER_OPERATORS
from lowpcl.tools.networks.tensors import TensorInfo

from . import dynamic, kinds
from .building import Draft, Graph
from .evaluation import WrittenNode, evaluate, is_constant, results_of
from .file import DEQUANTIZE, QUANTIZE, Node, OnnxFile, described
from .fusion import WEIGHTED, Optimizer
from .groups import Fusable, Way
from .layouts import Layouts
from .moves import makes_values
from .names import Names
from .nodes import ROWS
from .parameters import CLAMPS, is_needless, stated_params
from .products import WeightsOnly
from .rows import Rows
from .simplify import is_qoperator, simplified
from .weighted_groups import RoundedConstants, dequantized
from .wiring import NOBODY, Wiring

_ROUNDINGS = ("as_written", "unsigned", "signed")
_LIKES = ("onnxruntime", "onnxruntime-no-vnni")
_MISFITS = (ArithmeticError, LookupError, TypeError, ValueError)


def _is_weights(node: Node) -> bool:
    return node.op == DEQUANTIZE and all(name in node.constants for name in node.inputs if name)


def _can_run_as_written(node: Node) -> bool:
    """A QOperator means its integer kernel, and the reference's Resize places pixels otherwise."""
    if node.op in ("Resize", "Upsample"):
        return node.attributes.get("mode") == "cubic"
    if is_qoperator(node):
        return node.op == DEQUANTIZE or node.label == "QLinearWhere"
    return node.op != "MatMulNBits"


class OnnxReader:
    """Reads a file for one shape of each input. It `merges` rows of pairs, or leaves them."""

    def __init__(self, file: OnnxFile, shapes: Mapping[int, Shape], merges: bool) -> None:
        open_batch = any(tensor.shape[:1] == (0,) for tensor in file.inputs)
        self.file, self.graph = file, Graph(file.opset, open_batch)
        self.constants = dict(file.constants)
        self.nodes = list(simplified(file, self.constants))
        self.nodes.sort(key=lambda node: not _is_weights(node))
        # The runtime works out a Shape whose sizes it knows, and one that only a Reshape needs.
        is_open = any(0 in tensor.shape for tensor in file.inputs)
        whole = Wiring(self.nodes, file.outputs)
        shapes_read = [node for node in self.nodes if node.op == "Shape"]
        known = {n for n in shapes_read if not is_open or whole.only_reshapes(n.outputs[0])}
        self.wiring = Wiring([node for node in self.nodes if node not in known], file.outputs)
        self.rows, self.merges = Rows(self.nodes, self.wiring, file.opset, merges), merges
        self.live = [node for node in self.nodes if node not in known]
        self.wiring.connect(self.live, file.outputs)
        self.names = Names(self.graph, self.constants)
        for index, tensor in enumerate(file.inputs):
            self.names.plain[tensor.name] = self.graph.include(replace(tensor, shape=shapes[index]))
        kept = self.rows.kept
        self.optimizer = Optimizer(self.wiring, file.opset, self.names.describe, kept, is_open)
        self.origins: dict[int, Node] = {}  # of the layers that have a spelling, by number
        self.prepared: set[Node] = set()  # each QuantizeLinear that a group has done already
        self.missing: set[str] = set()  # the problems that no other sizes would mend

    def is_same(self, params: QParams | None, other: QParams) -> bool:
        """Whether a layer between the two is needless. Merged pairs must not change that."""
        return params == other and not self.rows.kept

    def quantize(self, node: Node) -> None:
        to, (real, *_), (name,) = stated_params(node), node.inputs, node.outputs
        index = self.names.carrier(real)
        x = self.graph.tensors[index]
        if to.axis is not None or x.data is not None:
            raise ValueError("lowpcl's own operator takes one scale, and no constant")
        if node in self.prepared or self.is_same(x.params, to):
            self.names.give_name(index, name)
        else:
            self.names.plain[name] = self.names.convert("quantize", index, name, to)

    def _target(self, node: Node) -> Node:
        """The QuantizeLinear to bytes, with one scale, that ends the node's group."""
        for quantize in self.wiring.way_to_quantize(node.outputs[0])[-1:]:
            with contextlib.suppress(*_MISFITS):
                to = stated_params(quantize)
                if to.dtype in BYTE_TYPES and to.axis is None:
                    return quantize
        return NOBODY

    def _weights(self, g: Draft) -> int:
        """Float weights are held as the runtime quantizes them."""
        name = g.node.inputs[1]
        if name in self.names.carriers:
            return self.names.carriers[name]
        is_stored = name in self.constants and self.wiring.writer(name).op != DEQUANTIZE
        if not (is_stored and self.optimizer.rounds_constants(g.node)):
            raise ValueError("its weights stay float")
        g.weights = self.constants[name]
        _, rounded = plan_quantize(g.weights, None, INT8, False, None, "even", "onnxruntime")
        return g.constant(name, rounded.compute(g.weights), rounded.to)

    def _bias(self, g: Draft) -> int:
        """The stored int32 values, if the integer operator takes them, or else the real ones."""
        node, bias = g.node, self.graph.tensors[self.names.tensor(g.node.inputs[2])]
        channels = g.operand(1).shape[0 if node.op == "Conv" or node.get("transB", 0) else 1]
        if bias.data is None or math.prod(bias.shape[:-1]) > 1:
            raise ValueError(f"its bias is no constant row, but has shape {bias.shape}")
        values = np.broadcast_to(np.ravel(bias.data), channels)
        node.asked.add(2)
        if is_qoperator(node):
            return g.constant(bias.name, values)
        g.bias = values * np.float32(node.get("beta", 1))
        if self.optimizer.takes_bias(node):
            name = self.wiring.writer(node.inputs[2]).inputs[0]
            return g.constant(name, np.broadcast_to(self.constants[name].ravel(), channels))
        return g.constant(bias.name, g.bias)

    def _group(self, node: Node, target: Node) -> Draft:
        """A node that works on its operands' integers, and gives those of its `target`."""
        names = node.inputs[: 1 if node.op in WEIGHTED else ROWS[node.op].operands]
        if not all(map(self.names.is_in_bytes, names)):
            raise ValueError("its operands are not all quantized to bytes")
        g = Draft(self.graph, node, [self.names.carriers[name] for name in names], is_real=True)
        if target is not NOBODY:
            g.to = stated_params(target)
        elif node.op not in ("Gemm", "MatMul"):  # these can give float32
            raise ValueError("its result is not quantized to bytes")
        if node.op in WEIGHTED:
            g.operands.append(self._weights(g))
            if node.input(2):
                g.operands.append(self._bias(g))
            return g
        for slot in range(len(names)):
            x = g.operand(slot)
            if g.to and x.dtype != g.to.dtype:  # the same real numbers, in the other type
                lift = -128 if g.to.dtype == INT8 else 128
                params = QParams(x.scale, x.zero_point + lift, g.to.dtype)
                g.prepare(slot, "quantize", self.graph.in_memory.get(g.operands[slot], ()), params)
        return g

    def _move(self, node: Node) -> Draft:
        """A node that only moves values takes the integers that carry them, if there are any."""
        names = node.inputs[: ROWS[node.op].operands]
        if not makes_values(node) and names[0] in self.names.carriers:
            return Draft(self.graph, node, [self.names.carriers[names[0]]], is_real=True)
        g = Draft(self.graph, node, [*map(self.names.tensor, names)])
        if g.x.dtype not in TENSOR_TYPES:
            raise ValueError(f"its operand is {g.x.dtype}")
        return g

    def translate(self, node: Node) -> None:
        row, target = ROWS[node.op], self._target(node)
        names = node.inputs[: row.operands]
        is_group = target is not NOBODY and all(map(self.names.is_in_bytes, names))
        is_move = row.moves and not (is_group and makes_values(node))
        if node.op == "AveragePool" and not is_group:
            g = Draft(self.graph, node, [self.names.tensor(names[0])])
        else:
            g = self._move(node) if is_move else self._group(node, target)
        node.asked.update(range(len(names)))
        if (
            node.op in CLAMPS
            and g.to
            and self.is_same(g.x.params, g.to)
            and is_needless(node, g.to)
        ):
            self.names.carriers[node.outputs[0]] = g.operands[0]
            return
        row.translate(g)
        node.check_all_read()
        if g.to:
            self.prepared.add(target)
        self.names.take_results(node, carried=g.is_real and (is_move or g.to is not None))

    def integer_product(self, node: Node) -> None:
        g = Draft(self.graph, node, [*map(self.names.tensor, node.inputs[:2])])
        zero_point = self.names.tensor(node.inputs[2]) if node.input(2) else None
        node.asked.update([0, 1, 2])
        translate = dynamic.conv_integer if node.op == "ConvInteger" else dynamic.matmul_integer
        translate(g, zero_point)
        node.check_all_read()
        self.names.take_results(node)

    def block_product(self, node: Node) -> None:
        """A MatMulNBits, or a product that the runtime makes into one."""
        if node.op == "MatMulNBits":
            w, bias, spelling = dynamic.packed_weights(node), 5, None
            quantizes = node.get("accuracy_level", 0) == 4
        else:
            node.require(alpha=1, beta=1, transA=0, transB=0)
            w = dynamic.dequantized_weights(self.wiring.writer(node.inputs[1]))
            bias, spelling, quantizes = 2, WeightsOnly(), True
        node.asked.update([0, 1, bias])
        node.check_all_read()
        operands = [self.names.tensor(name) for name in (node.inputs[0], node.input(bias)) if name]
        Draft(self.graph, node, operands, spelling=spelling).add(
            "block_dense", w=w, quantizes=quantizes
        )
        self.names.take_results(node)

    def _rounded_constants(
        self, node: Node, w: TensorInfo, *bias: TensorInfo
    ) -> RoundedConstants | None:
        """The real weights and bias of a group, after the runtime has quantized them."""
        x = self.graph.tensors[self.names.carrier(node.inputs[0])]
        biases = [b.data for b in bias if b.data is not None]
        if x.params is None or w.data is None or len(biases) < len(bias):
            return None
        if self.wiring.writer(node.inputs[1]).op == DEQUANTIZE:
            weights, params = w.data, self.graph.tensors[self.names.carrier(node.inputs[1])].params
        else:
            _, rounded = plan_quantize(w.data, None, INT8, False, None, "even", "onnxruntime")
            weights, params = dequantized(rounded.compute(w.data), rounded.to), rounded.to
        if params is None:
            return None
        step = x.scale * params.scale
        return RoundedConstants((weights, *(np.rint(b / step) * step for b in biases)))

    def as_written(self, node: Node) -> None:
        written = WrittenNode.of(node, self.file.opset)
        g = Draft(self.graph, node, [self.names.tensor(name) for name in node.inputs if name])
        operands = [self.graph.tensors[index] for index in g.operands]
        constants = [x.data for x in operands if x.data is not None]
        kinds.check_meaning(node, operands)
        if len(constants) == len(operands):
            return evaluate(node, self.file.opset, constants)
        results = tuple((y.shape, y.dtype) for y in results_of(written, operands))
        if self.optimizer.rounds_constants(node):
            g.spelling = self._rounded_constants(node, *operands[1:])
        g.add("onnx_node", node=written, results=results, by_rows=kinds.is_by_rows(node, *operands))
        self.names.take_results(node)

    def _take_in_add(self, node: Node) -> None:
        """MatMul and the Add of a constant become one layer, as the runtime makes them a Gemm."""
        add = self.optimizer.joined_add(node)
        if add is NOBODY or not self.names.is_in_bytes(node.inputs[0]):
            return
        (bias,) = set(add.inputs) - {node.outputs[0]}
        if not self.names.is_in_bytes(node.inputs[1]):
            is_stored = self.wiring.writer(bias).op != DEQUANTIZE
            is_row = is_stored and len(self.names.describe(bias).shape) == 1
            if not (is_row and self.optimizer.rounds_joined_weights(node, add)):
                return
        w, row = self.names.describe(node.inputs[1]), self.names.describe(bias)
        if w.data is not None and row.data is not None and row.size == row.shape[-1] == w.shape[1]:
            node.op, node.inputs, node.outputs = "Gemm", [*node.inputs, bias], add.outputs
            node.stored = None
            self.nodes.remove(add)
            self.live.remove(add)
            self.wiring.connect(self.live, self.file.outputs)

    def _own_way(self, node: Node) -> Callable[[Node], None] | None:
        if node.op == "MatMulNBits" or self.optimizer.makes_block_product(node):
            return self.block_product
        if node.op in ("MatMulInteger", "ConvInteger"):
            return self.integer_product
        if node.op in (QUANTIZE, DEQUANTIZE):
            return self.quantize if node.op == QUANTIZE else self.names.dequantize
        return self.translate if node.op in ROWS else None

    def _doubt(self, node: Node) -> str:
        """Why lowpcl cannot tell what the runtime makes of the pairs at a node, if so."""
        if node in self.rows.unsure:
            return "the scale changes at it, and ONNX Runtime may join it with another Transpose"
        is_late = self.wiring.writer(node.input(0)).input(0) in self.rows.late
        if is_late and node.input(2) and self.optimizer.rounds_constants(node):
            return "ONNX Runtime rounds its float bias before it has merged the pairs ahead of it"
        return ""

    def _refuse_doubtful(self, node: Node) -> None:
        """The node's layer stays, so that all numbers are the same under each preset."""
        if self.merges and (doubt := self._doubt(node)):
            problem = f'{doubt}, so only like="onnxruntime-unoptimized" runs it'
            self.graph.layers[-1] = replace(self.graph.layers[-1], problem=problem)
            self.missing.add(problem)

    def read(self, node: Node) -> None:
        if node.op in ("Shape", "Size"):
            shape = np.array(self.names.describe(node.inputs[0]).shape, np.int64)
            part = shape[node.get("start", 0) : node.get("end", len(shape))]
            self.constants[node.outputs[0]] = part if node.op == "Shape" else np.array(shape.prod())
            return
        if node.op in USER_OPERATORS and node.op not in ROWS:
            g = Draft(self.graph, node, [self.names.tensor(name) for name in node.inputs if name])
            g.add(node.op, **node.attributes)
            return self.names.take_results(node)
        self._take_in_add(node)
        own_way = None if is_constant(node) else self._own_way(node)
        if own_way is None:
            return self.as_written(node)
        first = len(self.graph.layers)
        try:
            own_way(node)
        except _MISFITS:
            self.names.take_back(first)
            if not _can_run_as_written(node):
                raise
            self.as_written(node)
        for number in range(first, len(self.graph.layers)):
            if self.graph.layers[number].spelling:
                self.origins[number] = node

    def keep_unsupported(self, node: Node, problem: str) -> None:
        """Where the file does not tell, a result is taken to be like the first operand."""
        computed = [name for name in node.inputs if name and self.names.describe(name).data is None]
        inputs = tuple(map(self.names.tensor, computed))
        first = self.graph.tensors[inputs[0]] if inputs else TensorInfo("", (), FLOAT32)
        for name in node.outputs:
            kind = self.file.declared.get(name)
            y = described(name, kind) if kind and kind.tensor_type.elem_type else first
            shape = (y.shape[0] or 1, *y.shape[1:]) if y.shape and all(y.shape[1:]) else first.shape
            self.names.plain[name] = self.graph.include(TensorInfo(name, shape, y.dtype))
        output, *more = (self.names.plain[name] for name in node.outputs)
        layer = Layer(node.label or node.op, inputs, output, {}, tuple(more), problem)
        self.graph.layers.append(layer)

    def _ways(self, rounding: str) -> dict[Node, Way]:
        """How the runtime runs each node. It rewrites none whose parameters are computed."""
        nodes = [node for node in self.live if node.outputs[0] not in self.constants]
        ways = dict.fromkeys(nodes, Way(fused=False))
        for node in nodes:
            with contextlib.suppress(*_MISFITS):
                ways[node] = self.optimizer.way(node, rounding)
        if rounding == "as_written":
            return ways
        fused = {node for node in nodes if ways[node].fused}
        for node in Layouts(self.optimizer, nodes, fused, self.graph.open_batch).last:
            ways[node] = ways[node]._replace(channels_last=True)
        return ways

    def _with_ways(self) -> list[Layer]:
        """Tells each spelling how the runtime runs its node under each rounding."""
        ways = {rounding: self._ways(rounding) for rounding in _ROUNDINGS}
        layers = list(self.graph.layers)
        for number, node in self.origins.items():
            spelling = layers[number].spelling
            assert isinstance(spelling, Fusable)
            spelling = replace(spelling, ways={name: found[node] for name, found in ways.items()})
            layers[number] = replace(layers[number], spelling=spelling)
        for number, layer in enumerate(layers):
            if layer.inputs and self.graph.tensors[layer.inputs[0]].dtype == INT8:
                way = ways["unsigned"].get(self.origins.get(number, NOBODY))
                layers[number] = replace(layer, signed=not (way and way.unsigned[0]))
        return layers

    def model(self) -> Model:
        for node in self.nodes:
            try:
                with np.errstate(all="ignore"):
                    self.read(node)
                self._refuse_doubtful(node)
            except _MISFITS as error:
                problem = str(error)
                if isinstance(error, kinds.Missing):
                    self.missing.add(problem)
                elif any(0 in tensor.shape[1:] for tensor in self.file.inputs):
                    shapes = [self.graph.tensors[i].shape for i in range(len(self.file.inputs))]
                    problem = f"for inputs of shape {', '.join(map(str, shapes))}, {problem}"
                self.keep_unsupported(node, problem)
        inputs, outputs = (
            range(len(self.file.inputs)),
            tuple(map(self.names.output, self.file.outputs)),
        )
        layers = tuple(self._with_ways())
        used = {*inputs, *outputs, *(i for a in layers for i in (*a.inputs, *a.outputs))}
        tensors = {index: tensor for index, tensor in self.graph.tensors.items() if index in used}
        return Model(tensors, layers, tuple(inputs), outputs, likes=_LIKES)
