"""What the maps of one layer hold: its weights or input, its output, and where two sides differ."""

from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import Array, Shape
from lowpcl.tools.diagnose.studied_layer import channel_axis
from lowpcl.tools.networks.graph import Model

from .comparison import Comparison, Gaps

NOT_DUMPED, EQUAL, INHERITED, HIGHER, LOWER = range(5)  # what a map of differences holds
_MOST_CELLS = 56  # along a side, so that each has two pixels


class Map(NamedTuple):
    """A matrix to draw. Where it is too large, a cell holds the extreme of its block of values."""

    title: str
    axes: tuple[str, str]  # what the rows and the columns count
    shape: Shape  # of the whole matrix
    block: Shape
    cells: Array
    places: Array  # for each cell, the flat index of the output that a click picks, or -1
    ring: Shape | None  # the chosen row and column
    zero: float | None  # the value that is drawn in white; None in a map of differences


def _shrunk(
    title: str,
    axes: tuple[str, str],
    values: Array,
    places: Array,
    extremity: Array,
    chosen: int,
    zero: float | None = None,
) -> Map:
    """Keep the most extreme value of each block, and its place."""
    block = tuple(-(-size // _MOST_CELLS) for size in values.shape)
    padding = [(0, -size % step) for size, step in zip(values.shape, block, strict=True)]
    padded = np.pad(extremity, padding, constant_values=-1)
    rows, columns = len(padded) // block[0], padded.shape[1] // block[1]
    blocks = padded.reshape(rows, block[0], columns, block[1]).swapaxes(1, 2)
    down, across = np.unravel_index(blocks.reshape(rows, columns, -1).argmax(axis=-1), block)
    kept = np.arange(rows)[:, None] * block[0] + down, np.arange(columns) * block[1] + across
    rings = np.argwhere(places == chosen)
    ring = tuple(rings[0]) if len(rings) == 1 else None
    return Map(title, axes, values.shape, block, values[kept], places[kept], ring, zero)


def _of_values(
    title: str, axes: tuple[str, str], values: Array, places: Array, chosen: int, zero: float
) -> Map:
    distances = np.nan_to_num(np.abs(values.astype(np.float32) - zero), nan=np.inf)
    return _shrunk(title, axes, values, places, distances, chosen, zero)


def _channels_last(model: Model, x: Array) -> Array:
    return np.atleast_2d(np.moveaxis(x, channel_axis(model, x.ndim), -1) if x.ndim else x)


def _is_image(x: Array) -> bool:
    return x.ndim == 4 and 1 not in x.shape[1:3]


def _by_channel(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]).T


class _Output(NamedTuple):
    """The flat index of each of the output's elements, channels last, and the chosen one's."""

    places: Array
    chosen: int
    at: Shape  # where `places` has the chosen one


def _weights(model: Model, number: int, index: int, output: _Output) -> Map:
    layer, tensor = model.layers[number], model.tensors[index]
    w = layer.to_step(index, np.asarray(tensor.data))
    rows = _by_channel(w) if "depthwise" in layer.operator else w.reshape(len(w), -1)
    channels = output.places[output.at[:-1]]  # a click keeps the position, and picks the channel
    places = np.broadcast_to(channels[:, None] if len(channels) == len(rows) else -1, rows.shape)
    return _of_values(
        "Weights", ("channel", "term"), rows, places, output.chosen, tensor.zero_point
    )


def _tensor(c: Comparison, index: int, role: str, output: _Output) -> Map:
    x, tensor = _channels_last(c.model, c.values[index]), c.model.tensors[index]
    zero = tensor.zero_point if tensor.params else 0
    places = output.places if x.shape == output.places.shape else np.broadcast_to(-1, x.shape)
    if not _is_image(x):
        x, places = _by_channel(x), _by_channel(places)
        return _of_values(role, ("channel", "position"), x, places, output.chosen, zero)
    sample, channel = min(output.at[0], len(x) - 1), min(output.at[-1], x.shape[-1] - 1)
    x, places = x[sample, :, :, channel], places[sample, :, :, channel]
    return _of_values(
        f"{role}, channel {channel}", ("row", "column"), x, places, output.chosen, zero
    )


def _differences(c: Comparison, tensor: int, gaps: Gaps, output: _Output) -> list[Map]:
    own = gaps.filled(0)
    kinds = np.where(np.ma.getmaskarray(gaps), np.uint8(NOT_DUMPED), np.uint8(EQUAL))
    if tensor in c.elsewhere:
        kinds[c.elsewhere[tensor] != c.values[tensor]] = INHERITED
    kinds[own > 0], kinds[own < 0] = HIGHER, LOWER
    # A layer's own differences come first, and the largest of them before the others.
    extremity = np.add(kinds.clip(0, HIGHER), np.abs(own), dtype=np.float32)
    kinds, extremity = _channels_last(c.model, kinds), _channels_last(c.model, extremity)
    matrices = _by_channel(kinds), _by_channel(output.places), _by_channel(extremity)
    maps = [_shrunk("Differences", ("channel", "position"), *matrices, output.chosen)]
    if _is_image(kinds):
        sample, channel = output.at[0], output.at[-1]
        extremity[sample, :, :, channel] += 0.25  # among equals, a click keeps the channel
        worst = extremity[sample].argmax(axis=-1, keepdims=True)
        kinds, places, extremity = (
            np.take_along_axis(x[sample], worst, -1)[..., 0]
            for x in (kinds, output.places, extremity)
        )
        by_pixel = _shrunk("Differences by pixel", ("row", "column"), kinds, places, extremity, -1)
        maps.append(by_pixel._replace(ring=output.at[1:3]))
    return maps


def maps_of(c: Comparison, number: int, gaps: "Gaps | None", element: Shape) -> list[Map]:
    """The weights, or else the input; the output; and the differences. Each, if it is known."""
    layer, tensor, tensors = c.model.layers[number], c.findings[number].tensor, c.model.tensors
    if tensor not in c.values or not c.values[tensor].size:
        return []
    y = c.values[tensor]
    places = _channels_last(c.model, np.arange(y.size, dtype=np.int32).reshape(y.shape))
    chosen = int(np.ravel_multi_index(element, y.shape)) if element else 0
    output = _Output(places, chosen, tuple(np.argwhere(places == chosen)[0]))

    maps = []
    constants = [i for i in layer.inputs if tensors[i].data is not None and tensors[i].params]
    if weights := [i for i in constants if len(tensors[i].shape) > 1]:
        maps.append(_weights(c.model, number, weights[0], output))
    elif known := [i for i in layer.inputs if i in c.values and c.values[i].size]:
        maps.append(_tensor(c, known[0], "Input", output))
    maps.append(_tensor(c, tensor, "Output", output))
    if gaps is not None:
        maps += _differences(c, tensor, gaps, output)
    return maps
