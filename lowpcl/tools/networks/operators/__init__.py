"""Each operator, once: its options, its result, how runtimes round it, and its formula.

A file holds a family, and importing it makes its operators known by name. docs/architecture.md has
the recipe for a new operator.
"""

from .elementwise import (  # noqa: F401  # noqa: F401
    activations,
    addition,
    conversions,
    multiplication,
    sigmoids,
    signs,
    tabulated,
    unscaled,
)
from .floats import detection, images, products, sequences  # noqa: F401
from .moving import gather, image_layouts, joining, movement, slices, space_and_batch  # noqa: F401
from .reducing import extremes, normalizing, reductions, softmax  # noqa: F401
from .resizing import interpolation, resize  # noqa: F401
from .weighted import layers, recurrent, transposed_and_batched  # noqa: F401
