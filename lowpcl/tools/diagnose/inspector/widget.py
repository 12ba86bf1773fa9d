"""One widget from a whole network down to one element: `inspect`."""

import io
import re
from html import escape
from typing import Any

import ipywidgets
import numpy as np
from PIL import Image

from lowpcl.core import checks
from lowpcl.core.checks import Shape
from lowpcl.core.tables import Table
from lowpcl.presets import Like
from lowpcl.tools.diagnose.explaining.explain import explain
from lowpcl.tools.networks.graph import OWN, RIVAL, Model
from lowpcl.viz.style import Picture, encode_png, to_png
from lowpcl.viz.widgets import display_with_still

from .comparison import DIFFERS, UNKNOWN, Comparison, Gaps, against_a_board, between_runtimes
from .graph_picture import Grid, plot_graph
from .layer_maps import plot_layer

_MOST_ELEMENTS = 200
_MODELS_OWN = OWN, RIVAL
# A picture cannot be clicked, so a clear button lies over each layer of the graph.
_STYLE = """
.lowpcl-graph { position: relative; max-width: 840px; flex: none }
.lowpcl-graph > * { margin: 0; width: 100% }
.lowpcl-graph .widget-toggle-buttons { position: absolute; inset: 0 }
.lowpcl-graph .widget-toggle-buttons button.widget-toggle-button {
  position: absolute; margin: 0; padding: 0; opacity: 1; box-shadow: none;
  background: none !important; color: transparent !important }
.lowpcl-graph button:is(:hover, :focus-visible) { outline: 2px solid #777 !important }
.lowpcl-graph button.mod-active { outline: 3px solid #222 !important }
.lowpcl-inspector .widget-html-content { line-height: 1.4; min-width: 0 }
.lowpcl-inspector p { margin: 0.3em 0 }
.lowpcl-inspector :is(td, th) { padding: 0 1.2em 0 0; overflow-wrap: anywhere }
"""
_BUTTON = (
    ".lowpcl-%d button:nth-child(%d) { left: %.2f%%; top: %.2f%%; width: %.2f%%; height: %.2f%% }"
)


def _paragraphs(text: str) -> str:
    lines = "".join(f"<p>{escape(line)}</p>" for line in text.splitlines())
    return f'<div class="tex2jax_ignore mathjax_ignore">{lines}</div>'


def _range(values: Any) -> str:
    low, high = np.min(values), np.max(values)
    return f"{low:.6g}" + f" to {high:.6g}" * bool(high != low)


def _parameters(c: Comparison, number: int) -> Table:
    layer, found, rows = c.model.layers[number], c.findings[number], []
    roles = {i: f"from layer {n}" for n, each in enumerate(c.model.layers) for i in each.outputs}
    roles |= dict.fromkeys(layer.outputs, "output")
    for index in (*layer.inputs, *layer.outputs):
        t = c.model.tensors[index]
        role = roles.get(index, "input" if t.data is None else "constant")
        params = map(_range, (t.params.scale, t.params.zero_point)) if t.params else ("", "")
        name = t.name if len(t.name) <= 60 else f"{t.name[:57]}..."
        rows.append((role, index, "x".join(map(str, t.shape)), t.dtype, *params, name))
    options = ", ".join(f"{name}={v}" for name, v in layer.options.items() if v is not None)
    title = f"Layer {number}, {layer.opcode}: {found.note}.\n{options}"
    return Table(("role", "tensor", "shape", "dtype", "scale", "zero point", "name"), rows, title)


def _differing(gaps: "Gaps | None") -> list[tuple[str, Shape]]:
    """The first elements that differ, each with its label in the menu."""
    if gaps is None:
        return []
    flat = np.flatnonzero(gaps.filled(0))[:_MOST_ELEMENTS]
    indices = [tuple(map(int, np.unravel_index(i, gaps.shape))) for i in flat]
    return [(f"{list(index)}, by {gaps[index]:+g}", index) for index in indices]


