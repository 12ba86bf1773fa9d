"""Which groups ONNX Runtime's optimizer fuses, and in which types.

It first moves quantization across some nodes, drops needless clamps, and quantizes float constants.
On x86 it then turns int8 into uint8, but only where a tensor has one reader. It fuses a group whose
types then agree.
"""

from collections.abc import Callable, Mapping
from itertools import takewhile

import numpy as np

from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT8, INT32, LIMITS, UINT8, DType
from lowpcl.core.values import QParams
from lowpcl.tools.networks.tensors import TensorInfo

from .file import DEQUANTIZE, QUANTIZE, Node
from .groups import Way
from .pairs import stated
from .parameters import CLAMPS, limits, quantized_type, stated_params
from .simplify import is_qoperator
from .wiring import NOBODY, Wiring, is_crossed

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FUSED = (
    *("Conv", "Gemm", "MatMul", "Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool"),
    *("LeakyRelu", "Sigmoid", "Softmax"),
)


def _is_dropped(clamp: Node, to: QParams) -> bool:
    """The runtime compares real numbers, so it keeps some clamps that change no byte."""
    low, high = (np.float32(end - to.zero_point) * to.scale for end in LIMITS[to.dtype])
    least, most = map(np.float32, limits(clamp))
    return bool(max(least - low, high - most) <= np.finfo(FLOAT32).eps)


