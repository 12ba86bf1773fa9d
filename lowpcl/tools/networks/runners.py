"""Running a model, on either back end: plan once, and then replay."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias
from weakref import WeakKeyDictionary

from lowpcl.core import checks
from lowpcl.core.checks import Array, Tensor
from lowpcl.core.recent import Recent
from lowpcl.presets import Like, Preset
from lowpcl.viz.wording import counted

from .graph import OWN, Model
from .inputs import Batch, check_inputs, fitted
from .plans import Plan, make_plan, reachable
from .traces import Trace

# A plan in the form that a back end runs: from the given tensors to the wanted ones.
Program: TypeAlias = Callable[[list[Tensor]], list[Tensor]]
_PLANS_KEPT = 6


@dataclass(eq=False)
class Backend:
    find_queue: Callable[[Model, Batch, Any], Any]  # unless one is chosen
    compile: Callable[[Plan, Any], Program]
    to_host: Callable[[Tensor], Array]
    place: str = "on OpenCL"
    _kept: "WeakKeyDictionary[Model, Programs]" = field(default_factory=WeakKeyDictionary)

    def programs_of(self, model: Model) -> "Programs":
        if (kept := self._kept.get(model)) is None:
            kept = self._kept[model] = Programs(self)
        return kept

    def compute(
        self, model: Model, batch: Batch, wanted: Iterable[int], like: Like
    ) -> dict[int, Array]:
        """Some tensors, in numpy arrays."""
        results = self.programs_of(model).compute(
            model, batch, tuple(wanted), model.preset(like), None
        )
        return {index: self.to_host(values) for index, values in results.items()}

    def run(self, model: Model, x: Any, like: Like) -> Any:
        model = fitted(model, x)
        return _outputs(model, self.compute(model, check_inputs(model, x), model.outputs, like))

    def trace(
        self, model: Model, x: Any, like: Like, given: Mapping[int, Any] | None
    ) -> dict[int, Any]:
        model = fitted(model, x)
        batch = check_inputs(model, x, given)
        results = self.compute(model, batch, reachable(model, batch.values), like)
        return Trace(model.under(like).tensors, results)


class Programs:
    """The programs of one model that were used last. They must not keep the model alive."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._lock = backend, threading.Lock()
        self._programs: Recent[Program] = Recent(_PLANS_KEPT)

    def compute(
        self, model: Model, batch: Batch, wanted: tuple[int, ...], preset: Preset, queue: Any
    ) -> dict[int, Tensor]:
        program = self.find(model, batch, wanted, preset, queue)
        return dict(zip(wanted, program(list(batch.values.values())), strict=True))

    def find(
        self, model: Model, batch: Batch, wanted: tuple[int, ...], preset: Preset, queue: Any
    ) -> Program:
        given = tuple(batch.values)
        queue = self._backend.find_queue(model, batch, queue)
        shapes = tuple(model.tensors[index].shape for index in model.inputs)
        key = (given, wanted, preset, batch.size, queue, shapes)
        with self._lock:
            if (program := self._programs.get(key)) is None:
                plan = make_plan(model, given, wanted, preset, batch.size)
                program = self._programs.put(key, self._backend.compile(plan, queue))
        return program


def _outputs(model: Model, results: Mapping[int, Tensor]) -> Any:
    outputs = tuple(results[index] for index in model.outputs)
    return outputs if len(outputs) > 1 else outputs[0]


class BaseRunner:
    _backend: ClassVar[Backend]

    def __init__(self, model: Model, *, like: Like = OWN, queue: Any = None) -> None:
        checks.check_instance("model", model, Model)
        self._model, self._preset, self._queue = model, model.preset(like), queue
        self._programs = Programs(self._backend)
        self._state = Batch({}, 0)
        self._streaming = threading.Lock()

    def __repr__(self) -> str:
        layers = counted(len(self._model.layers), "layer")
        return f"Runner({layers}, like={self._preset.name!r}, {self._backend.place})"

    def __call__(self, x: Any) -> Any:
        """The model's output for x, as `run` takes it."""
        model = fitted(self._model, x)
        batch = check_inputs(model, x)
        if not model.state:
            return _outputs(model, self._compute(model, batch, model.outputs))
        with self._streaming:
            if self._state.values and self._state.size != batch.size:
                raise ValueError(
                    f"x is a batch of {batch.size}, but the runner holds the state of "
                    f"{self._state.size}; call reset() first"
                )
            batch.values.update(self._state.values)
            results = self._compute(model, batch, (*model.outputs, *(s.next for s in model.state)))
            state = {s.tensor: results[s.next] for s in model.state}
            # The caller may write to an output that is also the next state.
            state |= {
                s.tensor: state[s.tensor].copy() for s in model.state if s.next in model.outputs
            }
            self._state = Batch(state, batch.size)
        return _outputs(model, results)

    def _compute(self, model: Model, batch: Batch, wanted: tuple[int, ...]) -> dict[int, Tensor]:
        return self._programs.compute(model, batch, wanted, self._preset, self._queue)

    def reset(self) -> None:
        """Go back to the initial state."""
        with self._streaming:
            self._state = Batch({}, 0)
