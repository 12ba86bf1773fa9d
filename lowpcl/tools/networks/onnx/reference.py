"""One node through onnx.reference, mended where that is wrong."""

from collections.abc import Callable, Sequence

import numpy as np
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


def _group_by_group(node: onnx.NodeProto, opset: int, groups: int) -> Run:
    """The reference's ConvTranspose gives a group the wrong slices of weights and bias."""
    names = ["x", "w", "bias"][: len([name for name in node.input if name])]
    single = helper.make_node(node.op_type, names, ["y"])
    single.attribute.extend(a for a in node.attribute if a.name != "group")
    run = runner(single, opset, names)

    def joined(x: Array, *weights_and_bias: Array) -> Sequence[Array]:
        parts = [np.split(x, groups, axis=1), *(np.split(a, groups) for a in weights_and_bias)]
        results = [run(*operands)[0] for operands in zip(*parts, strict=True)]
        return [np.concatenate(results, axis=1)]

    return joined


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
    groups = next((a.i for a in node.attribute if a.name == "group"), 1)
    if node.op_type == "ConvTranspose" and groups > 1:
        return _group_by_group(node, opset, groups)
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
