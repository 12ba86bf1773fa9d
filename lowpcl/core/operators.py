"""The arguments of the element-wise and data-moving operators, checked once for both back ends."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import checks
from .checks import FLOAT32, INT16, INT32_MAX, LIMITS, QUANTIZED_TYPES, Array, Shape
from .operands import LAYOUTS, away, check_image, check_input, check_to, nearest
from .values import QArray, QParams, with_params
from .windows import as_padding, as_pair

# Each function's parameters, with their defaults.
FUNCTIONS: dict[str, dict[str, float | None]] = {
    "relu": {},
    "bounded_relu": {"alpha": None},
    "lu_bounded_relu": {"alpha": None, "beta": None},
    "leaky_relu": {"alpha": None},
    "hard_swish": {},
    "logistic": {},
    "tanh": {"alpha": 1.0, "beta": 1.0},
}


def _as_number(name: str, value: Any) -> np.float32:
    number = checks.as_reals(name, value)
    if number.ndim:
        raise ValueError(f"{name} has shape {number.shape}; pass one number")
    return np.float32(number[()])


def _activation_table(function: str, given: QParams, to: QParams, alpha: Any, beta: Any) -> Array:
    low, high = LIMITS[given.dtype]
    q, zero_point, f = np.arange(low, high + 1), given.zero_point, np.float32
    if function in ("relu", "bounded_relu", "lu_bounded_relu"):  # these clamp the stored integer
        q = np.maximum(q, zero_point if beta is None else nearest(beta, given))
        q = q if alpha is None else np.minimum(q, nearest(alpha, given))
        ratio = np.minimum(given.scale / to.scale, f(2**20))  # finite, and saturates all the same
        steps = away((q - zero_point).astype(FLOAT32) * ratio + f(to.zero_point))
        return np.asarray(np.clip(steps, *LIMITS[to.dtype]), to.dtype)
    largest = np.finfo(FLOAT32).max
    x = np.clip((q - zero_point).astype(FLOAT32) * given.scale, -largest, largest)
    match function:
        case "leaky_relu":
            y = np.where(x > 0, x, x * alpha)
        case "hard_swish":
            y = x * (np.clip(x + f(3), f(0), f(6)) * f(1 / 6))
        case "logistic":
            y = f(1) / (f(1) + np.exp(-x, dtype=np.float64).astype(FLOAT32))
        case _:
            y = alpha * np.tanh(beta * x, dtype=np.float64).astype(FLOAT32)
    return nearest(y, to)


def check_activation(
    x: Any, function: str, to: QParams | None, alpha: Any, beta: Any
) -> tuple[QArray, Array, QParams]:
    """x, the result for each value of its type from the lowest up, and the result's parameters."""
    checks.check_choice("function", function, FUNCTIONS)
    x = check_input("x", x, QUANTIZED_TYPES)
    low, high = LIMITS[x.dtype]
    default = x.params
    if function == "logistic" and x.dtype != INT16:
        default = QParams(1 / 256, low, x.dtype)
    elif function in ("logistic", "tanh"):
        default = QParams(2 / (high - low + 1), (low + high + 1) // 2, x.dtype)
    numbers: dict[str, Any] = {"alpha": None, "beta": None}
    for name, usual in FUNCTIONS[function].items():
        value = {"alpha": alpha, "beta": beta}[name]
        if value is None and usual is None:
            raise ValueError(f"{name} is None, but {function} needs it; pass a number")
        numbers[name] = _as_number(name, usual if value is None else value)
    if function == "lu_bounded_relu" and numbers["alpha"] < numbers["beta"]:
        raise ValueError(f"alpha is {alpha} and beta is {beta}; alpha is the upper bound")
    to = check_to(to, default, QUANTIZED_TYPES)
    with np.errstate(over="ignore"):  # infinities saturate
        return x, _activation_table(function, x.params, to, **numbers), to


def check_prelu(x: Any, slope: Any, to: QParams | None) -> tuple[QArray, QArray, QParams]:
    x, slope = check_input("x", x), check_input("slope", slope)
    checks.broadcast(x=x.shape, slope=slope.shape)
    return x, slope, check_to(to, x.params)


def check_multiply(
    a: Any, b: Any, to: QParams, scale: float
) -> tuple[QArray, QArray, QParams, np.float32]:
    a, b = check_input("a", a, QUANTIZED_TYPES), check_input("b", b, QUANTIZED_TYPES)
    checks.broadcast(a=a.shape, b=b.shape)
    if (factor := _as_number("scale", scale)) < 0:
        raise ValueError(f"scale is {scale}; it cannot be negative")
    return a, b, check_to(to, None, QUANTIZED_TYPES), factor


def check_divisor(std: Array, params: QParams) -> None:
    nonzero = std != params.zero_point
    checks.require_all("std", std, nonzero, "that stands for 0, which cannot divide")


def check_normalize(x: Any, mean: Any, std: Any, layout: str) -> tuple[QArray, QArray, QArray]:
    """x, and mean and std shaped to broadcast against it. Plain arrays take x's parameters."""
    x = check_image(x, layout)
    channels, vectors = x.shape[layout.index("C")], []
    for name, q in (("mean", mean), ("std", std)):
        if not isinstance(q, QArray):
            q = with_params(checks.as_tensor(name, q, (x.dtype,)), x.params)
        q = check_input(name, q)
        if q.shape != (channels,):
            raise ValueError(f"{name} has shape {q.shape}; pass one per channel: ({channels},)")
        if name == "std" and not checks.on_device(q.values):
            check_divisor(q.values, q.params)
        vectors.append(with_params(q.values[:, None, None], q.params) if layout == "NCHW" else q)
    return x, vectors[0], vectors[1]


class Spread(NamedTuple):
    """x goes to result[where], and all the rest is the zero point."""

    x: QArray
    where: tuple[slice, ...]
    shape: Shape
    to: QParams


def _spread(x: QArray, widths: Any, strides: Any) -> Spread:
    spans = [max((n - 1) * step + 1, 0) for n, step in zip(x.shape, strides, strict=True)]
    where = [slice(w[0], w[0] + n, s) for w, n, s in zip(widths, spans, strides, strict=True)]
    shape = tuple(n + sum(ends) for n, ends in zip(spans, widths, strict=True))
    return Spread(x, tuple(where), shape, x.params)


def check_pad(x: Any, widths: Any) -> Spread:
    x = check_input("x", x, QUANTIZED_TYPES)
    pairs, rank = checks.as_integers("widths", widths, 0, INT32_MAX), len(x.shape)
    if pairs.shape not in ((), (2,), (1, 2), (rank, 2)):
        raise ValueError(f"widths is {widths!r}; pass (before, after) for each of {rank} axes")
    return _spread(x, np.broadcast_to(pairs, (rank, 2)).tolist(), [1] * rank)


def check_upsample(x: Any, stride: Any, padding: Any, layout: str) -> Spread:
    x = check_image(x, layout)
    widths = dict(zip("HW", as_padding(padding), strict=True))
    strides = dict(zip("HW", as_pair("stride", stride), strict=True))
    return _spread(x, [widths.get(a, (0, 0)) for a in layout], [strides.get(a, 1) for a in layout])


class Shuffle(NamedTuple):
    """The result is x.reshape(split).transpose(order).reshape(shape)."""

    x: QArray
    split: Shape
    order: tuple[int, ...]
    shape: Shape


def check_depth_to_space(x: Any, block: int, layout: str) -> Shuffle:
    x, b = check_image(x, layout), checks.as_integer("block", block, 1)
    n, h, w, depth = (x.shape[layout.index(axis)] for axis in "NHWC")
    c, rest = divmod(depth, b * b)
    if rest:
        raise ValueError(f"block is {b}, but x has {depth} channels; its square must divide them")
    if layout == "NHWC":
        return Shuffle(x, (n, h, w, b, b, c), (0, 1, 3, 2, 4, 5), (n, h * b, w * b, c))
    return Shuffle(x, (n, b, b, c, h, w), (0, 3, 4, 1, 5, 2), (n, c, h * b, w * b))


def check_convert_fc_weights(w: Any, chw: Any, trained_layout: str) -> Shuffle:
    checks.check_choice("trained_layout", trained_layout, LAYOUTS)
    checks.check_instance("w", w, QArray)
    sizes = checks.as_integers("chw", chw, 0, INT32_MAX)
    if sizes.shape != (3,) or len(w.shape) != 2 or w.shape[0] != math.prod(sizes.tolist()):
        raise ValueError(f"chw is {chw!r} and w has shape {w.shape}; make w (C * H * W, outputs)")
    if w.params.axis in (0, -2):
        raise ValueError("w has parameters per row; give it one set, or one per output (axis 1)")
    c, height, width = sizes.tolist()
    rows = (c, height * width) if trained_layout == "NCHW" else (height * width, c)
    return Shuffle(w, (*rows, w.shape[1]), (1, 0, 2), w.shape)
