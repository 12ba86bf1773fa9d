"""Opening a model of any format, by the suffix of its file."""

from pathlib import Path

from lowpcl.core.files import PathLike
from lowpcl.tools.networks.onnx.load import load_onnx
from lowpcl.tools.networks.tflite.read import load_tflite

from .graph import Model
from .loading import InputShapes


def is_onnx(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def load_model(
    path: PathLike,
    *,
    strict: bool = True,
    input_shapes: InputShapes = None,
    signature: str | None = None,
) -> Model:
    if not is_onnx(path):
        return load_tflite(path, strict=strict, input_shapes=input_shapes, signature=signature)
    if signature is not None:
        raise ValueError(f"signature is {signature!r}, but only .tflite files have signatures")
    return load_onnx(path, strict=strict, input_shapes=input_shapes)
