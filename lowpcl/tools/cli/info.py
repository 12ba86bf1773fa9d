"""`lowpcl info`: what a model holds, and what can run it."""

import argparse
from collections import Counter
from typing import Any

from lowpcl.presets import PRESETS
from lowpcl.tools.diagnose.partial_runs import name_left_out, what_can_run
from lowpcl.tools.diagnose.verdicts.hazards import hazards

from .inputs import MODEL_HELP, open_model


def _run(args: argparse.Namespace) -> None:
    model = open_model(args.model)
    print(model, end="\n\n")
    counts = Counter(layer.opcode for layer in model.layers)
    operators = ", ".join(f"{count} {opcode}" for opcode, count in counts.most_common())
    constants = sum(t.data.nbytes for t in model.tensors.values() if t.data is not None)
    print(f"{len(model.layers)} layers, with {constants:,} bytes of constants: {operators}.")
    problems = {n: layer.problem for n, layer in enumerate(model.layers) if layer.problem}
    # With every tensor given, no layer is held up by another.
    able = [name for name in PRESETS if what_can_run(model, model.tensors, name)[1] == problems]
    layers = "every other layer" if problems else "every layer"
    for line in name_left_out(problems, "Cannot run"):
        print(line)
    print(f"Presets with a rule for {layers}: {', '.join(able) or 'none'}.")
    for hazard in hazards(model):
        print(f"Hazard: {hazard}.")


def register(commands: Any) -> None:
    summary = "show a model's inputs and layers, what cannot run, and what may go wrong"
    parser = commands.add_parser("info", help=summary, description=summary)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.set_defaults(run=_run)
