"""Threads, processes, queues and interrupts."""

import itertools
import linecache
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import children
import numpy as np
import operations
import pyopencl as cl
import pytest
from support import assert_same, current_target, random_operand, random_values

import lowpcl
from lowpcl import reference, to_device
from lowpcl.opencl.drivers.features import is_pocl
from lowpcl.opencl.runtime import builds
from lowpcl.opencl.runtime.devices import default_queue


@pytest.fixture
def context():
    return cl.Context([current_target().device])


def in_eight_threads(work):
    barrier, interval = threading.Barrier(8), sys.getswitchinterval()

    def start(number):
        barrier.wait()
        work(np.random.default_rng(number))

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(start, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_eight_threads_call_every_operation():
    def work(rng):
        for place in (np.asarray, to_device) * 2:
            for name, call in operations.calls(rng, *rng.integers(1, 20, 2).tolist()).items():
                operations.check(name, *call, place)

    in_eight_threads(work)


def test_eight_threads_share_a_new_queue_and_prepared_weights(context, rng):
    queue, b = cl.CommandQueue(context), random_operand(rng, (70, 50), "int8")
    weights = lowpcl.prepare(b, queue=queue)

    def work(rng):
        out = to_device(np.zeros((40, 50), np.int32), queue=queue)
        a = random_operand(rng, (40, 70), "int8")
        resident = to_device(a, queue=queue)
        for strategy in ("auto", "auto", "native") * 20:
            a.values[...] = random_values(rng, a.shape, "int8")
            resident.values.set(a.values)
            lowpcl.matmul(resident, weights, strategy=strategy, out=out)
            assert_same(out.get(), reference.matmul(a, b))

    in_eight_threads(work)


@pytest.mark.sweep
def test_processes_fill_one_cache_at_once(tmp_path):
    code = """
        x = np.random.default_rng(os.getpid()).integers(-128, 128, (30, 40), "int8")
        for name in ("row_sums", "column_sums"):
            assert np.array_equal(getattr(lowpcl, name)(x), getattr(lowpcl.reference, name)(x))
    """
    caches = dict.fromkeys(["XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"], tmp_path)
    for child in [children.start(code, **caches) for _ in range(4)]:
        children.finish(child)
    children.run(code, **caches)
    assert any(tmp_path.iterdir())


def test_a_build_that_loses_a_race_for_the_cache_is_tried_again(monkeypatch):
    queue = default_queue()
    if not is_pocl(queue.device.platform):
        pytest.skip("only PoCL's cache has this race")
    sound = "__kernel void k() {}"
    program, sources = cl._cl._Program, iter(["#error lost", "#error lost", sound])
    fake = SimpleNamespace(_Program=lambda context, _: program(context, next(sources)))
    monkeypatch.setattr(builds, "cl", SimpleNamespace(**vars(cl) | {"_cl": fake}))
    assert builds.build(queue.context, queue.device, sound, ()).kernel_names == "k"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")
def test_a_forked_child_works_or_says_why_not():
    children.run("""
        import signal, operations
        x = np.int8([[1, 2], [3, 4]])

        def in_a_fork(work):
            if (child := os.fork()) == 0:
                signal.alarm(200)
                work()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        def add_up():
            assert lowpcl.row_sums(x).tolist() == [3, 7]

        in_a_fork(add_up)  # OpenCL has not started
        a, b, out = (lowpcl.to_device(y) for y in (x, x, np.zeros((2, 2), np.int32)))
        lowpcl.matmul(a, b, out=out).get()
        calls = operations.calls(np.random.default_rng(0), 2, 2)

        def refused():
            for name, (args, keywords) in {
                **calls,
                "matmul": ((a, b), {"out": out}),  # a repeat
                "prepare": ((x,), {}),
                "to_device": ((x,), {}),
                "devices": ((), {}),
                "use_device": ((None,), {}),
            }.items():
                with pytest.raises(lowpcl.DeviceError, match="forked.*'spawn'"):
                    getattr(lowpcl, name)(*args, **keywords)
            assert lowpcl.reference.row_sums(x).tolist() == [3, 7]

        in_a_fork(refused)
        add_up()
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process of its fork")
def test_a_fork_after_the_parent_only_listed_devices_with_pyopencl():
    children.run("""
        import contextlib, signal, pyopencl as cl

        def list_devices():
            for platform in cl.get_platforms():
                with contextlib.suppress(cl.Error):  # in a fork, NVIDIA's will not tell its name
                    if "Portable" in platform.name:
                        platform.get_devices()

        def in_a_fork(work):
            if (child := os.fork()) == 0:
                signal.alarm(100)
                work()
                raise SystemExit  # which must not hang either
            assert os.waitpid(child, 0)[1] == 0

        def add_up():
            list_devices()
            lowpcl.use_device("Portable")
            assert lowpcl.row_sums(np.int8([[1, 2]])).tolist() == [3]

        def refused():
            for call in (add_up, lowpcl.devices):
                with pytest.raises(lowpcl.DeviceError, match="forked.*'spawn'"):
                    call()

        in_a_fork(add_up)
        list_devices()
        in_a_fork(refused)
        add_up()
    """)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs signals")
def test_more_work_after_an_interrupt_in_a_long_call():
    """The kernel is still reading the operands, and freeing one this large unmaps it."""
    children.run("""
        import gc, signal
        from lowpcl.opencl.runtime.targets import Target
        enqueue = Target.enqueue

        def enqueue_and_interrupt(*args):
            enqueue(*args)
            signal.raise_signal(signal.SIGINT)

        def multiply(n, place=np.asarray):
            a, b = np.full((n, 40_000), 2, np.int8), np.full((40_000, 64), 3, np.int8)
            return lowpcl.matmul(place(a), b, strategy="native")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        multiply(1)
        for place in (np.asarray, lowpcl.to_device):
            Target.enqueue = enqueue_and_interrupt
            with pytest.raises(KeyboardInterrupt):
                multiply(1000, place)
            Target.enqueue = enqueue
            gc.collect()
            assert (multiply(3) == 240_000).all()
    """)


@pytest.mark.sweep
def test_an_interrupt_at_any_line_leaves_lowpcl_working(rng):
    class Interrupt(BaseException):
        pass

    def interrupt_after(lines):
        def trace(frame, event, argument):
            nonlocal lines
            if f"lowpcl{os.sep}opencl" not in frame.f_code.co_filename:
                return None
            # Python lets no signal in at a `try`, or between the end of a block and its __exit__.
            text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
            is_safe = "with " in text or "try:" in text or frame.f_code.co_name == "__exit__"
            if event == "line" and not is_safe:
                lines -= 1
                if lines < 0:
                    raise Interrupt
            return trace

        return trace

    (a, b), keywords = operations.calls(rng, 9, 20)["matmul"]
    expected, usual = reference.matmul(a, b, **keywords), sys.gettrace()
    weights, resident, out = lowpcl.prepare(b), to_device(a), to_device(expected)

    def work():
        """A call that is planned each time, and two kinds of repeat."""
        assert_same(lowpcl.matmul(a, b, **keywords, out=np.empty_like(expected)), expected)
        assert_same(lowpcl.matmul(a, weights, **keywords), expected)
        assert_same(lowpcl.matmul(resident, weights, **keywords, out=out).get(), expected)

    work()
    work()
    with ThreadPoolExecutor(1) as other:  # which would wait for a lock that was left held
        for lines in itertools.count():
            sys.settrace(interrupt_after(lines))
            try:
                work()
                break
            except Interrupt:
                pass
            finally:
                sys.settrace(usual)
            other.submit(work).result(timeout=200)
    assert lines > 100


def test_a_freed_operand_is_not_reused_while_another_queue_reads_it(context):
    first, second = cl.CommandQueue(context), cl.CommandQueue(context)
    ones = np.ones((64, 64), np.int8)
    x, w = to_device(ones, queue=first), to_device(ones[0], queue=second)
    lowpcl.gemv(x, w).get()
    gate = cl.UserEvent(context)
    x.add_event(gate)
    try:
        result = lowpcl.gemv(x, w)
        del w
        to_device(9 * ones[0], queue=second)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_same(result.get(), np.full(64, 64, np.int32))


def test_a_queue_that_runs_out_of_order(context, rng):
    out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    if not context.devices[0].queue_properties & out_of_order:
        pytest.skip("the device has no such queue")
    queue = cl.CommandQueue(context, properties=out_of_order)
    for n in rng.integers(1, 200, 20).tolist():
        call = operations.calls(rng, n, 9)["matmul"]
        operations.check("matmul", *call, lambda x: to_device(x, queue=queue))
