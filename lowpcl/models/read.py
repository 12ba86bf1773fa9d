"""Reading a .tflite file. Nothing in it is trusted."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from ..core.checks import BYTE_TYPES, FLOAT32, INT32
from ..core.files import PathLike
from ..core.presets import WEIGHTED
from ..core.values import QParams, check_fits
from .graph import OPTIONS, Layer, Model, TensorInfo, check_shape
from .schema import ENUMS, OPCODES, TYPES, VERSION, field_names


class _Damaged(Exception):
    pass


class _Guarded:
    """A flatbuffers table. Its accessors check nothing, and fail in many ways outside the file."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def get(self, field: str, *args: Any) -> Any:
        try:
            value = getattr(self.table, field)(*args)
        except (struct.error, TypeError, ValueError, OverflowError):
            raise _Damaged from None
        return _Guarded(value) if hasattr(value, "Init") else value

    def item(self, field: str, index: int) -> Any:
        if not 0 <= index < self.get(f"{field}Length"):
            raise _Damaged
        return self.get(field, index)

    def items(self, field: str) -> list[Any]:
        return [self.get(field, index) for index in range(self.get(f"{field}Length"))]

    def vector(self, field: str) -> Any:
        return self.get(f"{field}AsNumpy") if self.get(f"{field}Length") else np.zeros(0, np.uint8)

    def text(self, field: str) -> str:
        text = (self.get(field) or b"")[:200].decode(errors="replace")
        return "".join(c if c.isprintable() else "?" for c in text)


