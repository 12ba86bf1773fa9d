"""Opening a .tflite file, and choosing among its signatures."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from lowpcl.core import checks
from lowpcl.core.files import PathLike
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.loading import InputShapes

from .flatbuffer import Damaged, TfliteFile
from .open_sizes import with_open_sizes
from .refusals import refusal
from .subgraph import SubgraphReader

_DEFAULT = "serving_default"  # what converters call a signature that was given no name


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[TfliteFile]:
    with Path(path).open("rb") as file:
        if (head := file.read(8))[4:] != b"TFL3":
            raise ValueError(
                f"{path} is not a .tflite model: it lacks the mark TFL3 at byte 4; "
                "load_onnx reads ONNX files"
            )
        data = head + file.read()
    try:
        yield TfliteFile(data)
    except Damaged:
        raise ValueError(f"{path} is truncated or damaged; copy or export it again") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def _subgraph(file: TfliteFile, signature: str | None) -> int:
    subgraphs = file.signatures()
    if signature is None:
        return subgraphs.get(_DEFAULT, 0)
    if not subgraphs:
        raise ValueError(f"signature is {signature!r}, but the file has none; leave it out")
    checks.check_choice("signature", signature, subgraphs)
    return subgraphs[signature]


def signatures(path: PathLike) -> list[str]:
    """The names of a file's entry points, with the default first."""
    with _opened(path) as file:
        subgraphs, default = file.signatures(), _subgraph(file, None)
    return sorted(subgraphs, key=lambda name: subgraphs[name] != default)


def load_tflite(
    path: PathLike,
    *,
    strict: bool = True,
    input_shapes: InputShapes = None,
    signature: str | None = None,
) -> Model:
    """Read a model. A layer that lowpcl cannot run raises ValueError, which says why.

    With `strict=False` such layers stay in the model, and `model.unsupported` lists them.
    Sizes that the file leaves open come from each x, unless `input_shapes` fixes them: a shape for
    each input, in a list, or in a dict by name or tensor index. `signature` names one of several
    entry points. The default is "serving_default", or else the file's first subgraph.
    """
    with _opened(path) as file:
        reader = SubgraphReader(file, _subgraph(file, signature), input_shapes)
        is_open = reader.has_open_sizes and input_shapes is None
        model = with_open_sizes(reader) if is_open else reader.model()
        if checks.as_flag("strict", strict) and model.unsupported:
            raise ValueError(refusal(model))
    return model
