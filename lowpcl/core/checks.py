"""Checks on single arguments. Each error names the argument, the value and the remedy."""

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
# A numpy array or a pyopencl array. core cannot name the second, as it imports numpy alone.
Tensor: TypeAlias = Any

UINT8, INT8, INT16, INT32, FLOAT32 = map(np.dtype, ("uint8", "int8", "int16", "int32", "float32"))
INT64 = np.dtype("int64")
BYTE_TYPES = (UINT8, INT8)
QUANTIZED_TYPES = (UINT8, INT8, INT16)
TENSOR_TYPES = (*QUANTIZED_TYPES, INT32, INT64, FLOAT32)
LIMITS: dict[DType, tuple[int, int]] = {
    dtype: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    for dtype in (*QUANTIZED_TYPES, INT32, INT64)
}
INT32_MIN, INT32_MAX = LIMITS[INT32]


def on_device(x: object) -> bool:
    """Whether x is a pyopencl array."""
    return hasattr(x, "base_data")


def detached(name: str, x: Any) -> Any:
    """A PyTorch tensor as a numpy array. Anything else stays as it is."""
    if not hasattr(x, "is_quantized"):
        return x
    if x.is_quantized:
        raise TypeError(f"{name} is a quantized tensor; pass its .int_repr() or its .dequantize()")
    try:
        return np.asarray(x.detach())
    except TypeError:
        remedy = ".float()" if str(x.device) == "cpu" else ".cpu()"
        raise TypeError(
            f"{name} is a {x.dtype} tensor on {x.device}, which numpy cannot read; pass {remedy}"
        ) from None


def either(choices: Collection[object]) -> str:
    *others, last = (repr(c) if isinstance(c, str) else str(c) for c in choices)
    return f"{', '.join(others)} or {last}" if others else last


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | int | np.integer | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} is {value!r}; use {either(choices)}")


def as_flag(name: str, value: object) -> bool:
    check_choice(name, value, (False, True))
    return bool(value)


def check_instance(name: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        article = "an" if wanted[0].lower() in "aeiou" else "a"
        raise TypeError(f"{name} is of type {type(value).__name__}; pass {article} {wanted}")


def as_dtype(name: str, value: Any, allowed: Collection[DType]) -> DType:
    for dtype in allowed:
        if value is dtype.type or (
            isinstance(value, str | np.dtype) and value == dtype.type.__name__
        ):
            return dtype
    raise TypeError(f"{name} is {value!r}; use {either([dtype.name for dtype in allowed])}")


def as_tensor(name: str, x: Any, allowed: Collection[DType], min_rank: int = 0) -> Tensor:
    """A numpy array in native byte order, or the device array itself. Never changes the type.

    Lists have no type of their own, so they may stand for int32 data.
    """
    if not on_device(x):
        if INT32 in allowed and isinstance(x, list | tuple):
            x = as_integers(name, x, INT32_MIN, INT32_MAX)
        x = np.asarray(detached(name, x))
        if not x.dtype.isnative:
            x = x.astype(x.dtype.newbyteorder("="))
    if x.dtype not in allowed:
        hint = "quantize it" if x.dtype.kind == "f" else "convert it with astype if its values fit"
        raise TypeError(f"{name} has dtype {x.dtype}, but must be {either(allowed)}; {hint}")
    if len(x.shape) < min_rank:
        raise ValueError(f"{name} has shape {x.shape}; give it at least {min_rank} dimension(s)")
    return x


def require_all(name: str, values: Array, good: Any, remedy: str) -> None:
    """Raise a ValueError that names the first element of `values` that is not `good`."""
    if not np.all(good):
        index = tuple(int(i) for i in np.unravel_index(np.argmin(good), values.shape))
        raise ValueError(f"{name}{list(index) if index else ''} is {values[index]}; {remedy}")


def check_on_overflow(overflow: object) -> None:
    check_choice("overflow", overflow, ("raise", "wrap"))


def as_integers(name: str, value: Any, low: int, high: int) -> Array:
    """Whole numbers in [low, high], of any shape, as a new int32 array."""
    values = np.asarray(detached(name, value) if not on_device(value) else None)
    if values.size and values.dtype.kind not in "iu" and type(value) is not int:
        raise TypeError(f"{name} is {value!r}; pass integers from {low} to {high}, on the host")
    require_all(name, values, (values >= low) & (values <= high), f"use {low} to {high}")
    return values.astype(INT32)


def as_integer(name: str, value: Any, low: int = INT32_MIN, high: int = INT32_MAX) -> int:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}; pass one integer from {low} to {high}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} is {value}; use {low} to {high}")
    return int(value)


def as_reals(name: str, value: Any, dtype: DType = FLOAT32) -> Array:
    """Real numbers of any shape, rounded to `dtype`, and finite there."""
    given = np.asarray(detached(name, value) if not on_device(value) else None)
    if given.dtype.kind not in "fiu":
        raise TypeError(f"{name} is {value!r}; pass real numbers, on the host")
    with np.errstate(over="ignore"):
        values = given.astype(dtype, copy=False)
    require_all(name, given, np.isfinite(values), f"pass finite {dtype} values")
    return values


def scalar_or_vector(name: str, values: Array) -> Any:
    """A parameter as frozen values hold it: one number, or a read-only vector of their own."""
    if values.ndim == 0:
        return int(values) if values.dtype.kind == "i" else values[()]
    if values.ndim > 1:
        raise ValueError(f"{name} has shape {values.shape}; pass one number or a vector")
    values = values.copy()
    values.flags.writeable = False
    return values


def check_length(name: str, value: Any, count: int, what: str) -> None:
    """A parameter is one number, or a vector with one number per row, column or channel."""
    if isinstance(value, np.ndarray) and value.size not in (1, count):
        raise ValueError(
            f"{name} has {value.size} values for {count} {what}; pass one value, or {count}"
        )


def broadcast(**shapes: Shape) -> Shape:
    """The shape that the named shapes broadcast to."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"the shapes of {listed} do not broadcast; make each dimension equal or 1"
        ) from None


def check_out(out: Tensor, shape: Shape, dtype: DType, first: Tensor) -> None:
    """`out` must be able to hold the result, which lives where the `first` operand lives."""
    if not (on_device(out) if on_device(first) else isinstance(out, np.ndarray)):
        kind = "pyopencl" if on_device(first) else "numpy"
        raise TypeError(
            f"out is a {type(out).__module__}.{type(out).__name__}; "
            f"pass a {kind} array, like the first operand"
        )
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}; pass an array of {dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}; pass an array of shape {shape}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only; pass a writable array")


def on_host(name: str, x: Tensor) -> Array:
    """The reference opens no device, so it cannot read a device array."""
    if on_device(x):
        raise TypeError(f"{name} is on a device, but the reference takes numpy arrays; use .get()")
    return np.asarray(detached(name, x))
