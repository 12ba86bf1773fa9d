import numpy as np
import pytest

import lowpcl
from lowpcl import viz
from lowpcl.opencl.drivers.oclgrind import has_oclgrind
from lowpcl.viz import workbench

X = np.int8([1, 2, 3, 4])
# One build serves all cases: each work-item also reads x at `peek`, and writes y at `poke`.
COPY = """__kernel void copy(__global char *y, __global volatile char *x, int peek, int poke) {
    int i = get_global_id(0);
    y[i] = x[i];
    if (i == 3) y[poke] = x[peek] ? x[3] : x[i];
}"""
needs_oclgrind = pytest.mark.skipif(not has_oclgrind(), reason="Oclgrind is not installed")


def check(peek=3, poke=3, items=4, **options):
    return viz.check_kernel(COPY, items, X, peek, poke, expected=X, **options)


def test_only_a_sound_kernel_is_timed():
    sound, short, stray = (check(simulate=False, **how) for how in ({}, {"items": 3}, {"poke": -1}))
    assert sound.passed and (sound.seconds > 0).all()
    assert not short.passed and "but [1, 2, 3, 4] is right" in short.error
    assert not stray.passed and (stray.error, stray.stray_bytes) == (None, 1)
    assert short.seconds is None and stray.seconds is None


@needs_oclgrind
def test_oclgrind_finds_a_stray_read():
    report = check(peek=4)
    assert (report.error, report.stray_bytes, report.passed) == (None, 0, False)
    assert "Invalid read" in report.reports[0]
    assert "Global(3,0,0)" in report.plot().texts[0].get_text()


@needs_oclgrind
def test_a_wild_access_never_reaches_the_device(monkeypatch):
    monkeypatch.setattr(workbench, "_run_guarded", lambda *_: pytest.fail("it was run"))
    assert "strays too far" in check(poke=2**30).error


def test_the_absence_of_oclgrind_is_said_and_leaves_the_text_alone(monkeypatch):
    monkeypatch.setattr(workbench, "has_oclgrind", lambda: False)
    report = check()
    assert report.passed and repr(report) == repr(check(simulate=False))
    assert "Oclgrind is not installed" in report.plot().axes[0].get_title("left")


def test_mistakes_in_the_call_are_named():
    with pytest.raises(ValueError, match="0 kernels"):
        viz.check_kernel("// __kernel void old()", 1, expected=X)
    with pytest.raises(TypeError, match=r"copy takes \(array, array, int, int\)"):
        viz.check_kernel(COPY, 4, X, 3, expected=X)
    with pytest.raises(lowpcl.DeviceError, match="misspelt"):
        viz.check_kernel(
            COPY.replace("[peek]", "[misspelt]"), 4, X, 3, 3, expected=X, simulate=False
        )
