import pytest
from oracles import require_x86

import lowpcl
from lowpcl.bench.models import model_suite


def test_every_contender_is_checked_and_timed(tmp_path):
    pytest.importorskip("ai_edge_litert")
    require_x86()
    lowpcl.save_tflite(lowpcl.digits_model(), tmp_path / "digits.tflite")
    measurements = model_suite(tmp_path / "digits.tflite", batch=4, rounds=1)
    names = [m.contender for m in measurements if m.rate]
    assert names == ["lowpcl", "litert-reference", "litert-optimized", "xnnpack"]
    assert {(m.case, m.work) for m in measurements} == {("digits x 4", 4)}
