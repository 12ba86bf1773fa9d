"""From the nodes of an .onnx file to a model's layers."""

from dataclasses import replace

import numpy as np

from lowpcl.core.checks import FLOAT32, INT8, INT32, UINT8
from lowpcl.core.operands import decode, saturate
from lowpcl.core.tensors import TensorInfo
from lowpcl.core.values import QParams, check_fits
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import Layer, check_shape
from lowpcl.tools.networks.loading import InputShapes, resized_inputs

from .file import Node, OnnxFile
from .fusion import DEQUANTIZE, QUANTIZE, Wiring, is_needless, spelled_out, stated_params
from .nodes import ROWS, Graph, Group
from .simplify import is_constant, simplified

_DENSE = ("Gemm", "MatMul")
_WEIGHTED = ("Conv", "ConvTranspose", *_DENSE)
_SENSITIVE = ("Add", "Mul", "AveragePool")  # they add a zero point in float32, so its size counts
_DYNAMIC = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "ConvInteger", "MatMulInteger")
_REMEDY = "quantize the model with onnxruntime.quantization.quantize_static"
_EXPOSED = "it works in float, which lowpcl runs only between DequantizeLinear and QuantizeLinear"
_LIKES = ("onnxruntime", "onnxruntime-no-vnni")


def _unsigned(params: QParams) -> QParams:
    return QParams(params.scale, params.zero_point + 128, UINT8)


