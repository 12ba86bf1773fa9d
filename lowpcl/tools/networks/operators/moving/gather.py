"""Operators that pick parts of a tensor by their indices."""

import math
from dataclasses import dataclass

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT16, INT32, INT64, Array, Shape
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams, check_axis
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.resizing.resize import Resample, Taps
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula, on_bytes
from lowpcl.tools.networks.tensors import TensorInfo

from .movement import moved


class Gathering(Operator):
    """Sees x as [outer, lines, inner], and picks lines."""

    def axes(self, x: TensorInfo, indices: TensorInfo) -> range:
        """The axes of x that make up the lines."""
        raise NotImplementedError

    def lines(self, x: TensorInfo, indices: Array) -> Array:
        raise NotImplementedError

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo, indices: TensorInfo) -> Step:
        axes = self.axes(x, indices)
        parts = x.shape[: axes.start], (), x.shape[axes.start : axes.stop], x.shape[axes.stop :]
        image = tuple(map(math.prod, parts))

        def resample(values: Array) -> Resample:
            lines = self.lines(x, values).ravel()
            return Resample(y, image, Taps.picking(np.zeros(1, INT64)), Taps.picking(lines))

        if indices.data is not None:
            return on_bytes(resample(indices.data), x)
        return Formula(lambda values, computed: resample(computed).compute(values))


def _check_indices(indices: TensorInfo) -> None:
    checks.as_dtype("the dtype of indices", indices.dtype, (INT16, INT32, INT64))


def _within(indices: Array, sizes: int | Shape) -> Array:
    inside = (indices >= 0) & (indices < np.asarray(sizes))
    checks.require_all("indices", indices, inside, f"keep them from 0 to below {sizes}")
    return indices.astype(np.int64)


@dataclass(frozen=True)
class Gather(Gathering):
    """As numpy.take. x and the indices share their first `batch_dims` axes."""

    name = "gather"
    axis: int = 0
    batch_dims: int = 0

    def _places(self, x: TensorInfo, rank: int) -> tuple[int, int]:
        shared = checks.as_integer("batch_dims", self.batch_dims, -rank, rank)
        if shared < 0:
            shared += rank
        return check_axis(self.axis, x.shape), shared

    def infer(self, x: TensorInfo, indices: TensorInfo, *, to: QParams | None) -> TensorInfo:
        _check_indices(indices)
        axis, shared = self._places(x, len(indices.shape))
        if shared > axis or x.shape[:shared] != indices.shape[:shared]:
            raise ValueError(
                f"batch_dims is {self.batch_dims}, but x has shape {x.shape} and indices "
                f"{indices.shape}; make so many first axes agree, all before axis {axis}"
            )
        if indices.data is not None:
            _within(indices.data, x.shape[axis])
        return moved(x, (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]), to)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo, indices: TensorInfo) -> bool:
        axis, shared = self._places(x, len(indices.shape))
        if x.data is not None:  # an embedding
            return axis > 0 or not indices.shape
        return axis == 0 or (indices.data is None) != (shared > 0)

    def axes(self, x: TensorInfo, indices: TensorInfo) -> range:
        axis, shared = self._places(x, len(indices.shape))
        return range(0 if shared else axis, axis + 1)

    def lines(self, x: TensorInfo, indices: Array) -> Array:
        axis, shared = self._places(x, indices.ndim)
        lines = _within(indices, x.shape[axis])
        if not shared:
            return lines
        batches, between = math.prod(x.shape[:shared]), math.prod(x.shape[shared:axis])
        starts = np.arange(batches * between).reshape(batches, between, 1) * x.shape[axis]
        return starts + lines.reshape(batches, 1, math.prod(indices.shape[shared:]))


@dataclass(frozen=True)
class GatherNd(Gathering):
    """The last axis of the indices holds a position in the first axes of x."""

    name = "gather_nd"

    def infer(self, x: TensorInfo, indices: TensorInfo, *, to: QParams | None) -> TensorInfo:
        _check_indices(indices)
        if not indices.shape or not 0 < indices.shape[-1] <= len(x.shape):
            raise ValueError(
                f"indices has shape {indices.shape}; make its last size 1 to {len(x.shape)}"
            )
        if indices.data is not None:
            self.lines(x, indices.data)
        return moved(x, (*indices.shape[:-1], *x.shape[indices.shape[-1] :]), to)

    def axes(self, x: TensorInfo, indices: TensorInfo) -> range:
        return range(indices.shape[-1])

    def lines(self, x: TensorInfo, indices: Array) -> Array:
        sizes = x.shape[: indices.shape[-1]]
        positions = _within(indices, sizes).reshape(-1, len(sizes))
        return np.asarray(np.ravel_multi_index(tuple(positions.T), sizes))
