"""A shorter header of built-in functions, for the wheel's PoCL.

It parses the declarations of all 15,000 before each build, which takes longer than a small kernel.
"""

import functools
import re
from importlib import resources

import pyopencl as cl

from .pocl import WHEEL

SKIP_HEADER = "-D_OPENCL_H_"  # the guard of PoCL's own copy
_DECLARATION = re.compile(r"^(\w[\w *]* __ovld[\w ]* (\w+) ?\([^;]*;)", re.MULTILINE)
# Macros put some names together: convert_ with a type, and vload or vstore with a width.
_STEM = re.compile(r"convert_(?=[a-z]+\d*$)|v(load|store)(?=\d+$)|\w+")


@functools.cache
def _header() -> list[tuple[str, str]]:
    """Its pieces, each after the word that a kernel must contain to need it."""
    folder = resources.files("pocl_binary_distribution") / ".libs/share/pocl/include"
    text = (folder / "opencl-c.h").read_text("utf-8").replace("_OPENCL_H_", "SHORT_HEADER")
    text = text.replace('#include "opencl-c-base.h"', "")  # PoCL has read that already
    first, *others = _DECLARATION.split(text)
    pieces = [("", first)]
    for declaration, name, between in zip(others[::3], others[1::3], others[2::3], strict=True):
        pieces += [(next(_STEM.finditer(name))[0], declaration), ("", between)]
    return pieces


def with_short_header(device: cl.Device, source: str) -> str | None:
    """After the declarations of only those functions that it names. None for another driver."""
    if device.platform.version != WHEEL:
        return None
    words = {"", *re.findall(r"\w+", source)}
    return "".join(text for word, text in _header() if word in words) + "\n" + source
