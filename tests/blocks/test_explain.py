import numpy as np
import pytest
from opencl.cases_blocks import random_blocks, random_rows

import lowpcl
from lowpcl import reference


def test_by_hand():
    """The 0.4 beside 127 is erased, and the 1 beside -254 is a tie."""
    x, integers = np.zeros((1, 35), np.float32), np.zeros((2, 35), int)
    x[0, [0, 1, 32, 34]], integers[1, [0, 1, 32, 34]] = (127, 0.4, -254, 1), (1, 5, 2, 7)
    w = lowpcl.BlockQArray(integers, np.float16([[1, 1], [0.5, 0.25]]))
    why = lowpcl.explain(x, w, (0, -1), bias=np.float32([0, 10]))
    assert [row[:6] for row in why.rows] == [
        (0, 127, 0.5, 1, 63.5, 63.5),
        (1, -247, 0.25, 2, -123.5, -60),
    ]
    assert [row.erased for row in why.rows] == [1, 0]
    assert why.result == -50 and why.exact == pytest.approx(64.5 - 125.25 + 10)
    assert "Element [0, 1] of the product is -50.0" in repr(why)
    assert "(sum * w scale) * x scale" in why._repr_html_()


@pytest.mark.parametrize("like", ["ggml", "onnxruntime"])
def test_it_ends_at_the_product(rng, like):
    x = random_rows(rng, 6, 500).reshape(2, 3, 500)
    w = random_blocks(rng, 4, 500, "uint4", 16, "float32", True)
    y = reference.fully_connected(x, w, to="float32", like=like)
    for index in np.ndindex(y.shape):
        why = lowpcl.explain(x, w, index, operator="fully_connected", to="float32", like=like)
        assert why.result == why.rows[-1].total == y[index]
    with pytest.raises(ValueError, match="index"):
        lowpcl.explain(x, w, (0, 0, 4))
