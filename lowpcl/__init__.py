"""Understand, check and speed up 8-bit integer inference.

The operations here run on OpenCL. `lowpcl.reference` has the same ones in plain numpy, and both
give the same bytes. Importing opens no device.

Each name is loaded at its first use. __init__.pyi says where it is defined.
"""

from pathlib import Path as _Path

from lowpcl.core.front_door import open_door as _open_door

# Python started in a clone finds this copy first, with kernels/ and notebooks/ beside it.
if not _Path(__path__[0], "kernels").is_dir():
    __path__.append(str(_Path(__path__[0]).parent))

__getattr__, __dir__, __all__ = _open_door(__name__, __file__)
