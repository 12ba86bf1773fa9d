"""Small calls run in the caller's thread, on a device that only lowpcl sees."""

from concurrent.futures import ThreadPoolExecutor

import children
import pyopencl as cl
import pytest
from support import assert_same, current_target, random_operand, random_values

import lowpcl
from lowpcl.opencl.drivers.pocl import basic_devices


@pytest.fixture(autouse=True)
def _basic_device():
    if current_target().device not in basic_devices:
        pytest.skip("the device has no twin that works in the caller's thread")


def test_only_a_small_run_of_the_main_thread_on_numpy_takes_it(rng):
    model, usual = lowpcl.digits_model(), current_target().device

    def device_for(batch, run=lambda x: lowpcl.run(model, x)):
        x = random_values(rng, (batch, 8, 8, 1), "int8")
        with lowpcl.launches() as record:
            assert_same(run(x), lowpcl.reference.run(model, x))
        return record[-1].device

    assert device_for(1) == basic_devices[usual]
    assert device_for(2000) == usual
    assert device_for(1, lambda x: lowpcl.Runner(model)(lowpcl.to_device(x)).get()) == usual
    assert device_for(1, lowpcl.Runner(model, queue=current_target().queue)) == usual
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(device_for, 1).result() == usual


def test_threads_share_weights_that_the_main_thread_uses_there(rng):
    a, b = random_operand(rng, (9, 40), "int8"), random_operand(rng, (40, 30), "int8")
    weights, expected = lowpcl.prepare(b), lowpcl.reference.matmul(a, b)
    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(lowpcl.matmul, a, weights) for _ in range(200)]
        own = [lowpcl.matmul(a, weights) for _ in range(200)]
    for result in (*own, *(future.result() for future in others)):
        assert_same(result, expected)
    assert weights._twin.queue.device == basic_devices[current_target().device]


def test_other_programs_do_not_see_it():
    device = current_target().device
    assert device.platform.get_devices() == [device]
    assert device.platform.get_devices(cl.device_type.CPU) == [device]
    assert basic_devices[device] not in lowpcl.devices()


def test_it_serves_after_the_threaded_device_has_run_a_kernel():
    children.run("""
        lowpcl.row_sums(lowpcl.to_device(np.int8([[1]]))).get()
        assert lowpcl.matmul(np.int8([[2]]), lowpcl.prepare(np.int8([[3]]))).item() == 6
    """)


def test_a_users_own_list_of_devices_stands():
    code = """
        with lowpcl.launches() as record:
            lowpcl.run(lowpcl.digits_model(), np.zeros((1, 8, 8, 1), np.int8))
        assert record[-1].device == lowpcl.use_device(None)
    """
    children.run(code, POCL_DEVICES="pthread")
