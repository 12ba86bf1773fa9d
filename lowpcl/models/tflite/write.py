"""Writing a .tflite file that LiteRT and TFLite Micro can load."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np

from ...core import checks
from ...core.checks import FLOAT32, INT32
from ...core.files import PathLike, write_file
from ...core.tensors import TensorInfo
from ...operators.weighted import WEIGHTED
from ..graph import Model
from ..layers import Layer
from .schema import ENUMS, ROWS, TYPES, VERSION, Row

_LAST_OLD_CODE = 127  # the field that old readers look at is an int8


class _Writer:
    def __init__(self, model: Model) -> None:
        import flatbuffers
        import tflite  # slow to import

        self.tflite, self.builder = tflite, flatbuffers.Builder()
        self.model, self.tensors = model, dict(model.tensors)
        self.int32_parameters: dict[int, Any] = {}  # scales and zero point
        self.buffers: list[int] = []

    def table(self, kind: str, **fields: Any) -> int:
        getattr(self.tflite, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            getattr(self.tflite, f"{kind}Add{name}")(self.builder, value)
        return int(getattr(self.tflite, f"{kind}End")(self.builder))

    def tables(self, offsets: list[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def vector(self, values: Any, dtype: Any = INT32) -> int:
        return int(self.builder.CreateNumpyVector(np.array(values, dtype).ravel()))

    def constant(self, name: str, values: Any) -> int:
        index, data = next(i for i in count() if i not in self.tensors), np.array(values, INT32)
        self.tensors[index] = TensorInfo(name, data.shape, INT32, None, data)
        return index

    def options(self, row: Row, options: dict[str, Any], derived: Mapping[str, int]) -> int:
        fields = dict(derived)
        for option, names in row.fields.items():
            value = options[option]
            if option in ENUMS:
                value = next(number for number, name in ENUMS[option].items() if name == value)
            if " " in names:
                fields.update(zip(names.split(), value, strict=True))
            else:
                fields[names] = self.vector(value) if np.ndim(value) else value
        return self.table(row.table, **fields)

    def with_bias(self, layer: Layer) -> list[int]:
        """LiteRT's convolution insists on a bias, and checks its scale."""
        x, w, out = (self.tensors[index] for index in (*layer.inputs[:2], layer.output))
        inputs = list(layer.inputs)
        if len(inputs) == 2:
            inputs.append(self.constant(f"{out.name}/bias", np.zeros(out.shape[-1])))
        assert x.params and w.params
        product = x.params.scale * w.params.scale
        self.int32_parameters[inputs[2]] = np.maximum(product, np.finfo(FLOAT32).tiny), 0
        return inputs

    def operator(self, layer: Layer, code: int) -> int:
        row, out = ROWS[layer.opcode], self.tensors[layer.output]
        options = layer.definition.spelled_out(self.tensors[layer.inputs[0]])
        if not isinstance(options.get("padding", ""), str):
            raise ValueError("a .tflite file has only padding 'same' or 'valid'; add a pad layer")
        if layer.operator == "reshape":  # with -1, LiteRT can take another batch size
            options["shape"] = [-1, *out.shape[1:]][: len(out.shape)]
        if options.get("int32"):
            index = layer.output if out.dtype == INT32 else layer.inputs[0]
            self.int32_parameters[index] = options["int32"]
        operands = self.with_bias(layer) if layer.operator in WEIGHTED else list(layer.inputs)
        inputs = [] if row.inputs else operands
        for role in row.inputs:
            if isinstance(role, str):
                inputs.append(self.constant(f"{out.name}/{role}", options[role]))
            else:
                inputs.append(operands[role] if role is not None and role < len(operands) else -1)
        parts = {"Inputs": self.vector(inputs), "Outputs": self.vector(layer.outputs)}
        if row.table and not row.fields.keys() & set(row.inputs):
            tensors = ([self.tensors[i] for i in each] for each in (layer.outputs, operands))
            derived = row.derived(*tensors) if row.derived else {}
            parts["BuiltinOptions"] = self.options(row, options, derived)
            parts["BuiltinOptionsType"] = getattr(self.tflite.BuiltinOptions, row.table)
        return self.table("Operator", OpcodeIndex=code, **parts)

    def tensor(self, index: int) -> int:
        tensor = self.tensors.get(index, TensorInfo("unused", (), INT32, None, np.zeros((), INT32)))
        parts = {"Name": self.builder.CreateString(tensor.name), "Shape": self.vector(tensor.shape)}
        if tensor.data is not None:
            self.builder.Prep(16, tensor.data.nbytes)  # runtimes read weights in place
            data = self.builder.CreateByteVector(tensor.data.tobytes())
            parts["Buffer"] = len(self.buffers)
            self.buffers.append(self.table("Buffer", Data=data))
        (scale, zero_point), axis = self.int32_parameters.get(index, (None, 0)), 0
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
        return self.table("Tensor", Type=kind, **parts)

    def code(self, name: str) -> int:
        number = getattr(self.tflite.BuiltinOperator, name)
        codes = {"DeprecatedBuiltinCode": min(number, _LAST_OLD_CODE), "BuiltinCode": number}
        return self.table("OperatorCode", **codes, Version=ROWS[name].version)

    def finish(self) -> bytes:
        names = sorted({layer.opcode for layer in self.model.layers})
        codes = self.tables([self.code(name) for name in names])
        self.buffers.append(self.table("Buffer"))  # buffer 0 is empty by convention
        operators = [self.operator(op, names.index(op.opcode)) for op in self.model.layers]
        graph = self.table(
            "SubGraph",
            Operators=self.tables(operators),
            Tensors=self.tables([self.tensor(index) for index in range(max(self.tensors) + 1)]),
            Inputs=self.vector(self.model.inputs),
            Outputs=self.vector(self.model.outputs),
        )
        parts = {"Subgraphs": self.tables([graph]), "Buffers": self.tables(self.buffers)}
        root = self.table("Model", Version=VERSION, OperatorCodes=codes, **parts)
        self.builder.Finish(root, b"TFL3")
        return bytes(self.builder.Output())


def to_bytes(model: Model) -> bytes:
    checks.check_instance("model", model, Model)
    for number, layer in enumerate(model.layers):
        if layer.problem or layer.opcode not in ROWS:
            raise ValueError(
                f"layer {number}, {layer.opcode}, cannot be written: "
                f"{layer.problem or 'TFLite has no such operator'}"
            )
    return _Writer(model).finish()


def save_tflite(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model as a .tflite file. Tensors keep their indices."""
    write_file(path, to_bytes(model), overwrite)
