"""PyTorch's addition and quantization, and dynamic quantization. Hand values need no runtime."""

import numpy as np
import pytest
from oracles import TFLITE_LIKES, live_run, require_x86
from support import assert_same, random_values

import lowpcl
from lowpcl import Model, QArray, QParams, reference

ENGINES = ("fbgemm", "onednn", "qnnpack")
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


@pytest.fixture(params=ENGINES)
def torch(request):
    require_x86()
    module = pytest.importorskip("torch", "2.13")  # 2.11 rounds these differently
    module.set_num_threads(1)  # each thread's share has leftovers of its own
    module.backends.quantized.engine = request.param
    return module


def near_ties(rng, shape, scale):
    x = ((rng.integers(-140, 140, shape) + 0.5) * scale).astype(np.float32)
    return x * (1 + rng.integers(-1, 2, shape).astype(np.float32) * 2**-23)


def test_the_engines_of_pytorch_disagree_on_a_sum(ops):
    """https://github.com/pytorch/pytorch/issues/37343"""
    a = QArray(np.uint8([158]), 0.040562573820352554, 112)
    b = QArray(np.uint8([136]), 0.08881603181362152, 126)
    to = QParams(0.09029635787010193, 124, "uint8")
    sums = [ops.add(a, b, to=to, like=f"torch-{engine}").values.item() for engine in ENGINES]
    assert sums == [154, 154, 155]


def test_pytorch_adds_the_zero_point_before_it_rounds_except_in_whole_groups(ops):
    a, b = QArray(np.ones(65, np.int8), 0.5), QArray(np.zeros(65, np.int8))
    assert ops.add(a, b, to=QParams(1, 1), like="torch-fbgemm").values.tolist() == [1] * 64 + [2]
    x, to = [0.5, 1.5], QParams(1, 1)
    assert ops.quantize(x, to, like="torch-fbgemm").values.tolist() == [2, 2]
    assert ops.quantize(x, to, like="onnxruntime").values.tolist() == [1, 3]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_add_like_pytorch(rng, torch, dtype):
    like, shape = f"torch-{torch.backends.quantized.engine}", (2, 3, 2, 101)
    for other in [shape, shape, (101,), (1,), (3, 1, 1), (2, 1, 2, 1), (3, 1, 101)] * 4:
        scale, zero_points = 2 ** rng.uniform(-6, 0), random_values(rng, 3, dtype).tolist()
        scales = scale * np.array([1, rng.choice([1, 0.5, 0.3]), rng.choice([2, 4, 1.7])])
        a, b = (
            QArray(random_values(rng, each, dtype), *params)
            for each, *params in zip((shape, other), scales, zero_points, strict=False)
        )
        to = QParams(scales[2], min(zero_points[2], 254), dtype)  # QNNPACK refuses an empty range
        p, q = (
            torch._make_per_tensor_quantized_tensor(
                torch.from_numpy(x.values), float(x.params.scale), x.params.zero_point
            )
            for x in (a, b)
        )
        for activation, add in ((None, "add"), ("relu", "add_relu")):
            live = getattr(torch.ops.quantized, add)(p, q, float(to.scale), to.zero_point)
            y = reference.add(a, b, to=to, activation=activation, like=like)
            assert_same(y.values, live.int_repr().numpy())


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantize_like_pytorch(ops, rng, torch, dtype):
    like, kind = f"torch-{torch.backends.quantized.engine}", getattr(torch, f"q{dtype}")
    scales, zero_points = np.float32(2 ** rng.uniform(-8, 0, 6)), random_values(rng, 6, dtype)
    x = near_ties(rng, (6, 203), scales[:, None])
    for row, scale, zero_point in zip(x, scales.tolist(), zero_points.tolist(), strict=True):
        live = torch.quantize_per_tensor(torch.from_numpy(row), scale, zero_point, kind)
        y = ops.quantize(row, QParams(scale, zero_point, dtype), like=like)
        assert_same(y.values, live.int_repr().numpy())
    given = map(torch.from_numpy, (x, scales.astype(float), zero_points.astype(int)))
    y = ops.quantize(x, QParams(scales, zero_points, dtype, 0), like=like)
    assert_same(y.values, torch.quantize_per_channel(*given, 0, kind).int_repr().numpy())


