"""Every operation in plain numpy. This is the specification: it defines each bit.

The functions have the signatures of those in `lowpcl`, and need no OpenCL driver. They accept
and ignore choices of kernel, such as `strategy`, `blocks` and `vector_size`.
"""

from lowpcl.core.front_door import open_door as _open_door

__getattr__, __dir__, __all__ = _open_door(__name__, __file__)
