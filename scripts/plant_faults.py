"""Plant single faults, one at a time in a copy of the package, and see the tests catch each.

    python scripts/plant_faults.py [FOLDER]

With a folder, such as core, it plants only the faults there. Each fault is tried on the tests of
its area, without the optional test data.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
STAGES = ["tests/opencl/test_kernels.py", "-k", "requantize"]
KERNELS, PRODUCTS = ["tests/opencl/test_kernels.py"], ["tests/opencl/test_products.py"]
AVERAGES = ["tests/opencl/test_layers.py", "-k", "pool"]
# The reference must be held by hand arithmetic and other programs, not by the kernels.
REFERENCE = ["tests/reference", "tests/test_cases.py", "tests/core", "-k", "not opencl"]
W8A8 = ["tests/operators/test_torch_and_w8a8.py", "-k", "reference"]
SUMS = ["tests/operators/test_pointwise.py", "-k", "sum and reference"]
FAULTS = [
    ("kernels/fixed_point.h", "n, x >> 31)", "n, ~x >> 31)", STAGES),
    ("kernels/fixed_point.h", "HIGH_MUL_HALF) >> 31", "HIGH_MUL_HALF - 1) >> 31", STAGES),
    ("kernels/fixed_point.h", "AT_LEAST(-shift,", "AT_LEAST(shift,", STAGES),
    ("kernels/fixed_point.h", "(x >> 31) ^ INT_MAX", "SPLAT(int, INT_MAX)", STAGES),
    ("kernels/stages.h", "return nearest_away(", "return nearest_even(", STAGES),
    ("kernels/stages.h", "double, round(", "double, rint(", STAGES),
    ("kernels/leftovers.h", "(width - 1) % size) + 1", "width % size)", KERNELS),
    ("kernels/leftovers.h", "left > 0 ? (int)left", "left > 1 ? (int)left", PRODUCTS),
    ("kernels/epilogue.h", "e->row_sums[row]", "e->row_sums[0]", PRODUCTS),
    ("kernels/elementwise/compare.cl", "compare_le, <=", "compare_le, <", KERNELS),
    ("kernels/layers/pool.cl", "SPLAT(int, -count / 2)", "SPLAT(int, (1 - count) / 2)", AVERAGES),
    ("core/fixed_point.py", 'a * b, 31, "up"', 'a * b, 31, "away"', REFERENCE),
    ("core/ties.py", "goes_out = fraction >= 0.5", "goes_out = fraction > 0.5", REFERENCE),
    (
        "core/stages.py",
        'FixedPoint, "single", "up"',
        'FixedPoint, "single", "away"',
        REFERENCE,
    ),
    ("core/rounding.py", "whole, INT32_MIN,", "whole, 0,", REFERENCE),
    ("core/stages.py", '"integer", "cut_down"', '"integer", "away"', REFERENCE),
    (
        "tools/networks/operators/weighted/sums.py",
        "np.clip(sums, low, high)",
        "np.clip(sums, low, high + 1)",
        W8A8,
    ),
    (
        "presets/litert-reference.toml",
        '\nfully_connected = "float64"',
        '\nfully_connected = "double"',
        REFERENCE,
    ),
    (
        "tools/networks/operators/elementwise/addition.py",
        "shared[-1])[0] == 1",
        "shared[-1])[0] == 0",
        SUMS,
    ),
    (
        "tools/networks/operators/reducing/reductions.py",
        "count // 2) // count",
        "(count - 1) // 2) // count",
        REFERENCE,
    ),
]


def first_failure(file, sound, faulty, tests):
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "lowpcl")
        shutil.copytree(ROOT / "lowpcl", package)
        shutil.copytree(ROOT / "kernels", package / "kernels")
        source = (package / file).read_text()
        if source.count(sound) != 1:
            sys.exit(f"{file} does not hold {sound!r} just once; update FAULTS")
        (package / file).write_text(source.replace(sound, faulty))
        environment = os.environ | {"PYTHONPATH": folder, "LOWPCL_TEST_DATA": ""}
        paths = [str(ROOT / word) if word.startswith("tests/") else word for word in tests]
        command = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=no", *paths]
        run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if run.returncode < 0:
        return "a crash"
    failed = re.search(r"^FAILED .*?::(\S+)", run.stdout, re.MULTILINE)
    return failed and failed[1]


def main():
    survivors = 0
    prefix = sys.argv[1] if len(sys.argv) > 1 else ""
    for file, sound, faulty, tests in FAULTS:
        if not file.startswith(prefix):
            continue
        catcher = first_failure(file, sound, faulty, tests)
        if not catcher:
            survivors += 1
        print(
            f"{file}: {faulty}\n    {f'caught by {catcher}' if catcher else 'SURVIVED'}", flush=True
        )
    return bool(survivors)


if __name__ == "__main__":
    sys.exit(main())
