"""float32 rows times 4-bit weights in blocks of 32, beside ONNX Runtime or PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np

from lowpcl.core.block_arrays import BlockParams, BlockQArray, from_packed, in_blocks
from lowpcl.core.blocks import cdiv
from lowpcl.core.checks import Array
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.opencl.runtime.transfers import to_device, to_host
from lowpcl.reference import block_product as reference
from lowpcl.tools.networks.opencl_functions import fully_connected

from .memory import device_copy
from .timing import Contender, Measurement, race
from .workloads import on_gpu

_CPU_SHAPES = [(m, n, 4096) for n in (4096, 14336) for m in (1, 16, 128)]
_GPU_SHAPES = [(m, 28672, 8192) for m in (1, 16)]
_BLOCK = 32
_CHECKED_ROWS = 3
_PEER_ERROR = 0.02  # of the largest result; peers round x in their own ways

Check = Callable[[Array], bool]


def _random_weights(n: int, k: int) -> BlockQArray:
    rng, blocks = np.random.default_rng(0), cdiv(k, _BLOCK)
    scale = rng.uniform(0.002, 0.004, (n, blocks)).astype(np.float16)
    values = rng.integers(0, 256, (n, blocks, _BLOCK // 2), np.uint8)
    return from_packed(values, BlockParams(scale, 0, "int4", _BLOCK, k))


def _neighbours(w: BlockQArray) -> tuple[Array, Array]:
    """The peers put weights 2j and 2j + 1 in one byte, each plus 8."""
    nibbles = in_blocks(w.integers() + 8, _BLOCK).view(np.uint8)
    return nibbles[..., 0::2], nibbles[..., 1::2]


def _onnx_runtime(x: Array, w: BlockQArray, is_near: Check) -> Contender:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    (n, k), (even, odd) = w.shape, _neighbours(w)
    constants = {"w": even | (odd << 4), "scales": w.params.scale.astype(np.float32)}
    options = {"K": k, "N": n, "bits": 4, "block_size": _BLOCK, "accuracy_level": 4}
    node = helper.make_node(
        "MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", **options
    )
    graph = helper.make_graph(
        [node],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = target_of(default_queue()).features.compute_units
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    return Contender(
        "ONNX Runtime level 4", lambda: session.run(None, {"x": x})[0], is_near, peer=True
    )


def _torch(x: Array, w: BlockQArray, is_near: Check) -> Iterator[Contender]:
    import torch

    n, k = w.shape
    if not torch.cuda.is_available() or n % 8 or k % 128:
        return
    contender = partial(
        Contender,
        check=lambda y: is_near(y.float().cpu().numpy()),
        wait=torch.cuda.synchronize,
        peer=True,
    )
    rows, scales = torch.tensor(x).cuda(), torch.tensor(w.params.scale).cuda()
    even, odd = _neighbours(w)
    pairs = torch.from_numpy((even << 4) | odd).cuda().reshape(n, k // 2)
    tiles = torch._convert_weight_to_int4pack(pairs, 8)
    scales_and_zeros = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).bfloat16()
    operands = rows.bfloat16(), tiles, _BLOCK, scales_and_zeros.contiguous()
    yield contender("torch._weight_int4pack_mm", partial(torch._weight_int4pack_mm, *operands))
    reals = torch.from_numpy(w.integers()).cuda().half() * scales.repeat_interleave(_BLOCK, 1)
    yield contender("PyTorch fp16", partial(torch.nn.functional.linear, rows.half(), reals))


def _plain_read(nbytes: int) -> Contender:
    """PoCL copies on one thread, which is far below what the memory can give."""
    threads = target_of(default_queue()).features.compute_units
    parts = [np.ones(cdiv(nbytes, threads), np.uint8) for _ in range(threads)]
    pool = ThreadPoolExecutor(threads)
    return Contender("plain read", lambda: list(pool.map(np.max, parts)), all, peer=True)


def _race(m: int, w: BlockQArray, rounds: int) -> Iterator[Measurement]:
    n, k = w.shape
    x = np.random.default_rng(m).standard_normal((m, k), np.float32)
    rows = np.unique(np.linspace(0, m - 1, _CHECKED_ROWS).astype(int))
    expected = reference.fully_connected(x[rows], w, to="float32")

    def is_near(y: Array) -> bool:
        return bool(np.abs(y[rows] - expected).max() <= _PEER_ERROR * np.abs(expected).max())

    run = partial(fully_connected, to_device(x) if on_gpu() else x, w, to="float32", like="ggml")

    def is_exact(first: Array) -> bool:
        """The later calls are repeats, as the timed ones are."""
        return all(np.array_equal(to_host(y)[rows], expected) for y in (first, run(), run()))

    ours, peers = Contender("lowpcl", run, is_exact, default_queue().finish), []
    if not on_gpu() and find_spec("onnxruntime") and find_spec("onnx"):
        peers.append(_onnx_runtime(x, w, is_near))
    if target_of(default_queue()).features.nvidia >= (8, 0) and find_spec("torch"):
        peers += _torch(x, w, is_near)
    yield from race("blocks", f"{m}x{n}x{k}", 2 * m * n * k, "OP", [ours, *peers], rounds)
    if m == 1:
        contenders = [ours, device_copy(w.nbytes) if on_gpu() else _plain_read(w.nbytes)]
        yield from race("blocks", f"{m}x{n}x{k} bytes of w", w.nbytes, "B", contenders, rounds)


def blocks_suite(
    shapes: Sequence[tuple[int, int, int]] | None, rounds: int
) -> Iterator[Measurement]:
    """The public call: numpy in and out, or on a GPU, device arrays. It includes quantizing x."""
    for m, n, k in shapes or (_GPU_SHAPES if on_gpu() else _CPU_SHAPES):
        yield from _race(m, _random_weights(n, k), rounds)
