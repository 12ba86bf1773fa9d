"""Make the calls of fuzz.py, whose shapes keep changing, and show that memory stays flat.

    python scripts/fuzz_memory.py --calls 10000 --device gpu

Each build takes memory for good, so rounds of other calls first build the kernels. A CPU device's
buffers are part of the process's memory. Needs Linux and the `test` extra.
"""

import argparse
import gc
import resource
import sys
import warnings
from pathlib import Path

import fuzz
from support import current_target

import lowpcl
from lowpcl.opencl.runtime.devices import describe

MB = 2**20
WARM_UP = 3000  # calls


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def device_bytes(target):
    """All that lowpcl holds between calls: its pool of buffers, and its small constants."""
    return target._pool.managed_bytes + sum(b.size for _, b in target._constants.values())


def make_calls(numbers):
    """Takes one group of each recipe in turn."""
    for number in numbers:
        fuzz.run_case(0, number % len(fuzz.RECIPES), number)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--device", help='part of its name, "cpu" or "gpu"')
    parser.add_argument("--allow", type=int, default=32, help="MB by which either may grow")
    options = parser.parse_args()
    print(describe(lowpcl.use_device(options.device)), flush=True)
    warnings.filterwarnings("ignore", fuzz.CAVEATS)
    make_calls(range(WARM_UP))
    target, step, rows = current_target(), options.calls // 10, []
    print(f"{'calls':>8}{'process MB':>12}{'device MB':>12}{'kernels':>9}")
    for done in range(0, options.calls + 1, step):
        make_calls(range(WARM_UP + max(done - step, 0), WARM_UP + done))
        rows.append((resident_bytes() / MB, device_bytes(target) / MB))
        print(f"{done:8,}{rows[-1][0]:12.1f}{rows[-1][1]:12.1f}{len(target.kernels):9}", flush=True)
    return any(last - first > options.allow for first, last in zip(rows[0], rows[-1], strict=True))


if __name__ == "__main__":
    sys.exit(main())
