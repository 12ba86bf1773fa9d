"""A model: numbered tensors, and the layers that compute them in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, INT32, INT64, QUANTIZED_TYPES, Array, Shape
from lowpcl.core.tables import Table, Tabular
from lowpcl.core.values import QArray, QParams, adopted
from lowpcl.presets import Like, Preset, as_preset
from lowpcl.tools.networks.operators.base import OPERATORS, with_defaults
from lowpcl.tools.networks.operators.operands import check_to
from lowpcl.tools.networks.operators.windows import as_padding

from .layers import Layer, check_layer_tensors, check_shape, infer, usual_step
from .soundness import likes_after
from .table import model_table
from .tensors import TensorInfo


class _Default(str):
    """A preset's name that no caller chose, so that a model may put its own in its place."""


OWN, RIVAL = _Default("tflite-micro"), _Default("xnnpack")


class State(NamedTuple):
    """A `tensor` that starts as the constant `initial`, and at each call becomes tensor `next`."""

    tensor: int
    next: int
    initial: int


class Source(Protocol):
    """A file whose layers depend on the sizes of its inputs, and on what a runtime rewrites."""

    @property
    def open_sizes(self) -> Mapping[int, Shape]: ...
    def under(self, preset: Preset) -> "Model": ...
    def resized(self, shapes: Mapping[int, Shape]) -> "Model": ...