@pytest.mark.parametrize("axis", [None, 0])
def test_both_facades_round_alike_under_pytorch(rng, axis):
    scale = np.float32(2 ** rng.uniform(-8, 0, () if axis is None else 5))
    x, to = near_ties(rng, (5, 203), scale[..., None]), QParams(scale, 37, "int8", axis)
    x[0, :2] = 3e38, -3e38
    y = reference.quantize(x, to, like="torch-onednn")
    assert_same(lowpcl.quantize(x, to, like="torch-onednn"), y)
    assert (y.values != reference.quantize(x, to).values).any()


@pytest.mark.parametrize("like", TFLITE_LIKES)
def test_quantize_like_a_model(ops, rng, like):
    to = QParams(0.013, -7)
    x = near_ties(rng, (3, 101), to.scale)
    live = live_run(Model.start(x.shape).then("quantize", to=to), x, like)
    assert_same(ops.quantize(x, to, like=like).values, live)


def awkward_rows(rng):
    x = (rng.normal(size=(40, 77)) * 2 ** rng.uniform(-9, 9, (40, 1))).astype(np.float32)
    x[0], x[1], x[2], x[3] = 0, abs(x[1]), -abs(x[2]), x[3] * 1e-12
    x[4] = np.linspace(-19.5, 235.5, 77).round() + 0.5
    return x


def live_dynamic(x):
    require_x86()
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 19]> g (float[n, k] x) => '
        "(uint8[n, k] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
    )
    session = runtime.InferenceSession(model.SerializeToString())
    return [QArray(*session.run(None, {"x": part})) for part in x]


def test_dynamic_quantization_like_onnxruntime(ops, rng):
    x = awkward_rows(rng)
    whole, *rows = live_dynamic([x, *x[:, None]])
    assert_same(ops.quantize(x, like="onnxruntime"), whole)
    y = ops.quantize(x, axis=0, like="onnxruntime")
    assert_same(y.values, np.concatenate([row.values for row in rows]))
    assert y.params.scale.tolist() == [row.params.scale for row in rows]
    assert y.params.zero_point.tolist() == [row.params.zero_point for row in rows]


def test_dynamic_quantization_like_torchao(ops, rng):
    torch, ao = pytest.importorskip("torch"), pytest.importorskip("torchao.quantization")
    x = awkward_rows(rng)
    for axis, granularity in ((0, ao.PerRow()), (None, ao.PerTensor())):
        live = ao.Int8Tensor.from_hp(torch.from_numpy(x), granularity)
        y = ops.quantize(x, symmetric=True, axis=axis, like="torch-fbgemm")
        assert_same(y.values, live.qdata.numpy())
        assert_same(np.ravel(y.params.scale), live.scale.numpy().ravel())


def test_dynamic_quantization_by_hand(ops):
    y = ops.quantize([[-255, 0, 3, 255]], symmetric=True, axis=0, like="torch-fbgemm")
    assert (y.values.tolist(), np.ravel(y.params.scale).tolist()) == ([[-128, 0, 2, 127]], [2])
    y = ops.quantize([-5, 0, 3, 505], like="onnxruntime")
    assert_same(y, QArray(np.uint8([0, 2, 4, 254]), 2, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"like": "torch-fbgemm"}, "pass symmetric=True"),
        ({"like": "onnxruntime", "symmetric": True}, "pass symmetric=False"),
        ({"like": "onnxruntime", "ties": "away"}, "like decides the rounding"),
        ({"like": "tflite-micro"}, "does not choose parameters; pass to"),
        ({"like": "torch"}, "like is 'torch'"),
    ],
)
def test_what_a_runtime_does_not_quantize(ops, options, message):
    with pytest.raises(ValueError, match=message):
        ops.quantize([1.0], **options)
