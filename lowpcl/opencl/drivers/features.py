"""What a device can do, as far as lowpcl's kernels care."""

import ctypes
import functools
import platform
import sys
from dataclasses import dataclass

import pyopencl as cl


@dataclass(frozen=True)
class Features:
    gpu: bool
    shares_host_memory: bool  # kernels may use numpy's memory in place
    simulator: bool
    fp64: bool
    correct_division: bool
    denormals: bool  # float32 ones are kept, and not flushed to zero
    ends_loops: bool  # it leaves long loops early, and reports nothing
    integer_dot: str | None  # "KHR" or "ARM", by the extension that has the built-in function
    nvidia: tuple[int, int]  # compute capability, or (0, 0)
    x86: frozenset[str]  # the host's instruction sets, if kernels run on the host
    arm_dotprod: bool  # kernels run on the host, and it has sdot and udot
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
        return "VNNI" if "vnni" in self.x86 else self.integer_dot

    def build_options(self) -> list[str]:
        flags = {
            "-DGPU": self.gpu,
            "-DNVIDIA": self.nvidia > (0, 0),
            "-DPOCL": self.shares_host_memory,
            f"-DDOT_{self.dot_instruction}": self.dot_instruction is not None,
            # Only OpenCL C 3.0 declares the function, and a build is 1.2 unless it asks.
            "-cl-std=CL3.0": self.dot_instruction == "KHR",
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
    return is_pocl(device.platform) and bool(device.type & cl.device_type.CPU)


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


def host_has_arm_dotprod() -> bool:
    if sys.platform != "linux" or platform.machine() != "aarch64":
        return False
    hardware_capabilities, dot_product = 16, 1 << 20
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(hardware_capabilities)) & dot_product)


def _integer_dot(device: cl.Device) -> str | None:
    extensions = device.extensions.split()
    if "cl_arm_integer_dot_product_int8" in extensions:
        return "ARM"
    has_version_3 = device.version.split()[1] >= "3"
    return "KHR" if has_version_3 and "cl_khr_integer_dot_product" in extensions else None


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
        denormals=bool(device.single_fp_config & cl.device_fp_config.DENORM),
        ends_loops="llvmpipe" in device.name,
        integer_dot=_integer_dot(device),
        nvidia=nvidia,
        x86=host_x86() if pocl_cpu else frozenset(),
        arm_dotprod=pocl_cpu and host_has_arm_dotprod(),
        compute_units=device.max_compute_units,
        max_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        max_allocation=device.max_mem_alloc_size,
        local_memory=device.local_mem_size,
    )
