"""`lowpcl what-if`: a model on a chip with fewer bits."""

import argparse
from pathlib import Path
from typing import Any

from lowpcl.core.files import check_writable, write_file
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.whatif import on_opencl, on_reference
from lowpcl.tools.whatif.accumulators import accumulators
from lowpcl.tools.whatif.samples import pictures_in
from lowpcl.tools.whatif.trials import MOST_BITS
from lowpcl.viz.wording import counted

from .inputs import MODEL_HELP, add_input_options, add_like_option, open_model, read_inputs


def _samples(model: Model, args: argparse.Namespace) -> Any:
    if args.given:
        raise ValueError("--given does not go with what-if, as a change would not pass through it")
    if args.input and len(args.input) == 1 and (folder := Path(args.input[0])).is_dir():
        pictures = pictures_in(folder, model, args.range)
        print(f"Reading {counted(pictures.size, 'picture')} from {folder}.")
        return pictures
    values = read_inputs(model, args).values
    arrays = [values[index] for index in model.inputs]
    return arrays if len(arrays) > 1 else arrays[0]


def _run(args: argparse.Namespace) -> None:
    widths = {setting: getattr(args, setting) for setting in MOST_BITS}
    if not any(widths.values()) and (args.labels or args.by_layer or args.plot):
        raise ValueError("there is nothing to try; give some widths, such as --weight-bits 4 6")
    if args.plot and check_writable(args.plot, args.overwrite).suffix.lower() != ".png":
        raise ValueError(f"--plot is {args.plot}; end it in .png")
    model = open_model(args.model, args.signature)
    x = _samples(model, args)
    if not any(widths.values()):
        print(accumulators(model, x, like=args.like))
        return
    what_if = on_reference.what_if if args.reference else on_opencl.what_if
    found = what_if(model, x, **widths, like=args.like, labels=args.labels, by_layer=args.by_layer)
    print(found)
    if args.plot:
        print(f"wrote {write_file(args.plot, found.plot()._repr_png_(), args.overwrite)}")


def register(commands: Any) -> None:
    summary = "try a model with fewer bits in its weights, activations, accumulators or multipliers"
    epilog = (
        "--input may also be a folder of pictures. With no widths, this prints the bits that each "
        "layer's accumulator needs."
    )
    parser = commands.add_parser("what-if", help=summary, description=summary, epilog=epilog)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_input_options(parser)
    add_like_option(parser)
    for setting, most in MOST_BITS.items():
        flag = f"--{setting.replace('_', '-')}"
        meaning = f"widths from 2 to {most}, each tried alone"
        parser.add_argument(flag, type=int, nargs="+", default=(), metavar="N", help=meaning)
    parser.add_argument("--labels", metavar="FILE", help="each sample's class: .npy or text")
    parser.add_argument("--by-layer", action="store_true", help="also change one layer at a time")
    parser.add_argument("--reference", action="store_true", help="run in numpy, with no OpenCL")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="save the figure")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE.png if it exists")
    parser.set_defaults(run=_run)
