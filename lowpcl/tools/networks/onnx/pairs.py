"""Two pairs of QuantizeLinear and DequantizeLinear in a row, which ONNX Runtime makes into one.

The one pair spans the range that the two share, so it rounds in other steps than either.
"""

from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import FLOAT32, Array, DType
from lowpcl.core.fixed_point import round_away

from .file import DEQUANTIZE, QUANTIZE, Node
from .wiring import Wiring


class Stated(NamedTuple):
    scale: Array
    zero_point: Array
    dtype: DType


def stated(node: Node) -> Stated | None:
    """A node's one scale and one zero point, if it has both as constants."""
    scale, zero_point = (node.constants.get(node.input(slot)) for slot in (1, 2))
    if scale is None or zero_point is None or scale.size != 1 or zero_point.size != 1:
        return None
    is_usual = scale.dtype == FLOAT32 and zero_point.dtype.kind in "iu"
    return Stated(scale.reshape(()), zero_point.reshape(()), zero_point.dtype) if is_usual else None


def is_pair(quantize: Node, wiring: Wiring) -> bool:
    readers, params = wiring.readers[quantize.outputs[0]], stated(quantize)
    if quantize.label != QUANTIZE or not params or not readers:
        return False
    return all(node.label == DEQUANTIZE and stated(node) == params for node in readers)


def shared_range(first: Stated, second: Stated) -> Stated:
    if first == second:
        return first
    dtype = first.dtype
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], FLOAT32)
    lows, highs = np.transpose([(ends - z.astype(FLOAT32)) * s for s, z, _ in (first, second)])
    scale = (highs.min() - lows.max()) / (ends[1] - ends[0])
    zero_point = round_away(ends[0] - lows.max() / scale).astype(dtype)
    return Stated(np.asarray(scale), zero_point, dtype)


def give(quantize: Node, readers: list[Node], params: Stated) -> None:
    """Gives a pair other parameters."""
    names = [f"{quantize.outputs[0]}/scale", f"{quantize.outputs[0]}/zero point"]
    quantize.constants.update(zip(names, (params.scale, params.zero_point), strict=True))
    for node in (quantize, *readers):
        node.inputs = [node.inputs[0], *names]


def new_pair(source: str, result: str, params: Stated, constants: dict[str, Array]) -> list[Node]:
    stored = f"{source}/stored for {result}"
    quantize = Node(QUANTIZE, [source], [stored], QUANTIZE, {}, constants)
    dequantize = Node(DEQUANTIZE, [stored], [result], DEQUANTIZE, {}, constants)
    give(quantize, [dequantize], params)
    return [quantize, dequantize]
