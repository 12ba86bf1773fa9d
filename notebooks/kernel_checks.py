"""How the exercises whose answer is a kernel are judged."""

import re

import numpy as np
from IPython.display import display

from lowpcl.tools.course.exercises import NotYet, Unsolved, require
from lowpcl.tools.course.workbench import Misfit, try_kernel

SECONDS = 10
USUAL_HINTS = {
    "not run": "Mend what the report above names. A syntax error may be on the line before.",
    "misfit": "Keep the kernel's name and parameters as they were given, and write only its body.",
    "race": "Wherever one work-item touches what another wrote, all must pass a barrier between.",
}
ROUNDING_HINT = (
    "You are one step off, so look at the rounding. Try -6 and 6 by hand. "
    "A float or a double has too few bits for the product, and a long has enough."
)
# Accumulators, a multiplier and a shift, on which only exact arithmetic gives the right bytes.
HARD_STAGES = [
    ([2**31 - 1, -(2**31), 2**31 - 2**22], 2145336164, 24),  # an int overflows as it rounds
    ([283333329, -283333329, 283333330, 283333334], 1080863911, 24),  # a float meets a false tie
    ([2**30 - 2, 2**30 - 1, 2**30], 2**30 + 1, 30),  # and here a double does too
]


def code_of(source):
    return re.sub(r"//.*|/\*[\s\S]*?\*/", "", source)


def kind_of_failure(report):
    kinds = {fault.kind for fault in report.faults}
    if kinds & {"read", "write"}:
        return "stray"
    if "race" in kinds or any("barrier" in fault.text for fault in report.faults):
        return "race"
    if report.result is None:
        return "not run"
    if np.abs(report.result.astype(np.int64) - report.expected).max() == 1:
        return "rounding"
    return "result"


def require_kernel(source, trials, **hints):
    """Raise NotYet unless the kernel passes every trial. Draws the first, or the one that fails.

    A hint for `stray`, `race` or `rounding` replaces the exercise's own after such a failure.
    """
    require(isinstance(source, str), "the answer must be OpenCL C, typed in a %%kernel cell")
    try:
        report = try_kernel(source, trials, simulate=True, limit=SECONDS, timed=False)
    except Misfit as misfit:
        raise NotYet(str(misfit), USUAL_HINTS["misfit"]) from None
    if report.expected is not None:
        display(report.plot())
    if report.result is not None and re.search(
        r"kernel\s+void\s+\w+\s*\([^)]*\)\s*{\s*}", code_of(source)
    ):
        raise Unsolved("Not solved yet: write the kernel's body, and run this cell again.")
    if not report.passed:
        print(report)
        wrong = f"it fails with {report.setting}" if report.setting else "it did not run"
        raise NotYet(wrong, (USUAL_HINTS | hints).get(kind_of_failure(report), ""))
    if report.reports is None or report.printed:
        print(report)