class Optimizer:
    """`describe` gives a tensor's shape and type. `kept` names the last of each row of pairs."""

    def __init__(
        self,
        wiring: Wiring,
        opset: int,
        describe: Callable[[str], TensorInfo],
        kept: Mapping[str, str],
        is_open: bool,
    ) -> None:
        self.wiring, self.opset, self.describe, self._kept = wiring, opset, describe, kept
        self.is_open = is_open  # whether the file leaves a size open

    def _is_crossed(self, node: Node) -> bool:
        return is_crossed(node, self.opset)

    def _has_one_reader(self, name: str) -> bool:
        """Of a quantized tensor. Each reader of a DequantizeLinear gets a copy of that node."""
        earlier = self._requantized(self.wiring.writer(name))
        if earlier and self._kept.get(earlier) != name and not self._is_read_once(earlier):
            return False
        return self._is_read_once(self._kept.get(name, name))

    def _requantized(self, quantize: Node) -> str:
        """The tensor that a QuantizeLinear only makes anew. The runtime then uses that instead."""
        node = self.wiring.writer(quantize.input(0))
        if quantize.label != QUANTIZE or stated(quantize) is None:
            return ""
        is_fixed = all(name in node.constants for name in node.inputs[1:] if name)
        if node.op in CLAMPS and is_fixed and _is_dropped(node, stated_params(quantize)):
            node = self.wiring.writer(node.inputs[0])
        is_same = node.label == DEQUANTIZE and stated(node) == stated(quantize)
        return node.inputs[0] if is_same else ""

    def _is_read_once(self, name: str) -> bool:
        quantize, dequantize = self.wiring.writer(name), self.wiring.only_reader(name)
        if (quantize.label, dequantize.label) != (QUANTIZE, DEQUANTIZE):
            return False
        if stated(quantize) is None or stated(quantize) != stated(dequantize):
            return False
        return self.wiring.only_reader(dequantize.outputs[0]) is not NOBODY

    def _is_reshaped(self, node: Node, name: str) -> bool:
        """A Gemm takes matrices, so others get a Reshape, and with that a pair of their own."""
        return node.op == "Gemm" and len(self.describe(name).shape) > 2

    def source(self, name: str, reader: Node = NOBODY) -> tuple[Node, bool]:
        """The DequantizeLinear that gives a float tensor, and whether its int8 can become uint8."""
        node = self.wiring.writer(name)
        if node.op == DEQUANTIZE:
            return node, self._has_one_reader(node.inputs[0]) or self._is_reshaped(reader, name)
        readers = self.wiring.readers[name]
        if node.op == "Pad" and len(readers) == 1 and _joins(node, reader):
            return self.source(node.inputs[0])
        if not self._is_crossed(node) or any(other.op == QUANTIZE for other in readers):
            return NOBODY, False
        dequantize = self.source(node.inputs[0])[0]
        return dequantize, len(readers) == 1 and bool(dequantize.input(2))

    def _followers(self, node: Node) -> list[Node]:
        """The clamps after a node, and then its QuantizeLinear, if that is moved up to them."""
        way = self.wiring.way_to_quantize(node.outputs[0])
        clamps = list(takewhile(lambda later: later.op in CLAMPS, way))
        is_alone = all(self.wiring.only_reader(later.inputs[0]) is later for later in way)
        if way and is_alone and all(map(self._is_crossed, way[len(clamps) : -1])):
            return [*clamps, way[-1]]
        return []

    def target(self, node: Node) -> tuple[Node, bool]:
        """The QuantizeLinear that comes to follow a node, and whether its int8 can become uint8."""
        *clamps, quantize = self._followers(node) or [NOBODY]
        if quantize is NOBODY:
            return NOBODY, False
        if clamps and (not quantize.input(2) or self._is_reshaped(node, node.inputs[0])):
            return NOBODY, False
        if not all(_is_dropped(clamp, stated_params(quantize)) for clamp in clamps):
            return NOBODY, False
        is_moved = quantize.inputs[0] != [node, *clamps][-1].outputs[0]
        if is_moved or self._is_reshaped(node, node.inputs[0]):  # it makes a new pair
            return quantize, bool(quantize.input(2))
        return quantize, self._has_one_reader(quantize.outputs[0])

    def _is_quantized_next(self, node: Node) -> bool:
        """Whether only clamps lie before a node's QuantizeLinear. Any of them may be an output."""
        readers = [later for later in self.wiring.readers[node.outputs[0]] if later.op != "output"]
        if len(readers) != 1:
            return False
        (reader,) = readers
        return reader.op == QUANTIZE or (reader.op in CLAMPS and self._is_quantized_next(reader))

    def rounds_joined_weights(self, matmul: Node, add: Node) -> bool:
        """Whether it quantizes the float weights of the Gemm that it makes of these two."""
        x, w = matmul.inputs
        if w not in matmul.constants or self.source(x)[0] is NOBODY:
            return False
        if len(self.describe(x).shape) > 2:  # a Reshape follows, and no pair gets past a clamp
            return len(self._followers(add)) == 1
        return bool(self._followers(add)) or self._is_quantized_next(add)

    def rounds_constants(self, node: Node) -> bool:
        """Whether it quantizes a node's float weights and float bias."""
        if node.op not in ("Conv", "ConvTranspose", "Gemm") or is_qoperator(node):
            return False
        if self.source(node.inputs[0], node)[0] is NOBODY:
            return False
        if not (self._followers(node) or self._is_quantized_next(node)):
            return False
        bias = node.input(2)
        is_stored = self.wiring.writer(bias).op != DEQUANTIZE
        if bias and not (is_stored and len(self.describe(bias).shape) == 1):
            return False
        weights = self.wiring.writer(node.inputs[1])
        if weights.op != DEQUANTIZE or self.describe(weights.inputs[1]).size == 1:
            return True
        is_by_column = node.op != "Conv" and not node.get("transB", 0)
        axis = weights.get("axis", 1) % len(self.describe(node.inputs[1]).shape)
        is_whole = not bias or self.describe(bias).size == self.describe(weights.inputs[1]).size
        return is_whole and axis == int(is_by_column)

    def takes_bias(self, node: Node) -> bool:
        """Whether the integer operator can take a node's bias as it is stored."""
        bias = self.wiring.writer(node.input(2))
        if bias.op != DEQUANTIZE or self.describe(bias.inputs[0]).dtype != INT32:
            return False
        if node.op == "Gemm":
            return bool(node.get("alpha", 1) == node.get("beta", 1) == 1)
        x, w = (self.source(name, node)[0] for name in node.inputs[:2])
        if NOBODY in (x, w) or np.any(bias.get("zero point", 0, 2)):
            return False
        step = np.float32(x.get("scale", slot=1)) * np.float32(w.get("scale", slot=1))
        return bool(np.allclose(bias.get("scale", slot=1), step, 1e-2, 1e-6))

    def joined_add(self, node: Node) -> Node:
        """The Add that makes one Gemm with this MatMul. Its other operand must be known by now."""
        add = self.wiring.only_reader(node.outputs[0])
        if (node.label, node.op, add.label) != ("MatMul", "MatMul", "Add"):
            return NOBODY
        (other,) = set(add.inputs) - {node.outputs[0]}
        try:
            x, w, bias = (self.describe(name).shape for name in (*node.inputs, other))
        except KeyError:
            return NOBODY
        if len(w) != 2 or len(x) < 2 or (len(x) > 2 and self.is_open):
            return NOBODY
        whole = [(1, w[1]), (x[0], 1), (x[0], w[1])] if len(x) == 2 else []
        return add if bias in [w[1:], *whole] else NOBODY

    def makes_block_product(self, node: Node) -> bool:
        """Whether a node multiplies floats by dequantized constants, and gives floats."""
        weights = self.wiring.writer(node.input(1))
        if node.op not in ("MatMul", "Gemm") or weights.label != DEQUANTIZE:
            return False
        add = self.joined_add(node)
        target = self.target(node if add is NOBODY else add)[0]
        is_alone = self.source(node.inputs[0])[0] is NOBODY and target is NOBODY
        return is_alone and weights.inputs[0] in weights.constants

    def _types(self, node: Node, keeps_int8: bool) -> list[DType | None]:
        """Of the operands and then the result. None stands for float32."""

        def in_runtime(node: Node, can_change: bool) -> DType | None:
            if node is NOBODY:
                return None
            is_result = node.op == QUANTIZE
            dtype = quantized_type(node) if is_result else self.describe(node.inputs[0]).dtype
            return UINT8 if dtype == INT8 and can_change and not keeps_int8 else dtype

        names = node.inputs if node.op == "Concat" else node.inputs[:2]
        types = [in_runtime(*self.source(name, node)) for name in names]
        if node.op in WEIGHTED and types[1] is None and self.rounds_constants(node):
            types[1] = INT8
        return [*types, in_runtime(*self.target(node))]

    def _fuses(self, node: Node, types: list[DType | None], keeps_int8: bool) -> bool:
        *operands, result = types
        are_bytes = all(dtype is not None and dtype in BYTE_TYPES for dtype in operands)
        if node.op not in _FUSED or not are_bytes:
            return False
        if node.op not in WEIGHTED:
            return result is not None and all(dtype == result for dtype in operands)
        x, w = operands
        if self.joined_add(node) is not NOBODY:  # with a bias that is computed
            return False
        if x == INT8 and not (w == INT8 and (keeps_int8 or node.op == "Gemm")):
            return False
        if node.input(2) and not self.takes_bias(node):
            is_plain = node.get("alpha", 1) == node.get("beta", 1) == 1
            if not (is_plain and self.rounds_constants(node)):
                return False
        if result is None:  # a dense layer may give float32
            readers = self.wiring.readers[node.outputs[0]]
            if len(readers) == 1 and readers[0].op in CLAMPS:
                readers = self.wiring.readers[readers[0].outputs[0]]
            return node.op != "Conv" and not any(later.op == QUANTIZE for later in readers)
        return bool(x == result)

    def way(self, node: Node, rounding: str) -> Way:
        """How a node runs under a rounding of the rule "qdq_groups"."""
        optimized = rounding != "as_written"
        if not (optimized or is_qoperator(node)):
            return Way(fused=False)
        if self.makes_block_product(node):
            return Way(optimized=True)
        keeps_int8 = rounding == "signed"
        types: list[DType | None] = [None, None]
        if node.op in (*_FUSED, *WEIGHTED):
            types = self._types(node, keeps_int8)
        fused = is_qoperator(node) or self._fuses(node, types, keeps_int8)
        unsigned = tuple(dtype is not None and dtype == UINT8 for dtype in types[:2])
        way = Way(fused, optimized, unsigned, rounds_constants=self.rounds_constants(node))
        return way._replace(gives_float=types[-1] is None)


def _joins(pad: Node, reader: Node) -> bool:
    """Whether a Pad of zeros becomes its reader's own padding."""
    if reader.op != "Conv" or reader.get("auto_pad", "NOTSET") != "NOTSET":
        return False
    if not all(name in pad.constants for name in pad.inputs[1:] if name):
        return False
    before, after = np.reshape(pad.get("pads", slot=1), (2, -1))
    is_zeros = pad.get("mode", "constant") == "constant" and not np.any(pad.get("value", 0, 2))
    return is_zeros and not pad.input(3) and not np.any([before[:2], after[:2]])
