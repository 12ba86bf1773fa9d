"""Opening a model of any format, by the suffix of its file."""

from pathlib import Path

from ..core.files import PathLike
from .graph import Model
from .loading import InputShapes
from .onnx.load import load_onnx
from .tflite.read import load_tflite


def load_model(path: PathLike, *, strict: bool = True, input_shapes: InputShapes = None) -> Model:
    load = load_onnx if Path(path).suffix.lower() == ".onnx" else load_tflite
    return load(path, strict=strict, input_shapes=input_shapes)
