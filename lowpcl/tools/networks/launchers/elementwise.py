"""Launchers of the steps that work element by element, or only move data."""

from collections.abc import Iterable
from typing import Any

from lowpcl.core.checks import FLOAT32, Tensor
from lowpcl.opencl.quantization import read_params
from lowpcl.opencl.runtime.calls import WORDS, Call
from lowpcl.opencl.runtime.parts import by_part
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.operators.elementwise.acl import OnReals
from lowpcl.tools.networks.operators.steps import Copies, Lookup


def look_up(step: Lookup, call: Call, out: View, *operands: Tensor) -> None:
    inputs = [call.read(name, x) for name, x in zip("ab", operands, strict=False)]
    kernel = variant(
        "elementwise/lookup.cl",
        "look_up" if len(inputs) == 1 else "look_up_pairs",
        X_TYPE=WORDS[inputs[0].dtype.itemsize],
        Y_TYPE=WORDS[out.dtype.itemsize],
        VECTOR_SIZE=call.vector_size(out.dtype, inputs[0].dtype),
    )
    for table, views in by_part(call, step.tables, out, *inputs):
        call.map(kernel, *views, scalars=(call.constant(table).buffer,))


def copy_all(step: Copies, call: Call, out: View | tuple[View, ...], *operands: Tensor) -> None:
    copies: Iterable[Any] = step.copies(out, *(call.dense(call.read("x", x)) for x in operands))
    for target, source, through in copies:
        if through is not None:
            look_up(through, call, target, source)
        else:
            call.copy(target, source if isinstance(source, View) else call.constant(source))


def on_reals(step: OnReals, call: Call, out: View, *operands: Tensor) -> None:
    types = {f"{letter}_TYPE": x.dtype for letter, x in zip("ABC", operands, strict=False)}
    size, inputs = call.vector_size(FLOAT32), []
    for x, described in zip(operands, step.operands, strict=True):
        inputs += [call.read("an operand", x), *read_params(call, described.per_tensor, 0)]
    kernel = variant("layers/pointwise.cl", step.name, Y_TYPE=out.dtype, VECTOR_SIZE=size, **types)
    to = (float(step.y.scale), step.y.zero_point)
    call.map(kernel, out, *inputs, scalars=(*step.numbers, *to))
