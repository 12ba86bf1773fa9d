"""Show that a product's time and memory grow with its work, on the default device.

    python scripts/growth.py

Each shape is checked on a sample of rows, and then timed. "Extra" is all that lowpcl allocates for
prepare and for one call, over the bytes of A, B and the result.
"""

import math

import lowpcl
from lowpcl.bench import workloads
from lowpcl.bench.results import timing_cells
from lowpcl.bench.timing import race
from lowpcl.core.tables import Table
from lowpcl.opencl.runtime.devices import default_queue, describe
from lowpcl.opencl.runtime.targets import target_of

HUGE = (46_400, 46_400, 256)  # more than 2^31 outputs


def measure(shape, allocated):
    (m, n, k), work = shape, workloads.Workload(shape, fused=True)
    contender = work.contender("lowpcl")
    contender.run()  # builds and checks the kernel, which is no part of a call
    allocated.clear()
    lowpcl.matmul(work.a, lowpcl.prepare(work.b), stage=work.stage)
    extra = (sum(allocated) + k * n) / (m * k + k * n + m * n)  # prepare also keeps a host copy
    (timed,) = race("growth", work.case, work.operations, "OP", [contender], rounds=3)
    return work.case, *timing_cells(timed), f"{extra:.2f}"


def main():
    target, allocated = target_of(default_queue()), []
    allocate = target.allocate
    target.allocate = lambda name, nbytes: allocated.append(nbytes) or allocate(name, nbytes)
    usual = (4096, 4096, 4096) if workloads.on_gpu() else (1024, 1024, 1024)
    shapes = [usual, *((*usual[:i], 10 * usual[i], *usual[i + 1 :]) for i in range(3))]
    if workloads.on_gpu() and target.features.max_allocation > 2 * math.prod(HUGE[:2]):
        shapes.append(HUGE)
    rows = [measure(shape, allocated) for shape in shapes]
    print(
        Table(
            ("case", "median ms", "spread", "rate", "extra"), rows, describe(target.device)
        ).text()
    )


if __name__ == "__main__":
    main()
