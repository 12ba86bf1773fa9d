"""`lowpcl export`: test vectors from a model."""

import argparse
from typing import Any

from ..diagnose.export import export
from ..models.tflite.read import load_tflite
from .inputs import add_input_options, chosen_inputs


def _run(args: argparse.Namespace) -> None:
    model = load_tflite(args.model)
    x = chosen_inputs(model, args)
    files = export(model, x, args.out, layer=args.layer, like=args.like, overwrite=args.overwrite)
    print(f"wrote {args.out}" + f", with {len(files)} files" * (len(files) > 1))


def register(commands: Any) -> None:
    summary = "write a model's inputs, parameters and expected outputs as test vectors"
    parser = commands.add_parser("export", help=summary, description=summary)
    parser.add_argument("model", metavar="MODEL", help="a quantized .tflite file")
    parser.add_argument(
        "out", metavar="OUT", help="NAME.npz, a C header NAME.h, or a folder for $readmemh files"
    )
    parser.add_argument("--layer", type=int, metavar="N", help="one layer only, counted from 0")
    add_input_options(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")
    parser.set_defaults(run=_run)
