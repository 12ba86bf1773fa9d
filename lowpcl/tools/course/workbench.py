"""Checking a reader's own kernel: its result, its stray accesses and its time.

The kernel is only ever compiled and run in another process, with a limit on its seconds.
"""

import contextlib
import functools
import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import Array
from lowpcl.opencl.errors import BuildError
from lowpcl.opencl.runtime.devices import default_queue, describe
from lowpcl.tools.worker import Stopped, TimedOut, Worker

from .kernel_faults import believable, compiler_faults, oclgrind_faults, stray
from .kernel_report import KernelReport
from .oclgrind import Unsupported, has_oclgrind, reports_in, start_oclgrind
from .user_kernels import UserLaunch, compile_kernels, run_kernel

_GUARD, _RUNS, _SECONDS_TO_COMPILE = 65536, 5, 60
_TOO_SLOW = "stopped, as it did not finish in {:g} s; look for a loop that never ends"
# A cached binary may not know its parameters, and comes without the compiler's warnings.
_FROM_SOURCE = {"PYOPENCL_NO_CACHE": "1", "CUDA_CACHE_DISABLE": "1"}
_BEYOND_PLAIN_INTEGERS = r"(char|short|int|long|vload)\d|float|double|half"
_simulator_lock = threading.Lock()
_Sizes = int | tuple[int, ...]


class Trial(NamedTuple):
    """One launch of a kernel, and what its output must then hold."""

    items: _Sizes
    args: Sequence[Any]
    expected: Array
    group: _Sizes | None = None


class Misfit(TypeError, ValueError):
    """The source compiles, but does not hold one kernel that takes these arguments."""


@functools.cache
def _simulator() -> Worker:
    """No kernel can harm the simulator, so one serves many checks. One thread keeps its order."""
    return start_oclgrind(OCLGRIND_NUM_THREADS="1")


def _sizes(name: str, sizes: _Sizes) -> tuple[int, ...]:
    several = sizes if isinstance(sizes, tuple) and 1 <= len(sizes) <= 3 else (sizes,)
    return tuple(checks.as_integer(name, size, 1) for size in several)


def _launch(trial: Trial) -> UserLaunch:
    checks.check_instance("expected", trial.expected, np.ndarray)
    items, group = _sizes("items", trial.items), None
    if trial.group is not None:
        group = _sizes("group", trial.group)
        if len(group) != len(items) or any(np.remainder(items, group)):
            raise ValueError(f"group is {trial.group}; it must divide items, {trial.items}")
    # An output that starts as noise, and wrong everywhere, cannot be right by luck.
    expected = np.atleast_1d(trial.expected)
    noise = np.random.default_rng(0).integers(1, 2**31, expected.shape).astype(expected.dtype)
    given = [np.where(noise == expected, noise == 0, noise), *trial.args]
    if any(isinstance(x, np.ndarray) and (not x.size or x.dtype.kind not in "biuf") for x in given):
        raise TypeError("expected and the arrays in args must hold numbers, and none may be empty")
    args = [
        np.ascontiguousarray(x)
        if isinstance(x, np.ndarray)
        else np.int32(checks.as_integer("each of args", x))
        for x in given
    ]
    return UserLaunch(items, group, args)


def _fit(
    report: KernelReport, kernels: dict[str, dict[str, str]], launch: UserLaunch
) -> KernelReport:
    if len(kernels) != 1:
        raise Misfit(f"the source has {len(kernels)} kernels; write one `__kernel void name(...)`")
    ((name, parameters),) = kernels.items()
    given = ["array" if isinstance(x, np.ndarray) else "int" for x in launch.args]
    if list(parameters.values()) != given:
        raise Misfit(
            f"{name} takes ({', '.join(parameters.values())}), but with its output it is given "
            f"({', '.join(given)}); make the two agree"
        )
    named = dict(zip(parameters, launch.args, strict=True))
    arrays = {parameter: x for parameter, x in named.items() if isinstance(x, np.ndarray)}
    setting = [" by ".join(map(str, launch.items)) + " work-items"]
    if launch.items == (1,):
        setting = ["1 work-item"]
    setting += [f"{parameter} = {x}" for parameter, x in named.items() if parameter not in arrays]
    return replace(report, name=name, arrays=arrays, setting=", ".join(setting))


def _difference(report: KernelReport, result: Array) -> str | None:
    (name, before), *_ = report.arrays.items()
    wrong = np.flatnonzero(result != report.expected)
    if not wrong.size:
        return None
    got, right = result.flat[wrong[0]], np.asarray(report.expected).flat[wrong[0]]
    state = "was never written" if got == before.flat[wrong[0]] else f"is {got}"
    return (
        f"{name}[{wrong[0]}] {state}, but {right} is right ({wrong.size} of {result.size} differ)"
    )


def _device_worker() -> "contextlib.closing[Worker]":
    """A new process each time, as a stray write may have harmed the last one."""
    return contextlib.closing(Worker(describe(default_queue().device), _FROM_SOURCE))


def _second_opinion(report: KernelReport, launch: UserLaunch, limit: float) -> KernelReport:
    """Oclgrind gets some built-in functions wrong, such as the max of a vector and a scalar."""
    with contextlib.suppress(Stopped, BuildError), _device_worker() as worker:
        real = _on_device(worker, report, launch, limit + _SECONDS_TO_COMPILE)
        return replace(report, result=real.result, error=real.error)
    return report


