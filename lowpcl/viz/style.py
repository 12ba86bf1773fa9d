"""The look that all figures share, and how they reach a notebook."""

import functools
import io
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import matplotlib
from matplotlib import rcsetup
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442")
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW = PALETTE
GREY, INK = "#999999", "#222222"
WIDTH = 840  # of every figure, in pixels

_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    # A yellow line is too faint on white.
    "axes.prop_cycle": rcsetup.cycler(color=(*PALETTE[:-1], INK)),
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "text.parse_math": False,  # labels may be users' text
}
_P = ParamSpec("_P")


class Picture(Figure):
    """A matplotlib figure that shows itself in a notebook, without pyplot."""

    def _repr_png_(self) -> bytes:
        return to_png(self)

    def __repr__(self) -> str:
        return "<Figure>"


def to_png(figure: Figure) -> bytes:
    canvas: Any = FigureCanvasAgg(figure)
    with matplotlib.rc_context(_STYLE):
        pixels, size = canvas.print_to_buffer()
    return encode_png(Image.frombytes("RGBA", size, pixels).convert("RGB"))


def encode_png(image: Image.Image) -> bytes:
    """With a palette of colours, which takes a third of the bytes."""
    file = io.BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(file, "png")
    return file.getvalue()


def styled(draw: Callable[_P, Picture]) -> Callable[_P, Picture]:
    """Draw in lowpcl's style, and leave the user's own settings as they are."""

    @functools.wraps(draw)
    def in_style(*args: _P.args, **kwargs: _P.kwargs) -> Picture:
        with matplotlib.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return in_style


def panels(
    widths: int | Sequence[float] = 1,
    height: float = 3.2,
    *,
    left: float = 0.8,
    right: float = 0.2,
    top: float = 0.4,
    bottom: float = 0.55,
    gap: float = 0.9,
) -> tuple[Picture, list[Any]]:
    """A row of axes. Margins are in inches, and fixed: fitting them would double each redraw."""
    shares = [1.0] * widths if isinstance(widths, int) else widths
    width = WIDTH / 100
    figure, axes = Picture((width, height), dpi=100, facecolor="white"), []
    room = width - left - right - gap * (len(shares) - 1)
    for share in shares:
        size = room * share / sum(shares)
        box = left / width, bottom / height, size / width, 1 - (top + bottom) / height
        axes.append(figure.add_axes(box))
        left += size + gap
    return figure, axes


def canvas(height: int, width: int = WIDTH) -> tuple[Picture, Any]:
    """A figure with bare axes, which count pixels from its top left corner."""
    figure = Picture((width / 100, height / 100), dpi=100, facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return figure, axes
