"""Reaching the parts of Hopper that NVIDIA's OpenCL compiler does not offer."""

import re

from lowpcl.opencl.errors import BuildError


def for_hopper(ptx: bytes) -> bytes:
    """Edit the PTX of a program as kernels/nvidia/hopper.h describes."""
    version = re.search(rb"^\.version (\d+)\.(\d+)", ptx, re.MULTILINE)
    if not version or (int(version[1]), int(version[2])) < (8, 5):
        raise BuildError("it needs PTX 8.5, which came with NVIDIA's driver 555")
    ptx, targets = re.subn(rb"\.target sm_90\b", b".target sm_90a", ptx)
    ptx, arenas = re.subn(
        rb"(\.shared .*arena)\[(\d+)\]", lambda m: b"%s[%d]" % (m[1], int(m[2]) * 64), ptx
    )
    if (targets, arenas) != (1, 1):
        raise BuildError("the driver's PTX has an unexpected form")
    return ptx.replace(b"// sm_90a: ", b"")
