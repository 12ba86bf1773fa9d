"""What each way of multiplying matrices has to provide."""

from typing import Any, NamedTuple

from lowpcl.core.blocks import Packing
from lowpcl.core.checks import DType
from lowpcl.opencl.drivers.features import Features
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import Variant
from lowpcl.opencl.runtime.views import View


class Problem(NamedTuple):
    """The work of one launch. Views are [batch, rows, columns], and b is packed if need be."""

    out: View
    a: View
    b: View
    k: int
    stage_defines: dict[str, Any]
    epilogue: tuple[Any, ...]

    def variant(
        self, file: str, name: str, local_size: int | None = None, **defines: Any
    ) -> Variant:
        types = {"A_TYPE": self.a.dtype, "B_TYPE": self.b.dtype}
        return Variant(
            file, name, tuple((types | self.stage_defines | defines).items()), local_size
        )

    def args(self) -> tuple[Any, ...]:
        """PRODUCT_PARAMETERS in kernels/product.h."""
        matrices = (*self.out.matrix_args(), *self.a.matrix_args(), *self.b.matrix_args())
        return (*matrices, *self.out.shape, self.k, *self.epilogue)


class Strategy:
    name: str
    packing: Packing | None = None  # of B; None leaves it plain
    k_multiple = 1  # B's zero fill reaches to a multiple of this

    def runs_on(self, features: Features) -> bool:
        return True

    def suits(self, features: Features, rows: int) -> bool:
        """Whether "auto" should take it for an A with this many rows."""
        return True

    def needs_column_sums(self, a_dtype: DType, b_dtype: DType) -> bool:
        """Whether it needs them even if A has no zero point."""
        return False

    def launch(self, call: Call, problem: Problem) -> None:
        raise NotImplementedError
