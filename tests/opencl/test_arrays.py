"""Every operation takes any array that numpy or pyopencl can make, and changes none."""

import numpy as np
import operations
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from support import assert_same, current_target, random_operand, random_values

import lowpcl
from lowpcl import Model, QArray, reference, to_device
from lowpcl.opencl.transfers import to_host

every_operation = pytest.mark.parametrize("name", operations.NAMES)


def strided(x, move=np.asarray):
    whole = np.full([2 * n + 3 for n in x.shape], 77, x.dtype)
    where = tuple(slice(1, 2 * n + 1, 2) for n in x.shape)
    whole[where] = x
    return move(whole)[where]


def backwards(x, move=np.asarray):
    return move(np.flip(x).copy())[(slice(None, None, -1),) * x.ndim]


def with_offset(x):
    return to_device(np.concatenate([np.full(3, 77, x.dtype), x.ravel()]))[3:].reshape(x.shape)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def unaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "strided": strided,
    "reversed": backwards,
    "column-major": np.asfortranarray,
    "read-only": read_only,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "on the device": to_device,
    "at an offset on the device": with_offset,
    "strided on the device": lambda x: strided(x, to_device),
    "reversed on the device": lambda x: backwards(x, to_device),
    "transposed on the device": lambda x: to_device(x.T).transpose(),
    "on the device without a queue": lambda x: to_device(x).with_queue(None),
}


def test_no_operation_is_left_out():
    both = {name for name in reference.__all__ if name in lowpcl.__all__}
    assert set(operations.NAMES) == {
        n for n in both if getattr(lowpcl, n) is not getattr(reference, n)
    }


@every_operation
def test_layouts(name, rng):
    for n, m in ((1, 1), (3, 5), (2, 19)):
        args, keywords = operations.calls(rng, n, m)[name]
        for layout, change in LAYOUTS.items():
            given = []

            def note(x, change=change, given=given):
                given.append((change(x), x))
                return given[-1][0]

            print(layout, n, m)
            operations.check(name, args, keywords, note)
            for passed, original in given:
                assert np.array_equal(to_host(passed), original)


@every_operation
def test_empty_arrays(name, rng):
    call = operations.calls(rng, 0, 3)[name]
    for change in (np.asarray, read_only, strided, to_device, LAYOUTS["strided on the device"]):
        operations.check(name, *call, change)


@every_operation
def test_the_reference_takes_the_same_layouts(name, rng):
    args, keywords = operations.calls(rng, 3, 5)[name]
    function = getattr(reference, name)
    expected = operations.contents(function(*args, **keywords))
    for change in (change for layout, change in LAYOUTS.items() if "device" not in layout):
        others = {key: operations.changed(x, change) for key, x in keywords.items()}
        result = function(*(operations.changed(x, change) for x in args), **others)
        assert operations.contents(result) == expected


@pytest.fixture(scope="module")
def elsewhere():
    return cl.CommandQueue(cl.Context([current_target().device]))


@every_operation
def test_an_operand_from_another_context(name, elsewhere, rng):
    """Each operand but the first in turn. It is refused, or else fetched through the host."""
    call = operations.calls(rng, 3, 5)[name]
    count = sum(isinstance(x, np.ndarray | QArray) for x in (*call[0], *call[1].values()))
    for stranger in range(1, count):
        queues = iter([None] * stranger + [elsewhere] + [None] * count)
        try:
            operations.check(name, *call, lambda x, q=queues: to_device(x, queue=next(q)))
        except ValueError as error:
            assert "another OpenCL context" in str(error) and "to_device" in str(error)


def test_work_stays_in_the_context_of_its_operands(elsewhere, rng):
    x = random_values(rng, (3, 5), "int8")
    result = lowpcl.row_sums(to_device(to_device(x), queue=elsewhere))
    assert result.queue == elsewhere
    assert_same(result.get(), reference.row_sums(x))
    with pytest.raises(ValueError, match="out is in another OpenCL context"):
        out = cl_array.empty(elsewhere, (3, 3), np.int32)
        lowpcl.matmul(to_device(x), x.T, out=out)
    with pytest.raises(ValueError, match="b was prepared in another OpenCL context"):
        lowpcl.matmul(to_device(x.T, queue=elsewhere), lowpcl.prepare(x))


def test_device_arrays_that_kernels_cannot_read_are_refused():
    queue = current_target().queue
    with pytest.raises(TypeError, match="acc has dtype >i4"):
        lowpcl.requantize(cl_array.to_device(queue, np.ones(4, ">i4")), operations.STAGE)
    odd = to_device(np.zeros(9, np.uint8))[1:].view(np.int32)
    with pytest.raises(ValueError, match="acc is not aligned"):
        lowpcl.requantize(odd, operations.STAGE)


@pytest.mark.parametrize("place", [np.asarray, to_device], ids=["host", "device"])
def test_weights_that_change_after_prepare(place, rng):
    a, values = random_operand(rng, (4, 6), "int8"), random_values(rng, (6, 5), "int8")
    zero_points = np.int32([1, 2, 3, 4, 5])
    expected = reference.matmul(a, QArray(values, 1, zero_points, axis=1))
    b = QArray(place(values), 1, zero_points, axis=1)
    weights = lowpcl.prepare(b)
    b.values[...] = zero_points[...] = 0
    for strategy in ("auto", "native"):  # the second has no layout yet
        assert_same(lowpcl.matmul(a, weights, strategy=strategy), expected)
    with pytest.raises(ValueError, match="read-only"):
        weights.values[...] = 0
    assert_same(lowpcl.matmul(a, b), reference.matmul(a, QArray(0 * values, 1, [1, 2, 3, 4, 5], 1)))


def test_weights_that_change_after_a_model_has_run(rng):
    (x, w, bias), keywords = operations.calls(rng, 1, 5)["fully_connected"]
    expected = reference.fully_connected(x, w, bias, **keywords).values
    model = Model.start(x.shape, x.params).then("fully_connected", w, bias, **keywords)
    for _ in range(2):
        assert_same(lowpcl.run(model, x), expected)
        assert_same(reference.run(model, x), expected)
        w.values[...] = bias[...] = 0


def test_host_operands_may_change_as_soon_as_a_call_returns(rng):
    """A call on a device array returns before its kernels run."""
    (a, b), keywords = operations.calls(rng, 3, 5)["matmul"]
    expected, resident = reference.matmul(a, b, **keywords), to_device(a)
    lowpcl.matmul(resident, b, **keywords)  # a first call waits for its self-check
    gate = cl.UserEvent(resident.values.context)
    resident.values.add_event(gate)
    try:
        result = lowpcl.matmul(resident, b, **keywords)
        b.values[...] = keywords["bias"][...] = 0
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_same(result.get(), expected)
