"""The tensors of a GGUF file, which is llama.cpp's format."""

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from lowpcl.core.block_arrays import BlockParams, BlockQArray, from_packed
from lowpcl.core.checks import Array
from lowpcl.core.files import PathLike
from lowpcl.core.tables import Table, Tabular

if TYPE_CHECKING:
    from gguf import ReaderTensor

_BLOCK = 32
# A block in the file is a float16 scale, and then its weights as a BlockQArray holds them.
_KEPT_QUANTIZED = {"Q4_0": ("int4", np.uint8, 16), "Q8_0": ("int8", np.int8, 32)}


def _shape(tensor: "ReaderTensor") -> tuple[int, ...]:
    """The file lists the innermost axis first."""
    return tuple(reversed(tensor.shape.tolist()))


def _as_blocks(tensor: "ReaderTensor") -> BlockQArray:
    dtype, byte, count = _KEPT_QUANTIZED[tensor.tensor_type.name]
    blocks = np.asarray(tensor.data).view([("scale", "<f2"), ("values", byte, count)])
    params = BlockParams(blocks["scale"], 0, dtype, _BLOCK, _shape(tensor)[-1])
    return from_packed(blocks["values"], params)


def _as_float32(tensor: "ReaderTensor") -> Array:
    from gguf import quants

    data = np.asarray(tensor.data)
    if data.dtype != np.uint8:  # plain numbers
        return data.astype(np.float32, copy=False)
    try:
        return np.asarray(quants.dequantize(data, tensor.tensor_type), np.float32)
    except NotImplementedError:
        raise ValueError(
            f"{tensor.name!r} has the type {tensor.tensor_type.name}, which the gguf package "
            "cannot decode; use a file in another type, such as Q4_0"
        ) from None


class GgufTensors(Tabular, Mapping[str, BlockQArray | Array]):
    """A file's tensors by name. Nothing of a tensor is read until it is used."""

    def __init__(self, path: PathLike, tensors: "list[ReaderTensor]") -> None:
        self._path = path
        self._tensors = {tensor.name: tensor for tensor in tensors}
        # The same object each time, so that a device lays it out only once.
        self._blocks = {
            t.name: _as_blocks(t) for t in tensors if t.tensor_type.name in _KEPT_QUANTIZED
        }

    def __getitem__(self, name: str) -> BlockQArray | Array:
        if name in self._blocks:
            return self._blocks[name]
        return _as_float32(self._tensors[name])

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def _table(self) -> Table:
        rows = [
            (name, _shape(t), t.tensor_type.name, "blocks" if name in self._blocks else "float32")
            for name, t in self._tensors.items()
        ]
        return Table(("tensor", "shape", "in the file", "comes as"), rows, str(self._path))


def load_gguf(path: PathLike) -> GgufTensors:
    """The tensors of a .gguf file by name, with matrices as [outputs, inputs].

    Q4_0 and Q8_0 tensors are BlockQArrays over the file's own bytes, which are mapped and not
    read. A tensor of any other type is converted to float32 each time that it is asked for.
    """
    try:
        import gguf
    except ImportError:
        raise ImportError("load_gguf needs the gguf package; pip install 'lowpcl[gguf]'") from None

    with open(path, "rb") as file:
        start, size = file.read(4), os.fstat(file.fileno()).st_size
    if start != b"GGUF":
        raise ValueError(f"{path} is not a GGUF file: it starts with {start!r}, and not b'GGUF'")

    class Reader(gguf.GGUFReader):  # type: ignore[misc, unused-ignore]
        """The package's own reader goes on past the end of a file."""

        def _get(self, offset: int, dtype: DTypeLike, count: int = 1, **order: str) -> Array:  # type: ignore[override, unused-ignore]
            end = int(offset) + np.dtype(dtype).itemsize * int(count)
            if end > size:
                raise EOFError(f"it has {size:,} bytes, but needs at least {end:,}")
            return super()._get(offset, dtype, count, **order)  # type: ignore[arg-type, no-any-return, unused-ignore]

    try:
        reader = Reader(path)
    except EOFError as error:
        raise ValueError(f"{path} is cut short: {error}; download or copy it again") from None
    except (ValueError, KeyError, IndexError, OverflowError) as error:
        raise ValueError(f"{path} is damaged, or newer than the gguf package: {error}") from None
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise ValueError(f"{path} is big-endian; convert it with gguf-convert-endian")
    return GgufTensors(path, reader.tensors)
