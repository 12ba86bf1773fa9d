"""`lowpcl diff`: where runtimes part on one model."""

import argparse
from pathlib import Path
from typing import Any

from lowpcl.tools.diagnose.comparing.diff import diff
from lowpcl.tools.diagnose.reading.logs import read_npz

from .inputs import (
    MODEL_HELP,
    PRESET_NAMES,
    add_input_options,
    open_model,
    preset_or_file,
    read_inputs,
)


def _run(args: argparse.Namespace) -> int:
    if args.model is None and len(args.like) < 2:
        raise ValueError("name a MODEL")
    model = open_model(args.model or args.like.pop())  # --like takes every word that follows it
    likes = [preset_or_file(like) for like in args.like or model.likes]
    if len(likes) == 1 and not args.floats:
        raise ValueError("--like names one preset; name two or more, or add --floats")
    floats = read_npz(Path(args.floats)) if args.floats else None
    found = diff(model, read_inputs(model, args).values, likes, floats=floats)
    print(found)
    return int(args.exit_code and found.first is not None)


def register(commands: Any) -> None:
    summary = "count, layer by layer, the bytes on which runtimes differ"
    parser = commands.add_parser("diff", help=summary, description=summary)
    parser.add_argument("model", nargs="?", metavar="MODEL", help=MODEL_HELP)
    add_input_options(parser)
    parser.add_argument(
        "--like",
        nargs="+",
        default=[],
        metavar="PRESET",
        help=f"each is compared with the first: {PRESET_NAMES} (default: tflite-micro xnnpack, "
        "or onnxruntime onnxruntime-no-vnni for .onnx)",
    )
    parser.add_argument(
        "--floats",
        metavar="FILE.npz",
        help="the float model's tensors by name, for each layer's signal-to-noise ratio",
    )
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if a byte differs")
    parser.set_defaults(run=_run)
