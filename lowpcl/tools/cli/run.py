"""`lowpcl run`: a model's outputs, as a runtime computes them."""

import argparse
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.files import check_writable, write_file
from lowpcl.tools.diagnose.comparing.accuracy import top_classes
from lowpcl.tools.diagnose.partial_runs import name_left_out, what_can_run
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.on_reference import BACKEND

from .inputs import MODEL_HELP, add_input_options, add_like_option, open_model, read_inputs

_MOST_SHOWN = 1024


def _shown(model: Model, index: int, y: Array) -> Iterator[str]:
    """As `verify` reads it, so that what is no value stands in a comment."""
    tensor = model.tensors[index]
    scaled = f", scale {tensor.scale!s}, zero point {tensor.zero_point}" if tensor.params else ""
    yield f"tensor {index}  # {tensor.name!r}, {y.dtype} of shape {y.shape}{scaled}"
    yield np.array2string(y, 100, threshold=_MOST_SHOWN, floatmode="unique")
    classes = top_classes(model, index, y)
    if classes is not None and y.ndim <= 2 and classes.size < y.size:
        yield f"# top class: {np.array2string(classes, 10**6)[1:-1]}"


def _saved(path: Path, results: Mapping[int, Array]) -> bytes:
    file = io.BytesIO()
    if path.suffix.lower() == ".npz":
        arrays: dict[str, Any] = {f"tensor{index}": y for index, y in results.items()}
        np.savez(file, **arrays)
    else:
        np.save(file, next(iter(results.values())))
    return file.getvalue()


def _run(args: argparse.Namespace) -> None:
    model = open_model(args.model)
    start, preset = read_inputs(model, args), model.preset(args.like)
    known, left_out = what_can_run(model, start.values, preset)
    wanted = [index for index in model.outputs if index in known]
    if len(wanted) < len(model.outputs):  # then show how far it gets
        reached = (i for number in left_out for i in model.layers[number].inputs if i in known)
        wanted = list(dict.fromkeys([*wanted, *(i for i in reached if i not in start.values)]))
    if not wanted:
        raise ValueError(" ".join(["nothing can be computed.", *name_left_out(left_out)]))
    if args.out:
        suffixes = (".npz", ".npy")[: 1 + (len(wanted) == 1)]
        if check_writable(args.out, args.overwrite).suffix.lower() not in suffixes:
            raise ValueError(f"--out is {args.out}; end it in {' or '.join(suffixes)}")
    results = BACKEND.compute(model, start, wanted, preset)
    print(f"Ran like {preset.name}.", *name_left_out(left_out), sep="\n")
    for index, y in results.items():
        print(*_shown(model, index, y), sep="\n")
    if args.out:
        print(f"wrote {write_file(args.out, _saved(args.out, results), args.overwrite)}")


def register(commands: Any) -> None:
    summary = "print a model's outputs, as a runtime computes them"
    parser = commands.add_parser("run", help=summary, description=summary)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_input_options(parser)
    add_like_option(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="save them as .npy or .npz")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    parser.set_defaults(run=_run)
