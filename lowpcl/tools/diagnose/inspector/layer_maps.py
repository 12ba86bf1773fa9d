"""One layer in pictures: its weights, its output, and where two sides differ in it.

All are drawn on one pair of axes. Axes and ticks for each would triple the time of a redraw.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch, Rectangle

from lowpcl.core.checks import Array, Shape
from lowpcl.tools.diagnose.studied_layer import channel_axis
from lowpcl.tools.networks.graph import Model
from lowpcl.viz.charts import SIGNED
from lowpcl.viz.style import BLUE, GREY, INK, PURPLE, RED, Picture, canvas, styled

from .comparison import Comparison, Gaps

_HEIGHT, _ROW = 140, 195  # pixels, of a panel and from one row of them to the next
_MOST_CHANNELS, _MOST_CELLS = 32, (48, 128)
# What a cell of a map holds, as bits, since one cell may stand for many values.
_COMPARED, _INHERITED, _HIGHER, _LOWER = 1, 2, 4, 8
_LOOKS = {
    _HIGHER | _LOWER: ("both", PURPLE),
    _HIGHER: ("higher", BLUE),
    _LOWER: ("lower", RED),
    _INHERITED: ("inherited from earlier layers", "#F2CE7E"),
    _COMPARED: ("same", "white"),
    0: ("not dumped", "#DDDDDD"),
}
_LOOK_OF = [next(look for bits, look in _LOOKS.items() if n & bits == bits) for n in range(16)]


class _Panel(NamedTuple):
    axes: Any
    left: int
    top: int
    width: int

    def show(self, colours: Array, title: str, down: str, across: str) -> None:
        axes, left, top, width = self
        extent = left, left + width, top + _HEIGHT, top
        axes.imshow(colours, aspect="auto", interpolation="nearest", extent=extent)
        axes.add_artist(Rectangle((left, top), width, _HEIGHT, fill=False, ec=GREY))
        axes.text(left, top - 7, title)
        axes.text(left + width / 2, top + _HEIGHT + 15, across, ha="center", size=8.5)
        axes.text(
            left - 5, top + _HEIGHT / 2, down, ha="right", va="center", size=8.5, rotation=-90
        )

    def heat(self, cells: Array, title: str, down: str, across: str) -> None:
        """Blue where positive and orange where negative."""
        shown = cells[:: 1 + len(cells) // 400, :: 1 + cells.shape[1] // 400].astype(float)
        reach = np.abs(shown[np.isfinite(shown)]).max(initial=0) or 1
        colours = SIGNED.with_extremes(bad="#DDDDDD")(0.5 + shown / reach / 2, bytes=True)
        self.show(colours, title, down, across)

    def map(self, bits: Array, chosen: Array, title: str, down: str, across: str) -> set[Any]:
        """Shrunk so that no difference is lost or too small to see. Returns the looks it used."""
        cells, (rows, columns) = bits, bits.shape
        for axis, (size, most) in enumerate(zip(bits.shape, _MOST_CELLS, strict=True)):
            cells = np.bitwise_or.reduceat(cells, np.unique(np.arange(most) * size // most), axis)
        colours = to_rgba_array([colour for _, colour in _LOOK_OF])[cells]
        shared = f"; a cell stands for about {bits.size / cells.size:,.0f} values"
        across = _counting(across, columns) + shared * (
            bits.size > 2 * cells.size and self.width > 300
        )
        self.show(colours, title, _counting(down, rows), across)
        y, x = (np.argwhere(chosen)[0] + 0.5) / bits.shape * (_HEIGHT, self.width)
        self.axes.plot(self.left + x, self.top + y, "o", ms=13, mfc="none", mec=INK)
        return {_LOOK_OF[n] for n in np.unique(cells)}


def _counting(name: str, count: int) -> str:
    return f"{name} 0" + f" to {count - 1:,}" * (count > 1)


def _span(values: Array) -> str:
    return f"from {values.min():.5g} to {values.max():.5g}"


def _channels_last(model: Model, x: Array) -> Array:
    return np.atleast_2d(np.moveaxis(x, channel_axis(model, x.ndim), -1) if x.ndim else x)


def _is_image(x: Array) -> bool:
    return x.ndim == 4 and 1 not in x.shape[1:3]


def _by_channel(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]).T


def _centred(model: Model, index: int, values: Array) -> Array:
    """With real zero at 0, which is drawn in white."""
    tensor = model.tensors[index]
    return values - np.float32(tensor.zero_point if tensor.params else 0)


def _draw_weights(panel: _Panel, model: Model, number: int, index: int) -> None:
    layer = model.layers[number]
    w = layer.to_step(index, np.asarray(model.tensors[index].data))
    rows = _by_channel(w) if "depthwise" in layer.operator else w.reshape(len(w), -1)
    labels = _counting("channel", len(rows)), _counting("term", rows.shape[1])
    panel.heat(_centred(model, index, rows), f"Weights, {_span(w)}", *labels)


def _mosaic(image: Array) -> Array:
    """An image's channels side by side, with lines of NaN between them."""
    count = image.shape[-1]
    across = min(math.ceil(math.sqrt(2 * count)), count)
    tiles = np.pad(image, ((0, 1), (0, 1), (0, -count % across)), constant_values=np.nan)
    tiles = tiles.reshape(*tiles.shape[:2], -1, across).transpose(2, 0, 3, 1)
    return tiles.reshape(tiles.shape[0] * tiles.shape[1], -1)[:-1, :-1]


