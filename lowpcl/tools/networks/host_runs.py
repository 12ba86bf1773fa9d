"""Within an OpenCL run, neighbouring layers that run in numpy become one piece of host work.

A transformer has hundreds. Their constants, and what only they read, then never meet the device.
"""

from collections.abc import Iterator, Sequence

from lowpcl.core.checks import Array
from lowpcl.tools.networks.operators.steps import Copies, Formula, Reshaped

from .layers import Axes, Layer
from .on_reference import compute_layer, still_needed
from .plans import Plan, Planned


def _joins(run: Sequence[Planned], planned: Planned, plan: Plan) -> bool:
    """Plain values are moved in numpy too, if they are there already."""
    if isinstance(planned.step, Formula):
        return True
    first = planned.layer.inputs[0]
    is_move = isinstance(planned.step, Reshaped | Copies) and plan.tensors[first].params is None
    return is_move and any(first in earlier.layer.outputs for earlier in run)


def _as_one(plan: Plan, run: Sequence[Planned], needed: Sequence[frozenset[int]]) -> Planned:
    """`needed` has the tensors that are still read after each layer of the run."""
    made = [i for planned in run for i in planned.layer.outputs if i not in plan.given]
    read = dict.fromkeys(i for planned in run for i in planned.layer.inputs)
    inputs = tuple(i for i in read if i not in made and plan.tensors[i].data is None)
    output, *more = [index for index in made if index in needed[-1]]
    axes: dict[int, Axes] = {}  # images cross as they lie for the layer that makes or takes them
    for planned in reversed(run):
        axes |= planned.layer.axes or {}
    whole = Layer("", inputs, output, {}, tuple(more), axes=axes, label="or one after it")

    def compute(*operands: Array) -> Array | tuple[Array, ...]:
        values = {index: whole.to_file(index, x) for index, x in zip(inputs, operands, strict=True)}
        for planned, kept in zip(run, needed, strict=True):
            values = compute_layer(plan, planned, values) | values
            values = {index: x for index, x in values.items() if index in kept}
        results = tuple(whole.to_step(index, values[index]) for index in whole.outputs)
        return results if more else results[0]

    return run[0]._replace(layer=whole, step=Formula(compute))


def with_host_runs(plan: Plan, steps: Sequence[Planned]) -> Iterator[Planned]:
    needed, start = still_needed(steps, plan.wanted), 0
    while start < len(steps):
        end = start
        while end < len(steps) and _joins(steps[start:end], steps[end], plan):
            end += 1
        if end - start > 1:
            yield _as_one(plan, steps[start:end], needed[start:end])
        else:
            yield steps[start]
        start = max(end, start + 1)
