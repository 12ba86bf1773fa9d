"""One small call of each operation that both facades have."""

import numpy as np
from support import random_operand, random_values, with_values

import lowpcl
from lowpcl import Blocks, FixedPoint, Model, QArray, QParams, reference
from lowpcl.opencl.runtime.transfers import to_host

TO = QParams(0.9, -3)
STAGE = FixedPoint(2**30 + 12345, 7, 3)


def calls(rng, n, m):
    """{name: (arguments, keywords)}, with n rows or images, and m for the other sizes."""

    def q(*shape):
        return random_operand(rng, shape, "int8")

    def w(*shape):
        return QArray(random_values(rng, shape, "int8"), 0.003)

    def ints(*shape):
        return rng.integers(-(2**15), 2**15, shape, "int32")

    lhs = reference.reshape_lhs(q(n, m).values, 8, 4, 2)
    rhs = reference.reshape_rhs(q(m, m).values, 16, 4, 3, transpose=True)
    model = Model.start((1, m)).then("quantize", to=TO).then("dequantize")
    reals, image = np.float32(rng.normal(0, 50, (n, m))), q(n, m, m, m)
    sums = {"row_sums": ints(n), "column_sums": ints(m), "bias": ints(m)}
    return {
        "quantize": ((reals, TO), {}),
        "dequantize": ((random_operand(rng, (n, m), "int16"),), {}),
        "matmul": ((q(n, m), q(m, m)), {"bias": ints(m), "stage": STAGE}),
        "matmul_reshaped": ((lhs, rhs), {"shape": (n, m, m), "blocks": Blocks(8, 16, 4, 2, 3)}),
        "gemv": ((q(n, m), q(m)), {}),
        "requantize": ((ints(n, m), STAGE), {"bias": ints(m)}),
        "row_sums": ((q(n, m),), {}),
        "column_sums": ((q(n, m),), {}),
        "offset_contribution": (
            (ints(n, m),),
            {"k": 9, "a_zero_point": 3, "b_zero_point": -7, **sums},
        ),
        "reshape_lhs": ((reals, 8, 4, 2), {}),
        "reshape_rhs": ((q(n, m).values, 16, 4, 3), {"transpose": True}),
        "compare": ((q(n, m), q(m), "gt"), {}),
        "fully_connected": ((q(n, m), w(m, m), ints(m)), {"to": TO}),
        "conv2d": ((image, w(m, 2, 2, m), ints(m)), {"to": TO, "padding": "same"}),
        "depthwise_conv2d": ((image, w(1, 2, 2, m), ints(m)), {"to": TO, "padding": "same"}),
        "add": ((q(n, m), q(m)), {"to": TO}),
        "softmax": ((q(n, m),), {"beta": 0.1}),
        "pool2d": ((image, "average", 2), {"padding": "same"}),
        "mean": ((image, (1, 2)), {"to": TO}),
        "pad": ((q(n, m), ((0, 0), (1, 2))), {}),
        "activation": ((q(n, m), "hard_swish"), {"to": TO}),
        "prelu": ((q(n, m), q(m)), {"to": TO}),
        "multiply": ((q(n, m), q(m)), {"to": TO, "scale": 0.02}),
        "normalize_planar_yuv": ((image, q(m), QArray(rng.integers(1, 99, m, "int8"), 0.1)), {}),
        "depth_to_space": ((q(n, m, m, 4), 2), {}),
        "deconvolution_upsample": ((image, 2), {}),
        "convert_fc_weights": ((q(2 * m, n), (2, m, 1)), {"trained_layout": "NCHW"}),
        "run": ((model, reals), {}),
        "trace": ((model, reals), {}),
    }


NAMES = list(calls(np.random.default_rng(0), 1, 1))


def changed(x, change):
    """An argument with `change` applied to its array, if it is or holds one."""
    if isinstance(x, QArray):
        return with_values(x, change(x.values))
    return change(x) if isinstance(x, np.ndarray) else x


def call_with(change, name, args, keywords):
    args = [changed(x, change) for x in args]
    return getattr(lowpcl, name)(*args, **{key: changed(x, change) for key, x in keywords.items()})


def contents(result):
    """Any operation's result, from anywhere, in a form that == compares bit for bit."""
    if isinstance(result, dict):
        return {index: contents(x) for index, x in result.items()}
    if isinstance(result, QArray):
        return result.params, contents(result.values)
    result = to_host(result)
    return result.dtype, result.shape, result.tobytes()


def check(name, args, keywords, change=np.asarray):
    expected = getattr(reference, name)(*args, **keywords)
    assert contents(call_with(change, name, args, keywords)) == contents(expected), name
