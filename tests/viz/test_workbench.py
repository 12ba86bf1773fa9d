"""A reader's kernel may do anything, and gets a report in the reader's terms."""

import os
import signal
import threading

import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from lowpcl import viz
from lowpcl.tools.course import workbench
from lowpcl.tools.course.oclgrind import has_oclgrind

X, W = np.int8([[1, 2, 3], [4, 5, 6]]), np.int8([1, 0, -2])
GEMV = """
__kernel void gemv(__global int *y, __global const char *x, __global const char *w, int width) {
    int row = get_global_id(0), sum = 0;
    for (int k = 0; k < width; k += 1)
        sum += x[row * width + k] * w[k];
    y[row] = sum;
}"""
SHARES = "__local int t[2]; t[row] = sum; barrier(CLK_LOCAL_MEM_FENCE); y[1 - row] = t[1 - row];"
needs_oclgrind = pytest.mark.skipif(not has_oclgrind(), reason="Oclgrind is not installed")


def check(old="", new="", **options):
    assert old in GEMV
    options = {"expected": np.int32([-5, -8]), "limit": 60} | options
    return viz.check_kernel(GEMV.replace(old, new), 2, X, W, 3, **options)


@pytest.fixture
def no_oclgrind(monkeypatch):
    monkeypatch.setattr(workbench, "has_oclgrind", lambda: False)


@pytest.fixture
def no_device(monkeypatch):
    monkeypatch.setattr(workbench, "Worker", lambda *_: pytest.fail("it reached the device"))


def test_a_sound_kernel_is_timed_and_may_print():
    report = check("y[row] = sum;", 'y[row] = sum; if (row) printf("sum %d\\n", sum);')
    assert report.passed and (report.error, report.stray_bytes) == (None, 0)
    assert report.reports == ([] if has_oclgrind() else None)
    assert len(report.seconds) == 5 and (report.seconds > 0).all()
    assert repr(report).startswith("gemv: right result\n")
    assert repr(report).endswith("\ngemv: printed: sum -8")


@needs_oclgrind
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("k < width", "k <= width", "line 5 reads w[3], but w has 3 elements\n     5 | sum +="),
        ("w[k]", "w[k - 1]", "line 5 reads w[-1], but w starts at w[0]"),
        ("w[k]", "w[k] + 0 * vload8(0, w).s0", "line 5 reads w[3] to w[7], but w has 3 elements"),
        ("y[row]", "y[row * 100000000]", "line 6 writes y[100000000], but y has 2 elements"),
        ("y[row]", "y[0]", "a race in line 6: work-items 0 and 1 both write y[0]"),
        ("y[row] = sum", "y[row] += sum", "wrong result: y[0] is"),
        ("y[row] = sum", "y[row] = ~y[row]", "wrong result: y[0] is"),
        ("y[row] = sum", "if (!row) y[0] = sum", "y[1] was never written, but -8 is right"),
        ("sum = 0", "sum", "line 5: variable 'sum' is uninitialized"),
        ("= sum;", "= sum; int t[2]; y[row] += t[row];", "line 6 uses a value that was never set"),
        ("*y,", "*y", "syntax error, or does not compile\ngemv: line 2: expected ')'\n     2 | "),
        ("w[k];", "w[k]", "line 5: expected ';' after expression"),
        ("y[row] = sum;", SHARES.replace("barrier", "mem_fence"), "0 and 1 read and write t, in"),
        ("y[row] = sum;", SHARES.replace("barrier", "if (row) barrier"), "only some work-items"),
        ("y[row] = sum;", SHARES.replace("t[row]", "t[row + 1]"), "index 2 of t, whose size is 2"),
    ],
)
def test_a_fault_is_told_in_words_and_drawn(old, new, words, no_device):
    report = check(old, new, group=2)
    assert not report.passed and report.seconds is None
    assert words in repr(report) and "no bytes overwritten" not in repr(report)
    assert len(report.plot().axes) >= (4 if report.result is not None else 0)


@needs_oclgrind
def test_a_stray_vector_leaves_the_result_that_a_device_would(no_device):
    source = "__kernel void fill(__global char *y) { vstore4((char4)7, 0, y); }"
    report = viz.check_kernel(source, 1, expected=np.int8([7, 7]), limit=60)
    assert (report.error, report.stray_bytes, report.passed) == (None, 2, False)
    assert "Invalid write" in report.reports[0]
    legend = report.plot().legends[0]
    assert [text.get_text() for text in legend.texts] == ["stray access (!)"]


