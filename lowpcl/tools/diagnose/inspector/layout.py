"""Where a network's boxes and arrows lie, in pixels. Data flows downward."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from grandalf.graphs import Edge, Graph, Vertex
from grandalf.layouts import SugiyamaLayout, VertexViewer

from lowpcl.core.checks import Array
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.tensors import TensorInfo

BOX_HEIGHT, LETTER_WIDTH = 30, 6.2
_MARGIN, _GAP_ACROSS, _GAP_DOWN = 12, 10, 16
_LONGEST_OPERATOR = 32


class Box(NamedTuple):
    """x and y are its centre."""

    operator: str
    shape: str
    x: float
    y: float
    width: float


class Arrow(NamedTuple):
    source: int
    target: int
    points: Array


class Layout(NamedTuple):
    """The layers' boxes are in their order. After them come the model's inputs and its state."""

    boxes: list[Box]
    arrows: list[Arrow]
    width: float
    height: float


@dataclass
class _Route:
    """grandalf reports here the centres that an edge passes, one in each row."""

    centres: list[tuple[float, float]] = field(default_factory=list)

    def setpath(self, centres: list[tuple[float, float]]) -> None:
        self.centres = centres


def _given(model: Model) -> dict[int, str]:
    return dict.fromkeys(model.inputs, "input") | {state.tensor: "state" for state in model.state}


def links(model: Model) -> Iterator[tuple[int, int]]:
    """From the box that gives a tensor to each layer that reads it."""
    makers = {i: number for number, layer in enumerate(model.layers) for i in layer.outputs}
    makers |= {i: number for number, i in enumerate(_given(model), len(model.layers))}
    for number, layer in enumerate(model.layers):
        for source in sorted({makers[i] for i in layer.inputs if i in makers}):
            yield source, number


def shape_of(tensor: TensorInfo) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, tensor.shape)) or "scalar"


def _labels(model: Model) -> Iterator[tuple[str, str]]:
    for number, layer in enumerate(model.layers):
        yield f"{number} {layer.opcode[:_LONGEST_OPERATOR]}", shape_of(model.tensors[layer.output])
    for index, role in _given(model).items():
        yield role, shape_of(model.tensors[index])


def _around_boxes(centres: Array, source: Box, target: Box) -> Array:
    """An arrow's corners. It moves sideways only between rows, where there are no boxes."""
    half = BOX_HEIGHT / 2
    start = np.clip(centres[1, 0], source.x - source.width / 4, source.x + source.width / 4)
    end = np.clip(centres[-2, 0], target.x - target.width / 4, target.x + target.width / 4)
    between = [(x, y + side) for x, y in centres[1:-1] for side in (-half, half)]
    return np.array([(start, source.y + half), *between, (end, target.y - half)])


def lay_out(model: Model) -> Layout:
    """By Sugiyama's method, which puts each box below its sources and avoids crossings."""
    labels, pairs = list(_labels(model)), list(links(model))
    vertices = [Vertex(label) for label in labels]
    for vertex in vertices:
        letters = max(map(len, vertex.data)) + 3  # room for a sign
        vertex.view = VertexViewer(LETTER_WIDTH * letters, BOX_HEIGHT)
    edges = [Edge(vertices[source], vertices[target]) for source, target in pairs]
    for edge in edges:
        edge.view = _Route()

    # grandalf wants the graph in one piece, so an unseen root holds every box that has no source.
    root, fed = Vertex(), {target for _, target in pairs}
    root.view = VertexViewer(0, 0)
    holding = [Edge(root, vertex) for number, vertex in enumerate(vertices) if number not in fed]
    method = SugiyamaLayout(Graph([root, *vertices], holding + edges).C[0])
    method.xspace, method.yspace, method.dw = _GAP_ACROSS, _GAP_DOWN, 0
    method.init_all(roots=[root], inverted_edges=[], optimize=True)
    method.draw()

    corners = [
        np.add(vertex.view.xy, (side * vertex.view.w / 2, side * BOX_HEIGHT / 2))
        for vertex in vertices
        for side in (-1, 1)
    ]
    reached = np.array([*corners, *(centre for edge in edges for centre in edge.view.centres)])
    origin = reached.min(axis=0) - _MARGIN
    boxes = []
    for vertex in vertices:
        (operator, shape), (x, y) = vertex.data, vertex.view.xy - origin
        boxes.append(Box(operator, shape, x, y, vertex.view.w))
    arrows = [
        Arrow(a, b, _around_boxes(edge.view.centres - origin, boxes[a], boxes[b]))
        for (a, b), edge in zip(pairs, edges, strict=True)
    ]
    return Layout(boxes, arrows, *(reached.max(axis=0) - origin + _MARGIN))
