"""Test vectors: inputs, parameters and expected outputs, for programs and for hardware."""

import contextlib
import io
import json
import os
import re
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lowpcl.core.checks import FLOAT32, INT32, INT64, Array
from lowpcl.core.files import PathLike, check_writable
from lowpcl.core.rounding import held_to
from lowpcl.core.scaling import clamp_limits
from lowpcl.core.stages import FixedPoint, FloatBias, Stage, bounds
from lowpcl.presets import Like
from lowpcl.presets.weighted import WEIGHTED
from lowpcl.tools.diagnose.explaining.weightless_layers import PAIRWISE, constants_of
from lowpcl.tools.diagnose.partial_runs import name_left_out, only_moves, run_what_can
from lowpcl.tools.diagnose.reading.printouts import FORMAT, VERSION
from lowpcl.tools.diagnose.studied_layer import Subject, layer_of_model, starting_point
from lowpcl.tools.diagnose.weighted_terms import Weighted
from lowpcl.tools.files import write_files
from lowpcl.tools.networks.graph import OWN, Model
from lowpcl.tools.networks.inputs import Batch, fitted
from lowpcl.tools.networks.layers import arguments, is_close
from lowpcl.tools.networks.operators.elementwise.addition_formulas import CommonScale, SumWeights
from lowpcl.tools.networks.operators.reducing.softmax import FixedPointSoftmax
from lowpcl.tools.networks.plans import make_plan, reachable

from . import testbenches

_MARK = f"// {FORMAT} {VERSION}\n".encode()  # the first line of each file in a folder
Named: TypeAlias = Iterator[tuple[str, Any]]
_C_TYPES = {"bool": "uint8_t", "float16": "float", "float32": "float", "float64": "double"}
_C_PRINTERS = """
// lowpcl_print_int8("layer", 3, values, count) prints a tensor as `lowpcl verify` reads it.
// To print with another function than printf, define LOWPCL_PRINTF first.
#if !defined(LOWPCL_PRINTF) && __STDC_HOSTED__
#include <stdio.h>
#define LOWPCL_PRINTF printf
#endif
#if defined(LOWPCL_PRINTF) && !defined(LOWPCL_PRINTER)
#define LOWPCL_PRINTER(name, type, format, printed) \\
    static inline void name(const char *kind, int number, const type *values, long count) { \\
        long i; \\
        LOWPCL_PRINTF("\\n%s %d", kind, number); \\
        for (i = 0; i < count; i++) \\
            LOWPCL_PRINTF("%c" format, i % 16 ? ' ' : '\\n', (printed)values[i]); \\
        LOWPCL_PRINTF("\\n"); \\
    }
LOWPCL_PRINTER(lowpcl_print_int8, int8_t, "%d", int)
LOWPCL_PRINTER(lowpcl_print_uint8, uint8_t, "%d", int)
LOWPCL_PRINTER(lowpcl_print_int16, int16_t, "%d", int)
LOWPCL_PRINTER(lowpcl_print_int32, int32_t, "%ld", long)
LOWPCL_PRINTER(lowpcl_print_float32, float, "%.9g", double)
#endif"""


def _integers(**values: Any) -> Named:
    return ((name, np.asarray(value, INT32)) for name, value in values.items())


def _stage_arrays(stage: Stage, shape: tuple[int, ...] = ()) -> Named:
    if isinstance(stage, FixedPoint):
        multiplier, shift = np.full(shape, stage.multiplier), np.full(shape, stage.shift)
        yield from _integers(multiplier=multiplier, shift=shift)
    elif not isinstance(stage, FloatBias):  # that takes the scales and the bias themselves
        yield "real_multiplier", np.full(shape, stage.multiplier)


def _weighted_arrays(subject: Subject, weighted: Weighted) -> Named:
    layer, step = subject.planned.layer, weighted.step
    sums, stage = layer.to_file(layer.output, weighted.accumulators()), step.stages.main
    dtype = INT32 if stage.accumulator <= 32 else INT64
    yield "accumulators", held_to(sums, stage.accumulator, stage.overflow).astype(dtype)
    yield from _stage_arrays(stage, weighted.shape[-1:])
    low, high = bounds(stage)
    yield from _integers(min=low, max=high)
    if window := step.window:
        yield from _integers(stride=window.stride, dilation=window.dilation, padding=window.padding)


