import zlib

import numpy as np
import pytest

import lowpcl


@pytest.fixture(params=["reference", "opencl"])
def ops(request):
    """Each facade in turn."""
    return lowpcl.reference if request.param == "reference" else lowpcl


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
