"""The tables of a new .tflite file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowpcl.core.checks import FLOAT32, INT32, Array
from lowpcl.tools.networks.tensors import TensorInfo

from .schema import INT4, ROWS, TYPES, VERSION

_LAST_OLD_CODE = 127  # the field that old readers look at is an int8


def _two_to_a_byte(values: Array) -> Array:
    nibbles = np.pad(values.ravel() & 15, (0, values.size % 2))
    return np.asarray(nibbles[0::2] | nibbles[1::2] << 4)


class Builder:
    def __init__(self) -> None:
        import flatbuffers
        import tflite  # slow to import

        self.tflite, self.builder = tflite, flatbuffers.Builder()
        self.opcodes: list[str] = []
        self.buffers = [self.table("Buffer")]  # buffer 0 is empty by convention

    def table(self, kind: str, **fields: Any) -> int:
        getattr(self.tflite, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            getattr(self.tflite, f"{kind}Add{name}")(self.builder, value)
        return int(getattr(self.tflite, f"{kind}End")(self.builder))

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def vector(self, values: Any, dtype: Any = INT32) -> int:
        return int(self.builder.CreateNumpyVector(np.array(values, dtype).ravel()))

    def operator(
        self,
        opcode: str,
        tensors: Mapping[str, Sequence[int]],
        table: str = "",
        custom: bytes = b"",
        **fields: Any,
    ) -> int:
        if opcode not in self.opcodes:
            self.opcodes.append(opcode)
        parts = {name: self.vector(indices) for name, indices in tensors.items()}
        if custom:
            parts["CustomOptions"] = self.builder.CreateByteVector(custom)
        if table:
            for name, value in fields.items():
                if isinstance(value, str):
                    fields[name] = self.builder.CreateString(value)
                elif np.ndim(value):
                    fields[name] = self.vector(value)
            parts["BuiltinOptions"] = self.table(table, **fields)
            parts["BuiltinOptionsType"] = getattr(self.tflite.BuiltinOptions, table)
        return self.table("Operator", OpcodeIndex=self.opcodes.index(opcode), **parts)

    def tensor(
        self, tensor: TensorInfo, scale: Any = None, zero_point: Any = 0, **more: Any
    ) -> int:
        """`scale` and `zero_point` are for a tensor that has no parameters in the model."""
        parts = {"Name": self.builder.CreateString(tensor.name), "Shape": self.vector(tensor.shape)}
        if tensor.data is not None:
            stored = _two_to_a_byte(tensor.data) if tensor.packed else tensor.data
            self.builder.Prep(16, stored.nbytes)  # runtimes read weights in place
            data = self.builder.CreateByteVector(stored.tobytes())
            parts["Buffer"] = len(self.buffers)
            self.buffers.append(self.table("Buffer", Data=data))
        axis = 0
        if params := tensor.params:
            scale, zero_point = np.broadcast_arrays(params.scale, params.zero_point)
            axis = (params.axis or 0) % len(tensor.shape) if scale.size > 1 else 0
        if scale is not None:
            parts["Quantization"] = self.table(
                "QuantizationParameters",
                Scale=self.vector(scale, FLOAT32),
                ZeroPoint=self.vector(np.broadcast_to(zero_point, np.shape(scale)), np.int64),
                QuantizedDimension=axis,
            )
        kind = next(number for number, name in TYPES.items() if name == tensor.dtype.name)
        return self.table("Tensor", **{"Type": INT4 if tensor.packed else kind, **parts, **more})

    def code(self, opcode: str) -> int:
        builtin, _, custom = opcode.partition(" ")
        number = getattr(self.tflite.BuiltinOperator, builtin)
        codes = {"DeprecatedBuiltinCode": min(number, _LAST_OLD_CODE), "BuiltinCode": number}
        if custom:
            codes["CustomCode"] = self.builder.CreateString(custom)
        version = ROWS[opcode].version if opcode in ROWS else 1
        return self.table("OperatorCode", **codes, Version=version)

    def finish(self, graphs: Sequence[int]) -> bytes:
        codes = self.tables([self.code(opcode) for opcode in self.opcodes])
        parts = {"Subgraphs": self.tables(graphs), "Buffers": self.tables(self.buffers)}
        root = self.table("Model", Version=VERSION, OperatorCodes=codes, **parts)
        self.builder.Finish(root, b"TFL3")
        return bytes(self.builder.Output())
