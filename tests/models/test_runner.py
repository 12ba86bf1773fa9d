"""Planning once: what a runner keeps, what it shares, and how the reference cuts a batch."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, random_values

import lowpcl
from lowpcl import Model, QArray, QParams, reference
from lowpcl.opencl.runtime.targets import Target
from lowpcl.tools.networks import on_reference, runners


def chain(rng, length=3, channels=5):
    """Convolutions of one size, each added to its input."""
    model, to = Model.start((1, 3, 3, channels), QParams(0.1, -3)), QParams(0.2, 2)
    for _ in range(length):
        w = QArray(random_values(rng, (channels, 3, 3, channels), "int8"), 0.003)
        model = model.then("conv2d", w, to=to, padding="same").then("add", model.outputs[0], to=to)
    return model


def inputs(rng, model, batch):
    return random_values(rng, (batch, *model.tensors[0].shape[1:]), "int8")


@pytest.fixture
def plans(monkeypatch):
    """The batch size of each plan that is made."""
    made, make_plan = [], runners.make_plan
    monkeypatch.setattr(runners, "make_plan", lambda *a: made.append(a[-1]) or make_plan(*a))
    return made


def test_run_keeps_a_few_plans(ops, rng, plans):
    model = chain(rng, 1)
    for batch in (1, 2, 1, 2, 1):
        ops.run(model, inputs(rng, model, batch))
    assert plans == [1, 2]
    for batch in (*range(3, 3 + runners._PLANS_KEPT), 1):
        ops.run(model, inputs(rng, model, batch))
    assert plans.count(1) == 2


def test_plans_do_not_keep_a_model_alive(ops, rng):
    model = chain(rng, 1)
    ops.run(model, inputs(rng, model, 1))
    watched = weakref.ref(model)
    del model
    gc.collect()
    assert watched() is None


def test_options_cannot_be_changed_under_a_plan():
    model = Model.start((1, 2), QParams(1.0)).then("add", 0, to=QParams(1.0))
    with pytest.raises(TypeError):
        model.layers[0].options["activation"] = "relu"


def test_weights_are_packed_once_for_all_batch_sizes_and_presets(rng):
    w = QArray(random_values(rng, (5, 3, 3, 5), "int8"), 0.003)
    model = chain(rng, 1).then("transpose_conv2d", w, to=QParams(0.2), stride=2)
    packings = []
    for batch, like in [(1, "tflite-micro"), (2, "tflite-micro"), (3, "litert-reference")]:
        x = inputs(rng, model, batch)
        with lowpcl.launches() as record:
            assert_same(lowpcl.run(model, x, like=like), reference.run(model, x, like=like))
        packings.append({"pack_filters", "reshape_rhs_t"} & {launch.kernel for launch in record})
    assert not any(packings[1:])


def test_a_repeated_run_still_checks_real_inputs():
    x = np.float32([[1, 2]])
    model = Model.start(x.shape, None).then("quantize", to=QParams(1.0))
    for _ in range(3):
        assert lowpcl.run(model, x).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="finite"):
        lowpcl.run(model, np.float32([[1, np.nan]]))


def test_a_result_is_not_overwritten_by_the_next_call(ops, rng):
    model = chain(rng)
    runner, (a, b) = ops.Runner(model), (inputs(rng, model, 2) for _ in range(2))
    first, second = runner(a), runner(b)
    assert_same(first, reference.run(model, a))
    assert_same(second, reference.run(model, b))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("on_device", [False, True])
def test_one_runner_serves_several_threads(rng, on_device):
    model = chain(rng)
    runner, xs = lowpcl.Runner(model), [inputs(rng, model, 1 + i % 2) for i in range(60)]

    def call(x):
        return runner(lowpcl.to_device(x)).get() if on_device else runner(x)

    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(xs, pool.map(call, xs), strict=True):
            assert_same(y, reference.run(model, x))


def test_a_repeated_call_allocates_only_its_result(rng, monkeypatch):
    model = chain(rng)
    runner, x = lowpcl.Runner(model), lowpcl.to_device(inputs(rng, model, 2))
    runner(x), runner(x)
    sizes, allocate = [], Target.allocate
    monkeypatch.setattr(Target, "allocate", lambda *a: sizes.append(a[2]) or allocate(*a))
    y = runner(x)
    assert sizes == [y.nbytes]


def test_tensors_that_are_never_alive_together_share_buffers(rng, monkeypatch):
    sizes, allocate = [], Target.allocate
    monkeypatch.setattr(Target, "allocate", lambda *a: sizes.append(a[2]) or allocate(*a))
    model = chain(rng, 12, channels=16)  # whole pieces, which no device has to pack
    x = inputs(rng, model, 1001)  # no packed weights are as large as this
    assert_same(lowpcl.run(model, x), reference.run(model, x))
    assert 2 <= sum(size >= x.nbytes for size in sizes) <= 6


@pytest.mark.parametrize("like", ["tflite-micro", "litert-optimized"])
def test_cutting_a_batch_into_parts_changes_no_byte(rng, monkeypatch, like):
    """litert-optimized rounds the values that are left after groups of 16 in another way."""
    model, copy = (chain(np.random.default_rng(1)) for _ in range(2))
    x, batches = inputs(rng, model, 75), set()
    whole, compute_layer = reference.run(model, x, like=like), on_reference.compute_layer

    def watched(plan, *others):
        batches.add(plan.batch)
        return compute_layer(plan, *others)

    monkeypatch.setattr(on_reference, "_PART_ELEMENTS", 200)
    monkeypatch.setattr(on_reference, "compute_layer", watched)
    assert_same(reference.run(copy, x, like=like), whole)
    assert max(batches) < 32
