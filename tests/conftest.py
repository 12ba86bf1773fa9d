import zlib

import numpy as np
import pytest
from support import current_target, swept

import lowpcl
from lowpcl.core.products import BLOCKED_STRATEGIES, TUNED_STRATEGIES
from lowpcl.opencl.errors import LimitError
from lowpcl.opencl.products.dispatch import default_layout, strategy_names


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


def _strategy(name):
    """The best is the one that "auto" takes for a large product."""
    features = current_target().features
    if name == "best":
        return default_layout(features, (64, 64)).name
    if name not in strategy_names(features):
        pytest.skip("the device cannot run this strategy")
    return name


@pytest.fixture(params=[*BLOCKED_STRATEGIES, "best", *swept(*TUNED_STRATEGIES)])
def strategy(request):
    """Each portable strategy and the device's best. The sweeps add its other tuned ones."""
    return _strategy(request.param)


@pytest.fixture(params=["best", *swept(*BLOCKED_STRATEGIES, *TUNED_STRATEGIES)])
def best_strategy(request):
    """For tests that build many variants: one instruction set, and in the sweeps all."""
    return _strategy(request.param)
