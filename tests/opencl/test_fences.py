"""The tuned kernels, which Oclgrind cannot run, touch nothing outside their tensors."""

import signal

import children
import pytest
from opencl import fenced
from opencl.cases_kernels import ASSEMBLY
from support import current_target

from lowpcl.opencl.products.dispatch import strategy_names

# Each touches one element too many at the end of a row.
LONG_LOAD = ("leftovers.h", "i < count ? p[i * step] : 0", "i <= count ? p[i * step] : 0")
LONG_STORE = ("leftovers.h", "if (i < count) p[i * step]", "if (i <= count) p[i * step]")


@pytest.fixture(params=ASSEMBLY)
def tuned(request):
    if request.param not in strategy_names(current_target().features):
        pytest.skip("the device cannot run this strategy")
    return request.param


@pytest.fixture
def host_memory():
    if not current_target().features.shares_host_memory:
        pytest.skip("the device does not work in the host's pages")


@pytest.mark.parametrize("at_end", [False, True], ids=["start", "end"])
def test_against_inaccessible_pages(host_memory, tuned, at_end):
    children.run(f"from opencl.fenced import *; run_between_dead_pages({tuned!r}, {at_end})")


def test_among_guard_bytes(tuned):
    fenced.run_among_guard_bytes(tuned)


def run_with_fault(fault, call):
    child = children.start(
        f"""
        import resource
        from opencl.fenced import *
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        plant(*{fault})
        {call}
        """
    )
    return child.communicate(timeout=300)[0], child.returncode


def test_a_planted_stray_load_hits_the_page(host_memory):
    _, status = run_with_fault(LONG_LOAD, "run_between_dead_pages('native', True)")
    assert -status in (signal.SIGSEGV, signal.SIGBUS)


def test_a_planted_stray_store_changes_the_guard_bytes():
    output, _ = run_with_fault(LONG_STORE, "run_among_guard_bytes('native')")
    assert "Mismatched elements" in output
