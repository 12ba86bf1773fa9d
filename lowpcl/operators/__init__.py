"""Each operator, once: its options, its result, how runtimes round it, and its formula.

A file holds a family, and importing it makes its operators known by name. docs/architecture.md has
the recipe for a new operator.
"""

from . import (  # noqa: F401
    activations,
    arithmetic,
    blocks,
    composite,
    conversions,
    extremes,
    gather,
    interpolation,
    joining,
    movement,
    pixels,
    plain,
    products,
    recurrent,
    reductions,
    resize,
    sigmoids,
    slices,
    softmax,
    weighted,
)
