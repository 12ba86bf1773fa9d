"""Test vectors: inputs, parameters and expected outputs, for programs and for hardware."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.checks import FLOAT32, INT32, Array
from ..core.files import PathLike, check_writable, write_file
from ..core.presets import Like, as_preset
from ..core.stages import FixedPoint, bounds
from ..models.graph import Model
from ..models.inputs import Batch
from ..models.on_reference import BACKEND
from ..models.plans import reachable
from ..operators.weighted import WEIGHTED
from .subjects import Subject, Weighted, check_layer, layer_of_model, starting_point

FORMAT, VERSION = "lowpcl-vectors", 1


def _weighted_arrays(plan: Weighted) -> Iterator[tuple[str, Any]]:
    stage, channels = plan.step.stages.main, plan.shape[-1]
    yield "accumulators", plan.accumulators().astype(INT32)
    if isinstance(stage, FixedPoint):
        yield "multiplier", np.full(channels, stage.multiplier, INT32)
        yield "shift", np.full(channels, stage.shift, INT32)
    else:
        yield "real_multiplier", np.full(channels, stage.multiplier)
    yield from zip(("min", "max"), np.array(bounds(stage), INT32), strict=True)
    if plan.step.window is not None:
        for name in ("stride", "dilation", "padding"):
            yield name, np.array(getattr(plan.step.window, name), INT32)


def _numbered(role: str, count: int) -> list[str]:
    return [role, *(f"{role}{number}" for number in range(2, count + 1))]


def _layer_vectors(subject: Subject) -> tuple[dict[str, Any], dict[str, Any]]:
    """A layer's entry in the manifest, and its arrays."""
    layer, described = subject.planned.layer, subject.plan.tensors
    roles = _numbered("input", len(layer.inputs))
    if layer.operator in WEIGHTED:
        roles = ["input", "weights", "bias"]
    tensors = dict(zip(roles, layer.inputs, strict=False))
    tensors |= zip(_numbered("output", len(layer.outputs)), layer.outputs, strict=True)
    entry: dict[str, Any] = {"operator": layer.opcode, "options": dict(layer.options)}
    entry["tensors"], arrays = {r: described[i].name for r, i in tensors.items()}, {}
    for role, index in tensors.items():
        arrays[role] = subject.stored(index)
        if params := described[index].params:
            arrays[f"{role}_scale"] = np.asarray(params.scale, FLOAT32)
            arrays[f"{role}_zero_point"] = np.asarray(params.zero_point, INT32)
    if weighted := subject.weighted():
        arrays.update(_weighted_arrays(weighted))
        stages = weighted.step.stages
        entry["rounding"] = stages.main.rounding
        if rest := stages.leftover:
            entry["leftover"] = {"rounding": rest.rounding, "from_channel": stages.grouped}
    return entry, arrays


def _subjects(model: Model, x: Any, number: int | None, like: Like) -> Iterator[Subject]:
    """One layer, or all that can run, each with its results among its values."""
    if number is not None:
        subject = layer_of_model(model, starting_point(model, x), check_layer(model, number), like)
        yield subject._replace(values={**subject.values, **subject.results()})
        return
    start = starting_point(model, x)
    known = Batch(BACKEND.compute(model, start, reachable(model, start.values), like), start.size)
    for number, layer in enumerate(model.layers):
        tensors = [i for i in (*layer.inputs, *layer.outputs) if model.tensors[i].data is None]
        if not layer.problem and set(tensors) <= known.values.keys():
            yield Subject.of(model, number, known, like)


def _describe(name: str, array: Array) -> str:
    return f"// {name}: {array.dtype}, shape {list(array.shape)}"


def _c_header(prefix: str, manifest: str, arrays: dict[str, Array]) -> str:
    # A line of JSON is ASCII and cannot end in a backslash, so no name can leave its comment.
    lines = [f"// {line}" for line in manifest.splitlines()]
    guard = f"{prefix.upper()}_VECTORS_VERSION"
    lines += [f"#ifndef {guard}", f"#define {guard} {VERSION}", "", "#include <stdint.h>"]
    for name, array in arrays.items():
        kind = {"float32": "float", "float64": "double"}.get(array.dtype.name, f"{array.dtype}_t")
        words = [repr(v) + "f" * (kind == "float") for v in array.ravel().tolist()]
        text = words[0]
        if array.ndim:
            step = 16 if array.itemsize == 1 else 4
            rows = (", ".join(words[i : i + step]) for i in range(0, array.size, step))
            text = "{\n    " + ",\n    ".join(rows) + "\n}"
        size = f"[{array.size}]" * (array.ndim > 0)
        lines += ["", _describe(name, array)]
        if array.ndim > 1:
            sizes = ", ".join(map(str, array.shape))
            lines.append(f"static const int32_t {prefix}_{name}_shape[{array.ndim}] = {{{sizes}}};")
        lines.append(f"static const {kind} {prefix}_{name}{size} = {text};")
    return "\n".join([*lines, "", "#endif", ""])


def _hex_words(name: str, array: Array) -> bytes:
    words = array.astype(array.dtype.newbyteorder(">")).tobytes().hex("\n", array.itemsize)
    return f"// {FORMAT} {VERSION}\n{_describe(name, array)}\n{words}\n".encode()


def export(
    model: Model,
    x: Any,
    path: PathLike,
    *,
    layer: int | None = None,
    like: Like = "tflite-micro",
    overwrite: bool = False,
) -> list[Path]:
    """Write the inputs, parameters and expected outputs of every layer, or of one.

    `path` ends in .npz, or in .h for a C header. Without a suffix it is a folder, which gets one
    $readmemh file for each array. With `layer`, x is as in identify_layer. Returns the files.
    """
    checks.check_instance("model", model, Model)
    path = Path(path)
    if path.suffix not in (".npz", ".h", ""):
        raise ValueError(f"path is {path}; end it in .npz or .h, or name a folder for hex files")
    if not path.is_dir():
        check_writable(path, overwrite)
    entries, arrays = {}, dict[str, Any]()
    for subject in _subjects(model, x, layer, like):
        number = subject.planned.number
        entries[f"layer{number}"], found = _layer_vectors(subject)
        arrays |= {f"layer{number}_{role}": np.asarray(array) for role, array in found.items()}
    if empty := [name for name, array in arrays.items() if not array.size]:
        raise ValueError(f"{empty[0]} is empty; pass at least one input")
    content = {"format": FORMAT, "version": VERSION, "like": as_preset(like).name, **entries}
    manifest = json.dumps(content, indent=1, default=lambda value: np.asarray(value).tolist())

    if path.suffix == ".npz":
        np.savez_compressed(archive := io.BytesIO(), manifest=manifest, **arrays)
        files = {path: archive.getvalue()}
    elif path.suffix == ".h":
        prefix = re.sub("^(?![A-Za-z])", "v", "_".join(re.findall("[A-Za-z0-9]+", path.stem)))
        files = {path: _c_header(prefix, manifest, arrays).encode()}
    else:
        path.mkdir(exist_ok=True)
        files = {path / f"{name}.hex": _hex_words(name, array) for name, array in arrays.items()}
        files[path / "manifest.json"] = f"{manifest}\n".encode()
    for file in files:
        check_writable(file, overwrite)
    return [write_file(file, data, overwrite) for file, data in files.items()]
