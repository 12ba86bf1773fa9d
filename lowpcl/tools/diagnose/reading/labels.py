"""Whether the labels of a dump that stops short allow it to be a tensor's first values."""

import re

# Matched before remarks in brackets are blanked, since "(channel 0)" is one.
_PART = re.compile(
    r"""(?<![a-z])(?:offset|off|from|start|index|idx|ch|chan|channel|row|col|column|pixel|last|tail)
        s?[\s=\#\[(]*\d
    | \[(?!0?:\d*\])(?:[-\d\s,:]*:|[-\d\s,]*\d\.\.)[-\d\s,:]*\]  # any slice but [:8] and [0:8]""",
    re.VERBOSE | re.IGNORECASE,
)
_NUMBERED = re.compile(r"[A-Za-z] +\d+\s*:$")  # as "filter 3:"
_ADDRESS = re.compile(r"(?i)\s*(?:\w*\[ *)?((?:0x|(?=[a-f]*\d))[0-9a-f]+)\]?(?: <.*>)?\s*[:=]")
STATISTIC = re.compile(r"(?i)stat(istic)?s?|hist(ogram)?|summary|min|max|mean|avg|std|range|sums?")


def names_a_part(line: str, label: str) -> bool:
    return bool(_PART.search(line) or _NUMBERED.search(label))


def address_in(label: str) -> str | None:
    match = _ADDRESS.fullmatch(label)
    return match[1] if match else None


def rows_in_order(addresses: list[str], places: list[int], size: int, itemsize: int) -> int:
    """How many rows follow on from the tensor's start. `places` count the values before each.

    An address is decimal or hex, and counts values, bytes or rows.
    """
    readings = [[int(address, 16) for address in addresses]]
    if all(address.isdecimal() for address in addresses):
        readings.append([int(address) for address in addresses])
    most = 0
    for numbers in readings:
        is_in_memory = len(addresses[0]) >= 8 and numbers[0] >= size * itemsize
        base = numbers[0] if is_in_memory else 0
        for offsets in (places, [place * itemsize for place in places], range(len(places))):
            wrong = (row for row, offset in enumerate(offsets) if numbers[row] != base + offset)
            most = max(most, next(wrong, len(places)))
    return most
