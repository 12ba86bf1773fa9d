"""The product that benchmarks and tuning time, and the check of its result."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.blocks import Blocks
from lowpcl.core.checks import INT8, INT32, Array
from lowpcl.core.stages import Stage
from lowpcl.core.values import QArray, QParams, with_params
from lowpcl.opencl.products.matmul import matmul, prepare
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.opencl.runtime.transfers import to_device
from lowpcl.presets.weighted import output_stage
from lowpcl.reference import products as reference

from .timing import Contender

_CHECKED_OPERATIONS = 2**35  # a larger product is checked on a sample of its rows


def on_gpu() -> bool:
    return target_of(default_queue()).features.gpu


def check_shape(shape: Any) -> tuple[int, int, int]:
    if not isinstance(shape, tuple | list) or len(shape) != 3:
        raise ValueError(f"shape is {shape!r}; pass (M, N, K)")
    m, n, k = (checks.as_integer("each size in a shape", size, 1) for size in shape)
    return m, n, k


def random_bytes(rng: np.random.Generator, *shape: int) -> Array:
    return rng.integers(-128, 128, shape, INT8)


class Workload:
    """Full-range int8 operands. If `fused`, a layer: zero point, per-channel scales, int8 out."""

    def __init__(self, shape: tuple[int, int, int], fused: bool) -> None:
        m, n, k = shape
        rng = np.random.default_rng(0)
        self.case = f"{m}x{n}x{k} {'int8' if fused else 'int32'}"
        self.shape, self.operations, self.fused = shape, 2 * m * n * k, fused
        self.a = QArray(random_bytes(rng, m, k), 0.02, -3 if fused else 0)
        self.b = QArray(random_bytes(rng, k, n), rng.uniform(0.005, 0.01, n), axis=1)
        self.to = QParams(0.02 * k**0.5, 5)  # spreads the results over most of int8
        self.stage = self.stage_like("xnnpack")
        count = min(m, max(_CHECKED_OPERATIONS // (2 * n * k), 2))
        self._rows = np.linspace(0, m - 1, count).astype(int)
        self._expected: dict[Stage | None, Array] = {}

    def stage_like(self, like: str) -> Stage | None:
        scales = self.a.params.scale, self.b.params.scale
        return output_stage(*scales, self.to, like=like) if self.fused else None

    def is_right(self, result: Array, stage: Stage | None = None) -> bool:
        stage = stage or self.stage
        if stage not in self._expected:
            rows = with_params(self.a.values[self._rows], self.a.params)
            self._expected[stage] = reference.matmul(rows, self.b, stage=stage)
        return np.array_equal(result[self._rows], self._expected[stage])

    @functools.cached_property
    def _weights(self) -> QArray:
        return prepare(self.b)

    def contender(
        self, name: str, strategy: str = "auto", blocks: Blocks | None = None, stage: Any = None
    ) -> Contender:
        """The public call with prepared weights: numpy in and out, or on a GPU, device arrays."""
        stage = stage or self.stage
        call: Callable[..., Any] = functools.partial(
            matmul, b=self._weights, stage=stage, strategy=strategy, blocks=blocks
        )
        right = functools.partial(self.is_right, stage=stage)
        if not on_gpu():
            return Contender(name, functools.partial(call, self.a), right)
        out = to_device(np.zeros(self.shape[:2], INT8 if self.fused else INT32))
        run = functools.partial(call, to_device(self.a), out=out)
        return Contender(name, run, lambda result: right(result.get()), out.queue.finish)