def _pairwise_arrays(subject: Subject) -> Named:
    layer, rule = subject.planned.layer, subject.rules()[-1]
    low, high = clamp_limits(layer.options.get("activation"), subject.y.per_tensor, rule.bounds)
    c = constants_of(layer.operator, rule, (low, high), *arguments(layer, subject.plan.tensors))
    if isinstance(c, CommonScale | SumWeights):
        yield from _integers(input_multiplier=c.multipliers[0], input2_multiplier=c.multipliers[1])
    if isinstance(c, CommonScale):
        yield from _integers(input_shift=c.shifts[0], input2_shift=c.shifts[1])
        yield from _integers(left_shift=c.left_shift)
        yield from _stage_arrays(c.stage)
    elif isinstance(c, SumWeights):
        yield from _integers(shift=c.shift)
    elif c:
        yield from _stage_arrays(c)
    yield from _integers(min=low, max=high)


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
    if is_close(subject.planned.book):
        entry["close"] = True
    for role, index in tensors.items():
        if not described[index].size and described[index].data is not None:
            continue  # ONNX has empty constants for operands that are not used
        arrays[role] = subject.stored(index)
        if params := described[index].params:
            arrays[f"{role}_scale"] = np.asarray(params.scale, FLOAT32)
            arrays[f"{role}_zero_point"] = np.asarray(params.zero_point, INT32)
    if subject.runs_as_written:
        entry["rounding"] = "as_written"
    elif weighted := subject.weighted():
        arrays.update(_weighted_arrays(subject, weighted))
        stages = weighted.step.stages
        entry["rounding"] = stages.main.rounding
        if stages.main.holds:
            entry["accumulator"] = {
                "bits": stages.main.accumulator,
                "overflow": stages.main.overflow,
            }
        if weighted.step.saturates:
            entry["saturating_pairs"] = True
        if rest := stages.leftover:
            entry["leftover"] = {"rounding": rest.rounding, "from_channel": stages.grouped}
    elif layer.operator in PAIRWISE and subject.y.params:
        arrays.update(_pairwise_arrays(subject))
        entry["rounding"] = (rule := subject.rules()[-1]).rounding
        if rule.leftover:
            entry["leftover"] = {"rounding": rule.leftover, "group": rule.group}
    elif isinstance(step := subject.step, FixedPointSoftmax):
        arrays.update(_integers(multiplier=step.multiplier, shift=-step.left, diff_min=-step.reach))
        entry["rounding"] = "fixed_point"
    return entry, arrays


def _subjects(
    model: Model, start: Batch, number: int | None, like: Like
) -> tuple[list[Subject], dict[int, str]]:
    """One layer, or all that can run, with their results among their values. And the others."""

    def computed(subject: Subject) -> Subject:
        return subject._replace(values={**subject.values, **subject.results()})

    if number is not None:
        return [computed(layer_of_model(model, start, number, like))], {}
    known, left_out = run_what_can(model, start, like)
    subjects = []
    for number, layer in enumerate(model.layers):
        if number not in left_out:
            subject = Subject.of(model, number, known, like)
            is_given = not start.values.keys().isdisjoint(layer.outputs)
            subjects.append(computed(subject) if is_given else subject)
    if left_out and only_moves(subjects):
        raise ValueError(
            " ".join(["no layer that computes can be exported.", *name_left_out(left_out)])
        )
    return subjects, left_out


def _as_json(option: object) -> object:
    return option.tolist() if isinstance(option, np.ndarray | np.generic) else str(option)


def _describe(name: str, array: Array) -> str:
    return f"// {name}: {array.dtype}, shape {list(array.shape)}"


def _c_words(array: Array) -> list[str]:
    if array.dtype.kind != "f":
        return [str(int(value)) for value in array.ravel().tolist()]
    suffix = "" if array.dtype == np.float64 else "f"
    special = {"inf": "(1e300 * 1e300)", "-inf": "(-1e300 * 1e300)", "nan": "(1e300 * 1e300 * 0)"}
    return [special.get(word, word + suffix) for word in map(repr, array.ravel().tolist())]


def _c_header(prefix: str, manifest: str, arrays: dict[str, Array]) -> str:
    # A line of JSON is ASCII and cannot end in a backslash, so no name can leave its comment.
    lines = [f"// {line}" for line in manifest.splitlines()]
    guard = f"{prefix.upper()}_VECTORS_VERSION"
    lines += [
        f"#ifndef {guard}",
        f"#define {guard} {VERSION}",
        "",
        "#include <stdint.h>",
        _C_PRINTERS,
    ]
    for name, array in arrays.items():
        kind = _C_TYPES.get(array.dtype.name, f"{array.dtype}_t")
        words = _c_words(array)
        text = words[0]
        if array.ndim:
            step = 16 if array.itemsize == 1 else 4
            rows = (", ".join(words[i : i + step]) for i in range(0, array.size, step))
            text = "{\n    " + ",\n    ".join(rows) + "\n}"
        size = f"[{array.size}]" if array.ndim else ""
        lines += ["", _describe(name, array)]
        if array.ndim:
            lines.append(f"#define {prefix.upper()}_{name.upper()}_SIZE {array.size}")
        if array.ndim > 1:
            sizes = ", ".join(map(str, array.shape))
            lines.append(f"static const int32_t {prefix}_{name}_shape[{array.ndim}] = {{{sizes}}};")
        lines.append(f"static const {kind} {prefix}_{name}{size} = {text};")
    return "\n".join([*lines, "", "#endif", ""])


def _marked(title: str, body: bytes) -> bytes:
    """A folder's file. Its checksum shows later whether someone has changed it."""
    return _MARK + f"{title}, crc32 {zlib.crc32(title.encode() + body):08x}\n".encode() + body


