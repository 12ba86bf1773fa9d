"""TFLite's two kinds of variable, as a model's state.

A recurrent layer updates an operand in place. A resource variable has a name, and operators that
read it, assign to it, and set it once before the first call. None of those become layers.
"""

from dataclasses import replace

import numpy as np

from lowpcl.tools.networks.graph import State
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.tensors import TensorInfo

VARIABLE_OPCODES = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")


def at_rest(tensor: TensorInfo) -> TensorInfo:
    """The constant that stands for 0 throughout."""
    zero = tensor.zero_point if tensor.params else 0
    return replace(tensor, data=np.full(tensor.shape, zero, tensor.dtype))


class Variables:
    def __init__(self, tensors: dict[int, TensorInfo], stored: int) -> None:
        self.tensors, self._stored = tensors, stored  # indices from `stored` up are free
        self.names: dict[int, str] = {}  # by the tensor that is its handle
        self.current: dict[str, int] = {}
        self.initial: dict[str, TensorInfo] = {}
        self._first_read: dict[str, int] = {}
        self._in_place: list[State] = []

    def include(self, tensor: TensorInfo) -> int:
        index = max(self._stored, max(self.tensors) + 1)
        self.tensors[index] = tensor
        return index

    def _name(self, handle: int) -> str:
        if handle not in self.names:
            raise ValueError(f"tensor {handle} is used as a variable, but no VAR_HANDLE makes it")
        return self.names[handle]

    def _same_values(self, source: int, result: int) -> Layer:
        return Layer("reshape", (source,), result, {"shape": self.tensors[result].shape})

    def computed(self, index: int, layers: list[Layer]) -> int:
        """A model's results are no constants, so this appends a layer that copies one."""
        if (tensor := self.tensors[index]).data is None:
            return index
        layers.append(self._same_values(index, self.include(replace(tensor, data=None))))
        return layers[-1].output

    def read(self, handle: int, result: int) -> list[Layer]:
        """What a call first reads is the state. Any later read is a layer that moves nothing."""
        if (name := self._name(handle)) in self.current:
            return [self._same_values(self.current[name], result)]
        if name not in self.initial:
            problem = f"the variable {name} is read before anything sets it"
            return [Layer("READ_VARIABLE", (), result, {}, problem=problem)]
        self.current[name] = self._first_read[name] = result
        return []

    def assign(self, handle: int, value: int) -> None:
        self.current[self._name(handle)] = value

    def update_in_place(self, layer: Layer, count: int) -> Layer:
        """The layer with a further result for each of its last operands."""
        held = layer.inputs[len(layer.inputs) - count :]
        if len(set(held) - {state.tensor for state in self._in_place}) != count:
            raise ValueError("it shares its state with another operand or layer")
        added = []
        for index in held:
            tensor = self.tensors[index] = replace(self.tensors[index], data=None)
            added.append(self.include(replace(tensor, name=f"{tensor.name}/next")))
            self._in_place.append(State(index, added[-1], self.include(at_rest(tensor))))
        return replace(layer, more_outputs=(*layer.more_outputs, *added))

    def state(self, layers: list[Layer]) -> tuple[State, ...]:
        """Call after the last layer."""
        computed = {index for layer in layers for index in layer.outputs}
        states = [state for state in self._in_place if state.next in computed]
        for name, index in self._first_read.items():
            last = self.computed(self.current[name], layers)
            first = replace(self.initial[name], params=self.tensors[index].params)
            states.append(State(index, last, self.include(first)))
        return tuple(states)
