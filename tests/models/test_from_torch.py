"""A PyTorch network through litert-torch and ai-edge-quantizer, beside the live runtimes.

Those two pin versions of their own, so LOWPCL_LITERT_TORCH names a Python that has them.
"""

import os
import subprocess
from pathlib import Path

import pytest
from oracles import TFLITE_LIKES, from_bytes, live_tensors
from support import assert_same
from tflite_files import assert_each_layer_is_live

import lowpcl

pytestmark = pytest.mark.sweep
LITERT = TFLITE_LIKES[1:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not (python := os.environ.get("LOWPCL_LITERT_TORCH")):
        pytest.skip("LOWPCL_LITERT_TORCH does not name a Python with litert-torch")
    folder = tmp_path_factory.mktemp("converted")
    subprocess.run([python, Path(__file__).with_name("convert_from_torch.py"), folder], check=True)
    return folder


@pytest.mark.parametrize("like", LITERT)
def test_static_quantization_gives_the_runtimes_bytes(folder, rng, like):
    data = (folder / "static_wi8_ai8.tflite").read_bytes()
    model, x = from_bytes(data), rng.integers(-128, 128, (1, 3, 16, 16), "int8")
    assert_each_layer_is_live(data, x, like)
    assert_same(lowpcl.run(model, x, like=like), live_tensors(data, like, [x], model.outputs)[0])


@pytest.mark.parametrize("like", LITERT)
@pytest.mark.parametrize(
    "recipe", ["float", "dynamic_wi8_afp32", "dynamic_wi4_afp32", "weight_only_wi8_afp32"]
)
def test_each_float_layer_is_close(folder, rng, recipe, like):
    x = rng.normal(size=(1, 3, 16, 16)).astype("float32")
    assert_each_layer_is_live((folder / f"{recipe}.tflite").read_bytes(), x, like)
