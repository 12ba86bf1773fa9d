"""What a compiler or Oclgrind says about a kernel, put in the terms of the one who wrote it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from lowpcl.core.checks import Array
from lowpcl.viz.wording import counted

_OFFSETS = 2**48  # an address in Oclgrind is a buffer's number times this, plus an offset
_PLACE = r"At line (\d+) \(column (\d+)\)"
_INDEXED = r"(\w+)(?:\[(?:[^][]|\[[^]]*\])*\])+"


class KernelFault(NamedTuple):
    """One thing that went wrong. Faults of one `kind` on the same lines and array are told once."""

    text: str
    kind: str  # "read", "write", "race", "unset" or "other"
    lines: tuple[int, ...] = ()
    items: tuple[tuple[int, ...], ...] = ()  # the work-items involved
    array: str = ""
    elements: range = range(0)  # of the array, if it is an argument


def compiler_faults(log: str, level: str) -> list[KernelFault]:
    """The messages of one level, "error" or "warning". PoCL puts that first, and others later."""
    pattern = rf"^(?=.*\b{level}: ).*?:(\d+):\d+:?(?: <.*?>:)? (?:(?:fatal )?{level}: )?(.*)"
    return [
        KernelFault(
            f"line {line}: {text}", "unset" if "is uninitialized" in text else "other", (int(line),)
        )
        for line, text in re.findall(pattern, log, re.MULTILINE)
    ]


def stray(who: str, kind: str, name: str, x: Array, start: int, stop: int) -> KernelFault:
    """A "read" or "write" of x's bytes from `start` to `stop`, some of which lie outside it."""
    first, end = start // x.itemsize, -(-stop // x.itemsize)
    outside = range(first, min(end, 0)) if first < 0 else range(max(first, x.size), end)
    span = " to ".join(f"{name}[{i}]" for i in sorted({outside[0], outside[-1]}))
    limit = f"starts at {name}[0]" if first < 0 else f"has {counted(x.size, 'element')}"
    return KernelFault(
        f"{who} {kind}s {span}, but {name} {limit}", kind, array=name, elements=outside
    )


def _array_at(source: str, line: int, column: int) -> str:
    """Oclgrind points at the start of a load, and at the = of a store."""
    text = "".join(source.split("\n")[line - 1 : line])
    before, after = text[: column - 1], text[column - 1 :]
    found = re.match(_INDEXED, after) or re.search(rf"{_INDEXED}\s*$", before)
    return found[1] if found else "an array"


def _item(item: tuple[int, ...]) -> str:
    return str(item[0] if len(item) == 1 else item)


def _translate(report: str, source: str, arrays: Mapping[str, Array], rank: int) -> KernelFault:
    headline = report.partition("\n")[0]
    places = [(int(line), int(column)) for line, column in re.findall(_PLACE, report)]
    lines = tuple(sorted({line for line, _ in places}))
    ids = re.findall(r"Global\((\d+),(\d+),(\d+)\)", report)
    items = tuple(sorted(tuple(map(int, item[:rank])) for item in ids))
    who = " and ".join(f"line {line}" for line in lines) or "the kernel"
    name, x, offset = _array_at(source, *places[0]) if places else "an array", None, 0
    if address := re.search(r"global memory address (0x\w+)", headline):
        number, offset = divmod(int(address[1], 16) + _OFFSETS // 2, _OFFSETS)
        offset -= _OFFSETS // 2
        name, x = dict(enumerate(arrays.items(), 1)).get(number, (name, None))

    kind, elements = "other", range(0)
    if access := re.match(r"Invalid (read|write) of size (\d+)", headline):
        kind, text = access[1], f"{who} {access[1]}s outside {name}"
        if x is not None and not 0 <= offset <= x.nbytes - int(access[2]):
            fault = stray(who, kind, name, x, offset, offset + int(access[2]))
            return fault._replace(lines=lines, items=items)
    elif index := re.match(r"Index \((.*)\) exceeds static array size \((\d+)", headline):
        text = f"{who} uses index {index[1]} of {name}, whose size is {index[2]}"
    elif "data race" in headline:
        kind, what = "race", name
        if x is not None:
            elements = range(offset // x.itemsize, offset // x.itemsize + 1)
            what = f"{name}[{elements[0]}]"
        deed = "both write" if headline.startswith("Write-write") else "read and write"
        pair = " and ".join(map(_item, items))
        text = f"a race in {who}: work-items {pair} {deed} {what}, in no fixed order"
    elif "ninitialized" in headline:
        kind, name, text = "unset", "", f"{who} uses a value that was never set"
    elif "divergence" in headline:
        text = f"{who} has a barrier that only some work-items of the group reach"
    else:
        text = f"{who}: {headline}"
    return KernelFault(text, kind, lines, items, name, elements)


def believable(reports: list[str], source: str) -> list[str]:
    """Oclgrind loses track of what is set when several lanes of a vector are picked, as by .hi."""
    if re.search(r"\.\s*(lo|hi|even|odd|[xyzw]{2,}|[sS][\da-fA-F]{2,})\b", source):
        return [text for text in reports if "ninitialized" not in text.partition("\n")[0]]
    return reports


def oclgrind_faults(
    reports: list[str], source: str, arrays: Mapping[str, Array], rank: int
) -> list[KernelFault]:
    """`arrays` are the array arguments in order, and `rank` counts the launch's dimensions."""
    faults = [_translate(report, source, arrays, rank) for report in reports]
    # What a stray read or a race gives counts as unset too, and that is no news.
    causes = [fault for fault in faults if fault.kind != "unset"] or faults
    indexed = {fault.lines for fault in causes if " uses index " in fault.text}
    told = [f for f in causes if not (f.lines in indexed and "s outside " in f.text)]
    return sorted(told, key=lambda fault: fault.lines)
