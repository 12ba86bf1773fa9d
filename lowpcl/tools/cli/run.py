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
from lowpcl.tools.diagnose.sentences import distinct, listed
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import fitted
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
    model = open_model(args.model, args.signature)
    start = read_inputs(model, args)
    model = fitted(model, start.values)
    preset = model.preset(args.like)
    if args.out:
        suffixes = (".npz", ".npy") if len(model.outputs) == 1 else (".npz",)
        if check_writable(args.out, args.overwrite).suffix.lower() not in suffixes:
            raise ValueError(f"--out is {args.out}; end it in {' or '.join(suffixes)}")
    known, left_out = what_can_run(model, start.values, preset)
    wanted = [index for index in model.outputs if index in known]
    if missing := [index for index in model.outputs if index not in known]:
        reached = (i for number in left_out for i in model.layers[number].inputs if i in known)
        wanted += [index for index in reached if index not in start.values]  # how far it gets
    results = BACKEND.compute(model, start, distinct(wanted), preset) if wanted else {}
    print(f"Ran like {preset.name}.", *name_left_out(left_out), sep="\n")
    for index, y in results.items():
        print(*_shown(model, index, y), sep="\n")
    if missing:
        raise ValueError(
            f"the output, {listed('tensor', missing)}, cannot be computed, so nothing is saved; "
            "--given takes the results of the layers that are left out"
        )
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
