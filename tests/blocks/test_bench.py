import pytest

import lowpcl


@pytest.mark.sweep
def test_the_suite_checks_and_times_lowpcl_and_its_peer():
    pytest.importorskip("onnxruntime")
    result = lowpcl.benchmark(
        "blocks", shapes=[(1, 24, 256), (3, 24, 256)], rounds=1, progress=False
    )
    assert result.measurements[0].contender == "lowpcl"
    assert all(measurement.median for measurement in result.measurements)
