"""One tensor's values, out of text as boards, debuggers and Python print it.

What is no value is blanked, not cut out, so that a message can name a line and a column.
"""

import ast
import contextlib
import io
import json
import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core.checks import FLOAT32, INT32, LIMITS, Array, DType
from lowpcl.tools.networks.progress import progress

FORMAT, VERSION = "lowpcl-vectors", 1  # of what `export` writes
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0|\ufeff")  # colours, and a line that is starting up
_CLOCK = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d?:\d\d:\d\d(?:[.,]\d+)*(?:Z|[+-]\d\d:\d\d)?"
_STAMP = re.compile(
    rf"""\s*(?:(?: \[{_CLOCK}\] | {_CLOCK}(?:\s*->|[:>])?    # of terminals
        | \[\s*\d+(?:\.\d+)?(?:\s?[mu]?s)?\](?=\s+[^\s\]])   # seconds or ticks since booting
        | \d\d>                                              # Segger's RTT
        | [EWIDV]\ \(\d+\)\ [\w.-]+: | <(?:err|wrn|inf|dbg)>\ [\w.]+:  # ESP-IDF and Zephyr
        )\s*)+""",
    re.VERBOSE,
)
_PLAIN = re.compile(r"[\s,;]*-?\d[-\d\s,;]*")
_BYTE = "[0-9a-f]{2}"
# Lines of an address and the bytes there, and whether their groups are little-endian words.
_MEMORY = {
    re.compile(rf"\s*{pattern}\s*", re.IGNORECASE): words
    for pattern, words in (
        (rf"([0-9a-f]{{7,8}}):((?: (?:{_BYTE})+)+)(?:  .*)?", False),  # xxd
        (rf"(?:0x)?([0-9a-f]{{4,16}}):?((?: +{_BYTE})+) +[|>].*", False),  # hexdump -C, and od
        (rf"(0[0-9a-f]{{6}})((?: (?:{_BYTE}){{1,2}})+)", True),  # hexdump
        (rf"0x([0-9a-f]+)(?: <.*>)?:((?:\s+0x(?:{_BYTE})+)+)", True),  # gdb
    )
}
_UNSPACED = re.compile(rf" *(?:{_BYTE})+ *", re.IGNORECASE)  # xxd -p
_ADDRESS_FIRST = re.compile(r"\s*(?:0x[0-9a-f]|[0-9a-f]{4})", re.IGNORECASE)
_BYTES = re.compile(r"""\bb(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_NO_VALUES = re.compile(
    r"""/\*.*?(?:\*/|$) | (?://|\#(?![A-Z/0]+[!?]|N/A)).*  # comments; but #DIV/0! is a value
    | \b(?:np\.\w+|array|tensor|QArray)\((?:'\w',)? | \(\w+_t\)
    | \b(?:dtype|scale|zero_point|axis|device)=[^\s,)]+
    | \b(?:shape|dims)\s*[=:]?\s*[\[(]?\d[\d, x]*[\])]?""",
    re.VERBOSE,
)
_REPEATS = re.compile(r"([-\w.]+) <repeats (\d{1,9}) times>")
_ELLIPSIS = re.compile(r"(?<![A-Za-z.])(?:\.\.\.|\N{HORIZONTAL ELLIPSIS}).*")
_TOKEN = re.compile(r'-?\d{1,3}(?=-1\d\d\b)|[^\s,;\[\]{}()"]+')  # %4d leaves no gap before -128
_NUMERIC = re.compile(
    r"[-+\N{MINUS SIGN}]?(?:\.?\d|(?:nan|inf|(?:[0-9a-f]{2})+)$)|@", re.IGNORECASE
)
_LIST = re.compile(r"(?:(?<!\w)-?\d\w*[\s,;]+){6}")
_DECIMAL = re.compile(r"[+-]?[0-9]{1,20}(\.[0-9]*)?(e[+-][0-9]{1,2})?f?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r'(?<![^\s;"])-?[0-9]+,[0-9]+(?![^\s;"])')
_HEX = re.compile(r"([+-]?)(0x)?([0-9a-f]{1,16})", re.IGNORECASE)


class NotWhole(ValueError):
    """A file holds real numbers, where stored integers were expected."""


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def lines_of(file: "io.BufferedReader[Any]", size: int) -> Iterator[tuple[int, str]]:
    """The numbered lines of a text file of so many bytes, without time stamps."""
    encoding = json.detect_encoding(file.peek(3)[:3])  # room for a byte order mark, and no guess
    text = io.TextIOWrapper(file, encoding, errors="replace")
    with text, progress(size >> 20, "reading", "MB") as advance:
        unreported = 0
        for number, line in enumerate(text, 1):
            if (unreported := unreported + len(line)) >> 20:
                unreported = 0
                advance()
            line = _NOISE.sub("", line.rstrip("\n"))
            if stamp := _STAMP.match(line):
                line = _blank(stamp) + line[stamp.end() :]
            yield number, line


def words_of(line: str) -> str:
    """The part of a line that may name a tensor: not the characters that its bytes spell."""
    if _PLAIN.fullmatch(line):
        return ""
    if _ADDRESS_FIRST.match(line) and any(pattern.fullmatch(line) for pattern in _MEMORY):
        return line.partition(":")[0] if "0x" in line[:40] and "|" not in line else ""
    return _BYTES.split(line)[0]


def _number(token: str, dtype: DType, bare_hex: bool, limits: tuple[int, int]) -> int | float:
    token = token.replace("\N{MINUS SIGN}", "-")
    if dtype == FLOAT32:
        with contextlib.suppress(ValueError):
            if abs(real := float(token.removesuffix("f"))) <= float(np.finfo(FLOAT32).max):
                return real
        raise ValueError("it is not a finite float32; remove it, or put # before a comment")
    (low, high), digits = LIMITS[dtype], _HEX.fullmatch(token)
    if digits and (bare_hex or digits[2]):
        value = int(token, 16)
        for width in (8 * dtype.itemsize, 16, 32, 64):  # printf may have sign-extended the bits
            if not digits[1] and high < value < 2**width <= value - low:
                value -= 2**width
    elif digits and not token.lstrip("+-").isdigit():
        raise ValueError("it looks like hex; write 0x before it, or name the file .hex")
    elif bare_hex or not _DECIMAL.fullmatch(token):
        raise ValueError("it is not a whole number; remove it, or put # before a comment")
    elif not float(token.rstrip("fF")).is_integer():
        raise NotWhole(f"it is not a whole number; print the stored {dtype} values")
    else:
        value = int(token) if digits else int(float(token.rstrip("fF")))
    if not limits[0] <= value <= limits[1]:
        raise ValueError(f"{dtype} holds {low} to {high}; check the type that was dumped")
    return value


class _Line(NamedTuple):
    number: int
    text: str


class Printout:
    """Lines go in, and values come out. `size` is how many are expected, if that is known."""

    def __init__(self, path: Path, size: int | None, bare_hex: bool = False) -> None:
        self.path, self.size, self.bare_hex = path, size, bare_hex
        self.skipped: list[int] = []  # the lines of other text
        self.cut = 0  # the line on which an ellipsis ends the values
        self._by_label: dict[str, list[_Line]] = {}
        self._lines: list[_Line] = []
        self._memory, self._base, self._last = bytearray(), 0, b""
        self._repeating = self._in_comment = self._unspaced = False

    def _error(self, number: int, message: str) -> ValueError:
        return ValueError(f"{self.path}, line {number}: {message}")

    def _check_count(self, number: int, count: int) -> None:
        if count > max(8 * (self.size or 0), 2**24):
            raise self._error(number, f"it repeats values {count} times, which is too many")

    def _store(self, number: int, address: int, data: bytes) -> None:
        if not self._memory:
            self._base = address
        gap = address - self._base - len(self._memory)
        if self._repeating and gap > 0 and gap % len(self._last) == 0:
            self._check_count(number, gap + len(self._memory))
            self._memory += self._last * (gap // len(self._last))
        elif gap == -1 and not data:  # hexdump fills its last word up
            del self._memory[-1]
        elif gap:
            raise self._error(number, f"the address is {gap:+} bytes off; is a line lost?")
        self._memory += data
        self._last, self._repeating = data or self._last, False

    def _add_memory(self, number: int, line: str) -> bool:
        if _UNSPACED.fullmatch(line) and (self._unspaced or len(line.strip()) > 20):
            self._memory += bytes.fromhex(line)
            self._unspaced = True
            return True
        if self._last and re.fullmatch(r"\*|[0-9a-f]{6,8}", end := line.strip()):
            if end != "*":
                self._store(number, int(end, 16), b"")
            self._repeating = end == "*"
            return True
        for pattern, words in _MEMORY.items() if _ADDRESS_FIRST.match(line) else ():
            if match := pattern.fullmatch(line):
                groups = [bytes.fromhex(g) for g in match[2].lower().replace("0x", "").split()]
                data = b"".join(group[::-1] if words else group for group in groups)
                shown = re.sub(rb"[^!-~]", b".", data).decode() if len(groups[0]) > 2 else ""
                if not words and shown.strip(".") not in line.replace(" ", "."):
                    raise self._error(number, "its text and its hex differ; use xxd without -e")
                self._store(number, int(match[1], 16), data)
                return True
        return False

    def add(self, number: int, line: str, heading: int = 0) -> None:
        """`heading` is where the words end that name the tensor, if this line has them."""
        if self._in_comment:
            comment, closed, line = line.partition("*/")
            line, self._in_comment = " " * len(comment + closed) + line, not closed
        if self.cut or self._add_memory(number, line):
            return
        if _PLAIN.fullmatch(line):
            return self._by_label.setdefault("", []).append(_Line(number, line))
        if (mark := re.match(rf"// {FORMAT} (\S+)", line)) and mark[1] != str(VERSION):
            raise ValueError(f"{self.path} is of version {mark[1]}, not {VERSION}; upgrade lowpcl")
        if literal := _BYTES.search(line):
            with contextlib.suppress(SyntaxError, ValueError):
                return self._memory.extend(ast.literal_eval(literal[0]))
        if "/*" in line and re.match(r"(?:(?!//).)*/\*(?!.*\*/)", line):
            self._in_comment = True
        line = _NO_VALUES.sub(_blank, line)
        for repeats in _REPEATS.finditer(line):
            self._check_count(number, int(repeats[2]) * line.count("<"))
        line = _REPEATS.sub(lambda repeats: f"{repeats[1]} " * int(repeats[2]), line)
        line, ellipses = _ELLIPSIS.subn("", line)
        if self._add_labelled(number, line, heading) or (ellipses and not line.strip(" [,")):
            self.cut = number * ellipses
        elif re.search(r"\w", line) and not heading:
            self.skipped.append(number)

    def has_values(self) -> bool:
        """A lone number may be a message."""
        lines = (line for group in self._by_label.values() for line in group)
        return bool(self._memory) or sum(len(_TOKEN.findall(line.text)) for line in lines) > 1

    def _add_labelled(self, number: int, line: str, heading: int) -> bool:
        """Words before the first number are a label. Returns whether the rest are values."""
        start = max(line.rfind(":") + 1, line.rfind("=") + 1, heading)
        if _LIST.search(line, 0, start):
            raise self._error(number, "text interrupts its values; give each a line of its own")
        tokens = list(_TOKEN.finditer(line, start))
        while tokens and tokens[0][0][0].isalpha() and not self.bare_hex:
            if _NUMERIC.match(tokens[0][0]):
                break
            start = tokens.pop(0).end()
        words = [token[0] for token in tokens]
        numbers = sum(
            bool((self.bare_hex and _HEX.fullmatch(w)) or _NUMERIC.match(w)) for w in words
        )
        label = re.sub(r"0x\w+|^\s*[0-9a-f]+:|[\W\d_]", "", line[heading:start], flags=re.I)
        if start and len(words) < 8:  # a message may hold numbers too
            if not all(_DECIMAL.fullmatch(w) or _HEX.fullmatch(w) for w in words):
                return False
            whole = heading and all(map(str.isdecimal, words)) and len(words) != self.size
            if whole and math.prod(map(int, words)) == self.size:  # a size or a shape
                return False
        if not numbers or numbers < len(words) / 2:
            return False
        if len(words) == 1 and (line.rstrip().endswith(",") or "{" in line):
            label = ""  # the first of a list
        self._by_label.setdefault(label, []).append(_Line(number, " " * start + line[start:]))
        return True

    def _choose_lines(self) -> list[_Line]:
        """Those without a label, and those with the label that opens the values."""
        bare = self._by_label.pop("", [])
        counted = [
            (sum(len(_TOKEN.findall(line.text)) for line in lines), lines)
            for lines in self._by_label.values()
        ]
        fewest = 1 if self.size in (1, None) and not bare else 2  # a lone number is a message
        opening = [c for c in counted if c[0] >= fewest and (not bare or c[1][0] < bare[0])]
        chosen = max(opening, default=(0, []))[1]
        for count, lines in counted:
            if lines is not chosen and count >= max(8, 2 * len(lines)):
                raise self._error(lines[0].number, "a second list starts here; name its tensor")
            self.skipped += [line.number for line in lines if lines is not chosen]
        return sorted(bare + chosen) if chosen else bare

    def where(self, position: int) -> str:
        tokens = ((line, token) for line in self._lines for token in _TOKEN.finditer(line.text))
        line, token = next(islice(tokens, position, None))
        return f"line {line.number}, column {token.start() + 1}"

    def _check_table(self, dtype: DType, count: int) -> None:
        """What spreadsheets add would pass for values, unless there are just enough."""
        for line in self._lines if dtype == FLOAT32 or count != self.size else ():
            if (dtype == FLOAT32 or ";" in line.text) and (m := _DECIMAL_COMMA.search(line.text)):
                raise ValueError(
                    f"{self.path}, line {line.number}, column {m.start() + 1} has {m[0][:24]!r}, "
                    "which may be one number or two; write a decimal point, or a space after commas"
                )
        rows = [_TOKEN.findall(line.text) for line in self._lines[:64]]
        if count == self.size or len(rows) < 2 or not re.search("[,;\t]", self._lines[0].text):
            return
        counting = [[str(n + first) for n in range(max(len(rows[0]), 64) + 1)] for first in (0, 1)]
        column = [row[0] for row in rows if len(row) > 1]
        for what, found, after in (("columns", rows[0], rows[1][:1]), ("rows", column, [])):
            for numbers in counting if len(found) > 2 else ():
                if found == numbers[: len(found)] and after != [numbers[len(found)]]:
                    remedy = "remove those numbers, or save the values as .npy"
                    raise self._error(self._lines[0].number, f"it numbers the {what}; {remedy}")

    def _in_order(self, tokens: list[str]) -> list[str]:
        """In a Verilog memory file, @ says in hex where the next values go."""
        blocks: list[tuple[int, list[str]]] = [(0, [])]
        for token in tokens:
            if re.fullmatch("@[0-9a-fA-F]+", token):
                blocks.append((int(token[1:], 16), []))
            else:
                blocks[-1][1].append(token)
        blocks, ordered = sorted(block for block in blocks if block[1]), list[str]()
        base = blocks[0][0] if blocks and blocks[0][0] >= (self.size or 0) else 0
        for address, block in blocks:
            if address != base + len(ordered):
                raise ValueError(f"{self.path} has @{address:x} after {len(ordered)} values")
            ordered += block
        return ordered

    def values(self, dtype: DType, lenient: bool = False) -> Array:
        """If `lenient`, hex needs no 0x, and bytes may be printed with the other signedness."""
        self._lines = self._lines or self._choose_lines()
        tokens = _TOKEN.findall("\n".join(line.text for line in self._lines))
        if self._memory:
            if len(tokens) >= len(self._memory):
                raise self._error(self._lines[0].number, "it has a list and bytes too; keep one")
            self.skipped += [line.number for line in self._lines]
            self._lines = []
            return from_bytes(self.path, self._memory, dtype)
        numbers: dict[str, float] = dict.fromkeys(tokens, 0)  # few differ, however long the dump
        addressed = any(token[0] == "@" for token in numbers)
        ordered = self._in_order(tokens) if addressed else tokens
        numbers = dict.fromkeys(ordered, 0) if addressed else numbers
        words = all(len(t) == 2 * dtype.itemsize and _HEX.fullmatch(t) for t in numbers)
        unlike_decimal = any(re.search("^0|[a-fA-F]", token) for token in numbers)
        bare_hex = self.bare_hex or (words and (addressed or (lenient and unlike_decimal)))
        self._check_table(dtype, len(ordered))
        kind = INT32 if bare_hex and dtype == FLOAT32 else dtype
        limits = (-128, 255) if lenient and dtype.itemsize == 1 else LIMITS.get(kind, (0, 0))
        thousands = kind != FLOAT32 and not all(token.endswith(".000") for token in numbers)
        for token in numbers:
            try:
                numbers[token] = _number(token, kind, bare_hex, limits)
                if thousands and token.endswith(".000"):
                    raise NotWhole("it is not a whole number, or it is thousands; print integers")
            except ValueError as error:
                where = self.where(tokens.index(token))
                raise type(error)(f"{self.path}, {where} has {token[:24]!r}: {error}") from None
        values = np.array([numbers[token] for token in ordered], kind if kind.itemsize > 1 else int)
        return values.view(dtype) if kind != dtype else values

    def miscount(self, wanted: int) -> str:
        """Where a dump has too many values, or too few."""
        counts = [(line.number, len(_TOKEN.findall(line.text))) for line in self._lines]
        notes = [f"line {self.cut} leaves values out with an ellipsis"] * bool(self.cut)
        if total := sum(count for _, count in counts):
            which = "first extra" if total > wanted else "last"
            notes.append(f"the {which} one is at {self.where(min(wanted, total - 1))}")
            usual = np.bincount([count for _, count in counts]).argmax()
            notes += [
                f"line {n} has {c} where others have {usual}" for n, c in counts if c != usual
            ][:1]
        notes += [f"line {number} was skipped as text" for number in self.skipped[:1]]
        return "; " * bool(notes) + ", and ".join(notes)


def from_bytes(path: Path, data: bytes | bytearray, dtype: DType) -> Array:
    if len(data) % dtype.itemsize:
        raise ValueError(f"{path} has {len(data)} bytes, which are no whole number of {dtype}")
    return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)