def _simulated(
    worker: Worker, report: KernelReport, launch: UserLaunch, limit: float
) -> KernelReport:
    run = functools.partial(worker.call, run_kernel, report.source, report.name, timeout=limit)
    try:
        result = run(launch).arrays[0]
    except TimedOut:  # a loop that never ends may have strayed meanwhile, which tells why
        result = None
    except Stopped as error:  # Oclgrind survives any stray access, so the fault is its own
        raise Unsupported(str(error)) from None
    reports = believable(reports_in(worker.log), report.source)
    faults = oclgrind_faults(reports, report.source, report.arrays, len(launch.items))
    written = {(f.array, i) for f in faults if f.kind == "write" for i in f.elements}
    stray_bytes = sum(report.arrays[name].itemsize for name, _ in written)
    report = replace(
        report, reports=reports, faults=faults, stray_bytes=stray_bytes, printed=worker.printed
    )
    if result is None:
        return replace(report, error=_TOO_SLOW.format(limit) + ", or give Oclgrind less to do")
    if faults:  # Oclgrind drops a whole vector if a part strays. With room, it acts as a device.
        result = run(launch, _GUARD).arrays[0]
    report = replace(report, result=result, error=_difference(report, result))
    doubtful = report.error and re.search(_BEYOND_PLAIN_INTEGERS, report.source)
    return _second_opinion(report, launch, limit) if doubtful else report


def _on_device(
    worker: Worker, report: KernelReport, launch: UserLaunch, limit: float
) -> KernelReport:
    outcome = worker.call(run_kernel, report.source, report.name, launch, _GUARD, timeout=limit)
    faults = [
        stray("it", "write", name, x, side.min(), side.max() + 1)
        for (name, x), near in zip(report.arrays.items(), outcome.overwritten, strict=True)
        for side in (near[near < 0], near[near >= 0])
        if side.size
    ]
    return replace(
        report,
        result=outcome.arrays[0],
        error=_difference(report, outcome.arrays[0]),
        faults=faults,
        stray_bytes=sum(map(len, outcome.overwritten)),
        printed=worker.printed,
    )


def _examine(
    worker: Worker, run: Any, source: str, trials: Sequence[Trial], limit: float
) -> KernelReport:
    """The report of the first trial that fails, or else of the first one."""
    guess = re.search(r"^[^/\n]*kernel\s+void\s+(\w+)", source, re.MULTILINE)
    report = KernelReport(guess[1] if guess else "kernel", trials[0].items, source=source)
    reports: list[KernelReport] = []
    try:
        kernels, log = worker.call(compile_kernels, source, timeout=_SECONDS_TO_COMPILE)
        warnings = compiler_faults(log, "warning")
        if unset := [fault for fault in warnings if fault.kind == "unset"]:
            return replace(report, error="not run, as a variable needs a first value", faults=unset)
        for trial in trials:
            launch, expected = _launch(trial), np.atleast_1d(trial.expected)
            report = replace(report, items=trial.items, expected=expected, warnings=warnings)
            report = _fit(report, kernels, launch)
            reports.append(run(worker, report, launch, limit))
            if not reports[-1].passed:
                return reports[-1]
    except BuildError as error:
        faults = compiler_faults(str(error), "error")[:1]  # the others mostly follow from it
        why = "" if faults else f":\n{error}"
        return replace(
            report, error=f"it has a syntax error, or does not compile{why}", faults=faults
        )
    except TimedOut:
        return replace(report, error=_TOO_SLOW.format(limit))
    except Stopped:
        return replace(report, error="it crashed; look for an index that is far outside its array")
    return reports[0]


def try_kernel(
    source: str, trials: Sequence[Trial], simulate: bool, limit: float, timed: bool
) -> KernelReport:
    """Try the kernel under Oclgrind, and if it passes and is to be `timed`, on the device."""
    launch, reports = _launch(trials[0]), None
    if simulate and has_oclgrind():
        with _simulator_lock, contextlib.suppress(Unsupported):
            if not _simulator().alive:
                _simulator.cache_clear()
            report = _examine(_simulator(), _simulated, source, trials, limit)
            if not (timed and report.passed):
                return report
            reports = report.reports
    with _device_worker() as worker:
        report = _examine(worker, _on_device, source, trials, limit)
        report = replace(report, reports=reports, simulate=simulate)
        if timed and report.passed:
            runs = source, report.name, launch, _GUARD, 1 + _RUNS
            try:
                seconds = worker.call(run_kernel, *runs, timeout=limit * (1 + _RUNS)).seconds
            except Stopped:
                return replace(report, error="it ran once, but crashed or hung when run again")
            report = replace(report, seconds=seconds[1:])
    return report


def check_kernel(
    source: str,
    items: _Sizes,
    *args: Any,
    expected: Any,
    simulate: bool = True,
    group: _Sizes | None = None,
    limit: float = 10,
) -> KernelReport:
    """Run the one kernel in `source` with `items` work-items, check it and time it.

    Its first argument is the output, which must come to equal the array `expected`. The others
    are `args`: numpy arrays, and Python integers, which the kernel takes as int. `group` is the
    size of a work-group; it and `items` may be tuples, for several dimensions.

    With `simulate` it runs under Oclgrind first, if that is installed: keep such inputs small.
    A kernel that does not compile, crashes or runs for over `limit` seconds gets a failed report.

    >>> source = '''__kernel void negate(__global int *y, __global const char *x) {
    ...     y[get_global_id(0)] = -x[get_global_id(0)]; }'''
    >>> check_kernel(source, 1, np.int8([1, 2]), expected=np.int32([-1, -2]))
    negate: wrong result: y[1] was never written, but -2 is right (1 of 2 differ)
    negate: there, x[1] is 2
    """
    checks.check_instance("source", source, str)
    if not (isinstance(limit, int | float) and 0 < limit <= 86400):
        raise ValueError(f"limit is {limit!r}; pass a number of seconds, above 0 and up to a day")
    return try_kernel(source, [Trial(items, args, expected, group)], simulate, limit, timed=True)
