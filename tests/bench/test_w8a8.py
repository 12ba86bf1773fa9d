"""The W8A8 suite times only what it has checked."""

import lowpcl
from lowpcl.tools.bench import w8a8


def run():
    return lowpcl.benchmark("w8a8", shapes=[(20, 70, 48)], rounds=1, progress=False)


def test_the_layer_is_compared_with_the_int32_product():
    result = run()
    layer, product = result.measurements
    assert layer.work == product.work == 2 * 20 * 70 * 48
    assert result.ratio(layer) == layer.rate / product.rate


def test_a_wrong_result_is_not_timed(monkeypatch):
    right = w8a8.fully_connected
    monkeypatch.setattr(w8a8, "fully_connected", lambda *args, **more: -right(*args, **more))
    assert [m.median is None for m in run().measurements] == [True, False]
