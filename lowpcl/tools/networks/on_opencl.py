"""Models on OpenCL. A plan's launches are recorded once, and each call replays them."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import pyopencl as cl

from lowpcl.core.checks import FLOAT32, Tensor, on_device
from lowpcl.core.values import QParams, with_params
from lowpcl.opencl.products.weights import Prepared, prepared_on
from lowpcl.opencl.runtime.calls import Call, find_queue
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.replay import Replay, form_of
from lowpcl.opencl.runtime.transfers import check_room, to_host
from lowpcl.opencl.runtime.views import View
from lowpcl.presets import Like, Preset
from lowpcl.tools.networks.launchers.dispatch import launch, place_of_weights
from lowpcl.tools.networks.launchers.recordings import NetworkRecorder
from lowpcl.tools.networks.operators.steps import Reshaped

from .fusion import fused_steps
from .graph import OWN, Model
from .host_driven import HostDriven, is_mostly_numpy
from .inputs import Batch, check_inputs, fitted
from .layers import Layer, naming
from .plans import Plan, Planned
from .progress import progress
from .runners import Backend, BaseRunner, Program, Programs

# Each is kept by the programs that use it, whatever their batch sizes and presets.
_weights: WeakValueDictionary[Hashable, Prepared] = WeakValueDictionary()


def _prepared(queue: cl.CommandQueue, plan: Plan, layer: Layer, index: int) -> Prepared:
    """Tensor `index`, as the layer's step sees it."""
    w = plan.tensors[index]
    key = id(w.data), w.shape, layer.definition, (layer.axes or {}).get(index), queue
    if (prepared := _weights.get(key)) is None:
        values = _to_step(layer, index, w.data)
        prepared = _weights[key] = prepared_on(queue, with_params(values, w.params or QParams(1)))
        prepared.__dict__.update(source=w.data)  # so that no other array takes its id
    return prepared


def _to_step(layer: Layer, index: int, x: Tensor) -> Tensor:
    """Images lie in memory as the kernels want them, so this and `_to_file` move nothing."""
    if not isinstance(x, View):
        return layer.to_step(index, x)
    return x.restride(layer.step_index(index, x.shape, 1), layer.step_index(index, x.strides, 1))


def _to_file(layer: Layer, index: int, y: View) -> View:
    return y.restride(layer.file_index(index, y.shape), layer.file_index(index, y.strides))


def _record(
    call: NetworkRecorder,
    plan: Plan,
    planned: Planned,
    views: dict[int, View],
    weights: list[Prepared],
) -> dict[int, View]:
    """One layer's launches. Returns where its results will be, and adds to `weights`."""
    number, layer, step, _ = planned
    operands = [_to_step(layer, i, views.get(i, plan.tensors[i].data)) for i in layer.inputs]
    if isinstance(step, Reshaped):
        y = call.dense(call.read("x", operands[0])).reshape(step.shape)
        return {layer.output: _to_file(layer, layer.output, y)}
    if (at := place_of_weights(step)) and plan.tensors[layer.inputs[at]].data is not None:
        operands[at] = _prepared(call.target.queue, plan, layer, layer.inputs[at])
        weights.append(operands[at])
    results = [layer.seen(index, plan.tensors[index]) for index in layer.outputs]
    outs = tuple(call.empty(y.shape, y.dtype, f"the result of layer {number}") for y in results)
    call.blame = partial(naming, number, layer)
    with call.blame():
        launch(step, call, outs if layer.more_outputs else outs[0], *operands)
    return {i: _to_file(layer, i, y) for i, y in zip(layer.outputs, outs, strict=True)}


class _Program:
    """A plan's replay, which takes only dense arrays that start their buffers."""

    def __init__(self, plan: Plan, queue: cl.CommandQueue) -> None:
        self._weights: list[Prepared] = []
        steps = fused_steps(plan)
        with NetworkRecorder(queue) as call, progress(len(steps), "preparing") as advance:
            views = {index: call.input("x", plan.tensors[index]) for index in plan.given}
            for planned in steps:
                views = _record(call, plan, planned, views, self._weights) | views
                advance()
            self.replay = call.replay_of([views[index] for index in plan.wanted])

    def __call__(self, given: list[Tensor]) -> list[Tensor]:
        return self.replay([x if self.takes(x) else self._copy_of(x) for x in given])

    def takes(self, x: Tensor) -> bool:
        if form_of(x) and on_device(x):
            return x.flags.c_contiguous and not x.offset and x.context == self.replay.target.context
        return bool(form_of(x))

    def _copy_of(self, x: Tensor) -> Tensor:
        if not on_device(x):
            return np.array(x, order="C")
        with Call(x, queue=self.replay.target.queue) as call:
            return call.as_array(call.duplicate(call.read("x", x)))


