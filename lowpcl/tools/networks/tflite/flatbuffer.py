"""The tables of a .tflite file. Nothing in them is trusted."""

import math
import struct
from typing import Any

import numpy as np

from lowpcl.core.checks import FLOAT32, QUANTIZED_TYPES, Array, DType, Shape
from lowpcl.core.values import QParams, check_fits
from lowpcl.tools.networks.layers import check_shape
from lowpcl.tools.networks.tensors import TensorInfo

from .schema import FLOAT16, INT4, TYPES, VERSION

_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4)  # a list of no fields, and a table that points to it
_BUILTIN_CODE = 10  # the place of that field in an OperatorCode's list


class Damaged(Exception):
    pass


class Guarded:
    """A flatbuffers table. Its accessors check nothing, and fail in many ways outside the file."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def get(self, field: str, *args: Any) -> Any:
        try:
            value = getattr(self.table, field)(*args)
        except (struct.error, TypeError, ValueError, OverflowError):
            raise Damaged from None
        return Guarded(value) if hasattr(value, "Init") else value

    def item(self, field: str, index: int) -> Any:
        if not 0 <= index < self.get(f"{field}Length"):
            raise Damaged
        return self.get(field, index)

    def items(self, field: str) -> list["Guarded"]:
        return [self.get(field, index) for index in range(self.get(f"{field}Length"))]

    def vector(self, field: str) -> Array:
        empty = not self.get(f"{field}Length")
        return np.zeros(0, np.uint8) if empty else np.asarray(self.get(f"{field}AsNumpy"))

    def indices(self, field: str) -> list[int]:
        return list(self.vector(field).tolist())

    def value(self, field: str) -> Any:
        """A number, or a list of them."""
        return self.indices(field) if hasattr(self.table, f"{field}Length") else self.get(field)

    def text(self, field: str) -> str:
        text = (self.get(field) or b"")[:1000].decode(errors="replace")
        return "".join(c if c.isprintable() else "?" for c in text)


class TfliteFile:
    def __init__(self, data: bytes) -> None:
        import tflite  # slow to import

        self.tflite, self.data = tflite, data
        self.root = Guarded(tflite.Model.GetRootAs(data))
        if (version := self.root.get("Version")) != VERSION:
            raise ValueError(f"its schema is version {version}, and lowpcl reads {VERSION}")
        for buffer in self.root.items("Buffers"):  # a cut may have taken only unused data
            self._contents(buffer)

    def opcode(self, operator: Guarded) -> str:
        from flatbuffers.number_types import Int32Flags

        code = self.root.item("OperatorCodes", operator.get("OpcodeIndex"))
        # Either of two fields may be left at 0, and BuiltinCode() trusts the older one too far.
        newer = Guarded(code.table._tab).get("GetSlot", _BUILTIN_CODE, 0, Int32Flags)
        number = max(code.get("DeprecatedBuiltinCode"), newer)
        name = self.tflite.BUILTIN_OPCODE2NAME.get(number, f"operator {number}")
        return f"CUSTOM {code.text('CustomCode')}" if name == "CUSTOM" else str(name)

    def signatures(self) -> dict[str, int]:
        """The subgraph of each entry point, by its name."""
        entries = self.root.items("SignatureDefs")
        return {entry.text("SignatureKey"): entry.get("SubgraphIndex") for entry in entries}

    def options(self, operator: Guarded, kind: str) -> Guarded:
        """An operator's table of options. An absent one has the schema's defaults."""
        table = Guarded(getattr(self.tflite, kind)())
        stored_kind, stored = operator.get("BuiltinOptionsType"), operator.get("BuiltinOptions")
        if not stored_kind or stored is None:
            table.get("Init", _EMPTY_TABLE, 4)
        elif stored_kind == getattr(self.tflite.BuiltinOptions, kind):
            table.get("Init", stored.Bytes, stored.Pos)
        else:
            raise Damaged
        return table

    def _contents(self, buffer: Guarded) -> Array:
        start, size = buffer.get("Offset"), buffer.get("Size")
        if start <= 1:
            return buffer.vector("Data")
        if start + size > len(self.data):  # large models keep their weights after the tables
            raise Damaged
        return np.frombuffer(self.data, np.uint8, size, start)

    def contents(self, tensor: Guarded) -> Array:
        """The bytes of a constant. Other tensors have none."""
        return self._contents(self.root.item("Buffers", tensor.get("Buffer")))

    def halves(self, tensor: Guarded) -> Array | None:
        """The values of a float16 constant, in one row."""
        data = self.contents(tensor)
        if tensor.get("Type") != FLOAT16 or tensor.get("Sparsity") is not None or data.size % 2:
            return None
        return np.frombuffer(data.tobytes(), np.float16)

    def type_name(self, tensor: Guarded) -> str:
        names = {v: k.lower() for k, v in vars(self.tflite.TensorType).items() if k.isupper()}
        return str(names.get(tensor.get("Type"), f"of type {tensor.get('Type')}"))

    def tensor(self, tensor: Guarded, index: int) -> tuple[TensorInfo, str]:
        """A tensor, and why no layer could take it, if none could. It then has no data."""
        name, kind, stored = tensor.text("Name"), tensor.get("Type"), tensor.vector("Shape")
        what = f"tensor {index} ({name})"
        shape = check_shape(what, np.where(stored == 0, 1, stored))
        data = self.contents(tensor)
        if packed := kind == INT4 and data.size == (math.prod(shape) + 1) // 2:
            kind, data = self.tflite.TensorType.INT8, _nibbles(data)[: math.prod(shape)]
        dtype = np.dtype(TYPES.get(kind, "float32"))
        bare = TensorInfo(name, shape, dtype)
        if kind not in TYPES:
            return bare, f"{what} is {self.type_name(tensor)}"
        if tensor.get("Sparsity") is not None or 0 in stored:
            return bare, f"{what} is {'empty' if 0 in stored else 'sparse'}"
        if data.size not in (0, math.prod(shape) * dtype.itemsize):
            return bare, f"{what} has shape {shape}, but holds {data.size} bytes of {dtype}"
        try:  # biases are used as stored, so their scales and axis do not matter
            params = _params(tensor, dtype, shape) if dtype in QUANTIZED_TYPES else None
        except ValueError as error:
            return bare, f"{what}: {error}"
        values = np.frombuffer(data.tobytes(), dtype).reshape(shape) if data.size else None
        return TensorInfo(name, shape, dtype, params, values, packed), ""


def _nibbles(packed: Array) -> Array:
    """The low half of each byte comes first. Shifting an int8 right extends its sign."""
    signed = packed.view(np.int8)
    return np.stack([signed << 4 >> 4, signed >> 4], 1).ravel()


def _params(tensor: Guarded, dtype: DType, shape: Shape) -> QParams | None:
    found = tensor.get("Quantization")
    if found is None or not (scale := found.vector("Scale")).size:
        return None
    zero_point, axis = found.vector("ZeroPoint"), None
    if scale.size > 1:  # a pruned channel may have scale 0, which gives the same multiplier
        scale = np.where(scale == 0, np.finfo(FLOAT32).smallest_subnormal, scale)
        axis = found.get("QuantizedDimension")
    if np.all(zero_point == zero_point[:1]):
        zero_point = zero_point[0] if zero_point.size else 0
    params = QParams(scale, zero_point, dtype, axis)
    check_fits(params, shape)
    return params
