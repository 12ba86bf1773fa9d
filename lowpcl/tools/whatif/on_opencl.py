"""`what_if` on the OpenCL kernels."""

from collections.abc import Iterable
from typing import Any

from lowpcl.presets import Like
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.on_opencl import BACKEND

from .outcomes import WhatIf
from .trials import MOST_BITS, try_widths


def what_if(
    model: Model,
    x: Any,
    *,
    weight_bits: Iterable[int] = (),
    activation_bits: Iterable[int] = (),
    accumulator_bits: Iterable[int] = (),
    multiplier_bits: Iterable[int] = (),
    like: Like | None = None,
    labels: Any = None,
    by_layer: bool = False,
) -> WhatIf:
    """Try each width alone, and compare the model's first output with the unchanged one.

    x is a batch as `run` takes it, or a folder of pictures. `labels` holds each sample's class, in
    an array or a file. Weights and activations change as in `narrow`. Accumulators and multipliers
    change in the rules that `like` has for layers with weights. `by_layer` adds rows that change
    one such layer alone.

    `.rows` has `.setting`, `.value`, `.layer`, `.snr` in dB, `.agreement` and `.accuracy`.
    """
    widths = weight_bits, activation_bits, accumulator_bits, multiplier_bits
    return try_widths(
        BACKEND, model, x, dict(zip(MOST_BITS, widths, strict=True)), like, labels, by_layer
    )
