"""`lowpcl verify`: from a board's dumps to its first bad layer and the cause."""

import argparse
from typing import Any

from lowpcl.tools.diagnose.reading.logs import Dumps
from lowpcl.tools.diagnose.verdicts.verify import verify

from .inputs import (
    MODEL_HELP,
    add_input_options,
    add_like_option,
    open_model,
    read_inputs,
    whole_tensors,
)


def _run(args: argparse.Namespace) -> int:
    model, dumps, inputs = open_model(args.model), None, None
    if args.input is None and args.seed is None:
        dumps = Dumps(model, args.dumps)
        whole = whole_tensors(model, dumps, 1)
        if whole.keys() >= set(model.inputs):
            inputs = {index: whole[index] for index in model.inputs}
            print("The input is the one in the dumps.")
    start = read_inputs(model, args, inputs)
    report = verify(model, start.values, dumps or args.dumps, like=args.like)
    print(report)
    if dumps and not inputs and not report.ok:
        print("\nIf the board ran on another input than this random one, name it with --input.")
    return int(not report.ok)


def register(commands: Any) -> None:
    summary = "check a board's dumps of a model's layers, and explain the first bad one"
    epilog = "The exit status is 0 if all that was judged is right, 1 if not, and 2 for bad input."
    parser = commands.add_parser("verify", help=summary, description=summary, epilog=epilog)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "dumps",
        metavar="DUMPS",
        help="a log, in which a line with 'layer N', 'tensor N' or a tensor's name opens its "
        "values; or a folder or an .npz file, named likewise",
    )
    add_input_options(parser)
    add_like_option(parser, "try them all")
    parser.set_defaults(run=_run)
