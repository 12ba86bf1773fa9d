"""Functions of one tensor against the live runtimes, on every value."""

import numpy as np
import pytest
from oracles import TFLITE_LIKES, assert_live

from lowpcl import Model, QParams


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_logistic(rng, dtype):
    x = np.arange(256).astype(dtype)[None]
    for scale in 2 ** rng.uniform(-9, 0, 20):
        model = Model.start(x.shape, QParams(scale, rng.choice(x[0]), dtype)).then("logistic")
        assert_live(model, x, TFLITE_LIKES[dtype == "uint8" :])