class _Reader:
    def __init__(self, data: bytes) -> None:
        import tflite  # slow to import

        self.tflite, self.data = tflite, data
        self.root = _Guarded(tflite.Model.GetRootAs(data))
        self.graph = self.root.item("Subgraphs", 0)
        self.tensors: dict[int, TensorInfo] = {}

    def opcode(self, operator: _Guarded) -> str:
        code = self.root.item("OperatorCodes", operator.get("OpcodeIndex"))
        number = code.get("BuiltinCode")
        name = self.tflite.BUILTIN_OPCODE2NAME.get(number, f"operator {number}")
        return f"CUSTOM {code.text('CustomCode')}" if name == "CUSTOM" else str(name)

    def buffer(self, buffer: _Guarded) -> Any:
        start, size = buffer.get("Offset"), buffer.get("Size")
        if start <= 1:
            return buffer.vector("Data")
        if start + size > len(self.data):  # large models keep their weights after the tables
            raise _Damaged
        return np.frombuffer(self.data, np.uint8, size, start)

    def tensor(self, index: int) -> TensorInfo:
        tensor = self.graph.item("Tensors", index)
        name, kind = tensor.text("Name"), tensor.get("Type")
        what = f"tensor {index} ({name})"
        if kind not in TYPES or tensor.get("Sparsity") is not None:
            names = {v: k.lower() for k, v in vars(self.tflite.TensorType).items() if k.isupper()}
            found = "sparse" if kind in TYPES else names.get(kind, f"of type {kind}")
            raise ValueError(f"{what} is {found}; lowpcl runs dense int8 and uint8 models")
        dtype, shape = np.dtype(TYPES[kind]), check_shape(what, tensor.vector("Shape"))
        data = self.buffer(self.root.item("Buffers", tensor.get("Buffer")))
        if data.size not in (0, math.prod(shape) * dtype.itemsize):
            raise ValueError(f"{what} has shape {shape}, but holds {data.size} bytes of {dtype}")
        # Biases are used as stored, so their scales and axis do not matter.
        params = self.params(tensor, what, dtype, shape) if dtype in BYTE_TYPES else None
        values = np.frombuffer(data.tobytes(), dtype).reshape(shape) if data.size else None
        return TensorInfo(name, shape, dtype, params, values)

    def params(self, tensor: _Guarded, what: str, dtype: Any, shape: Any) -> QParams:
        found = tensor.get("Quantization")
        if found is None or not (scale := found.vector("Scale")).size:
            raise ValueError(
                f"{what} has no scale; export the model with full integer quantization"
            )
        zero_point, axis = found.vector("ZeroPoint"), None
        if scale.size > 1:  # a pruned channel may have scale 0, which gives the same multiplier
            scale = np.where(scale == 0, np.finfo(FLOAT32).smallest_subnormal, scale)
            axis = found.get("QuantizedDimension")
        if np.all(zero_point == zero_point[:1]):
            zero_point = zero_point[0] if zero_point.size else 0
        try:
            params = QParams(scale, zero_point, dtype, axis)
            check_fits(params, shape)
        except ValueError as error:
            raise ValueError(f"{what}: {error}") from None
        return params

    def use(self, indices: Any) -> tuple[int, ...]:
        for index in indices:
            if index not in self.tensors:
                self.tensors[index] = self.tensor(index)
        return tuple(indices)

    def layer(self, operator: _Guarded, name: str) -> Layer:
        opcode = OPCODES[name]
        inputs, outputs = operator.vector("Inputs").tolist(), operator.vector("Outputs").tolist()
        if len(outputs) != 1 or not 1 <= len(inputs) <= 3:
            raise ValueError(f"a {name} has {len(inputs)} inputs and {len(outputs)} outputs")
        (output,), options = self.use(outputs), dict(OPTIONS[opcode.operator])
        if name == "RESHAPE":
            options["shape"], inputs = self.tensors[output].shape, inputs[:1]
        elif opcode.tensor:
            given = self.tensor(inputs.pop())
            if given.data is None or given.dtype != INT32:
                raise ValueError(f"a {name} has no constant int32 {opcode.tensor}")
            options[opcode.tensor] = given.data.tolist()
        if opcode.operator == "pool2d":
            options["kind"] = "max" if name == "MAX_POOL_2D" else "average"
        if opcode.table and operator.get("BuiltinOptionsType"):
            stored = operator.get("BuiltinOptions")
            expected = getattr(self.tflite.BuiltinOptions, opcode.table)
            if stored is None or operator.get("BuiltinOptionsType") != expected:
                raise _Damaged
            table = _Guarded(getattr(self.tflite, opcode.table)())
            table.get("Init", stored.Bytes, stored.Pos)
            if name == "FULLY_CONNECTED" and table.get("WeightsFormat"):
                raise ValueError(f"a {name} has shuffled weights, which lowpcl does not read")
            for option in opcode.fields:
                values = tuple(table.get(field) for field in field_names(opcode, option))
                options[option] = values if len(values) > 1 else values[0]
                if option in ENUMS:
                    options[option] = dict(enumerate(ENUMS[option])).get(values[0], values[0])
        if inputs[2:] == [-1]:  # no bias
            inputs.pop()
        return Layer(opcode.operator, self.use(inputs), output, options)

    def is_float(self, operator: _Guarded, name: str) -> bool:
        """Whether it is an arithmetic layer that reads float32 values."""
        arithmetic = name in OPCODES and OPCODES[name].operator in (*WEIGHTED, "add", "pool2d")
        first = operator.item("Inputs", 0) if arithmetic or name in ("MEAN", "SOFTMAX") else None
        return first is not None and self.graph.item("Tensors", first).get("Type") == 0

    def model(self) -> Model:
        if (version := self.root.get("Version")) != VERSION:
            raise ValueError(f"its schema is version {version}, and lowpcl reads {VERSION}")
        for buffer in self.root.items("Buffers"):  # a cut may have taken only unused data
            self.buffer(buffer)
        named = [(operator, self.opcode(operator)) for operator in self.graph.items("Operators")]
        problems = []
        if any(self.is_float(*pair) for pair in named):
            problems.append("it is a float model; convert it with full integer quantization")
        if unknown := sorted({name for _, name in named} - set(OPCODES)):
            problems.append(
                f"it has unsupported operators: {', '.join(unknown)}; "
                f"lowpcl runs {', '.join(OPCODES)}"
            )
        if problems:
            raise ValueError(". Also, ".join(problems))
        layers = tuple(self.layer(*pair) for pair in named)
        inputs, outputs = (self.use(self.graph.vector(v).tolist()) for v in ("Inputs", "Outputs"))
        return Model(self.tensors, layers, inputs, outputs)


def load_tflite(path: PathLike) -> Model:
    """Read a fully quantized int8 or uint8 model. Its inputs and outputs may be float32.

    A file that lowpcl cannot run raises ValueError, which says why.
    """
    with Path(path).open("rb") as file:
        if (head := file.read(8))[4:] != b"TFL3":
            raise ValueError(f"{path} is not a .tflite model: it lacks the mark TFL3 at byte 4")
        data = head + file.read()
    try:
        return _Reader(data).model()
    except _Damaged:
        raise ValueError(f"{path} is truncated or damaged; copy or export it again") from None
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
