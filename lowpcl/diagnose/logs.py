"""Many tensors of a model at once: from a mapping, a folder, an .npz file or a log."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core.checks import Array
from ..core.tensors import TensorInfo
from ..models.graph import Model
from ..models.plans import batched
from .dumps import SUFFIXES, Dump, as_stored, check_size
from .printouts import Printout, lines_of, words_of
from .words import listed

# After a colon or in brackets, a number counts only if it stands alone, and so opens no list.
_GAP = r" #| +|[_#=-]| ?\[(?=\d+\])| ?[:=] ?(?=\d+(?![\s,;]*-?\d))"
_NUMBERED = rf"(?<![A-Za-z])(?i:(layer|tensor))(?:{_GAP})?(\d{{1,9}})(?!\d)"
_ROLE = re.compile(r"(?<![a-z])(input|output|weights?|bias)(\d{0,2})(?![a-z])", re.IGNORECASE)
# What `export` writes beside a layer's tensors.
_PARAMETER = re.compile(
    r"\w*_(accumulators|multiplier|shift|scale|zero_point|shape|min|max|stride|dilation|padding)\b"
)
_HOW = "name it 'layer N', 'tensor N' or as the model does"


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_size("unpacked, it", sum(entry.file_size for entry in archive.infolist()))
        with np.load(path) as file:
            return dict(file)
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise ValueError(f"cannot read {path} as arrays written by numpy.savez: {error}") from None


class Dumps:
    """`values` are flat, by tensor index, and may stop short. `notes` say what was read."""

    def __init__(self, model: Model, source: Any, batch: int = 1) -> None:
        self.values: dict[int, Array] = {}
        self.notes: list[str] = []
        self._model, self._batch, self._places = model, batch, dict[int, str]()
        self._recast: list[int] = []
        self._names: dict[str, list[int]] = {}
        for index, tensor in model.tensors.items():
            self._names.setdefault(tensor.name, []).append(index)
        names = sorted((n for n in self._names if re.match(r"[^\d\s,-]", n)), key=len, reverse=True)
        named = rf"(?<![\w/.;-])({'|'.join(map(re.escape, names)) or '(?!)'})(?![\w/]|[.;]\w)"
        self._heading = re.compile(rf"(?=[^\d\s,-])(?:{named}|{_NUMBERED})")
        if isinstance(source, Mapping):
            self._from_mapping(source)
        elif not isinstance(source, str | os.PathLike):
            raise TypeError(
                f"dumps is of type {type(source).__name__}; pass {{tensor index or name: values}}, "
                "or the path of a folder, an .npz file or a log"
            )
        elif (path := Path(source)).is_dir():
            self._from_files(sorted(p for p in path.iterdir() if p.is_file() and p.name[0] != "."))
        elif path.suffix.lower() == ".npz":
            self._from_mapping(read_npz(path), path)
        elif SUFFIXES.get(path.suffix.lower()) in ("npy", "raw"):
            self._from_files([path])
        else:
            self._from_log(path)
        self._sum_up("dumps" if isinstance(source, Mapping) else str(source))

    def _sum_up(self, source: str) -> None:
        if not self.values:
            raise ValueError(f"{source} has no values of a tensor that the model computes; {_HOW}")
        short = [i for i, values in self.values.items() if values.size < self._tensor(i).size]
        kinds = ", ".join(dict.fromkeys(values.dtype.name for values in self.values.values()))
        count = sum(values.size for values in self.values.values())
        read = f"Read {count} values ({kinds}) of {listed('tensor', self.values)} from {source}"
        partly = f"; only the first values of {listed('tensor', short)}" if short else ""
        self.notes.insert(0, f"{read}{partly}.")
        if self._recast:
            tensors = listed("tensor", self._recast)
            self.notes.append(f"The values of {tensors} have the other signedness; read as bytes.")

    def _tensor(self, index: int) -> TensorInfo:
        return batched(self._model.tensors[index], self._batch)

    def _keep(self, index: int, given: Any, place: str, text: Printout | None = None) -> None:
        tensor = self._tensor(index)
        numbers = as_stored(place, given, tensor.dtype, lenient=True).ravel()
        values = numbers.astype(tensor.dtype)
        if values.size > tensor.size:
            raise ValueError(
                f"{place} has {values.size} values, but tensor {index} has shape {tensor.shape}, "
                f"which takes {tensor.size}{text.miscount(tensor.size) if text else ''}; "
                "check which tensor it is (layers count from 0), and keep to one run"
            )
        earlier = self.values.get(index, values[:0])
        if not np.array_equal(earlier[: values.size], values[: earlier.size]):
            raise ValueError(
                f"{self._places[index]} and {place} give tensor {index} different values; "
                "keep one of them, or one run"
            )
        if values.size > earlier.size:
            self.values[index], self._places[index] = values, place
            self._recast += [index] * bool(np.any(values != numbers))

    def _named(self, name: str) -> int:
        first, *others = self._names[name]
        if others and any(self._model.tensors[i].data is None for i in (first, *others)):
            raise ValueError(f"{listed('tensor', self._names[name])} are all named {name!r}")
        return first

    def _numbered(self, match: re.Match[str]) -> int | None:
        number, layers = int(match[3]), self._model.layers
        if match[2].lower() == "tensor":
            if number not in self._model.tensors:
                raise ValueError(f"the model has no tensor {number}")
            return number
        if number >= len(layers):
            raise ValueError(f"the model has no layer {number}; they count from 0")
        label = self._heading.sub(
            lambda m: m[0] * bool(_ROLE.fullmatch(m[0])), match.string[match.end() :]
        )
        role, nth = [("output", ""), *_ROLE.findall(label)][-1]
        tensors = {"input": layers[number].inputs, "output": layers[number].outputs}
        chosen = tensors.get(role.lower(), ())[max(int(nth or 1) - 1, 0) :]
        return chosen[0] if chosen and not _PARAMETER.match(match.string, match.end()) else None

    def _meant(self, matches: list[re.Match[str]]) -> int | None:
        """The tensor that a heading names, or None for a constant. A number outranks a name."""
        match = min(matches, key=lambda m: ("tensor", "layer", "").index((m[2] or "").lower()))
        index = self._numbered(match) if match[2] else self._named(match[1])
        return None if index is None or self._model.tensors[index].data is not None else index

    def _of_key(self, key: object, place: str) -> int | None:
        """Raises KeyError if the key names nothing."""
        numbered = key not in self._names and str(key).isdecimal()
        matches = list(self._heading.finditer(f"tensor {key}" if numbered else str(key)))
        try:
            if key in self._names:
                index = self._named(str(key))
                return index if self._model.tensors[index].data is None else None
            if not any(match[2] for match in matches):
                raise KeyError(key)
            return self._meant(matches)
        except ValueError as error:
            raise ValueError(f"{place}: {error}; {_HOW}") from None

    def _from_mapping(self, source: Mapping[Any, Any], path: Path | None = None) -> None:
        for key, values in source.items():
            place = f"{path or 'dumps'}[{key!r}]"
            try:
                index = self._of_key(key, place)
            except KeyError:
                if path is None:
                    raise ValueError(
                        f"dumps has the key {key!r}; use an index, or {_HOW}"
                    ) from None
                self.notes += [f"Skipped {place}, which names no tensor."] * (key != "manifest")
                continue
            if index is not None:
                self._keep(index, values, place)

    def _from_files(self, paths: list[Path]) -> None:
        safe = {re.sub(r"\W", "_", name): name for name in self._names}  # as file names have them
        for path in paths:
            key = path.stem if path.stem in self._names else safe.get(re.sub(r"\W", "_", path.stem))
            try:
                index = self._of_key(key or path.stem, str(path))
            except KeyError:
                if path.stem not in ("manifest", "testbench"):
                    self.notes.append(f"Skipped {path}, which names no tensor.")
                continue
            if index is not None:
                tensor = self._tensor(index)
                dump = Dump.read(path, tensor.dtype, tensor.size, None, lenient=True)
                self._keep(index, dump.values, str(path), dump.text)

    def _sections(self, path: Path) -> Iterator[tuple[int | ValueError, int, Printout]]:
        """Each heading's tensor, or what is wrong with it; its line; and the lines that follow."""
        meant: int | ValueError | None = None
        first, text, is_hex = 0, Printout(path, None), SUFFIXES.get(path.suffix.lower()) == "hex"
        check_size(path, size := path.stat().st_size)
        with path.open("rb") as file:
            for number, line in lines_of(file, size):
                matches = list(self._heading.finditer(words_of(line)))
                if matches:
                    try:
                        named: int | ValueError | None = self._meant(matches)
                    except ValueError as error:
                        named = error
                    if named != meant:
                        yield from [(meant, first, text)] if meant is not None else []
                        count = self._tensor(named).size if isinstance(named, int) else None
                        meant, first, text = named, number, Printout(path, count, is_hex)
                if meant is not None:
                    text.add(number, line, matches[-1].end() if matches else 0)
        yield from [(meant, first, text)] if meant is not None else []

    def _from_log(self, path: Path) -> None:
        skipped = []
        for index, first, text in self._sections(path):
            place = f"{path}, from line {first},"
            if isinstance(index, int):
                self._keep(index, text.values(self._tensor(index).dtype, True), place, text)
            elif text.values(np.dtype(np.float32)).size > 1:
                raise ValueError(f"{path}, line {first}: {index}; {_HOW}")
            skipped += text.skipped
        self.notes += [f"Skipped {listed('line', skipped)} as text."] if skipped else []
