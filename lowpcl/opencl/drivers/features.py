"""What a device can do, as far as lowpcl's kernels care."""

import ctypes
import functools
import platform
import sys
from dataclasses import dataclass

import pyopencl as cl

HIDDEN_CPU = 1 << 32  # a type of device that no query asks for; see pocl.hide_basic_device


@dataclass(frozen=True)
class Features:
    gpu: bool
    shares_host_memory: bool  # kernels may use numpy's memory in place
    simulator: bool
    fp64: bool
    correct_division: bool
    integer_dot: bool
    nvidia: tuple[int, int]  # compute capability, or (0, 0)
    x86: frozenset[str]  # the host's instruction sets, if kernels run on the host
    compute_units: int
    max_group: int
    max_allocation: int
    local_memory: int

    @property
    def local_size(self) -> int:
        """The work-group size of portable kernels: a power of two, the same for every shape."""
        return min(128 if self.gpu else 64, 1 << (self.max_group.bit_length() - 1))

    @property
    def dot_instruction(self) -> str | None:
        if self.nvidia >= (6, 1):
            return "DP4A"
        return "VNNI" if "vnni" in self.x86 else "KHR" if self.integer_dot else None

    def build_options(self) -> list[str]:
        flags = {
            "-DGPU": self.gpu,
            "-DNVIDIA": self.nvidia > (0, 0),
            "-DPOCL": self.shares_host_memory,
            f"-DDOT_{self.dot_instruction}": self.dot_instruction is not None,
            "-DCORRECT_DIVISION": self.correct_division,
            "-cl-fp32-correctly-rounded-divide-sqrt": self.correct_division,
            # Oclgrind's check for uninitialised values cannot follow optimised vector code.
            "-cl-opt-disable": self.simulator,
        }
        return [flag for flag, wanted in flags.items() if wanted]


def is_simulator(device: cl.Device) -> bool:
    return "oclgrind" in device.platform.name.lower()


def is_pocl(driver: cl.Platform) -> bool:
    return "Portable" in driver.name


def is_pocl_cpu(device: cl.Device) -> bool:
    return is_pocl(device.platform) and bool(device.type & (cl.device_type.CPU | HIDDEN_CPU))


@functools.cache
def host_x86() -> frozenset[str]:
    """Asks the processor: PoCL's compiler may target an older one, and still assemble these."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return frozenset()
    with open("/proc/cpuinfo") as lines:
        flags = set(next((line for line in lines if line.startswith("flags")), "").split())
    avx512 = {"avx512f", "avx512bw", "avx512vl"}
    needs = {
        "avx2": {"avx2"},
        "avx512": avx512,
        "vnni": avx512 | {"avx512_vnni"},
        "amx": avx512 | {"avx512_vnni", "amx_tile", "amx_int8"},
    }
    found = {name for name, needed in needs.items() if needed <= flags}
    # Linux lets a process use AMX's registers only after it asks for them.
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    if "amx" in found and ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data):
        found.remove("amx")
    return frozenset(found)


def detect(device: cl.Device) -> Features:
    simulator, extensions = is_simulator(device), device.extensions.split()
    pocl_cpu = is_pocl_cpu(device)
    nvidia = (0, 0)
    if "cl_nv_device_attribute_query" in extensions and "NVIDIA" in device.platform.name:
        nvidia = (device.compute_capability_major_nv, device.compute_capability_minor_nv)
    return Features(
        gpu=bool(device.type & cl.device_type.GPU) and not simulator,
        shares_host_memory=pocl_cpu,
        simulator=simulator,
        fp64="cl_khr_fp64" in extensions,
        correct_division=bool(
            device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        ),
        integer_dot="cl_khr_integer_dot_product" in extensions,
        nvidia=nvidia,
        x86=host_x86() if pocl_cpu else frozenset(),
        compute_units=device.max_compute_units,
        max_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        max_allocation=device.max_mem_alloc_size,
        local_memory=device.local_mem_size,
    )
