"""Train the float classifier that the notebook "Quantize a network" starts from.

    python scripts/make_float_network.py notebooks/float_network.npz

It is the network of make_digits_model.py, with one channel of its first layer pruned afterwards.
That channel's variance in the next layer is then zero, as happens in MobileNets, so folding the
normalisation there gives the outsized weights that the notebook is about.
"""

import sys

import make_digits_model as digits
import numpy as np
from sklearn.datasets import load_digits

from lowpcl.notebooks.float_network import EPSILON


def main(path):
    data, digits.EPSILON = load_digits(), EPSILON
    training = np.arange(len(data.target)) % 5 != 0
    images, labels = data.images[training, ..., None] / 16, data.target[training]
    blocks, w, bias = digits.train(np.random.default_rng(0), images, labels, epochs=40)

    _, gain, shift = blocks[0].parameters
    weakest = np.abs(gain).argmin()
    gain[weakest] = shift[weakest] = 0
    digits.features(blocks, images)  # measures each layer's mean and variance anew

    arrays = {"3.w": w, "3.bias": bias}
    for i, block in enumerate(blocks):
        w, gain, shift = block.parameters
        w = w.swapaxes(0, 3) if block.operator == "depthwise_conv2d" else w
        variance = np.maximum(block.std**2 - EPSILON, 0)
        parts = {"w": w.reshape(len(w), -1), "mean": block.mean, "variance": variance}
        arrays |= {f"{i}.{name}": x for name, x in (parts | {"gain": gain, "shift": shift}).items()}
    np.savez(path, **{name: np.float32(x) for name, x in arrays.items()})


if __name__ == "__main__":
    main(sys.argv[1])
