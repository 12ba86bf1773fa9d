"""The operators as functions of QArrays. Both facades have these, each over its own back end."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.block_arrays import BlockQArray
from lowpcl.core.checks import FLOAT32, INT32, INT64, QUANTIZED_TYPES, Array, DType, Shape, Tensor
from lowpcl.core.steps import Step
from lowpcl.core.values import QArray, QParams, as_qarray, plain, with_params
from lowpcl.presets import Like, Preset, as_preset
from lowpcl.tools.networks.operators.elementwise.addition import Add
from lowpcl.tools.networks.operators.elementwise.multiplication import Multiply, Prelu
from lowpcl.tools.networks.operators.elementwise.sigmoids import Logistic, Tanh
from lowpcl.tools.networks.operators.reducing.reductions import Mean, PlanarPool2D, Pool2D
from lowpcl.tools.networks.operators.reducing.softmax import Softmax
from lowpcl.tools.networks.operators.weighted.layers import (
    Conv2D,
    DepthwiseConv2D,
    DynamicDense,
    FullyConnected,
)
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum
from lowpcl.tools.networks.tensors import TensorInfo

from .base import Operator
from .elementwise import acl, activations
from .moving import image_layouts, movement
from .operands import LAYOUTS, as_real, check_image, check_to
from .rulebook import Rulebook


def _plan(
    operator: Operator, to: QParams | None, preset: Preset, *operands: TensorInfo
) -> tuple[Step, TensorInfo, Rulebook]:
    y, book = operator.infer(*operands, to=to), Rulebook(preset, "direct")
    assert isinstance(y, TensorInfo)
    return operator.plan(book, y, *operands), y, book


@lru_cache(256)
def _kept_plan(
    operator: Operator, to: QParams | None, preset: Preset, *given: tuple[Shape, QParams | DType]
) -> tuple[Step, TensorInfo, Rulebook]:
    return _plan(operator, to, preset, *(TensorInfo.of(*each) for each in given))


def plan_call(
    operator: Operator, to: QParams | None, like: Like, bias: Any = None, **operands: QArray
) -> tuple[Step, TensorInfo, Rulebook, dict[str, Tensor]]:
    """The step for these arguments, its result, the rules it took, and the stored values."""
    if to is not None:
        checks.check_instance("to", to, QParams)
    operands = {name: as_qarray(name, x) for name, x in operands.items()}
    values = {name: x.values for name, x in operands.items()}
    given: list[tuple[Shape, QParams | DType]] = [(x.shape, x.params) for x in operands.values()]
    if bias is not None:
        bias = values["bias"] = checks.as_tensor("bias", bias, (INT32, INT64, FLOAT32))
        if bias.dtype == FLOAT32:  # its values become part of the step
            real = TensorInfo("bias", bias.shape, FLOAT32, None, checks.as_reals("bias", bias))
            described = [*(TensorInfo.of(*each) for each in given), real]
            return (*_plan(operator, to, as_preset(like), *described), values)
        given.append((bias.shape, bias.dtype))
    return (*_kept_plan(operator, to, as_preset(like), *given), values)


def _default_like(
    in_runtimes: Callable[[], Operator], to: QParams | None, **operands: QArray
) -> str:
    """TFLite Micro, as for all other functions, unless only ACL has a sound rule for this call."""
    try:
        _, _, book, _ = plan_call(in_runtimes(), to, "tflite-micro", **operands)
    except (TypeError, ValueError):
        return "acl"
    return "acl" if book.defects else "tflite-micro"


def _required(to: QParams) -> QParams:
    return check_to(to, None, QUANTIZED_TYPES)


def _is_acl(like: Like, operator: str) -> bool:
    """Whether ACL's own functions come before any rule for `operator` in the preset's lineage."""
    for preset in as_preset(like).lineage:
        operators = {key.partition("/")[0] for key in preset.rules}
        if operators & {operator, "acl_functions"}:
            return operator not in operators
    return False


def _in_runtimes(given: acl.Activation) -> Operator:
    """The layer with which a model computes one of ACL's activations."""
    if given.function == "leaky_relu" and given.alpha is not None:
        return activations.LeakyRelu(given.alpha)
    layers: dict[tuple[str, float | None, float | None], Operator] = {
        ("relu", None, None): activations.Relu(),
        ("bounded_relu", 6, None): activations.Relu6(),
        ("bounded_relu", 1, None): activations.Relu0To1(),
        ("lu_bounded_relu", 6, 0): activations.Relu6(),
        ("lu_bounded_relu", 1, 0): activations.Relu0To1(),
        ("lu_bounded_relu", 1, -1): activations.ReluN1To1(),
        ("hard_swish", None, None): activations.HardSwish(),
        ("logistic", None, None): Logistic(),
        ("tanh", 1, 1): Tanh(),
    }
    if (layer := layers.get((given.function, given.alpha, given.beta))) is None:
        raise ValueError(
            f"alpha is {given.alpha} and beta is {given.beta}, but only like='acl' has such a "
            f"{given.function}; use the bounds [0, 6], [0, 1] or [-1, 1], or a plain tanh"
        )
    return layer


