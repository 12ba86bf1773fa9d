"""One node through onnx.reference, mended where that is wrong for old files or far too slow."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from lowpcl.core.checks import FLOAT32, Array

Run = Callable[..., Sequence[Array]]


def _erf(x: Array) -> Sequence[Array]:
    """The reference calls Python for each value. This is formula 7.1.26 of Abramowitz and Stegun.

    It is within 5e-7 in float32.
    """
    t = np.abs(x)
    t *= 0.3275911
    t += 1
    np.reciprocal(t, out=t)
    tail = t * 1.061405429
    for term in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        tail += term
        tail *= t
    tail *= np.exp(-x * x)
    return [np.copysign(1 - tail, x)]


def _over_later_axes(run: Run, axis: int) -> Run:
    """Before opset 13, a softmax spans its axis and all that follow. The reference forgets that."""

    def flattened(x: Array) -> Sequence[Array]:
        return [run(x.reshape(*x.shape[:axis], -1))[0].reshape(x.shape)]

    return flattened


def runner(node: onnx.NodeProto, opset: int, names: Sequence[str]) -> Run:
    """A function from the operands with these names to the node's results."""
    if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        axis = next((a.i for a in node.attribute if a.name == "axis"), 1)
        last = helper.make_node(node.op_type, node.input, node.output, axis=-1)
        return _over_later_axes(runner(last, 13, names), axis)
    if node.op_type == "BatchNormalization" and opset < 14 and len(node.output) == 1:
        # The reference would mix the batch's own statistics in, as in training.
        kept = {a.name: a.f for a in node.attribute if a.name == "epsilon"}
        return runner(helper.make_node(node.op_type, node.input, node.output, **kept), 14, names)
    ends = [
        [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(part) if name]
        for part in (names, node.output)
    ]
    evaluator = ReferenceEvaluator(helper.make_graph([node], "node", *ends), opsets={"": opset})

    def run(*operands: Array) -> Sequence[Array]:
        if node.op_type == "Erf" and operands[0].dtype == FLOAT32 and operands[0].ndim:
            return _erf(*operands)
        return list(evaluator.run(None, dict(zip(names, operands, strict=True))))

    return run
