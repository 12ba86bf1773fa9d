"""A model's input from a picture, from a file of numbers, or from a seed.

Each function returns the stored values, and a sentence that says how they came about.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT8, LIMITS, UINT8, Array, Shape
from lowpcl.core.values import QParams
from lowpcl.reference.quantization import quantize
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.plans import batched
from lowpcl.tools.networks.tensors import TensorInfo

from .dumps import Dump, as_stored
from .printouts import Printout

if TYPE_CHECKING:
    from PIL.Image import Image

PICTURES = (".png", ".jpg", ".jpeg")


def _described(values: Array) -> str:
    return f"{values.dtype} of shape {values.shape}"


def real_range(model: Model, index: int) -> tuple[float, float]:
    """The ends of what an input can hold, or else of what the layer that quantizes it can."""
    quantizers = (a for a in model.layers if a.operator == "quantize" and a.inputs == (index,))
    for tensor in (model.tensors[i] for i in (index, *(a.output for a in quantizers))):
        if tensor.params:
            low, high = LIMITS[tensor.dtype]
            scale, zero_point = float(tensor.scale), tensor.zero_point
            return (low - zero_point) * scale, (high - zero_point) * scale
    return LIMITS[tensor.dtype] if tensor.dtype in BYTE_TYPES else (0, 1)


def seeded(model: Model, index: int, seed: int, position: int) -> tuple[Array, str]:
    """For the tensor with this index, which is at this position among the inputs."""
    generator = np.random.RandomState(seed + position)  # the same in every release of numpy
    tensor = model.tensors[index]
    low, high = LIMITS[tensor.dtype] if tensor.params else real_range(model, index)
    values: Array
    if tensor.dtype == FLOAT32:
        values = generator.uniform(low, high, tensor.shape)
    else:
        values = generator.randint(int(low), int(high) + 1, tensor.shape, np.int64)
    x = np.asarray(values, tensor.dtype)
    name = f"Input {position + 1}" if position else "The input"
    return x, f"{name} is random, from seed {seed}: {_described(x)}, from {low:g} to {high:g}."


def _from_reals(real: Array, tensor: TensorInfo) -> tuple[Array, float]:
    """The stored values, and the share of them that was clipped."""
    if tensor.dtype == FLOAT32:
        return real.astype(FLOAT32), 0
    to, (low, high) = tensor.params or QParams(1.0, 0, tensor.dtype), LIMITS[tensor.dtype]
    steps = real / np.float64(to.scale) + to.zero_point
    clipped = np.mean((steps < low - 0.501) | (steps > high + 0.501))
    return np.asarray(quantize(real, to).values), float(clipped)


def _how_quantized(tensor: TensorInfo, clipped: float) -> str:
    if tensor.params is None:
        return ""
    how = f", quantized to {tensor.dtype} with scale {tensor.scale!s}"
    return f"{how} and zero point {tensor.zero_point} ({clipped:.1%} clipped)"


def _on_a_ground(image: "Image") -> "tuple[Image, str]":
    """On white, as viewers show it, unless that would hide all the ink."""
    from PIL.Image import alpha_composite, new

    for ground in ("white", "black"):
        flat = alpha_composite(new("RGBA", image.size, ground), image)
        if np.asarray(flat).min() < 255:
            break
    return flat, ground


def _pixels(path: Path, height: int, width: int, channels: int) -> tuple[Array, str]:
    """[height, width, channels], from 0 to 255. A size of 0 is the picture's own."""
    from PIL import Image, ImageOps  # only now, as it is slow to import

    try:
        with Image.open(path, formats=("PNG", "JPEG")) as file:
            image = ImageOps.exif_transpose(file) or file
            found = f"a {image.width}x{image.height} {file.format} in mode {image.mode}"
            if image.mode.startswith("I"):  # 16-bit grey, which convert would clip
                image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            if image.has_transparency_data:
                image, ground = _on_a_ground(image.convert("RGBA"))
                found += f", on {ground}"
            image = image.convert("RGB" if channels == 3 else "L")
    except FileNotFoundError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} is no PNG or JPEG that can be read: {error}") from None
    found += f", taken as {'RGB' if channels == 3 else 'grey'}"
    width, height = width or image.width, height or image.height
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        found += f" and resized to {width}x{height} (bilinear, with no cropping)"
    return np.asarray(image).reshape(height, width, channels), found


