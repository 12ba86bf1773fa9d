"""From the operators of one subgraph of a .tflite file to a model's layers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lowpcl.core.checks import FLOAT32, INT16, INT32, Shape
from lowpcl.core.values import broadcastable
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import Layer, check_layer_tensors, infer, usual_step
from lowpcl.tools.networks.loading import InputShapes, resized_inputs
from lowpcl.tools.networks.operators.base import OPERATORS, several, with_defaults
from lowpcl.tools.networks.operators.operands import as_sizes
from lowpcl.tools.networks.operators.weighted.layers import WeightedLayer
from lowpcl.tools.networks.soundness import tflite_likes
from lowpcl.tools.networks.tensors import TensorInfo

from .flatbuffer import Guarded, TfliteFile
from .options import custom_options, table_options
from .refusals import why_unknown
from .schema import DECLARE_BIAS, ROWS, TYPES, OpcodeRow, row_of
from .variables import VARIABLE_OPCODES, Variables

_MOST_FOLDED = 2**20  # elements in a result that is worked out while loading


class SubgraphReader:
    """One that `is_setup` runs once, and only sets variables."""

    def __init__(
        self,
        file: TfliteFile,
        number: int,
        input_shapes: InputShapes = None,
        is_setup: bool = False,
    ) -> None:
        self.file, self.graph = file, file.root.item("Subgraphs", number)
        self.number, self.is_setup = number, is_setup
        self.tensors: dict[int, TensorInfo] = {}
        self.problems: dict[int, str] = {}  # of tensors
        self.folded: dict[int, set[str]] = {}  # constants that the runtime computes, with traits
        self.inputs = self.use(self.graph.indices("Inputs"))
        resized = resized_inputs({i: self.tensors[i] for i in self.inputs}, input_shapes)
        self.tensors |= resized
        self.is_resized, self.has_shapes = bool(resized), input_shapes is not None
        self.shapes_changed = self.is_resized  # if so, the stored ones no longer hold
        self.has_open_sizes = any(self.is_open(index, 1) for index in self.inputs)  # beyond a batch
        results = (i for layer in self.graph.items("Operators") for i in layer.indices("Outputs"))
        self.written = {*self.inputs, *results}
        self.variables = Variables(self.tensors, self.graph.get("TensorsLength"))

    def stored(self, index: int) -> Guarded:
        tensor: Guarded = self.graph.item("Tensors", index)
        return tensor

    def use(self, indices: Sequence[int]) -> tuple[int, ...]:
        for index in indices:
            if index not in self.tensors:
                self.tensors[index], problem = self.file.tensor(self.stored(index), index)
                if problem:
                    self.problems[index] = problem
        return tuple(indices)

    def is_open(self, index: int, first_axis: int = 0) -> bool:
        return -1 in self.stored(index).indices("ShapeSignature")[first_axis:]

    def pattern(self, index: int) -> Shape:
        """A tensor's shape, with 0 where the file leaves a size open."""
        signature, shape = self.stored(index).indices("ShapeSignature"), self.tensors[index].shape
        if len(signature) != len(shape):
            return shape
        return tuple(0 if n == -1 else size for n, size in zip(signature, shape, strict=True))

    def layer(self, operator: Guarded, opcode: str, row: OpcodeRow) -> Layer:
        inputs, outputs = operator.indices("Inputs"), operator.indices("Outputs")
        options, operands = {**table_options(self.file, operator, row), **row.fixed}, {}
        if opcode.startswith("CUSTOM"):
            options = custom_options(operator, row)
        if len(inputs) > len(row.inputs or inputs) or not outputs:
            raise ValueError(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
        if not inputs or inputs[0] == -1:
            raise ValueError("it has no first input")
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
            options["shape"] = self.new_shape(options["shape"], inputs[0], outputs[0])
        if row.operator == "cast":
            options["dtype"] = self.tensors[outputs[0]].dtype.name
        if row.operator == "quantize":
            wide = [i for i in (*operands.values(), *outputs) if self.tensors[i].dtype == INT32]
            options["int32"] = self.stored_parameters(wide)
        if row.operator == "lstm":
            options["intermediate"] = self.stored_parameters(operator.indices("Intermediates")[4:])
        ordered = tuple(operands[role] for role in sorted(operands, key=lambda r: (r < 0, r)))
        if not ordered:
            raise ValueError("it has no input to work on")
        options = with_defaults(row.operator, options)
        if "computed" in options:
            options["computed"] = any(index in self.folded for index in inputs)
        if issubclass(OPERATORS[row.operator], WeightedLayer) and len(ordered) == 3:
            self.flatten(ordered[2])
        layer = Layer(row.operator, ordered, outputs[0], options, tuple(outputs[1:]))
        if opcode in DECLARE_BIAS and self.tensors[ordered[0]].dtype == INT16:
            layer = self.with_declared_bias(layer, self.file.options(operator, row.table))
        return self.variables.update_in_place(layer, layer.definition.states)

    def flatten(self, bias: int) -> None:
        """Runtimes only count the values of a bias, so files give it all sorts of shapes."""
        if (tensor := self.tensors[bias]).data is not None and len(tensor.shape) != 1:
            self.tensors[bias] = replace(tensor, shape=(tensor.size,), data=tensor.data.ravel())

    def with_declared_bias(self, layer: Layer, options: Guarded) -> Layer:
        """A 16x8 layer may name the type of its sums. With no bias, that acts as a bias of 0."""
        number = options.get("QuantizedBiasType")
        declared = TYPES.get(number) if number else None
        found = [self.tensors[index].dtype.name for index in layer.inputs[2:]]
        if declared is None and found == ["int32"]:
            return replace(layer, traits=(f"undeclared_bias/{layer.operator}",))
        if declared is None or found == [declared]:
            return layer
        if found:
            raise ValueError(f"its bias is {found[0]}, but its quantized_bias_type is {declared}")
        y = self.tensors[layer.output]
        zeros = np.zeros(y.shape[-1:], declared)
        bias = TensorInfo(f"{y.name}/bias", zeros.shape, zeros.dtype, None, zeros)
        return replace(layer, inputs=(*layer.inputs, self.variables.include(bias)))

    def stored_parameters(self, indices: Sequence[int]) -> tuple[float, int] | None:
        """The first scale and zero point among tensors to which a model gives none."""
        for index in indices:
            found = self.stored(index).get("Quantization")
            if found and found.vector("Scale").size:
                return found.vector("Scale")[0], int(found.vector("ZeroPoint")[:1].sum())
        return None

    def new_shape(self, asked: Sequence[int], source: int, result: int) -> Shape:
        """Converters leave a RESHAPE's own shape in many states, so its result's counts first."""
        stored = self.tensors[result].shape
        trusted = stored and not self.shapes_changed and not self.is_open(result, 1)
        trusted = trusted and self.tensors[result].size == self.tensors[source].size
        return stored if trusted or not asked else as_sizes("shape", asked)

    def check(self, layer: Layer) -> None:
        """Fills in the shapes that the file leaves open, and then checks the layer."""
        operands = [self.tensors[index] for index in layer.inputs]
        results = infer(layer.definition, operands, self.tensors[layer.output].params)
        in_file = layer.outputs[: len(layer.outputs) - layer.definition.states]
        for index, y in zip(in_file, results, strict=False):
            stored = self.tensors[index]
            is_unknown = self.shapes_changed or not stored.shape or self.is_open(index)
            if y.shape != stored.shape and is_unknown and stored.data is None:
                self.tensors[index], self.shapes_changed = replace(stored, shape=y.shape), True
        check_layer_tensors(layer, self.tensors)
        usual_step(layer, self.tensors)

    def with_traits(self, layer: Layer, inputs: Sequence[int]) -> Layer:
        """Adds what the file shows about a layer, of which some runtimes take notice."""
        traits = {trait for index in inputs for trait in self.folded.get(index, ())}
        if any(index in self.folded and index not in layer.inputs for index in inputs):
            traits.add(f"computed_option/{layer.operator}")
        in_file = layer.outputs[: len(layer.outputs) - layer.definition.states]
        if not self.is_resized and any(map(self.is_stale, in_file)):
            traits.add(f"stale_shape/{layer.operator}")
        if self.number != 0:
            traits.add("later_subgraph")
        if self.has_open_sizes:
            traits.add("open_sizes")
        return replace(layer, traits=(*layer.traits, *sorted(traits)))

    def is_stale(self, index: int) -> bool:
        """Whether the file stores another shape for a tensor, apart from sizes of 1."""
        stored = [size for size in self.stored(index).indices("Shape") if size != 1]
        return stored != [size for size in self.tensors[index].shape if size != 1]

    def layer_or_problem(self, operator: Guarded, opcode: str) -> Layer:
        inputs = self.use([index for index in operator.indices("Inputs") if index != -1])
        outputs = self.use(operator.indices("Outputs"))
        problem = why_unknown(opcode)
        if opcode in ROWS:
            row = row_of(opcode, self.tensors[outputs[0]].dtype) if outputs else ROWS[opcode]
            try:
                self.check(layer := self.layer(operator, opcode, row))
                return self.with_traits(layer, inputs)
            except (TypeError, ValueError) as error:
                problem = str(error)
                if not self.has_shapes and self.has_open_sizes:
                    problem += ". The model's input has open sizes, which input_shapes sets"
        # Neither the state of a recurrent layer nor the scratch space of an NPU has a value.
        known = (i for i in inputs if i in self.written or self.tensors[i].data is not None)
        held = [i for i in known if i not in self.problems]
        first, *more = outputs or [self.variables.include(TensorInfo("no result", (), INT32))]
        return Layer(opcode, tuple(held), first, {}, tuple(more), problem)

    def fold(self, layer: Layer) -> bool:
        """Works out arithmetic on shapes, whose operands are known and which no runtime rounds."""
        operands, results = ([self.tensors[i] for i in t] for t in (layer.inputs, layer.outputs))
        if layer.problem or max(y.size for y in results) > _MOST_FOLDED:
            return False
        rounds = any(tensor.params for tensor in (*operands, *results)) and not self.is_setup
        if rounds or any(x.data is None for x in operands):
            return False
        if (step := usual_step(replace(layer, traits=()), self.tensors)) is None:
            return False
        values = several(step.compute(*(x.data for x in operands)))
        for index, y, data in zip(layer.outputs, results, values, strict=True):
            self.tensors[index] = replace(y, data=data)
        traits = {*layer.traits, f"folded/{layer.operator}/{operands[0].dtype}"}
        self.folded |= dict.fromkeys(layer.outputs, traits)
        return True

    def fold_weights(self, operator: Guarded) -> bool:
        """Works out a DEQUANTIZE of float16 weights, or of ones with a scale for each channel."""
        source, result = self.use([operator.item(end, 0) for end in ("Inputs", "Outputs")])
        x, y = self.tensors[source], self.tensors[result]
        if x.data is not None and x.params and np.size(x.params.scale) > 1:
            scale, zero_point = broadcastable(x.params, len(x.shape))
            kind, data = "per_channel", (x.data.astype(INT32) - zero_point).astype(FLOAT32) * scale
        elif (halves := self.file.halves(self.stored(source))) is not None:
            kind, data = "float16", halves.astype(FLOAT32)
        else:
            return False
        if (y.dtype, y.size) != (FLOAT32, data.size) or result in self.problems:
            return False
        self.tensors[result] = replace(y, data=data.reshape(y.shape))
        self.folded[result] = {f"folded/dequantize/{kind}"}
        return True

    def fold_shape(self, operator: Guarded) -> None:
        source, result = self.use([operator.item(end, 0) for end in ("Inputs", "Outputs")])
        y = self.tensors[result]
        data = np.array(self.tensors[source].shape, np.int64).astype(y.dtype)
        self.tensors[result] = replace(y, shape=data.shape, data=data)
        self.folded[result] = set()

    def use_variable(self, operator: Guarded, opcode: str) -> list[Layer]:
        variables = self.variables
        if opcode == "VAR_HANDLE":
            options = self.file.options(operator, "VarHandleOptions")
            name = f"{options.text('Container')}/{options.text('SharedName')}"
            variables.names[operator.item("Outputs", 0)] = name
        elif opcode == "READ_VARIABLE":
            return variables.read(
                operator.item("Inputs", 0), *self.use([operator.item("Outputs", 0)])
            )
        elif opcode == "ASSIGN_VARIABLE":
            variables.assign(operator.item("Inputs", 0), *self.use([operator.item("Inputs", 1)]))
        else:
            number = self.file.options(operator, "CallOnceOptions").get("InitSubgraphIndex")
            if self.is_setup or number == self.number or variables.initial:
                raise ValueError("its CALL_ONCE is not the only one, or calls its own graph")
            setup = SubgraphReader(self.file, number, is_setup=True)
            setup.layers()
            values = {name: setup.tensors[i] for name, i in setup.variables.current.items()}
            variables.initial = {name: x for name, x in values.items() if x.data is not None}
        return []

    def layers(self) -> list[Layer]:
        layers = []
        for operator in self.graph.items("Operators"):
            opcode = self.file.opcode(operator)
            if opcode in VARIABLE_OPCODES:
                layers += self.use_variable(operator, opcode)
            elif opcode == "SHAPE":
                self.fold_shape(operator)
            elif opcode == "DEQUANTIZE" and self.fold_weights(operator):
                continue
            elif not self.fold(layer := self.layer_or_problem(operator, opcode)):
                layers.append(layer)
        return layers

    def model(self) -> Model:
        layers, listed = self.layers(), self.use(self.graph.indices("Outputs"))
        outputs = tuple(self.variables.computed(index, layers) for index in listed)
        state = self.variables.state(layers)
        used = {*self.inputs, *outputs, *(index for each in state for index in each)}
        used |= {index for layer in layers for index in (*layer.inputs, *layer.outputs)}
        tensors = {index: tensor for index, tensor in self.tensors.items() if index in used}
        return Model(
            tensors, tuple(layers), self.inputs, outputs, state, tflite_likes(layers, tensors)
        )
