"""Run by test_from_torch.py, in the environment of litert-torch: convert_from_torch.py FOLDER."""

import sys
from pathlib import Path

import litert_torch
import numpy as np
import torch
from ai_edge_quantizer import quantizer, recipe
from torch import nn


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU())
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Hardswish(), nn.Conv2d(16, 16, 1)
        )
        self.head = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 10))

    def forward(self, x):
        x = self.stem(x)
        x = nn.functional.max_pool2d(x + self.block(x), 2)
        return self.head(x.mean((2, 3))).softmax(-1)


folder = Path(sys.argv[1])
torch.manual_seed(0)
images = np.random.default_rng(0).normal(size=(8, 1, 3, 16, 16)).astype("float32")
floats = str(folder / "float.tflite")
litert_torch.convert(Network().eval(), (torch.from_numpy(images[0]),)).export(floats)
for name in ("static_wi8_ai8", "dynamic_wi8_afp32", "dynamic_wi4_afp32", "weight_only_wi8_afp32"):
    tool, ranges = quantizer.Quantizer(floats, getattr(recipe, name)()), None
    if tool.need_calibration:
        ranges = tool.calibrate({"serving_default": [{"args_0": x} for x in images]})
    tool.quantize(ranges).export_model(str(folder / f"{name}.tflite"))
