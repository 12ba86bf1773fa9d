"""A model: numbered tensors, and the layers that compute them in order."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from ..core import checks, layers, operators
from ..core.checks import BYTE_TYPES, FLOAT32, INT32, Array, DType, Shape
from ..core.operands import check_input, check_to
from ..core.presets import WEIGHTED
from ..core.tables import Table, Tabular
from ..core.values import QArray, QParams, with_params
from ..core.windows import as_padding

MOST_ELEMENTS = 2**28  # in one tensor: far above any real model, and within any memory
_CONVOLUTION = {"stride": 1, "padding": "valid", "dilation": 1, "activation": None}
# Each operator's options, with their defaults.
OPTIONS: dict[str, dict[str, Any]] = {
    "conv2d": _CONVOLUTION,
    "depthwise_conv2d": _CONVOLUTION,
    "fully_connected": {"activation": None, "keepdims": False},
    "add": {"activation": None},
    "pool2d": {"kind": None, "size": None, "stride": None, "padding": "valid", "activation": None},
    "mean": {"axis": None, "keepdims": False},
    "pad": {"widths": None},
    "reshape": {"shape": None},
    "softmax": {"beta": 1.0},
    "quantize": {},
    "dequantize": {},
}


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """`params` is None for float32 and for biases. `data` is None unless it is a constant."""

    name: str
    shape: Shape
    dtype: DType
    params: QParams | None = None
    data: Array | None = None

    def holding(self, values: Any) -> Any:
        """`values` as layers take them: a QArray, if this tensor has parameters."""
        return values if self.params is None else with_params(values, self.params)

    def stand_in(self) -> Any:
        """An operand that has the right shape and takes no memory."""
        return self.holding(np.broadcast_to(np.zeros((), self.dtype), self.shape))


@dataclass(frozen=True, eq=False)
class Layer:
    """`operator` is a key of OPTIONS. `inputs` and `output` are tensor indices."""

    operator: str
    inputs: tuple[int, ...]
    output: int
    options: Mapping[str, Any]

    @property
    def opcode(self) -> str:
        """TFLite's name for the operator."""
        if self.operator == "pool2d":
            return "MAX_POOL_2D" if self.options["kind"] == "max" else "AVERAGE_POOL_2D"
        return self.operator.upper().replace("2D", "_2D")


def check_shape(name: str, shape: Any) -> Shape:
    sizes = tuple(
        checks.as_integers(f"the shape of {name}", shape, 1, MOST_ELEMENTS).ravel().tolist()
    )
    if len(sizes) > 8 or math.prod(sizes) > MOST_ELEMENTS:
        raise ValueError(
            f"{name} has shape {sizes[:9]}, which is too large; "
            f"keep to 8 dimensions and {MOST_ELEMENTS} elements"
        )
    return sizes


_CHECKS: dict[str, Callable[..., Any]] = {
    **{operator: partial(layers.check_weighted, operator) for operator in WEIGHTED},
    "add": layers.check_add,
    "pool2d": layers.check_pool2d,
    "mean": layers.check_mean,
    "pad": operators.check_pad,
    "softmax": layers.check_softmax,
    "quantize": layers.check_convert,
    "dequantize": layers.check_to_real,
}


