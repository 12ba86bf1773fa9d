"""`lowpcl identify`: name the arithmetic behind a dump of output bytes."""

import argparse
import math
from typing import Any

from lowpcl.core.checks import INT32, Array, DType, Shape
from lowpcl.core.files import check_writable
from lowpcl.core.values import QParams
from lowpcl.tools.diagnose.causes.findings import Identification
from lowpcl.tools.diagnose.causes.identify import identify, identify_layer
from lowpcl.tools.diagnose.reading.dumps import FORMATS, Dump
from lowpcl.tools.diagnose.studied_layer import check_layer
from lowpcl.tools.networks.inputs import fitted
from lowpcl.tools.networks.plans import batched

from .inputs import (
    INPUT_OPTIONS,
    MODEL_HELP,
    add_input_options,
    add_like_option,
    open_model,
    read_inputs,
)

_WITH_MODEL = ("layer", *INPUT_OPTIONS)
_SCALES = ("a_scale", "b_scale", "out_scale")
_WITH_ACC = (*_SCALES, "zero_point", "dtype", "min", "max")


def _read(path: str, dtype: DType, shape: Shape | None, format: str | None = None) -> Array:
    dump = Dump.read(path, dtype, None if shape is None else math.prod(shape), format)
    values = dump.shaped(dtype, shape)
    print(f"Read {path} {dump.note}: {dtype} of shape {values.shape}.")
    return values


def _from_model(args: argparse.Namespace) -> Identification:
    model = open_model(args.model, args.signature)
    number = check_layer(model, -1 if args.layer is None else args.layer)
    if not (args.input or args.layer_input or args.seed is not None):
        raise ValueError("give the model's --input, its --seed, or a --layer and its --layer-input")
    start, layer = read_inputs(model, args), model.layers[number]
    y = batched(fitted(model, start.values).tensors[layer.output], start.size)
    print(f"Layer {number}, {layer.opcode}, gives shape {y.shape}.")
    observed = _read(args.observed, y.dtype, y.shape, args.format)
    return identify_layer(model, start.values, observed, layer=number, like=model.preset(args.like))


def _from_accumulators(args: argparse.Namespace) -> Identification:
    if any(getattr(args, name) is None for name in _SCALES):
        raise ValueError("--acc needs --a-scale, --b-scale and --out-scale")
    to = QParams(args.out_scale, args.zero_point or 0, args.dtype or "int8")
    acc, channels = _read(args.acc, INT32, None), len(args.b_scale)
    if acc.ndim == 1 and channels > 1 and acc.size % channels == 0:
        acc = acc.reshape(-1, channels)
    if channels > 1 and acc.shape[-1:] != (channels,):
        raise ValueError(
            f"{args.acc} has shape {acc.shape}, but --b-scale has {channels} values; "
            "give one scale, or one for each channel of the last axis"
        )
    observed = _read(args.observed, to.dtype, acc.shape, args.format)
    scales = {"a_scale": args.a_scale, "b_scale": args.b_scale}
    return identify(acc, observed, **scales, to=to, min=args.min, max=args.max)


def _run(args: argparse.Namespace) -> int:
    for name in _WITH_ACC if args.model else _WITH_MODEL:
        if getattr(args, name) is not None:
            other = "--model" if args.model else "--acc"
            raise ValueError(f"--{name.replace('_', '-')} does not go with {other}; leave it out")
    if args.save_preset:
        check_writable(args.save_preset, args.overwrite)
    found = _from_model(args) if args.model else _from_accumulators(args)
    print(found)
    if args.save_preset and found.fits:
        print(f"wrote {found.preset.save(args.save_preset, overwrite=args.overwrite)}")
    return 0 if found.fits else 1


def register(commands: Any) -> None:
    summary = "name the rounding rule or the fault that gives some observed bytes"
    epilog = "The exit status is 0 if a candidate fits, 1 if none does, and 2 for bad input."
    parser = commands.add_parser("identify", help=summary, description=summary, epilog=epilog)
    parser.add_argument("observed", metavar="OBSERVED", help="a .npy, raw binary or text file")
    parser.add_argument(
        "--format", choices=FORMATS, help="of OBSERVED, if its name does not say; hex needs no 0x"
    )
    parser.add_argument("--save-preset", metavar="FILE.toml", help="save the best fit, for --like")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE.toml if it exists")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", help=MODEL_HELP)
    source.add_argument("--acc", help="a file of int32 accumulators, bias included")

    model = parser.add_argument_group("with --model")
    model.add_argument("--layer", type=int, metavar="N", help="counted from 0 (default: the last)")
    add_input_options(model, layer_input=True)
    add_like_option(model)

    acc = parser.add_argument_group("with --acc")
    acc.add_argument("--a-scale", type=float, metavar="S", help="the input's scale")
    acc.add_argument("--b-scale", type=float, nargs="+", metavar="S", help="one, or one a channel")
    acc.add_argument("--out-scale", type=float, metavar="S", help="the output's scale")
    acc.add_argument("--zero-point", type=int, metavar="Z", help="the output's (default: 0)")
    acc.add_argument("--dtype", choices=("int8", "uint8", "int16"), help="(default: int8)")
    acc.add_argument("--min", type=int, metavar="Q", help="a fused activation's lower bound")
    acc.add_argument("--max", type=int, metavar="Q", help="and its upper bound")
    parser.set_defaults(run=_run)
