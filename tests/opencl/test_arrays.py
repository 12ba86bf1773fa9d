"""Every operation takes any array that numpy or pyopencl can make, and changes none."""

import copy

import numpy as np
import operations
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from pyopencl import characterize, tools
from support import assert_same, current_target, random_operand, random_values

import lowpcl
from lowpcl import Model, QArray, reference, to_device
from lowpcl.opencl.runtime.transfers import to_host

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
    differing = {n for n in both if getattr(lowpcl, n) is not getattr(reference, n)}
    assert {*operations.NAMES, "Runner", "what_if"} == differing  # those two have their own tests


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
    context = cl.Context([current_target().device])
    yield cl.CommandQueue(context)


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


@pytest.mark.parametrize("integer", [np.int32, np.int64])
def test_a_shape_of_numpy_integers(integer, rng):
    context = cl.Context([current_target().device])  # so these are first launches
    queue = cl.CommandQueue(context)
    x = random_values(rng, (4, 4), "int8")
    odd = to_device(x.ravel(), queue=queue).reshape(integer(4), integer(4))
    for given in (odd, to_device(x, queue=queue)):
        assert_same(lowpcl.matmul(given, given).get(), reference.matmul(x, x))
        assert_same(lowpcl.row_sums(given).get(), reference.row_sums(x))


def test_an_out_that_overlaps_an_operand_through_a_sub_buffer(rng):
    x, stage = random_values(rng, (64, 64), "int8"), lowpcl.FixedPoint(2**30, 9)
    queue, b = current_target().queue, to_device(x)
    for overlaps in (False, True):  # the second call looks like a repeat
        a = cl_array.to_device(queue, x)
        part = a.base_data.get_sub_region(0, x.nbytes) if overlaps else None
        out = cl_array.Array(queue, x.shape, x.dtype, data=part)
        lowpcl.matmul(a, b, stage=stage, strategy="native", out=out)
        assert_same(out.get(), reference.matmul(x, x, stage=stage))


def test_a_slice_of_shared_virtual_memory(rng):
    target, x = current_target(), random_values(rng, (4, 4), "int8")
    if not characterize.has_coarse_grain_buffer_svm(target.device):
        pytest.skip("the device has no shared virtual memory")
    allocator = tools.SVMAllocator(target.context, queue=target.queue)
    assert_same(lowpcl.prepare(cl_array.to_device(target.queue, x, allocator)[1:]).values, x[1:])


def test_a_large_batch_of_tiny_matrices_is_not_packed(rng):
    a, x = np.int8([[3, -5]]), random_values(rng, (1_000_000, 2, 1), "int8")
    with lowpcl.launches() as record:
        assert_same(lowpcl.matmul(a, lowpcl.prepare(x)), reference.matmul(a, x))
    assert not any("reshape" in launch.kernel for launch in record)


def test_a_zero_divisor_on_the_device():
    x, zeros = lowpcl.QArray(np.ones((1, 1, 1, 3), np.int8)), np.zeros(3, np.int8)
    with pytest.raises(ValueError, match="cannot divide"):
        lowpcl.normalize_planar_yuv(x, zeros, to_device(zeros))


def test_models_and_copied_stages_cannot_be_changed():
    model = copy.deepcopy(lowpcl.digits_model())
    with pytest.raises(TypeError):
        model.tensors[1] = model.tensors[2]
    stage = lowpcl.FixedPoint([2**30] * 2, [0, 1], 3, "uint8", 1, 9, "single")
    assert copy.deepcopy(stage) == stage
    with pytest.raises(ValueError, match="read-only"):
        copy.deepcopy(stage).multiplier[0] = 1
