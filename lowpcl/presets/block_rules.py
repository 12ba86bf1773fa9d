"""How runtimes round weights into blocks, and multiply by them. Each float step is in float32."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowpcl.core import block_arrays, checks
from lowpcl.core.block_arrays import BLOCK_TYPES, BlockParams, BlockQArray, in_blocks, pack, unpack
from lowpcl.core.checks import FLOAT32, INT8, Array, Shape, Tensor
from lowpcl.core.fixed_point import round_away
from lowpcl.core.scaling import ACTIVATIONS
from lowpcl.core.steps import Step

from .preset import Like, as_preset
from .rule import Rules

# A block of x with nothing larger counts as zeros. So no step meets a denormal, which some devices
# flush. A float16 scale is 0 long before.
NEGLIGIBLE = 2.0**-40


@dataclass(frozen=True)
class RoundedBlocks(Step):
    """Weights in steps of their blocks' scales. ggml inverts a scale before it rounds that."""

    params: BlockParams
    inverse: Array

    def compute(self, x: Array) -> Array:
        p, kind = self.params, BLOCK_TYPES[self.params.dtype]
        steps = in_blocks(x, p.block) * self.inverse[..., None]
        if kind.bits == 8:
            return pack(round_away(steps), p.dtype)
        middle = (p.zero_points[..., None] + kind.lift).astype(FLOAT32) + np.float32(0.5)
        return pack(np.floor(steps + middle).clip(0, 15) - kind.lift, p.dtype)


def _choose_scales(blocks: Array, dtype: str) -> Array:
    if dtype == "int8":
        return np.asarray(np.abs(blocks).max(-1) / np.float32(127))
    if dtype == "uint4":
        return np.asarray((blocks.max(-1, initial=0) - blocks.min(-1, initial=0)) / np.float32(15))
    # The first weight of the largest size becomes -8, which has no positive twin.
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)[..., 0]
    return np.where(extreme == 0, np.float32(0), extreme) / np.float32(-8)


def plan_blocks(
    x: object, dtype: object, block: int, like: Like | None, others: tuple[object, ...]
) -> tuple[Array, RoundedBlocks]:
    """For the function `quantize`: x as float32, and the step that rounds and packs it."""
    if others != (None, False, None, "even"):
        raise ValueError(f"block is {block}; leave out to, symmetric, axis and ties")
    x = checks.as_reals("x", x)
    dtype, block = block_arrays.check_blocks(x.shape, "int4" if dtype is None else dtype, block)
    scale_type = as_preset(like or "ggml").rule("block_weights", dtype).rounding
    blocks = in_blocks(x, block)
    with np.errstate(all="ignore"):
        exact = _choose_scales(blocks, dtype)
        scale, inverse = exact.astype(scale_type), np.float32(1) / exact
    remedy = f"it must fit {scale_type}, so pass smaller weights"
    checks.require_all("the scale of block ", exact, np.isfinite(scale), remedy)
    inverse[~np.isfinite(inverse)] = 0
    zero_point: int | Array = 0
    if dtype == "uint4":
        zero_point = np.rint(-blocks.min(-1, initial=0) * inverse).astype(INT8)
    return x, RoundedBlocks(BlockParams(scale, zero_point, dtype, block, x.shape[-1]), inverse)


class BlockTerm(NamedTuple):
    """What one block adds to the results: x_scale is [M, 1], w_scale [N], and the rest [M, N]."""

    x_scale: Array
    w_scale: Array
    sum: Array
    term: Array


