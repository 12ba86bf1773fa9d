"""The tuned products for x86 and Arm processors: kernels/cpu/product.cl."""

import functools
from dataclasses import dataclass

from lowpcl.core.blocks import Packing, cdiv
from lowpcl.core.checks import DType
from lowpcl.opencl.drivers.features import Features
from lowpcl.opencl.runtime.calls import Call

from .strategy import Problem, Strategy


@dataclass(eq=False)
class Cpu(Strategy):
    name: str
    tile: tuple[int, int]  # MR and NR of kernels/cpu/product.cl
    terms_a_lane: int
    block: tuple[int, int, int]  # MC, NC and KC
    k_multiple: int = 1

    def __post_init__(self) -> None:
        self.packing = Packing(16, self.terms_a_lane, self.tile[1] // 16)
        self.lanes = 8 if self.name in ("avx2", "dotprod") else 16
        self.defines = {"ISA": self.name.upper(), "VECTOR_SIZE": self.lanes}

    def runs_on(self, features: Features) -> bool:
        return features.arm_dotprod if self.name == "dotprod" else self.name in features.x86

    def suits(self, features: Features, rows: int) -> bool:
        return self.name != "amx" or rows > 6  # AMX always computes 32 rows

    def needs_column_sums(self, a_dtype: DType, b_dtype: DType) -> bool:
        """The kernel shifts A into the other type where its instruction needs that."""
        return self.name == ("vnni" if a_dtype == b_dtype else "dotprod")

    def launch(self, call: Call, problem: Problem) -> None:
        largest = dict(zip(("MC", "NC", "KC"), self.block, strict=True))
        kernel = problem.variant("cpu/product.cl", f"mm_{self.name}", 1, **self.defines, **largest)
        batches, m, n = problem.out.shape
        mc, nc = _share_out(self, batches, m, n, call.features.compute_units)
        call.launch(kernel, batches * cdiv(m, mc) * cdiv(n, nc), *problem.args(), mc, nc)


@functools.lru_cache(maxsize=256)
def _share_out(isa: Cpu, batches: int, m: int, n: int, threads: int) -> tuple[int, int]:
    """The block that lets the busiest thread finish first."""

    def sizes(extent: int, unit: int, largest: int) -> set[int]:
        fewest = cdiv(extent, largest)
        return {cdiv(extent, count * unit) * unit for count in range(fewest, fewest + threads)}

    def time(block: tuple[int, int]) -> tuple[int, int]:
        mc, nc = block
        rounds = cdiv(batches * cdiv(m, mc) * cdiv(n, nc), threads)
        # Fetching a column of B, or packing a row of A, costs about as much as 8 products.
        return rounds * (min(mc, m) + 8) * (nc + 8), mc

    (mr, nr), (most_rows, most_columns, _) = isa.tile, isa.block
    heights, widths = sizes(m, mr, most_rows), sizes(n, nr, most_columns)
    return min(((mc, nc) for mc in heights for nc in widths), key=time)


CPU_STRATEGIES = (
    Cpu("amx", (32, 32), 4, (256, 512, 1024), k_multiple=64),
    Cpu("vnni", (6, 64), 4, (264, 512, 512)),
    Cpu("avx512", (6, 64), 2, (264, 512, 256)),
    Cpu("avx2", (6, 16), 2, (132, 512, 512)),
    Cpu("dotprod", (6, 16), 4, (132, 256, 1024)),
)
