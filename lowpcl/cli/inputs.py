"""The options that give a model its input, shared by the commands that run one."""

import argparse
from collections.abc import Sequence
from typing import Any

from ..core.checks import Array
from ..core.presets import PRESETS
from ..diagnose.dumps import read_dump
from ..diagnose.subjects import check_layer
from ..models.graph import Model

INPUT_HELP = "the model's input or a batch, as .npy, .bin, .hex or text; repeat it for several"


def add_input_options(parser: Any) -> None:
    given = parser.add_mutually_exclusive_group()
    given.add_argument("--input", action="append", metavar="X", help=INPUT_HELP)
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


def _read(
    model: Model, indices: Sequence[int], option: str, paths: Sequence[str]
) -> dict[int, Array]:
    tensors = [model.tensors[index] for index in indices]
    if len(paths) != len(tensors):
        wanted = " and ".join(f"{t.dtype} {t.shape}" for t in tensors)
        raise ValueError(f"{option} is given {len(paths)} times; give it once each for {wanted}")
    return {
        index: read_dump(path, t.dtype, t.shape, batched=t.shape[:1] == (1,))
        for index, t, path in zip(indices, tensors, paths, strict=True)
    }


def model_inputs(model: Model, paths: Sequence[str]) -> Any:
    """x as `run` takes it."""
    first, *others = _read(model, model.inputs, "--input", paths).values()
    return [first, *others] if others else first


def chosen_inputs(model: Model, args: argparse.Namespace) -> Any:
    """The model's input, or else the layer's own by tensor index."""
    if args.input:
        return model_inputs(model, args.input)
    if not args.layer_input or args.layer is None:
        raise ValueError("give the model's --input, or a --layer and its --layer-input")
    reads = model.layers[check_layer(model, args.layer)].inputs
    indices = tuple(dict.fromkeys(i for i in reads if model.tensors[i].data is None))
    return _read(model, indices, "--layer-input", args.layer_input)
