"""A layer's maps side by side, and which element lies under a click.

Pillow draws them several times faster than matplotlib, so a click is answered at once.
"""

import functools
from typing import NamedTuple

import numpy as np
from matplotlib.font_manager import findfont
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageColor, ImageDraw, ImageFont

from lowpcl.core.checks import Array
from lowpcl.viz.charts import SIGNED
from lowpcl.viz.style import BLUE, GREY, INK, RED

from .layer_maps import EQUAL, HIGHER, INHERITED, LOWER, NOT_DUMPED, Map

WIDTH, HEIGHT = 610, 196  # in pixels, as are all places here
_TOP, _SIDE, _LABELS, _RING = 20, 112, 40, 6
_KEY_TOP, _KEY_ENTRY = _TOP + _SIDE + 36, 86
_LOOKS = {
    NOT_DUMPED: ("not dumped", "#DDDDDD"),
    EQUAL: ("same", "white"),
    INHERITED: ("inherited", "#F2CE7E"),
    HIGHER: ("higher", BLUE),
    LOWER: ("lower", RED),
}


class Frame(NamedTuple):
    """Where a map lies in the picture."""

    map: Map
    left: int
    width: int

    def pixel(self, row: float, column: float) -> tuple[float, float]:
        rows, columns = np.multiply(self.map.cells.shape, self.map.block)
        return self.left + (column + 0.5) / columns * self.width, _TOP + (row + 0.5) / rows * _SIDE


def _frames(maps: list[Map]) -> list[Frame]:
    room = (WIDTH - 8) // max(len(maps), 3)
    return [Frame(each, n * room + _LABELS, room - _LABELS) for n, each in enumerate(maps)]


def place_at(maps: list[Map], x: float, y: float) -> int | None:
    """The flat index of the output's element that is drawn at this pixel, if one is."""
    for frame in _frames(maps):
        down, across = (y - _TOP) / _SIDE, (x - frame.left) / frame.width
        if 0 <= down < 1 and 0 <= across < 1:
            rows, columns = frame.map.places.shape
            place = int(frame.map.places[int(down * rows), int(across * columns)])
            return place if place >= 0 else None
    return None


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(findfont("DejaVu Sans"), size)  # matplotlib ships it


def _write(
    picture: Image.Image, x: float, y: float, text: str, anchor: str, size: int = 10
) -> None:
    """`anchor` says where in the text (x, y) is, in Pillow's letters: "rm" is right and middle."""
    ImageDraw.Draw(picture).text((x, y), text, INK, _font(size), anchor)


def _paint(
    picture: Image.Image, colours: Array, left: int, top: int, size: tuple[int, int]
) -> None:
    cells = Image.fromarray(colours[..., :3].astype(np.uint8))
    picture.paste(cells.resize(size, Image.Resampling.NEAREST), (left, top))
    border = left - 1, top - 1, left + size[0], top + size[1]
    ImageDraw.Draw(picture).rectangle(border, outline=GREY)


def _draw_values(picture: Image.Image, frame: Frame, zero: float) -> None:
    """Blue above real zero and orange below it, with a key underneath."""
    cells = np.ma.masked_invalid(frame.map.cells.astype(float))
    low, high = cells.filled(zero).min(initial=zero), cells.filled(zero).max(initial=zero)
    reach = max(high - zero, zero - low) or 1

    def colours(values: Array) -> Array:
        shares = 0.5 + (values - zero) / reach / 2
        return np.asarray(SIGNED.with_extremes(bad=GREY)(shares, bytes=True))

    _paint(picture, colours(cells), frame.left, _TOP, (frame.width, _SIDE))
    _paint(
        picture, colours(np.linspace([low], [high], 32).T), frame.left, _KEY_TOP, (frame.width, 7)
    )
    _write(picture, frame.left, _KEY_TOP + 17, f"{low:.5g}", "lm")
    _write(picture, frame.left + frame.width, _KEY_TOP + 17, f"{high:.5g}", "rm")


def _draw_differences(picture: Image.Image, frames: list[Frame]) -> None:
    """With one key for them all."""
    palette = np.array([ImageColor.getrgb(colour) for _, colour in _LOOKS.values()])
    for frame in frames:
        _paint(picture, palette[frame.map.cells], frame.left, _TOP, (frame.width, _SIDE))
    kinds = sorted({kind for frame in frames for kind in frame.map.cells.flat})
    for number, kind in enumerate(kinds):
        column, row = divmod(number, 2)
        left, top = frames[0].left + column * _KEY_ENTRY, _KEY_TOP + 14 * row
        _paint(picture, palette[None, [kind]], left, top, (8, 8))
        _write(picture, left + 13, top + 4, _LOOKS[kind][0], "lm")


def _ticks(count: int) -> list[tuple[int, str]]:
    places = MaxNLocator(3, integer=True, min_n_ticks=1).tick_values(0, max(count - 1, 1))
    ticks = [int(place) for place in places if 0 <= place < count]
    return [(tick, f"{tick / 1000:g}k" if tick and count > 2000 else str(tick)) for tick in ticks]


def _draw_labels(picture: Image.Image, frame: Frame) -> None:
    pen, shown = ImageDraw.Draw(picture), frame.map
    left, right, bottom = frame.left, frame.left + frame.width, _TOP + _SIDE
    for row, label in _ticks(shown.shape[0]):
        _, y = frame.pixel(row, 0)
        pen.line((left - 4, y, left - 1, y), GREY)
        _write(picture, left - 6, y, label, "rm")
    for column, label in _ticks(shown.shape[1]):
        x, _ = frame.pixel(0, column)
        pen.line((x, bottom, x, bottom + 3), GREY)
        _write(picture, x, bottom + 11, label, "mm")
    _write(picture, right, _TOP - 12, shown.title, "rm", 11)
    names = "{} \N{DOWNWARDS ARROW}  {} \N{RIGHTWARDS ARROW}".format(*shown.axes)
    _write(picture, right, bottom + 24, names, "rm")
    if shown.ring is not None:
        x, y = frame.pixel(*shown.ring)
        pen.ellipse((x - _RING, y - _RING, x + _RING, y + _RING), outline=INK, width=2)


def draw_maps(maps: list[Map]) -> Image.Image:
    picture, placed = Image.new("RGB", (WIDTH, HEIGHT), "white"), _frames(maps)
    _draw_differences(picture, [frame for frame in placed if frame.map.zero is None])
    for frame in placed:
        if frame.map.zero is not None:
            _draw_values(picture, frame, frame.map.zero)
        _draw_labels(picture, frame)
    return picture
