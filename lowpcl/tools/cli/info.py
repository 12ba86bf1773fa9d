"""`lowpcl info`: what a model holds, and what can run it."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lowpcl.presets import PRESETS, Preset
from lowpcl.tools.diagnose.partial_runs import name_left_out
from lowpcl.tools.diagnose.sentences import listed
from lowpcl.tools.diagnose.verdicts.hazards import hazards
from lowpcl.tools.networks.formats import is_onnx
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.soundness import objections
from lowpcl.tools.networks.tflite.read import signatures

from .inputs import MODEL_HELP, add_signature_option, open_model

_MOST_OPCODES = 4


def _complaints(model: Model, preset: Preset) -> Iterator[str]:
    """A line for each thing that a runtime has against a model."""
    model = model.under(preset)
    layers_by_cause = defaultdict(list)
    for objection in objections(model.layers, model.tensors, preset):
        layers_by_cause[objection.verdict, objection.reason].append(objection.number)
    for (verdict, reason), numbers in layers_by_cause.items():
        opcodes = list(dict.fromkeys(model.layers[number].opcode for number in numbers))
        if len(opcodes) > _MOST_OPCODES:
            opcodes[_MOST_OPCODES:] = ["..."]
        yield f"  {verdict} {listed('layer', numbers)} ({', '.join(opcodes)}): {reason}."


def _runtimes(model: Model) -> Iterator[str]:
    """Runtimes of the model's format. Those with the same complaints share a paragraph."""
    names_by_complaints = defaultdict(list)
    for name, preset in PRESETS.items():
        if set(preset.formats) & set(model.preset().formats):
            names_by_complaints[tuple(_complaints(model, preset))].append(name)
    layers = "every other layer" if model.unsupported else "every layer"
    sound = names_by_complaints.pop((), ["none"])
    yield f"Runtimes that run {layers} soundly: {', '.join(sound)}."
    yield f"With no --like, it runs as {model.preset().name}."
    for complaints, names in names_by_complaints.items():
        yield f"{', '.join(names)}:"
        yield from complaints


def _run(args: argparse.Namespace) -> None:
    model = open_model(args.model, args.signature)
    print(model, end="\n\n")
    constants = sum(t.data.nbytes for t in model.tensors.values() if t.data is not None)
    print(f"It has {constants:,} bytes of constants.")
    can_reopen = Path(args.model).is_file()  # a pipe is empty by now
    if can_reopen and not is_onnx(args.model) and len(names := signatures(args.model)) > 1:
        print(f"Signatures for --signature, with the default first: {', '.join(names)}.")
    problems = {n: layer.problem for n, layer in enumerate(model.layers) if layer.problem}
    print(*name_left_out(problems, "Cannot run"), *_runtimes(model), sep="\n")
    for hazard in hazards(model):
        print(f"Hazard: {hazard}.")


def register(commands: Any) -> None:
    summary = "show a model's layers, which runtimes refuse or miscompute it, and what may go wrong"
    parser = commands.add_parser("info", help=summary, description=summary)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_signature_option(parser)
    parser.set_defaults(run=_run)
