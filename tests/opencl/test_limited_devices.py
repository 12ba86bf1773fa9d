"""Devices that lack a feature, and tuned kernels that fail on them."""

import dataclasses
import warnings
from concurrent.futures import ThreadPoolExecutor

import children
import numpy as np
import operations
import pyopencl as cl
import pytest
from support import (
    TYPE_PAIRS,
    assert_matches_reference,
    assert_ran,
    assert_same,
    current_target,
    hard_quotients,
    random_operand,
    random_values,
    swept,
)

import lowpcl
from lowpcl import FloatScale, QArray, QParams, reference
from lowpcl.opencl.drivers.features import Features, is_pocl
from lowpcl.opencl.products import dispatch
from lowpcl.opencl.runtime import programs, targets

NO_INSTRUCTIONS = {"x86": frozenset(), "arm_dotprod": False, "nvidia": (0, 0)}


@pytest.fixture
def device_with(monkeypatch):
    """Makes the default a fresh context on the same device, with some features changed."""
    usual = current_target()

    def use(**changes):
        features = dataclasses.replace(usual.features, **changes)
        monkeypatch.setattr(targets, "detect", lambda device: features)
        context = cl.Context([usual.device])
        lowpcl.use_device(cl.CommandQueue(context))
        return current_target()

    yield use
    lowpcl.use_device(usual.queue)


def test_the_context_of_a_chosen_queue_is_kept(device_with):
    """Intel's driver frees one that only a queue refers to."""
    context = cl.Context([current_target().device])
    lowpcl.use_device(cl.CommandQueue(context))
    del context
    assert lowpcl.row_sums(np.int8([[1, 2]])).tolist() == [3]
    try:
        lowpcl.use_device(cl.CommandQueue(cl.Context([current_target().device])))
    except lowpcl.DeviceError as error:
        assert "keep the context in a variable" in str(error)
    assert lowpcl.row_sums(np.int8([[1, 2]])).tolist() == [3]


def test_without_fp64(device_with, rng):
    device_with(fp64=False)
    a, out = random_operand(rng, (3, 3), "int8"), np.full((3, 3), 7, np.int8)
    stage = FloatScale(0.01, rounding="float64")
    for call in (
        lambda: lowpcl.matmul(a, a, stage=stage, out=out),
        lambda: lowpcl.requantize([1], stage),
        lambda: lowpcl.offset_contribution([[1]], k=1, stage=stage),
        lambda: lowpcl.fully_connected(a, a, to=operations.TO, like="litert-reference"),
    ):
        with pytest.raises(lowpcl.DeviceError, match="has no fp64; use another device"):
            call()
    assert (out == 7).all()
    assert_matches_reference("requantize", [100, -250], FloatScale(0.01))


def test_only_the_float64_rule_needs_fp64(device_with, monkeypatch, rng):
    """A compiler without fp64 has no type `double`."""
    source_of = programs.source_of
    poison = "#define double no_fp64\n#define double4 no_fp64\n#define double16 no_fp64\n"
    monkeypatch.setattr(programs, "source_of", lambda file: poison + source_of(file))
    device_with()
    for name, call in operations.calls(rng, 2, 3).items():
        if name in ("requantize", "run", "softmax"):
            operations.check(name, *call)
    if current_target().features.fp64:  # the control
        with pytest.raises(lowpcl.DeviceError, match="no_fp64"):
            lowpcl.requantize([1], FloatScale(0.01, rounding="float64"))


def test_without_correctly_rounded_division(device_with, rng):
    device_with(correct_division=False)
    for _ in range(20):
        assert_matches_reference("quantize", *hard_quotients(rng, (9, 99), "int16", axis=1))


def test_a_device_that_flushes_denormals_is_right_or_says_so(device_with, monkeypatch, rng):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-denorms-are-zero")
    device_with(denormals=False)
    values, refused = random_values(rng, 99, "int8"), set()
    for scale in np.float32([1e-45, 1e-39, 2e-38, 2**-100, 1e-20, 2**-50, 1, 2**50, 3e38]):
        reals = np.float32([0, -1e-45, 3e-39, -1.1e-38, 2e-38, 1e-30, 1, -3e38])
        q, to = QArray(values, scale), QParams(scale)
        for name, *args in [
            ("dequantize", q),
            ("quantize", reals, to),
            ("compare", q, QArray(values[::-1], scale), "gt"),
            ("requantize", np.int32(values) << 24, FloatScale(scale)),
        ]:
            try:
                assert_matches_reference(name, *args)
            except lowpcl.DeviceError as error:
                assert "flushes denormals" in str(error)
                refused.add(scale)
    assert np.float32(1e-39) in refused and not refused & {2**-50, 1, 2**50}


