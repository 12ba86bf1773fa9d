"""A language model's dense layer, with its scales and float32 result, beside the int32 product."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowpcl.core.values import QArray, QParams, with_params
from lowpcl.opencl.products.matmul import prepare
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.transfers import to_device, to_host
from lowpcl.reference import fully_connected
from lowpcl.tools.networks.opencl_functions import FUNCTIONS

from .timing import Contender, Measurement, race
from .workloads import Workload, on_gpu

_CPU_SHAPES = ((128, 1536, 384), (128, 384, 1536), (1024, 1024, 1024), (16, 8192, 8192))
_GPU_SHAPES = ((16, 16384, 8192), (4096, 4096, 4096), (16384, 2048, 4096), (2048, 8192, 8192))
_INPUTS = 600  # more than lowpcl keeps constants for, so each call must send its own scales
_CHECKED_ROWS = 8


def _w8a8(work: Workload) -> Contender:
    """A scale for each row and each column, and a float32 bias. The rows' scales keep changing."""
    (m, n, _), rng = work.shape, np.random.default_rng(0)
    w, bias = QArray(work.b.values.T, work.b.params.scale, axis=0), rng.standard_normal(n, "f")
    options: dict[str, Any] = {"to": "float32", "like": "onnxruntime"}
    values, prepared = to_device(work.a.values) if on_gpu() else work.a.values, prepare(w)
    inputs = itertools.cycle(
        [with_params(values, QParams(s, axis=0)) for s in rng.uniform(0.01, 0.1, (_INPUTS, m))]
    )

    def run() -> tuple[QArray, Any]:
        x = next(inputs)
        return x, FUNCTIONS.fully_connected(x, prepared, bias, **options)

    def is_right(x: QArray, y: Any) -> bool:
        rows = np.linspace(0, m - 1, min(m, _CHECKED_ROWS)).astype(int)
        some = QArray(work.a.values[rows], x.params.scale[rows], axis=0)
        return np.array_equal(to_host(y)[rows], fully_connected(some, w, bias, **options))

    def check(first: tuple[QArray, Any]) -> bool:
        """The later calls are repeats, as the timed ones are."""
        return all(is_right(*result) for result in (first, run(), run()))

    return Contender("lowpcl W8A8", run, check, default_queue().finish)


def w8a8_suite(shapes: Sequence[tuple[int, int, int]] | None, rounds: int) -> Iterator[Measurement]:
    for shape in shapes or (_GPU_SHAPES if on_gpu() else _CPU_SHAPES):
        work = Workload(shape, fused=False)
        contenders = [_w8a8(work), replace(work.contender("lowpcl int32"), peer=True)]
        yield from race(
            "w8a8", "x".join(map(str, shape)), work.operations, "OP", contenders, rounds
        )
