"""The suites that are meant for a GPU, at sizes that any device manages."""

from collections import Counter

import lowpcl
from lowpcl.tools.bench import architectures, cudnn


def test_a_convolution_is_checked_and_its_operations_counted(monkeypatch):
    monkeypatch.setattr(cudnn, "_CONVOLUTIONS", [(8, 16, 32, 3, 2)])
    result = lowpcl.benchmark("convolutions", batches=[3], rounds=1, progress=False)
    assert [m.contender for m in result.measurements if not m.peer] == ["lowpcl", "lowpcl double"]
    assert all(m.median for m in result.measurements)
    assert {m.work for m in result.measurements} == {2 * (3 * 4 * 4 * 32) * (3 * 3 * 16)}


def test_resnet50_has_torchvisions_layers_and_weights():
    model = architectures.resnet50()
    counts = Counter(layer.operator for layer in model.layers)
    assert counts == {"conv2d": 53, "add": 16, "pool2d": 1, "mean": 1, "fully_connected": 1}
    weighted = [layer for layer in model.layers if layer.operator in ("conv2d", "fully_connected")]
    # torchvision counts 25,557,032 parameters: these, 53,120 of batch normalisation, and a bias.
    weights = sum(model.tensors[layer.inputs[1]].data.size for layer in weighted)
    assert weights == 25_557_032 - 53_120 - 1000
