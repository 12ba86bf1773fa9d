"""The absolute value, and negation."""

import numpy as np

from lowpcl.core.checks import INT8, INT16, Array
from lowpcl.core.scaling import real_multiplier
from lowpcl.core.steps import Function
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.tensors import TensorInfo

from .pointwise import NUMBERS, Unary, centred, rescaling


class Abs(Unary):
    name, quantized_types, plain_types = "abs", (INT8, INT16), NUMBERS

    def plain(self, x: Array) -> Array:
        return np.abs(x)

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        rule = book.rule("abs", x.dtype.name)
        rescaled = rescaling(real_multiplier(x.scale, 1, y.scale, "float64"), rule.rounding, y)
        return centred(lambda v: rescaled(np.abs(v)), y, x)


class Negate(Unary):
    """LiteRT negates the stored integers, whatever the parameters. The lowest stays as it is."""

    name, quantized_types, plain_types = "negate", (INT8, INT16), NUMBERS

    def usual(self, x: QParams) -> QParams:
        return QParams(x.scale, np.minimum(-x.zero_point, np.iinfo(x.dtype).max), x.dtype)

    def plain(self, x: Array) -> Array:
        return np.negative(x)

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        is_mirrored = (y.scale, y.zero_point) == (x.scale, -x.zero_point)
        book.rule("negate", *([] if is_mirrored else ["rescaled"]), x.dtype.name)
        return lambda q: np.negative(q).astype(y.dtype)
