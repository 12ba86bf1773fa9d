"""Which tensor a key, a file's name or a line of a log means."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lowpcl.tools.diagnose.sentences import listed
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.layers import Layer
from lowpcl.tools.networks.plans import batched

from .dumps import SUFFIXES, Found, lines_of
from .listings import without_bytes
from .printouts import PLAIN, Printout

HOW = "name it 'layer N', 'tensor N' or as the model does"
# After a colon or in brackets, a number counts only if it stands alone, and so opens no list.
_GAP = r" #| +|[_#=-]| ?\[(?=\d+\])| ?[:=] ?(?=\d+(?![\s,;]*-?\d))"
_NUMBERED = rf"(?<![A-Za-z])(?i:(layer|tensor))(?:{_GAP})?(\d{{1,9}})(?!\d)"
_ROLE = re.compile(r"(?<![a-z])(input|output|weights?|bias)(\d{0,2})(?![a-z])", re.IGNORECASE)
# A heading with no number: alone, or before a list or an index. "output: 3" is a message.
_BARE_ROLE = re.compile(r"(?i)[^a-z]*(input|output)(?=\W*$|\W*\d[\w.]*[\s,;]+-?\d|\[ *\d+\] *[:=])")
_TIMING = re.compile(r"\d ?(?:[mnuµ]?s|ticks|cycles)\b")
# What `export` writes beside a layer's tensors.
_PARAMETER = re.compile(
    r"\w*_(accumulators|multiplier|shift|scale|zero_point|shape|min|max|stride|dilation|padding)\b"
)


class _Heading(NamedTuple):
    meant: int | ValueError | None  # its tensor, what is wrong with it, or None for a constant
    end: int = 0  # in its line
    may_be_message: bool = False  # as "layer 3 took 12 us" and "tensor 9000 bytes" may
    layer: Layer | None = None  # to which a bare "input" or "output" would refer
    role: str = ""  # which of those two it is


class Headings:
    def __init__(self, model: Model) -> None:
        self._model, self._names = model, dict[str, list[int]]()
        for index, tensor in model.tensors.items():
            self._names.setdefault(tensor.name, []).append(index)
        self._in_files = {re.sub(r"\W", "_", name): name for name in self._names}
        names = sorted((n for n in self._names if re.match(r"[^\d\s,-]", n)), key=len, reverse=True)
        named = rf"(?<![\w/.;-])({'|'.join(map(re.escape, names)) or '(?!)'})(?![\w/]|[.;]\w)"
        self._heading = re.compile(rf"(?=[^\d\s,-])(?:{named}|{_NUMBERED})")

    def _named(self, name: str) -> int | None:
        computed = [i for i in self._names[name] if self._model.tensors[i].data is None]
        if computed and len(self._names[name]) > 1:
            raise ValueError(f"{listed('tensor', self._names[name])} are all named {name!r}")
        return computed[0] if computed else None

    def _meant(self, matches: list[re.Match[str]]) -> int | None:
        """A number outranks a name."""
        match = min(matches, key=lambda m: ("tensor", "layer", "").index((m[2] or "").lower()))
        if not match[2]:
            return self._named(match[1])
        kind, index, rest = match[2].lower(), int(match[3]), match.string[match.end() :]
        layers = self._model.layers
        if index not in (self._model.tensors if kind == "tensor" else range(len(layers))):
            raise ValueError(f"the model has no {kind} {index}; they count from 0, as in `info`")
        if kind == "layer":
            label = self._heading.sub(lambda m: m[0] if _ROLE.fullmatch(m[0]) else "", rest)
            role, nth = [("output", ""), *_ROLE.findall(label)][-1]
            tensors = getattr(layers[index], f"{role.lower()}s", ())  # none for weights or a bias
            if (place := max(int(nth or 1), 1) - 1) >= len(tensors) or _PARAMETER.match(rest):
                return None
            index = tensors[place]
        return index if self._model.tensors[index].data is None else None

    def _of_role(self, role: str, layer: Layer | None = None) -> int:
        owner = layer or self._model
        first, *others = owner.inputs if role == "input" else owner.outputs
        if others and not layer:
            raise ValueError(f"the model has several {role}s")
        return first

    def of_key(self, key: object) -> int | None:
        """None stands for a constant. Raises KeyError if the key names nothing."""
        if isinstance(key, Path):
            safe = re.sub(r"\W", "_", key.stem)
            key = key.stem if key.stem in self._names else self._in_files.get(safe, key.stem)
        if isinstance(key, str) and key in self._names:
            return self._named(key)
        if (word := str(key)).lower() in ("input", "output"):
            return self._of_role(word.lower())
        matches = list(self._heading.finditer(f"tensor {word}" if word.isdecimal() else word))
        if not any(match[2] for match in matches):
            raise KeyError(key)
        return self._meant(matches)

    def _in_line(self, line: str, last: _Heading, values: Printout) -> _Heading:
        """The heading in force after a line."""
        try:
            if bare := _BARE_ROLE.match(line):
                if (role := bare[1].lower()) == last.role:  # a label on each line
                    return last._replace(end=bare.end())
                is_done = last.layer and last.meant in last.layer.outputs and values.has_begun()
                layer = None if is_done else last.layer
                return _Heading(self._of_role(role, layer), bare.end(), False, layer, role)
            if not (matches := list(self._heading.finditer(line))):
                return last._replace(end=0)
            meant = self._meant(matches)
        except ValueError as error:
            return _Heading(error, (bare or matches[-1]).end(), not bare)
        layer = next((layer for layer in self._model.layers if meant in layer.outputs), None)
        return _Heading(meant, matches[-1].end(), bool(_TIMING.search(line)), layer)

    def read(self, path: Path, text: str, batch: int, notes: list[str]) -> Iterator[Found]:
        is_hex = SUFFIXES.get(path.suffix.lower()) == "hex"
        last, values, sections = _Heading(None), Printout(path, None, is_hex), []
        for number, line in lines_of(text):
            earlier, words = last, "" if PLAIN.fullmatch(line) else without_bytes(line)
            last = self._in_line(words, last, values) if words else last._replace(end=0)
            if last.meant is None:
                continue
            if last.meant != earlier.meant or (last.role != earlier.role and values.has_begun()):
                tensor = self._model.tensors[last.meant] if isinstance(last.meant, int) else None
                values = Printout(path, batched(tensor, batch).size if tensor else None, is_hex)
                sections.append((number, last, values))
            values.add(number, line, last.end)
        unfinished = text.count("\n") + 1
        filled = {n: heading for n, heading, values in sections if values.close(unfinished)}
        tensors = {*self._model.inputs, *(heading.meant for heading in filled.values())}
        has_timings = any(heading.may_be_message for heading in filled.values())
        for number, heading, values in sections:
            is_message = heading.meant in tensors or (heading.may_be_message and not has_timings)
            if number not in filled and is_message:
                continue
            if not isinstance(heading.meant, int):
                raise ValueError(f"{path}, line {number}: {heading.meant}; {HOW}")
            if number not in filled:
                raise ValueError(f"{path}, line {number} names a tensor, but no values follow it")
            yield heading.meant, f"{path}, from line {number},", values
        if skipped := [number for _, _, values in sections for number in values.skipped]:
            notes.append(f"Skipped {listed('line', skipped)} as text.")
