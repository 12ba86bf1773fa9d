"""A model in the making, and one node on its way to become layers of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lowpcl.core.checks import Array
from lowpcl.core.values import QParams
from lowpcl.tools.networks.layers import Axes, Layer, Spelling, infer, usual_step
from lowpcl.tools.networks.operators.base import with_defaults
from lowpcl.tools.networks.tensors import TensorInfo

from .file import Node

# By rank. A sequence is an image of one row.
_CHANNELS_LAST: dict[int, Axes] = {3: (0, None, 2, 1), 4: (0, 2, 3, 1)}


@dataclass
class Graph:
    opset: int
    open_batch: bool
    tensors: dict[int, TensorInfo] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    in_memory: dict[int, Axes] = field(default_factory=dict)  # how results lie there

    def include(self, tensor: TensorInfo) -> int:
        self.tensors[len(self.tensors)] = tensor
        return len(self.tensors) - 1


@dataclass
class Draft:
    """A node, with its quantized or plain `operands`, and the parameters of its result.

    Where the file has float `weights` or a `bias`, these are their real values.
    """

    graph: Graph
    node: Node
    operands: list[int]
    to: QParams | None = None
    spelling: Spelling | None = None
    is_real: bool = False  # whether the operands are integers that stand for the node's floats
    weights: Array | None = None
    bias: Array | None = None

    @property
    def x(self) -> TensorInfo:
        return self.operand(0)

    def operand(self, slot: int) -> TensorInfo:
        return self.graph.tensors[self.operands[slot]]

    def constant(self, name: str, data: Array, params: QParams | None = None) -> int:
        return self.graph.include(TensorInfo(name, data.shape, data.dtype, params, data))

    def add(self, operator: str, axes: Axes = (), of: Sequence[Axes] = (), **options: Any) -> None:
        """Adds a layer that sees its results through `axes`, and its operands through `of`.

        Without `of`, they are seen as the results are.
        """
        graph, inputs, first = self.graph, tuple(self.operands), len(self.graph.tensors)
        seen_as = dict(zip(inputs, of or [axes] * len(inputs), strict=False))
        layer = Layer(operator, inputs, first, with_defaults(operator, options), axes=seen_as)
        operands = [layer.seen(index, graph.tensors[index]) for index in inputs]
        results = infer(layer.definition, operands, self.to)
        outputs = range(first, first + len(results))
        seen_as |= dict.fromkeys(outputs, axes)
        for name, index, y in zip(self.node.outputs, outputs, results, strict=True):
            graph.include(replace(y, name=name, shape=layer.file_index(index, y.shape)))
            graph.in_memory[index] = axes
        layer = replace(layer, more_outputs=(*outputs[1:],), label=self.node.label)
        layer = replace(layer, overflow="wrap", spelling=self.spelling)
        usual_step(layer, graph.tensors, "onnxruntime")
        graph.layers.append(layer)

    def prepare(
        self,
        slot: int,
        operator: str,
        axes: Axes,
        to: QParams | None,
        *more: int,
        spelling: Spelling | None = None,
        **options: Any,
    ) -> None:
        """Adds a layer that changes one operand."""
        name = f"{self.node.outputs[0]}/operand {slot}/{operator}"
        node = replace(self.node, outputs=[name])
        draft = Draft(self.graph, node, [self.operands[slot], *more], to, spelling)
        draft.add(operator, axes, [axes], **options)
        self.operands[slot] = self.graph.layers[-1].output

    def as_it_lies(self) -> Axes:
        """For operators that take any order of axes: that in which an operand lies in memory."""
        ranks = {i: len(self.graph.tensors[i].shape) for i in self.operands}
        rank = max(ranks.values())
        found = [self.graph.in_memory.get(i) for i in self.operands if ranks[i] == rank]
        return _CHANNELS_LAST[rank] if _CHANNELS_LAST.get(rank, "") in found else ()

    def as_images(self) -> Axes:
        rank = len(self.x.shape)
        if rank not in _CHANNELS_LAST:
            raise ValueError(f"x has shape {self.x.shape}; lowpcl takes 3 or 4 dimensions")
        self.node.require(channels_last=0)
        return _CHANNELS_LAST[rank]
