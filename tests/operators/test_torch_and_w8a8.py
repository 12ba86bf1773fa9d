"""Float biases, float results and saturating sums: PyTorch's engines and ONNX Runtime."""

import numpy as np
import pytest
from oracles import live_onnx, require_x86, this_processor
from support import assert_same, current_target, data_path, random_operand, random_values

import lowpcl
from lowpcl import Model, QArray, QParams, reference

ENGINES = ("fbgemm", "onednn", "qnnpack")
NO_VNNI = "onnxruntime-no-vnni"


@pytest.mark.parametrize("engine", ENGINES)
def test_recorded_pytorch_layers(ops, engine):
    with np.load(data_path("onnx/torch_layers.npz")) as file:
        saved = dict(file)
    x = QArray(saved["x"], saved["x_scale"], saved["x_zero_point"])
    w = QArray(saved["w"], saved["w_scale"], axis=0)
    options = {"to": QParams(saved["out_scale"], saved["out_zero_point"], "uint8")}
    options["like"] = f"torch-{engine}"
    y = ops.conv2d(x, w, saved["bias"], padding=1, **options)
    assert_same(y.values, saved[f"{engine}_conv2d"])
    rows = QArray(x.values.reshape(-1, 72), x.params.scale, x.params.zero_point)
    w = QArray(w.values.reshape(24, 72), w.params.scale, axis=0)
    y = ops.fully_connected(rows, w, saved["bias"], **options)
    assert_same(y.values, saved[f"{engine}_fully_connected"])


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("engine", ENGINES)
def test_live_pytorch_with_its_own_tensors(ops, rng, engine, per_channel):
    require_x86()
    torch = pytest.importorskip("torch")
    torch.backends.quantized.engine = engine
    torch.manual_seed(0)
    x_scale = np.float32(0.05)  # all scales are float32, as PyTorch's observers make them
    for _ in range(5):  # 7-bit inputs never saturate, and whole ratios of scales make ties
        x = torch.quantize_per_tensor(torch.rand(300, 8) * 0.3, float(x_scale), 3, torch.quint8)
        real, scales = (
            torch.randn(40, 8) * 0.1,
            torch.tensor(rng.integers(1, 13, 40) * 0.01).float(),
        )
        w = torch.quantize_per_tensor(real, float(scales[0]), 0, torch.qint8)
        if per_channel:
            w = torch.quantize_per_channel(real, scales, torch.zeros(40).long(), 0, torch.qint8)
        bias = torch.nn.Parameter(torch.tensor(np.float32(rng.integers(-99, 99, 40) * 0.0005)))
        to = QParams(rng.integers(1, 9) * 0.001, 120, "uint8")
        packed = torch.ops.quantized.linear_prepack(w, bias.detach())
        expected = torch.ops.quantized.linear(x, packed, float(to.scale), 120).int_repr().numpy()
        assert_same(ops.fully_connected(x, w, bias, to=to, like=f"torch-{engine}").values, expected)


class Tensor:
    """The part of a PyTorch tensor that lowpcl uses."""

    def __init__(self, values, scale=None):
        self.values, self.is_quantized, self.q_scale = values, scale is not None, lambda: scale

    def detach(self):
        return self.values

    int_repr = detach

    def qscheme(self):
        return "torch.per_tensor_affine"

    def q_zero_point(self):
        return 1


def test_tensors_are_operands_without_torch(ops):
    x, w = Tensor(np.uint8([[3, 5]]), 0.5), Tensor(np.int8([[2, 3]]), 0.25)
    bias = Tensor(np.float32([0.75]))
    assert ops.fully_connected(x, w, bias, to=QParams(0.125)).values.item() == 2 + 8 + 6
    assert ops.matmul(x, Tensor(np.int8([[1], [1]]))).item() == 6
    with pytest.raises(TypeError, match="x is a quantized tensor"):
        reference.quantize(x)


def test_a_tensor_that_numpy_cannot_read(ops):
    torch, w = pytest.importorskip("torch"), QArray(np.int8([[1]]))
    x = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
    with pytest.raises(TypeError, match=r"x is a torch\.bfloat16 tensor .* pass \.float\(\)"):
        ops.quantize(x)
    with pytest.raises(TypeError, match=r"bias is a torch\.bfloat16 tensor"):
        ops.fully_connected(w, w, x, to=QParams(1))
    with pytest.raises(TypeError, match=r"values is a torch\.int8 tensor on meta, .*\.cpu\(\)"):
        QArray(torch.ones(1, dtype=torch.int8, device="meta"))
    assert ops.quantize(x.float(), QParams(0.5)).values.tolist() == [2]


