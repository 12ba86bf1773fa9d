"""The benchmark's suites, and the call that runs them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from lowpcl.core import checks
from lowpcl.core.files import PathLike
from lowpcl.opencl.products.dispatch import strategy_names
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.tools.networks.progress import with_progress

from .cudnn import convolution_suite, resnet50_suite
from .four_bits import blocks_suite
from .memory import device_copy, memory_suite
from .models import launch_cost, model_suite, network_suite
from .onnx_models import onnx_suite, race_onnx
from .peers import installed_peers
from .results import Benchmark, on_this_machine
from .timing import ROUNDS, Measurement, race
from .w8a8 import w8a8_suite
from .workloads import Workload, check_shape, on_gpu

Shapes = Sequence[tuple[int, int, int]]
SUITES = (
    *("products", "ladder", "memory", "few_rows", "overhead", "w8a8", "blocks"),
    *("networks", "convolutions", "resnet50", "onnx"),
)


def _cubes(*sizes: int) -> Shapes:
    return [(size, size, size) for size in sizes]


_CPU_SHAPES = (
    *_cubes(128, 256, 384, 1024, 2048),
    (1023, 1025, 1021),
    (128, 1536, 384),
    (3136, 64, 576),
    (16, 8192, 8192),
    (1, 8192, 8192),
)
_GPU_SHAPES = (
    *_cubes(256, 1024, 2048, 4096, 8192),
    (4095, 4097, 4093),
    (16384, 2048, 4096),
    (2048, 8192, 8192),
)


def _products(shapes: Shapes | None, rounds: int) -> Iterator[Measurement]:
    """strategy="auto" against the installed peers."""
    for shape in shapes or (_GPU_SHAPES if on_gpu() else _CPU_SHAPES):
        for fused in (False, True) if on_gpu() else (True,):
            work = Workload(shape, fused)
            ours = [work.contender("lowpcl")]
            if fused:
                ours.append(work.contender("lowpcl double", stage=work.stage_like("tflite-micro")))
            contenders = [*ours, *installed_peers(work)]
            yield from race("products", work.case, work.operations, "OP", contenders, rounds)


def _ladder(shapes: Shapes | None, rounds: int) -> Iterator[Measurement]:
    """Every strategy that the device can run."""
    for shape in shapes or _cubes(4096 if on_gpu() else 1024):
        work = Workload(shape, fused=True)
        names = strategy_names(target_of(default_queue()).features)
        contenders = [work.contender(name, name) for name in names]
        yield from race("ladder", work.case, work.operations, "OP", contenders, rounds)


def _few_rows(shapes: Shapes | None, rounds: int) -> Iterator[Measurement]:
    """The rate of reading 128 MB of weights, against a copy that moves as many bytes."""
    for shape in shapes or [(m, 16384, 8192) for m in (1, 8, 17, 32)]:
        work = Workload(shape, fused=False)
        nbytes = work.b.values.nbytes
        contenders = [work.contender("lowpcl"), device_copy(nbytes), *installed_peers(work)]
        yield from race("few_rows", work.case, nbytes, "B", contenders, rounds)


def _overhead(rounds: int) -> Iterator[Measurement]:
    """Work so small that asking for it is all of the time."""
    work = Workload((64, 64, 64), fused=True)
    yield from race("overhead", work.case, 1, "calls", [work.contender("lowpcl")], rounds)
    yield from launch_cost(rounds)


def _measurements(
    suites: Sequence[str],
    shapes: Shapes | None,
    model: PathLike | None,
    batches: Sequence[int] | None,
    rounds: int,
) -> Iterator[Measurement]:
    if model is not None:
        for batch in batches or [256]:
            is_onnx = str(model).lower().endswith(".onnx")
            yield from (race_onnx if is_onnx else model_suite)(model, batch, rounds)
    runners: dict[str, Callable[[], Iterable[Measurement]]] = {
        "products": lambda: _products(shapes, rounds),
        "ladder": lambda: _ladder(shapes, rounds),
        "memory": lambda: memory_suite(rounds),
        "few_rows": lambda: _few_rows(shapes, rounds),
        "overhead": lambda: _overhead(rounds),
        "w8a8": lambda: w8a8_suite(shapes, rounds),
        "blocks": lambda: blocks_suite(shapes, rounds),
        "networks": lambda: network_suite(batches, rounds),
        "convolutions": lambda: convolution_suite(batches, rounds),
        "resnet50": lambda: resnet50_suite(batches, rounds),
        "onnx": lambda: onnx_suite(batches, rounds),
    }
    for suite in suites:
        yield from runners[suite]()


def benchmark(
    suites: str | Sequence[str] = "products",
    *,
    shapes: Sequence[Any] | None = None,
    model: PathLike | None = None,
    batches: Sequence[int] | None = None,
    rounds: int = ROUNDS,
    progress: bool = True,
) -> Benchmark:
    """Check, then time, lowpcl and the installed peers on the default device.

    Suites: "products" (against peers), "ladder" (every strategy), "memory" (the streaming
    kernels), "few_rows", "overhead", "w8a8", "blocks" (4-bit weights), "networks", "onnx" (it
    downloads a ResNet-18) and, meant for a GPU, "convolutions" and "resnet50". `shapes`, a list of
    (M, N, K), replaces the products' usual ones. `model` is a .tflite or .onnx file to time as
    well. `batches` replaces the usual batch sizes of that and of the last four suites.
    """
    suites = [suites] if isinstance(suites, str) else list(suites)
    for suite in suites:
        checks.check_choice("suite", suite, SUITES)
    checked = None if shapes is None else [check_shape(shape) for shape in shapes]
    if batches is not None:
        checks.check_instance("batches", batches, list, tuple)
        batches = [checks.as_integer("each of batches", batch, 1) for batch in batches]
    rounds = checks.as_integer("rounds", rounds, 1)
    measurements = _measurements(suites, checked, model, batches, rounds)
    if progress:
        return on_this_machine(with_progress(measurements, "timing", "results"))
    return on_this_machine(measurements)
