"""Opening a model of any format, by the suffix of its file."""

from pathlib import Path

from lowpcl.core.files import PathLike
from lowpcl.tools.networks.onnx.load import load_onnx
from lowpcl.tools.networks.tflite.read import load_tflite

from .graph import Model
from .loading import InputShapes


def load_model(path: PathLike, *, strict: bool = True, input_shapes: InputShapes = None) -> Model:
    load = load_onnx if Path(path).suffix.lower() == ".onnx" else load_tflite
    return load(path, strict=strict, input_shapes=input_shapes)
