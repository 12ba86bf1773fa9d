"""A shorter header of built-in functions, for the wheel's PoCL.

It parses the declarations of all 15,000 before each build, which takes longer than a small kernel.
"""

import functools
import itertools
import re
from importlib import resources

import pyopencl as cl

from .pocl import WHEEL

SKIP_HEADER = "-D_OPENCL_H_"  # the guard of PoCL's own copy
# Macros put some names together: convert_ with a type, and vload or vstore with a width.
_STEM = re.compile(r"(convert_)[a-z]+\d*|(vload|vstore)\d+")


@functools.cache
def _stem(name: str) -> str:
    match = _STEM.fullmatch(name)
    return match[1] or match[2] if match else name


def _needed_by(line: str) -> str:
    """The word that a kernel must contain to need this line. All need what declares nothing."""
    if " __ovld " not in line or not line.endswith(");") or line[0] == " ":
        return ""
    return _stem(line.partition("(")[0].split()[-1])


@functools.cache
def _header() -> list[tuple[str, str]]:
    folder = resources.files("pocl_binary_distribution") / ".libs/share/pocl/include"
    text = (folder / "opencl-c.h").read_text("utf-8").replace("_OPENCL_H_", "SHORT_HEADER")
    lines = text.replace('#include "opencl-c-base.h"', "").splitlines()  # PoCL has read that
    return [(word, "\n".join(run)) for word, run in itertools.groupby(lines, _needed_by)]


def with_short_header(device: cl.Device, source: str) -> str | None:
    """After the declarations of only those functions that it names. None for another driver."""
    if device.platform.version != WHEEL:
        return None
    words = {"", *re.findall(r"\w+", source)}
    return "\n".join([*(text for word, text in _header() if word in words), source])
