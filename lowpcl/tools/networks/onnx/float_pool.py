"""MaxPool of floats, for which onnx.reference runs Python loops over every pixel."""

import numpy as np

from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.steps import Step
from lowpcl.core.tensors import TensorInfo
from lowpcl.core.values import QParams
from lowpcl.core.windows import patches
from lowpcl.presets import Rulebook
from lowpcl.tools.networks.operators.reducing.reductions import Pool2D
from lowpcl.tools.networks.operators.steps import Formula


class FloatMaxPool(Pool2D):
    name = "float_max_pool"

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        as_bytes = TensorInfo.of(x.shape, QParams(1.0))
        return TensorInfo.of(super().infer(as_bytes, to=None).shape, FLOAT32)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        def largest(images: Array) -> Array:
            return np.asarray(patches(images, self.window(x), -np.inf).max((3, 4)))  # type: ignore[arg-type]

        return Formula(largest)
