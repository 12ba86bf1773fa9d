"""Reading one tensor from a file: .npy, raw binary, or text."""

import io
import math
import re
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, LIMITS, Array, DType, Shape
from lowpcl.core.files import PathLike
from lowpcl.core.tensors import plain
from lowpcl.tools.diagnose.causes.search import check_same_order
from lowpcl.tools.diagnose.sentences import listed

from .printouts import NotWhole, Printout, from_bytes, lines_of

FORMATS = ("npy", "raw", "text", "hex")
MOST_BYTES = 2**29  # in one file
SUFFIXES = {".npy": "npy", ".bin": "raw", ".raw": "raw", ".hex": "hex", ".mem": "hex"}
_TEXT = re.compile(rb"(\xef\xbb\xbf)?[\s -~]*|\xff\xfe([\s -~]\0)*")


def check_size(name: object, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"{name} has {size >> 20} MB; keep to {MOST_BYTES >> 20}, or split it")


def as_stored(name: str, given: Any, dtype: DType, lenient: bool = False) -> Array:
    """Numbers of any type, if `dtype` holds them. If `lenient`, a byte may have either sign."""
    values = checks.on_host(name, plain(given))
    if values.dtype.kind not in "fiu":
        raise ValueError(f"{name} holds {values.dtype}; save {dtype} values")
    if dtype == FLOAT32:
        return checks.as_reals(name, values)
    if values.dtype.kind == "f" and np.any(values != np.rint(values)):
        raise NotWhole(f"{name} holds {values.dtype}; save {dtype} values, as they are stored")
    low, high = (-128, 255) if lenient and dtype.itemsize == 1 else LIMITS[dtype]
    remedy = f"use {low} to {high}, as the tensor is {dtype}"
    checks.require_all(name, values, (values >= low) & (values <= high), remedy)
    return values if values.dtype.kind != "f" else values.astype(np.int64)


def _from_npy(path: Path) -> Array:
    try:  # mapping checks the header's size against the file's before any memory is taken
        return np.array(np.lib.format.open_memmap(path, "r"))
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError) as error:
        raise ValueError(f"{path} is not an array written by numpy.save: {error}") from None


def _looks_like(data: bytes, kind: DType) -> bool:
    values = np.frombuffer(data, kind, len(data) // kind.itemsize)
    if kind.kind == "i":
        return bool(values.any() and values.min() >= -128 and values.max() <= 255)
    with np.errstate(invalid="ignore"):
        if kind == FLOAT32 and not values[::2].any():  # as with whole numbers in float64
            return False
        sizes = np.abs(values[values != 0])
        return bool(sizes.size and np.all((sizes > 1e-12) & (sizes < 1e6)))


def _wider_type(data: bytes, dtype: DType, size: int) -> str:
    """The type of which raw bytes look like whole samples, when they could be a batch too."""
    if len(data) > 8 and re.fullmatch(rb"[-\d.,\s]*\d[,\s][-\d.,\s]*", data[:4096]):
        return "text"
    if dtype == FLOAT32 and _looks_like(data, dtype):
        return ""
    for kind in map(np.dtype, ("int64", "int32", "int16", "float32", "float64")):
        is_whole = kind.itemsize > dtype.itemsize and len(data) % (size * kind.itemsize) == 0
        if is_whole and _looks_like(data, kind):
            return kind.name
    return ""


class Dump(NamedTuple):
    """The numbers in a file, in the type and the shape that the file gave them."""

    path: Path
    format: str
    values: Array
    text: Printout | None

    @staticmethod
    def read(
        path: PathLike, dtype: DType, size: int | None, format: str | None, lenient: bool = False
    ) -> "Dump":
        """Without `format`, a .npy header decides, or else the suffix. Other files are text,
        unless they are binary and have just the size of the values."""
        path = Path(path)
        checks.check_choice("format", format, (None, *FORMATS))
        check_size(path, path.stat().st_size)
        data = path.read_bytes()
        if format is None:
            format = "npy" if data[:6] == b"\x93NUMPY" else SUFFIXES.get(path.suffix.lower())
        if format is None and size and len(data) == size * dtype.itemsize:
            format = "text" if _TEXT.fullmatch(data) else "raw"
        if format == "npy":
            return Dump(path, format, _from_npy(path), None)
        if format == "raw":
            larger = size and len(data) > size * dtype.itemsize
            if size and larger and (kind := _wider_type(data, dtype, size)):
                raise ValueError(
                    f"{path} looks like {kind}, and not like raw {dtype} values; "
                    + ("name it .txt" if kind == "text" else "save it as .npy, which has a type")
                    + ", or pass --real" * (kind == "float32")
                )
            return Dump(path, format, from_bytes(path, data, dtype), None)
        if format is None and data[:1024].decode(errors="replace").count("\ufffd") > 64:
            raise ValueError(f"{path} is no text; save it as .npy, or if it is raw bytes, as .bin")
        text = Printout(path, size, format == "hex")
        for number, line in lines_of(io.BufferedReader(io.BytesIO(data)), len(data)):
            text.add(number, line)
        return Dump(path, format or "text", text.values(dtype, lenient), text)

    @property
    def note(self) -> str:
        skipped = self.text.skipped if self.text else []
        return f"as {self.format}" + (f", less {listed('line', skipped)}" if skipped else "")

    def shaped(self, dtype: DType, shape: Shape | None, batched: bool = False) -> Array:
        """The values, in `shape` if given. If `batched`, any count may replace its leading 1."""
        values, size = as_stored(str(self.path), self.values, dtype), math.prod(shape or ())
        cut = self.text and self.text.cut
        if not values.size:
            remedy = "; if it is raw bytes, name it .bin" * bool(self.text and self.text.skipped)
            raise ValueError(f"{self.path} holds no values{remedy}")
        if shape is None and not cut:
            return values.astype(dtype)
        if shape and batched and values.size % size == 0 and not cut:
            shape = (values.size // size, *shape[1:])
        elif shape is None or values.size != size:
            raise ValueError(
                f"{self.path}, read as {self.format}, has {values.size} values, but shape {shape} "
                f"takes {'a multiple of ' * batched}{size}"
                + (self.text.miscount(size) if self.text else "")
            )
        check_same_order(str(self.path), values.shape, shape)
        return values.astype(dtype).reshape(shape)
