"""A file that leaves sizes open, such as an image's height and width, is read anew for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from lowpcl.core.checks import Shape
from lowpcl.presets import Preset
from lowpcl.tools.networks.graph import Model

from .flatbuffer import TfliteFile
from .subgraph import SubgraphReader

_STAND_IN = 256  # files store 1, which few windows fit; networks can halve this many times


@dataclass(frozen=True, eq=False)
class OpenFile:
    """The `source` of `model`."""

    data: bytes
    subgraph: int
    open_sizes: Mapping[int, Shape]
    model: Model

    def under(self, preset: Preset) -> Model:
        return self.model

    def resized(self, shapes: Mapping[int, Shape]) -> Model:
        return _read(self.data, self.subgraph, tuple(shapes.items()))


def _with_source(reader: SubgraphReader) -> Model:
    model = reader.model()
    patterns = {index: reader.pattern(index) for index in model.inputs}
    object.__setattr__(model, "source", OpenFile(reader.file.data, reader.number, patterns, model))
    return model


@lru_cache(4)  # so that the same sizes give the same model, whose plans are kept
def _read(data: bytes, subgraph: int, shapes: tuple[tuple[int, Shape], ...]) -> Model:
    return _with_source(SubgraphReader(TfliteFile(data), subgraph, dict(shapes)))


def with_open_sizes(reader: SubgraphReader) -> Model:
    """With the stored sizes, or with larger ones if more layers can then run."""
    model = _with_source(reader)
    if not model.unsupported:
        return model
    shapes = {}
    for index, pattern in model.open_sizes.items():
        shapes[index] = (*model.tensors[index].shape[:1], *(n or _STAND_IN for n in pattern[1:]))
    try:
        larger = _read(reader.file.data, reader.number, tuple(shapes.items()))
    except ValueError:  # such as a tensor that would be too large
        return model
    return min(model, larger, key=lambda each: len(each.unsupported))
