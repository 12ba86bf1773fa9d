"""What can go wrong with a device."""


class DeviceError(RuntimeError):
    """There is no OpenCL device, or it cannot do what was asked."""


class BuildError(DeviceError):
    """The driver refused a kernel: to build it, or to launch it in groups of its size."""


class SetupError(DeviceError):
    """Something that every kernel needs is missing, so trying another kernel is of no use."""
