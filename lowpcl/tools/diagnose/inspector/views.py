"""The inspector's two parts that need code in the browser: the graph, and a picture to click on."""

from html import escape
from pathlib import Path

import anywidget
import traitlets

from .comparison import DIFFERS, Comparison
from .graph_picture import FILLS, SIGNS, states_shown
from .layout import BOX_HEIGHT, Box, Layout

_HERE = Path(__file__).parent


def _box(box: Box, attributes: str, fill: str, sign: str, tooltip: str) -> str:
    return (
        f'<g transform="translate({box.x:.0f} {box.y:.0f})" {attributes}>'
        f"<title>{escape(tooltip)}</title>"
        f'<rect x="{-box.width / 2:.0f}" y="{-BOX_HEIGHT / 2}" width="{box.width:.0f}" '
        f'height="{BOX_HEIGHT}" rx="3" fill="{fill}"/>'
        f'<text y="-2">{escape(box.operator)}{sign}</text><text y="11">{box.shape}</text></g>'
    )


def _graph(c: Comparison, layout: Layout) -> str:
    parts = []
    for arrow in layout.arrows:
        corners = " ".join(f"{x:.0f},{y:.0f}" for x, y in arrow.points)
        parts.append(
            f'<path data-from="{arrow.source}" data-to="{arrow.target}" '
            f'd="M{corners} m0,0 l-2,-4 h4 z"/>'
        )
    for number, (layer, found) in enumerate(zip(c.model.layers, c.findings, strict=True)):
        names = [c.model.tensors[index].name for index in layer.outputs]
        tooltip = "\n".join([f"layer {number}, {layer.opcode}", *names])  # searches look here
        attributes = f'data-layer="{number}" data-differs="{found.state == DIFFERS}"'
        box = layout.boxes[number]
        parts.append(_box(box, attributes, FILLS[found.state], SIGNS[found.state], tooltip))
    for box in layout.boxes[len(c.findings) :]:
        parts.append(_box(box, 'class="given"', "white", "", box.operator))
    return f'<svg viewBox="0 0 {layout.width:.0f} {layout.height:.0f}">{"".join(parts)}</svg>'


def _key(c: Comparison) -> str:
    return "".join(
        f'<span><i style="background:{FILLS[state]}"></i>{state}{SIGNS[state]}</span>'
        for state in states_shown(c)
    )


class GraphView(anywidget.AnyWidget):
    """The graph, to pan, zoom and search. `value` is the number of the chosen layer."""

    _esm = (_HERE / "graph.js").read_text(encoding="utf-8")
    _css = (_HERE / "inspector.css").read_text(encoding="utf-8")
    svg = traitlets.Unicode().tag(sync=True)
    key = traitlets.Unicode().tag(sync=True)
    value = traitlets.Int().tag(sync=True)

    def __init__(self, c: Comparison, layout: Layout, value: int) -> None:
        super().__init__(svg=_graph(c, layout), key=_key(c), value=value)


class PictureView(anywidget.AnyWidget):
    """`value` is a PNG. A click sends the message {"x": ..., "y": ...}, in the picture's pixels."""

    _esm = (_HERE / "picture.js").read_text(encoding="utf-8")
    value = traitlets.Bytes().tag(sync=True)
