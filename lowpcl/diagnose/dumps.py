"""Reading values as people dump them: .npy, raw binary, or text."""

import contextlib
import math
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ..core import checks
from ..core.checks import FLOAT32, LIMITS, Array, DType, Shape
from ..core.files import PathLike
from .export import FORMAT, VERSION
from .search import check_same_order

FORMATS = ("npy", "raw", "text", "hex")
_SUFFIXES = {".npy": "npy", ".bin": "raw", ".raw": "raw", ".hex": "hex", ".mem": "hex"}
_COMMENT = re.compile(r"(?://|#(?![A-Z/0]+[!?]|N/A)).*")  # but #DIV/0! stands for a value
_TOKEN = re.compile(r'[^\s,;\[\]{}"]+')
# A whole number may be written as numpy writes floats. 1.000 could be a thousand, and is refused.
_DECIMAL = re.compile(r"[+-]?[0-9]{1,20}(\.0{0,2}|(\.[0-9]+)?e[+-][0-9]{1,2})?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r'(?<![^\s;"])-?[0-9]+,[0-9]+(?![^\s;"])')
_HEX = re.compile(r"([+-]?)(0x)?([0-9a-f]{1,16})", re.IGNORECASE)


def _number(token: str, dtype: DType, bare_hex: bool) -> int | float:
    token = token.replace("\N{MINUS SIGN}", "-")
    if dtype == FLOAT32 and not bare_hex:
        with contextlib.suppress(ValueError):
            if abs(real := float(token)) <= float(np.finfo(FLOAT32).max):
                return real
        raise ValueError("it is not a finite float32; remove it, or put # before a comment")
    (low, high), bits = LIMITS[dtype], 8 * dtype.itemsize
    if (digits := _HEX.fullmatch(token)) and (bare_hex or digits[2]):
        value = int(token, 16)
        for width in (bits, 16, 32, 64):  # a bit pattern, which printf may have sign-extended
            if not digits[1] and high < value < 2**width <= value - low:
                value -= 2**width
    elif not bare_hex and _DECIMAL.fullmatch(token) and float(token).is_integer():
        value = int(float(token))
    elif "\0" in token or "\N{REPLACEMENT CHARACTER}" in token:
        raise ValueError("it is not UTF-8 text; save it as UTF-8, or name raw bytes .bin")
    elif digits:
        raise ValueError("it looks like hex; write 0x before it, or name the file .hex")
    else:
        raise ValueError("it is not a whole number; remove it, or put # before a comment")
    if not low <= value <= high:
        raise ValueError(f"{dtype} holds {low} to {high}; check the type that was dumped")
    return value


class _Text:
    def __init__(self, path: Path, data: bytes) -> None:
        text = "\n".join(data.decode("utf-8-sig", errors="replace").splitlines())
        if (mark := re.match(rf"// {FORMAT} (\S+)", text)) and mark[1] != str(VERSION):
            raise ValueError(f"{path} is of version {mark[1]}, not {VERSION}; upgrade lowpcl")
        self.text = _COMMENT.sub("", text)
        self.path, self.tokens = path, _TOKEN.findall(self.text)

    def where(self, position: int) -> str:
        start = next(islice(_TOKEN.finditer(self.text), position, None)).start()
        line, column = self.text.count("\n", 0, start) + 1, start - self.text.rfind("\n", 0, start)
        return f"line {line}, column {column}"

    def values(self, dtype: DType, bare_hex: bool) -> Array:
        if dtype == FLOAT32 and (unclear := _DECIMAL_COMMA.search(self.text)):
            where = self.where(len(_TOKEN.findall(self.text, 0, unclear.start())))
            raise ValueError(
                f"{self.path}, {where} has {unclear[0][:24]!r}, which may be one number or two; "
                "write a decimal point, or a space after the comma"
            )
        numbers = dict.fromkeys(self.tokens, 0.0)  # few are distinct, however long the dump
        for token in numbers:
            try:
                numbers[token] = _number(token, dtype, bare_hex)
            except ValueError as error:
                where = self.where(self.tokens.index(token))
                raise ValueError(f"{self.path}, {where} has {token[:24]!r}: {error}") from None
        return np.array([numbers[token] for token in self.tokens], dtype)

    def miscount(self, wanted: int) -> str:
        """Where a dump has too many values, or too few."""
        extra = len(self.tokens) > wanted
        at = self.where(wanted if extra else len(self.tokens) - 1)
        found = f"; the {'first extra' if extra else 'last'} one is at {at}"
        lines = enumerate(map(_TOKEN.findall, self.text.split("\n")), 1)
        counts = [(number, len(tokens)) for number, tokens in lines if tokens]
        usual = Counter(count for _, count in counts).most_common(1)[0][0]
        odd = [f", and line {n} has {c} where others have {usual}" for n, c in counts if c != usual]
        return found + "".join(odd[:1])


def _from_npy(path: Path, dtype: DType) -> Array:
    try:  # mapping checks the header's size against the file's before any memory is taken
        mapped: Any = np.lib.format.open_memmap(path, "r")
        values = np.array(mapped)
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError) as error:
        raise ValueError(f"{path} is not an array written by numpy.save: {error}") from None
    if values.dtype.kind not in ("fiu" if dtype == FLOAT32 else "iu"):
        raise ValueError(f"{path} holds {values.dtype}; save {dtype} values")
    if dtype == FLOAT32:
        return checks.as_reals(str(path), values)
    return checks.as_integers(str(path), values, *LIMITS[dtype]).astype(dtype)


def read_dump(
    path: PathLike,
    dtype: DType,
    shape: Shape | None = None,
    format: str | None = None,
    batched: bool = False,
) -> Array:
    """The values in a file, in `shape` if given. If `batched`, any count may replace its leading 1.

    Without `format`, the suffix decides. Other files are text, unless they are binary and have
    just the size of the values.
    """
    path, size = Path(path), math.prod(shape or ())
    checks.check_choice("format", format, (None, *FORMATS))
    data, format = path.read_bytes(), format or _SUFFIXES.get(path.suffix.lower())
    if format is None and data.startswith(b"\x93NUMPY"):
        format = "npy"
    elif format is None and shape and len(data) == size * dtype.itemsize:
        format = "text" if re.fullmatch(rb"(\xef\xbb\xbf)?[\s -~]*", data) else "raw"
    text = None
    if format == "npy":
        values = _from_npy(path, dtype)
    elif format == "raw":
        if len(data) % dtype.itemsize:
            raise ValueError(f"{path} has {len(data)} bytes, which are no whole number of {dtype}")
        values = np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)
    elif format == "hex" and dtype == FLOAT32:
        values = (text := _Text(path, data)).values(checks.INT32, True).view(FLOAT32)
    else:
        values = (text := _Text(path, data)).values(dtype, format == "hex")
    if not values.size:
        raise ValueError(f"{path} holds no values")
    if shape is None:
        return values
    if batched and values.size % size == 0:
        shape = (values.size // size, *shape[1:])
    elif values.size != size:
        raise ValueError(
            f"{path}, read as {format or 'text'}, has {values.size} values, but shape {shape} "
            f"takes {'a multiple of ' * batched}{size}{text.miscount(size) if text else ''}"
        )
    check_same_order(str(path), values.shape, shape)
    return values.reshape(shape)