def _draw_tensor(panel: _Panel, c: Comparison, index: int, role: str, sample: int) -> None:
    x = _channels_last(c.model, c.values[index])
    if _is_image(x):
        sample, step = min(sample, len(x) - 1), 1 + max(x.shape[1:3]) // 100
        image = _centred(c.model, index, x[sample, ::step, ::step, :_MOST_CHANNELS])
        cells = _mosaic(image)
        labels = "", f"sample {sample}, a tile for each {_counting('channel', image.shape[-1])}"
    else:
        cells = _centred(c.model, index, _by_channel(x))
        labels = _counting("channel", len(cells)), _counting("position", cells.shape[1])
    panel.heat(cells, f"{role}, {_span(x)}", *labels)


def _bits(c: Comparison, number: int, gaps: Gaps) -> Array:
    tensor, own = c.findings[number].tensor, gaps.filled(0)
    inherited = tensor in c.elsewhere and c.elsewhere[tensor] != c.values[tensor]
    holds = {
        _COMPARED: ~np.ma.getmaskarray(gaps),
        _INHERITED: inherited,
        _HIGHER: own > 0,
        _LOWER: own < 0,
    }
    return np.asarray(sum(np.uint8(bit) * where for bit, where in holds.items()))


def _draw_maps(axes: Any, c: Comparison, number: int, gaps: Gaps, element: Shape) -> None:
    chosen = np.zeros(gaps.shape, bool)
    chosen[element] = True
    bits, chosen = (_channels_last(c.model, x) for x in (_bits(c, number, gaps), chosen))
    title, top = f"Where {c.sides[1]} differs from {c.sides[0]}", 25 + _ROW
    panel = _Panel(axes, 40, top, 590 if _is_image(bits) else 780)
    used = panel.map(_by_channel(bits), _by_channel(chosen), title, "channel", "position")
    if _is_image(bits):
        pixels = np.bitwise_or.reduce(bits[element[0]], -1), np.max(chosen[element[0]], -1)
        title = f"Sample {element[0]}, by pixel"
        used |= _Panel(axes, 680, top, 140).map(*pixels, title, "row", "column")
    keys = [Patch(fc=look[1], ec=GREY, label=look[0]) for look in _LOOKS.values() if look in used]
    axes.legend(handles=keys, loc="lower left", ncols=6, borderaxespad=0.1, columnspacing=1.2)


@styled
def plot_layer(c: Comparison, number: int, gaps: "Gaps | None", element: Shape) -> Picture:
    """The weights, or else the input, and the output. Below, the differences, if they are known."""
    figure, axes = canvas(_ROW if gaps is None else 2 * _ROW + 25)
    layer, output, tensors = c.model.layers[number], c.findings[number].tensor, c.model.tensors
    left, right = _Panel(axes, 40, 25, 360), _Panel(axes, 450, 25, 370)
    sample = element[0] if element else 0
    constants = [i for i in layer.inputs if tensors[i].data is not None and tensors[i].params]
    if weights := [i for i in constants if len(tensors[i].shape) > 1]:
        _draw_weights(left, c.model, number, weights[0])
    elif known := [i for i in layer.inputs if i in c.values]:
        _draw_tensor(left, c, known[0], "Input", sample)
    if output in c.values:
        _draw_tensor(right, c, output, "Output", sample)
    if gaps is not None:
        _draw_maps(axes, c, number, gaps, element)
    return figure
