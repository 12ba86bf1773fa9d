"""ONNX's operators that move values. Each function gets a Draft, and adds lowpcl's layers."""

import math

import numpy as np

from lowpcl.core.checks import FLOAT32
from lowpcl.core.values import check_axis
from lowpcl.tools.networks.layers import check_shape

from .building import Draft
from .file import Node
from .float_sums import quantized
from .groups import LinearResize
from .windows import pair


def makes_values(node: Node) -> bool:
    """Whether its result may hold real numbers that its first operand's scale cannot."""
    if node.op == "Pad":
        return bool(np.any(node.get("value", 0, 2)))
    return node.op == "Concat" or node.attributes.get("mode") == "linear"


def concat(g: Draft) -> None:
    axes, axis = g.as_it_lies(), check_axis(g.node.get("axis"), g.x.shape)
    operands = [g.graph.tensors[index] for index in g.operands]
    if len({len(x.shape) for x in operands}) > 1:
        raise ValueError("its operands differ in their number of axes")
    if g.to is None and len({x.params for x in operands}) > 1:
        raise ValueError("it joins stored integers of different scales")
    g.add("concatenation", axes, axis=axes.index(axis) if axes else axis)


def _new_sizes(g: Draft, is_old: bool) -> tuple[list[int], list[float]]:
    """The result's shape, and the scale of each axis."""
    old, named = np.array(g.x.shape), g.node.get("axes", range(len(g.x.shape)))
    new, scales = old.copy(), np.ones(len(old), FLOAT32)
    given_scales = g.node.get("scales", [], 1 if is_old else 2)
    if sizes := g.node.get("sizes", [], 3):
        new[named] = sizes
        scales = new.astype(FLOAT32) / old.astype(FLOAT32)
    else:
        scales[named] = given_scales
        new = old.astype(FLOAT32) * scales
    return [int(size) for size in new], scales.tolist()


def resize(g: Draft) -> None:
    axes, is_old = g.as_images(), g.graph.opset < 11
    g.node.require(antialias=0, keep_aspect_ratio_policy="stretch", exclude_outside=0)
    g.node.asked.update(["cubic_coeff_a", "extrapolation_value", 1])  # for modes that are refused
    new, scales = _new_sizes(g, is_old)
    if tuple(new) == g.x.shape:  # the runtime copies, whatever the scales
        scales = [1] * len(new)
    if scales[:2] != [1, 1]:
        raise ValueError(f"its scales are {scales}; lowpcl resizes only height and width")
    mode, nearest = g.node.get("mode", "nearest"), g.node.get("nearest_mode", "round_prefer_floor")
    sequences = None
    if mode == "nearest":
        mode = "simple" if is_old else nearest
    elif mode == "linear":
        g.spelling = LinearResize()
        mode = "linear" if g.to or g.x.dtype == FLOAT32 else "linear_truncated"
        if len(new) == 3 and tuple(new) != g.x.shape:
            sequences = 0 if g.graph.open_batch else new[0]
    origin = g.node.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    size, scale = pair(new[2:]), (1.0, *scales[2:])[-2:]
    g.add(
        "interpolate", axes, size=size, scale=scale, origin=origin, mode=mode, sequences=sequences
    )


def reshape(g: Draft) -> None:
    shape = g.x.shape
    match g.node.op:
        case "Flatten":
            shape = (math.prod(shape[: g.node.get("axis", 1)]), -1)
        case "Reshape":
            sizes = g.node.get("shape", slot=1)
            if g.node.get("allowzero", 0) and 0 in sizes:
                raise ValueError("its result is empty")
            shape = tuple(n or shape[axis] for axis, n in enumerate(sizes))  # 0 keeps a size
        case "Squeeze":
            gone = [check_axis(axis, shape) for axis in g.node.get("axes", [], 1)]
            kept = (n for axis, n in enumerate(shape) if (axis not in gone if gone else n != 1))
            shape = tuple(kept)
        case "Unsqueeze":
            shape = np.expand_dims(np.broadcast_to(0, shape), g.node.get("axes", slot=1)).shape
        case "Dropout":
            g.node.asked.update(["seed", "ratio", 1])  # which count only in training
            if g.node.get("training_mode", False, 2):
                raise ValueError("its result is random")
    g.add("reshape", shape=shape)