def _hex_words(name: str, array: Array) -> bytes:
    words = array.astype(array.dtype.newbyteorder(">")).tobytes().hex("\n", array.itemsize)
    return _marked(_describe(name, array), f"{words}\n".encode())


def _form(name: PathLike) -> str:
    """The suffix .npz or .h, or nothing for a folder, whose name may be like run.v2."""
    path = Path(name)
    if path.is_dir() or os.fspath(name).endswith(("/", os.sep)):
        return ""
    if (suffix := path.suffix.lower()) in (".npz", ".h"):
        return suffix
    if re.fullmatch(r"\.[a-z]{1,4}", suffix):
        raise ValueError(f"path is {path}; end it in .npz or .h, or in / for a folder of hex files")
    return ""


def _is_as_exported(file: Path) -> bool:
    content = file.read_bytes() if file.is_file() else b""
    parts = re.fullmatch(rb"[^\n]*\n([ -~]*), crc32 \w+\n(.*)", content, re.DOTALL)
    return parts is not None and content == _marked(parts[1].decode(), parts[2])


def _write_folder(folder: Path, files: dict[Path, bytes], overwrite: bool) -> list[str]:
    """What an earlier export wrote goes, unless it was changed. Returns a note on that."""
    with contextlib.ExitStack() as undo:
        if not (target := Path(os.path.realpath(folder))).is_dir():
            target.mkdir()
            undo.callback(target.rmdir)
        earlier = sorted({*folder.glob("layer*_*.hex"), *folder.glob("testbench.v")} - {*files})
        stale = [file for file in earlier if _is_as_exported(file)]
        write_files(files, overwrite, stale)
        undo.pop_all()
    kept = ", ".join(file.name for file in earlier if file not in stale)
    return [f"Kept as they are, though this export has no such files: {kept}."] if kept else []


def write_vectors(
    model: Model,
    start: Batch,
    name: PathLike,
    layer: int | None,
    like: Like,
    testbench: bool,
    overwrite: bool,
) -> tuple[list[Path], list[str], list[str]]:
    """As export. Returns the files, the lines on layers left out, and those on files kept."""
    path, form = Path(name), _form(name)
    if not path.is_dir():
        check_writable(path, overwrite and bool(form))
    if testbench and form == ".npz":
        raise ValueError(f"path is {path}, but a testbench goes with a .h file or a folder")
    subjects, left_out = _subjects(model.under(like), start, layer, like)
    entries, arrays = dict[str, Any](), dict[str, Any]()
    for subject in subjects:
        number = subject.planned.number
        entries[f"layer{number}"], found = _layer_vectors(subject)
        arrays |= {f"layer{number}_{role}": np.asarray(array) for role, array in found.items()}
    if empty := [name for name, array in arrays.items() if not array.size]:
        raise ValueError(f"{empty[0]} is empty; pass at least one input")
    entries |= {"left_out": left_out} if left_out else {}
    content = {"format": FORMAT, "version": VERSION, "like": model.preset(like).name, **entries}
    manifest = json.dumps(content, indent=1, default=_as_json)

    notes, kept = name_left_out(left_out), []
    if testbench:
        notes += name_left_out(testbenches.left_out(subjects), "Not in the testbench")
    if form == ".npz":
        np.savez_compressed(archive := io.BytesIO(), manifest=manifest, **arrays)
        write_files(files := {path: archive.getvalue()}, overwrite)
    elif form == ".h":
        prefix = re.sub("^(?![A-Za-z])", "v", "_".join(re.findall("[A-Za-z0-9]+", path.stem)))
        files = {path: _c_header(prefix, manifest, arrays).encode()}
        if testbench:
            source = testbenches.in_c(subjects, path.name, prefix)
            files[path.with_name(f"{path.stem}_testbench.c")] = source
        write_files(files, overwrite)
    else:
        files = {path / f"{name}.hex": _hex_words(name, array) for name, array in arrays.items()}
        files[path / "manifest.json"] = f"{manifest}\n".encode()
        if testbench:
            files[path / "testbench.v"] = _marked(
                "// testbench.v", testbenches.in_verilog(subjects)
            )
        kept = _write_folder(path, files, overwrite)
    return list(files), notes, kept


def export(
    model: Model,
    x: Any,
    path: PathLike,
    *,
    layer: int | None = None,
    like: Like = OWN,
    given: Mapping[int, Any] | None = None,
    testbench: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write the inputs, parameters and expected outputs of every layer, or of one.

    `path` ends in .npz, or in .h for a C header. Otherwise it is a folder, which gets one $readmemh
    file for each array. `testbench` adds an example in C or in Verilog. x and `given` are as in
    identify_layer. Unsupported layers are left out, with a warning. Returns the files.
    """
    model = fitted(model, x)
    start = starting_point(model, x, given)
    if layer is None:  # planning raises if the preset that the caller chose lacks a rule
        wanted = reachable(model, start.values)
        _ = make_plan(model, start.values, wanted, model.preset(like), start.size).steps
    files, left_out, _ = write_vectors(model, start, path, layer, like, testbench, overwrite)
    if left_out:
        warnings.warn(" ".join(left_out), stacklevel=2)
    return files
