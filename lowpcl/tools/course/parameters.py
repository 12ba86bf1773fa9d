"""What a notebook needs in order to run: parameters within their ranges, and perhaps a device."""

import os
import re
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import IPython

from lowpcl.opencl.errors import DeviceError
from lowpcl.opencl.runtime.devices import default_queue


class ParameterError(ValueError):
    def _render_traceback_(self) -> list[str]:
        """A notebook shows the sentence, and no traceback."""
        return [str(self)]


def _fits_path(value: Any, allowed: Any) -> bool:
    if value is None:
        return True
    if not isinstance(value, str | os.PathLike):
        return False
    path = Path(os.path.expanduser(value))
    if allowed is Path:
        return path.exists()
    return path.suffix == allowed and path.parent.is_dir() and not path.is_dir()


def _fits(value: Any, allowed: Any) -> bool:
    if allowed is Path or isinstance(allowed, str):
        return _fits_path(value, allowed)
    if isinstance(allowed, list):
        return type(value) in map(type, allowed) and value in allowed
    low, high, *several = allowed
    if several:
        is_list = isinstance(value, list | tuple) and len(value) > 0
        return is_list and all(_fits(item, (low, high)) for item in value)
    kind = Integral if isinstance(low, int) else Real
    return isinstance(value, kind) and not isinstance(value, bool) and low <= value <= high


def _in_words(allowed: Any) -> str:
    if allowed is Path:
        return "None or the name of a file that exists"
    if isinstance(allowed, str):
        return f"None or a name that ends in {allowed}, in a folder that exists"
    if isinstance(allowed, list):
        return f"one of {', '.join(map(repr, allowed))}"
    low, high, *several = allowed
    kind = "whole number" if isinstance(low, int) else "number"
    if several:
        kind = f"list of {kind}s"
    return f"a {kind} from {low:,} to {high:,}"


def _refuse_cells_until_set(shell: Any, name: str, sentence: str) -> None:
    """An error cancels only the cells that have reached the kernel. Run All may be sending more."""

    def refuse(lines: list[str]) -> list[str]:
        if not any(re.match(rf"[\w, ]*\b{name}\b[\w, ]*=", line) for line in lines):
            raise ParameterError(sentence)
        shell.input_transformers_post = before
        return lines

    before = shell.input_transformers_post
    shell.input_transformers_post = [*before, refuse]


def check_parameters(values: Mapping[str, Any], /, **allowed: Any) -> None:
    """Stop a notebook with one sentence if one of its `globals()` is outside its range.

    A range is (low, high), with both included; (low, high, list) for a list of such numbers; a
    list of choices; `Path` for a file to read; or a suffix such as ".tflite" for a file to write.
    A file may be None. After a refusal, no cell runs until one sets that parameter again.

    >>> check_parameters({"k": 9, "like": "acl"}, k=(1, 4096), like=["acl", "xnnpack"])
    """
    for name, limits in allowed.items():
        if name in values and _fits(values[name], limits):
            continue
        given = repr(values[name]) if name in values else "not set"
        sentence = f"{name} is {given}; set it to {_in_words(limits)}, and run from the top."
        shell: Any = IPython.get_ipython()
        if hasattr(shell, "kernel") and values is shell.user_ns:
            _refuse_cells_until_set(shell, name, sentence)
        raise ParameterError(sentence)


def has_device() -> bool:
    """Whether kernels can run. If not, it prints that the caller's next step is skipped."""
    try:
        default_queue()
    except DeviceError:
        print("No OpenCL device, so the part that needs one is skipped. Run `lowpcl doctor`.")
        return False
    return True
