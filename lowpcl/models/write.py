"""Writing a .tflite file that LiteRT and TFLite Micro can load."""

from itertools import count
from typing import Any

import numpy as np

from ..core import checks
from ..core.checks import FLOAT32, INT32
from ..core.files import PathLike, write_file
from ..core.presets import WEIGHTED
from ..core.windows import as_pair
from .graph import Layer, Model, TensorInfo
from .schema import ENUMS, OPCODES, TYPES, VERSION, field_names


class _Writer:
    def __init__(self, model: Model) -> None:
        import flatbuffers
        import tflite  # slow to import

        self.tflite, self.builder = tflite, flatbuffers.Builder()
        self.model, self.tensors = model, dict(model.tensors)
        self.bias_scales: dict[int, Any] = {}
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

    def operator(self, layer: Layer, code: int) -> int:
        opcode, options, inputs = OPCODES[layer.opcode], dict(layer.options), list(layer.inputs)
        x, out = self.tensors[inputs[0]], self.tensors[layer.output]
        fields: dict[str, Any] = {}
        match layer.operator:
            case "pool2d" if options["stride"] is None:
                options["stride"] = options["size"]
            case "mean":
                axes = range(len(x.shape)) if options["axis"] is None else options["axis"]
                options["axis"] = np.ravel(axes) % len(x.shape)
            case "pad":
                options["widths"] = np.broadcast_to(options["widths"], (len(x.shape), 2))
            case "reshape":  # with -1, LiteRT can take another batch size
                options["shape"] = [-1, *out.shape[1:]][: len(out.shape)]
            case "depthwise_conv2d":
                fields["DepthMultiplier"] = out.shape[3] // x.shape[3]
        if opcode.tensor:
            inputs.append(self.constant(f"{out.name}/{opcode.tensor}", options[opcode.tensor]))
        if layer.operator in WEIGHTED:
            if len(inputs) == 2:  # LiteRT's convolution insists on a bias
                inputs.append(self.constant(f"{out.name}/bias", np.zeros(out.shape[-1])))
            w = self.tensors[inputs[1]]
            assert x.params and w.params
            product = x.params.scale * w.params.scale
            self.bias_scales[inputs[2]] = np.maximum(product, np.finfo(FLOAT32).tiny)
        for option in opcode.fields:
            names, value = field_names(opcode, option), options[option]
            value = ENUMS[option].index(value) if option in ENUMS else value
            values = as_pair(option, value) if len(names) > 1 else [value]
            fields.update(zip(names, values, strict=True))
        parts = {"Inputs": self.vector(inputs), "Outputs": self.vector(layer.output)}
        if opcode.table:
            parts["BuiltinOptions"] = self.table(opcode.table, **fields)
            parts["BuiltinOptionsType"] = getattr(self.tflite.BuiltinOptions, opcode.table)
        return self.table("Operator", OpcodeIndex=code, **parts)

    def tensor(self, index: int) -> int:
        tensor = self.tensors.get(index, TensorInfo("unused", (), INT32, None, np.zeros((), INT32)))
        parts = {"Name": self.builder.CreateString(tensor.name), "Shape": self.vector(tensor.shape)}
        if tensor.data is not None:
            self.builder.Prep(16, tensor.data.nbytes)  # runtimes read weights in place
            data = self.builder.CreateByteVector(tensor.data.tobytes())
            parts["Buffer"] = len(self.buffers)
            self.buffers.append(self.table("Buffer", Data=data))
        scale, zero_point, axis = self.bias_scales.get(index), np.zeros(()), 0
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
        number, version = getattr(self.tflite.BuiltinOperator, name), OPCODES[name].version
        return self.table(
            "OperatorCode", DeprecatedBuiltinCode=number, BuiltinCode=number, Version=version
        )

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
    return _Writer(model).finish()


def save_tflite(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model as a .tflite file. Tensors keep their indices."""
    write_file(path, to_bytes(model), overwrite)