def from_picture(
    path: Path, tensor: TensorInfo, span: Sequence[float], pattern: Shape = ()
) -> tuple[Array, str]:
    """Black and white become the real values in `span`. In `pattern`, an open size is 0."""
    sizes = (1, *pattern[1:]) if pattern else tensor.shape
    shape = (*sizes, 1) if len(sizes) == 3 else sizes
    is_image = len(shape) == 4 and shape[0] == 1 and {shape[1], shape[3]} & {1, 3}
    if not is_image or (tensor.params is None and tensor.dtype not in (FLOAT32, *BYTE_TYPES)):
        raise ValueError(
            f"{path} is a picture, but the model takes {tensor.dtype} of shape {tensor.shape}, "
            "which is no grey or RGB image; save the input as .npy"
        )
    order = (0, 1, 2) if shape[3] in (1, 3) else (1, 2, 0)
    pixels, found = _pixels(path, *(shape[1 + axis] for axis in order))
    black, white = span
    real = black + pixels.transpose(np.argsort(order)) / 255 * (white - black)
    x, clipped = _from_reals(real[None] if len(sizes) == 4 else real[None, ..., 0], tensor)
    return x, (
        f"Read {path}, {found}. Pixels 0 to 255 stand for {black:.6g} to {white:.6g}"
        f"{_how_quantized(tensor, clipped)}. The input is {_described(x)}."
    )


def _are_real(dump: Dump, values: Array, tensor: TensorInfo) -> bool:
    """Of floats. Text may write stored values as floats, as numpy.savetxt does."""
    if np.any(values != np.rint(values)):
        return True
    (x, clipped), (low, high) = _from_reals(values, tensor), LIMITS[tensor.dtype]
    if np.array_equal(x, values) or (clipped and dump.format == "text"):
        return False
    if low <= values.min() and values.max() <= high:
        raise ValueError(
            f"{dump.path} holds whole numbers as floats, which may be stored or real values; "
            f"save them as {tensor.dtype}, or pass --real"
        )
    return True


def _with_own_sizes(tensor: TensorInfo, dump: Dump, pattern: Shape, batch: int) -> TensorInfo:
    """An array has all its sizes. Of a flat file's, the count gives one."""
    if not isinstance(dump.content, Printout) and dump.content.ndim == len(pattern):
        return replace(tensor, shape=dump.content.shape)
    first, *rest = pattern
    if rest.count(0) > 1:
        raise ValueError(f"{dump.path} has no shape, and the model leaves it open; save it as .npy")
    count = dump.content.order.size if isinstance(dump.content, Printout) else dump.content.size
    missing = max(count // batch // math.prod(filter(None, pattern)), 1)
    return replace(tensor, shape=(first or 1, *(size or missing for size in rest)))


def from_numbers(
    path: Path, tensor: TensorInfo, real: bool, batch: int | None = None, pattern: Shape = ()
) -> tuple[Array, str]:
    """Fractions are real values, and so is anything if `real` is set. Without `batch`, only an
    array's own shape can say that it holds several inputs. In `pattern`, an open size is 0."""
    is_quantized = tensor.params is not None
    dtype = FLOAT32 if real and is_quantized else tensor.dtype
    is_open = 0 in pattern[1:]
    dump = Dump.read(path, dtype, None if is_open else batched(tensor, batch or 1).size, None)
    if is_open:
        tensor = _with_own_sizes(tensor, dump, pattern, batch or 1)
    if isinstance(content := dump.content, Printout):
        kind = FLOAT32 if is_quantized and content.has_reals() else dtype
    else:
        kind = content.dtype
        if batch is None and content.ndim > 1 and tensor.shape[:1] == (1,):
            batch = content.size // tensor.size
    if (kind, tensor.dtype) == (UINT8, INT8) and not real:
        raise ValueError(
            f"{path} holds uint8, but the input is int8; subtract 128 if these are pixels, or pass "
            "--real if they are real values"
        )
    remedy = "; if it holds several inputs, say how many with --batch"
    if dump.format == "raw":
        remedy += f". If it holds no {dtype}, save it as .npy, or for float32 pass --real"
    shape = batched(tensor, batch or 1).shape
    values = dump.shaped(FLOAT32 if is_quantized and kind.kind == "f" else dtype, shape, remedy)
    read = f"Read {path} {dump.note}: {kind} of shape {shape}"
    if shape != tensor.shape:
        read += f", a batch of {batch}"
    if values.dtype != tensor.dtype and (real or _are_real(dump, values, tensor)):
        x, clipped = _from_reals(values, tensor)
        return x, f"{read}. These are real values{_how_quantized(tensor, clipped)}."
    x = as_stored(str(path), values, tensor.dtype).astype(tensor.dtype)
    return x, f"{read}." if kind == x.dtype else f"{read}, as {x.dtype}."
