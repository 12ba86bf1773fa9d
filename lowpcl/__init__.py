"""Understand, check and speed up 8-bit integer inference.

The operations here run on OpenCL. `lowpcl.reference` has the same ones in plain numpy, and both
give the same bytes. Importing opens no device.
"""

from . import reference
from .core.blocks import Blocks, leftover_accesses
from .core.stages import FixedPoint, FloatScale, IntegerScale, quantize_multiplier
from .core.values import QArray, QParams

__all__ = [
    "Blocks",
    "FixedPoint",
    "FloatScale",
    "IntegerScale",
    "QArray",
    "QParams",
    "leftover_accesses",
    "quantize_multiplier",
    "reference",
]
