"""ONNX's arithmetic operators as lowpcl's. Each function gets a Draft, and adds its layers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lowpcl.core.values import check_axis

from . import moves
from .building import Draft
from .float_pool import FloatPool
from .groups import Arithmetic, LastAxesAverage, PoolAverage, SoftmaxGroup
from .parameters import limits
from .weighted_groups import ConvolutionGroup, DenseGroup, MatmulGroup, TransposedGroup
from .windows import Sliding, pads, pair, sliding


def convolution_window(g: Draft) -> Sliding:
    g.as_images()
    w = g.operand(1)
    if len(w.shape) != len(g.x.shape) or w.shape[1] * g.node.get("group", 1) != g.x.shape[1]:
        raise ValueError(f"weights of shape {w.shape} do not fit x, of shape {g.x.shape}")
    g.node.require(kernel_shape=list(w.shape[2:]))
    return sliding(g, pair(w.shape[2:]))


def add_convolution(g: Draft, window: Sliding, full: str, depthwise: str) -> None:
    """`full` and `depthwise` name the operator of each kind."""
    axes, (filters, depth, *_) = g.as_images(), g.operand(1).shape
    if depth == 1 and (filters == 1 or g.x.shape[1] > 1):
        g.add(depthwise, axes, [axes, (1, *axes[1:3], 0)], **window._asdict())
    else:
        g.add(full, axes, [axes, axes], **window._asdict())


def _conv(g: Draft) -> None:
    g.spelling = ConvolutionGroup(g.bias, g.weights)
    add_convolution(g, convolution_window(g), "conv2d", "depthwise_conv2d")


def _conv_transpose(g: Draft) -> None:
    axes, w = g.as_images(), g.operand(1)
    ones = [1] * len(w.shape[2:])
    g.node.require(group=1, dilations=ones, auto_pad="NOTSET", output_shape=[])
    g.node.require(kernel_shape=list(w.shape[2:]))
    stride, padding = pair(g.node.get("strides", ones)), pads(g.node)
    size = (np.array(pair(g.x.shape[2:])) - 1) * stride + pair(w.shape[2:]) - np.sum(padding, 1)
    shape = (1, *(size + pair(g.node.get("output_padding", [0]), 0)).tolist(), w.shape[1])
    g.spelling, of = TransposedGroup(g.bias, g.weights), [axes, (1, *axes[1:3], 0)]
    g.add("transpose_conv2d", axes, of, stride=stride, padding=padding, shape=shape)


def _dense(g: Draft) -> None:
    g.node.require(transA=0)
    w, transposed = g.operand(1), bool(g.node.get("transB", 0))
    if w.data is None or len(w.shape) != 2:
        g.node.require(alpha=1, beta=1)
        if g.to is None:
            raise ValueError("its result is float, which takes a constant matrix of weights")
        g.spelling = MatmulGroup(transposed)
        return g.add("batch_matmul", transpose_b=transposed)
    is_gemm = g.node.label != "MatMul"
    g.spelling = DenseGroup(g.bias, g.weights, g.node.get("alpha", 1), transposed, is_gemm)
    operator = "fully_connected" if g.to else "dynamic_dense"
    g.add(operator, (), [(), () if transposed else (1, 0)], keepdims=True)


def _order_of_average(g: Draft, size: tuple[int, int], window: Sliding) -> str:
    """Which of its kernels the runtime takes in float."""
    counts_padding = g.node.get("count_include_pad", 0)
    if g.graph.opset >= 19 or (counts_padding and g.node.get("ceil_mode", 0)):
        return "rows"
    if size == pair(g.x.shape[2:]) and window.stride == (1, 1) and not np.any(window.padding):
        return "lanes"
    return "columns" if window.stride[1] <= 2 and max(size) <= 32 else "rows"


def _pool(g: Draft) -> None:
    axes, size = g.as_images(), pair(g.node.get("kernel_shape", g.x.shape[2:]))
    stride, given, dilation = window = sliding(g, size)
    if dilation != (1, 1):
        raise ValueError(f"its dilations are {dilation}, where lowpcl takes 1")
    g.node.asked.add("storage_order")  # which is that of a second result
    beyond = [0, 0]  # what ceil_mode adds for one more window, if that starts within the image
    for side, length in enumerate(pair(g.x.shape[2:])):
        extra = (size[side] - length - sum(given[side])) % stride[side]
        if g.node.get("ceil_mode", 0) and given[side][1] + extra < size[side]:
            beyond[side] = extra
    padding = tuple((before, after + n) for (before, after), n in zip(given, beyond, strict=True))
    operator = FloatPool.name if g.x.dtype.kind == "f" else "pool2d"
    if "Max" in g.node.op:
        return g.add(operator, axes, kind="max", size=size, stride=stride, padding=padding)
    order = _order_of_average(g, size, window)
    g.spelling = PoolAverage(order, False, (0, 0))
    if g.node.get("count_include_pad", 0) and np.any(padding):
        g.prepare(0, "pad", axes, None, widths=((0, 0), *padding, (0, 0)))
        g.spelling, padding = PoolAverage(order, True, pair(beyond)), ((0, 0), (0, 0))
    g.add(operator, axes, kind="average", size=size, stride=stride, padding=padding)


def _mean(g: Draft) -> None:
    g.spelling = LastAxesAverage(g.node.op == "GlobalAveragePool")
    if g.node.op == "GlobalAveragePool":
        return g.add("mean", g.as_images(), axis=(1, 2), keepdims=True)
    g.node.require(noop_with_empty_axes=0)
    rank = len(g.x.shape)
    axes = sorted(check_axis(axis, g.x.shape) for axis in g.node.get("axes", range(rank), 1))
    if not axes or axes[0] == 0 or axes != list(range(axes[0], rank)):
        raise ValueError("the order of its sums is known only over the last axes")
    g.add("mean", axis=axes, keepdims=g.node.get("keepdims", 1))


def _arithmetic(operator: str, function: np.ufunc) -> Callable[[Draft], None]:
    def translate(g: Draft) -> None:
        axes, ranks = g.as_it_lies(), [len(g.operand(slot).shape) for slot in (0, 1)]
        lacking = [max(ranks) - rank for rank in ranks]  # first axes, which broadcasting adds
        of = [tuple(None if a is None or a < n else a - n for a in axes) for n in lacking]
        g.spelling = Arithmetic(function)
        g.add(operator, axes, of)

    return translate


def _activation(operator: str, **defaults: float) -> Callable[[Draft], None]:
    """These are tables of the float function, fused or not."""

    def translate(g: Draft) -> None:
        options = {name: g.node.get(name, value) for name, value in defaults.items()}
        g.add(operator, g.as_it_lies(), **options)

    return translate


def _clip(g: Draft) -> None:
    g.add("clip", g.as_it_lies(), limits=limits(g.node))


def _softmax(g: Draft) -> None:
    is_old = g.node.get("opset", g.graph.opset) < 13  # it then works over all later axes too
    axis, shape = check_axis(g.node.get("axis", 1 if is_old else -1), g.x.shape), g.x.shape
    if axis == 0 and len(shape) > 1:
        raise ValueError(f"lowpcl does not take it over the first axis of shape {shape}")
    if not (is_old and math.prod(shape[axis + 1 :]) > 1):
        g.spelling = SoftmaxGroup()
        return g.add("scaled_softmax", (*(a for a in range(len(shape)) if a != axis), axis))
    g.prepare(0, "reshape", (), None, shape=(*shape[:axis], -1))
    g.prepare(0, "scaled_softmax", (), g.to, spelling=SoftmaxGroup())
    g.add("reshape", shape=shape)


class NodeRow(NamedTuple):
    """So many first inputs are operands. What only `moves` values takes them of any type.

    The others take the integers of a group.
    """

    translate: Callable[[Draft], None]
    operands: int | None = 1
    moves: bool = False


ROWS = {
    "Conv": NodeRow(_conv, 2),
    "ConvTranspose": NodeRow(_conv_transpose, 2),
    **dict.fromkeys(("Gemm", "MatMul"), NodeRow(_dense, 2)),
    "Add": NodeRow(_arithmetic("add", np.add), 2),
    "Mul": NodeRow(_arithmetic("multiply", np.multiply), 2),
    "AveragePool": NodeRow(_pool),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), NodeRow(_mean)),
    **dict.fromkeys(("Relu", "Clip"), NodeRow(_clip)),
    "LeakyRelu": NodeRow(_activation("leaky_relu", alpha=0.01)),
    "Sigmoid": NodeRow(_activation("logistic")),
    "HardSigmoid": NodeRow(_activation("hard_sigmoid", alpha=0.2, beta=0.5)),
    "HardSwish": NodeRow(_activation("hard_swish")),
    "Softmax": NodeRow(_softmax),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), NodeRow(_pool, moves=True)),
    "Concat": NodeRow(moves.concat, None, moves=True),
    **dict.fromkeys(("Resize", "Upsample"), NodeRow(moves.resize, moves=True)),
    **dict.fromkeys(("Flatten", "Reshape", "Identity"), NodeRow(moves.reshape, moves=True)),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "Dropout"), NodeRow(moves.reshape, moves=True)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), NodeRow(moves.pixels, moves=True)),
    "Transpose": NodeRow(moves.transpose, moves=True),
    "Slice": NodeRow(moves.strided_slice, moves=True),
    "Split": NodeRow(moves.split, moves=True),
    "Pad": NodeRow(moves.pad, moves=True),
    "Gather": NodeRow(moves.gather, moves=True),
}