@dataclass(frozen=True)
class Functions:
    # From a step, its result, its operands' values, and any weights as they were given.
    execute: Callable[[Step, TensorInfo, dict[str, Tensor], QArray | None], Tensor]
    to_host: Callable[[Tensor], Array]
    # From x, w, bias, like and overflow: a quicker way to a float32 result, if there is one.
    find_repeat: Callable[..., Callable[[QArray], Tensor] | None]
    block_product: Callable[..., Tensor]  # fully_connected, for weights in blocks

    def _apply(
        self,
        operator: Operator,
        to: QParams | None = None,
        like: Like = "acl",
        bias: Any = None,
        overflow: str = "raise",
        **operands: QArray,
    ) -> QArray:
        checks.check_on_overflow(overflow)
        if checks.on_device(bias) and bias.dtype == FLOAT32:
            bias = self.to_host(bias)
        step, y, _, values = plan_call(operator, to, like, bias, **operands)
        if isinstance(step, WeightedSum):
            step = replace(step, overflow=overflow)
        result: QArray = y.holding(self.execute(step, y, values, operands.get("w")))
        return result

    def fully_connected(
        self,
        x: QArray | Tensor,
        w: QArray,
        bias: Any = None,
        *,
        to: QParams | str,
        activation: str | None = None,
        like: Like | None = None,
        overflow: str = "raise",
    ) -> Any:
        """x [..., K] times w [N, K], plus bias [N], rounded as the runtime `like` does it.

        w may have scales per channel on axis 0, and may be prepared. The bias is int32, or float32
        in real units. `activation` is None, "relu", "relu6" or "relu_n1_to_1".

        With to="float32" the result is a plain array, and x may have parameters for each row.

        If w is in blocks, x and the result are float32, and `like` is "ggml" unless it is given.
        Otherwise it is "tflite-micro".

        >>> import numpy as np, lowpcl
        >>> x, w = QArray(np.int8([5]), 0.5), QArray(np.int8([[1]]), 0.5)
        >>> [lowpcl.fully_connected(x, w, to=QParams(1), like=like).values.item()
        ...  for like in ("tflite-micro", "xnnpack")]
        [2, 1]
        """
        if isinstance(w, BlockQArray):
            checks.check_on_overflow(overflow)
            return self.block_product(x, w, bias, to=to, activation=activation, like=like)
        like = "tflite-micro" if like is None else like
        if not isinstance(to, QParams) and to is not None:
            checks.as_dtype("to, unless it is a QParams,", to, (FLOAT32,))
            if activation is None and (repeat := self.find_repeat(x, w, bias, like, overflow)):
                return repeat(x)
            return self._apply(DynamicDense(activation, True), None, like, bias, overflow, x=x, w=w)
        operator = FullyConnected(activation, keepdims=True)
        return self._apply(operator, _required(to), like, bias, overflow, x=x, w=w)

    def conv2d(
        self,
        x: QArray,
        w: QArray,
        bias: Any = None,
        *,
        to: QParams,
        stride: Any = 1,
        padding: Any = "valid",
        dilation: Any = 1,
        activation: str | None = None,
        like: Like = "tflite-micro",
        overflow: str = "raise",
    ) -> QArray:
        """Convolve x [N, H, W, C] with w [outputs, height, width, C]. Padding is the zero point.

        `stride` and `dilation` are an int or (y, x). `padding` is "same", "valid", an int or
        ((top, bottom), (left, right)). The rest is as in fully_connected.

        >>> import numpy as np, lowpcl
        >>> x, w = QArray(np.int8([[[[12]]]]), 1, 10), QArray(np.ones((1, 3, 3, 1), np.int8))
        >>> lowpcl.conv2d(x, w, to=QParams(1), padding=1).values.item()
        2
        """
        operator = Conv2D(stride, padding, dilation, activation)
        return self._apply(operator, _required(to), like, bias, overflow, x=x, w=w)

    def depthwise_conv2d(
        self,
        x: QArray,
        w: QArray,
        bias: Any = None,
        *,
        to: QParams,
        stride: Any = 1,
        padding: Any = "valid",
        dilation: Any = 1,
        activation: str | None = None,
        like: Like = "tflite-micro",
        overflow: str = "raise",
    ) -> QArray:
        """As conv2d, but each channel alone. w is [1, height, width, C * depth multiplier]."""
        operator = DepthwiseConv2D(stride, padding, dilation, activation)
        return self._apply(operator, _required(to), like, bias, overflow, x=x, w=w)

    def add(
        self,
        a: QArray,
        b: QArray,
        *,
        to: QParams,
        activation: str | None = None,
        like: Like = "tflite-micro",
    ) -> QArray:
        """a + b, rounded as the runtime `like` does it. Shapes broadcast.

        >>> import numpy as np, lowpcl
        >>> a, b = QArray(np.int8([1, 2]), 0.5), QArray(np.int8([4]), 0.25)
        >>> lowpcl.add(a, b, to=QParams(0.5)).values.tolist()
        [3, 4]
        """
        return self._apply(Add(activation), _required(to), like, a=a, b=b)

    def pool2d(
        self,
        x: QArray,
        kind: str,
        size: Any,
        *,
        stride: Any = None,
        padding: Any = "valid",
        to: QParams | None = None,
        activation: str | None = None,
        layout: str = "NHWC",
        like: Like = "tflite-micro",
    ) -> QArray:
        """The "max" or "average" of each window, ignoring padding. `stride` defaults to `size`.

        The average of the stored integers rounds to nearest, with ties away from zero; "tosa",
        "onnxruntime" and "acl" have rules of their own.

        >>> import numpy as np, lowpcl
        >>> lowpcl.pool2d(QArray(np.int8([[[[-1], [-2]]]])), "average", (1, 2)).values.item()
        -2
        """
        checks.check_choice("layout", layout, LAYOUTS)
        x = as_qarray("x", x)
        in_layout = Pool2D if layout == "NHWC" else PlanarPool2D
        pool = in_layout(kind, size, stride, padding, activation)
        if to is None or check_to(to, None) == check_to(x.params, None):
            return self._apply(pool, None, like, x=x)
        described = TensorInfo.of(x.shape, x.params)
        pool.infer(described, to=None)  # which checks x
        if (rule := pool.rule(Rulebook(like), described)).rounding == "reals":
            return self._apply(pool, to, like, x=x)  # which rounds only once
        pooled = self._apply(replace(pool, activation=None), None, like, x=x)
        return self._apply(acl.RescalePooled(activation, rule.bounds), to, like, x=pooled)

    def mean(
        self,
        x: QArray,
        axis: Any,
        *,
        to: QParams | None = None,
        keepdims: bool = False,
        like: Like = "tflite-micro",
    ) -> QArray:
        """The mean over one axis or several, rounded as the runtime `like` does it.

        >>> import numpy as np, lowpcl
        >>> lowpcl.mean(QArray(np.int8([[1, 3], [5, 9]])), axis=1).values.tolist()
        [2, 7]
        """
        return self._apply(Mean(axis, keepdims), to, like, x=x)

    def softmax(self, x: QArray, *, beta: float = 1.0, like: Like = "tflite-micro") -> QArray:
        """exp(beta * x), scaled to add up to 1 along the last axis, in steps of 1/256.

        >>> import numpy as np, lowpcl
        >>> lowpcl.softmax(QArray(np.uint8([9, 9, 9, 9]))).values.tolist()
        [64, 64, 64, 64]
        """
        x = as_qarray("x", x)
        if float(as_real("beta", beta)) * float(np.max(x.params.scale)) <= 2**-26:
            raise ValueError(f"beta is {beta}; pass one number above 2**-26 / {x.params.scale}")
        return self._apply(Softmax(beta), None, like, x=x)

    def activation(
        self,
        x: QArray,
        function: str,
        *,
        to: QParams | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        like: Like | None = None,
    ) -> QArray:
        """Apply one of seven functions to uint8, int8 or int16 values.

        "relu"; "bounded_relu", within [0, alpha]; "lu_bounded_relu", within [beta, alpha];
        "leaky_relu", with slope alpha; "hard_swish"; "logistic"; "tanh", as alpha * tanh(beta * x).

        With no `like` it rounds as "tflite-micro", or as "acl" for what only that has: bounds other
        than [0, 6], [0, 1] and [-1, 1], a tanh with alpha or beta, "hard_swish" of int16, a `to`
        of another type, or one that changes the usual parameters of a logistic, tanh or ReLU6.

        >>> import numpy as np, lowpcl
        >>> lowpcl.activation(QArray(np.int8([-8, 8])), "leaky_relu", alpha=0.25).values.tolist()
        [-2, 8]
        """
        operator = acl.Activation(function, alpha, beta)
        if like is None:
            like = _default_like(lambda: _in_runtimes(operator), to, x=x)
        is_acl = _is_acl(like, "relu" if "bounded" in function else function)
        return self._apply(operator if is_acl else _in_runtimes(operator), to, like, x=x)

    def prelu(
        self, x: QArray, slope: QArray, *, to: QParams | None = None, like: Like | None = None
    ) -> QArray:
        """x where it is positive, and slope * x elsewhere. Shapes broadcast.

        With no `like` it rounds as "tflite-micro", or as "acl" if the types differ.

        >>> import numpy as np, lowpcl
        >>> lowpcl.prelu(QArray(np.int8([-8, 8])), QArray(np.int8([1]), 0.5)).values.tolist()
        [-4, 8]
        """
        if like is None:
            like = _default_like(Prelu, to, x=x, slope=slope)
        operator = acl.AclPrelu() if _is_acl(like, "prelu") else Prelu()
        return self._apply(operator, to, like, x=x, slope=slope)

    def multiply(
        self, a: QArray, b: QArray, *, to: QParams, scale: float = 1.0, like: Like | None = None
    ) -> QArray:
        """a * b * scale, element by element, for 8 or 16 bits. Shapes broadcast.

        With no `like` it rounds as "tflite-micro", or as "acl" for what only that has: a `scale`,
        or types that differ.

        >>> import numpy as np, lowpcl
        >>> a, b = QArray(np.int8([3, 5])), QArray(np.int8([1]), 0.5)
        >>> lowpcl.multiply(a, b, to=QParams(1)).values.tolist()
        [2, 3]
        >>> lowpcl.multiply(a, b, to=QParams(1), like="acl").values.tolist()
        [2, 2]
        """
        scaled = acl.AclMultiply(scale)
        if like is None:
            like = _default_like(Multiply, to, a=a, b=b) if scaled.scale == 1 else "acl"
        is_acl = _is_acl(like, "multiply")
        if scaled.scale != 1 and not is_acl:
            raise ValueError(f"scale is {scale}, which only like='acl' has; fold it into `to`")
        return self._apply(scaled if is_acl else Multiply(), _required(to), like, a=a, b=b)

    def normalize_planar_yuv(
        self, x: QArray, mean: Any, std: Any, *, layout: str = "NHWC"
    ) -> QArray:
        """(x - mean) / std for each channel, with x's parameters. Ties go away from zero.

        `mean` and `std` are QArrays, or stored integers that share x's parameters.
        """
        x = as_qarray("x", x)
        check_image(TensorInfo.of(x.shape, x.params), layout)
        channels, vectors = x.shape[layout.index("C")], {}
        for name, q in (("mean", mean), ("std", std)):
            params = q.params if isinstance(q, QArray) else x.params
            values = checks.as_tensor(name, plain(q), (params.dtype,))
            if values.shape != (channels,):
                raise ValueError(
                    f"{name} has shape {values.shape}; pass one per channel: ({channels},)"
                )
            vectors[name] = with_params(
                values[:, None, None] if layout == "NCHW" else values, params
            )
        divisors = self.to_host(vectors["std"].values).ravel()
        nonzero = divisors != vectors["std"].params.zero_point
        checks.require_all("std", divisors, nonzero, "that stands for 0, which cannot divide")
        operator = acl.NormalizePlanarYuv()
        return self._apply(operator, x=x, mean=vectors["mean"], std=vectors["std"])

    def pad(self, x: QArray, widths: Any) -> QArray:
        """Surround x with its zero point. `widths` is (before, after) for each axis, as in numpy.

        >>> import numpy as np, lowpcl
        >>> lowpcl.pad(QArray(np.int8([1, 2]), zero_point=7), [(1, 2)]).values.tolist()
        [7, 1, 2, 7, 7]
        """
        return self._apply(movement.Pad(widths), x=x)

    def deconvolution_upsample(
        self, x: QArray, stride: Any, *, padding: Any = 0, layout: str = "NHWC"
    ) -> QArray:
        """Set the pixels of x `stride` apart, with the zero point between and around them.

        >>> import numpy as np, lowpcl
        >>> x = QArray(np.int8([[[[1], [2]]]]))
        >>> lowpcl.deconvolution_upsample(x, 2).values.ravel().tolist()
        [1, 0, 2]
        """
        return self._apply(image_layouts.Upsample(stride, padding, layout), x=x)

    def depth_to_space(self, x: QArray, block: int, *, layout: str = "NHWC") -> QArray:
        """Spread each pixel's channels over a block x block square, in ONNX's DCR order.

        >>> import numpy as np, lowpcl
        >>> lowpcl.depth_to_space(QArray(np.int8([[[[1, 2, 3, 4]]]])), 2).values[0, ..., 0].tolist()
        [[1, 2], [3, 4]]
        """
        checks.check_choice("layout", layout, LAYOUTS)
        in_layout = (
            image_layouts.DepthToSpace if layout == "NHWC" else image_layouts.PlanarDepthToSpace
        )
        return self._apply(in_layout(block), x=x)

    def convert_fc_weights(self, w: QArray, chw: Any, *, trained_layout: str) -> QArray:
        """Reorder the rows of [C * H * W, outputs] weights for inputs in the other layout."""
        return self._apply(image_layouts.ConvertFcWeights(chw, trained_layout), w=w)