@pytest.mark.parametrize("name", ["matmul", "gemv", "softmax", "pool2d"])
def test_a_device_that_ends_long_loops_is_right_or_says_so(device_with, name, rng):
    """llvmpipe does. Each length is checked until one is refused."""
    device_with(ends_loops=True, **NO_INSTRUCTIONS)
    keywords = {"strategy": "reshaped"} if name == "matmul" else {}
    with pytest.raises(lowpcl.DeviceError, match="ends a loop"):
        for length in (64 * round(64 * 1.4**step) for step in range(16)):
            x = np.sort(rng.integers(-2, 99, (1, length), "int8"))
            args = {
                "matmul": (x, x.T // 16),
                "gemv": (x, x[0] // 16),
                "softmax": (QArray(x + np.int8(28) * (np.arange(length) > length - 3), 0.5),),
                "pool2d": (QArray(x.reshape(1, 64, -1, 1)), "average", (64, length // 64)),
            }
            assert_matches_reference(name, *args[name], **keywords)
    assert length > 4096


# From the specification of cl_arm_integer_dot_product_int8, which has no form for mixed signs.
ARM_DOT = """
#define DEFINE_ARM_DOT(result, operand) \\
    result __attribute__((overloadable)) arm_dot(operand a, operand b) { \\
        return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; \\
    }
DEFINE_ARM_DOT(uint, uchar4)
DEFINE_ARM_DOT(int, char4)
"""


@pytest.mark.parametrize("types", [*TYPE_PAIRS[:2], *swept(*TYPE_PAIRS[2:])], ids="-".join)
@pytest.mark.parametrize("extension", ["ARM", "KHR"])
def test_dot_products_of_extensions(device_with, monkeypatch, extension, types, rng):
    if extension == "KHR" and current_target().features.integer_dot != "KHR":
        pytest.skip("the device has no cl_khr_integer_dot_product")
    source_of, prelude = programs.source_of, ARM_DOT if extension == "ARM" else ""
    plain_way = "return sum + (byte_of("
    assert plain_way in source_of("dot.h")

    def without_the_plain_way(file):
        return prelude + source_of(file).replace(plain_way, f"\n#error compiled out\n{plain_way}")

    monkeypatch.setattr(programs, "source_of", without_the_plain_way)
    device_with(integer_dot=extension, **NO_INSTRUCTIONS)
    x, w = random_operand(rng, (9, 1031), types[0]), random_operand(rng, 1031, types[1])
    assert_matches_reference("gemv", x, w)
    if types[0] == types[1]:
        assert_matches_reference("row_sums", x)


@pytest.mark.parametrize("gpu", [False, *swept(True)], ids=["cpu", "gpu"])
def test_small_work_groups(device_with, gpu, rng):
    """The GPU's kernels share rows and columns among the items of a group."""
    device_with(max_group=3, gpu=gpu, shares_host_memory=False, **NO_INSTRUCTIONS)
    with lowpcl.launches() as record:
        for name, call in operations.calls(rng, 35, 37).items():
            if name in ("matmul", "gemv") if gpu else name in ("pool2d", "pad"):
                operations.check(name, *call)
    assert {launch.local_size for launch in record} == {2}


@pytest.fixture(params=["its own limit", "a refused launch"])
def groups_of_four(request, device_with, monkeypatch):
    """A GPU whose kernels allow less than the device does, and say so or not."""

    class Limited:
        def __init__(self, *args):
            self.real = real_kernel(*args)

        def __getattr__(self, name):
            return getattr(self.real, name)

        def get_work_group_info(self, *_):
            return 5 if request.param == "its own limit" else 1024

        def __call__(self, queue, size, local, *args, **keywords):
            if local[0] > 5:
                assert request.param == "a refused launch"
                local = (2**20,)  # for the driver's own error
            return self.real(queue, size, local, *args, **keywords)

    real_kernel = cl.Kernel
    monkeypatch.setattr(cl, "Kernel", Limited)
    return lambda largest: device_with(
        max_group=largest, gpu=True, shares_host_memory=False, **NO_INSTRUCTIONS
    )


@pytest.mark.sweep
def test_a_portable_kernel_takes_smaller_groups(groups_of_four, rng):
    groups_of_four(8)
    calls = operations.calls(rng, 35, 137)
    with lowpcl.launches() as record:
        for name in ("gemv", "column_sums"):
            operations.check(name, *calls[name])
    assert {launch.local_size for launch in record} == {4}


@pytest.mark.sweep
def test_a_tuned_kernel_that_needs_larger_groups_gives_way(groups_of_four, monkeypatch, rng):
    monkeypatch.setattr(Features, "local_size", 4)
    groups_of_four(256)
    a = random_values(rng, (99, 99), "int8")
    assert_ran(assert_matches_reference("matmul", a, a), "native")  # a warning would fail this
    with pytest.raises(lowpcl.DeviceError, match="refuses mm_tiled in groups of"):
        lowpcl.matmul(a, a, strategy="tiled")


@pytest.mark.sweep
def test_a_driver_that_allows_one_work_item_in_a_group():
    if not any(is_pocl(device.platform) for device in lowpcl.devices()):
        pytest.skip("only PoCL lets its limit be set")
    code = """
        assert lowpcl.use_device("Portable").max_work_group_size == 1
        a = lowpcl.QArray(np.arange(100, dtype=np.int8).reshape(10, 10), 1, 3)
        assert np.array_equal(lowpcl.matmul(a, a), lowpcl.reference.matmul(a, a))
        with pytest.raises(lowpcl.DeviceError, match="'tiled', which .* cannot run"):
            lowpcl.matmul(a, a, strategy="tiled")
    """
    children.run(code, POCL_MAX_WORK_GROUP_SIZE=1)


SPOILED = {
    "did not build": "#error spoiled\n",
    "did not build:": "#if ROUNDING != NO_STAGE\n#error spoiled\n#endif\n",  # after its self-check
    "wrong bytes": "#define apply_stage(acc, scale, to) apply_stage((acc) + 1, scale, to)\n",
}


@pytest.mark.parametrize("cause", SPOILED)
def test_a_tuned_kernel_that_fails_warns_once_and_gives_way(device_with, monkeypatch, cause, rng):
    features = device_with().features
    usable = [n for n, s in dispatch.TUNED.items() if s.runs_on(features) and s.suits(features, 99)]
    best, following, *_ = *usable, "native", None
    if best == "native":
        pytest.skip("the device has no tuned kernel")
    source_of, marker = programs.source_of, "INLINE VEC(int) finish_columns(const"
    fault = f"#ifdef MM_{best.upper()}\n{SPOILED[cause]}#endif\n{marker}"
    monkeypatch.setattr(programs, "source_of", lambda file: source_of(file).replace(marker, fault))
    args, keywords = operations.calls(rng, 99, 5)["matmul"]
    if cause == "wrong bytes":
        del keywords["stage"]  # a kernel's short way to bytes would pass the fault by
    elif cause == "did not build:":
        keywords["stage"] = lowpcl.FixedPoint(2**30, 1, dtype="int32")  # no self-check has that
    expected = reference.matmul(*args, **keywords)

    def multiply(strategy):
        with lowpcl.launches() as record:
            assert_same(lowpcl.matmul(*args, **keywords, strategy=strategy), expected)
        assert_ran(record, following)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(multiply, ["auto", best] * 2))
    (warning,) = caught
    assert warning.category is RuntimeWarning
    assert f"will not use its {best!r}" in str(warning.message)
    assert cause.strip(":") in str(warning.message)


def test_a_portable_kernel_that_does_not_build_shows_the_log(device_with, monkeypatch):
    device_with()
    monkeypatch.setattr(programs, "source_of", lambda file: "#error spoiled\n")
    with pytest.raises(lowpcl.DeviceError, match=r"(?s)did not build on .*spoiled"):
        lowpcl.matmul(np.int8([[1]]), np.int8([[1]]), strategy="native")
