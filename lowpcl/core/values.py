"""Quantized values: a stored integer q stands for the real number scale * (q - zero_point)."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from . import checks
from .checks import BYTE_TYPES, LIMITS, QUANTIZED_TYPES, Array, DType, Shape, Tensor
from .tables import Table


class Frozen:
    """Base of frozen dataclasses whose fields may be vectors: equality, hashing and display."""

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _fields(self) -> dict[str, Any]:
        this: Any = self
        return {field.name: getattr(self, field.name) for field in fields(this)}

    def _given(self) -> dict[str, Any]:
        """The fields, less those of keywords that were left out."""
        this: Any = self
        given = self._fields()
        for field in fields(this):
            if field.kw_only and given[field.name] == field.default:
                del given[field.name]
        return given

    def _key(self) -> tuple[Any, ...]:
        values = self._fields().values()
        plain = (v.tolist() if isinstance(v, np.ndarray | np.generic) else v for v in values)
        return tuple(tuple(v) if isinstance(v, list) else v for v in plain)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built anew, so that its vectors are read-only too."""
        return partial(type(self), **self._fields()), ()

    def __repr__(self) -> str:
        shown = (f"{name}={show(value)}" for name, value in self._given().items())
        return f"{type(self).__name__}({', '.join(shown)})"


def show(value: Any) -> str:
    """A parameter as text that is the same in every numpy version."""
    if isinstance(value, np.ndarray):
        items = [str(v) for v in value]
        return f"[{', '.join(items if len(items) <= 8 else [*items[:3], '...', *items[-3:]])}]"
    return repr(str(value)) if isinstance(value, str | np.dtype) else str(value)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class QParams(Frozen):
    """How integers of `dtype` ("uint8", "int8" or "int16") stand for real numbers.

    Scales are stored as float32. With `axis`, `scale` and `zero_point` may be vectors along it.

    >>> QParams(0.5, 128, "uint8")
    QParams(scale=0.5, zero_point=128, dtype='uint8', axis=None)
    """

    scale: Any
    zero_point: Any
    dtype: DType
    axis: int | None

    def __init__(
        self, scale: Any, zero_point: Any = 0, dtype: Any = "int8", axis: int | None = None
    ) -> None:
        dtype = checks.as_dtype("dtype", dtype, QUANTIZED_TYPES)
        given, scale = scale, checks.as_reals("scale", scale)
        checks.require_all("scale", np.asarray(given), scale > 0, "pass a positive float32")
        zero_point = checks.as_integers("zero_point", zero_point, *LIMITS[dtype])
        for name, value in (("scale", scale), ("zero_point", zero_point)):
            if axis is None and value.size != 1:
                raise ValueError(f"{name} has {value.size} values; say which axis they run along")
            value = value.reshape(()) if axis is None else value
            self._set(**{name: checks.scalar_or_vector(name, value)})
        if scale.size != 1:
            checks.check_length("zero_point", self.zero_point, scale.size, "scales")
        self._set(dtype=dtype, axis=None if axis is None else checks.as_integer("axis", axis))


def check_axis(axis: int, shape: Shape) -> int:
    """`axis` counted from the front."""
    if not -len(shape) <= checks.as_integer("axis", axis) < len(shape):
        raise ValueError(f"axis is {axis}, which shape {shape} lacks; use one of its axes")
    return int(axis) % len(shape)


def check_fits(params: QParams, shape: Shape) -> None:
    if params.axis is not None:
        count = shape[check_axis(params.axis, shape)]
        for name in ("scale", "zero_point"):
            what = f"channels on axis {params.axis}"
            checks.check_length(name, getattr(params, name), count, what)