def test_empty_operands_with_the_rules_of_onnxruntime(ops):
    x = QArray(np.zeros((0, 3), np.uint8), np.ones(0), np.zeros(0, int), axis=0)
    w = QArray(np.ones((2, 3), np.int8))
    assert ops.fully_connected(x, w, to="float32", like="onnxruntime").shape == (0, 2)
    assert ops.softmax(QArray(np.zeros((2, 0), np.uint8)), like="onnxruntime").shape == (2, 0)


@pytest.mark.parametrize("like", ["tflite-micro", "xnnpack", *(f"torch-{e}" for e in ENGINES)])
def test_a_float_bias_is_in_real_units(ops, like):
    x, w = QArray(np.int8([[4]]), 0.5), QArray(np.int8([[2], [2]]), 0.25)
    bias, to = np.float32([3, -0.5]), QParams(0.25)
    assert ops.fully_connected(x, w, bias, to=to, like=like).values.tolist() == [[16, 2]]
    model = Model.start((1, 1), x.params).then("fully_connected", w, bias, to=to)
    assert ops.run(model, x, like=like).tolist() == [[16, 2]]


@pytest.mark.parametrize("engine", ENGINES)
def test_both_facades_agree_on_every_layer(rng, engine):
    x, to = random_operand(rng, (2, 5, 6, 20), "uint8"), QParams(0.9, 100, "uint8")
    for name, shape, axis in [
        ("conv2d", (19, 3, 3, 20), 0),
        ("depthwise_conv2d", (1, 3, 3, 20), 3),
    ]:
        w = QArray(
            random_values(rng, shape, "int8"), rng.uniform(1e-3, 3e-3, shape[axis]), axis=axis
        )
        args = (x, w, np.float32(rng.normal(0, 9, shape[axis])))
        options = {"to": to, "like": f"torch-{engine}", "activation": "relu", "padding": "same"}
        assert_same(
            getattr(lowpcl, name)(*args, **options), getattr(reference, name)(*args, **options)
        )


@pytest.mark.parametrize(
    ("name", "depth", "shape"),
    [
        ("conv2d", 16, (8, 16, 3, 3)),
        ("conv2d", 24, (8, 24, 3, 3)),
        ("depthwise_conv2d", 8, (8, 1, 3, 3)),
    ],
)
def test_weights_in_nchw_order_say_so(name, depth, shape):
    x, w = QArray(np.zeros((1, 30, 30, depth), np.int8)), QArray(np.zeros(shape, np.int8))
    with pytest.raises(ValueError, match="NCHW order"):
        getattr(reference, name)(x, w, to=QParams(1))


def in_onnxruntime(x, w, bias):
    scale, zero_point = np.float32(x.params.scale), np.uint8(x.params.zero_point)
    weights, zeros = np.ascontiguousarray(w.values.T), np.zeros(len(bias), np.int8)

    def product(scale, *bias):
        inputs = (x.values, weights, scale, w.params.scale, zero_point, zeros, *bias)
        return live_onnx("MatMulIntegerToFloat", *inputs, domain="com.microsoft")

    # Its own bias would be multiplied by the rows' scales, so a model adds it afterwards.
    return product(scale[:, None]) + bias if scale.ndim else product(scale, bias)


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("most", [63, 127])
def test_w8a8_has_the_bits_of_onnxruntime(ops, rng, by_row, most):
    scale = rng.uniform(0.01, 0.1, 45 if by_row else ())
    x = QArray(random_values(rng, (45, 131), "uint8"), scale, 117, 0 if by_row else None)
    w = QArray(rng.integers(-most, most, (70, 131), "int8"), rng.uniform(1e-3, 1e-2, 70), axis=0)
    bias, like = np.float32(rng.normal(0, 1, 70)), this_processor() if most > 63 else "onnxruntime"
    y = ops.fully_connected(x, w, bias, to="float32", like=like)
    assert_same(y.view(np.int32), in_onnxruntime(x, w, bias).view(np.int32))


