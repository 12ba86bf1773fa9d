"""Builds TFLite Micro and CMSIS-NN with lowpcl's header, and runs them on QEMU's Cortex-M4.

It needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi, libstdc++-arm-none-eabi-dev and
qemu-system-arm, and a folder of sources that holds:

    tflite-micro/   github.com/tensorflow/tflite-micro, at 90b983c2
    CMSIS-NN/       github.com/ARM-software/CMSIS-NN, at 99f736a6
    include/        the headers of flatbuffers 25.9.23 (flatbuffers/) and gemmlowp (fixedpoint/
                    and internal/)

Objects are kept in its folder build/, so only the first build takes long.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from lowpcl.tools.diagnose import loggers

PROGRAMS = ("arm-none-eabi-gcc", "qemu-system-arm")
# For each: a C file of CMSIS-NN, a pattern in it, and what takes its place.
FAULTS = {
    "raw_zero_padding": ("arm_convolve_s8.c", r"\(int8_t\)-input_offset", "0"),
    "missing_bias": ("arm_depthwise_conv_3x3_s8.c", r"= \*bias\+\+", "= 0"),
    "truncation": (
        "arm_nn_vec_mat_mult_t_per_ch_s8.c",
        r"arm_nn_requantize\((\w+), (\S+), (\S+)\);",
        r"((int64_t)\1 * \2) >> (31 - \3);",
    ),
}
_CORE = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=soft"]
_OPTIONS = [*_CORE, "-O0", "-ffunction-sections", "-DCMSIS_NN", "-DTF_LITE_STATIC_MEMORY"]
_CPP = ["-std=c++17", "-fno-rtti", "-fno-exceptions", "-fno-threadsafe-statics"]
# By folder, the files that the operators of firmware.cc need.
_MICRO = {
    "compiler/mlir/lite": "schema/schema_utils core/api/error_reporter",
    "lite/core": "c/common api/flatbuffer_conversions",
    "lite/kernels": "kernel_util",
    "lite/kernels/internal": "common portable_tensor_utils quantization_util runtime_shape "
    "tensor_ctypes",
    "lite/micro": "debug_log flatbuffer_utils memory_helpers micro_allocation_info micro_allocator "
    "micro_context micro_interpreter micro_interpreter_context micro_interpreter_graph micro_log "
    "micro_op_resolver micro_resource_variable micro_utils",
    "lite/micro/arena_allocator": "single_arena_buffer_allocator",
    "lite/micro/memory_planner": "greedy_memory_planner linear_memory_planner",
    "lite/micro/tflite_bridge": "flatbuffer_conversions_bridge micro_error_reporter",
    "lite/micro/kernels": "conv_common depthwise_conv_common fully_connected_common kernel_util "
    "pooling_common reshape reshape_common softmax_common",
    "lite/micro/kernels/cmsis_nn": "conv depthwise_conv fully_connected pooling softmax "
    "transpose_conv",
}
_CMSIS = ("Convolution", "FullyConnected", "NNSupport", "Pooling", "Softmax")


class Firmware:
    def __init__(self, sources):
        self.sources = Path(sources)
        self.build = self.sources / "build"
        profiler = self.build / "ruy/profiler/instrumentation.h"  # all that is needed of ruy
        profiler.parent.mkdir(parents=True, exist_ok=True)
        profiler.write_text(
            "#pragma once\nnamespace ruy::profiler { struct ScopeLabel { ScopeLabel(...) {} }; }\n"
        )
        folders = ("build", "tflite-micro", "CMSIS-NN", "CMSIS-NN/Include", "include")
        self.options = [*_OPTIONS, *(f"-I{self.sources / folder}" for folder in folders)]

    def compile(self, source, target, *more):
        language = [] if source.suffix == ".c" else _CPP
        command = [PROGRAMS[0], *self.options, *language, *more, "-c", source, "-o", target]
        subprocess.run(command, check=True)
        return target

    def _kept(self, source, *more):
        target = self.build / ("-".join(source.relative_to(self.sources).parts) + ".o")
        return target if target.exists() else self.compile(source, target, *more)

    def _micro(self):
        """Nearly every file includes the schema, so that is compiled once."""
        header = self.build / "schema.h"
        header.write_text('#include "tensorflow/lite/schema/schema_generated.h"\n')
        if not (compiled := self.build / "schema.h.gch").exists():
            self.compile(header, compiled, "-xc++-header")
        for folder, names in _MICRO.items():
            for name in names.split():
                source = self.sources / f"tflite-micro/tensorflow/{folder}/{name}.cc"
                yield self._kept(source, "-include", header)

    def _cmsis(self):
        for family in _CMSIS:
            for source in sorted(self.sources.glob(f"CMSIS-NN/Source/{family}Functions/*.c")):
                if not re.search("f16|f32|flt|lstm|svdf", source.name):
                    yield source

    def _with_fault(self, source, fault):
        _, pattern, replacement = FAULTS[fault]
        text, count = re.subn(pattern, replacement, source.read_text())
        assert count, f"{source} is of another version"
        (changed := self.build / f"{fault}.c").write_text(text)
        return self.compile(changed, changed.with_suffix(".o"))

    def link(self, *faults):
        """The path of a program with these faults."""
        planted = {FAULTS[fault][0]: fault for fault in faults}
        objects = list(self._micro())
        for source in self._cmsis():
            fault = planted.get(source.name)
            objects.append(self._with_fault(source, fault) if fault else self._kept(source))
        main, header = Path(__file__).with_name("firmware.cc"), Path(*loggers.__path__)
        ours, changed = self.build / "firmware.o", [main, header / "lowpcl_log.h"]
        if not ours.exists() or any(p.stat().st_mtime > ours.stat().st_mtime for p in changed):
            self.compile(main, ours, f"-I{header}", "-include", self.build / "schema.h")
        program = self.build / f"{'-'.join(faults) or 'sound'}.elf"
        layout = "-Wl,--gc-sections,-Ttext-segment=0x21000000,--section-start=.vectors=0"
        command = [PROGRAMS[0], *_CORE, "--specs=rdimon.specs", layout, "-Wl,-u,vectors"]
        subprocess.run([*command, ours, *objects, "-lm", "-o", program], check=True)
        return program


def run(program, model_bytes, x, mode="full"):
    """What the board prints. `mode` is "plain", "full", "digests", or "digests N"."""
    machine = ["-M", "mps2-an386", "-semihosting", "-display", "none", "-nic", "none"]
    command = [PROGRAMS[1], *machine, "-serial", "none", "-monitor", "none", "-kernel", program]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.tflite").write_bytes(model_bytes)
        Path(folder, "in.bin").write_bytes(x.tobytes())
        Path(folder, "mode.txt").write_text(mode)
        return subprocess.run(
            command, cwd=folder, capture_output=True, check=True, text=True, timeout=120
        ).stdout
