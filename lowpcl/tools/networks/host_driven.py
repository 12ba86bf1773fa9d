"""A plan whose layers mostly run in numpy, such as a transformer's, is driven from the host.

Each stretch of layers with kernels is then a program of its own. The other layers' constants, and
the tensors that pass between them, never meet the device.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from lowpcl.core.checks import Array, Tensor, on_device
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.transfers import to_host
from lowpcl.tools.networks.operators.steps import Copies, Formula, Reshaped

from .on_reference import compute_layer, still_needed
from .plans import Plan, Planned
from .runners import Program

_FEWEST = 8  # layers in numpy. Fewer are quicker within one replay.
Stretch = Callable[[dict[int, Array]], dict[int, Array]]


def _is_for_host(plan: Plan, planned: Planned) -> bool:
    """Values with no scale are moved in numpy too, since they are there already."""
    if all(plan.tensors[index].data is not None for index in planned.layer.inputs):
        return True
    is_plain = plan.tensors[planned.layer.output].params is None
    is_move = isinstance(planned.step, Reshaped | Copies)
    return isinstance(planned.step, Formula) or (is_move and is_plain)


def is_mostly_numpy(plan: Plan) -> bool:
    count = sum(isinstance(planned.step, Formula) for planned in plan.steps)
    return count >= max(_FEWEST, len(plan.steps) / 2)


def _on_device(
    plan: Plan, steps: Sequence[Planned], needed: frozenset[int], compile: Callable[[Plan], Program]
) -> Stretch:
    layers = {planned.number: planned.layer for planned in steps}
    made = [i for layer in layers.values() for i in layer.outputs if i not in plan.given]
    read = dict.fromkeys(index for layer in layers.values() for index in layer.inputs)
    given = tuple(i for i in read if i not in made and plan.tensors[i].data is None)
    wanted = tuple(index for index in made if index in needed)
    program = compile(replace(plan, layers=layers, given=given, wanted=wanted))
    return lambda values: dict(zip(wanted, program([values[i] for i in given]), strict=True))


class HostDriven:
    """`compile` makes a program for a part of the plan."""

    def __init__(self, plan: Plan, compile: Callable[[Plan], Program]) -> None:
        self._plan = plan
        self._stretches: list[tuple[Stretch, frozenset[int]]] = []
        pairs = zip(plan.steps, still_needed(plan.steps, plan.wanted), strict=True)
        for is_for_host, group in groupby(pairs, lambda pair: _is_for_host(plan, pair[0])):
            steps, needed = zip(*group, strict=True)
            if is_for_host:
                stretches = [partial(compute_layer, plan, planned) for planned in steps]
                self._stretches += zip(stretches, needed, strict=True)
            else:
                self._stretches.append((_on_device(plan, steps, needed[-1], compile), needed[-1]))

    def __call__(self, given: list[Tensor]) -> list[Tensor]:
        values = dict(zip(self._plan.given, map(to_host, given), strict=True))
        for stretch, needed in self._stretches:
            values = {i: x for i, x in (stretch(values) | values).items() if i in needed}
        results = [np.array(values[index], order="C") for index in self._plan.wanted]
        if not on_device(given[0]):
            return results
        with Call(given[0]) as call:
            return [call.as_array(call.upload("the result", y)) for y in results]
