"""`lowpcl diff`: where two runtimes part on one model."""

import argparse
from typing import Any

from ..core.presets import PRESETS
from ..diagnose.diff import diff
from ..models.tflite.read import load_tflite
from .inputs import INPUT_HELP, model_inputs


def _run(args: argparse.Namespace) -> None:
    model = load_tflite(args.model)
    print(diff(model, model_inputs(model, args.input), args.like))


def register(commands: Any) -> None:
    summary = "count, layer by layer, the bytes on which two runtimes differ"
    parser = commands.add_parser("diff", help=summary, description=summary)
    parser.add_argument("model", metavar="MODEL", help="a quantized .tflite file")
    parser.add_argument("--input", required=True, action="append", metavar="X", help=INPUT_HELP)
    parser.add_argument(
        "--like",
        required=True,
        nargs=2,
        choices=PRESETS,
        metavar=("A", "B"),
        help=f"two of {', '.join(PRESETS)}",
    )
    parser.set_defaults(run=_run)
