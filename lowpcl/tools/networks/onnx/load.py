"""Opening an .onnx file."""

import warnings
from pathlib import Path

from lowpcl.core import checks
from lowpcl.core.files import PathLike
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.loading import InputShapes


def _refusal(model: Model) -> str:
    opcodes: dict[str, list[str]] = {}
    for layer in model.unsupported:
        opcodes.setdefault(layer.problem, []).append(layer.opcode)
    causes = [f"{', '.join(dict.fromkeys(names))}: {why}" for why, names in opcodes.items()]
    return f"{'. Also '.join(causes[:3])}. Pass strict=False to open it all the same"


def load_onnx(path: PathLike, *, strict: bool = True, input_shapes: InputShapes = None) -> Model:
    """Read a statically quantized model, in QOperator or QDQ form. Needs the onnx package.

    Tensors keep the file's names and layout, and the default preset is "onnxruntime".
    `strict` and `input_shapes` are as in `load_tflite`. An open batch size needs no shape.
    """
    try:
        from .file import OnnxFile
        from .read import Reader
    except ModuleNotFoundError as error:
        raise ImportError(f"{error}; to read {path}, pip install onnx") from None
    strict = checks.as_flag("strict", strict)
    try:
        reader = Reader(OnnxFile(Path(path)), input_shapes)
        model = reader.model()
        if strict and model.unsupported:
            raise ValueError(_refusal(model))
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    for remedy, names in reader.unfused.items():
        warnings.warn(
            f"ONNX Runtime would not fuse the layers that give {', '.join(map(repr, names[:3]))}"
            f"{f' and {len(names) - 3} more' * (len(names) > 3)}. It leaves them in float, so its "
            f"bytes may differ from lowpcl's; to make them fuse, {remedy}",
            stacklevel=2,
        )
    return model
