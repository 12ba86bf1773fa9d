"""`lowpcl diff`: where runtimes part on one model."""

import argparse
from typing import Any

from lowpcl.tools.diagnose.comparing.diff import diff
from lowpcl.tools.diagnose.sentences import listed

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
    path = args.model or args.like.pop()  # --like takes every word that follows it
    model = open_model(path, args.signature)
    likes = [preset_or_file(like) for like in args.like or model.likes]
    if len(likes) == 1 and not args.floats:
        raise ValueError("--like names one preset; name two or more, or add --floats")
    start = read_inputs(model, args)
    found = diff(model, start.values, likes, floats=args.floats)
    print(found)
    if args.exit_code and found.first is not None:
        return 1
    # What --given stands in for is no failure, but nor does it show that runtimes agree.
    are_given = all(model.layers[number].output in start.values for number in found.left_out)
    if found.left_out and (args.exit_code or not are_given):
        raise ValueError(f"{listed('layer', found.left_out)} could not be compared")
    return 0


def register(commands: Any) -> None:
    summary = "count, layer by layer, the bytes on which runtimes differ"
    epilog = "The exit status is 2 for bad input, or if some layers could not be compared."
    parser = commands.add_parser("diff", help=summary, description=summary, epilog=epilog)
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
        metavar="FILE",
        help="the float model, or an .npz of its tensors by name, to find the noisiest layer",
    )
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if a byte differs")
    parser.set_defaults(run=_run)
