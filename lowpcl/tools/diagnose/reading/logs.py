"""Many tensors of a model at once: from a mapping, a folder, an .npz file or a log."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.tensors import TensorInfo
from lowpcl.tools.diagnose.sentences import listed
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.plans import batched

from .dumps import SUFFIXES, Dump, as_stored, check_size
from .printouts import Printout, lines_of, words_of

# After a colon or in brackets, a number counts only if it stands alone, and so opens no list.
_GAP = r" #| +|[_#=-]| ?\[(?=\d+\])| ?[:=] ?(?=\d+(?![\s,;]*-?\d))"
_NUMBERED = rf"(?<![A-Za-z])(?i:(layer|tensor))(?:{_GAP})?(\d{{1,9}})(?!\d)"
_ROLE = re.compile(r"(?<![a-z])(input|output|weights?|bias)(\d{0,2})(?![a-z])", re.IGNORECASE)
# A heading with no number, alone or before a list. "output: 3" is a message.
_BARE_ROLE = re.compile(r"(?i)^[^a-z]*(input|output)\W*?(?=$|-?\d+[\s,;]+-?\d)")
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


@dataclass(frozen=True)
class _Section:
    """A heading in a log, and the lines that follow it."""

    meant: int | ValueError | None  # its tensor, what is wrong with it, or None for a constant
    line: int
    text: Printout
    layer: Layer | None = None  # to which a bare "input" or "output" would refer
    role: str = ""  # which of those two opened it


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
        elif not isinstance(source, str | os.PathLike) or "\n" in str(source):
            raise TypeError(
                f"dumps is of type {type(source).__name__}, and no path; pass {{tensor index or "
                "name: values}, or the path of a folder, an .npz file or a log"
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
            raise ValueError(
                f"the model has no layer {number}; they count from 0, and operators that were "
                "worked out while loading do not count"
            )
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
            elif str(key).isdecimal():
                self.notes.append(f"Skipped {place}, a constant; for a layer, write 'layer {key}'.")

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

    def _headed(self, words: str, section: _Section) -> tuple[_Section, int] | None:
        """The section that a line opens, if any, and where its heading ends."""
        if bare := _BARE_ROLE.match(words):
            role, layer = bare[1].lower(), section.layer
            if role == section.role:  # a label on each line
                return section, bare.end()
            if layer and section.meant in layer.outputs and section.text.has_values():
                layer = None  # it is finished, so the model's own is meant
            owner = layer or self._model
            first, *others = owner.inputs if role == "input" else owner.outputs
            several = ValueError(f"the model has several {role}s") if others and not layer else None
            return replace(section, meant=several or first, layer=layer, role=role), bare.end()
        if not (matches := list(self._heading.finditer(words))):
            return None
        try:
            meant: int | ValueError | None = self._meant(matches)
        except ValueError as error:
            meant = error
        layer = next((layer for layer in self._model.layers if meant in layer.outputs), None)
        return replace(section, meant=meant, layer=layer, role=""), matches[-1].end()

    def _sections(self, path: Path) -> Iterator[_Section]:
        section = _Section(None, 0, Printout(path, None))
        is_hex = SUFFIXES.get(path.suffix.lower()) == "hex"
        check_size(path, size := path.stat().st_size)
        with path.open("rb") as file:
            for number, line in lines_of(file, size):
                new, end = self._headed(words_of(line), section) or (section, 0)
                if new.meant != section.meant:
                    yield section
                    count = self._tensor(new.meant).size if isinstance(new.meant, int) else None
                    new = replace(new, line=number, text=Printout(path, count, is_hex))
                section = new
                if section.meant is not None:
                    section.text.add(number, line, end)
        yield section

    def _from_log(self, path: Path) -> None:
        skipped = []
        for section in self._sections(path):
            index, first, text = section.meant, section.line, section.text
            place = f"{path}, from line {first},"
            if isinstance(index, int):
                self._keep(index, text.values(self._tensor(index).dtype, True), place, text)
            elif index and text.values(np.dtype(np.float32)).size > 1:
                raise ValueError(f"{path}, line {first}: {index}; {_HOW}")
            skipped += text.skipped
        self.notes += [f"Skipped {listed('line', skipped)} as text."] if skipped else []
