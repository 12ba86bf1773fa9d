"""One widget from a whole network down to one element: `inspect`."""

import io
import re
from typing import Any

import ipywidgets
import numpy as np
from PIL import Image

from lowpcl.core import checks
from lowpcl.core.checks import Shape
from lowpcl.core.tables import folded, paragraphs
from lowpcl.presets import Like
from lowpcl.tools.networks.graph import OWN, RIVAL, Model
from lowpcl.tools.networks.inputs import fitted
from lowpcl.viz.style import WIDTH, Picture, canvas, encode_png, to_png
from lowpcl.viz.widgets import display_with_still

from .comparison import DIFFERS, UNKNOWN, Comparison, Gaps, against_a_board, between_runtimes
from .descriptions import describe_element, describe_layer
from .graph_picture import plot_graph
from .layer_maps import Map, maps_of
from .layout import lay_out
from .map_picture import draw_maps, place_at
from .views import GraphView, PictureView

_MOST_ELEMENTS = 200
_STILL_HEIGHT = 280  # pixels
_MODELS_OWN = OWN, RIVAL


def _index(place: int, shape: Shape) -> Shape:
    return tuple(map(int, np.unravel_index(place, shape)))


def _differing(gaps: "Gaps | None") -> list[tuple[str, Shape]]:
    """The first elements that differ, each with its label in the menu."""
    if gaps is None:
        return []
    places = np.flatnonzero(gaps.filled(0))[:_MOST_ELEMENTS]
    indices = [_index(place, gaps.shape) for place in places]
    return [(f"{list(index)}, by {gaps[index]:+g}", index) for index in indices]


def _labelled(kind: Any, description: str, width: str = "auto", **options: Any) -> Any:
    style = {"description_width": "initial"}
    return kind(description=description, style=style, layout={"width": width}, **options)


