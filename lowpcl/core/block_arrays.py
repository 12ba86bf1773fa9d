"""Weights in blocks along their last axis, each block with a scale of its own."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import checks
from .blocks import cdiv
from .checks import FLOAT32, INT8, UINT8, Array, Shape, Tensor
from .values import QArray


class BlockType(NamedTuple):
    bits: int
    low: int
    high: int
    lift: int  # what is added to an integer to store it


BLOCK_TYPES = {
    "int4": BlockType(4, -8, 7, lift=8),
    "uint4": BlockType(4, 0, 15, lift=0),
    "int8": BlockType(8, -128, 127, lift=0),
}


def check_blocks(shape: Shape, dtype: object, block: object) -> tuple[str, int]:
    """The name of a block type, and a block's size."""
    name = "int8" if dtype is np.int8 else str(dtype)
    if name not in BLOCK_TYPES:
        raise TypeError(f"dtype is {dtype!r}; for blocks use {checks.either(BLOCK_TYPES)}")
    size = checks.as_integer("block", block, 16, 256)
    if size % 16:
        raise ValueError(f"block is {block}; use a multiple of 16, from 16 to 256")
    if not shape:
        raise ValueError("one number has no axis to cut into blocks; pass a vector or a matrix")
    return name, size


def in_blocks(x: Array, block: int) -> Array:
    """[..., K] as [..., blocks, block]. Zeros complete the last block."""
    *outer, length = x.shape
    whole = np.zeros((*outer, cdiv(length, block) * block), x.dtype)
    whole[..., :length] = x
    return whole.reshape(*outer, cdiv(length, block), block)


def pack(integers: Array, dtype: str) -> Array:
    """Blocks as ggml stores them: byte j has weight j below and weight j + block / 2 above."""
    if dtype == "int8":
        return integers.astype(INT8)
    low, high = np.split((integers + BLOCK_TYPES[dtype].lift).astype(UINT8), 2, axis=-1)
    return np.asarray(low | (high << 4))


def unpack(values: Array, dtype: str) -> Array:
    if dtype == "int8":
        return values.astype(INT8)
    nibbles = np.concatenate([values & 15, values >> 4], axis=-1)
    return np.asarray(nibbles.astype(INT8) - BLOCK_TYPES[dtype].lift)


@dataclass(frozen=True, eq=False)
class BlockParams:
    """`scale` is float16 or float32, [..., blocks]. `zero_point` is an int, or int8 like that."""

    scale: Array
    zero_point: int | Array
    dtype: str
    block: int
    length: int  # of the last axis, in weights

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BlockParams):
            return False
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))

    @property
    def zero_points(self) -> Array:
        """One for each block."""
        return np.broadcast_to(np.asarray(self.zero_point, INT8), self.scale.shape)


class BlockQArray(QArray):
    """A QArray with a scale, and perhaps a zero point, for each `block` weights of its last axis.

    `dtype` is "int4", "uint4" or "int8". `.values` is [..., blocks, bytes of a block], and holds
    two 4-bit weights in each byte. It is a constant, which a device lays out once, at first use.

    >>> w = BlockQArray([[-8, 7, 1]], [[0.5]], dtype="int4", block=16)
    >>> w
    BlockQArray(int4 (1, 3) in blocks of 16, with float32 scales: 12 bytes)
    >>> w.integers().tolist(), w.values.shape
    ([[-8, 7, 1]], (1, 1, 8))
    """

    params: BlockParams  # type: ignore[assignment]
    layouts: dict[object, list[Any]]  # its buffers, for each OpenCL context

    def __init__(
        self,
        integers: ArrayLike,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        *,
        dtype: str = "int4",
        block: int = 32,
    ) -> None:
        dtype, block = check_blocks(np.shape(integers), dtype, block)
        kind = BLOCK_TYPES[dtype]
        integers = checks.as_integers("integers", integers, kind.low, kind.high)
        blocks = in_blocks(integers.astype(INT8), block)
        is_half = np.asarray(scale).dtype == np.float16
        scale = checks.as_reals("scale", scale, np.dtype("float16") if is_half else FLOAT32).copy()
        zeros = checks.as_integers("zero_point", zero_point, kind.low, kind.high).astype(INT8)
        for name, given in (("scale", scale), ("zero_point", zeros if zeros.ndim else scale)):
            if given.shape != blocks.shape[:-1]:
                raise ValueError(
                    f"{name} has shape {given.shape}; pass one for each block, {blocks.shape[:-1]}"
                )
        length = integers.shape[-1]
        params = BlockParams(scale, zeros if zeros.ndim else int(zeros), dtype, block, length)
        self.__dict__.update(vars(from_packed(pack(blocks, dtype), params)))

    @property
    def shape(self) -> Shape:
        return (*self.params.scale.shape[:-1], self.params.length)

    @property
    def nbytes(self) -> int:
        """Of the weights, the scales and the zero points."""
        arrays = (self.values, self.params.scale, self.params.zero_point)
        return sum(getattr(array, "nbytes", 0) for array in arrays)

    def holding(self, values: Tensor) -> "BlockQArray":
        return from_packed(values, self.params)

    def _joined(self, blocks: Array) -> Array:
        rows = blocks.reshape(*blocks.shape[:-2], math.prod(blocks.shape[-2:]))
        return np.ascontiguousarray(rows[..., : self.params.length])

    def integers(self) -> Array:
        """The weights as int8, one to a byte."""
        return self._joined(unpack(checks.on_host("w", self.values), self.params.dtype))

    def reals(self) -> Array:
        """scale * (q - zero_point), in float32."""
        p = self.params
        steps = unpack(checks.on_host("q", self.values), p.dtype).astype(FLOAT32)
        steps -= p.zero_points[..., None]
        with np.errstate(all="ignore"):
            return self._joined(steps * p.scale[..., None].astype(FLOAT32))

    def __reduce__(self) -> tuple[Any, ...]:
        return from_packed, (self.values, self.params)

    def __repr__(self) -> str:
        p = self.params
        zero_points = " and zero points" if np.any(p.zero_point) else ""
        place = " on a device" if checks.on_device(self.values) else ""
        return (
            f"BlockQArray({p.dtype} {self.shape} in blocks of {p.block}, "
            f"with {p.scale.dtype} scales{zero_points}: {self.nbytes:,} bytes{place})"
        )

    def _repr_html_(self) -> None:
        return None


def from_packed(values: Tensor, params: BlockParams) -> BlockQArray:
    """Takes over `values`, which are known to fit `params`, without copying or reading them."""
    for array in (values, params.scale, params.zero_point):
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    result = object.__new__(BlockQArray)
    result.__dict__.update(values=values, params=params, layouts={})
    return result
