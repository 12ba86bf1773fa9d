"""Opening a model of any format, by the suffix of its file."""

from ..core.files import PathLike
from .graph import Model
from .loading import InputShapes
from .tflite.read import load_tflite


def load_model(path: PathLike, *, strict: bool = True, input_shapes: InputShapes = None) -> Model:
    return load_tflite(path, strict=strict, input_shapes=input_shapes)
