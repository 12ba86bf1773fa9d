"""Understand, check and speed up 8-bit integer inference.

The operations here run on OpenCL. `lowpcl.reference` has the same ones in plain numpy, and both
give the same bytes. Importing opens no device.
"""

from . import reference
from .bench.results import load_benchmark
from .core.blocks import Blocks, leftover_accesses
from .core.presets import PRESETS, Preset, Rule, output_stage
from .core.stages import FixedPoint, FloatScale, IntegerScale, quantize_multiplier
from .core.values import QArray, QParams
from .models.graph import Model
from .models.read import load_tflite
from .models.write import save_tflite
from .opencl.devices import DeviceError, devices, use_device
from .opencl.products import matmul, matmul_reshaped, prepare
from .opencl.quantization import compare, dequantize, quantize
from .opencl.recording import launches
from .opencl.reductions import column_sums, gemv, row_sums
from .opencl.reshapes import reshape_lhs, reshape_rhs
from .opencl.stages import offset_contribution, requantize
from .opencl.transfers import to_device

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
    "column_sums",
    "compare",
    "dequantize",
    "devices",
    "gemv",
    "launches",
    "leftover_accesses",
    "load_benchmark",
    "load_tflite",
    "matmul",
    "matmul_reshaped",
    "offset_contribution",
    "output_stage",
    "prepare",
    "quantize",
    "quantize_multiplier",
    "reference",
    "requantize",
    "reshape_lhs",
    "reshape_rhs",
    "row_sums",
    "save_tflite",
    "to_device",
    "use_device",
]