def call(
    functions: Mapping[str, Callable[..., Any]],
    layer: Layer,
    operands: Sequence[Any],
    to: Any,
    like: layers.Like,
) -> Any:
    """Call the layer's function, out of a back end's `functions` or of the checks."""
    x, *others = operands
    options = {**layer.options, "to": to, "like": like}
    match layer.operator:
        case "conv2d" | "depthwise_conv2d" | "fully_connected":
            options["overflow"], others = "raise", [*others, None][:2]
            if not options.pop("keepdims", True):
                depth = math.prod(others[0].shape[1:])
                x = reshape(x, (math.prod(x.shape) // depth, depth))
        case "pool2d":  # TFLite's pooling and padding move bytes, and never rescale them
            x, options["layout"] = relabel(x, to), "NHWC"
        case "pad":
            x, options = relabel(x, to), dict(layer.options)
        case "softmax" | "dequantize":
            del options["to"]
    return functions[layer.operator](x, *others, **options)


def plan(layer: Layer, operands: Sequence[Any], to: Any, like: layers.Like = "tflite-micro") -> Any:
    """The checked call of any layer but reshape: a plan of `core.layers`."""
    return call(_CHECKS, layer, operands, to, like)


def relabel(x: Any, to: QParams) -> QArray:
    return with_params(check_input("x", x, (check_to(to, None).dtype,)).values, to)


def reshape(x: Any, shape: Shape) -> Any:
    if math.prod(x.shape) != math.prod(shape):
        raise ValueError(f"x has shape {x.shape}, whose elements do not make shape {shape}")
    if isinstance(x, QArray):
        return with_params(x.values.reshape(shape), check_input("x", x).params)
    return x.reshape(shape)


def _result(layer: Layer, tensors: Mapping[int, TensorInfo], to: Any) -> tuple[Shape, Any]:
    """Check a layer without running it. Returns the shape and parameters of its result."""
    weighted = layer.operator in WEIGHTED
    counts = (2, 3) if weighted else (2,) if layer.operator == "add" else (1,)
    if len(layer.inputs) not in counts:
        raise ValueError(f"it has {len(layer.inputs)} operands; give it {checks.either(counts)}")
    if weighted and any(tensors[index].data is None for index in layer.inputs[1:]):
        raise ValueError("its weights or bias are computed; make them constants")
    operands = [tensors[index].stand_in() for index in layer.inputs]
    if layer.operator == "reshape":
        x = operands[0] if to is None else relabel(operands[0], to)
        shape = reshape(x, check_shape("the result", layer.options["shape"])).shape
        return shape, getattr(x, "params", None)
    checked = plan(layer, operands, to)
    return check_shape("the result", checked.shape), checked.to


@dataclass(frozen=True, eq=False, repr=False)
class Model(Tabular):
    """A quantized network. Get one from `load_tflite`, or build one with `start` and `then`.

    >>> w = QArray(np.int8([[1, 2], [3, 4], [5, 6]]), 0.5)
    >>> model = Model.start((1, 2), QParams(0.5)).then("fully_connected", w, to=QParams(1.0))
    >>> model.then("softmax")
    layer  operator         inputs  output  shape  dtype  scale       zero point  weights
    0      FULLY_CONNECTED  0       2       1x3    int8   1.0         0           3x2
    1      SOFTMAX          2       3       1x3    int8   0.00390625  -128
    """

    tensors: Mapping[int, TensorInfo]
    layers: tuple[Layer, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (dict(self.tensors), self.layers, self.inputs, self.outputs)

    def __post_init__(self) -> None:
        # Read-only, because a device keeps the weights from one run to the next.
        self.__dict__.update(tensors=MappingProxyType(dict(self.tensors)))
        computed = set(self.inputs)
        known = {index for index, tensor in self.tensors.items() if tensor.data is not None}
        for number, layer in enumerate(self.layers):
            out = self.tensors[layer.output]
            try:
                if missing := [i for i in layer.inputs if i not in known and i not in computed]:
                    raise ValueError(f"it reads tensor {missing[0]}, which has no value yet")
                if layer.output in known or layer.output in computed:
                    raise ValueError(f"it writes tensor {layer.output}, which has a value already")
                shape, to = _result(layer, self.tensors, out.params)
                if (shape, to, getattr(to, "dtype", FLOAT32)) != (out.shape, out.params, out.dtype):
                    raise ValueError(
                        f"it gives shape {shape} and {to or FLOAT32}, but tensor {layer.output} "
                        f"declares {out.shape} and {out.params or out.dtype}"
                    )
            except (TypeError, ValueError) as error:
                raise ValueError(f"layer {number}, {layer.opcode}: {error}") from None
            computed.add(layer.output)
        if not self.inputs or known & computed or not self.outputs or set(self.outputs) - computed:
            raise ValueError(
                f"the inputs are {self.inputs} and the outputs {self.outputs}; "
                "a model needs inputs that are not constants, and outputs that it computes"
            )

    @staticmethod
    def start(shape: Sequence[int], params: QParams | None = None) -> "Model":
        """A model with no layers yet. Its input is tensor 0, and is float32 without `params`."""
        params = None if params is None else check_to(params, None)
        dtype = FLOAT32 if params is None else params.dtype
        first = TensorInfo("input", check_shape("the input", shape), dtype, params)
        return Model({0: first}, (), (0,), (0,))

    def then(
        self,
        operator: str,
        *operands: Any,
        to: QParams | None = None,
        source: int | None = None,
        **options: Any,
    ) -> "Model":
        """A longer model, which applies `operator` to this one's output, or to tensor `source`.

        `operands` are weights and bias, or the second term of "add": a QArray or a tensor index.
        The options are the keywords of the lowpcl function; "reshape" takes `shape`.
        """
        checks.check_choice("operator", operator, OPTIONS)
        for name in options:
            checks.check_choice(f"an option of {operator}", name, ("to", *OPTIONS[operator]))
        options = OPTIONS[operator] | deepcopy(options)
        if not isinstance(options.get("padding", ""), str):
            if operator == "pool2d":
                raise ValueError("a model's pooling takes padding 'same' or 'valid' only")
            widths = ((0, 0), *as_padding(options["padding"]), (0, 0))
            padded = self.then("pad", source=source, widths=widths)
            options["padding"] = "valid"
            return padded.then(operator, *operands, to=to, **options)
        tensors, name = dict(self.tensors), f"{operator}_{len(self.layers)}"
        inputs = []
        for operand in (self.outputs[0] if source is None else source, *operands):
            if isinstance(operand, int):
                checks.check_choice("a tensor index", operand, tensors)
                inputs.append(operand)
            elif operand is not None:
                params = operand.params if isinstance(operand, QArray) else None
                if params is None:
                    values = checks.as_tensor("an operand that is no QArray", operand, (INT32,))
                else:
                    values = checks.as_tensor("an operand", operand.values, BYTE_TYPES)
                data = checks.on_host("an operand", values).copy()
                data.flags.writeable = False
                inputs.append(max(tensors) + 1)
                check_shape("an operand", data.shape)
                label = f"{name}/{'bias' if params is None else 'weights'}"
                tensors[inputs[-1]] = TensorInfo(label, data.shape, data.dtype, params, data)
        layer = Layer(operator, tuple(inputs), max(tensors) + 1, options)
        shape, to = _result(layer, tensors, tensors[inputs[0]].params if to is None else to)
        tensors[layer.output] = TensorInfo(name, shape, getattr(to, "dtype", FLOAT32), to)
        return Model(tensors, (*self.layers, layer), self.inputs, (layer.output,))

    def _table(self) -> Table:
        rows = []
        for number, layer in enumerate(self.layers):
            out = self.tensors[layer.output]
            sources = ", ".join(str(i) for i in layer.inputs if self.tensors[i].data is None)
            constants = [self.tensors[i] for i in layer.inputs if self.tensors[i].data is not None]
            params = (out.params.scale, out.params.zero_point) if out.params else ("", "")
            result = (layer.output, _size(out), out.dtype, *params)
            rows.append(
                (number, layer.opcode, sources, *result, "".join(map(_size, constants[:1])))
            )
        result_header = ("output", "shape", "dtype", "scale", "zero point")
        return Table(("layer", "operator", "inputs", *result_header, "weights"), rows)


def _size(tensor: TensorInfo) -> str:
    return "x".join(map(str, tensor.shape))
