"""`lowpcl export`: test vectors from a model."""

import argparse
from typing import Any

from lowpcl.tools.diagnose.exporting.export import write_vectors
from lowpcl.tools.networks.inputs import fitted

from .inputs import MODEL_HELP, add_input_options, add_like_option, open_model, read_inputs


def _run(args: argparse.Namespace) -> None:
    model = open_model(args.model, args.signature)
    start = read_inputs(model, args)
    model = fitted(model, start.values)
    files, left_out, kept = write_vectors(
        model, start, args.out, args.layer, model.preset(args.like), args.testbench, args.overwrite
    )
    count = f", with {len(files)} files" if len(files) > 1 else ""
    print(*left_out, *kept, f"wrote {args.out}{count}", sep="\n")


def register(commands: Any) -> None:
    summary = "write a model's inputs, parameters and expected outputs as test vectors"
    parser = commands.add_parser("export", help=summary, description=summary)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "out", metavar="OUT", help="NAME.npz, a C header NAME.h, or a folder for $readmemh files"
    )
    parser.add_argument("--layer", type=int, metavar="N", help="one layer only, counted from 0")
    add_input_options(parser, layer_input=True)
    add_like_option(parser)
    parser.add_argument(
        "--testbench",
        action="store_true",
        help="add an example: NAME_testbench.c beside a header, or testbench.v in a folder",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")
    parser.set_defaults(run=_run)
