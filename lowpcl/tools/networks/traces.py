"""What `trace` returns: a dict that displays as a summary."""

from collections.abc import Mapping
from typing import Any

from lowpcl.core.checks import Array
from lowpcl.core.tables import Table, Tabular
from lowpcl.core.values import plain
from lowpcl.viz.wording import counted

from .table import short_name, size_text
from .tensors import TensorInfo


class Trace(Tabular, dict[int, Any]):
    """Tensors by index, as QArrays where they have parameters."""

    def __init__(self, tensors: Mapping[int, TensorInfo], values: Mapping[int, Array]) -> None:
        super().__init__({index: tensors[index].holding(x) for index, x in values.items()})
        self._names = {index: tensors[index].name for index in values}

    def _table(self) -> Table:
        rows = []
        for index, tensor in self.items():
            x, name = plain(tensor), short_name(self._names.get(index, ""))
            ends = (x.min(), x.max()) if x.size else ("", "")
            rows.append((index, size_text(x.shape), x.dtype, *ends, name))
        title = f"{counted(len(self), 'tensor')}, by index. Index this result to get one."
        return Table(("tensor", "shape", "dtype", "lowest", "highest", "name"), rows, title)
