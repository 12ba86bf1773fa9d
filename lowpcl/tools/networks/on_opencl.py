"""Models on OpenCL. A plan's launches are recorded once, and each call replays them."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

import pyopencl as cl

from lowpcl.core.checks import Tensor, on_device
from lowpcl.opencl.runtime.calls import find_queue
from lowpcl.opencl.runtime.compiled import Compiled
from lowpcl.opencl.runtime.devices import quickest_queue
from lowpcl.opencl.runtime.recorder import Recorder
from lowpcl.opencl.runtime.replay import ArrayRepeat
from lowpcl.opencl.runtime.transfers import check_room, to_host
from lowpcl.opencl.runtime.views import View
from lowpcl.presets import Like
from lowpcl.tools.networks.launchers.dispatch import launch
from lowpcl.tools.networks.launchers.x86_chains import chained
from lowpcl.tools.networks.operators.steps import Reshaped

from .fusion import fused_steps
from .graph import OWN, Model
from .inputs import Batch, check_inputs
from .layers import Layer, naming
from .plans import Plan, Planned
from .progress import progress
from .runners import Backend, BaseRunner, Program

_works: WeakKeyDictionary[Model, int] = WeakKeyDictionary()
_LAUNCHES_LEFT = 8  # of a usual network, once its layers are chained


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
    tensors, steps = plan.tensors, fused_steps(plan)
    with Recorder(queue) as call, progress(len(steps), "preparing") as advance:
        views = {i: call.empty(tensors[i].shape, tensors[i].dtype, "x") for i in plan.given}
        for planned in steps:
            views = _record(call, plan, planned, views) | views
            advance()
        results = [call.dense(views[index]) for index in plan.wanted]
        replay = call.finish([views[index] for index in plan.given], results)
        replay.shorter = chained(call.target, replay.steps)
    in_place = call.features.shares_host_memory and all(view.size for view in results)
    return Compiled(replay, [(tensors[i].shape, tensors[i].dtype) for i in plan.wanted], in_place)


def _work(model: Model) -> int:
    """For one sample, in multiplications. Reading or writing a value costs as much as 32."""
    work = 0
    for layer in model.layers:
        x, *others = (model.tensors[index] for index in (layer.output, *layer.inputs))
        work += 32 * sum(math.prod(t.shape) for t in (x, *others) if t.data is None)
        if len(others) > 1 and others[1].data is not None:  # weights
            work += math.prod(x.shape[:-1]) * others[1].data.size
    return work


def _find_queue(model: Model, batch: Batch, chosen: cl.CommandQueue | None) -> cl.CommandQueue:
    given = list(batch.values.values())
    queue = find_queue(given, chosen)
    if chosen is not None or any(map(on_device, given)):
        return queue
    work = _works.get(model) or _works.setdefault(model, _work(model))
    return quickest_queue(queue, batch.size * work, min(len(model.layers), _LAUNCHES_LEFT))


_BACKEND = Backend(_find_queue, _compile, to_host)


class Runner(BaseRunner):
    """A model to call again and again, from any thread. It is planned once for each batch size.

    The result lives where x lives. A streaming model's state carries over until `reset()`.

    >>> import numpy as np, lowpcl
    >>> runner = Runner(lowpcl.digits_model(), like="xnnpack")
    >>> runner(lowpcl.to_device(np.zeros((5, 8, 8, 1), np.int8))).get().shape
    (5, 10)
    """

    _backend = _BACKEND
    _repeat: ArrayRepeat | None = None

    def __call__(self, x: Any) -> Any:
        """The model's output for x, as `run` takes it."""
        if (repeat := self._repeat) and repeat.takes(x):
            return repeat(x)
        y, model = super().__call__(x), self._model
        if not model.state and ArrayRepeat.can_follow(x, y):
            settings = model.outputs, self._preset, self._queue
            program = self._programs.find(model, check_inputs(model, x), *settings)
            self._repeat = ArrayRepeat(cast(Compiled, program).replay, x, y)
        return y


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