class Reader:
    def __init__(self, file: OnnxFile, input_shapes: InputShapes) -> None:
        self.file, self.graph = file, Graph(file.opset)
        self.nodes = [part for node in simplified(file) for part in spelled_out(node)]
        self.wiring, self.tensors = Wiring(self.nodes, file.outputs), self.graph.tensors
        inputs = dict(enumerate(file.inputs))
        for index, tensor in (inputs | resized_inputs(inputs, input_shapes)).items():
            if 0 in tensor.shape[1:]:
                sizes = ", ".join(str(size or "?") for size in tensor.shape)
                raise ValueError(f"input {tensor.name!r} has shape ({sizes}); pass input_shapes")
            shape = check_shape(f"input {tensor.name!r}", [size or 1 for size in tensor.shape])
            self.tensors[index] = replace(tensor, shape=shape)
        self.named = {tensor.name: index for index, tensor in inputs.items()}
        self.carriers: dict[str, int] = {}  # the quantized tensor that holds a float one's values
        self.unfused: dict[str, list[str]] = {}  # the results that stay float, by the remedy

    def tensor(self, name: str) -> int:
        """With the type that it has in the file."""
        data = self.file.constants.get(name)
        if data is None and name not in self.named:
            x = self.tensors[self.carriers[name]]
            if x.data is not None and x.params:
                data = decode(x.data, x.params)
            else:
                self.named[name] = self.convert("dequantize", self.carriers[name], name)
        if data is None:
            return self.named[name]
        shape = check_shape(repr(name), data.shape)
        return self.graph.include(TensorInfo(name, shape, data.dtype, None, data))

    def carrier(self, name: str) -> int:
        """In its quantized form, if it has one."""
        return self.carriers[name] if name in self.carriers else self.tensor(name)

    def convert(self, operator: str, index: int, name: str, to: QParams | None = None) -> int:
        node = Node("", [], [name], QUANTIZE if operator == "quantize" else DEQUANTIZE)
        g = Group(self.graph, node, [index], to)
        if operator == "reshape":
            g.add(operator, shape=g.x.shape)
        else:
            g.add(operator, g.as_it_lies())
        return self.graph.layers[-1].output

    def dequantize(self, node: Node) -> None:
        """Adds no layer yet, since the readers nearly always work on the integers."""
        index = self.tensor(node.inputs[0])
        x = self.tensors[index]
        if x.dtype == INT32 and x.data is not None:  # a bias has no parameters of its own
            steps = x.data.astype(float) - node.get("zero point", 0, 2)
            real = np.asarray(steps, FLOAT32) * np.asarray(node.get("scale", slot=1), FLOAT32)
            self.file.constants[node.outputs[0]] = np.asarray(real)
        else:
            params = stated_params(node, x.dtype)
            check_fits(params, x.shape)
            if x.params is None:
                self.describe(index, params)
            elif x.params != params:
                index = self.convert("reshape", index, node.outputs[0], params)
            if x.data is not None and x.size == 1:  # it may be an option, such as Pad's value
                self.file.constants[node.outputs[0]] = decode(x.data, params)
        self.carriers[node.outputs[0]] = index

    def describe(self, index: int, params: QParams) -> None:
        """Integers from outside get their first reader's parameters, as do all moved from them."""
        x = self.tensors[index] = replace(self.tensors[index], params=params)
        for layer in self.graph.layers if x.data is None else []:
            ends = (*layer.inputs, *layer.outputs)
            for i in ends if index in ends and not layer.problem else []:
                if self.tensors[i].params is None and self.tensors[i].dtype == x.dtype:
                    self.describe(i, params)

    def quantize(self, node: Node) -> None:
        to, (real, *_), (name,) = stated_params(node), node.inputs, node.outputs
        x = self.tensors[index := self.carrier(real)]
        if x.params != to:
            if self.wiring.is_paired(x.name) and self.wiring.writers[real].op == DEQUANTIZE:
                self.stays_float(name, "quantize once, not twice in a row")
            index = self.convert("quantize", index, name, to)
        elif x.name in self.carriers:
            self.tensors[index] = replace(x, name=name)
        self.named[name] = index

    def stays_float(self, name: str, remedy: str) -> None:
        self.unfused.setdefault(remedy, []).append(name)

    def bias(self, g: Group) -> int:
        """As int32, in steps of the product of the scales."""
        node, w, alpha = g.node, self.tensors[g.operands[1]], np.float32(g.node.get("alpha", 1))
        node.require(beta=1)
        stored = self.tensors[self.carrier(node.inputs[2])]
        if stored.data is None or w.params is None:
            raise ValueError("its bias is computed, where lowpcl needs a constant")
        values, step = stored.data.ravel(), alpha * g.x.scale * w.params.scale
        if node.inputs[2] in self.carriers:
            scale = self.wiring.writers[node.inputs[2]].get("scale", slot=1)
            fits = alpha == 1 if node.op == "Gemm" else np.allclose(scale, step, 1e-2, 1e-6)
            if values.dtype != INT32 or not fits:
                remedy = "give a bias int32 and the product of the scales, and Gemm no alpha"
                self.stays_float(node.outputs[0], remedy)
                values = np.asarray(self.tensors[self.tensor(node.inputs[2])].data).ravel()
        if values.dtype == FLOAT32:
            values = saturate(np.rint(values / step).astype(float), INT32)
        return g.constant(stored.name, values)

    def fuse(self, g: Group, way: list[Node]) -> None:
        """Makes a group give its result quantized, in the types that the runtime works in."""
        node, to = g.node, stated_params(way[-1])
        operands = [self.tensors[i] for i in g.operands[: 1 if node.op in _WEIGHTED else None]]
        if remedy := self.wiring.why_float(node, operands, way):
            self.stays_float(way[-1].outputs[0], remedy)
        names = [*(x.name for x in operands), way[-1].outputs[0]]
        g.to, g.signed = to, to.dtype == INT8 and not all(map(self.wiring.is_paired, names))
        if to.dtype == INT8 and not g.signed and node.op in _SENSITIVE and self.wiring.all_paired:
            for slot, x in enumerate(operands):
                name, params = f"{x.name}/uint8", _unsigned(x.per_tensor)
                g.operands[slot] = self.convert("quantize", g.operands[slot], name, params)
            g.to = _unsigned(to)

    def translate(self, node: Node) -> None:
        row = ROWS[node.op]
        names, way = node.inputs[: row.operands], self.wiring.way_to_quantize(node.outputs[0])
        rescales = not row.moves or node.op in ("Concat", "Pad") or node.get("mode", "") == "linear"
        is_fed = row.integers and all(name in self.carriers for name in names)
        is_group = is_fed and bool(way or not rescales)
        on_integers = is_group or (is_fed and node.op in _DENSE)  # these can give float32
        if not (on_integers or row.moves):
            if not row.floats:
                raise ValueError(f"it works in float; {_REMEDY}")
            if node.outputs[0] not in self.wiring.enclosed:
                raise ValueError(_EXPOSED)
        g = Group(self.graph, node, [*map(self.carrier if on_integers else self.tensor, names)])
        if is_group and rescales:
            self.fuse(g, way)
        if node.op in _WEIGHTED and node.input(2):
            g.operands.append(self.bias(g))
        if g.to and g.to == g.x.params and is_needless(node, g.to):
            self.carriers[node.outputs[0]] = g.operands[0]
            return
        row.translate(g)
        results = zip(node.outputs, self.graph.layers[-1].outputs, strict=True)
        (self.carriers if is_group else self.named).update(results)

    def read(self, node: Node) -> None:
        if node.op == "Shape":
            shape = np.array(self.tensors[self.carrier(node.inputs[0])].shape, np.int64)
            part = slice(node.get("start", 0), node.get("end", len(shape)))
            self.file.constants[node.outputs[0]] = shape[part]
        elif is_constant(node):
            self.file.evaluate(node)
        elif node.op == DEQUANTIZE:
            self.dequantize(node)
        elif node.op == QUANTIZE:
            self.quantize(node)
        elif node.op in ROWS:
            self.translate(node)
        elif node.op in _DYNAMIC:
            raise ValueError(f"it is dynamic quantization; {_REMEDY}")
        else:
            raise ValueError("lowpcl does not have this operator")

    def keep_unsupported(self, node: Node, problem: str) -> None:
        """Where the file does not tell, a result is taken to be like the first operand."""
        holders = {name: self.named.get(name, self.carriers.get(name)) for name in node.inputs}
        computed = [n for n, i in holders.items() if i is not None and self.tensors[i].data is None]
        inputs = tuple(map(self.tensor, computed))
        first = self.tensors[inputs[0]] if inputs else TensorInfo("", (), FLOAT32)
        operands = {name: self.tensors[i] for name, i in holders.items() if i is not None}
        reals = {n: replace(operands[n], dtype=FLOAT32) for n in operands if n in self.carriers}
        results = self.file.results(node, operands | reals)
        for name in node.outputs:
            y = results.get(name, first)
            shape = y.shape if y.shape and all(y.shape) else first.shape
            self.named[name] = self.graph.include(TensorInfo(name, shape, y.dtype))
        output, *more = (self.named[name] for name in node.outputs)
        layer = Layer(node.label or node.op, inputs, output, {}, tuple(more), problem)
        self.graph.layers.append(layer)

    def model(self) -> Model:
        for node in self.nodes:
            try:
                with np.errstate(all="ignore"):
                    self.read(node)
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                self.keep_unsupported(node, str(error))
        inputs, outputs = range(len(self.file.inputs)), tuple(map(self.tensor, self.file.outputs))
        layers = tuple(self.graph.layers)
        used = {*inputs, *outputs, *(i for a in layers for i in (*a.inputs, *a.outputs))}
        tensors = {index: tensor for index, tensor in self.tensors.items() if index in used}
        return Model(tensors, layers, tuple(inputs), outputs, likes=_LIKES)
