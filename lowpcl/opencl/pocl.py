"""Getting PoCL past the faults that would otherwise end every build, or end Python."""

import ctypes

import pyopencl as cl

from .features import host_x86

# The build in the pocl-binary-distribution wheel, and where its devices point to the CPU's name.
_WHEEL = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_UNKNOWN_CPU, _NAME_OFFSET = "x86_64-unknown-linux-gnu-generic", 640


def name_the_processor(device: cl.Device) -> None:
    """Let the wheel's PoCL build on a processor newer than its LLVM, such as AMD's Zen 5.

    LLVM calls such a processor "generic", which clang then refuses, and no option or variable
    overrides that. So the name is replaced in the driver's memory, by one that is no longer and
    that matches the library of built-in functions which PoCL picks for the instruction set.
    """
    if device.version.endswith(_UNKNOWN_CPU) and device.platform.version == _WHEEL:
        name = ctypes.c_void_p.from_address(device.int_ptr + _NAME_OFFSET)
        if ctypes.string_at(name) == b"generic":
            sets = host_x86()
            known = b"skx" if "avx512" in sets else b"haswell" if "avx2" in sets else b"x86-64"
            ctypes.memmove(name, known, len(known) + 1)
