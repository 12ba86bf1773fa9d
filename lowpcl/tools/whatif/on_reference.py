"""`what_if` on the numpy reference."""

from collections.abc import Iterable
from typing import Any

from lowpcl.presets import Like
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.on_reference import BACKEND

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
    """As `lowpcl.what_if`, in numpy.

    >>> import numpy as np
    >>> from lowpcl import QArray, QParams
    >>> w = QArray(np.int8([[100, 0], [0, 90]]), 0.01)
    >>> model = Model.start((1, 2), QParams(1.0)).then("fully_connected", w)
    >>> found = what_if(model, np.int8([[100, 20], [5, 50]]), accumulator_bits=(14, 15))
    >>> [row.agreement for row in found.rows]
    [0.5, 1.0]
    """
    widths = weight_bits, activation_bits, accumulator_bits, multiplier_bits
    return try_widths(
        BACKEND, model, x, dict(zip(MOST_BITS, widths, strict=True)), like, labels, by_layer
    )
