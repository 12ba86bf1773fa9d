"""Pictures of which bytes go where: leftovers and packed layouts."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.patches import Patch

from lowpcl import reference
from lowpcl.core import checks
from lowpcl.core.blocks import Access, leftover_accesses

from .charts import draw_cells
from .style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY, Picture, panels, styled

_HUES = LinearSegmentedColormap.from_list("blocks", [BLUE, GREY, ORANGE, GREEN, PURPLE])
_KINDS = {
    "": ("white", ""),
    "S": (SKY, "S: loaded and stored"),
    "L": ("#D9EDF9", "L: only loaded"),
    "P": (GREY, "P: padding"),
    "!": (RED, "!: outside the row"),
}


@styled
def accesses(width: int, vector_size: int, scheme: str = "shifted") -> Picture:
    """What each work-item touches in a row of `width` elements.

    `scheme` is "naive", "padded", "partial" (the last block) or "shifted" (the first block).
    """
    checks.check_choice("scheme", scheme, ("naive", "padded", "partial", "shifted"))
    items = leftover_accesses(checks.as_integer("width", width, 1, 64), vector_size)
    end = len(items) * vector_size
    if scheme != "shifted":
        limit = width if scheme == "partial" else end
        spans = (range(at, min(at + vector_size, limit)) for at in range(0, end, vector_size))
        items = [Access(span, span) for span in spans]
    kinds = np.full((len(items), end), "")
    for row, item in zip(kinds, items, strict=True):
        row[item.loads], row[item.stores] = "L", "S"
    kinds[:, width:][kinds[:, width:] == "S"] = "P" if scheme == "padded" else "!"
    colours = to_rgba_array([_KINDS[kind][0] for kind in kinds.flat]).reshape(*kinds.shape, 4)
    figure, (axes,) = panels(1, 2.9, left=0.7, right=2.0)
    draw_cells(axes, colours, kinds)
    axes.axvline(width - 0.5, color=INK, lw=2.5)
    axes.set(xlabel="element (the row ends at the black line)", ylabel="work-item", anchor="W")
    axes.set(xticks=range(0, end, 1 + end // 21), yticks=range(0, len(items), 1 + len(items) // 9))
    axes.set_title(f"{scheme.capitalize()}: width {width}, vectors of {vector_size}")
    used = [Patch(color=c, label=label) for k, (c, label) in _KINDS.items() if k and k in kinds]
    figure.legend(handles=used, loc="center right")
    return figure


@styled
def packing(
    shape: tuple[int, int],
    m0: int,
    k0: int,
    v0: int = 1,
    *,
    interleave: bool = False,
    transpose: bool = False,
) -> Picture:
    """A matrix of `shape` with its elements numbered, and where `reshape_lhs` puts each."""
    m, k = (checks.as_integer("each size in shape", size, 1, 32) for size in shape)
    numbers = np.arange(1, m * k + 1, dtype=np.float32).reshape(m, k)
    packed = reference.reshape_lhs(numbers, m0, k0, v0, interleave=interleave, transpose=transpose)
    # Each row of blocks has its hue, which grows paler from block to block.
    hues = _HUES(np.linspace(0, 1, -(-m // m0)))[np.arange(m) // m0, None, :3]
    strengths = np.linspace(0.8, 0.3, -(-k // k0))[np.arange(k) // k0, None]
    colours = np.vstack([np.ones(3), (1 - strengths * (1 - hues)).reshape(-1, 3)])
    step = m0 * k0 * v0
    # A long row goes on over several lines, so that its numbers stay legible.
    line = max(n for n in range(1, 25) if not packed.shape[1] % n and not (n % step and step % n))
    lines = packed.shape[1] // line
    height = 0.75 + min(max(1.95 * m / k, 4.9 * len(packed) * lines / line), 2.8)
    figure, (left, right) = panels((1, 2.5), height, left=0.45, gap=0.9, bottom=0.35)
    for axes, grid in ((left, numbers.astype(int)), (right, packed.astype(int).reshape(-1, line))):
        draw_cells(axes, colours[grid], grid.astype(str) if grid.size <= 400 else None)
        axes.set_anchor("NW")
    left.set(title="A: a colour per block", xlabel=f"K = {k}", ylabel=f"M = {m}")
    rows = range(0, len(packed), 1 + len(packed) // 12)
    right.hlines(np.arange(1, len(packed)) * lines - 0.5, -0.5, line - 0.5, INK)
    right.set_yticks([r * lines for r in rows], [f"row {r}" for r in rows])
    right.set(title=f"Packed, shape {packed.shape}; 0 is fill", xlabel="memory, read like text")
    return figure
