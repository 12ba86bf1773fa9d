"""A fused int8 product in Triton, with tensor descriptors, as a peer on NVIDIA GPUs."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from .workloads import Workload

# Tile rows, columns and terms; stages; warps; whether one program stays on each multiprocessor.
_CONFIGURATIONS = (
    (128, 256, 128, 4, 8, False),
    (128, 256, 128, 4, 8, True),
    (128, 256, 128, 3, 8, True),
    (256, 128, 128, 4, 8, False),
    (128, 128, 128, 3, 4, False),
    (128, 128, 64, 3, 4, False),
)


def _product(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    terms: tl.tensor,
    scales: tl.tensor,
    zero_point: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    tile_rows, band = tl.cdiv(m, rows), 16 * tl.cdiv(n, columns)
    for tile in tl.range(tl.program_id(0), tile_rows * tl.cdiv(n, columns), tl.num_programs(0)):
        first = tile // band * 16
        height = min(tile_rows - first, 16)
        top, left = (first + tile % band % height) * rows, tile % band // height * columns
        sums = tl.zeros((rows, columns), tl.int32)
        for t in range(0, k, depth):
            sums = tl.dot(a.load([top, t]), b.load([left, t]).T, sums, out_dtype=tl.int32)
        j = left + tl.arange(0, columns)
        sums += tl.load(terms + j, j < n)[None, :]
        scaled = sums.to(tl.float32) * tl.load(scales + j, j < n)[None, :]
        y = tl.extra.libdevice.float2int_rn(scaled) + zero_point
        out.store([top, left], tl.minimum(tl.maximum(y, -128), 127).to(tl.int8))


_kernel = triton.jit(_product)


def fastest_product(work: Workload, a: Any, b_transposed: Any) -> Callable[[], Any]:
    """The quickest of the configurations that fit the card, as a call that returns its output."""
    m, n, k = work.shape
    assert work.stage is not None
    out = torch.empty((m, n), dtype=torch.int8, device="cuda")
    terms = -work.a.params.zero_point * b_transposed.sum(1, dtype=torch.int32)
    vectors = terms, torch.tensor(work.stage.multiplier, device="cuda"), work.to.zero_point
    processors = torch.cuda.get_device_properties(a.device).multi_processor_count
    timed = []
    for rows, columns, depth, stages, warps, stays in _CONFIGURATIONS:
        tiles = triton.cdiv(m, rows) * triton.cdiv(n, columns)
        boxes = (a, [rows, depth]), (b_transposed, [columns, depth]), (out, [rows, columns])
        launch = functools.partial(
            _kernel[(min(tiles, processors) if stays else tiles,)],
            *(TensorDescriptor.from_tensor(*box) for box in boxes),
            *vectors,
            *(m, n, k, rows, columns, depth),
            num_stages=stages,
            num_warps=warps,
        )
        try:
            timed.append((triton.testing.do_bench(launch, 5, 25, return_mode="median"), launch))
        except triton.OutOfResources:
            continue
    fastest = min(timed, key=lambda entry: entry[0])[1]

    def run() -> Any:
        fastest()
        return out

    return run
