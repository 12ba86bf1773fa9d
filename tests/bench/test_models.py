import numpy as np
import pytest
from oracles import require_x86

import lowpcl
from lowpcl.tools.bench import architectures, models, timing
from lowpcl.tools.bench.models import model_suite


def test_every_contender_is_checked_and_timed(tmp_path):
    pytest.importorskip("ai_edge_litert")
    require_x86()
    lowpcl.save_tflite(lowpcl.digits_model(), tmp_path / "digits.tflite")
    measurements = model_suite(tmp_path / "digits.tflite", batch=4, rounds=1)
    names = [m.contender for m in measurements if m.rate]
    peers = ["litert-reference", "litert-optimized", "xnnpack", "xnnpack singly"]
    assert names == ["lowpcl", "lowpcl double", *peers]
    assert {(m.case, m.work) for m in measurements} == {("digits x 4", 4)}


def test_the_networks_suite_takes_other_batches(monkeypatch):
    monkeypatch.setattr(models, "_NETWORKS", {architectures.ds_cnn: (1, 256)})
    result = lowpcl.benchmark("networks", batches=[3], rounds=1, progress=False)
    assert {m.case for m in result.measurements} == {"ds_cnn x 3"}
    assert all(m.rate for m in result.measurements if not m.peer)
    with pytest.raises(ValueError, match="batches is 0"):
        lowpcl.benchmark("networks", batches=[0])


@pytest.mark.parametrize(
    ("name", "published_millions"),
    [("resnet8", 12.5), ("ds_cnn", 2.66), ("mobilenet_v1", 7.49), ("mobilenet_v2", 300.8)],
)
def test_a_network_does_the_work_of_its_namesake(name, published_millions):
    model, products = getattr(architectures, name)(), 0
    for layer in (layer for layer in model.layers if len(layer.inputs) == 3):
        y, w = model.tensors[layer.output].shape, model.tensors[layer.inputs[1]].shape
        products += np.prod(y[:-1]) * np.prod(w)
    assert products / 1e6 == pytest.approx(published_millions, rel=0.002)


def test_the_cost_of_a_launch_is_that_of_a_call_shared_out(monkeypatch):
    monkeypatch.setattr(timing, "_burst", lambda contender, calls: 0.003)
    costs = list(models.launch_cost(rounds=1))
    assert [m.contender for m in costs] == ["device arrays", "numpy"]
    assert {m.case for m in costs} == {"each of 30 launches"}
    assert [m.median for m in costs] == pytest.approx([0.0001] * 2)


def test_an_onnx_file_is_timed_beside_its_runtime(tmp_path, rng):
    pytest.importorskip("onnxruntime")
    require_x86()
    from onnx_graphs import Graph

    graph = Graph(rng)
    path = graph.quantize(tmp_path, graph.conv("x"))
    result = lowpcl.benchmark((), model=path, batches=[4], rounds=1, progress=False)
    timed = [(m.contender, m.peer) for m in result.measurements if m.rate]
    assert timed == [("lowpcl", False), ("onnxruntime", True), ("onnxruntime exact", True)]


def test_a_wrong_sample_fails_the_check():
    model = lowpcl.digits_model()
    x = models.random_batch("digits", model, 5)
    check, y = models.checker(model, x), lowpcl.reference.run(model, x, like="xnnpack")
    assert check(["xnnpack"], y)
    y[-1, -1] ^= 1
    assert not check(["xnnpack"], y)
