"""Compare the kernels with the reference on seeded random cases.

    python scripts/fuzz.py --cases 100000 --jobs 8 --device gpu

A case is one call or one small model, with each operand in a random layout, on the host or the
device. Its number and the seed fix it, whatever the number of jobs. Needs the `test` extra.
A failure prints the command that repeats it, and a run that --seconds cuts short prints where
to go on.
"""

import argparse
import math
import multiprocessing
import os
import shlex
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from fuzz_cases import CALLS, pick
from fuzz_models import MODELS
from support import assert_same

import lowpcl
from lowpcl import QArray, reference, to_device
from lowpcl.core.checks import on_device
from lowpcl.core.values import plain, with_params
from lowpcl.opencl.runtime.devices import describe
from lowpcl.opencl.runtime.transfers import to_host

GROUP = 500  # consecutive cases that share their builds, each of which costs as much as they do
RECIPES = (*CALLS, *MODELS)
TAKE_OUT = ("matmul", "offset_contribution")
TAKE_PREPARED = ("matmul", "fully_connected", "conv2d", "depthwise_conv2d")


def embed(rng, x):
    """A larger array of noise, and a function that gives the view of it which holds x."""
    order = rng.permutation(x.ndim) if rng.random() < 0.2 else np.arange(x.ndim)
    where, shape = [], []
    for axis, n in enumerate(x.transpose(order).shape):
        step = pick(rng, (1, 1, 1, 1, 1, -1, 2, -2))
        margin = (0, 1, 3, 16) if axis == x.ndim - 1 else (0, 0, 1)
        first = pick(rng, margin)
        last = first + (n - 1) * abs(step)
        backwards = slice(last, first - 1 if first else None, step)
        where.append(slice(first, last + 1, step) if step > 0 else backwards)
        shape.append(last + 1 + pick(rng, margin))
    whole = rng.integers(0, 256, np.prod(shape) * x.itemsize, "uint8").view(x.dtype).reshape(shape)

    def view(whole):
        return whole[tuple(where)].transpose(np.argsort(order).tolist())

    view(whole)[...] = x
    return whole, view


def place(rng, x, device):
    """The same operand in a random layout. Anything but an array comes back as it is."""
    if isinstance(x, QArray):
        return with_params(place(rng, x.values, device), x.params)
    if not isinstance(x, np.ndarray):
        return x
    move = to_device if device else np.array
    if x.size and x.ndim and rng.random() < 0.5:
        whole, view = embed(rng, x)
        x = view(move(whole))
    else:
        x = move(x)
    if not device:
        x.flags.writeable = bool(rng.integers(2))
    return x


def assert_same_bytes(actual, expected):
    if isinstance(expected, tuple):
        for each in zip(actual, expected, strict=True):
            assert_same_bytes(*each)
        return
    if isinstance(expected, QArray):
        assert actual.params == expected.params
        actual, expected = actual.values, expected.values
    actual, expected = to_host(actual), np.asarray(expected)
    if (actual.dtype, actual.shape, actual.tobytes()) != (
        expected.dtype,
        expected.shape,
        expected.tobytes(),
    ):
        assert_same(actual, expected)
        raise AssertionError("equal numbers have different bits")


def check_out(rng, call, expected, device):
    """The result goes to a view, and nothing around it changes. A second call is a repeat."""
    whole, view = embed(rng, ~expected)
    wanted = whole.copy()
    view(wanted)[...] = expected
    for _ in range(2 if device else 1):
        canvas = to_device(whole) if device else whole.copy()
        call(out=view(canvas))
        assert_same_bytes(canvas, wanted)


def function_of(facade, name, *others, **keywords):
    """A call that lacks its first argument. A model's Runner lacks its input."""
    if name == "Runner":
        return facade.Runner(*others, **keywords)
    return lambda x, **more: getattr(facade, name)(x, *others, **keywords, **more)


def varied(rng, x):
    """Other values of the same shape, and other scales if it has several."""
    if not isinstance(x, QArray):
        return np.flip(x).copy()
    scales = x.params.scale * rng.uniform(1, 2) if np.ndim(x.params.scale) else x.params.scale
    return QArray(varied(rng, x.values), scales, x.params.zero_point, x.params.axis)