def _find_queue(model: Model, batch: Batch, chosen: cl.CommandQueue | None) -> cl.CommandQueue:
    return find_queue(list(batch.values.values()), chosen)


def _compile(plan: Plan, queue: cl.CommandQueue) -> Program:
    if is_mostly_numpy(plan):
        return HostDriven(plan, partial(_Program, queue=queue))
    return _Program(plan, queue)


BACKEND = Backend(_find_queue, _compile, to_host)


_Shortcuts = WeakValueDictionary[Hashable, Replay]  # to programs in use, by the form of a call
_shortcuts_of_run: WeakKeyDictionary[Model, _Shortcuts] = WeakKeyDictionary()


def _replay_for(programs: Programs, model: Model, x: Any, like: Like, queue: Any) -> Replay | None:
    """After a call that went well: what can take the next x of this form, with no checks."""
    if not form_of(x) or model.state or len(model.outputs) > 1:
        return None
    if x.dtype == FLOAT32 and not on_device(x):  # each value is checked
        return None
    model = fitted(model, x)
    batch = check_inputs(model, x)
    program = programs.find(model, batch, model.outputs, model.preset(like), queue)
    if not isinstance(program, _Program):
        return None
    return program.replay if batch.values[model.inputs[0]] is x and program.takes(x) else None


class Runner(BaseRunner):
    """A model to call again and again, from any thread. It is planned once for each batch size.

    The result lives where x lives. A streaming model's state carries over until `reset()`.

    >>> import numpy as np, lowpcl
    >>> runner = Runner(lowpcl.digits_model(), like="xnnpack")
    >>> runner(lowpcl.to_device(np.zeros((5, 8, 8, 1), np.int8))).get().shape
    (5, 10)
    """

    _backend = BACKEND

    def __init__(self, model: Model, *, like: Like = OWN, queue: Any = None) -> None:
        super().__init__(model, like=like, queue=queue)
        self._shortcuts = _Shortcuts()

    def __call__(self, x: Any) -> Any:
        """The model's output for x, as `run` takes it."""
        key = form_of(x), find_queue([x], self._queue) if type(x) is np.ndarray else None
        if replay := self._shortcuts.get(key):
            return replay([x])[0]
        y = super().__call__(x)
        if replay := _replay_for(self._programs, self._model, x, self._preset, self._queue):
            self._shortcuts[key] = replay
        return y


def _check_room(x: Any) -> None:
    for given in x if isinstance(x, list | tuple) else [x]:
        check_room("x", given, min(getattr(given, "itemsize", 1), 4))  # reals become float32


def run(model: Model, x: Any, *, like: Like = OWN) -> Any:
    """The model's output for x, as the runtime `like` computes it, in a numpy array.

    Any batch size may replace a leading 1 of the input's shape. A model with several inputs takes
    a list, and one with several outputs returns a tuple. State starts afresh at each call.
    """
    key: Hashable = None
    if type(x) is np.ndarray and isinstance(model, Model) and isinstance(like, str | Preset):
        key = form_of(x), type(like).__name__, like, default_queue()  # OWN is a kind of str
        shortcuts = _shortcuts_of_run.get(model)
        if shortcuts is not None and (replay := shortcuts.get(key)):
            return replay([x])[0]
    _check_room(x)
    y = BACKEND.run(model, x, like)
    if key and (replay := _replay_for(BACKEND.programs_of(fitted(model, x)), model, x, like, None)):
        _shortcuts_of_run.setdefault(model, _Shortcuts())[key] = replay
    return y


def trace(
    model: Model, x: Any, *, like: Like = OWN, given: Mapping[int, Any] | None = None
) -> dict[int, Any]:
    """As run, but the input and each layer's result by tensor index, as QArrays where they can be.

    Tensors in `given` are used as they are. What depends on an unsupported layer is left out.
    """
    _check_room(x)
    return BACKEND.trace(model, x, like, given)
