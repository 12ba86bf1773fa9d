"""An .onnx file as the source of a model for each size of input, and for each runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lowpcl.core.checks import Shape
from lowpcl.core.recent import Recent
from lowpcl.presets import Preset
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import check_shape

from .file import OnnxFile
from .groups import RULE
from .read import OnnxReader

_MODELS_KEPT = 4


class Readings:
    """The models that were last read from one file. Each holds a copy of the weights."""

    def __init__(self, file: OnnxFile, open_sizes: Mapping[int, Shape]) -> None:
        self.file, self.open_sizes = file, open_sizes
        self.missing: set[str] = set()  # the problems that no other sizes would mend
        self._models: Recent[Model] = Recent(_MODELS_KEPT)

    def __reduce__(self) -> tuple[Any, ...]:
        return Readings, (self.file, self.open_sizes)

    def model(self, shapes: Mapping[int, Shape], merges: bool) -> Model:
        key = (*shapes.values(), merges)
        return self._models.get(key) or self._models.put(key, self._read(shapes, merges))

    def _read(self, shapes: Mapping[int, Shape], merges: bool) -> Model:
        for index, shape in shapes.items():
            check_shape(f"input {self.file.inputs[index].name!r}", shape)
        reader = OnnxReader(self.file, shapes, merges)
        model = reader.model()
        self.missing |= reader.missing
        has_rows = bool(reader.rows.kept or reader.rows.unsure)
        if self.open_sizes or has_rows:
            object.__setattr__(model, "source", OnnxSource(self, shapes, has_rows))
        return model


@dataclass(frozen=True)
class OnnxSource:
    readings: Readings = field(repr=False)
    shapes: Mapping[int, Shape]
    has_rows_of_pairs: bool

    @property
    def open_sizes(self) -> Mapping[int, Shape]:
        return self.readings.open_sizes

    def under(self, preset: Preset) -> Model:
        rule = preset.find(RULE)
        merges = rule is not None and rule.rounding in ("unsigned", "signed")
        return self.readings.model(self.shapes, merges or not self.has_rows_of_pairs)

    def resized(self, shapes: Mapping[int, Shape]) -> Model:
        return self.readings.model({**self.shapes, **shapes}, True)
