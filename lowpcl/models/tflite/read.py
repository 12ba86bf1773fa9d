"""From the operators of a .tflite file to a model's layers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core import checks
from ...core.checks import FLOAT32, INT32, Shape
from ...core.files import PathLike
from ...core.tensors import TensorInfo
from ...operators.base import with_defaults
from ..graph import Model
from ..layers import Layer, check_layer_tensors, infer, usual_step
from ..loading import InputShapes, resized_inputs
from .flatbuffer import Damaged, File, Guarded
from .schema import ENUMS, ROWS, Row

# What compilers for NPUs call the one operator that they leave in place of a network.
_COMPILED = ("edgetpu-custom-op", "ethos-u", "neutron", "dispatch_op", "vsi-npu")
_WITH_WEIGHTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_FLOAT = "it is a float model; convert it with full integer quantization"
_DYNAMIC_RANGE = (
    "it has dynamic-range quantization, with integer weights but float activations; "
    "convert it with full integer quantization"
)
_CUSTOM = "it is a custom operator, which only its own runtime can run"
_UNKNOWN = "lowpcl does not have this operator"


class _Reader:
    def __init__(self, file: File, input_shapes: InputShapes) -> None:
        self.file, self.graph = file, file.root.item("Subgraphs", 0)
        self.tensors: dict[int, TensorInfo] = {}
        self.problems: dict[int, str] = {}  # of tensors
        self.inputs = self.use(self.graph.indices("Inputs"))
        resized = resized_inputs({i: self.tensors[i] for i in self.inputs}, input_shapes)
        self.tensors |= resized
        self.shapes_changed = bool(resized)  # if so, the stored ones no longer hold

    def stored(self, index: int) -> Guarded:
        tensor: Guarded = self.graph.item("Tensors", index)
        return tensor

    def use(self, indices: Sequence[int]) -> tuple[int, ...]:
        for index in indices:
            if index not in self.tensors:
                self.tensors[index], problem = self.file.tensor(self.stored(index), index)
                self.problems |= {index: problem} if problem else {}
        return tuple(indices)

    def is_open(self, index: int, first_axis: int = 0) -> bool:
        return -1 in self.stored(index).indices("ShapeSignature")[first_axis:]

    def table_options(self, operator: Guarded, row: Row) -> dict[str, Any]:
        if not row.table:
            return {}
        table, options = self.file.options(operator, row.table), {}
        if hasattr(table.table, "WeightsFormat") and table.get("WeightsFormat"):
            raise ValueError("it has shuffled weights, which lowpcl does not read")
        for option, fields in row.fields.items():
            first, *more = (table.value(field) for field in fields.split())
            options[option] = (first, *more) if more else first
            if option in ENUMS:
                options[option] = ENUMS[option].get(first, first)
        return options

    def layer(self, operator: Guarded, row: Row) -> Layer:
        inputs, outputs = operator.indices("Inputs"), operator.indices("Outputs")
        options, operands = {**self.table_options(operator, row), **row.fixed}, {}
        if len(inputs) > len(row.inputs or inputs) or not outputs:
            raise ValueError(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
        for index in (*inputs, *outputs):
            if index in self.problems:
                raise ValueError(self.problems[index])
        for slot, index in enumerate(inputs):
            role = row.inputs[slot] if row.inputs else slot
            if index == -1:  # left out, as a bias may be
                continue
            if role is None:
                raise ValueError(f"it has the optional input {slot}, which lowpcl does not take")
            if isinstance(role, int):
                operands[role] = index
            elif (data := self.tensors[index].data) is not None:
                options[role] = data.tolist()
            elif role not in options:
                raise ValueError(f"its {role} is computed, where lowpcl needs a constant")
        if row.operator == "reshape":
            options["shape"] = self.new_shape(options["shape"], outputs[0])
        if row.operator == "cast":
            options["dtype"] = self.tensors[outputs[0]].dtype.name
        if row.operator == "quantize":
            options["int32"] = self.int32_parameters(*operands.values(), *outputs)
        ordered = tuple(operands[position] for position in sorted(operands))
        options = with_defaults(row.operator, options)
        return Layer(row.operator, ordered, outputs[0], options, tuple(outputs[1:]))

    def int32_parameters(self, *indices: int) -> tuple[float, int] | None:
        for index in indices:
            found = self.stored(index).get("Quantization")
            if self.tensors[index].dtype == INT32 and found and found.vector("Scale").size:
                return found.vector("Scale")[0], int(found.vector("ZeroPoint")[:1].sum())
        return None

    def new_shape(self, asked: Sequence[int], result: int) -> Shape:
        """Converters leave a RESHAPE's own shape in many states, so its result's counts first."""
        stored = self.tensors[result].shape
        trusted = stored and not self.shapes_changed and not self.is_open(result, 1)
        return stored if trusted or not asked else checks.as_sizes("shape", asked)

    def check(self, layer: Layer) -> None:
        """Fills in the shapes that the file leaves open, and then checks the layer."""
        operands = [self.tensors[index] for index in layer.inputs]
        results = infer(layer.definition, operands, self.tensors[layer.output].params)
        for index, y in zip(layer.outputs, results, strict=False):
            stored = self.tensors[index]
            is_unknown = self.shapes_changed or not stored.shape or self.is_open(index)
            if y.shape != stored.shape and is_unknown and stored.data is None:
                self.tensors[index], self.shapes_changed = replace(stored, shape=y.shape), True
        check_layer_tensors(layer, self.tensors)
        usual_step(layer, self.tensors)

    def true_cause(self, opcode: str, inputs: Sequence[int], error: Exception) -> str:
        operands = [self.tensors[index] for index in inputs]
        if operands and operands[0].dtype == FLOAT32 and inputs[0] not in self.problems:
            weights = [x for x in operands[1:] if x.data is not None and x.params]
            return _DYNAMIC_RANGE if weights else _FLOAT
        if opcode == "DEQUANTIZE" and "is float16" in str(error):
            return _FLOAT
        if not self.shapes_changed and any(self.is_open(index, 1) for index in self.inputs):
            return f"{error}. The model's input has open sizes, which input_shapes sets"
        return str(error)

    def layer_or_problem(self, operator: Guarded) -> Layer:
        opcode = self.file.opcode(operator)
        inputs = self.use([index for index in operator.indices("Inputs") if index != -1])
        outputs = self.use(operator.indices("Outputs"))
        problem = _why_unknown(opcode)
        if opcode in ROWS:
            try:
                self.check(layer := self.layer(operator, ROWS[opcode]))
                return layer
            except (TypeError, ValueError) as error:
                problem = self.true_cause(opcode, inputs, error)
        if not outputs:
            raise ValueError(f"it has a {opcode} with no result: {problem}")
        held = [
            i for i in inputs if i not in self.problems and not self.stored(i).get("IsVariable")
        ]
        return Layer(opcode, tuple(held), outputs[0], {}, outputs[1:], problem)

    def model(self) -> Model:
        layers = tuple(map(self.layer_or_problem, self.graph.items("Operators")))
        outputs = self.use(self.graph.indices("Outputs"))
        used = {*self.inputs, *outputs, *(i for a in layers for i in (*a.inputs, *a.outputs))}
        tensors = {index: tensor for index, tensor in self.tensors.items() if index in used}
        return Model(tensors, layers, self.inputs, outputs)


def _why_unknown(opcode: str) -> str:
    if not opcode.startswith("CUSTOM"):
        return _UNKNOWN
    if any(name in opcode.lower() for name in _COMPILED):
        return "it was compiled for an NPU; use the file that went into that compiler"
    return _CUSTOM


def _refusal(model: Model) -> str:
    """What is wrong with the model as a whole comes before what is wrong with single layers."""
    layers = model.unsupported
    problems = {layer.problem for layer in layers}
    weighted_in_float = {a.problem for a in layers if a.opcode in _WITH_WEIGHTS} & {_FLOAT}
    causes = [*problems & {_DYNAMIC_RANGE}] or [*weighted_in_float]
    if missing := sorted({a.opcode for a in layers if a.problem in (_UNKNOWN, _CUSTOM)}):
        custom = ", and a custom operator runs only in its own runtime" * (_CUSTOM in problems)
        causes.append(f"it has unsupported operators: {', '.join(missing)}{custom}")
    first = f"layer {model.layers.index(layers[0])}, {layers[0].opcode}: {layers[0].problem}"
    return f"{'. Also, '.join(causes or [first])}. Pass strict=False to open it all the same"


def load_tflite(path: PathLike, *, strict: bool = True, input_shapes: InputShapes = None) -> Model:
    """Read a quantized model. A layer that lowpcl cannot run raises ValueError, which says why.

    With `strict=False` such layers stay in the model, and `model.unsupported` lists them.
    `input_shapes` sets sizes that the file leaves open: a shape for each input, in a list, or in a
    dict by name or tensor index.
    """
    with Path(path).open("rb") as file:
        if (head := file.read(8))[4:] != b"TFL3":
            raise ValueError(f"{path} is not a .tflite model: it lacks the mark TFL3 at byte 4")
        data = head + file.read()
    try:
        model = _Reader(File(data), input_shapes).model()
        if checks.as_flag("strict", strict) and model.unsupported:
            raise ValueError(_refusal(model))
    except Damaged:
        raise ValueError(f"{path} is truncated or damaged; copy or export it again") from None
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    return model