@dataclass(frozen=True)
class BlockProduct(Step):
    """x [..., K] times w [N, K], plus a bias. choices/blocks.toml explains `rows` and `order`."""

    w: BlockQArray
    rows: str
    order: str
    bounds: tuple[float, float]

    def quantize_rows(self, x: Array) -> tuple[Array, Array]:
        """Whole numbers [M, blocks, block] from -127 to 127, and their scales [M, blocks]."""
        blocks = in_blocks(x, self.w.params.block)
        largest = np.abs(blocks).max(-1, keepdims=True)
        with np.errstate(all="ignore"):
            scale = largest / np.float32(127)
            if self.rows == "even":
                q = np.rint(blocks * (np.float32(127) / largest))
            else:
                q = round_away(blocks * (np.float32(1) / scale))
                scale = scale.astype(np.float16).astype(FLOAT32)
        scale[largest < NEGLIGIBLE] = 0
        scale[~np.isfinite(largest)] = np.nan
        is_usable = np.isfinite(largest) & (largest >= NEGLIGIBLE)
        return np.where(is_usable, q, 0).astype(FLOAT32), scale[..., 0]

    def terms(self, x: Array) -> Iterator[BlockTerm]:
        """For each block of x [M, K], in order."""
        p, values = self.w.params, checks.on_host("w", self.w.values)
        q, scales = self.quantize_rows(x)
        zero_points = p.zero_points.astype(FLOAT32)
        for b in range(q.shape[1]):
            weights = unpack(values[:, b], p.dtype) - zero_points[:, b, None]
            sums = q[:, b] @ weights.T  # whole numbers below 2**24, so exact in any order
            x_scale, w_scale = scales[:, b, None], p.scale[:, b].astype(FLOAT32)
            if self.order == "weight_first":
                yield BlockTerm(x_scale, w_scale, sums, (sums * w_scale) * x_scale)
            else:
                yield BlockTerm(x_scale, w_scale, sums, sums * (w_scale * x_scale))

    def result_shape(self, x: Tensor) -> Shape:
        return (*x.shape[:-1], self.w.shape[0])

    def compute(self, x: Array, bias: Array | None = None) -> Array:
        (n, k), m = self.w.shape, int(np.prod(x.shape[:-1]))
        y = np.zeros((m, n), FLOAT32)
        with np.errstate(all="ignore"):
            for block in self.terms(x.reshape(m, k)):
                y += block.term
            if bias is not None:
                y += bias
        y = y.clip(*self.bounds)
        y[np.isnan(y)] = np.nan  # processors differ in a NaN's other bits
        return y.reshape(self.result_shape(x))


def plan_block_product(
    preset: Rules, w: BlockQArray, activation: str | None = None
) -> BlockProduct:
    checks.check_choice("activation", activation, (None, *ACTIVATIONS))
    if len(w.shape) != 2:
        raise ValueError(f"w has shape {w.shape}; give it two dimensions, [outputs, inputs]")
    rows, order = (preset.rule(key, w.params.dtype).rounding for key in ("block_rows", "block_sum"))
    return BlockProduct(w, rows, order, ACTIVATIONS.get(activation or "", (-np.inf, np.inf)))


def _as_float32(name: str, x: Tensor) -> Tensor:
    """A list has no type of its own, so it may stand for float32 data."""
    if isinstance(x, list | tuple):
        return np.array(x, FLOAT32)
    if getattr(x := checks.detached(name, x), "dtype", None) not in ("<f4", ">f4"):
        found = getattr(x, "dtype", type(x).__name__)
        raise TypeError(f"{name} is {found}, but w is in blocks; pass a plain array of float32")
    return checks.as_tensor(name, x, (FLOAT32,), 1)


def check_block_product(
    x: Tensor, w: BlockQArray, bias: Tensor, to: object, activation: str | None, like: Like | None
) -> tuple[BlockProduct, Tensor, Tensor]:
    """For the function `fully_connected`: the step, x and the bias."""
    checks.check_instance("w", w, BlockQArray)
    checks.as_dtype("to, for weights in blocks,", to, (FLOAT32,))
    step = plan_block_product(as_preset(like or "ggml"), w, activation)
    (n, k), x = w.shape, _as_float32("x", x)
    if x.shape[-1] != k:
        raise ValueError(f"x has shape {x.shape}, but w is {w.shape}; give x {k} columns")
    if bias is not None and (bias := _as_float32("bias", bias)).shape != (n,):
        raise ValueError(f"bias has shape {bias.shape}; pass one value for each of {n} outputs")
    return step, x, bias
