"""The tuned products for GPUs. They all read one layout of B."""

import numpy as np

from lowpcl.core.blocks import Packing, cdiv
from lowpcl.opencl.drivers.features import Features
from lowpcl.opencl.drivers.nvidia import for_hopper
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.views import View

from .strategy import Problem, Strategy


class _Gpu(Strategy):
    packing = Packing(4, 16, 64)  # [n / 256][k / 16][256][16]
    k_multiple = 128
    folder = "nvidia"

    def _launch_tiles(
        self,
        call: Call,
        problem: Problem,
        local_size: int,
        tile: tuple[int, int],
        *args: int,
        **defines: int,
    ) -> None:
        """One work-group for each tile of the output."""
        kernel = problem.variant(
            f"{self.folder}/{self.name}.cl", f"mm_{self.name}", local_size, VECTOR_SIZE=4, **defines
        )
        call.launch(kernel, _count_tiles(problem, *tile) * local_size, *problem.args(), *args)


def _count_tiles(problem: Problem, rows: int, columns: int) -> int:
    batches, m, n = problem.out.shape
    return batches * cdiv(m, rows) * cdiv(n, columns)


def pack_a(call: Call, a: View) -> View:
    batches, m, k = a.shape
    packed = call.empty((batches, cdiv(m, 128), cdiv(k, 128) * 128 * 128), a.dtype)
    kernel = variant("tuned/pack_a.cl", "pack_a", VECTOR_SIZE=16)
    call.launch(kernel, packed.size // 16, *packed.matrix_args(), *a.matrix_args(), *a.shape)
    return packed


def _with_copyable_a(call: Call, problem: Problem) -> tuple[Problem, int]:
    """Asynchronous copies move aligned pieces of 16 bytes. Packs A, and says so, if it has none."""
    a = problem.a
    if a.shape[0] == 1:
        a = a.restride(a.shape, (0, *a.strides[1:]))
    batch_step, row_step, _ = a.strides
    aligned = not any(step % 16 for step in (a.offset, batch_step, row_step))
    if aligned and batch_step >= 0 and 0 < problem.k <= row_step:
        return problem._replace(a=a), 0
    packed = pack_a(call, a if batch_step else a.slice(0, 0, 1))
    return problem._replace(a=packed.broadcast_to(a.shape[:1] + packed.shape[1:])), 1


class Wgmma(_Gpu):
    name = "wgmma"

    def runs_on(self, features: Features) -> bool:
        return features.nvidia == (9, 0)

    def launch(self, call: Call, problem: Problem) -> None:
        problem, a_packed = _with_copyable_a(call, problem)
        kernel = problem.variant("nvidia/wgmma.cl", "mm_wgmma", 384, VECTOR_SIZE=4)
        groups = min(_count_tiles(problem, 128, 256), call.features.compute_units)
        maps = call.empty((groups, 128), np.dtype(np.uint8)).buffer
        kernel = kernel._replace(edit_binary=for_hopper)
        call.launch(kernel, groups * 384, *problem.args(), a_packed, maps)


class Mma(_Gpu):
    name = "mma"

    def runs_on(self, features: Features) -> bool:
        return features.nvidia >= (8, 0)

    def launch(self, call: Call, problem: Problem) -> None:
        problem, a_packed = _with_copyable_a(call, problem)
        self._launch_tiles(call, problem, 128, (128, 128), a_packed)


class FewRows(Mma):
    name = "few_rows"

    def suits(self, features: Features, rows: int) -> bool:
        return rows <= 32

    def launch(self, call: Call, problem: Problem) -> None:
        rows = 16 if problem.out.shape[1] <= 16 else 32
        self._launch_tiles(call, problem, 128, (rows, 64), ROWS=rows)


class Tiled(_Gpu):
    name, folder = "tiled", "tuned"

    def runs_on(self, features: Features) -> bool:
        return features.max_group >= 256 and features.local_memory >= 8192

    def suits(self, features: Features, rows: int) -> bool:
        return features.gpu

    def launch(self, call: Call, problem: Problem) -> None:
        self._launch_tiles(call, problem, 256, (128, 128))


GPU_STRATEGIES = (FewRows(), Wgmma(), Mma(), Tiled())
