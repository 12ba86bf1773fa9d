"""Models on OpenCL. A plan's launches are recorded once, and each call replays them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pyopencl as cl

from ..core.checks import Tensor
from ..core.presets import Like
from ..opencl.layers.launchers import launch
from ..opencl.runtime.calls import Call, find_queue
from ..opencl.runtime.recorder import Recorder
from ..opencl.runtime.transfers import check_room, to_host
from ..opencl.runtime.views import View
from ..operators.steps import Reshaped
from .graph import OWN, Model
from .layers import Layer, naming
from .plans import Plan, Planned
from .progress import progress
from .runners import Backend, BaseRunner, Program


def _to_step(layer: Layer, index: int, x: Tensor) -> Tensor:
    """Images lie in memory as the kernels want them, so this and `_to_file` move nothing."""
    if not isinstance(x, View):
        return layer.to_step(index, x)
    return x.restride(layer.step_index(index, x.shape, 1), layer.step_index(index, x.strides, 1))


def _to_file(layer: Layer, index: int, y: View) -> View:
    return y.restride(layer.file_index(index, y.shape), layer.file_index(index, y.strides))


def _record(
    call: Recorder, plan: Plan, planned: Planned, views: dict[int, View]
) -> dict[int, View]:
    """One layer's launches. Returns where its results will be."""
    number, layer, step, _ = planned
    operands = [_to_step(layer, i, views.get(i, plan.tensors[i].data)) for i in layer.inputs]
    if isinstance(step, Reshaped):
        y = call.dense(call.read("x", operands[0])).reshape(step.shape)
        return {layer.output: _to_file(layer, layer.output, y)}
    results = [layer.seen(index, plan.tensors[index]) for index in layer.outputs]
    outs = tuple(call.empty(y.shape, y.dtype, f"the result of layer {number}") for y in results)
    call.blame = partial(naming, number, layer)
    with call.blame():
        launch(step, call, outs if layer.more_outputs else outs[0], *operands)
    return {i: _to_file(layer, i, y) for i, y in zip(layer.outputs, outs, strict=True)}


def _compile(plan: Plan, queue: cl.CommandQueue) -> Program:
    tensors = plan.tensors
    with Recorder(queue) as call, progress(len(plan.steps), "preparing") as advance:
        views = {i: call.empty(tensors[i].shape, tensors[i].dtype, "x") for i in plan.given}
        for planned in plan.steps:
            views = _record(call, plan, planned, views) | views
            advance()
        results = [call.dense(views[index]) for index in plan.wanted]
        replay = call.finish([views[index] for index in plan.given], results)
    wanted = [(tensors[index].shape, tensors[index].dtype) for index in plan.wanted]

    def program(given: list[Tensor]) -> list[Tensor]:
        with Call(*given, queue=queue) as call:
            sources = [call.whole("x", x) for x in given]
            results = [call.output(shape, dtype) for shape, dtype in wanted]
            call.replay(replay, [view.buffer for view in (*sources, *results)])
            return [call.result(view) for view in results]

    return program


_BACKEND = Backend(find_queue, _compile, to_host)


class Runner(BaseRunner):
    """A model to call again and again, from any thread. It is planned once for each batch size.

    The result lives where x lives. A streaming model's state carries over until `reset()`.

    >>> import numpy as np, lowpcl
    >>> runner = Runner(lowpcl.digits_model(), like="xnnpack")
    >>> runner(lowpcl.to_device(np.zeros((5, 8, 8, 1), np.int8))).get().shape
    (5, 10)
    """

    _backend = _BACKEND


def _check_room(x: Any) -> None:
    for given in x if isinstance(x, list | tuple) else [x]:
        check_room("x", given, min(getattr(given, "itemsize", 1), 4))  # reals become float32


def run(model: Model, x: Any, *, like: Like = OWN) -> Any:
    """The model's output for x, as the runtime `like` computes it, in a numpy array.

    Any batch size may replace a leading 1 of the input's shape. A model with several inputs takes
    a list, and one with several outputs returns a tuple. State starts afresh at each call.
    """
    _check_room(x)
    return _BACKEND.run(model, x, like)


def trace(
    model: Model, x: Any, *, like: Like = OWN, given: Mapping[int, Any] | None = None
) -> dict[int, Any]:
    """As run, but the input and each layer's result by tensor index, as QArrays where they can be.

    Tensors in `given` are used as they are. What depends on an unsupported layer is left out.
    """
    _check_room(x)
    return _BACKEND.trace(model, x, like, given)
