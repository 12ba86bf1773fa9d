"""Finding the function that PoCL has compiled for one work-group of a kernel.

From PoCL 3 to 7 that is _pocl_kernel_NAME_workgroup(arguments, context, x, y, z), as declared in
its pocl_workgroup_func.h. It lies in a library, which PoCL loads at the kernel's first launch.
"""

import contextlib
import ctypes
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import pyopencl as cl

from .features import host_x86, is_pocl_cpu

_SMALL_GRID = 65_535  # PoCL compiles a kernel apart for launches of fewer work-items


def has_group_functions(device: cl.Device) -> bool:
    known = re.search(r"PoCL [3-7]\.", device.platform.version)
    return bool(is_pocl_cpu(device) and host_x86() and known)


def marked(source: str, options: Sequence[str]) -> tuple[str, str]:
    """The source with an empty function, whose name tells this build from others; and that name."""
    build = " ".join([source, *options, os.environ.get("PYOPENCL_BUILD_OPTIONS", "")])
    mark = f"lowpcl_{hashlib.sha256(build.encode()).hexdigest()[:24]}"
    return f"{source}\nvoid {mark}(void) {{}}\n", mark


def loaded_libraries() -> set[str]:
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return set(re.findall(r"/.*-goffs0.*\.so", maps))


def group_function(libraries: set[str], name: str, mark: str, items: int) -> int | None:
    """Its address, if it is loaded for so many work-items. It then stays loaded for good."""
    for path in libraries:
        if path.endswith(f"/{name}.so") and (items < _SMALL_GRID or "-smallgrid/" not in path):
            with contextlib.suppress(OSError):  # another process has replaced the file
                if mark.encode() in (Path(path).parents[2] / "program.bc").read_bytes():
                    function = ctypes.CDLL(path, os.RTLD_NOLOAD)[f"_pocl_kernel_{name}_workgroup"]
                    return ctypes.cast(function, ctypes.c_void_p).value
    return None


def group_context(groups: int, local_size: int) -> list[int]:
    """struct pocl_context: groups, offsets and local sizes, then what no kernel of ours reads."""
    return [groups, 1, 1, 0, 0, 0, local_size, 1, 1] + [0] * 7
