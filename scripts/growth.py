"""Show that time and memory grow with the work, on the default device.

    python scripts/growth.py

Each result is checked on a sample, and then timed. For a product, "extra" is all that lowpcl
allocates for prepare and for one call, over the bytes of A, B and the result. For a network, it is
all that the plan keeps, packed weights included.
"""

import functools
import math

import lowpcl
from lowpcl.core.tables import Table
from lowpcl.opencl.runtime.devices import default_queue, describe
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.tools.bench import architectures, workloads
from lowpcl.tools.bench.models import checker, random_batch
from lowpcl.tools.bench.results import timing_cells
from lowpcl.tools.bench.timing import Contender, race

HUGE = (46_400, 46_400, 256)  # more than 2^31 outputs
NETWORKS = {
    architectures.resnet8: 256,
    architectures.ds_cnn: 256,
    architectures.mobilenet_v1: 64,
    architectures.mobilenet_v2: 16,
}


def measure(shape, allocated):
    (m, n, k), work = shape, workloads.Workload(shape, fused=True)
    contender = work.contender("lowpcl")
    contender.run()  # builds and checks the kernel, which is no part of a call
    allocated.clear()
    lowpcl.matmul(work.a, lowpcl.prepare(work.b), stage=work.stage)
    extra = (sum(allocated) + k * n) / (m * k + k * n + m * n)  # prepare also keeps a host copy
    (timed,) = race("growth", work.case, work.operations, "OP", [contender], rounds=3)
    return work.case, *timing_cells(timed), f"{extra:.2f}"


def measure_network(build, batch, target):
    model, pool = build(), target._pool
    x, runner = random_batch("", model, batch), lowpcl.Runner(model, queue=target.queue)
    before = pool.active_bytes
    runner(x)
    extra = pool.active_bytes - before
    weights = sum(t.data.nbytes for t in model.tensors.values() if t.data is not None)
    sizes = sorted(batch * math.prod(t.shape) for t in model.tensors.values() if t.data is None)
    check = functools.partial(checker(model, x), ["tflite-micro"])
    contender = Contender("lowpcl", functools.partial(runner, x), check)
    (timed,) = race("growth", f"{build.__name__} x {batch}", batch, "input", [contender], rounds=5)
    megabytes = (f"{nbytes / 1e6:.1f}" for nbytes in (extra, sum(sizes[-2:]), weights))
    return timed.case, *timing_cells(timed), *megabytes


def main():
    target, allocated = target_of(default_queue()), []
    allocate = target.allocate
    target.allocate = lambda name, nbytes: allocated.append(nbytes) or allocate(name, nbytes)
    usual = (4096, 4096, 4096) if workloads.on_gpu() else (1024, 1024, 1024)
    shapes = [usual, *((*usual[:i], 10 * usual[i], *usual[i + 1 :]) for i in range(3))]
    if workloads.on_gpu() and target.features.max_allocation > 2 * math.prod(HUGE[:2]):
        shapes.append(HUGE)
    rows = [measure(shape, allocated) for shape in shapes]
    timing = ("case", "median ms", "spread", "rate")
    print(Table((*timing, "extra"), rows, describe(target.device)).text())
    networks = {architectures.resnet50: 128} if workloads.on_gpu() else NETWORKS
    rows = [measure_network(build, n, target) for build, b in networks.items() for n in (b, 10 * b)]
    print(Table((*timing, "extra MB", "two largest tensors", "weights"), rows).text())


if __name__ == "__main__":
    main()
