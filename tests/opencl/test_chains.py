"""On PoCL, a repeated call is one chain, which the caller's thread runs with a few helpers."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import children
import numpy as np
import pyopencl as cl
import pytest
from opencl.cases_x86 import residual_network
from support import assert_same, current_target, random_operand, random_values

import lowpcl
from lowpcl import reference
from lowpcl.opencl.drivers import pocl_groups
from lowpcl.opencl.drivers.pocl_threads import callers_queue
from lowpcl.opencl.runtime import programs


@pytest.fixture(autouse=True)
def target():
    if not pocl_groups.has_group_functions(current_target().device):
        pytest.skip("the device runs no chains")
    return current_target()


@pytest.fixture
def queued(monkeypatch):
    """The names of the kernels that a repeated call puts in the default queue."""
    names, enqueue = [], cl.enqueue_nd_range_kernel

    def noting(queue, kernel, *others):
        if queue == current_target().queue:
            names.append(kernel.function_name)
        return enqueue(queue, kernel, *others)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", noting)
    return names


def test_a_repeated_product_needs_no_queue(queued, rng):
    """With row sums in scratch, and with b packed and summed at each call."""
    b = random_operand(rng, (70, 50), "int8", -1)
    for weights in (lowpcl.prepare(b), b):
        for call in range(4):
            a = lowpcl.QArray(random_values(rng, (33, 70), "uint8"), 1, 7)
            queued.clear()
            assert_same(lowpcl.matmul(a, weights), reference.matmul(a, b))
            assert call < 2 or not queued


@pytest.mark.parametrize("workers", [1, 2, 3, 16])
def test_a_chain_is_right_with_any_number_of_workers(target, queued, rng, monkeypatch, workers):
    monkeypatch.setattr(target, "features", replace(target.features, compute_units=workers))
    model, xs = residual_network(19, 23, 3), random_values(rng, (8, 5, 19, 23, 3), "int8")
    runner = lowpcl.Runner(model, like="xnnpack")
    with ThreadPoolExecutor(2) as pool:
        others, own = pool.map(runner, xs), [runner(x) for x in xs]
        for x, *results in zip(xs, others, own, strict=True):
            expected = reference.run(model, x, like="xnnpack")
            assert all(np.array_equal(y, expected) for y in results)
    queued.clear()
    runner(xs[0])
    assert not queued
    for _ in range(3):
        queued.clear()
        assert_same(runner(lowpcl.to_device(xs[-1])).get(), expected)
    assert len(queued) == 3 and queued[1] == "chain"  # between those that touch the caller's arrays
    with lowpcl.launches() as record:
        runner(xs[0])
    assert len(record) > 3 and "chain" not in [launch.kernel for launch in record]


def test_a_chain_in_the_queue_outlives_its_runner(rng):
    model, x = residual_network(19, 23, 3), random_values(rng, (50, 19, 23, 3), "int8")
    runner, resident = lowpcl.Runner(model, like="xnnpack"), lowpcl.to_device(x)
    results = [runner(resident) for _ in range(9)]
    del runner
    gc.collect()
    litter = [np.full(size, -1) for size in range(1, 999)]
    assert litter and np.array_equal(results[-1].get(), reference.run(model, x, like="xnnpack"))


def test_helpers_go_to_sleep():
    """Processor time, unlike the clock's, does not depend on the load of the machine."""
    a = np.ones((200, 200), np.int8)
    for _ in range(5):
        lowpcl.matmul(a, a)
    time.sleep(0.05)
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before < 0.05


@pytest.mark.parametrize(
    ("sound", "faulty", "cause"),
    [
        ("#ifdef CHAIN", "#ifdef CHAIN\n#error", "did not build"),
        ("run_group(link, first + next", "if (next) run_group(link, first + next", "wrong bytes"),
    ],
)
def test_calls_go_on_without_a_faulty_chain(target, rng, monkeypatch, sound, faulty, cause):
    source_of = programs.source_of
    assert sound in source_of("x86/chain.cl")
    kernels = {variant: k for variant, k in target.kernels.items() if variant.name != "chain"}
    monkeypatch.setattr(target, "kernels", kernels)
    monkeypatch.setattr(target, "checked", set())
    monkeypatch.setattr(target, "rejected", {})
    monkeypatch.setattr(programs, "source_of", lambda file: source_of(file).replace(sound, faulty))
    a = random_values(rng, (9, 9), "int8")
    weights = lowpcl.prepare(a)
    with pytest.warns(RuntimeWarning, match=f"not use its 'chain' kernel .*{cause}"):
        for _ in range(3):
            assert_same(lowpcl.matmul(a, weights), reference.matmul(a, a))


def test_without_the_kernels_libraries_launches_go_through_the_queue(queued, monkeypatch):
    weights = lowpcl.prepare(np.int8([[3]]))
    monkeypatch.setattr(pocl_groups, "loaded_libraries", set)
    for _ in range(3):
        queued.clear()
        assert lowpcl.matmul(np.int8([[2]]), weights).item() == 6
    assert queued


def test_other_programs_do_not_see_the_hidden_device(target):
    device = target.device
    assert device.platform.get_devices() == [device]
    assert device.platform.get_devices(cl.device_type.CPU) == [device]


def test_the_hidden_device_stands_in_for_a_plain_call_that_fails(target):
    if not callers_queue(target.device):
        pytest.skip("this PoCL has no hidden device")
    children.run("""
        from lowpcl.opencl.runtime import chains
        chains._Crew._work = lambda crew, worker: None
        weights = lowpcl.prepare(np.int8([[3]]))
        assert [lowpcl.matmul(np.int8([[x]]), weights).item() for x in (1, 2, 3)] == [3, 6, 9]
        assert [crew.seat is not None for crew in chains._crews.values()] == [True]
    """)


def test_a_users_own_list_of_devices_stands():
    code = """
        weights = lowpcl.prepare(np.int8([[3]]))
        assert [lowpcl.matmul(np.int8([[x]]), weights).item() for x in (1, 2, 3)] == [3, 6, 9]
        assert os.environ["POCL_DEVICES"] == "pthread"
    """
    children.run(code, POCL_DEVICES="pthread")