@pytest.mark.parametrize("like", ["onnxruntime", "torch-onednn"])
@pytest.mark.parametrize("rows", [1, 20, 300])
def test_w8a8_is_fused_into_one_product(rng, like, rows):
    values = random_values(rng, (rows, 160), "int8")
    x = QArray(values, rng.uniform(0.01, 0.1, rows), rng.integers(-3, 3, rows) * (rows == 20), 0)
    w = QArray(random_values(rng, (520, 160), "int8"), rng.uniform(1e-3, 1e-2, 520), axis=0)
    bias, prepared = np.float32(rng.normal(0, 1, 520)), lowpcl.prepare(w)
    expected = reference.fully_connected(x, w, bias, to="float32", like=like)
    real = reference.dequantize(x).astype(float) @ reference.dequantize(w).T + bias
    np.testing.assert_allclose(expected, real, rtol=1e-4, atol=1e-3)
    for given in (x, lowpcl.to_device(x)):
        with lowpcl.launches() as record:
            y = lowpcl.fully_connected(given, prepared, bias, to="float32", like=like)
        assert_same(y if given is x else y.get(), expected)
    assert [launch.kernel[:3] for launch in record] == ["mm_"]
    assert not current_target().rejected


def test_w8a8_refuses_a_scale_for_each_term():
    x = QArray(np.int8([[1, 2]]), [0.5, 0.25], axis=1)
    with pytest.raises(ValueError, match="x has parameters per channel"):
        reference.fully_connected(x, QArray(np.int8([[1, 1]])), to="float32", like="onnxruntime")


def test_saturation_by_hand(ops):
    """https://github.com/pytorch/pytorch/issues/44939"""
    x, w = QArray(np.uint8([[211, 171]])), QArray(np.int8([[71, 107]]))
    sums = [
        ops.fully_connected(x, w, to="float32", like=p).item() for p in ("onnxruntime", NO_VNNI)
    ]
    assert sums == [33278, 32767]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("depth", "groups", "outputs"), [(3, 1, 19), (8, 1, 16), (6, 2, 10), (4, 4, 4), (4, 4, 8)]
)
def test_convolutions_saturate_as_in_onnxruntime(rng, dtype, depth, groups, outputs):
    x, to = random_operand(rng, (2, 6, 7, depth), dtype), QParams(9, 60, dtype)
    x = QArray(x.values, 0.5, x.params.zero_point)
    filters = random_values(rng, (outputs, 3, 3, depth // groups), "int8")
    scales, name = np.float32(rng.uniform(0.01, 0.02, outputs)), "conv2d"
    w = QArray(filters, scales, axis=0)
    if groups == depth:
        w, name = QArray(filters.transpose(3, 1, 2, 0), scales, axis=3), "depthwise_conv2d"
    results = {}
    for like in ("onnxruntime", NO_VNNI):
        results[like] = getattr(reference, name)(x, w, to=to, padding=1, like=like)
        assert_same(getattr(lowpcl, name)(x, w, to=to, padding=1, like=like), results[like])
    assert np.array_equal(*(y.values for y in results.values())) == (outputs == groups)

    def live(dtype, offset):
        ends = [
            (np.float32(p.scale), np.array(p.zero_point + offset, dtype)) for p in (x.params, to)
        ]
        image = (x.values.astype(int) + offset).astype(dtype)
        image, weights = (array.transpose(0, 3, 1, 2) for array in (image, filters))
        inputs = (image, *ends[0], weights, scales, np.int8(0), *ends[1])
        y = live_onnx("QLinearConv", *inputs, group=groups, pads=[1] * 4)
        return (y.transpose(0, 2, 3, 1).astype(int) - offset).astype(to.dtype)

    # A direct call is like a QDQ file, whose int8 activations the runtime makes unsigned.
    assert_same(results[this_processor()].values, live("uint8", 128 * (dtype == "int8")))
    if dtype == "int8":  # left signed, as in a QOperator file, they saturate on no processor
        assert_same(results["onnxruntime"].values, live("int8", 0))


@pytest.mark.parametrize("like", ["torch-fbgemm", "torch-onednn"])
def test_a_stage_of_pytorch_serves_the_stand_alone_kernels(ops, like):
    stage = lowpcl.output_stage(0.5, 0.5, QParams(1.0, 10, "uint8"), like=like)
    acc = np.int32([[5, 7, -9, 4000]])
    assert ops.requantize(acc, stage).tolist() == [[11, 12, 8, 255]]
    assert ops.offset_contribution(acc, k=1, stage=stage).tolist() == [[11, 12, 8, 255]]
