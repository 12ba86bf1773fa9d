"""A model's input from a picture, from a file of numbers, or from a seed.

Each function returns the stored values, and a sentence that says how they came about.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT8, LIMITS, UINT8, Array
from lowpcl.core.tensors import TensorInfo
from lowpcl.core.values import QParams
from lowpcl.reference.quantization import quantize
from lowpcl.tools.networks.graph import Model

from .dumps import Dump
from .printouts import NotWhole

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


def _pixels(path: Path, height: int, width: int, channels: int) -> tuple[Array, str]:
    """[height, width, channels], from 0 to 255."""
    from PIL import Image, ImageOps  # only now, as it is slow to import

    try:
        with Image.open(path, formats=("PNG", "JPEG")) as file:
            image = ImageOps.exif_transpose(file) or file
            found = f"a {image.width}x{image.height} {file.format} in mode {image.mode}"
            if image.mode.startswith("I"):  # 16-bit grey, which convert would clip
                image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            image = image.convert("RGB" if channels == 3 else "L")
    except FileNotFoundError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} is no PNG or JPEG that can be read: {error}") from None
    found += f", taken as {'RGB' if channels == 3 else 'grey'}"
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        found += f" and resized to {width}x{height} (bilinear, with no cropping)"
    return np.asarray(image).reshape(height, width, channels), found


def from_picture(path: Path, tensor: TensorInfo, span: Sequence[float]) -> tuple[Array, str]:
    """Black and white become the real values in `span`."""
    shape = (*tensor.shape, 1) if len(tensor.shape) == 3 else tensor.shape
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
    x, clipped = _from_reals(real.reshape(tensor.shape), tensor)
    return x, (
        f"Read {path}, {found}. Pixels 0 to 255 stand for {black:.6g} to {white:.6g}"
        f"{_how_quantized(tensor, clipped)}. The input is {_described(x)}."
    )


def from_numbers(path: Path, tensor: TensorInfo, real: bool) -> tuple[Array, str]:
    """Fractions and arrays of floats are real values, and so is anything if `real` is set."""
    dtype = FLOAT32 if real and tensor.params else tensor.dtype
    try:
        dump = Dump.read(path, dtype, tensor.size, None)
    except NotWhole as error:
        if tensor.params is None or not path.is_file():  # a pipe can only be read once
            raise NotWhole(f"{error}, or pass --real" if tensor.params else error) from None
        return from_numbers(path, tensor, real=True)
    is_real = tensor.params is not None and dump.values.dtype.kind == "f"
    values = dump.shaped(FLOAT32 if is_real else dtype, tensor.shape, tensor.shape[:1] == (1,))
    if dump.format == "npy" and (dump.values.dtype, tensor.dtype) == (UINT8, INT8) and not real:
        raise ValueError(
            f"{path} holds uint8, but the input is int8; subtract 128 if these are pixels, or pass "
            "--real if they are real values"
        )
    kind = dump.values.dtype if dump.format == "npy" else values.dtype
    batch = f", a batch of {len(values)}" if values.shape != tensor.shape else ""
    read = f"Read {path} {dump.note}: {kind} of shape {values.shape}{batch}"
    if values.dtype == tensor.dtype:
        return values, f"{read}{f', as {values.dtype}' * (kind != values.dtype)}."
    x, clipped = _from_reals(values, tensor)
    if clipped and not real and np.array_equal(values, values.clip(*LIMITS[x.dtype]).round()):
        raise ValueError(
            f"{path} holds whole numbers as {kind}, which may be stored or real values; "
            f"save them as {tensor.dtype}, or pass --real"
        )
    return x, f"{read}. These are real values{_how_quantized(tensor, clipped)}."
