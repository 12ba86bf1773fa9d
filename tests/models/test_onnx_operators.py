"""Each operator in each form, quantized by ONNX Runtime's tool and judged by its bytes."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from onnx_graphs import Graph, assert_live

import lowpcl
from lowpcl import reference


def ints(*values):
    return np.int64(values)


def floats(*values):
    return np.float32(values)


def unary(op, *constants, **attributes):
    return lambda g, x: g.node(op, x, *constants, **attributes)


def viewed(g, x):
    """PyTorch's x.view(x.size(0), -1)."""
    batch = g.node("Unsqueeze", g.node("Gather", g.node("Shape", x), np.int64(0)), ints(0))
    return g.node("Reshape", x, g.node("Concat", batch, ints(-1), axis=0))


def shuffled(g, x):
    apart = g.node("Transpose", g.node("Reshape", x, ints(0, 2, 2, 9, 8)), perm=[0, 2, 1, 3, 4])
    return g.conv(g.node("Reshape", apart, ints(-1, 4, 9, 8)))


def gemm(transposed, **attributes):
    def build(g, x):
        w = g.weights(7, 288)
        flat, w = g.node("Flatten", x), w if transposed else w.T
        return g.node("Gemm", flat, w, g.weights(7), transB=transposed, **attributes)

    return build


def squeezed(g, x):
    return g.node("GlobalAveragePool", x)


def sequence(g, x):
    x = g.conv(g.node("Reshape", x, ints(0, 4, 72)), 6, 4, 5, pads=[3, 1], strides=[2])
    x = g.node("MaxPool", g.conv(x, 6, 1, 3, group=6), kernel_shape=[3], pads=[1, 0])
    x = g.node("Concat", g.node("Sigmoid", x), g.conv(x, 2, 6, 1), axis=1)
    return g.node("AveragePool", x, kernel_shape=[2], strides=[2])


WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
CEILING = {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}
CASES = {
    "conv": lambda g, x: g.conv(x, 5, 4, 3, 2, pads=[2, 0, 1, 3], strides=[2, 1]),
    "dilated": lambda g, x: g.conv(x, 5, 4, 3, 3, dilations=[2, 3]),
    "same upper": lambda g, x: g.conv(x, 5, 4, 2, 3, auto_pad="SAME_UPPER", strides=[1, 2]),
    "same lower": lambda g, x: g.conv(x, 5, 4, 2, 3, auto_pad="SAME_LOWER", strides=[1, 2]),
    "groups": lambda g, x: g.conv(x, 6, 2, 3, 3, group=2),
    "depthwise": lambda g, x: g.conv(x, 4, 1, 3, 3, group=4, pads=[1] * 4),
    "depth multiplier": lambda g, x: g.conv(x, 8, 1, 3, 3, group=4),
    "sequence": sequence,
    "gemm": gemm(1),
    "gemm as it is": gemm(0),
    "gemm with alpha": lambda g, x: g.node(
        "Gemm", g.node("Flatten", x), g.weights(288, 7), alpha=0.7
    ),
    "matmul": lambda g, x: g.node("MatMul", x, g.weights(8, 5)),
    "matmul of two": lambda g, x: g.node("MatMul", g.conv(x, 4, 4, 1, 1), g.conv(x, 4, 4, 2, 1)),
    "add": lambda g, x: g.node("Add", x, g.conv(x)),
    "add by channel": lambda g, x: g.node("Add", g.weights(4, 1, 1), x),
    "add its mean": lambda g, x: g.node("Add", squeezed(g, x), x),
    "mul": lambda g, x: g.node("Mul", x, g.node("Sigmoid", x)),
    "mul by a gate": lambda g, x: g.node("Mul", g.node("HardSigmoid", g.conv(squeezed(g, x))), x),
    "mul by a number": unary("Mul", np.float32(0.3)),
    "concat": lambda g, x: g.node("Concat", x, g.conv(x, 3, 4, 1, 1), axis=1),
    "concat rows": lambda g, x: g.node("Concat", g.conv(x), x, axis=-2),
    "max": unary("MaxPool", **WINDOW),
    "max ceiling": unary("MaxPool", **CEILING),
    "global max": unary("GlobalMaxPool"),
    "average": unary("AveragePool", **WINDOW),
    "average with padding": unary("AveragePool", **WINDOW, count_include_pad=1),
    "average ceiling": unary("AveragePool", **CEILING),
    "average ceiling with padding": unary("AveragePool", **CEILING, count_include_pad=1),
    "average of all": unary("AveragePool", kernel_shape=[9, 8]),
    "global average": squeezed,
    "relu": unary("Relu"),
    "clip": unary("Clip", np.float32(-0.3), np.float32(1.1)),
    "leaky": unary("LeakyRelu", alpha=0.13),
    "sigmoid": unary("Sigmoid"),
    "hard swish": lambda g, x: g.conv(g.node("HardSwish", x)),
    "softmax": unary("Softmax"),
    "softmax of channels": unary("Softmax", axis=1),
    "nearest": unary("Resize", "", floats(1, 1, 2, 1.7)),
    "linear": unary("Resize", "", floats(1, 1, 2, 1.7), mode="linear"),
    "view": viewed,
    "shuffle": shuffled,
    "squeeze": lambda g, x: g.node("Squeeze", g.node("Unsqueeze", x, ints(1, -1)), ints(1)),
    "slice": lambda g, x: g.conv(
        unary("Slice", ints(-2, 1), ints(-99, 7), ints(2, 3), ints(-2, 3))(g, x)
    ),
    "split": lambda g, x: g.node("Add", *g.node("Split", x, axis=1, results=2)),
    "pad": lambda g, x: g.conv(g.node("Pad", x, ints(0, 0, 1, 2, 0, 0, 3, 0), np.float32(0.4))),
    "reflect": lambda g, x: g.conv(g.node("Pad", x, ints(0, 0, 1, 2, 0, 0, 3, 0), mode="reflect")),
    "gather": unary("Gather", ints(3, -4, 1), axis=1),
    "depth to space": unary("DepthToSpace", blocksize=2),
    "pixel shuffle": lambda g, x: g.node(
        "DepthToSpace", g.conv(x, 8, 4, 1, 1), blocksize=2, mode="CRD"
    ),
    "space to depth": lambda g, x: g.node("SpaceToDepth", g.conv(x, 3, 4, 2, 1), blocksize=2),
}