@dataclass(frozen=True, eq=False, repr=False)
class Model(Tabular):
    """A quantized network. Load one from a file, or build one with `start` and `then`.

    >>> w = QArray(np.int8([[1, 2], [3, 4], [5, 6]]), 0.5)
    >>> model = Model.start((1, 2), QParams(0.5)).then("fully_connected", w, to=QParams(1.0))
    >>> [layer.opcode for layer in model.then("softmax").layers]
    ['FULLY_CONNECTED', 'SOFTMAX']
    """

    tensors: Mapping[int, TensorInfo]
    layers: tuple[Layer, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    state: tuple[State, ...] = ()
    likes: tuple[str, str] = ("tflite-micro", "xnnpack")  # what OWN and RIVAL stand for
    # Not an argument, so that a changed copy of the model does not go back to its file.
    source: Source | None = field(default=None, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        graph = (dict(self.tensors), self.layers, self.inputs, self.outputs)
        return Model, (*graph, self.state, self.likes), {"source": self.source}

    def __post_init__(self) -> None:
        # Read-only, because plans are kept from one run to the next.
        self.__dict__.update(tensors=MappingProxyType(dict(self.tensors)))
        computed = {*self.inputs, *(state.tensor for state in self.state)}
        known = {index for index, tensor in self.tensors.items() if tensor.data is not None}
        for number, layer in enumerate(self.layers):
            try:
                if missing := [i for i in layer.inputs if i not in known and i not in computed]:
                    raise ValueError(f"it reads tensor {missing[0]}, which has no value yet")
                for index in layer.outputs:
                    if index in known or index in computed:
                        raise ValueError(f"it writes tensor {index}, which has a value already")
                    computed.add(index)
                if not layer.problem:
                    check_layer_tensors(layer, self.tensors)
            except (TypeError, ValueError) as error:
                raise ValueError(f"layer {number}, {layer.opcode}: {error}") from None
        results = {*self.outputs, *(state.next for state in self.state)}
        if not self.inputs or known & computed or not self.outputs or results - computed:
            raise ValueError(
                f"the inputs are {self.inputs} and the outputs {self.outputs}; "
                "a model needs inputs that are not constants, and outputs that it computes"
            )
        for state in self.state:
            if len({(self.tensors[i].shape, self.tensors[i].dtype) for i in state}) > 1:
                raise ValueError(f"tensor {state.tensor} holds state, but changes shape or type")

    @property
    def unsupported(self) -> tuple[Layer, ...]:
        """The layers that lowpcl cannot run. Each one's `problem` says why."""
        return tuple(layer for layer in self.layers if layer.problem)

    def preset(self, like: Like | None = None) -> Preset:
        """The preset that `like` names. Left out, it is that of the model's own runtime."""
        if like is None or isinstance(like, _Default):
            own, rival = self.likes
            like = rival if like is RIVAL else own
        return as_preset(like)

    @property
    def open_sizes(self) -> Mapping[int, Shape]:
        """The shapes of the inputs that take sizes from x, by tensor index. An open size is 0."""
        return self.source.open_sizes if self.source else {}

    def under(self, like: Like | None = None) -> "Model":
        """The model as a runtime rewrites it. Layers and tensors keep their numbers."""
        return self.source.under(self.preset(like)) if self.source else self

    @staticmethod
    def start(shape: Sequence[int], params: QParams | None = None) -> "Model":
        """A model with no layers yet. Its input is tensor 0, and is float32 without `params`."""
        kind = FLOAT32 if params is None else check_to(params, None, QUANTIZED_TYPES)
        first = replace(TensorInfo.of(check_shape("the input", shape), kind), name="input")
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

        `operands` are the further ones, such as weights and bias: constants, or tensor indices.
        The options are the keywords of the lowpcl function; docs/models.md lists them all.
        """
        source = self.outputs[0] if source is None else source
        if operator == "read_variable":
            return self._read_variable(*operands, **options)
        if operator == "assign_variable":
            return self._assign_variable(source, *operands, **options)
        options = with_defaults(operator, options)
        if not isinstance(options.get("padding", ""), str):  # .tflite files have no other
            if operator not in ("conv2d", "depthwise_conv2d"):
                raise ValueError(f"a model's {operator} takes padding 'same' or 'valid' only")
            widths = ((0, 0), *as_padding(options["padding"]), (0, 0))
            padded = self.then("pad", source=source, widths=widths)
            options["padding"] = "valid"
            return padded.then(operator, *operands, to=to, **options)
        definition = OPERATORS[operator](**options)
        tensors, name = dict(self.tensors), f"{operator}_{len(self.layers)}"

        def include(tensor: TensorInfo) -> int:
            tensors[max(tensors) + 1] = tensor
            return max(tensors)

        inputs = []
        for operand in (source, *operands):
            if isinstance(operand, int):
                checks.check_choice("a tensor index", operand, tensors)
                inputs.append(operand)
            elif operand is not None:
                inputs.append(include(_constant(name, operand)))
        # A recurrent layer's last operands are the first values of its state.
        initial = inputs[len(inputs) - definition.states :]
        held = [include(replace(tensors[i], name=f"{name}/state", data=None)) for i in initial]
        inputs[len(inputs) - len(held) :] = held
        results = infer(definition, [tensors[index] for index in inputs], to)
        outputs = [
            include(replace(y, name=f"{name}:{i}" if i else name)) for i, y in enumerate(results)
        ]
        layer = Layer(operator, tuple(inputs), outputs[0], options, tuple(outputs[1:]))
        usual_step(layer, tensors, self.preset())
        shown = len(outputs) - len(held)
        longer = object.__new__(Model)  # the earlier layers need no second check
        longer.__dict__.update(
            tensors=MappingProxyType(tensors),
            layers=(*self.layers, layer),
            inputs=self.inputs,
            outputs=tuple(outputs[:shown]),
            state=(*self.state, *map(State, held, outputs[shown:], initial)),
            likes=likes_after(self.likes, (*self.layers, layer), tensors),
        )
        return longer

    def _read_variable(self, initial: QArray) -> "Model":
        """A new variable as the output: what the call before assigned to it, or else `initial`."""
        first, index = _constant(f"variable_{len(self.state)}", initial), max(self.tensors) + 2
        held = replace(first, name=f"variable_{len(self.state)}", data=None)
        tensors = {**self.tensors, index - 1: first, index: held}
        state = (*self.state, State(index, index, index - 1))
        return replace(self, tensors=tensors, outputs=(index,), state=state)

    def _assign_variable(self, value: int, variable: int) -> "Model":
        checks.check_choice("the variable", variable, [state.tensor for state in self.state])
        state = (s._replace(next=value) if s.tensor == variable else s for s in self.state)
        return replace(self, state=tuple(state))

    def _table(self) -> Table:
        graph = self.tensors, self.layers, self.inputs, self.outputs
        return model_table(*graph, self.preset(), self.open_sizes)


def _constant(layer_name: str, operand: QArray | Array) -> TensorInfo:
    if isinstance(operand := adopted(operand), QArray):
        name, values, params = "weights", operand.values, operand.params
    else:
        values = checks.as_tensor("an operand that is no QArray", operand, (INT32, INT64, FLOAT32))
        name, params = "bias" if values.ndim == 1 else "constant", None
    data: Array = np.asarray(checks.on_host("an operand", values))
    shape = check_shape("an operand", data.shape)
    return TensorInfo(f"{layer_name}/{name}", shape, data.dtype, params, data)
