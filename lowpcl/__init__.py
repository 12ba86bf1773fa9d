"""Understand, check and speed up 8-bit integer inference.

The operations here run on OpenCL. `lowpcl.reference` has the same ones in plain numpy, and both
give the same bytes. Importing opens no device.
"""

import importlib as _importlib
import typing as _typing
from pathlib import Path as _Path

from . import reference
from .core.blocks import Blocks, leftover_accesses
from .core.presets import PRESETS, Preset, Rule
from .core.stages import FixedPoint, FloatScale, IntegerScale, quantize_multiplier
from .core.values import QArray, QParams
from .diagnose.diff import diff
from .diagnose.explain import explain
from .diagnose.export import export
from .diagnose.identify import identify, identify_layer
from .diagnose.probe import identify_runtime, probe
from .diagnose.verify import verify
from .models.examples import digits_model
from .models.graph import Model
from .models.onnx.load import load_onnx
from .models.tflite.read import load_tflite
from .models.tflite.write import save_tflite
from .opencl.errors import DeviceError
from .operators.weighted_rules import output_stage

# Python started in a clone finds this copy first, with kernels/ and notebooks/ beside it.
if not _Path(__path__[0], "kernels").is_dir():
    __path__.append(str(_Path(__path__[0]).parent))

try:
    _importlib.import_module("pyopencl")
except ImportError:
    pass  # all that is above needs numpy alone; __getattr__ explains the absence of the rest
else:
    from .bench.results import load_benchmark
    from .bench.suites import benchmark
    from .bench.tuning import tune
    from .models.on_opencl import Runner, run, trace
    from .opencl.layers.launchers import FUNCTIONS as _functions
    from .opencl.layers.quantization import compare, dequantize, quantize
    from .opencl.products.matmul import matmul, matmul_reshaped, prepare
    from .opencl.products.reductions import column_sums, gemv, row_sums
    from .opencl.products.reshapes import reshape_lhs, reshape_rhs
    from .opencl.products.stages import offset_contribution, requantize
    from .opencl.runtime.devices import devices, use_device
    from .opencl.runtime.launches import launches
    from .opencl.runtime.transfers import to_device

    activation = _functions.activation
    add = _functions.add
    conv2d = _functions.conv2d
    convert_fc_weights = _functions.convert_fc_weights
    deconvolution_upsample = _functions.deconvolution_upsample
    depth_to_space = _functions.depth_to_space
    depthwise_conv2d = _functions.depthwise_conv2d
    fully_connected = _functions.fully_connected
    mean = _functions.mean
    multiply = _functions.multiply
    normalize_planar_yuv = _functions.normalize_planar_yuv
    pad = _functions.pad
    pool2d = _functions.pool2d
    prelu = _functions.prelu
    softmax = _functions.softmax

if _typing.TYPE_CHECKING:
    from . import viz as viz
else:

    def __getattr__(name):
        """`lowpcl.viz` is imported on first use, as matplotlib is slow to import."""
        if name == "viz":
            return _importlib.import_module("lowpcl.viz")
        reason = ", as pyopencl cannot be imported; use lowpcl.reference" if name in __all__ else ""
        raise AttributeError(f"module 'lowpcl' has no attribute {name!r}{reason}")


__all__ = [
    "PRESETS",
    "Blocks",
    "DeviceError",
    "FixedPoint",
    "FloatScale",
    "IntegerScale",
    "Model",
    "Preset",
    "QArray",
    "QParams",
    "Rule",
    "Runner",
    "activation",
    "add",
    "benchmark",
    "column_sums",
    "compare",
    "conv2d",
    "convert_fc_weights",
    "deconvolution_upsample",
    "depth_to_space",
    "depthwise_conv2d",
    "dequantize",
    "devices",
    "diff",
    "digits_model",
    "explain",
    "export",
    "fully_connected",
    "gemv",
    "identify",
    "identify_layer",
    "identify_runtime",
    "launches",
    "leftover_accesses",
    "load_benchmark",
    "load_onnx",
    "load_tflite",
    "matmul",
    "matmul_reshaped",
    "mean",
    "multiply",
    "normalize_planar_yuv",
    "offset_contribution",
    "output_stage",
    "pad",
    "pool2d",
    "prelu",
    "prepare",
    "probe",
    "quantize",
    "quantize_multiplier",
    "reference",
    "requantize",
    "reshape_lhs",
    "reshape_rhs",
    "row_sums",
    "run",
    "save_tflite",
    "softmax",
    "to_device",
    "trace",
    "tune",
    "use_device",
    "verify",
]