class Inspector(ipywidgets.VBox):  # type: ignore[misc]
    """What `inspect` returns. `controls` has "layer", "element", "index" and "steps" by name."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._comparison, self.verdict = comparison, comparison.verdict
        self._gaps: Gaps | None = None
        self._element: Shape = ()
        self._is_moving = False
        layers, found = comparison.model.layers, comparison.findings
        wide = {"style": {"description_width": "initial"}, "layout": {"width": "auto"}}
        presets = [(preset.name, preset) for preset in comparison.presets]
        self.controls = {
            "layer": ipywidgets.ToggleButtons(
                options=range(len(layers)),
                value=next((n for n, f in enumerate(found) if f.state == DIFFERS), 0),
                tooltips=[f"layer {n}, {layer.opcode}" for n, layer in enumerate(layers)],
            ),
            "element": ipywidgets.Dropdown(description="differing element", **wide),
            "index": ipywidgets.Text(description="or any index", continuous_update=False, **wide),
            "steps": ipywidgets.Dropdown(options=presets, description="steps of", **wide),
        }
        self.graph = ipywidgets.Image(value=to_png(plot_graph(comparison)), format="png")
        self.image = ipywidgets.Image(format="png", layout={"width": "840px", "max_width": "100%"})
        self.parameters, self.explanation = ipywidgets.HTML(), ipywidgets.HTML()
        self.children = self._arranged()
        self.add_class("lowpcl-inspector")
        self._show_layer()
        self.controls["layer"].observe(self._show_layer, "index")
        self.controls["element"].observe(self._pick_element, "value")
        self.controls["index"].observe(self._show_element, "value")
        self.controls["steps"].observe(self._show_element, "index")

    def _arranged(self) -> list[Any]:
        (layer, *menus), count = self.controls.values(), len(self._comparison.findings)
        places = [_BUTTON % (count, n + 1, *Grid(count).shares(n)) for n in range(count)]
        heading = f"<style>{_STYLE}{''.join(places)}</style>"
        heading += _paragraphs(f"{self.verdict}\nClick on a layer.")
        graph = ipywidgets.VBox([self.graph, layer])
        graph.add_class("lowpcl-graph").add_class(f"lowpcl-{count}")
        bar = ipywidgets.HBox(menus, layout={"flex_flow": "wrap", "grid_gap": "2px 20px"})
        return [ipywidgets.HTML(heading), graph, self.parameters, self.image, bar, self.explanation]

    def _show_layer(self, _change: object = None) -> None:
        c, number, menu = self._comparison, self.controls["layer"].value, self.controls["element"]
        self._gaps = None if c.findings[number].state == UNKNOWN else c.own(number)
        self.parameters.value = _parameters(c, number).html()
        self._element = (0,) * len(c.model.tensors[c.findings[number].tensor].shape)
        choices = _differing(self._gaps)
        self._element = choices[0][1] if choices else self._element
        self._is_moving = True  # the controls follow, and must not draw the picture once each
        menu.options, menu.disabled = choices or [("none", None)], not choices
        menu.index, self.controls["index"].value = 0, ", ".join(map(str, self._element))
        self._is_moving = False
        self._show_element()

    def _pick_element(self, change: Any) -> None:
        if change.new is not None and not self._is_moving:
            self.controls["index"].value = ", ".join(map(str, change.new))

    def _show_element(self, _change: object = None) -> None:
        if self._is_moving:
            return
        try:
            self.explanation.value = self._explained()
        except (ValueError, OverflowError) as error:
            self.explanation.value = _paragraphs(f"No steps to show: {error}.")
        self.image.value = to_png(self.plot_layer())

    def _explained(self) -> str:
        c, number, typed = self._comparison, self.controls["layer"].value, self.controls["index"]
        if self._gaps is None:
            raise ValueError("this layer was not compared")
        index, shape = tuple(map(int, re.findall(r"-?\d+", typed.value))), self._gaps.shape
        if len(index) != len(shape) or not all(
            0 <= i < n for i, n in zip(index, shape, strict=True)
        ):
            raise ValueError(f"the index is {typed.value!r}; type one that is in shape {shape}")
        self._element, gap = index, self._gaps[index]
        said = f"is {abs(gap):g} {'higher' if gap > 0 else 'lower'} than" if gap else "equals"
        said = f"At {list(index)}, {c.sides[1]} {said} {c.sides[0]}, given the same inputs."
        said = f"The dump does not reach {list(index)}." if gap is np.ma.masked else said
        operands = {i: c.values[i] for i in c.model.layers[number].inputs if i in c.values}
        try:
            why = explain(c.model, operands, index, layer=number, like=self.controls["steps"].value)
        except ValueError as error:
            return _paragraphs(f"{said}\nHere {error}.")
        return _paragraphs(said) + why._repr_html_()

    def plot(self) -> Picture:
        """The graph, as a matplotlib figure."""
        return plot_graph(self._comparison)

    def plot_layer(self) -> Picture:
        """The chosen layer's pictures, as a matplotlib figure."""
        return plot_layer(self._comparison, self.controls["layer"].value, self._gaps, self._element)

    def __repr__(self) -> str:
        return self.verdict

    def _ipython_display_(self) -> None:
        pictures = [Image.open(io.BytesIO(part.value)) for part in (self.graph, self.image)]
        stacked = np.concatenate([np.asarray(picture.convert("RGB")) for picture in pictures])
        words = _paragraphs(self.verdict) + self.parameters.value + self.explanation.value
        display_with_still(self, encode_png(Image.fromarray(stacked)), words)


def inspect(
    model: Model, x: Any, *, like: Like | tuple[Like, Like] = _MODELS_OWN, dumps: Any = None
) -> Inspector:
    """A widget that shows where two runtimes part on a model, or where a board goes wrong.

    The network is a graph. Click on a layer for its parameters, weights, output and map of
    differences, and choose an element for its arithmetic, step by step. Needs no OpenCL.

    `like` is two presets. Left out, they are the model's own: TFLite Micro and XNNPACK for a
    .tflite file. With `dumps`, as `verify` takes them, the board is held against `like`, or the
    first of two; left out, against the preset that fits it best.

    >>> from lowpcl import QArray, QParams
    >>> w = QArray(np.int8([[5], [8]]), 0.25)
    >>> model = Model.start((1, 1), QParams(1.0)).then("fully_connected", w, to=QParams(1.0))
    >>> inspect(model, np.int8([[1]]))
    tflite-micro and xnnpack first diverge at layer 0, FULLY_CONNECTED.
    """
    checks.check_instance("model", model, Model)
    if not model.layers:
        raise ValueError("model has no layers; pass one with something to inspect")
    likes = list(like) if isinstance(like, tuple | list) else [like]
    if len(likes) != 2 and (dumps is None or len(likes) != 1):
        raise ValueError(
            f"like is {like!r}; pass two presets, such as ('tflite-micro', 'xnnpack'), "
            "or one and dumps"
        )
    if dumps is None:
        return Inspector(between_runtimes(model, x, *likes))
    return Inspector(against_a_board(model, x, dumps, None if like is _MODELS_OWN else likes[0]))