class Inspector(ipywidgets.VBox):  # type: ignore[misc]
    """What `inspect` returns. `controls` has "layer", "element", "index" and "steps" by name."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._comparison, self.verdict = comparison, comparison.verdict
        self._layout = lay_out(comparison.model)
        self._gaps: Gaps | None = None
        self._maps: list[Map] = []
        self._is_moving = False
        first = next((n for n, f in enumerate(comparison.findings) if f.state == DIFFERS), 0)
        presets = [(preset.name, preset) for preset in comparison.presets]
        self.controls = {
            "layer": GraphView(comparison, self._layout, first),
            "element": _labelled(ipywidgets.Dropdown, "differing"),
            "index": _labelled(ipywidgets.Text, "index", "160px", continuous_update=False),
            "steps": _labelled(ipywidgets.Dropdown, "steps of", options=presets),
        }
        self.image = PictureView()
        self.parameters, self.explanation = ipywidgets.HTML(), ipywidgets.HTML()
        self._arrange()
        self._show_layer()
        self.controls["layer"].observe(self._show_layer, "value")
        self.controls["element"].observe(self._pick_from_menu, "value")
        self.controls["index"].observe(self._show_element, "value")
        self.controls["steps"].observe(self._show_element, "index")
        self.image.on_msg(self._pick_from_map)

    def _arrange(self) -> None:
        graph, *menus = self.controls.values()
        bar = ipywidgets.HBox(menus, layout={"flex_flow": "wrap", "grid_gap": "0 8px"})
        layer = ipywidgets.VBox([self.parameters, self.image, bar, self.explanation])
        panes = ipywidgets.HBox([graph, layer.add_class("lowpcl-layer")])
        verdict = ipywidgets.HTML(paragraphs(" ".join(self.verdict.splitlines())))
        self.children = verdict.add_class("lowpcl-verdict"), panes.add_class("lowpcl-panes")
        self.add_class("lowpcl-inspector")

    @property
    def _number(self) -> int:
        return int(self.controls["layer"].value)

    @property
    def _shape(self) -> Shape:
        """Of the chosen layer's output, for the whole batch."""
        c = self._comparison
        tensor = c.findings[self._number].tensor
        return tuple(c.values.get(tensor, c.model.tensors[tensor]).shape)

    def _show_layer(self, _change: object = None) -> None:
        c, menu = self._comparison, self.controls["element"]
        self._gaps = None if c.findings[self._number].state == UNKNOWN else c.own(self._number)
        self.parameters.value = describe_layer(c, self._number)
        choices = _differing(self._gaps)
        self._is_moving = True  # the controls follow, and must not draw the picture once each
        menu.options, menu.disabled = choices or [("none", None)], not choices
        menu.index = 0
        self._choose(menu.value or self._largest_element())
        self._is_moving = False
        self._show_element()

    def _largest_element(self) -> Shape:
        """Where nothing differs, this says most: in a classifier's output it is the winner."""
        c = self._comparison
        y = c.values.get(c.findings[self._number].tensor, np.empty(0))
        return _index(int(y.argmax()), y.shape) if y.size else (0,) * len(self._shape)

    def _choose(self, element: Shape) -> None:
        self.controls["index"].value = ", ".join(map(str, element))

    def _pick_from_menu(self, change: Any) -> None:
        if change.new is not None and not self._is_moving:
            self._choose(change.new)

    def _pick_from_map(self, _picture: object, click: dict[str, float], _buffers: object) -> None:
        if (place := place_at(self._maps, click["x"], click["y"])) is not None:
            self._choose(_index(place, self._shape))

    def _show_element(self, _change: object = None) -> None:
        if self._is_moving:
            return
        c, typed, shape = self._comparison, self.controls["index"].value, self._shape
        element = tuple(map(int, re.findall(r"-?\d+", typed)))
        if len(element) != len(shape) or not all(
            0 <= i < max(size, 1) for i, size in zip(element, shape, strict=True)
        ):
            advice = f"The index is {typed!r}; type one that is in shape {shape}."
            self.explanation.value = paragraphs(advice)
            return
        menu = self.controls["element"]
        if not menu.disabled:  # so that it never names another element than the chosen one
            menu.value = element if element in dict(menu.options).values() else None
        like = self.controls["steps"].value
        self.explanation.value = describe_element(c, self._number, self._gaps, element, like)
        self._maps = maps_of(c, self._number, self._gaps, element)
        self.image.value = encode_png(draw_maps(self._maps))

    def plot(self) -> Picture:
        """The whole graph, as a matplotlib figure."""
        return plot_graph(self._comparison, self._layout, self._number)

    def plot_layer(self) -> Picture:
        """The chosen layer's maps, as a matplotlib figure."""
        maps = draw_maps(self._maps)
        figure, axes = canvas(maps.height, maps.width)
        axes.imshow(maps, extent=(0, maps.width, maps.height, 0), interpolation="nearest")
        return figure

    def __repr__(self) -> str:
        return self.verdict

    def _still(self) -> bytes:
        """The graph around the chosen layer, and beside it the maps."""
        window = plot_graph(self._comparison, self._layout, self._number, _STILL_HEIGHT)
        graph, maps = Image.open(io.BytesIO(to_png(window))), draw_maps(self._maps)
        still = Image.new("RGB", (WIDTH, _STILL_HEIGHT), "white")
        still.paste(graph)
        still.paste(maps, (graph.width, (_STILL_HEIGHT - maps.height) // 2))
        return encode_png(still)

    def _ipython_display_(self) -> None:
        words = paragraphs(self.verdict) + self.parameters.value
        words += folded("The steps of the marked element", self.explanation.value)
        display_with_still(self, self._still(), words)


def inspect(
    model: Model, x: Any, *, like: Like | tuple[Like, Like] = _MODELS_OWN, dumps: Any = None
) -> Inspector:
    """A widget that shows where two runtimes part on a model, or where a board goes wrong.

    The network is a graph, to pan, zoom and search. Click on a layer for maps of its weights,
    output and differences, and on a map for that element's arithmetic. Needs no OpenCL.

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
    model = fitted(model, x)
    if dumps is None:
        return Inspector(between_runtimes(model, x, *likes))
    return Inspector(against_a_board(model, x, dumps, None if like is _MODELS_OWN else likes[0]))