def transpose(g: Draft) -> None:
    g.add("transpose", order=tuple(g.node.get("perm", range(len(g.x.shape))[::-1])))


def strided_slice(g: Draft) -> None:
    starts, taken = g.node.get("starts", slot=1), [range(n) for n in g.x.shape]
    axes = g.node.get("axes", range(len(starts)), 3)
    steps = g.node.get("steps", [1] * len(starts), 4)
    for axis, *part in zip(axes, starts, g.node.get("ends", slot=2), steps, strict=True):
        taken[axis] = taken[axis][slice(*part)]
    # An end of -1 would count from the back, so it goes further below the front.
    ends = [r.stop if r.stop >= 0 else -n - 1 for r, n in zip(taken, g.x.shape, strict=True)]
    begin, strides = zip(*((r.start, r.step) for r in taken), strict=True)
    g.add("strided_slice", begin=begin, end=tuple(ends), strides=strides)


def split(g: Draft) -> None:
    axis, count = g.node.get("axis", 0), len(g.node.outputs)
    g.node.require(num_outputs=count)
    equal = [math.ceil(g.x.shape[axis] / count)] * (count - 1) + [-1]
    g.add("split_v", sizes=tuple(g.node.get("split", equal, 1)), axis=axis)


def pad(g: Draft) -> None:
    axes, rank, mode = g.as_it_lies(), len(g.x.shape), g.node.get("mode", "constant")
    widths, fill = np.zeros((rank, 2), int), np.array(g.node.get("value", 0, 2)).reshape(())
    widths[g.node.get("axes", range(rank), 3)] = np.reshape(g.node.get("pads", slot=1), (2, -1)).T
    if np.any(widths < 0):  # it crops
        begin, cut = np.maximum(-widths, 0).T
        end, ones = tuple(g.x.shape - cut), (1,) * rank
        g.prepare(0, "strided_slice", (), None, begin=tuple(begin), end=end, strides=ones)
        axes, widths = (), np.maximum(widths, 0)
    if g.to:
        g.prepare(0, "quantize", axes, g.to)
    if mode != "constant":  # numpy has the same names for them
        for axis in np.flatnonzero(widths.any(1)).tolist():
            check_shape("the result", g.x.shape[axis] + widths[axis].sum())
            lines = np.pad(np.arange(g.x.shape[axis]), widths[axis], mode)
            g.prepare(0, "gather", (), None, g.constant("lines", lines), axis=axis)
        return g.add("reshape", shape=g.x.shape)
    if g.is_real:
        fill = quantized(fill.astype(FLOAT32), g.x.per_tensor)
    g.operands.append(g.constant(f"{g.node.outputs[0]}/fill", fill.astype(g.x.dtype), g.x.params))
    pairs = tuple((0, 0) if a is None else tuple(widths[a].tolist()) for a in axes or range(rank))
    g.add("pad_v2", axes, [axes], widths=pairs)


def gather(g: Draft) -> None:
    axis = check_axis(g.node.get("axis", 0), g.x.shape)
    indices = np.array(g.node.get("indices", slot=1))
    indices = np.where(indices < 0, indices + g.x.shape[axis], indices)
    g.operands.append(g.constant(g.node.inputs[1], indices))
    g.add("gather", axis=axis)


def pixels(g: Draft) -> None:
    block, axes = g.node.get("blocksize"), g.as_images()
    if g.node.op == "SpaceToDepth":
        return g.add("space_to_depth", axes, block=block)
    if g.node.get("mode", "DCR") == "CRD":  # PyTorch's order of the channels
        n, c, h, w = g.x.shape
        g.prepare(0, "reshape", (), None, shape=(n, -1, block * block, h, w))
        g.prepare(0, "transpose", (), None, order=(0, 2, 1, 3, 4))
        g.prepare(0, "reshape", (), None, shape=(n, c, h, w))
    g.add("depth_to_space", axes, block=block)
