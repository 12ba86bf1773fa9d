"""Many tensors of a model at once: from a mapping, a folder, an .npz file or a log."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from lowpcl.core.checks import FLOAT32, Array, DType
from lowpcl.tools.diagnose.sentences import listed
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.plans import batched

from .dumps import SUFFIXES, Dump, Found, as_stored, read_bytes, read_npz, text_of
from .headings import HOW, Headings
from .printouts import Printout
from .tagged import TaggedLog, sized_by

_NEGLIGIBLE = 1e-6  # floats that differ by less count as equal anyway


def _settle_hex(texts: list[tuple[str, Printout, DType]]) -> None:
    """Whether "80 17" is hex is decided once, by all the values."""
    has_decimal, has_hex, unsure = False, False, []
    for place, text, dtype in texts:
        if not all(re.fullmatch(f"(?i)[0-9a-f]{{{2 * dtype.itemsize}}}", t) for t in text.distinct):
            has_decimal |= dtype != FLOAT32
        elif any(re.search("(?i)^0|[a-f]", token) for token in text.distinct):
            has_hex = text.is_hex = True
        elif text.distinct:
            unsure.append((place, text))
    count = sum(text.order.size for _, text in unsure)  # a few may have two digits by chance
    if has_hex == has_decimal and count >= (1 if has_hex else 8):
        remedy = "write 0x before hex, or + before the first decimal value"
        raise ValueError(f"{unsure[0][0]} has values that may be hex or decimal; {remedy}")
    for _, text in unsure:
        text.is_hex = has_hex


class Dumps:
    """`values` are flat, by tensor index, and may stop short. `notes` say what was read.

    Without a `batch`, the dumped inputs give it, and the sizes that `model` leaves open.
    """

    def __init__(self, model: Model, source: object, batch: int | None = 1) -> None:
        self.model, self.batch, self._headings = model, batch or 1, Headings(model)
        self.values: dict[int, Array] = {}
        self.slack: dict[int, Array] = {}  # how far printing may have moved each real value
        self.notes, self.tagged, self._places = list[str](), TaggedLog(), dict[int, str]()
        name, found = "dumps" if isinstance(source, Mapping) else source, list(self._find(source))
        if batch is None:
            shapes = {i: x.shape for i, _, x in found if isinstance(x, np.ndarray)}
            self.model, self.batch = sized_by(model, shapes | self.tagged.shapes)
        self.tagged.check_shapes(self.model, self.batch)
        texts = [(i, at, x) for i, at, x in found if isinstance(x, Printout) and not x.is_hex]
        _settle_hex([(place, text, model.tensors[i].dtype) for i, place, text in texts])
        if recast := [each[0] for each in found if self._keep(*each)]:
            tensors = listed("tensor", recast)
            self.notes.append(f"The values of {tensors} have the other signedness; read as bytes.")
        if not self.values and not self.tagged.digests:
            raise ValueError(f"{name} has no values of a tensor that the model computes; {HOW}")
        if short := [i for i, values in self.values.items() if values.size < self._size(i)]:
            self.notes.insert(0, f"There are only the first values of {listed('tensor', short)}.")
        if kinds := ", ".join(dict.fromkeys(x.dtype.name for x in self.values.values())):
            count, tensors = sum(map(len, self.values.values())), listed("tensor", self.values)
            self.notes.insert(0, f"Read {count} values ({kinds}) of {tensors} from {name}.")

    def _size(self, index: int) -> int:
        return batched(self.model.tensors[index], self.batch).size

    def _find(self, source: object) -> Iterator[Found]:
        if isinstance(source, Mapping):
            entries = {key: (f"dumps[{key!r}]", x) for key, x in source.items()}
            yield from self._by_key(entries, strict=True)
        elif not isinstance(source, str | os.PathLike) or "\n" in str(source):
            wanted = "{tensor index or name: values}, or the path of a folder, an .npz or a log"
            raise TypeError(f"dumps is of type {type(source).__name__}, and no path; pass {wanted}")
        elif (path := Path(source)).is_dir() or SUFFIXES.get(path.suffix.lower()) in ("npy", "raw"):
            files = sorted(filter(Path.is_file, path.glob("[!.]*"))) if path.is_dir() else [path]
            yield from self._by_key({file: (str(file), file) for file in files})
        elif path.suffix.lower() == ".npz":
            yield from self._by_key({k: (f"{path}[{k!r}]", x) for k, x in read_npz(path).items()})
        elif TaggedLog.is_in(text := text_of(read_bytes(path))):
            yield from self.tagged.read(path, text, self.model, self.notes)
        else:
            yield from self._headings.read(path, text, self.batch, self.notes)

    def _by_key(
        self, entries: Mapping[object, tuple[str, Array | Path]], strict: bool = False
    ) -> Iterator[Found]:
        for key, (place, content) in entries.items():
            try:
                index = self._headings.of_key(key)
            except ValueError as error:
                raise ValueError(f"{place}: {error}; {HOW}") from None
            except KeyError as error:
                if strict:
                    raise ValueError(f"dumps has the key {key!r}; use an index, or {HOW}") from None
                if error.args[0] not in ("manifest", "testbench"):
                    self.notes.append(f"Skipped {place}, which names no tensor.")
                continue
            if index is None:
                if str(key).isdecimal():
                    self.notes.append(f"Skipped {place}, a constant; is it 'layer {key}'?")
            elif isinstance(content, Path):
                dtype = self.model.tensors[index].dtype
                dump = Dump.read(content, dtype, self._size(index), None, may_stop=True)
                yield index, place, dump.content
            else:
                yield index, place, content

    def _check_digits(self, index: int, place: str) -> None:
        """A dead layer and a sound one with small results both print 0.00."""
        is_result = any(index in layer.outputs for layer in self.model.layers)
        if is_result and not self.values[index].any() and self.slack[index].max() > _NEGLIGIBLE:
            problem = f"{place} has only zeros, with too few digits to tell them from small values"
            raise ValueError(f"{problem}; print them with %g or %f")

    def _keep(self, index: int, place: str, content: Array | Printout) -> bool:
        """Returns whether the values had the other signedness."""
        dtype, size = self.model.tensors[index].dtype, self._size(index)
        text = content if isinstance(content, Printout) else None
        numbers = as_stored(place, text.values(dtype, True) if text else content, dtype, True)
        values = numbers.astype(dtype).ravel()
        if not 0 < values.size <= size:
            where = text.miscount(size) if text else ""
            problem = f"{place} has {values.size} values, but tensor {index} takes {size}{where}"
            raise ValueError(f"{problem}; layers count from 0, and keep to one run")
        earlier = self.values.get(index, values[:0])
        if earlier[: values.size].tobytes() != values[: earlier.size].tobytes():
            both = f"{self._places[index]} and {place}"
            raise ValueError(f"{both} give tensor {index} different values; keep to one run")
        if values.size > earlier.size:
            self.values[index], self._places[index] = values, place
            if text and dtype == FLOAT32 and text.has_reals():
                self.slack[index] = text.slack(values)
                self._check_digits(index, place)
        return dtype.itemsize == 1 and bool(np.any(values != numbers.ravel()))
