"""The three portable products of the gemmlowp family, with block sizes that callers may set."""

from lowpcl.core.blocks import Blocks, cdiv, lhs_packing, rhs_packing
from lowpcl.opencl.drivers.features import Features
from lowpcl.opencl.runtime.calls import Call

from .reshapes import pack, packing_arg
from .strategy import Problem, Strategy


def default_blocks(name: str, features: Features) -> Blocks:
    if name == "native":
        return Blocks(8, 4, 16) if features.gpu else Blocks(4, 16, 4)
    if features.gpu:  # interleaving lets neighbouring work-items touch neighbouring bytes
        return Blocks(8, 4, 16, v0=2, h0=32, interleave=True)
    return Blocks(8, 8, 16, v0=1, h0=8)


class Blocked(Strategy):
    def __init__(self, name: str, blocks: Blocks) -> None:
        self.name, self.blocks = name, blocks
        self.packing = None if name == "native" else rhs_packing(blocks)

    def launch(self, call: Call, problem: Problem) -> None:
        if self.name == "reshaped":
            problem = problem._replace(a=pack(call, "lhs", problem.a, lhs_packing(self.blocks)))
        self.launch_packed(call, problem)

    def launch_packed(self, call: Call, problem: Problem) -> None:
        blocks = self.blocks
        lhs, rhs = packing_arg(lhs_packing(blocks)), packing_arg(rhs_packing(blocks))
        fused = "" if problem.stage_defines["ROUNDING"] == "NO_STAGE" else "_fused_output_stage"
        name, packings = {
            "native": ("mm_native", []),
            "reshaped_only_rhs": (f"mm_reshaped_only_rhs_t{fused}", [rhs]),
            "reshaped": ("mm_reshaped_lhs_nt_rhs_t", [lhs, rhs]),
        }[self.name]
        kernel = problem.variant(
            f"products/{self.name}.cl", name, M0=blocks.m0, VECTOR_SIZE=blocks.n0, K0=blocks.k0
        )
        batches, m, n = problem.out.shape
        items = batches * cdiv(m, blocks.m0) * cdiv(n, blocks.n0)
        call.target.check_loops(15 * problem.k)  # if the loops over a tile are not unrolled
        call.launch(kernel, items, *problem.args(), *packings)
