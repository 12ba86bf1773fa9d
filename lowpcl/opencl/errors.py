"""What can go wrong with a device."""


class DeviceError(RuntimeError):
    """There is no OpenCL device, or it cannot do what was asked."""


class LimitError(DeviceError):
    """The call is beyond what this device can compute exactly."""


class BuildError(DeviceError):
    """The driver refused a kernel."""


class GroupError(BuildError):
    """The kernel needs larger work-groups than the driver allows it, which is nobody's fault."""


class SetupError(DeviceError):
    """Something that every kernel needs is missing, so trying another kernel is of no use."""
