"""What a notebook needs in order to run: parameters within their ranges, and perhaps a device."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from lowpcl.opencl.errors import DeviceError
from lowpcl.opencl.runtime.devices import default_queue


class ParameterError(ValueError):
    def _render_traceback_(self) -> list[str]:
        """A notebook shows the sentence, and no traceback."""
        return [str(self)]


def _fits(value: Any, allowed: Any) -> bool:
    if isinstance(allowed, list):
        return type(value) in map(type, allowed) and value in allowed
    low, high, *several = allowed
    if several:
        is_list = isinstance(value, list | tuple) and len(value) > 0
        return is_list and all(_fits(item, (low, high)) for item in value)
    kind = Integral if isinstance(low, int) else Real
    return isinstance(value, kind) and not isinstance(value, bool) and low <= value <= high


def _in_words(allowed: Any) -> str:
    if isinstance(allowed, list):
        return f"one of {', '.join(map(repr, allowed))}"
    low, high, *several = allowed
    kind = "whole number" if isinstance(low, int) else "number"
    return f"a {f'list of {kind}s' if several else kind} from {low:,} to {high:,}"


def check_parameters(values: Mapping[str, Any], /, **allowed: Any) -> None:
    """Stop a notebook with one sentence if one of its `globals()` is outside its range.

    A range is (low, high), with both included; (low, high, list) for a list of such numbers; or a
    list of choices.

    >>> check_parameters({"k": 9, "like": "acl"}, k=(1, 4096), like=["acl", "xnnpack"])
    """
    for name, limits in allowed.items():
        if name not in values or not _fits(values[name], limits):
            given = repr(values[name]) if name in values else "not set"
            raise ParameterError(
                f"{name} is {given}; set it to {_in_words(limits)}, and run from the top."
            )


def has_device() -> bool:
    """Whether kernels can run. If not, it prints that the caller's next step is skipped."""
    try:
        default_queue()
    except DeviceError:
        print("No OpenCL device, so the part that needs one is skipped. Run `lowpcl doctor`.")
        return False
    return True
