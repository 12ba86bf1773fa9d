"""How kernels/cpu/convolution.cl cuts a convolution into boxes, and where it finds each term."""

import functools
import math
from typing import NamedTuple

import numpy as np

from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import INT32, Array
from lowpcl.tools.networks.operators.windows import Window

STAGE_BYTES, BOX_PIXELS = 1 << 20, 2048
_SPARE_BYTES = 128  # staging writes whole registers
_CACHED_BYTES = 1 << 15  # a stage that stays in the first cache


class Boxes(NamedTuple):
    """Boxes in kernels/cpu/convolution.h, but for its last two fields."""

    rows: int
    columns: int
    panels: int
    line_step: int
    lines_a_row: int
    lines_a_window: int
    lines_an_image: int
    line_pixels: int
    pixel_bytes: int
    steps: int


def _shares(extent: int, threads: int) -> set[int]:
    """Sizes that cut an extent evenly: into one part, or into some parts for each thread."""
    counts = {threads * (factor << n) for n in range(extent.bit_length()) for factor in (1, 3)}
    return {cdiv(extent, count) for count in (1, *counts)}


@functools.lru_cache(maxsize=256)
def plan_boxes(
    window: Window,
    shape: tuple[int, int, int],
    depthwise: bool,
    register: tuple[int, int],
    threads: int,
) -> tuple[Boxes, int, Array] | None:
    """The quickest boxes, their number, and the taps. None if not even one window fits the stage.

    `shape` is (images, channels in, channels out), and `register` is (lanes, terms a lane).
    """
    (batch, depth, outputs), (lanes, terms_a_lane) = shape, register
    (kh, kw), (sy, sx), (dy, dx) = window.size, window.stride, window.dilation
    height, width = window.out
    registers = 2 if depth > lanes else 1  # of a depthwise panel
    pixel_bytes = 4 * lanes * registers if depthwise else 4 * depth // terms_a_lane
    # The rows of a window at which a line is read, and the bytes of that line at which a lane is.
    down = np.arange(0, kh, terms_a_lane if depthwise else 1) * dy
    along = np.arange(kw) * dx * pixel_bytes
    if not depthwise:
        run = np.arange(0, pixel_bytes * (kw if dx == 1 else 1), 4)
        along = run if dx == 1 else np.add.outer(along, run).ravel()
    line_step, steps = math.gcd(sy, *down.tolist()), down.size * along.size
    a_row, a_window = sy // line_step, int(down[-1]) // line_step + 1
    all_rows, all_panels = batch * height, cdiv(outputs, 2 * lanes)

    def line_pixels(columns: int) -> int:
        return (columns - 1) * sx + (kw - 1) * dx + 1

    def staged(rows: int, columns: int) -> int:
        images = min(1 + cdiv(rows - 1, height), batch)
        lines = (rows - images) * a_row + images * max(a_window, a_row if images > 1 else 0)
        return lines * line_pixels(columns) * pixel_bytes

    def count(rows: int, columns: int, panels: int) -> int:
        return cdiv(all_rows, rows) * cdiv(width, columns) * cdiv(all_panels, panels)

    def time(box: tuple[int, int, int]) -> float:
        """For the busiest thread, in steps of one pixel. Fetching a panel costs about 20 pixels."""
        rows, columns, panels = box
        nbytes = staged(rows, columns)
        panel = (rows * columns + 20) * (steps + 8) * (1.1 if nbytes > _CACHED_BYTES else 1)
        staging = nbytes / 32 * (panels if depthwise else 1)
        return cdiv(count(*box), threads) * (500 + staging + panels * panel)

    areas = {(rows, width) for rows in _shares(all_rows, threads)}
    areas |= {(1, columns) for columns in _shares(width, threads)}
    fitting = [
        (rows, columns, panels)
        for rows, columns in sorted(areas)
        if rows * columns <= BOX_PIXELS and staged(rows, columns) + _SPARE_BYTES <= STAGE_BYTES
        for panels in {cdiv(all_panels, parts) for parts in range(1, threads + 1)}
    ]
    if not fitting:
        return None
    box = min(fitting, key=time)
    pitch, an_image = line_pixels(box[1]), (height - 1) * a_row + a_window
    taps = np.add.outer(down // line_step * pitch * pixel_bytes, along)
    boxes = Boxes(*box, line_step, a_row, a_window, an_image, pitch, pixel_bytes, steps)
    return boxes, count(*box), (taps.T if depthwise else taps).astype(INT32).ravel()
