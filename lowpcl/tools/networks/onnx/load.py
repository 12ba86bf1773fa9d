"""Opening an .onnx file."""

from collections.abc import Sequence
from pathlib import Path

from lowpcl.core import checks
from lowpcl.core.checks import Shape
from lowpcl.core.files import PathLike
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.loading import InputShapes, resized_inputs

_STAND_IN = 64  # for an open size, until an input says what it is


def _refusal(layers: Sequence[Layer]) -> str:
    opcodes: dict[str, list[str]] = {}
    for layer in layers:
        opcodes.setdefault(layer.problem, []).append(layer.opcode)
    causes = [f"{', '.join(dict.fromkeys(names))}: {why}" for why, names in opcodes.items()]
    return f"{'. Also '.join(causes[:3])}. Pass strict=False to open it all the same"


def _stand_in(shape: Shape) -> Shape:
    """An open batch is one sample."""
    return tuple(size or (_STAND_IN if axis else 1) for axis, size in enumerate(shape))


def load_onnx(path: PathLike, *, strict: bool = True, input_shapes: InputShapes = None) -> Model:
    """Read an .onnx file: quantized statically or dynamically, in part or not at all.

    It needs the onnx package. Tensors keep the file's names and layout, and the default preset is
    "onnxruntime". Sizes that the file leaves open come from each input, unless `input_shapes` fixes
    them. That and `strict` are as in `load_tflite`.
    """
    try:
        from .file import OnnxFile
        from .source import Readings
    except ModuleNotFoundError as error:
        raise ImportError(f"{error}; to read {path}, pip install onnx") from None
    strict = checks.as_flag("strict", strict)
    try:
        file = OnnxFile(Path(path))
        inputs = dict(enumerate(file.inputs))
        shapes = {i: x.shape for i, x in (inputs | resized_inputs(inputs, input_shapes)).items()}
        readings = Readings(file, {i: shape for i, shape in shapes.items() if 0 in shape})
        model = readings.model({i: _stand_in(shape) for i, shape in shapes.items()}, True)
        # Other problems may only follow from these, or from the stand-ins.
        refused = [layer for layer in model.unsupported if layer.problem in readings.missing]
        if not refused and not any(0 in shape[1:] for shape in shapes.values()):
            refused = list(model.unsupported)
        if strict and refused:
            raise ValueError(_refusal(refused))
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    return model
