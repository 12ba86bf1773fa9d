"""One node through onnx.reference, mended where that is wrong for old files."""

from collections.abc import Callable, Sequence

import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from lowpcl.core.checks import Array
from lowpcl.tools.networks.operators.base import several

from .quicker import quicker

Run = Callable[..., Sequence[Array]]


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

    (operator,) = evaluator.rt_nodes_
    dtype, function = quicker(node)
    is_plain = len(node.input) == len(names) and all(node.input) and all(node.output)

    def run(*operands: Array) -> Sequence[Array]:
        if function and operands[0].dtype == dtype and operands[0].ndim:
            return several(function(*operands))
        if is_plain and not operator.need_context():
            return list(operator.run(*operands))[: len(node.output)]
        return list(evaluator.run(None, dict(zip(names, operands, strict=True))))

    return run
