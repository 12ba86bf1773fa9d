"""Every portable kernel under Oclgrind, on buffers of exactly each tensor's size."""

import re
from collections import defaultdict

import numpy as np
import pytest
from opencl import simulated
from opencl.cases_kernels import ASSEMBLY, widths
from opencl.simulated import simulate
from support import declared_kernels, require_oclgrind

import lowpcl
from lowpcl.core.blocks import VECTOR_SIZES
from lowpcl.tools.course.user_kernels import UserLaunch, run_kernel


@pytest.fixture(autouse=True)
def _oclgrind():
    require_oclgrind()


@pytest.mark.sweep
@pytest.mark.parametrize("gpu", [False, True], ids=["as a CPU", "as a GPU"])
@pytest.mark.parametrize("folder", declared_kernels())
def test_no_stray_access_race_or_uninitialised_read(folder, gpu):
    launched, reports = simulate(simulated.run_cases, folder, gpu)
    assert not reports, "\n".join(reports[:5])
    portable = declared_kernels()[folder] - {f"mm_{name}" for name in ASSEMBLY}
    assert portable and not portable - launched, "no case reaches these"
    assert launched <= set().union(*declared_kernels().values())


@pytest.mark.parametrize(
    ("sound", "faulty", "expected"),
    [
        ("width < size ? (int)width : size", "size", ["Invalid read"]),
        ("block ? size : first", "size", ["Invalid write", "data race"]),
        ("lanes[i] = i < count ? p[i * step] : 0", "if (i < count) lanes[i] = p[i]", ["uninit"]),
    ],
    ids=["whole load", "whole store", "no zero fill"],
)
def test_a_planted_fault_is_reported(sound, faulty, expected):
    reports = simulate(simulated.run_with_fault, sound, faulty).reports
    headlines = " ".join(report.partition("\n")[0] for report in reports)
    assert all(words in headlines for words in expected), headlines


def test_a_kernel_that_oclgrind_cannot_follow_is_an_error():
    source = "__kernel void split(__global float *x) { int e; x[0] = frexp(x[0], &e); }"
    try:
        launch = UserLaunch((1,), None, [np.float32([6])])
        (result,) = simulate(run_kernel, source, "split", launch).result.arrays
    except lowpcl.DeviceError as error:  # up to 21.10, its check of initialisation fails on frexp
        assert "frexp" in str(error)
    else:
        assert result.tolist() == [0.75]


@pytest.mark.parametrize(
    ("kernel", "bytes_in", "bytes_out"), [("stage", 4, 4), ("compare", 1, 1), ("native", 1, 4)]
)
@pytest.mark.sweep
def test_the_host_knows_what_each_work_item_touches(kernel, bytes_in, bytes_out):
    sizes = VECTOR_SIZES[1:] if kernel == "native" else VECTOR_SIZES
    rows = [(width, size) for size in sizes for width in (*widths(size), 3 * size + 1)]
    seen = defaultdict(lambda: defaultdict(lambda: ([], [])))
    access = r"Invalid (read|write) of size (\d+) at global memory address (\w+).*?Global\((\d+)"
    for report in simulate(simulated.trace_accesses, kernel, rows).reports:
        if report.startswith("row "):
            items = seen[rows[int(report[4:])]]
        elif found := re.match(access, report, re.DOTALL):
            stores, start = found[1] == "write", int(found[3], 16) % 2**48
            size = bytes_out if stores else bytes_in
            items[int(found[4])][stores].extend(range(start, start + int(found[2]), size))
    for row in rows:
        expected = {
            item: ([i * bytes_in for i in loads], [i * bytes_out for i in stores])
            for item, (loads, stores) in enumerate(lowpcl.leftover_accesses(*row))
        }
        assert dict(seen[row]) == expected, row
