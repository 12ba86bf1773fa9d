"""Each operator, once: its options, its result, how runtimes round it, and its formula.

A file holds a family. docs/architecture.md has the recipe for a new operator.
"""

from . import (
    acl,
    activations,
    arithmetic,
    conversions,
    movement,
    plain,
    products,
    reductions,
    sigmoids,
    softmax,
    weighted,
)
from .base import OPERATORS, Operator

__all__ = [
    "OPERATORS",
    "Operator",
    "acl",
    "activations",
    "arithmetic",
    "conversions",
    "movement",
    "plain",
    "products",
    "reductions",
    "sigmoids",
    "softmax",
    "weighted",
]