@pytest.mark.parametrize(
    ("form", "dtype"),
    [
        ("QDQ", np.uint8),
        pytest.param("QDQ", np.int8, marks=pytest.mark.sweep),
        pytest.param("QOperator", np.uint8, marks=pytest.mark.sweep),
        pytest.param("QOperator", np.int8, marks=pytest.mark.sweep),
    ],
)
@pytest.mark.parametrize("case", CASES)
def test_after_a_convolution(case, form, dtype, rng, tmp_path):
    g = Graph(rng, dtype=dtype)
    y = CASES[case](g, g.conv("x"))
    path = g.quantize(tmp_path, y, form=form, per_channel=bool(rng.integers(2)))
    assert_live(path, x := g.sample(20))
    if (form, dtype) == ("QDQ", np.uint8):
        np.testing.assert_array_equal(
            *(ops.run(lowpcl.load_onnx(path), x) for ops in (lowpcl, reference))
        )


@pytest.mark.parametrize(
    "origin", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
)
@pytest.mark.parametrize(
    "mode", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil", "linear", "bytes"]
)
def test_resize(origin, mode, rng, tmp_path):
    for size in [[floats(1, 1, 2, 0.5)], [floats(1, 1, 0.7, 3.3)], ["", ints(1, 4, 1, 21)]]:
        g = Graph(rng, (1, 4, 9, 8))
        how = {"mode": "linear"} if mode in ("linear", "bytes") else {"nearest_mode": mode}
        resize = unary("Resize", "", *size, coordinate_transformation_mode=origin, **how)
        if mode == "bytes":
            params = np.float32(0.03), np.uint8(9)
            y = g.node(
                "DequantizeLinear", resize(g, g.node("QuantizeLinear", "x", *params)), *params
            )
        else:
            y = g.pair(resize(g, g.pair("x")))
        assert_live(g.save(tmp_path, y), g.sample(), likes=["onnxruntime"])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "op", ["Sigmoid", "HardSwish", "HardSigmoid", "LeakyRelu", "Relu", "Softmax"]
)
def test_every_byte_at_many_scales(op, dtype, rng, tmp_path):
    """Round scales put many results on ties."""
    g, outputs, low = Graph(rng, (8, 32), dtype), [], np.iinfo(dtype).min
    for _ in range(40):
        scale = np.float32(rng.choice([0.125, 0.05, rng.uniform(0.01, 0.2)]))
        real = g.node("DequantizeLinear", "x", scale, dtype(low + rng.integers(256)))
        to = rng.choice([scale, 2 * scale, 1 / 255, 1 / 256]), int(rng.integers(99))
        params = (np.float32(to[0]), dtype(low if op == "Softmax" else low + to[1]))
        outputs.append(g.node("QuantizeLinear", g.node(op, real), *params))
    x = rng.permutation(256).astype(dtype).reshape(8, 32)
    assert_live(g.save(tmp_path, *outputs, dtype=dtype), x, likes=["onnxruntime"])


@pytest.mark.parametrize(
    ("form", "dtype", "saturates"),
    [("QDQ", np.int8, True), ("QOperator", np.int8, False), ("QOperator", np.uint8, True)],
)
def test_only_unsigned_activations_saturate(form, dtype, saturates, rng, tmp_path):
    """The runtime makes those of a QDQ graph unsigned. QEMU gives it a processor without VNNI."""
    g = Graph(rng, dtype=dtype)
    y = CASES["depth multiplier"](g, g.conv("x", 4, 4, 3, 3))
    path, x = g.quantize(tmp_path, y, form=form, per_channel=True, reduce_range=False), g.sample()
    model = lowpcl.load_onnx(path)
    y = reference.run(model, x, like="onnxruntime-no-vnni")
    assert np.any(y != reference.run(model, x)) == saturates
    if qemu := shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static"):
        np.save(tmp_path / "x", x)
        script = (
            "import numpy as np, onnxruntime as rt; session = rt.InferenceSession('model.onnx'); "
            "np.save('y', *session.run(None, {'x': np.load('x.npy')}))"
        )
        command = [qemu, "-cpu", "Haswell", sys.executable, "-c", script]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        np.testing.assert_array_equal(y, np.load(tmp_path / "y.npy"))
