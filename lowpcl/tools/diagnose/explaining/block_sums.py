"""One result of a product with weights in blocks, worked out block by block."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lowpcl.core.block_arrays import BlockQArray, from_packed
from lowpcl.core.checks import Shape, Tensor, on_host
from lowpcl.core.tables import Table, Tabular
from lowpcl.presets.block_rules import BlockProduct

_HEADER = (
    *("block", "sum", "w scale", "x scale", "term", "total"),
    *("term with x unrounded", "x rounded to 0"),
)
_FORMULAS = {
    "weight_first": "(sum * w scale) * x scale",
    "scales_first": "sum * (w scale * x scale)",
}


class BlockRow(NamedTuple):
    """`exact` is the block's term if x is not quantized. `erased` of x's values became 0."""

    block: int
    sum: int
    w_scale: np.float32
    x_scale: np.float32
    term: np.float32
    total: np.float32
    exact: float
    erased: int


@dataclass(frozen=True, repr=False)
class BlockExplanation(Tabular):
    """`exact` is the result of the same weights, with x as it was given and before any clamping."""

    title: str
    rows: tuple[BlockRow, ...]
    result: float
    exact: float

    def _table(self) -> Table:
        cells = [(*row[:6], f"{row.exact:.6g}", row.erased) for row in self.rows]
        errors = [abs(float(row.term) - row.exact) for row in self.rows]
        worst = [cells[block] for block in np.argsort(errors, kind="stable")[::-1]]
        return Table(_HEADER, cells, self.title, notable=worst)


def _one_output(w: BlockQArray, column: int) -> BlockQArray:
    p, kept = w.params, slice(column, column + 1)
    params = replace(p, scale=p.scale[kept], zero_point=p.zero_points[kept])
    return from_packed(on_host("w", w.values)[kept], params)


def explain_blocks(step: BlockProduct, x: Tensor, bias: Tensor, index: Shape) -> BlockExplanation:
    """`index` lies within the result, and has no negative entry."""
    *place, column = index
    row, size = on_host("x", x)[tuple(place)][None], step.w.params.block
    step = replace(step, w=_one_output(step.w, column))
    bias = None if bias is None else on_host("bias", bias)[column : column + 1]
    stored = step.quantize_rows(row)[0][0]

    rows, total = [], np.float32(0)
    with np.errstate(all="ignore"):
        products = row[0].astype(np.float64) * step.w.reals()[0]
        for block, found in enumerate(step.terms(row)):
            within = slice(block * size, (block + 1) * size)
            erased = np.count_nonzero(row[0, within]) - np.count_nonzero(stored[block])
            total += (term := found.term[0, 0])
            factors = int(found.sum[0, 0]), found.w_scale[0], found.x_scale[0, 0]
            exact = float(products[within].sum())
            rows.append(BlockRow(block, *factors, term, total, exact, int(erased)))

    result = step.compute(row, bias)[0, 0]
    exact = sum(each.exact for each in rows) + (0 if bias is None else float(bias[0]))
    lines = [
        f"Element {list(index)} of the product is {result!s}. With x unrounded it is {exact:.6g}.",
        f"A term is {_FORMULAS[step.order]}, and the terms are added in order, all in float32.",
    ]
    if bias is not None:
        lines.append(f"The bias, {bias[0]!s}, is added last.")
    if np.isfinite(step.bounds).any():
        lines.append(f"The result is clamped to {list(step.bounds)}.")
    return BlockExplanation("\n".join(lines), tuple(rows), float(result), exact)
