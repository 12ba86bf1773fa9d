"""Running a function in Oclgrind's process, and what the tests run there."""

import contextlib
import dataclasses
import os
from collections import namedtuple

import numpy as np
import pyopencl as cl
from opencl.cases_kernels import groups
from support import assert_same, current_target, kernels_in

import lowpcl
from lowpcl.opencl.products import dispatch
from lowpcl.opencl.runtime import programs
from lowpcl.tools.course.oclgrind import reports_in, start_oclgrind

Simulation = namedtuple("Simulation", "result reports")


def simulate(function, *args):
    """Calls function(*args) with Oclgrind as the default device. Its errors are raised here."""
    with contextlib.closing(start_oclgrind()) as worker:
        try:
            result = worker.call(function, *args, timeout=600)
        finally:  # if Oclgrind gave up, that is the cause of any other error
            reports = reports_in(worker.log)
    return Simulation(result, reports)


def pose_as(gpu):
    """Makes the launchers build the kernels that a GPU gets, or those that a CPU gets."""
    target = current_target()
    target.features = dataclasses.replace(target.features, gpu=gpu)
    # The self-check alone would take the simulator ten seconds.
    dispatch._is_right = lambda *_: True
    return target


def run_cases(folder, gpu):
    """Checks each call against the reference. Returns the kernels that ran."""
    pose_as(gpu)
    with lowpcl.launches() as record:
        for group, calls in groups(folder, gpu).items():
            for index, call in enumerate(calls):
                try:
                    assert_same(call(lowpcl), call(lowpcl.reference))
                except AssertionError as error:
                    raise AssertionError(f"{group}, call {index}: {error}") from None
    return set(kernels_in(record))


def run_with_fault(sound, faulty):
    """Sums columns after replacing one piece of kernels/leftovers.h."""
    read = programs.read_kernel_file
    assert sound in read("leftovers.h")
    programs.read_kernel_file = lambda file: read(file).replace(sound, faulty)
    for width in (5, 21):
        lowpcl.column_sums(np.ones((2, width), np.int8))


def trace_accesses(kernel, rows):
    """Runs a kernel on rows of (width, vector size), with no memory behind an input and the output.

    Oclgrind then reports each of their accesses. A line with the row's number comes before them.
    """
    target, stage = current_target(), lowpcl.FixedPoint(2**30, 0, dtype="int32")
    enqueue, nowhere = target.enqueue, target.allocate("one byte", 1)
    call, traced, stand_in = {
        # A stage that sees the same pointer twice works in place, and then loads less.
        "stage": (lambda x, v: lowpcl.requantize(np.int32(x), stage, vector_size=v), 1, nowhere),
        "compare": (lambda x, v: lowpcl.compare(x, np.int8(1), "eq", vector_size=v), 1, None),
        "native": (lambda x, v: lowpcl.matmul(x[:, :1], x, blocks=lowpcl.Blocks(1, v, 2)), 2, None),
    }[kernel]

    def without_memory(built, run, given, events):
        args = run.arguments(given)
        buffers = [i for i, x in enumerate(args) if isinstance(x, cl.Buffer)]
        args[buffers[0]], args[buffers[traced]] = None, stand_in
        return enqueue(built, programs.Run(run.items, args), (), events)

    target.enqueue = without_memory
    for number, (width, size) in enumerate(rows):
        os.write(2, f"\nrow {number}\n".encode())
        call(np.ones((1, width), np.int8), size)
