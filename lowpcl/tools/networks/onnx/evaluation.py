"""Nodes that run as they are written, through the onnx package's own reference."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lowpcl.core.checks import Array, DType, Shape
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.layers import check_shape
from lowpcl.tools.networks.operators.base import Operator, broadcasts_samples, several
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.tensors import TensorInfo

from . import kinds
from .file import DEQUANTIZE, QUANTIZE, Node, all_inputs, attributes_of, described
from .kinds import Missing

_MOST_MADE = 2**24  # elements that a node may make out of smaller constants
_SMALL = 99  # elements of a constant that may hold sizes or axes


@dataclass(frozen=True, repr=False)
class WrittenNode:
    """A node, and the version of the standard that defines it. Its operands are by slot."""

    proto: onnx.NodeProto = field(hash=False)
    opset: int

    @staticmethod
    def of(node: Node, opset: int) -> "WrittenNode":
        proto = onnx.NodeProto()
        proto.CopyFrom(node.stored or helper.make_node(node.op, [], [], **node.attributes))
        if node.stored is None:
            proto.input.extend(name and f"x{slot}" for slot, name in enumerate(node.inputs))
            proto.output.extend(node.outputs)
        if node.op in (QUANTIZE, DEQUANTIZE):  # the reference has only their later, wider forms
            proto.domain, opset = "", max(opset, 23)
        if proto.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op, opset):
            raise Missing("lowpcl does not have this operator; lowpcl.define_operator can add it")
        if node.op in kinds.REFUSED:
            raise Missing(kinds.REFUSED[node.op])
        proto.domain = ""
        return WrittenNode(proto, opset)

    def __repr__(self) -> str:
        """The attributes that are numbers or text."""
        values = attributes_of(self.proto)
        return ", ".join(
            f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in values.items()
            if isinstance(value, int | float | str | list) and len(str(value)) < 40
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return WrittenNode, (self.proto, self.opset)

    @cached_property
    def names(self) -> list[str]:
        return [name for name in all_inputs(self.proto) if name]

    @cached_property
    def _run(self) -> Callable[..., Sequence[Array]]:
        from .reference import runner  # slow to import, and not needed by every file

        return runner(self.proto, self.opset, self.names)

    @cached_property
    def _branches(self) -> dict[str, "_Branch"]:
        return {a.name: _Branch(a.g, self.opset) for a in self.proto.attribute}

    def __call__(self, *operands: Array) -> list[Array]:
        """Operands are made dense, since numpy's sums depend on how they lie in memory."""
        if self.proto.op_type == "If":
            branch = self._branches["then_branch" if operands[0].item() else "else_branch"]
            return branch.run(dict(zip(self.names, operands, strict=True)))
        try:
            with np.errstate(all="ignore"):
                results = self._run(*(np.asarray(x, order="C") for x in operands))
        except Exception as error:  # it raises whatever numpy does
            cause = str(error.__cause__ or error).partition("\n")[0]
            raise ValueError(f"onnx.reference cannot run it: {cause}") from None
        return [np.asarray(y) for y in results]

    def inferred(self, operands: Sequence[TensorInfo]) -> list[TensorInfo | None]:
        """The results, as far as the standard's rules tell them."""
        types, sizes = {}, {}
        for name, x in zip(self.names, operands, strict=True):
            code = helper.np_dtype_to_tensor_dtype(x.dtype)
            types[name] = helper.make_tensor_type_proto(code, x.shape)
            if x.data is not None and x.size < _SMALL:
                sizes[name] = numpy_helper.from_array(x.data)
        schema = onnx.defs.get_schema(self.proto.op_type, self.opset)
        found: Mapping[str, onnx.TypeProto] = {}
        if not any(attribute.HasField("g") for attribute in self.proto.attribute):
            try:
                found = onnx.shape_inference.infer_node_outputs(schema, self.proto, types, sizes)
            except Exception as error:  # its errors have no common class
                cause = str(error).partition("\n")[0]
                raise ValueError(f"it does not fit its operands: {cause}") from None
        return [_if_complete(name, found.get(name)) for name in self.proto.output if name]


class _Branch:
    """One side of an If. It runs node by node, so that each is checked and mended as any other."""

    def __init__(self, graph: onnx.GraphProto, opset: int) -> None:
        self.graph, self.opset = graph, opset
        self.constants = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
        self.written: dict[int, WrittenNode] = {}  # by number, of the nodes that have run

    def run(self, outer: Mapping[str, Array]) -> list[Array]:
        values = {**outer, **self.constants}
        for number, proto in enumerate(self.graph.node):
            op, outputs = proto.op_type, [name for name in proto.output if name]
            node = Node(op, all_inputs(proto), outputs, op, attributes_of(proto), values, proto)
            operands = [values[name] for name in node.inputs if name]
            try:
                if number not in self.written:
                    self.written[number] = WrittenNode.of(node, self.opset)
                kinds.check_in_branch(node, [TensorInfo("", x.shape, x.dtype) for x in operands])
            except Missing as error:
                raise Missing(f"a branch of an If has a node {op}, and {error}") from None
            values.update(zip(outputs, self.written[number](*operands), strict=True))
        return [values[output.name] for output in self.graph.output]


