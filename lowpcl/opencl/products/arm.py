"""The tuned product for Arm processors: x86's blocked kernel, with kernels/arm/dotprod.h."""

from lowpcl.core.checks import DType
from lowpcl.opencl.drivers.features import Features

from .x86 import X86


class DotProd(X86):
    def runs_on(self, features: Features) -> bool:
        return features.arm_dotprod

    def needs_column_sums(self, a_dtype: DType, b_dtype: DType) -> bool:
        return a_dtype != b_dtype  # then the kernel shifts A into B's type


ARM_STRATEGIES = (DotProd("dotprod", (6, 16), 4, (132, 256, 1024)),)
