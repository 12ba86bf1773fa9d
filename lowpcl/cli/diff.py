"""`lowpcl diff`: where two runtimes part on one model."""

import argparse
from typing import Any

import numpy as np

from ..core.checks import Array
from ..core.presets import PRESETS
from ..diagnose.diff import diff
from ..models.read import load_tflite


def _load(path: str) -> Array:
    with open(path, "rb") as file:
        try:
            return np.asarray(np.lib.format.read_array(file))
        except (ValueError, MemoryError) as error:
            raise ValueError(f"{path} is not an array written by numpy.save: {error}") from None


def _run(args: argparse.Namespace) -> None:
    model, inputs = load_tflite(args.model), [_load(path) for path in args.input]
    if len(inputs) != len(model.inputs):
        raise ValueError(f"--input names {len(inputs)} files; the model takes {len(model.inputs)}")
    print(diff(model, inputs if len(inputs) > 1 else inputs[0], args.like))


def register(commands: Any) -> None:
    summary = "count, layer by layer, the bytes on which two runtimes differ"
    parser = commands.add_parser("diff", help=summary, description=summary)
    parser.add_argument("model", metavar="MODEL", help="a quantized .tflite file")
    parser.add_argument(
        "--input",
        required=True,
        action="append",
        metavar="X",
        help="a .npy file with an input or a batch; repeat it for a model with several inputs",
    )
    parser.add_argument(
        "--like",
        required=True,
        nargs=2,
        choices=PRESETS,
        metavar=("A", "B"),
        help=f"two of {', '.join(PRESETS)}",
    )
    parser.set_defaults(run=_run)