def test_a_long_array_is_drawn_around_its_first_wrong_element_whose_input_is_told():
    source = """__kernel void copy(__global int *y, __global const int *x) {
        int i = get_global_id(0); y[i] = x[i] + (i == 70); }"""
    x = np.arange(200, dtype=np.int32) * 10**7
    report = viz.check_kernel(source, len(x), x, expected=x)
    assert "copy: there, x[70] is 700000000" in repr(report)
    figure = report.plot()
    titles = [axes.get_title("left") for axes in figure.axes]
    assert titles == [f"{name}, elements 64 to 76" for name in ("x", "Goal for y", "Your y")]
    assert [text.get_text() for text in figure.legends[0].texts] == ["wrong"]


@needs_oclgrind
def test_the_device_overrules_a_result_that_oclgrind_gets_wrong():
    source = """__kernel void relu(__global char *y, __global const char *x) {
        vstore4(max(vload4(0, x), (char)0), 0, y); }"""
    report = viz.check_kernel(source, 1, np.int8([3, -1, 4, -1]), expected=np.int8([3, 0, 4, 0]))
    assert report.passed, report


@needs_oclgrind
def test_a_far_write_is_counted(no_device):
    assert check("y[row] =", "y[row] = y[row + 100000000] =").stray_bytes == 8


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("y[row] =", "y[row] = y[-1] =", "it writes y[-1], but y starts at y[0]"),
        ("y[row]", "y[row * 1000000000000]", "it crashed"),
        ("sum = 0", "sum", "line 5: variable 'sum' is uninitialized"),
        ("*y,", "*y", "line 2: expected ')'"),
        ("", "", "went unchecked, as Oclgrind is not installed"),
    ],
)
def test_without_oclgrind(old, new, words, no_oclgrind):
    report = check(old, new)
    assert words in repr(report) and report.reports is None
    assert report.passed == (report.seconds is not None) == (not old)


@pytest.mark.parametrize("simulate", [False, True])
def test_an_endless_loop_is_stopped(simulate):
    report = check("k += 1)", "k + 1) *(volatile __global int *)y =", simulate=simulate, limit=1)
    assert not report.passed and "did not finish in 1 s" in repr(report)
    assert "warning, line 4: expression result unused" in repr(report)


@needs_oclgrind
def test_an_interrupt_ends_the_kernel_and_the_next_check_works(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    check("w[k]", "w[0]")
    worker, interrupt = workbench._simulator(), (os.getpid(), signal.SIGINT)
    threading.Timer(0.5, os.kill, interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        check("k += 1", "")
    assert not worker.alive
    assert "y[0] is 6, but -5 is right" in check("w[k]", "w[0]").error


def test_mistakes_in_the_call_are_named():
    with pytest.raises(ValueError, match="0 kernels"):
        viz.check_kernel("// __kernel void old()", 1, expected=W)
    with pytest.raises(TypeError, match=r"gemv takes \(array, array, array, int\)"):
        viz.check_kernel(GEMV, 2, X, W, expected=W)
    for options, words in [({"group": 3}, "group is 3"), ({"limit": 0}, "limit is 0")]:
        with pytest.raises(ValueError, match=words):
            check(**options)


def test_the_magic_keeps_the_cell_and_shows_the_expression(tmp_path):
    shell = InteractiveShell(ipython_dir=str(tmp_path))
    shell.user_ns |= {"viz": viz, "W": W}
    shell.run_line_magic("load_ext", "lowpcl.viz")
    cell = "__kernel void copy(__global char *y) {\n  y[0] = $W;\n}\n"
    report = shell.run_cell_magic("kernel", "mine: viz.check_kernel(mine, 1, expected=W)", cell)
    assert shell.user_ns["mine"].strip() == cell.strip()
    assert "     3 | y[0] = $W;" in repr(report)  # line 1 of the cell is the magic's own
    report = shell.run_cell_magic("kernel", "mine: viz.check_kernel(mine, 1, expected=W)", "//")
    assert not report.passed and "0 kernels" in repr(report)
    with pytest.raises(UsageError, match="write a name"):
        shell.run_cell_magic("kernel", "viz.check_kernel(1)", cell)
