"""What the x86 kernels have of their own: convolutions, planes and a short way."""

import children
import numpy as np
import pytest
from support import (
    assert_matches_reference,
    assert_same,
    current_target,
    random_operand,
    random_values,
    swept,
)

import lowpcl
from lowpcl import FixedPoint, FloatScale, QArray, QParams
from lowpcl.opencl.runtime import programs

SETS = ("avx2", "avx512", "vnni")


@pytest.fixture(params=["best", *swept(*SETS)])
def isa(request):
    usable = [name for name in SETS if name in current_target().features.x86]
    if request.param == "best" and usable:
        return usable[-1]
    if request.param not in usable:
        pytest.skip("the device cannot run this strategy")
    return request.param


def test_convolutions_between_inaccessible_pages(isa):
    children.run(f"from opencl.cases_x86 import *; run_between_dead_pages({isa!r})")


@pytest.mark.parametrize("rounding", ["double", "double_up", "single", "float32"])
def test_ties_and_extremes_of_the_short_way(isa, rounding, rng):
    """Each sum is its column's bias plus -128 to 127. Few-bit multipliers make many ties."""
    shifts = np.tile(np.arange(1, 32), 8)
    multipliers = rng.choice([2**30, 3 * 2**29, 2**31 - 1, 1518500250, 0], shifts.size)
    shifts[multipliers == 0] = 0
    bias = rng.integers(-140, 140, shifts.size) * 2.0**shifts + 2.0**shifts / 2
    bias = np.clip(bias, 128 - 2**31, 2**31 - 128).astype(np.int32)
    a, b = np.arange(-128, 128, dtype=np.int8)[:, None], np.ones((1, shifts.size), np.int8)
    for low in (None, 5):
        stage = FloatScale(multipliers * 2.0 ** (-31 - shifts), 5, min=low, max=120)
        if rounding != "float32":
            stage = FixedPoint(multipliers, shifts, 5, min=low, max=120, rounding=rounding)
        assert_matches_reference("matmul", a, b, bias=bias, stage=stage, strategy=isa)


@pytest.fixture
def target():
    if "avx2" not in current_target().features.x86:
        pytest.skip("the device cannot run the x86 kernels")
    return current_target()


def test_a_window_too_large_for_the_stage_takes_patches(target, rng):
    x, w = random_operand(rng, (1, 70, 70, 256), "int8"), QArray(np.ones((2, 2, 2, 256), np.int8))
    with lowpcl.launches() as record:
        assert_matches_reference("conv2d", x, w, to=QParams(300.0), dilation=68)
    assert "patches" in [launch.kernel for launch in record]


@pytest.mark.parametrize("like", ["tflite-micro", "xnnpack"])
def test_some_channels_of_a_convolution_take_the_long_way(target, rng, like):
    """Those that scale by a half or more. Small values keep their results from saturating."""
    x = QArray(rng.integers(-5, 6, (2, 5, 7, 3), "int8"))
    scales = np.where(np.isin(np.arange(83), [3, 60]), 0.75, 0.375)
    w = QArray(rng.integers(-5, 6, (83, 2, 2, 3), "int8"), scales, axis=0)
    assert_matches_reference("conv2d", x, w, to=QParams(1.0, 2), like=like)


def run_watched(target, model, x, like):
    """The kernels that gave the reference's bytes."""
    with lowpcl.launches() as record:
        y = lowpcl.Runner(model, like=like, queue=target.queue)(x)
    assert_same(y, lowpcl.reference.run(model, x, like=like))
    return [launch.kernel for launch in record]


@pytest.mark.parametrize("like", ["tflite-micro", "xnnpack", "onnxruntime", "cmsis-nn-single"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_plane_gives_the_sum_of_every_pair(target, rng, like, dtype):
    """Scales that are powers of two make many ties, and steep ones saturate nearly everywhere."""
    a, b = (np.resize(v, (1, 65536 + 37)).astype(dtype) for v in np.indices((256, 256)))
    usual = [*rng.uniform(0.3, 2, (6, 3)), (1, 1, 2), (1, 0.25, 1), (1, 1, 1)]
    for number, scales in enumerate([*usual, (100, 0.01, 1), (0.002, 0.003, 1), (5000, 9, 1)]):
        p, q, to = (QParams(s, random_values(rng, 1, dtype)[0] // 2, dtype) for s in scales)
        operator = "subtract" if number % 2 and like in ("tflite-micro", "xnnpack") else "add"
        options = {"to": to, "activation": "relu" if number % 3 == 0 else None}
        model = lowpcl.Model.start(a.shape, p).then(
            operator, QArray(b, q.scale, q.zero_point), **options
        )
        kernels = run_watched(target, model, a, like)
        assert kernels == ["look_up_plane"] or number >= len(usual)


def test_a_plane_requantizes(target):
    x = np.resize(np.arange(256, dtype=np.uint8), (1, 777))
    for scale in 0.5, 0.37, 1.0:
        model = lowpcl.Model.start(x.shape, QParams(0.5, 100, "uint8"))
        model = model.then("quantize", to=QParams(scale, -7, "int8"))
        assert run_watched(target, model, x, "litert-reference") == ["look_up_plane"]


def test_a_network_runs_without_a_faulty_plane(target, rng, monkeypatch):
    def source_of(file, usual=programs.source_of):
        return usual(file).replace("+ p.level", "+ 2 * p.level")

    kernels = {v: k for v, k in target.kernels.items() if v.name != "look_up_plane"}
    monkeypatch.setattr(target, "kernels", kernels)
    monkeypatch.setattr(target, "checked", set())
    monkeypatch.setattr(target, "rejected", {})
    monkeypatch.setattr(programs, "source_of", source_of)
    x = random_values(rng, (1, 99), "int8")
    model = lowpcl.Model.start(x.shape, QParams(0.5, 3)).then("add", 0, to=QParams(0.7, -2))
    with pytest.warns(RuntimeWarning, match="not use its 'look_up_plane' kernel .*wrong bytes"):
        y = lowpcl.Runner(model, like="xnnpack")(x)
    assert_same(y, lowpcl.reference.run(model, x, like="xnnpack"))
