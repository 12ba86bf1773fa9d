"""Bytes out of the listings of memory that xxd, hexdump, od, gdb and Python print."""

import ast
import contextlib
import re
from pathlib import Path

import numpy as np

from lowpcl.core.checks import Array, DType

_BYTE = "[0-9a-f]{2}"
# Lines of an address and the bytes there, and whether their groups are little-endian words.
_LISTINGS = {
    re.compile(rf"\s*{pattern}\s*", re.IGNORECASE): words
    for pattern, words in (
        (rf"([0-9a-f]{{7,8}}):((?: (?:{_BYTE})+)+)(?:  .*)?", False),  # xxd
        (rf"(?:0x)?([0-9a-f]{{4,16}}):?((?: +{_BYTE})+) +[|>].*", False),  # hexdump -C, and od
        (rf"(0[0-9a-f]{{6}})((?: (?:{_BYTE}){{1,2}})+)", True),  # hexdump
        (rf"0x([0-9a-f]+)(?: <.*>)?:((?:\s+0x(?:{_BYTE})+)+)", True),  # gdb
    )
}
_ADDRESS_FIRST = re.compile(r"\s*(?:0x[0-9a-f]|[0-9a-f]{4})", re.IGNORECASE)
_UNSPACED = re.compile(rf" *(?:{_BYTE})+ *", re.IGNORECASE)  # xxd -p
_LITERAL = re.compile(r"""\bb(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
MOST_REPEATS = 2**24


def from_bytes(path: Path, data: bytes | bytearray, dtype: DType) -> Array:
    if len(data) % dtype.itemsize:
        raise ValueError(f"{path} has {len(data)} bytes, which are no whole number of {dtype}")
    return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)


def without_bytes(line: str) -> str:
    """The part of a line that may name a tensor: not the characters that its bytes spell."""
    if _ADDRESS_FIRST.match(line) and any(pattern.fullmatch(line) for pattern in _LISTINGS):
        return line.partition(":")[0] if "0x" in line[:40] and "|" not in line else ""
    return _LITERAL.split(line)[0]


class Listing:
    def __init__(self) -> None:
        self.data, self._base, self._last = bytearray(), 0, b""
        self._repeating = self._unspaced = False

    def _store(self, address: int, data: bytes) -> None:
        if not self.data:
            self._base = address
        gap = address - self._base - len(self.data)
        if self._repeating and 0 < gap < MOST_REPEATS - len(self.data):
            self.data += (self._last * (gap // len(self._last) + 1))[:gap]
        elif gap == -1 and not data:  # hexdump fills its last word up
            del self.data[-1]
        elif gap:
            raise ValueError(f"the address is {gap:+} bytes off; is a line lost?")
        self.data += data
        self._last, self._repeating = data or self._last, False

    def add(self, line: str) -> bool:
        """Returns whether the line is one of a listing."""
        if _UNSPACED.fullmatch(line) and (self._unspaced or len(line.strip()) > 20):
            self.data += bytes.fromhex(line)
            self._unspaced = True
            return True
        if self._last and re.fullmatch(r"\*|[0-9a-f]{6,8}", end := line.strip()):
            if end != "*":
                self._store(int(end, 16), b"")
            self._repeating = end == "*"
            return True
        for pattern, words in _LISTINGS.items() if _ADDRESS_FIRST.match(line) else ():
            if match := pattern.fullmatch(line):
                groups = [bytes.fromhex(g) for g in match[2].lower().replace("0x", "").split()]
                data = b"".join(group[::-1] if words else group for group in groups)
                shown = re.sub(rb"[^!-~]", b".", data).decode().strip(".")
                if not words and len(groups[0]) > 2 and shown not in line.replace(" ", "."):
                    raise ValueError("its text and its hex differ; use xxd without -e")
                self._store(int(match[1], 16), data)
                return True
        if "b" in line and (literal := _LITERAL.search(line)):
            with contextlib.suppress(SyntaxError, ValueError):
                self.data += ast.literal_eval(literal[0])
                return True
        return False
