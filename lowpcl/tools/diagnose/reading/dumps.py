"""Reading one tensor from a file: .npy, raw binary, or text."""

import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple, TypeAlias

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, LIMITS, Array, DType, Shape
from lowpcl.core.files import PathLike
from lowpcl.core.values import plain
from lowpcl.tools.diagnose.causes.evidence import check_same_order
from lowpcl.tools.diagnose.sentences import listed
from lowpcl.tools.networks.progress import with_progress

from .listings import from_bytes
from .printouts import Printout

Found: TypeAlias = tuple[int, str, Array | Printout]  # a tensor, a place, and what is there
FORMATS = ("npy", "raw", "text", "hex")
MOST_BYTES = 2**29  # in one file
SUFFIXES = {".npy": "npy", ".bin": "raw", ".raw": "raw", ".hex": "hex", ".mem": "hex"}
_TEXT = re.compile(rb"(\xef\xbb\xbf)?[\s -~]*|\xff\xfe([\s -~]\0)*")
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0|\ufeff")  # colours, and a line that is starting up
_CLOCK = r"(?:(?:\d{4}-)?\d\d-\d\d[ T])?\d\d?:\d\d:\d\d(?:[.,]\d+)*(?:Z|[+-]\d\d:\d\d)?"
_STAMP = re.compile(
    rf"""\s*(?:(?: [IWEF]\d{{4,8}}\ {_CLOCK}\ +\d+\ \S+:\d+\]  # glog
        | \[{_CLOCK}\] | {_CLOCK}(?:\s*->|[:>])?             # terminals
        | \[\s*\d+(?:\.\d+)?(?:\s?[mu]?s)?\](?=\s+[^\s\]=])  # seconds or ticks since booting
        | \d\d>                                              # Segger's RTT
        | [EWIDV]\ \(\d+\)\ [\w.-]+: | <(?:err|wrn|inf|dbg)>\ [\w.]+:  # ESP-IDF and Zephyr
        )\s*)+""",
    re.VERBOSE,
)


def _check_size(name: object, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"{name} has {size >> 20} MB; keep to {MOST_BYTES >> 20}, or split it")


def read_bytes(path: Path) -> bytes:
    _check_size(path, path.stat().st_size)
    return path.read_bytes()


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size("unpacked, it", sum(entry.file_size for entry in archive.infolist()))
        with np.load(path) as file:
            return dict(file)
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise ValueError(f"cannot read {path} as arrays written by numpy.savez: {error}") from None


def text_of(data: bytes) -> str:
    encoding = json.detect_encoding(data[:3])  # room for a byte order mark, and no guess
    return re.sub("\r\n?", "\n", _NOISE.sub("", data.decode(encoding, errors="replace")))


def lines_of(text: str) -> Iterator[tuple[int, str]]:
    """The numbered lines, without time stamps."""
    for number, line in enumerate(with_progress(text.split("\n"), "reading", "lines"), 1):
        stamp = _STAMP.match(line)
        yield number, " " * stamp.end() + line[stamp.end() :] if stamp else line


def as_stored(name: str, given: object, dtype: DType, lenient: bool = False) -> Array:
    """Numbers of any type, if `dtype` holds them. If `lenient`, a byte may have either sign."""
    values = checks.on_host(name, plain(given))
    if values.dtype == dtype:
        return values
    if values.dtype.kind in "fiu" and dtype == FLOAT32:
        return checks.as_reals(name, values)
    if values.dtype.kind not in "fiu" or dtype not in LIMITS or np.any(values != np.rint(values)):
        raise ValueError(f"{name} holds {values.dtype}; save {dtype} values, as they are stored")
    low, high = (-128, 255) if lenient and dtype.itemsize == 1 else LIMITS[dtype]
    remedy = f"use {low} to {high}, as the tensor is {dtype}"
    checks.require_all(name, values, (values >= low) & (values <= high), remedy)
    return values if values.dtype.kind != "f" else values.astype(np.int64)


def _from_npy(path: Path) -> Array:
    try:  # mapping checks the header's size against the file's before any memory is taken
        return np.array(np.lib.format.open_memmap(path, "r"))
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError) as error:
        raise ValueError(f"{path} is not an array written by numpy.save: {error}") from None


class Dump(NamedTuple):
    """A file's array, or its closed text."""

    path: Path
    format: str
    content: Array | Printout

    @staticmethod
    def read(
        path: PathLike, dtype: DType, size: int | None, format: str | None, may_stop: bool = False
    ) -> "Dump":
        """Without `format`, a .npy header decides, or else the suffix, or else the content."""
        checks.check_choice("format", format, (None, *FORMATS))
        data = read_bytes(path := Path(path))
        if format is None:
            format = "npy" if data[:6] == b"\x93NUMPY" else SUFFIXES.get(path.suffix.lower())
        if format is None and size and len(data) == size * dtype.itemsize:
            format = "text" if _TEXT.fullmatch(data) else "raw"
        if format == "npy":
            return Dump(path, format, _from_npy(path))
        if format == "raw":
            return Dump(path, format, from_bytes(path, data, dtype))
        if format is None and data[:1024].decode(errors="replace").count("\ufffd") > 64:
            raise ValueError(f"{path} is no text; save it as .npy, or if it is raw bytes, as .bin")
        text = Printout(path, size, is_hex=format == "hex")
        for number, line in lines_of(printed := text_of(data)):
            text.add(number, line)
        text.close(printed.count("\n") + 1 if may_stop else 0)
        return Dump(path, format or "text", text)

    @property
    def note(self) -> str:
        skipped = self.content.skipped if isinstance(self.content, Printout) else []
        return f"as {self.format}" + (f", less {listed('line', skipped)}" if skipped else "")

    def shaped(self, dtype: DType, shape: Shape | None, remedy: str = "") -> Array:
        """The values, in `shape` if given. `remedy` ends the message for a wrong count."""
        text = self.content if isinstance(self.content, Printout) else None
        values = as_stored(str(self.path), text.values(dtype) if text else self.content, dtype)
        if not values.size:
            raise ValueError(f"{self.path} holds no values; if it is raw bytes, name it .bin")
        if text and text.cut:
            raise ValueError(f"{self.path}, line {text.cut}: an ellipsis leaves values out")
        shape = values.shape if shape is None else shape
        if values.size != (size := math.prod(shape)):
            found = f"{self.path}, read as {self.format}, has {values.size} values"
            where = text.miscount(size) if text else ""
            raise ValueError(f"{found}, but shape {shape} takes {size}{where}{remedy}")
        check_same_order(str(self.path), values.shape, shape)
        return values.astype(dtype).reshape(shape)
