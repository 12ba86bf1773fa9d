"""Models on OpenCL. Weights are prepared once, and tensors stay on the device between layers."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from ..core.checks import Tensor
from ..core.layers import Like
from ..core.values import QArray
from ..opencl.layers import convolutions, operators
from ..opencl.layers import unweighted as layers
from ..opencl.runtime.calls import Call
from ..opencl.runtime.transfers import check_room, to_device, to_host
from .execute import Backend, constants
from .graph import Model

# Each model's constants, on the queue that last ran it.
_resident: WeakKeyDictionary[Model, tuple[Any, dict[int, Any]]] = WeakKeyDictionary()


def _upload(model: Model, queue: Any) -> dict[int, Any]:
    """Biases stay on the host, where the check for overflow reads them without waiting."""
    values = constants(model)
    products = [layer for layer in model.layers if layer.operator in ("conv2d", "fully_connected")]
    filters = {layer.inputs[1] for layer in products}
    for index, value in values.items():
        if index in filters:
            values[index] = convolutions.prepare_filters(value, queue)
        elif isinstance(value, QArray):
            values[index] = to_device(value, queue=queue)
    return values


def _place(model: Model, inputs: Sequence[Tensor]) -> tuple[dict[int, Any], list[Tensor]]:
    with Call(*inputs) as call:
        queue = call.target.queue
    if (kept := _resident.get(model)) is None or kept[0] != queue:
        kept = _resident[model] = (queue, _upload(model, queue))
    return kept[1], [operators.dense(to_device(x, queue=queue)) for x in inputs]


_BACKEND = Backend(
    {
        "conv2d": convolutions.conv2d,
        "depthwise_conv2d": convolutions.depthwise_conv2d,
        "fully_connected": convolutions.fully_connected,
        "add": layers.add,
        "pool2d": layers.pool2d,
        "mean": layers.mean,
        "pad": operators.pad,
        "softmax": layers.softmax,
        "quantize": layers.convert,
        "dequantize": layers.to_real,
    },
    _place,
    to_host,
)


def _check_room(x: Any) -> None:
    for given in x if isinstance(x, list | tuple) else [x]:
        check_room("x", given, min(getattr(given, "itemsize", 1), 4))  # reals become float32


def run(model: Model, x: Any, *, like: Like = "tflite-micro") -> Any:
    """The model's output for x, as the runtime `like` computes it, in a numpy array.

    Any batch size may replace a leading 1 of the input's shape. A model with several inputs takes
    a list, and one with several outputs returns a tuple.
    """
    _check_room(x)
    return _BACKEND.run(model, x, like)


def trace(model: Model, x: Any, *, like: Like = "tflite-micro") -> dict[int, Any]:
    """As run, but the input and each layer's result by tensor index: QArrays, or float32 arrays."""
    _check_room(x)
    return _BACKEND.trace(model, x, like)
