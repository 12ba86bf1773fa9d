"""What can go wrong with a device."""


class DeviceError(RuntimeError):
    """There is no OpenCL device, or it cannot do what was asked."""


class BuildError(DeviceError):
    """The compiler refused a kernel."""


class SetupError(DeviceError):
    """Something that every kernel needs is missing, so trying another kernel is of no use."""
