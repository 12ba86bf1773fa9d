"""The network of 13_quantize_a_network.ipynb in int8, and the chips that notebook 16 designs."""

import functools
from typing import NamedTuple

import numpy as np

import lowpcl
from lowpcl import Model, Preset, Rule, reference
from lowpcl.core import checks
from lowpcl.core.checks import Array

from . import float_network

OPERATORS = ("conv2d", "depthwise_conv2d", "fully_connected")
ROUNDINGS = {"nearest": "single", "down": "single_cut_down"}
ENOUGH = 338  # test images right, of 360


class Task(NamedTuple):
    model: Model
    images: Array
    labels: Array


@functools.cache
def task() -> Task:
    """As notebook 13 leaves the network, but with a scale for each channel in every layer."""
    steps, (train_images, test_images, labels) = float_network.stand_ins(), float_network.digits()
    values = train_images[:200]
    given = steps.calibrate(values)
    model, images = Model.start((1, 8, 8, 1), given), reference.quantize(test_images, given).values
    for layer in float_network.layers():
        w, bias = steps.fold(layer.w, layer.norm) if layer.norm else (layer.w, layer.bias)
        values = (layer.patches(values) * w).sum(axis=-1) + bias
        values = values.clip(0, 6) if layer.norm else values
        stored, to = steps.repair(w), steps.calibrate(values)
        bias = steps.quantize_bias(bias, given.scale, stored.params.scale)
        model = model.then(layer.operator, layer.arranged(stored), bias, to=to, **layer.options)
        given = to
    return Task(model, images, labels)


class Design(NamedTuple):
    """A chip: its four widths in bits, and how it overflows and rounds."""

    weights: int = 8
    activations: int = 8
    accumulator: int = 32
    multiplier: int = 32
    overflow: str = "wrap"  # or "saturate"
    rounding: str = "nearest"  # or "down"

    def cost(self) -> float:
        cost = self.weights * self.activations + self.accumulator * (2 + self.multiplier / 8)
        if self.overflow == "saturate":
            cost += 1
        if self.rounding == "nearest":
            cost += 2
        return cost

    def model(self) -> Model:
        bits = {"weight_bits": self.weights, "activation_bits": self.activations}
        return lowpcl.narrow(task().model, layers=None, **bits)

    def preset(self) -> Preset:
        checks.check_choice("rounding", self.rounding, ROUNDINGS)
        checks.as_integer("multiplier", self.multiplier, 2, 32)
        rule = Rule(
            ROUNDINGS[self.rounding],
            f"{self.multiplier}_bits",
            accumulator=self.accumulator,
            overflow=self.overflow,
        )
        return Preset("my chip", dict.fromkeys(OPERATORS, rule), fallback="tflite-micro")

    def right(self) -> int:
        """How many of the test images the network reads rightly on this chip."""
        scores = reference.run(self.model(), task().images, like=self.preset())
        return int(np.sum(scores.argmax(axis=1) == task().labels))
