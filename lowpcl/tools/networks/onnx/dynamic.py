"""MatMulInteger, ConvInteger and products with weights in blocks, as lowpcl's layers."""

from dataclasses import replace

import numpy as np

from lowpcl.core import checks
from lowpcl.core.block_arrays import BlockQArray
from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT32, UINT8, Array
from lowpcl.core.values import QParams, broadcastable, check_fits

from .building import Draft
from .file import Node
from .nodes import add_convolution, convolution_window

_USUAL_BLOCK = 32  # into which the runtime cuts weights that have one scale for each column


def _take_weights(g: Draft, axis: int) -> Array:
    """Gives w its zero point, which may run along `axis`. Returns each channel's sum."""
    w, zero_point = g.operand(1), np.ravel(g.node.get("zero point of w", 0, 3))
    if w.data is None:
        raise ValueError("its weights are computed, where lowpcl needs a constant")
    checks.as_dtype("the type of its weights", w.dtype, BYTE_TYPES)
    params = QParams(1.0, zero_point, w.dtype, axis if zero_point.size > 1 else None)
    check_fits(params, w.shape)
    g.graph.tensors[g.operands[1]] = replace(w, params=params)
    others = tuple(a for a in range(len(w.shape)) if a != axis)
    each = broadcastable(params, len(w.shape))[1].ravel()
    return np.asarray(w.data.sum(others, INT32) - each * (w.size // w.shape[axis]), INT32)


def _take_zero_point(g: Draft, zero_point: int | None, sums: Array) -> None:
    """x's zero point becomes a bias, since kernels are planned before it is known."""
    if zero_point is None:
        return
    if g.graph.tensors[zero_point].size != 1:
        raise ValueError("x has several zero points")
    g.operands.append(zero_point)
    g.prepare(2, "zero_point_term", (), None, g.constant(f"{g.node.inputs[1]}/sums", sums))


def matmul_integer(g: Draft, zero_point: int | None) -> None:
    if len(g.operand(1).shape) != 2:
        raise ValueError("its weights are no matrix")
    _take_zero_point(g, zero_point, _take_weights(g, 1))
    g.add("integer_dense", (), [(), (1, 0)], keepdims=True)


def conv_integer(g: Draft, zero_point: int | None) -> None:
    window = convolution_window(g)
    if zero_point is not None and np.any(window.padding):
        g.prepare(
            0, "pad_v2", g.as_images(), None, zero_point, widths=((0, 0), *window.padding, (0, 0))
        )
        window = window._replace(padding=((0, 0), (0, 0)))
    _take_zero_point(g, zero_point, _take_weights(g, 0))
    add_convolution(g, window, "integer_conv2d", "integer_depthwise")
    g.graph.layers[-1] = replace(g.graph.layers[-1], signed=True)  # its pairs never saturate


def _unpacked(packed: Array, rows: int, bits: int) -> Array:
    """[rows, values]. The low bits of a byte come first."""
    shifts = np.arange(0, 8, bits, dtype=UINT8)
    return np.reshape((packed.reshape(rows, -1, 1) >> shifts) & (2**bits - 1), (rows, -1))


def _in_blocks(
    integers: Array, scale: Array, zero_point: Array, bits: int, block: int
) -> BlockQArray:
    """From unsigned integers [outputs, terms]."""
    checks.as_dtype("the type of its scales", scale.dtype, [FLOAT32])
    if bits < 8:
        return BlockQArray(integers, scale, zero_point, dtype="uint4", block=block)
    signed, signed_zero = (x.astype(np.int16) - 128 for x in (integers, zero_point))
    return BlockQArray(signed, scale, signed_zero, dtype="int8", block=block)


def _constant(node: Node, name: str, slot: int) -> Array:
    if node.input(slot) not in node.constants:
        raise ValueError(f"its {name} are computed, where lowpcl needs constants")
    node.asked.add(slot)
    return node.constants[node.inputs[slot]]


def packed_weights(node: Node) -> BlockQArray:
    """Those of a MatMulNBits."""
    outputs, terms, block, bits = (*map(node.get, ("N", "K", "block_size")), node.get("bits", 4))
    checks.check_choice("bits", bits, (2, 4, 8))
    if node.input(4):
        raise ValueError("it has a g_idx, where lowpcl takes blocks of consecutive terms")
    integers = _unpacked(_constant(node, "weights", 1), outputs, bits)[:, :terms]
    scale, zero_point = _constant(node, "scales", 2).reshape(outputs, -1), np.array(2 ** (bits - 1))
    if node.input(3):
        stored = _constant(node, "zero points", 3)
        checks.as_dtype("the type of its zero points", stored.dtype, [UINT8])
        zero_point = _unpacked(stored, outputs, bits)[:, : scale.shape[1]]
    return _in_blocks(integers, scale, zero_point, bits, block)


def dequantized_weights(node: Node) -> BlockQArray:
    """Those of a DequantizeLinear of a matrix [terms, outputs], if the runtime can block them."""
    stored, scale = _constant(node, "weights", 0), _constant(node, "scales", 1)
    kinds = {"uint4": (4, 0), "int4": (4, 8), "uint8": (8, 0), "int8": (8, 128)}
    checks.check_choice("the type of its weights", stored.dtype.name, kinds)
    (bits, lift), (terms, outputs) = kinds[stored.dtype.name], stored.shape
    zero_point = _constant(node, "zero points", 2) if node.input(2) else np.zeros(scale.shape, int)
    block, axis = node.get("block_size", 0), node.get("axis", 1)
    fits = axis == 0 and block & (block - 1) == 0 if block else axis == 1 or not scale.ndim
    if not fits:
        raise ValueError("its blocks do not run along the terms")
    block = block or _USUAL_BLOCK
    shape = (-(-terms // block), outputs)
    scale, zero_point = (
        np.broadcast_to(x, shape).T for x in (scale, zero_point.astype(int) + lift)
    )
    return _in_blocks(stored.astype(np.int16).T + lift, scale, zero_point, bits, block)
