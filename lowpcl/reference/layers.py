"""The operators in numpy: each step computes its own formula."""

from ..core.checks import Tensor, on_host
from ..core.tensors import TensorInfo
from ..operators.functions import Functions
from ..operators.steps import Step


def _execute(step: Step, y: TensorInfo, operands: dict[str, Tensor], w: object) -> Tensor:
    return step.compute(*(on_host(name, x) for name, x in operands.items()))


FUNCTIONS = Functions(_execute, lambda x: on_host("an operand", x))