def run_case(seed, group, number):
    """Raises if the facades differ. Returns the recipe's name, or "refused" if both refuse."""
    rng = np.random.default_rng([seed, 0, number])
    recipe = RECIPES[group % len(RECIPES)]
    name, given, options = recipe(np.random.default_rng([seed, 1, group]), rng)
    share = pick(rng, (0, 0.5, 1))  # of the operands that are on the device
    args = [place(rng, x, rng.random() < share) for x in given]
    keywords = {
        key: x if key.endswith("zero_point") else place(rng, x, rng.random() < share)
        for key, x in options.items()
    }
    prepared = name in TAKE_PREPARED and len(given[1].shape) > 1 and rng.random() < 0.3
    if prepared:
        args[1] = lowpcl.prepare(args[1])
    call, device = function_of(lowpcl, name, *args[1:], **keywords), on_device(plain(args[0]))
    oracle = function_of(reference, name, *given[1:], **options)
    try:
        expected = oracle(given[0])
    except (ValueError, OverflowError) as refusal:
        try:
            call(args[0])
        except type(refusal):
            return "refused"
        raise AssertionError("only the reference refused") from refusal
    if name in TAKE_OUT and expected.size and expected.ndim and rng.random() < 0.4:
        check_out(rng, partial(call, args[0]), expected, device)
        return recipe.__name__
    assert_same_bytes(call(args[0]), expected)
    if name == "Runner" or (prepared and options.get("overflow") != "raise"):
        for x in [varied(rng, given[0]), given[0]]:  # these replay what an earlier call did
            assert_same_bytes(call(to_device(x) if device else x), oracle(x))
    return recipe.__name__


def run_group(device, seed, numbers):
    """The count of each outcome, and the first failure, if any, as its cases and its cause."""
    lowpcl.use_device(device)
    counts = Counter()
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)  # a tuned kernel has been given up
        for number in numbers:
            try:
                counts[run_case(seed, number // GROUP, number)] += 1
            except Exception:
                return counts, (range(number, number + 1), traceback.format_exc())
    return counts, None


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=GROUP * len(RECIPES), help="how many")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help='part of its name, "cpu" or "gpu"')
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no group later")
    return parser.parse_args()


def command(options, cases):
    words = ["--seed", options.seed, "--first", cases.start, "--cases", len(cases)]
    words += ["--device", options.device] if options.device else []
    return shlex.join(["python", sys.argv[0], *map(str, words)])


def main():
    options = parse_arguments()
    device, seed, first = options.device, options.seed, options.first
    name = describe(lowpcl.use_device(device))
    print(f"{options.cases:,} cases with seed {seed} on {name}", flush=True)
    end, start_time, counts, failures = first + options.cases, time.perf_counter(), Counter(), 0
    starts = range(first - first % GROUP, end, GROUP)
    groups = [range(max(start, first), min(start + GROUP, end)) for start in starts]
    os.environ["OMP_NUM_THREADS"] = "1"  # or each job's numpy spins on every core
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(run_group, device, seed, numbers) for numbers in groups]
        for numbers, future in zip(groups, futures, strict=True):
            if time.perf_counter() - start_time > options.seconds:
                pool.shutdown(cancel_futures=True)
            rest = command(options, range(numbers.start, end))
            if future.cancelled():
                print(f"Out of time. Go on with: {rest}")
                break
            try:
                done, failure = future.result()
            except BrokenProcessPool:
                failures += 1
                print(f"A process died. Repeat with: {rest}")
                break
            counts.update(done)
            if failure:
                failures += 1
                cases, cause = failure
                print(f"\n{cause}Repeat with: {command(options, cases)}", flush=True)
    for name, count in sorted(counts.items()):
        print(f"{name:24}{count:8,}")
    seconds = time.perf_counter() - start_time
    print(f"{counts.total():,} agreed and {failures} failed, in {seconds:.0f} s")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
