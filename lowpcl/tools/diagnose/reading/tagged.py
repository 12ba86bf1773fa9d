"""The format lowpcl-log, whose lines each say what they hold, and end in a checksum."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import numpy as np

from lowpcl.core.checks import Shape
from lowpcl.tools.diagnose.sentences import listed
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import fitted
from lowpcl.tools.networks.plans import batched

from .dumps import Found
from .listings import from_bytes

VERSION = 1
_LINE = re.compile(r"(lowpcl(\d+) (\d+) ([-\w.~%',\[\] ]+)) \*([0-9a-f]{8})", re.ASCII)
_TAG = re.compile(r"lowpcl\d+ \d| \*[0-9a-f]{8}$")  # one of them outlives most damage
# One call of the model: by tensor and then by offset or shape, the digits that were sent.
_Call: TypeAlias = defaultdict[str, dict[str, str]]


def sized_by(model: Model, shapes: Mapping[int, Shape]) -> tuple[Model, int]:
    """The model and the batch size for inputs of these shapes, if they have all their axes."""
    if not all(len(shapes.get(i, ())) == len(model.tensors[i].shape) > 0 for i in model.inputs):
        return model, 1
    model, first = fitted(model, {i: np.empty(shapes[i]) for i in model.inputs}), model.inputs[0]
    return model, max(shapes[first][0] // model.tensors[first].shape[0], 1)


def _calls(path: Path, text: str, notes: list[str]) -> dict[int, _Call]:
    calls, garbled = defaultdict[int, _Call](lambda: defaultdict(dict)), []
    for number, line in enumerate(text.split("\n"), 1):
        sound = [m for m in _LINE.finditer(line) if zlib.crc32(m[1].encode()) == int(m[5], 16)]
        if not sound and _TAG.search(line):
            garbled.append(number)
        for match in sound:
            if int(match[2]) != VERSION:
                problem = f"it is of version {match[2]}, not {VERSION}; upgrade lowpcl"
                raise ValueError(f"{path}, line {number}: {problem}")
            name, *place, digits = match[4].split()
            if calls[int(match[3])][name].setdefault("".join(place), digits) != digits:
                problem = "an earlier line has other values here; keep to the log of one start"
                raise ValueError(f"{path}, line {number}: {problem}")
    if garbled:
        notes.append(f"Garbled on the way, and not used: {listed('line', garbled)}.")
    return calls


class TaggedLog:
    def __init__(self) -> None:
        self.shapes: dict[int, Shape] = {}
        self.digests: dict[int, int] = {}  # the CRC-32 of a tensor's bytes
        self.is_cut_off = False  # whether it stops before the model's output

    @staticmethod
    def is_in(text: str) -> bool:
        return "lowpcl" in text and bool(_LINE.search(text))

    def read(self, path: Path, text: str, model: Model, notes: list[str]) -> Iterator[Found]:
        """Each tensor's values, up to the first line that was lost. A capture may start in the
        midst of a call, so this takes the first of those that have the most tensors."""
        if not (calls := _calls(path, text, notes)):
            raise ValueError(f"no tagged line of {path} has its checksum; check the baud rate")
        number = 0 if model.state else max(calls, key=lambda number: len(calls[number]))
        if number not in calls:
            raise ValueError(f"{path} lacks call 0; a model with state is judged at its first call")
        if len(calls) > 1:
            notes.append(f"The log has {len(calls)} calls of the model; this is call {number}.")
        end, call = calls[number].pop("end", None), calls[number]
        if not end:
            notes.append("The log stops before its last line: that is lost, or the board halted.")
        elif lost := int(end[""]) - sum(map(len, call.values())):
            notes.append(f"Lost on the way: {lost} of {end['']} lines.")
        names, arrived = {tensor.name: index for index, tensor in model.tensors.items()}, set()
        for name, lines in call.items():
            index = int(name) if name.isdecimal() else names.get(unquote(name.strip("'")), -1)
            if index not in model.tensors or model.tensors[index].data is not None:
                continue  # lowpcl works some tensors out while loading, or has no use for them
            for shape in (place for place in lines if place.startswith("[")):
                self.shapes[index] = tuple(map(int, re.findall(r"\d+", shape)))
                self.digests[index] = int(lines[shape], 16)
            data = bytearray()
            while digits := lines.get(str(len(data))):
                data += bytes.fromhex(digits)
            if data:
                arrived.add(index)
                yield index, str(path), from_bytes(path, data, model.tensors[index].dtype)
        if digested := [index for index in self.digests if index not in arrived]:
            notes.append(f"There are only checksums of {listed('tensor', digested)}.")
        self.is_cut_off = not end and not self.digests.keys() >= set(model.outputs)

    def check_shapes(self, model: Model, batch: int) -> None:
        """A layer with traits may have a wrong shape in its file, which is verify's to judge."""
        odd = {index for layer in model.layers if layer.traits for index in layer.outputs}
        for index, shape in self.shapes.items():
            tensor = batched(model.tensors[index], batch)
            if np.prod(shape) != tensor.size and index not in odd:
                raise ValueError(
                    f"tensor {index} has shape {shape} in the log, but {tensor.shape} here; "
                    "pass the model that the board ran"
                )