def _if_complete(name: str, kind: onnx.TypeProto | None) -> TensorInfo | None:
    if kind is None or not kind.tensor_type.elem_type or not kind.tensor_type.HasField("shape"):
        return None
    is_known = all(size.HasField("dim_value") for size in kind.tensor_type.shape.dim)
    return described(name, kind) if is_known else None


def is_constant(node: Node) -> bool:
    """DequantizeLinear is not worked out, since its readers may want the integers."""
    is_known = all(name in node.constants for name in node.inputs if name)
    return is_known and node.op != DEQUANTIZE and node.stored is not None


def evaluate(node: Node, opset: int, operands: Sequence[Array] = ()) -> None:
    """Works out a node on constants, such as arithmetic on shapes."""
    if node.op == "Constant" and isinstance(value := node.attributes.get("value"), np.ndarray):
        node.constants[node.outputs[0]] = value
        return
    written = WrittenNode.of(node, opset)
    operands = operands or [node.constants[name] for name in node.inputs if name]
    known = [
        TensorInfo("", x.shape, x.dtype, None, x if x.size < _SMALL else None) for x in operands
    ]
    most = max([_MOST_MADE, *(x.size for x in operands)])
    if any(y and y.size > most for y in written.inferred(known)):
        raise ValueError(f"it makes a constant of over {most} elements, which is too large")
    node.constants.update(zip(node.outputs, written(*operands), strict=True))


def results_of(written: WrittenNode, operands: Sequence[TensorInfo]) -> list[TensorInfo]:
    """Where the standard's rules do not tell, a trial does."""
    results = [y for y in written.inferred(operands) if y]
    if len(results) < len([*filter(None, written.proto.output)]):
        if written.proto.op_type in kinds.SIZED_BY_OPERANDS:
            raise Missing(kinds.SIZED_BY_VALUES)
        trial = [np.ones(x.shape, x.dtype) if x.data is None else x.data for x in operands]
        results = [TensorInfo.of(y.shape, y.dtype) for y in written(*trial)]
    for y in results:
        check_shape("the result", y.shape)
    return results


@dataclass(frozen=True)
class OnnxNode(Operator):
    """Any node, with the shape and type of each result for one sample. It runs in numpy."""

    name = "onnx_node"
    node: WrittenNode
    results: tuple[tuple[Shape, DType], ...]
    by_rows: bool = False  # whether each sample of the first operand gives one of the results

    def infer(self, *operands: TensorInfo, to: QParams | None) -> tuple[TensorInfo, ...]:
        (shape, dtype), *others = self.results
        first = TensorInfo.of(shape, to if to and to.dtype == dtype else dtype)
        return first, *(TensorInfo.of(*result) for result in others)

    def mixes_samples(self, y: TensorInfo | tuple[TensorInfo, ...], *operands: TensorInfo) -> bool:
        if self.node.proto.op_type in kinds.ELEMENTWISE:
            return broadcasts_samples(several(y)[0], *operands)
        return not self.by_rows

    def _each_sample(self, samples: int, x: Array, *constants: Array) -> list[Array]:
        """One at a time, since the order of BLAS's sums depends on the size of the batch."""
        results = [self.node(sample, *constants) for sample in np.split(x, samples)]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def plan(
        self, book: Rulebook, y: TensorInfo | tuple[TensorInfo, ...], *operands: TensorInfo
    ) -> Step:
        wanted, op = several(y), self.node.proto.op_type
        if op not in kinds.EXACT and wanted[0].dtype.kind == "f":
            book.rule("float_function", "float32")
        run: Callable[..., list[Array]] = self.node
        samples = wanted[0].size // math.prod(self.results[0][0])
        if self.by_rows and samples > 1:
            run = partial(self._each_sample, samples)

        def compute(*values: Array) -> Array | tuple[Array, ...]:
            results = []
            for result, tensor in zip(run(*values), wanted, strict=True):
                if result.shape != tensor.shape:
                    raise ValueError(f"it gave shape {result.shape}: {kinds.SIZED_BY_VALUES}")
                results.append(result.astype(tensor.dtype, order="C", copy=False))
            return tuple(results) if isinstance(y, tuple) else results[0]

        return Formula(compute)
