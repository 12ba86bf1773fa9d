"""`lowpcl export`: test vectors from a model."""

import argparse
from typing import Any

from ..core.presets import PRESETS
from ..diagnose.dumps import read_dump
from ..diagnose.export import export
from ..diagnose.subjects import check_layer
from ..models.graph import Model
from ..models.read import load_tflite


def add_input_options(parser: Any) -> None:
    given = parser.add_mutually_exclusive_group()
    given.add_argument(
        "--input",
        action="append",
        metavar="X",
        help="the model's input or a batch, as .npy, .bin, .hex or text; repeat it for several",
    )
    given.add_argument(
        "--layer-input", action="append", metavar="X", help="the layer's own input instead"
    )
    parser.add_argument(
        "--like",
        default="tflite-micro",
        choices=PRESETS,
        metavar="PRESET",
        help=f"whose arithmetic runs the model: {', '.join(PRESETS)} (default: %(default)s)",
    )


def read_inputs(model: Model, args: argparse.Namespace) -> Any:
    """x as the functions take it: the model's input, or a layer's by tensor index."""
    paths, indices, what = args.input, model.inputs, "--input"
    if args.layer_input:
        if args.layer is None:
            raise ValueError("--layer-input is given; say which --layer it feeds")
        reads = model.layers[check_layer(model, args.layer)].inputs
        indices = tuple(dict.fromkeys(i for i in reads if model.tensors[i].data is None))
        paths, what = args.layer_input, "--layer-input"
    if len(paths or ()) != len(indices):
        raise ValueError(f"{what} names {len(paths or ())} files; give it {len(indices)}")
    arrays = {}
    for index, path in zip(indices, paths, strict=True):
        tensor = model.tensors[index]
        arrays[index] = read_dump(path, tensor.dtype, tensor.shape, None, tensor.shape[:1] == (1,))
    if args.layer_input:
        return arrays
    return list(arrays.values()) if len(indices) > 1 else arrays[indices[0]]


def _run(args: argparse.Namespace) -> None:
    model = load_tflite(args.model)
    x = read_inputs(model, args)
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
