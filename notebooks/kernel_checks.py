"""How the exercises whose answer is a kernel are judged."""

import re

from IPython.display import display

from lowpcl.tools.course.exercises import NotYet, Unsolved, require
from lowpcl.tools.course.workbench import Misfit, try_kernel

SECONDS = 10


def code_of(source):
    return re.sub(r"//.*|/\*[\s\S]*?\*/", "", source)


def require_kernel(source, trials):
    """Raise NotYet unless the kernel passes every trial. Draws the first, or the one that fails."""
    require(isinstance(source, str), "the answer must be OpenCL C, typed in a %%kernel cell")
    try:
        report = try_kernel(source, trials, simulate=True, limit=SECONDS, timed=False)
    except Misfit as misfit:
        raise NotYet(str(misfit)) from None
    if report.expected is not None:
        display(report.plot())
    if report.result is not None and re.search(
        r"kernel\s+void\s+\w+\s*\([^)]*\)\s*{\s*}", code_of(source)
    ):
        raise Unsolved("Not solved yet: write the kernel's body, and run this cell again.")
    if not report.passed:
        print(report)
        raise NotYet(f"it fails with {report.setting}" if report.setting else "it did not run")
    if report.reports is None or report.printed:
        print(report)
