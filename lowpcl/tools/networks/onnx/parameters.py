"""The parameters that QuantizeLinear and DequantizeLinear state, and the limits of a clamp."""

import numpy as np
from onnx import TensorProto

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, INT8, LIMITS, QUANTIZED_TYPES, UINT8, DType
from lowpcl.core.values import QParams

from .file import Node, as_dtype

CLAMPS = ("Relu", "Clip")
# Constants of these types are held in bytes.
WIDER = {"int4": INT8, "uint4": UINT8}


def quantized_type(node: Node) -> DType:
    """Of a QuantizeLinear's result."""
    code = node.get("output_dtype", 0)
    stated = as_dtype("its output_dtype", code) if code else None
    if not node.input(2):
        return stated or UINT8
    node.get("zero point", slot=2)
    dtype = node.constants[node.input(2)].dtype
    if stated not in (None, dtype):
        raise ValueError(f"its output_dtype is {stated}, but its zero point is {dtype}")
    return dtype


def stated_params(node: Node, dtype: DType | None = None) -> QParams:
    """Those of a QuantizeLinear, or of a DequantizeLinear of this `dtype`."""
    node.asked.update([0, "saturate"])  # which is for 8-bit floats alone
    node.require(block_size=0)
    for name in ("precision", "output_dtype") if dtype else ("precision",):
        if node.get(name, 0) not in (0, TensorProto.FLOAT):
            raise ValueError(f"its {name} is not float32")
    dtype = checks.as_dtype("its type", dtype or quantized_type(node), QUANTIZED_TYPES)
    scale, zero_point, axis = (
        node.get("scale", slot=1),
        node.get("zero point", 0, 2),
        node.get("axis", 1),
    )
    checks.as_dtype("the type of its scale", node.constants[node.input(1)].dtype, [FLOAT32])
    node.check_all_read()
    is_single = np.size(scale) == np.size(zero_point) == 1
    return QParams(scale, zero_point, dtype, None if is_single else axis)


def limits(node: Node) -> tuple[float, float]:
    """Of a Relu or a Clip."""
    low = node.get("min", 0 if node.op == "Relu" else -np.inf, 1)
    return np.ravel(low)[0], np.ravel(node.get("max", np.inf, 2))[0]


def is_needless(clamp: Node, to: QParams) -> bool:
    """Whether quantizing to `to` does all that a Relu or a Clip does."""
    low, high = np.rint(np.array(limits(clamp), np.float32) / to.scale) + to.zero_point
    return bool(low <= LIMITS[to.dtype][0] and high >= LIMITS[to.dtype][1])
