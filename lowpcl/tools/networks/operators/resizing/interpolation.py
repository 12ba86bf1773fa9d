"""ONNX's Resize, which has many ways to place a pixel, and three to blend four."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.fixed_point import fma
from lowpcl.core.scaling import saturate
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.moving.movement import moved
from lowpcl.tools.networks.operators.operands import check_image, check_quantized, check_to, decode
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula, on_bytes
from lowpcl.tools.networks.operators.windows import Pair, as_pair
from lowpcl.tools.networks.tensors import TensorInfo

from .resize import Resample, Taps

_ORIGINS = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at.astype(float) - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at.astype(float) + 0.5),
}
_LINEAR = ("linear", "linear_truncated", "linear_fixed_point")


def _kept_shares(size: int) -> Array:
    """On an axis that keeps its size, the last line is blended with itself, half and half."""
    shares = np.zeros(size, FLOAT32)
    shares[-1] = 0.5
    return shares


@dataclass(frozen=True)
class Interpolate(Operator):
    """`mode` is how the nearest pixel is found, or how four are blended.

    "simple" rounds down where it enlarges, and else up. "linear" blends real numbers. The other two
    blend stored integers, and drop the fraction.

    The runtime blends a batch of sequences as one volume, from eight values. `sequences` is how
    many it takes at once, or 0 for any number. It is None for images.
    """

    name = "interpolate"
    size: Pair
    scale: tuple[float, float]  # of new to old, which `size` may have rounded down
    origin: str = "half_pixel"
    mode: str = "round_prefer_floor"
    sequences: int | None = None

    def __post_init__(self) -> None:
        checks.check_choice("origin", self.origin, _ORIGINS)
        checks.check_choice("mode", self.mode, (*_NEAREST, "simple", *_LINEAR))
        self._set(size=as_pair("size", self.size))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_image(x)
        shape = (x.shape[0], *self.size, x.shape[3])
        if self.mode != "linear" or x.dtype == FLOAT32:
            return moved(x, shape, to)
        return TensorInfo.of(shape, check_to(to, check_quantized("x", x)))

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return self.sequences == 0  # the last one rounds otherwise

    def _taps(self, old: int, new: int, scale: float) -> Taps:
        at = np.arange(new, dtype=FLOAT32)
        if self.origin == "align_corners":
            at = at * np.float32(old - 1) / np.float32(max(new - 1, 1))
        elif self.origin == "asymmetric":
            at = at / np.float32(scale)
        elif new > 1 or self.origin == "half_pixel":
            at = (at + 0.5) / np.float32(scale) - 0.5
        at = np.clip(at, 0, old - 1)
        if self.mode not in _LINEAR:
            whole = _NEAREST.get(self.mode, np.ceil if scale < 1 else np.floor)
            return Taps.picking(whole(at).astype(np.int64))
        first = at.astype(np.int64)
        share = np.where(first == old - 1, np.float32(0.5), at % 1)
        return Taps(first, np.minimum(first + 1, old - 1), share)

    def _weights(self, x: TensorInfo, rows: Taps, columns: Taps) -> list[Array]:
        """Of the four corners. A volume has those twice."""
        v, u = rows.share[:, None, None], columns.share[:, None]
        if self.mode == "linear_fixed_point":
            v, u = (np.floor(share * 1024).astype(float) / 1024 for share in (v, u))
        if self.sequences is None:
            return [across * down for down in (1 - v, v) for across in (1 - u, u)]
        v = _kept_shares(x.shape[3])
        t = np.resize(_kept_shares(self.sequences or x.shape[0]), (x.shape[0], 1, 1, 1))
        corners = [across * down for down in (1 - v, v) for across in (1 - u, u)]
        return [corner * deep for deep in (1 - t, t) for corner in corners]

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        rows, columns = map(self._taps, x.shape[1:3], self.size, self.scale)
        if self.mode not in _LINEAR:
            return on_bytes(Resample(y, x.shape, rows, columns), x)
        is_fused = book.rule("interpolate", x.dtype.name).rounding == "fused"
        weights = self._weights(x, rows, columns)

        def blend(image: Array) -> Array:
            corners = [image.take(i, 1).take(j, 2) for i in rows[:2] for j in columns[:2]]
            first, second, *others = zip(weights, cycle(corners))
            total: Array = second[0] * second[1]
            for weight, corner in (first, *others):
                if is_fused and self.mode != "linear_fixed_point":
                    total = fma(weight, corner, total)
                else:
                    total = total + weight * corner
            return total

        def of_reals(q: Array) -> Array:
            steps = blend(decode(q, x.per_tensor)) / y.scale
            return saturate(np.rint(steps) + y.zero_point, y.dtype)

        if self.mode != "linear":
            return Formula(lambda q: saturate(np.trunc(blend(q)), y.dtype))
        return Formula(blend if x.dtype == FLOAT32 else of_reals)
