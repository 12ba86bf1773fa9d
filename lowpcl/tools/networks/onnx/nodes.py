"""ONNX's operators as lowpcl's. Each function gets a node and its operands, and adds layers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.operands import saturate
from lowpcl.core.tensors import TensorInfo
from lowpcl.core.values import QParams, check_axis
from lowpcl.core.windows import Pair, check_window
from lowpcl.tools.networks.layers import Axes, Layer, check_shape, infer, usual_step
from lowpcl.tools.networks.operators.base import with_defaults

from .file import Node
from .fusion import limits

# By rank. A sequence is an image of one row.
_CHANNELS_LAST: dict[int, Axes] = {3: (0, None, 2, 1), 4: (0, 2, 3, 1)}


@dataclass
class Graph:
    """A model in the making."""

    opset: int
    tensors: dict[int, TensorInfo] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    in_memory: dict[int, Axes] = field(default_factory=dict)  # how results lie there

    def include(self, tensor: TensorInfo) -> int:
        self.tensors[len(self.tensors)] = tensor
        return len(self.tensors) - 1


@dataclass
class Group:
    """A node, with its quantized or plain `operands`, and the parameters of its result."""

    graph: Graph
    node: Node
    operands: list[int]
    to: QParams | None = None
    signed: bool = False  # as in Layer

    @property
    def x(self) -> TensorInfo:
        return self.graph.tensors[self.operands[0]]

    def constant(self, name: str, data: Array, params: QParams | None = None) -> int:
        return self.graph.include(TensorInfo(name, data.shape, data.dtype, params, data))

    def add(self, operator: str, axes: Axes = (), of: Sequence[Axes] = (), **options: Any) -> None:
        """Adds a layer that sees its results through `axes`, and its operands through `of`.

        Without `of`, they are seen as the results are.
        """
        graph, inputs, first = self.graph, tuple(self.operands), len(self.graph.tensors)
        seen_as = dict(zip(inputs, of or [axes] * len(inputs), strict=False))
        layer = Layer(operator, inputs, first, with_defaults(operator, options), axes=seen_as)
        results = infer(
            layer.definition, [layer.seen(i, graph.tensors[i]) for i in inputs], self.to
        )
        outputs = range(first, first + len(results))
        seen_as |= dict.fromkeys(outputs, axes)
        for name, index, y in zip(self.node.outputs, outputs, results, strict=True):
            graph.include(replace(y, name=name, shape=layer.file_index(index, y.shape)))
            graph.in_memory[index] = axes
        layer = replace(layer, more_outputs=(*outputs[1:],), label=self.node.label)
        layer = replace(layer, overflow="wrap", signed=self.signed)
        usual_step(layer, graph.tensors, "onnxruntime")
        graph.layers.append(layer)

    def first(
        self, operator: str, axes: Axes, to: QParams | None, *more: int, **options: Any
    ) -> None:
        """Adds a layer that prepares the first operand."""
        node = replace(self.node, outputs=[f"{self.node.outputs[0]}/{operator}"])
        Group(self.graph, node, [self.operands[0], *more], to).add(operator, axes, **options)
        self.operands[0] = self.graph.layers[-1].output

    def as_it_lies(self) -> Axes:
        """For operators that take any order of axes: that in which an operand lies in memory."""
        ranks = {i: len(self.graph.tensors[i].shape) for i in self.operands}
        rank = max(ranks.values())
        found = [self.graph.in_memory.get(i) for i in self.operands if ranks[i] == rank]
        return _CHANNELS_LAST[rank] if _CHANNELS_LAST.get(rank, "") in found else ()

    def as_images(self) -> Axes:
        if len(self.x.shape) not in _CHANNELS_LAST:
            raise ValueError(f"x has shape {self.x.shape}; lowpcl takes 3 or 4 dimensions")
        self.node.require(channels_last=0)
        return _CHANNELS_LAST[len(self.x.shape)]


def _pair(sizes: Sequence[int], fill: int = 1) -> Pair:
    height, width = (fill, *sizes)[-2:]
    return height, width


def _pads(node: Node) -> Any:
    before, after = np.reshape(node.get("pads", [0, 0]), (2, -1)).tolist()
    return tuple(zip(_pair(before, 0), _pair(after, 0), strict=True))


def _window(g: Group, size: Sequence[int]) -> dict[str, Any]:
    image, size = _pair(g.x.shape[2:]), _pair(size)
    stride, dilation = _pair(g.node.get("strides", [1])), _pair(g.node.get("dilations", [1]))
    mode, padding = g.node.get("auto_pad", "NOTSET"), _pads(g.node)
    window = check_window(image, size, stride, "same" if "SAME" in mode else padding, dilation)
    padding = tuple(ends[::-1] if mode == "SAME_LOWER" else ends for ends in window.padding)
    return {"stride": window.stride, "padding": padding, "dilation": window.dilation}


def _conv(g: Group) -> None:
    axes, w = g.as_images(), g.graph.tensors[g.operands[1]]
    if len(w.shape) != len(g.x.shape) or w.shape[1] * g.node.get("group", 1) != g.x.shape[1]:
        raise ValueError(f"weights of shape {w.shape} do not fit x, of shape {g.x.shape}")
    window = _window(g, w.shape[2:])
    if w.shape[1] == 1 and w.shape[0] == g.x.shape[1]:
        g.add("depthwise_conv2d", axes, [axes, (1, *axes[1:3], 0)], **window)
    else:
        g.add("conv2d", axes, [axes, axes], **window)


def _conv_transpose(g: Group) -> None:
    axes, w = g.as_images(), g.graph.tensors[g.operands[1]]
    ones = [1] * len(w.shape[2:])
    g.node.require(group=1, dilations=ones, auto_pad="NOTSET", output_shape=[])
    stride, padding = _pair(g.node.get("strides", ones)), _pads(g.node)
    size = (np.array(_pair(g.x.shape[2:])) - 1) * stride + _pair(w.shape[2:]) - np.sum(padding, 1)
    shape = (1, *(size + _pair(g.node.get("output_padding", [0]), 0)).tolist(), w.shape[1])
    of = [axes, (1, *axes[1:3], 0)]
    g.add("transpose_conv2d", axes, of, stride=stride, padding=padding, shape=shape)


def _dense(g: Group) -> None:
    g.node.require(transA=0)
    w = g.graph.tensors[g.operands[1]]
    if w.data is None or len(w.shape) != 2:
        g.node.require(alpha=1)
        if g.to is None:
            raise ValueError("its result is float, which takes a constant matrix of weights")
        return g.add("batch_matmul", transpose_b=bool(g.node.get("transB", 0)))
    if g.node.get("alpha", 1) != 1:  # the runtime multiplies it into the scale of x
        scale = np.float32(g.node.get("alpha")) * g.x.scale
        g.first("reshape", (), replace(g.x.per_tensor, scale=scale), shape=g.x.shape)
    operator = "fully_connected" if g.to else "dynamic_dense"
    g.add(operator, (), [(), () if g.node.get("transB", 0) else (1, 0)], keepdims=True)


def _pool(g: Group) -> None:
    axes, size = g.as_images(), _pair(g.node.get("kernel_shape", g.x.shape[2:]))
    stride, padding, dilation = _window(g, size).values()
    if dilation != (1, 1):
        raise ValueError(f"its dilations are {dilation}, where lowpcl takes 1")
    beyond = []  # what ceil_mode adds for one more window, if that starts within the image
    for n, k, step, (before, after) in zip(
        _pair(g.x.shape[2:]), size, stride, padding, strict=True
    ):
        extra = (k - n - before - after) % step * g.node.get("ceil_mode", 0)
        beyond.append((0, extra if after + extra < k else 0))
    padding = tuple(map(tuple, np.add(padding, beyond).tolist()))
    if g.node.get("count_include_pad", 0) and np.any(padding):
        g.first("pad", axes, None, widths=((0, 0), *padding, (0, 0)))
        padding = "valid"
    kind = "max" if "Max" in g.node.op else "average"
    g.add("pool2d", axes, kind=kind, size=size, stride=stride, padding=padding)


def _mean(g: Group) -> None:
    if g.node.op == "GlobalAveragePool":
        return g.add("mean", g.as_images(), axis=(1, 2), keepdims=True)
    g.node.require(noop_with_empty_axes=0)
    axes = g.node.get("axes", range(len(g.x.shape)), 1)
    g.add("mean", axis=axes, keepdims=g.node.get("keepdims", 1))


def _elementwise(operator: str, **defaults: float) -> Callable[[Group], None]:
    def translate(g: Group) -> None:
        axes, ranks = g.as_it_lies(), [len(g.graph.tensors[i].shape) for i in g.operands]
        lacking = [max(ranks) - rank for rank in ranks]  # first axes, which broadcasting adds
        of = [tuple(None if a is None or a < n else a - n for a in axes) for n in lacking]
        g.add(operator, axes, of, **{name: g.node.get(name, v) for name, v in defaults.items()})

    return translate


def _hard_swish(g: Group) -> None:
    if g.to:
        return g.add("hard_swish", g.as_it_lies())
    g.operands *= 2  # in float, the runtime rounds the gate first
    g.first("hard_sigmoid", g.as_it_lies(), None)
    g.add("multiply", g.as_it_lies())


def _square(g: Group) -> None:
    if np.ravel(exponent := g.node.get("exponent", slot=1)).tolist() != [2]:
        raise ValueError(f"its exponent is {exponent}, where lowpcl takes 2")
    g.operands *= 2
    g.add("multiply", g.as_it_lies())


def _clip(g: Group) -> None:
    g.add("clip", g.as_it_lies(), limits=limits(g.node))


def _softmax(g: Group) -> None:
    is_old = g.node.get("opset", g.graph.opset) < 13  # it then works over all later axes too
    axis, shape = check_axis(g.node.get("axis", 1 if is_old else -1), g.x.shape), g.x.shape
    if (axis == 0 and len(shape) > 1) or (is_old and math.prod(shape[axis + 1 :]) > 1):
        raise ValueError(f"lowpcl takes it over one axis, and not the first, of shape {shape}")
    g.add("scaled_softmax", (*(a for a in range(len(shape)) if a != axis), axis))


def _concat(g: Group) -> None:
    axes, axis = g.as_it_lies(), check_axis(g.node.get("axis"), g.x.shape)
    if len({len(g.graph.tensors[i].shape) for i in g.operands}) > 1:
        raise ValueError("its operands differ in their number of axes")
    g.add("concatenation", axes, axis=axes.index(axis) if axes else axis)


def _resize(g: Group) -> None:
    axes, is_old = g.as_images(), g.graph.opset < 11
    g.node.require(antialias=0, keep_aspect_ratio_policy="stretch")
    old, named = np.array(g.x.shape), g.node.get("axes", range(len(g.x.shape)))
    new, scales = old.copy(), np.ones(len(old), FLOAT32)
    if sizes := g.node.get("sizes", [], 3):
        new[named] = sizes
        scales = new.astype(FLOAT32) / old.astype(FLOAT32)
    else:
        scales[named] = g.node.get("scales", slot=1 if is_old else 2)
        new = old.astype(FLOAT32) * scales
    if any(scales[1:2] != 1) or (scales[0] != 1 and not sizes):
        raise ValueError(f"its scales are {scales}; lowpcl resizes only height and width")
    mode = g.node.get("mode", "nearest")
    if mode == "nearest":
        mode = g.node.get("nearest_mode", "floor" if is_old else "round_prefer_floor")
    elif g.to is None:  # on stored integers, the runtime has a kernel for each layout
        mode += "_fixed_point" if g.as_it_lies() else "_truncated"
    origin = g.node.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    size, scale = _pair([int(n) for n in new[2:]]), _pair(scales[2:].tolist())
    g.add("interpolate", axes, size=size, scale=scale, origin=origin, mode=mode)


def _reshape(g: Group) -> None:
    shape = g.x.shape
    match g.node.op:
        case "Flatten":
            shape = (math.prod(shape[: g.node.get("axis", 1)]), -1)
        case "Reshape":  # 0 keeps a size
            shape = tuple(n or shape[axis] for axis, n in enumerate(g.node.get("shape", slot=1)))
        case "Squeeze":
            gone = [check_axis(axis, shape) for axis in g.node.get("axes", [], 1)]
            kept = (n for axis, n in enumerate(shape) if (axis not in gone if gone else n != 1))
            shape = tuple(kept)
        case "Unsqueeze":
            shape = np.expand_dims(np.broadcast_to(0, shape), g.node.get("axes", slot=1)).shape
    g.add("reshape", shape=shape)


def _transpose(g: Group) -> None:
    g.add("transpose", order=tuple(g.node.get("perm", range(len(g.x.shape))[::-1])))


def _slice(g: Group) -> None:
    starts, taken = g.node.get("starts", slot=1), [range(n) for n in g.x.shape]
    axes, steps = (
        g.node.get("axes", range(len(starts)), 3),
        g.node.get("steps", [1] * len(starts), 4),
    )
    for axis, *part in zip(axes, starts, g.node.get("ends", slot=2), steps, strict=True):
        taken[axis] = taken[axis][slice(*part)]
    # An end of -1 would count from the back, so it goes further below the front.
    ends = [r.stop if r.stop >= 0 else -n - 1 for r, n in zip(taken, g.x.shape, strict=True)]
    begin, strides = zip(*((r.start, r.step) for r in taken), strict=True)
    g.add("strided_slice", begin=begin, end=tuple(ends), strides=strides)


def _split(g: Group) -> None:
    axis, count = g.node.get("axis", 0), len(g.node.outputs)
    equal = [math.ceil(g.x.shape[axis] / count)] * (count - 1) + [-1]
    g.add("split_v", sizes=tuple(g.node.get("split", equal, 1)), axis=axis)


def _pad(g: Group) -> None:
    axes, rank, mode = g.as_it_lies(), len(g.x.shape), g.node.get("mode", "constant")
    widths = np.zeros((rank, 2), int)
    widths[g.node.get("axes", range(rank), 3)] = np.reshape(g.node.get("pads", slot=1), (2, -1)).T
    pairs = tuple((0, 0) if a is None else tuple(widths[a].tolist()) for a in axes or range(rank))
    if mode != "constant":  # numpy has the same names for them
        for axis in np.flatnonzero(widths.any(1)).tolist():
            check_shape("the result", g.x.shape[axis] + widths[axis].sum())
            lines = np.pad(np.arange(g.x.shape[axis]), widths[axis], mode)
            g.first("gather", (), None, g.constant("lines", lines), axis=axis)
        return _reshape(replace(g, to=None))
    fill = np.array(g.node.get("value", 0, 2)).reshape(())
    if g.to:
        fill = saturate(np.rint(np.float32(fill) / g.to.scale) + g.to.zero_point, g.to.dtype)
    g.operands.append(g.constant(f"{g.node.outputs[0]}/fill", fill.astype(g.x.dtype), g.x.params))
    g.add("pad_v2", axes, [axes], widths=pairs)


def _gather(g: Group) -> None:
    axis = check_axis(g.node.get("axis", 0), g.x.shape)
    indices = np.array(g.node.get("indices", slot=1))
    g.operands.append(g.constant(g.node.inputs[1], indices + (indices < 0) * g.x.shape[axis]))
    g.add("gather", axis=axis)


def _pixels(g: Group) -> None:
    block, axes = g.node.get("blocksize"), g.as_images()
    if g.node.get("mode", "DCR") == "CRD":  # PyTorch's order of the channels
        n, c, h, w = g.x.shape
        g.first("reshape", (), None, shape=(n, -1, block * block, h, w))
        g.first("transpose", (), None, order=(0, 2, 1, 3, 4))
        g.first("reshape", (), None, shape=(n, c, h, w))
    g.add("depth_to_space" if g.node.op == "DepthToSpace" else "space_to_depth", axes, block=block)


class NodeRow(NamedTuple):
    """So many first inputs are operands. What only `moves` values takes them of any type.

    The others work on `integers` in a group, and on `floats` where the runtime finds no group.
    """

    translate: Callable[[Group], None]
    operands: int | None = 1
    moves: bool = False
    integers: bool = True
    floats: bool = True


ROWS = {
    "Conv": NodeRow(_conv, 2, floats=False),
    "ConvTranspose": NodeRow(_conv_transpose, 2, floats=False),
    **dict.fromkeys(("Gemm", "MatMul"), NodeRow(_dense, 2, floats=False)),
    "Add": NodeRow(_elementwise("add"), 2),
    "Mul": NodeRow(_elementwise("multiply"), 2),
    "Sub": NodeRow(_elementwise("subtract"), 2, integers=False),
    "Div": NodeRow(_elementwise("divide"), 2, integers=False),
    "PRelu": NodeRow(_elementwise("prelu"), 2, integers=False),
    "Pow": NodeRow(_square, integers=False),
    "AveragePool": NodeRow(_pool, floats=False),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), NodeRow(_mean)),
    **dict.fromkeys(("Relu", "Clip"), NodeRow(_clip)),
    "LeakyRelu": NodeRow(_elementwise("leaky_relu", alpha=0.01)),
    "Sigmoid": NodeRow(_elementwise("logistic")),
    "HardSigmoid": NodeRow(_elementwise("hard_sigmoid", alpha=0.2, beta=0.5)),
    "HardSwish": NodeRow(_hard_swish),
    "Softmax": NodeRow(_softmax, floats=False),
    "Concat": NodeRow(_concat, None, moves=True),
    "Resize": NodeRow(_resize, moves=True),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), NodeRow(_pool, moves=True)),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), NodeRow(_reshape, moves=True)),
    **dict.fromkeys(("Identity", "Dropout"), NodeRow(_reshape, moves=True)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), NodeRow(_pixels, moves=True)),
    "Transpose": NodeRow(_transpose, moves=True),
    "Slice": NodeRow(_slice, moves=True),
    "Split": NodeRow(_split, moves=True),
    "Pad": NodeRow(_pad, moves=True),
    "Gather": NodeRow(_gather, moves=True),
}
