"""The windows of ONNX's convolutions and pools, in lowpcl's terms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import check_choice
from lowpcl.tools.networks.operators.windows import Pair, as_pair

from .building import Draft
from .file import Node


class Sliding(NamedTuple):
    stride: Pair
    padding: tuple[Pair, Pair]
    dilation: Pair


def pair(sizes: Sequence[int], fill: int = 1) -> Pair:
    """A sequence is an image of one row."""
    if len(sizes) > 2:
        raise ValueError(f"its window has {len(sizes)} axes, where lowpcl takes 1 or 2")
    height, width = (fill, *sizes)[-2:]
    return height, width


def pads(node: Node) -> tuple[Pair, Pair]:
    before, after = np.reshape(node.get("pads", [0, 0]), (2, -1)).tolist()
    (top, left), (bottom, right) = pair(before, 0), pair(after, 0)
    return (top, bottom), (left, right)


def same_padding(node: Node, image: int, reach: int, stride: int) -> Pair:
    """With a stride above the window's reach it may be negative, and then skips some pixels."""
    total = (image - 1) // stride * stride + reach - image
    if total < 0 and "Conv" in node.op:  # as the runtime has it; the standard is silent
        total += 1
    before = int((total + 1) / 2) if node.get("auto_pad") == "SAME_LOWER" else int(total / 2)
    return before, max(total - before, 0)


def sliding(g: Draft, size: Pair) -> Sliding:
    """Adds a layer that crops x, if the windows start within it."""
    stride = as_pair("strides", pair(g.node.get("strides", [1])))
    dilation = as_pair("dilations", pair(g.node.get("dilations", [1])))
    mode, padding = g.node.get("auto_pad", "NOTSET"), pads(g.node)
    check_choice("auto_pad", mode, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    if mode == "NOTSET":
        return Sliding(stride, padding, dilation)
    if np.any(padding):
        raise ValueError("it has both pads and auto_pad")
    if mode == "VALID":
        return Sliding(stride, padding, dilation)
    image = pair(g.x.shape[2:])
    (top, bottom), (left, right) = (
        same_padding(g.node, image[i], (size[i] - 1) * dilation[i] + 1, stride[i]) for i in (0, 1)
    )
    if min(top, left) < 0:
        skipped = (max(-top, 0), max(-left, 0))[4 - len(g.x.shape) :]
        ones = (1,) * len(g.x.shape)
        g.prepare(0, "strided_slice", (), None, begin=(0, 0, *skipped), end=g.x.shape, strides=ones)
    return Sliding(stride, ((max(top, 0), bottom), (max(left, 0), right)), dilation)
