import zlib

import numpy as np
import pytest
from support import current_target

import lowpcl
from lowpcl.core.products import STRATEGIES
from lowpcl.opencl.errors import LimitError
from lowpcl.opencl.products.dispatch import strategy_names


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A limited device, such as llvmpipe, may decline a call. It may never get one wrong."""
    try:
        return (yield)
    except LimitError as error:
        features = current_target().features
        if features.fp64 and features.denormals:
            raise
        pytest.skip(str(error))


@pytest.fixture(params=["reference", "opencl"])
def ops(request):
    """Each facade in turn."""
    return lowpcl.reference if request.param == "reference" else lowpcl


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(params=[name for name in STRATEGIES if name != "auto"])
def strategy(request):
    """Each strategy that the device can run."""
    if request.param not in strategy_names(current_target().features):
        pytest.skip("the device cannot run this strategy")
    return request.param
