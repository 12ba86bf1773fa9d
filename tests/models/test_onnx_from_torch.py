"""From PyTorch through torch.onnx.export. Whose bytes does each route give?"""

import importlib

import numpy as np
import pytest
from onnx_graphs import assert_live
from support import assert_same

from lowpcl import reference

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = [pytest.mark.sweep, pytest.mark.filterwarnings("ignore")]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.second, self.add = nn.Conv2d(8, 8, 3, padding=1), nn.quantized.FloatFunctional()
        self.last = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))

    def forward(self, x):
        x = self.first(x)
        return self.last(self.add.add(self.second(x), x))


def images():
    torch.manual_seed(0)
    return torch.randn(64, 3, 8, 8)


def quantizer(name):
    if name == "xnnpack":
        module = importlib.import_module("torchao.testing.pt2e._xnnpack_quantizer")
        config = module.get_symmetric_quantization_config(is_per_channel=True)
        return module.XNNPACKQuantizer().set_global(config)
    module = importlib.import_module("torchao.quantization.pt2e.quantizer.x86_inductor_quantizer")
    config = module.get_default_x86_inductor_quantization_config()
    return module.X86InductorQuantizer().set_global(config)


@pytest.mark.parametrize("name", ["xnnpack", "x86_inductor"])
def test_pt2e_gives_the_bytes_of_onnx_runtime(tmp_path, name):
    pt2e = pytest.importorskip("torchao.quantization.pt2e.quantize_pt2e")
    pytest.importorskip("onnxscript")
    x, path = images(), tmp_path / "model.onnx"
    prepared = pt2e.prepare_pt2e(
        torch.export.export(Network().eval(), (x,)).module(), quantizer(name)
    )
    prepared(x)
    converted = pt2e.convert_pt2e(prepared)
    torch.onnx.export(converted, (x,), path)
    model = assert_live(path, x.numpy(), tolerance=0 if name == "xnnpack" else 1e-5)
    simulated = converted(x).detach().numpy()  # in float, so now and then a step away
    assert abs(reference.run(model, x.numpy()) - simulated).max() < np.ptp(simulated) / 100


def test_an_eager_network_gives_the_bytes_of_fbgemm(tmp_path):
    """The exporter rounds each bias to int32, so they are 0 here."""
    x, path, eager = images(), tmp_path / "model.onnx", torch.ao.quantization
    torch.backends.quantized.engine = "fbgemm"
    network = eager.QuantWrapper(Network()).eval()
    for name, values in network.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(values)
    network.qconfig = eager.get_default_qconfig("fbgemm")
    prepared = eager.prepare(network)
    prepared(x)
    converted = eager.convert(prepared)
    torch.onnx.export(converted, (x,), path, dynamo=False)
    y = reference.run(assert_live(path, x.numpy()), x.numpy(), like="torch-fbgemm")
    assert_same(y, converted(x).numpy())


@pytest.mark.parametrize("engine", ["fbgemm", "onednn", "qnnpack"])
def test_the_global_average(engine):
    torch.manual_seed(0)
    torch.backends.quantized.engine = engine
    for size in (2, 6, 7, 10):
        x = torch.quantize_per_tensor(torch.randn(200, 24, size, size), 0.0371, 61, torch.quint8)
        y = reference.mean(x.permute(0, 2, 3, 1), (1, 2), like=f"torch-{engine}")
        assert_same(y.values, nn.functional.adaptive_avg_pool2d(x, 1).int_repr().numpy()[..., 0, 0])
