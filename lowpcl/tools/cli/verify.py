"""`lowpcl verify`: from a board's dumps to its first bad layer and the cause."""

import argparse
from typing import Any

from lowpcl.tools.diagnose.reading.logs import Dumps
from lowpcl.tools.diagnose.verdicts.verify import OK, verify

from .inputs import (
    MODEL_HELP,
    add_input_options,
    add_like_option,
    open_model,
    read_inputs,
    whole_tensors,
)


def _run(args: argparse.Namespace) -> int:
    model, dumps, inputs = open_model(args.model, args.signature), None, None
    if args.input is None and args.seed is None:
        dumps = Dumps(model, args.dumps, batch=None)
        whole = whole_tensors(dumps)
        # A tagged log always has the input, so what it lacks was lost, and is not made up.
        if whole.keys() >= set(model.inputs) or dumps.tagged.digests:
            inputs = {index: whole[index] for index in model.inputs if index in whole}
            model = dumps.model
            print("The input is the one in the dumps.")
    start = read_inputs(model, args, inputs)
    report = verify(model, start.values, dumps or args.dumps, like=args.like)
    print(report)
    is_vouched = any(row.verdict == OK for row in report.layers[: report.first])
    if dumps and inputs is None and not report.ok and (report.first is None or not is_vouched):
        print("\nIf the board ran on another input than this random one, name it with --input.")
    return 0 if report.ok else 1


def register(commands: Any) -> None:
    summary = "check a board's dumps of a model's layers, and explain the first bad one"
    epilog = (
        "The exit status is 0 if all that was judged is right, 1 if not, and 2 if there is no "
        "verdict. `lowpcl logger` gives the code that prints a log."
    )
    parser = commands.add_parser("verify", help=summary, description=summary, epilog=epilog)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "dumps",
        metavar="DUMPS",
        help="a log, in which a line with 'layer N', 'tensor N' or a tensor's name opens its "
        "values; or a folder or an .npz file, named likewise",
    )
    add_input_options(parser)
    add_like_option(parser, "try each runtime of the file's format")
    parser.set_defaults(run=_run)
