"""Write the serial logs that notebook 10 studies: python scripts/make_board_logs.py

Each board runs the digits model, on the first of scikit-learn's digits, with faults of its own.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import lowpcl
from lowpcl import QArray, reference

FOLDER = Path(__file__).parents[1] / "notebooks"


def with_bias(model, number, change):
    index = model.layers[number].inputs[2]
    spoiled = replace(model.tensors[index], data=change(model.tensors[index].data.copy()))
    return replace(model, tensors={**model.tensors, index: spoiled})


def board_a(model, x):
    """Layer 0 pads with the byte 0."""
    layer = model.layers[0]
    w, bias, y = (model.tensors[i] for i in (*layer.inputs[1:], layer.output))
    padded = np.pad(x.values, [(0, 0), (1, 1), (1, 1), (0, 0)])
    image = QArray(padded, x.params.scale, x.params.zero_point)
    activation = layer.options["activation"]
    first = reference.conv2d(
        image, w.holding(w.data), bias.data, to=y.params, activation=activation
    )
    return reference.trace(model, x, given={layer.output: first})


def board_b(model, x):
    """Layer 1 forgets its bias, and one bit of one bias of layer 2 has flipped."""
    model = with_bias(model, 1, np.zeros_like)
    model = with_bias(model, 2, lambda bias: bias ^ np.int32(2**11) * (np.arange(16) == 9))
    return reference.trace(model, x)


def log(name, model, values):
    lines = [f"boot: {name}, 64 MHz, 256 KB of RAM", "digits.tflite loaded", "inference starts"]
    for number, layer in enumerate(model.layers):
        lines.append(f"layer {number} ({layer.opcode}) output:")
        flat = values[layer.output].values.ravel()
        lines += [", ".join(map(str, flat[i : i + 16])) + "," for i in range(0, flat.size, 16)]
    lines.append("inference done")
    return "".join(f"[{0.004 * i:8.3f}] {line}\n" for i, line in enumerate(lines))


def logs():
    model = lowpcl.digits_model()
    x = reference.quantize(load_digits().images[:1, :, :, None] / 16, model.tensors[0].params)
    boards = {"board_a": board_a, "board_b": board_b}
    return {f"{name}.log": log(name, model, run(model, x)) for name, run in boards.items()}


if __name__ == "__main__":
    for name, text in logs().items():
        (FOLDER / name).write_text(text)
