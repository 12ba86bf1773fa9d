"""Other libraries' int8 products, as contenders. Each has its weights prepared beforehand."""

import functools
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.values import QArray
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.tools.networks.graph import Model

from .litert import litert
from .timing import Contender
from .workloads import Workload


def _as_type(x: Any, signed: bool) -> Array:
    """int8 values as they are, or the uint8 values that stand for the same with a zero point."""
    return np.asarray(x, np.int8) if signed else np.asarray(np.int16(x) + 128, np.uint8)


def _onnx_runtime(work: Workload, threads: int, a_signed: bool, b_signed: bool) -> Contender:
    import onnx
    import onnxruntime

    a, b = _as_type(work.a.values, a_signed), work.b
    constants = {
        "a_scale": work.a.params.scale,
        "a_zero": _as_type(work.a.params.zero_point, a_signed),
        "b": _as_type(b.values, b_signed),
        "b_scale": b.params.scale,
        "b_zero": _as_type(np.zeros(b.shape[1], int), b_signed),
        "y_scale": work.to.scale,
        "y_zero": _as_type(work.to.zero_point, a_signed),
    }
    helper, kind = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype(a.dtype)
    graph = helper.make_graph(
        [helper.make_node("QLinearMatMul", ["a", *constants], ["y"])],
        "product",
        [helper.make_tensor_value_info("a", kind, a.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
        [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return Contender(
        f"ONNX Runtime {'s8' if a_signed else 'u8'} x {'s8' if b_signed else 'u8'}",
        lambda: session.run(None, {"a": a})[0],
        lambda y: work.is_right(y.astype(np.int16) - (0 if a_signed else 128)),
        peer=True,
    )


def _xnnpack(work: Workload) -> Contender:
    weights = QArray(work.b.values.T, work.b.params.scale, axis=0)
    model = Model.start(work.a.shape, work.a.params).then(
        "fully_connected", weights, None, to=work.to
    )
    run = litert(model, work.a.values, "xnnpack")
    return Contender("XNNPACK", lambda: run(work.a.values), work.is_right, peer=True)


def _cuda_peers(work: Workload) -> Iterator[Contender]:
    import torch

    m, n, k = work.shape
    if not torch.cuda.is_available() or n % 16 or k % 16:
        return
    a = torch.from_numpy(work.a.values).cuda()
    b_transposed = torch.from_numpy(work.b.values).cuda().T.contiguous()
    contender = functools.partial(
        Contender,
        check=lambda y: work.is_right(y.cpu().numpy()),
        wait=torch.cuda.synchronize,
        peer=True,
    )
    if not work.fused and m > 16:  # it refuses fewer rows
        out = torch.empty((m, n), dtype=torch.int32, device="cuda")
        yield contender(
            "torch._int_mm", functools.partial(torch._int_mm, a, b_transposed.T, out=out)
        )
    if work.fused and find_spec("triton"):
        from .triton_peer import fastest_product

        yield contender("Triton", fastest_product(work, a, b_transposed))


def installed_peers(work: Workload) -> Iterator[Contender]:
    """Those that can do this work on the default device, with as many threads as it has."""
    features = target_of(default_queue()).features
    if features.nvidia >= (8, 0) and find_spec("torch"):
        yield from _cuda_peers(work)
    if features.gpu or not work.fused:
        return
    if find_spec("onnxruntime") and find_spec("onnx"):
        for signs in ((False, False), (False, True), (True, True)):
            yield _onnx_runtime(work, features.compute_units, *signs)
    if find_spec("ai_edge_litert"):
        yield _xnnpack(work)
