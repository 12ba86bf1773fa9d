"""Pooling of floats, for which onnx.reference runs Python loops over every pixel."""

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.reducing.reductions import Pool2D
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.operators.windows import patches
from lowpcl.tools.networks.tensors import TensorInfo


class FloatPool(Pool2D):
    """An average comes from the layer's spelling, which has the order of its sums."""

    name = "onnx_float_pool2d"

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        checks.as_dtype("the dtype of x", x.dtype, [FLOAT32])
        as_bytes = TensorInfo.of(x.shape, QParams(1.0))
        return TensorInfo.of(super().infer(as_bytes, to=None).shape, FLOAT32)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        checks.check_choice("kind", self.kind, ["max"])

        def largest(images: Array) -> Array:
            windows = patches(images, self.window(x), -np.inf)  # type: ignore[arg-type]
            return np.asarray(windows.max((3, 4)))

        return Formula(largest)