def broadcastable(params: QParams, rank: int) -> tuple[Array, Array]:
    """Scale and zero point, shaped to broadcast against values with `rank` dimensions."""
    shape = [1] * rank
    if params.axis is not None:
        shape[params.axis] = -1
    return np.reshape(params.scale, shape), np.asarray(params.zero_point, np.int32).reshape(shape)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class QArray:
    """Stored integers, in a numpy or pyopencl array, with the parameters that give them meaning.

    >>> q = QArray(np.array([130, 126], np.uint8), scale=0.5, zero_point=128)
    >>> q
    QArray([130, 126], scale=0.5, zero_point=128, dtype='uint8')
    >>> q.shape, q.params.zero_point
    ((2,), 128)
    """

    values: Tensor
    params: QParams

    def __init__(
        self, values: Tensor, scale: Any = 1.0, zero_point: Any = 0, axis: int | None = None
    ) -> None:
        values = checks.as_tensor("values", values, QUANTIZED_TYPES)
        params = QParams(scale, zero_point, values.dtype, axis)
        check_fits(params, values.shape)
        self.__dict__.update(values=values, params=params)

    @property
    def shape(self) -> Shape:
        return tuple(map(int, self.values.shape))  # a pyopencl array may hold numpy's integers

    @property
    def dtype(self) -> DType:
        return self.params.dtype

    def holding(self, values: Tensor) -> "QArray":
        """The same parameters with other values of the same shape, such as a copy on a device."""
        return with_params(values, self.params)

    def __array__(self, *args: object, **kwargs: object) -> Array:
        raise TypeError(
            "a QArray is not a plain array; use .values for its integers, "
            "or dequantize for the real numbers"
        )

    def __repr__(self) -> str:
        if checks.on_device(self.values):
            values = f"<{self.shape} on a device>"
        else:
            values = np.array2string(self.values, separator=", ", prefix="QArray(", threshold=64)
        p = self.params
        return (
            f"QArray({values}, scale={show(p.scale)}, zero_point={show(p.zero_point)}, "
            f"dtype={show(p.dtype)}{'' if p.axis is None else f', axis={p.axis}'})"
        )

    def _repr_html_(self) -> str | None:
        """The first few stored integers, each beside the real number that it stands for."""
        if checks.on_device(self.values) or not self.values.size:
            return None
        p, rank = self.params, len(self.shape)
        corner: Any = (*[0] * (rank - 2), slice(6), slice(8))
        q, scale, zero_point = (
            np.atleast_2d(np.broadcast_to(x, self.shape))[corner]
            for x in (self.values, *broadcastable(p, rank))
        )
        real = (q - zero_point) * scale.astype(np.float64)
        rows = [
            [f"{stored} → {value:.4g}" for stored, value in zip(*row, strict=True)]
            for row in zip(q, real, strict=True)
        ]
        title = (
            f"{p.dtype} {self.shape}, scale {show(p.scale)}, zero point {show(p.zero_point)}"
            f"{'' if p.axis is None else f', along axis {p.axis}'}\n"
            f"stored → real{'' if q.size == self.values.size else ', first elements only'}"
        )
        return Table((), rows, title).html()


def with_params(values: Tensor, params: QParams) -> QArray:
    """A QArray of values that are known to fit `params`, without checking them again."""
    result = object.__new__(QArray)
    result.__dict__.update(values=values, params=params)
    return result


def adopted(x: Any) -> Any:
    """A quantized PyTorch tensor as a QArray. Blocks are refused, and all else stays as it is."""
    if isinstance(x, QArray) and not isinstance(x.params, QParams):
        raise TypeError(f"{x!r} serves only as fully_connected's w; quantize without `block`")
    if not getattr(x, "is_quantized", False):
        return x
    if "per_channel" in str(x.qscheme()):
        scales, zero_points = x.q_per_channel_scales(), x.q_per_channel_zero_points()
        return QArray(x.int_repr(), scales, zero_points, x.q_per_channel_axis())
    return QArray(x.int_repr(), x.q_scale(), x.q_zero_point())


def as_qarray(name: str, x: Any) -> QArray:
    q: QArray = adopted(x)
    checks.check_instance(name, q, QArray)
    return q


_PLAIN = {dtype: QParams(1.0, 0, dtype) for dtype in QUANTIZED_TYPES}


def as_operand(
    name: str, x: Any, min_rank: int = 0, allowed: tuple[DType, ...] = BYTE_TYPES
) -> QArray:
    """An integer-level operand: a QArray, or a plain array with scale 1 and zero point 0."""
    if isinstance(x := adopted(x), QArray):
        checks.as_tensor(name, x.values, allowed, min_rank)
        return x
    values = checks.as_tensor(name, x, allowed, min_rank)
    return with_params(values, _PLAIN[values.dtype])


def plain(x: QArray | Tensor) -> Tensor:
    """The stored values, with no parameters."""
    return x.values if isinstance(x, QArray) else x


def zero_points_along(name: str, params: QParams, rank: int, axis: int | None, what: str) -> Any:
    """An operand's zero point: an int, or a vector if it varies along `axis`, which is negative."""
    zero_point = params.zero_point
    if isinstance(zero_point, int):
        return zero_point
    if not np.any(zero_point != zero_point[:1]):
        return int(zero_point[0]) if zero_point.size else 0
    if axis is None or params.axis not in (axis, axis + rank):
        raise ValueError(f"the zero points of {name} vary along axis {params.axis}; use {what}")
    return zero_point
