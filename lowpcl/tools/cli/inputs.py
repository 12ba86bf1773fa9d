"""The options that give a model its input, shared by the commands that run one."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lowpcl.core import checks
from lowpcl.core.checks import Array
from lowpcl.presets import PRESETS, Preset, as_preset, load_preset
from lowpcl.tools.diagnose.reading import samples
from lowpcl.tools.diagnose.reading.logs import Dumps
from lowpcl.tools.diagnose.studied_layer import check_layer, starting_point
from lowpcl.tools.networks.formats import load_model
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch, fitted
from lowpcl.tools.networks.plans import batched

MODEL_HELP = "a quantized .tflite or .onnx file"
PRESET_NAMES = ", ".join(PRESETS)
INPUT_OPTIONS = ("input", "layer_input", "batch", "real", "range", "seed", "given", "signature")


def open_model(path: str, signature: str | None = None) -> Model:
    """Layers that lowpcl cannot run stay in it, and each command says what it left out."""
    return load_model(path, strict=False, signature=signature)


def add_signature_option(parser: Any) -> None:
    parser.add_argument(
        "--signature",
        metavar="NAME",
        help="which signature of a .tflite file to take (default: serving_default, or the first)",
    )


def add_input_options(parser: Any, layer_input: bool = False) -> None:
    add_signature_option(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--input",
        action="append",
        metavar="X",
        help="the model's input or a batch: .npy, .bin, .hex, text, PNG or JPEG. Repeat it for "
        "several inputs. Without it, the input is random",
    )
    if layer_input:
        source.add_argument(
            "--layer-input", action="append", metavar="X", help="the layer's own input instead"
        )
    source.add_argument("--seed", type=int, metavar="N", help="of the random input (default: 0)")
    parser.add_argument(
        "--batch", type=int, metavar="N", help="how many inputs X holds, if it has no shape"
    )
    parser.add_argument(
        "--real",
        action="store_const",
        const=True,
        help="X holds real values to quantize, even if they are whole; a .bin holds float32",
    )
    parser.add_argument(
        "--range",
        type=float,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="the real values of a picture's 0 and 255 (default: the ends of the input's "
        "quantized range)",
    )
    parser.add_argument(
        "--given",
        metavar="DUMPS",
        help="results of layers that lowpcl cannot run: a log, a folder or an .npz file",
    )
    parser.set_defaults(layer_input=None)


def preset_or_file(word: str) -> Preset:
    """For argparse: a built-in preset's name, or the path of a preset's file."""
    path = Path(word).expanduser()
    try:
        is_file = word not in PRESETS and (path.suffix == ".toml" or path.is_file())
        preset = load_preset(path) if is_file else as_preset(word)
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    is_edited_copy = PRESETS.get(preset.name, preset) != preset  # reports must tell the two apart
    return replace(preset, name=path.name) if is_edited_copy else preset


def add_like_option(parser: Any, default: str = "the first that runs the file soundly") -> None:
    parser.add_argument(
        "--like",
        type=preset_or_file,
        metavar="PRESET",
        help=f"whose arithmetic runs the model: a preset's .toml file, or {PRESET_NAMES} "
        f"(default: {default})",
    )


def _read(model: Model, indices: Sequence[int], args: argparse.Namespace) -> dict[int, Array]:
    tensors, values = [model.tensors[index] for index in indices], {}
    paths = [Path(name) for name in args.input or args.layer_input or ()]
    if paths and len(paths) != len(tensors):
        option = "--input" if args.input else "--layer-input"
        wanted = " and ".join(f"{t.dtype} {t.shape}" for t in tensors)
        raise ValueError(f"{option} is given {len(paths)} times; give it once each for {wanted}")
    are_pictures = [path.suffix.lower() in samples.PICTURES for path in paths]
    if args.range and not (any(are_pictures) and math.isfinite(sum(args.range))):
        raise ValueError("--range takes two finite numbers, and an --input that is a picture")
    seed = checks.as_integer("--seed", args.seed or 0, 0)
    if args.batch is not None and (not paths or any(are_pictures) or args.batch < 1):
        raise ValueError("--batch takes a count from 1, and an --input that is a file of values")
    for position, (index, tensor) in enumerate(zip(indices, tensors, strict=True)):
        pattern = model.open_sizes.get(index, ())
        if not paths:
            values[index], note = samples.seeded(model, index, seed, position)
        elif are_pictures[position]:
            span = args.range or samples.real_range(model, index)
            values[index], note = samples.from_picture(paths[position], tensor, span, pattern)
        else:
            how = bool(args.real), args.batch, pattern
            values[index], note = samples.from_numbers(paths[position], tensor, *how)
        print(note)
    return values


def whole_tensors(dumps: Dumps) -> dict[int, Array]:
    """Those of which every value was dumped, in their shapes."""
    tensors = {index: batched(dumps.model.tensors[index], dumps.batch) for index in dumps.values}
    return {
        i: x.reshape(tensors[i].shape) for i, x in dumps.values.items() if x.size == tensors[i].size
    }


def read_inputs(
    model: Model, args: argparse.Namespace, known: dict[int, Array] | None = None
) -> Batch:
    """The model's inputs or a layer's own, with what --given adds. Prints what it read.

    They are for `fitted(model, values)`, which has the sizes that the file leaves open.
    """
    indices = model.inputs
    if args.layer_input:
        if args.layer is None:
            raise ValueError("give the model's --input, or a --layer and its --layer-input")
        reads = model.layers[check_layer(model, args.layer)].inputs
        indices = tuple(dict.fromkeys(i for i in reads if model.tensors[i].data is None))
    values = _read(model, indices, args) if known is None else known
    model = fitted(model, values)
    start = starting_point(model, values)
    if args.given is None:
        return start
    dumps = Dumps(model, args.given, start.size)
    print(*dumps.notes, sep="\n")
    given = whole_tensors(dumps)
    if short := dumps.values.keys() - given.keys():
        raise ValueError(f"{args.given} has only part of tensor {min(short)}; --given takes all")
    return starting_point(model, start.values, given)
