"""Time a network's first result, with empty caches, from the start of Python to its end."""

import os
import subprocess
import sys
import tempfile
import time

import lowpcl
from lowpcl.tools.bench import architectures

CODE = """
import sys, numpy as np, lowpcl
model = lowpcl.load_tflite(sys.argv[1])
x = np.ones(model.tensors[model.inputs[0]].shape, np.int8)
print({}.run(model, x).tolist())
"""


def first_result(facade: str, path: str) -> tuple[float, bytes]:
    with tempfile.TemporaryDirectory() as cache:
        cold = {"XDG_CACHE_HOME": cache, "POCL_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        start = time.perf_counter()
        command = [sys.executable, "-c", CODE.format(facade), path]
        output = subprocess.check_output(command, env=os.environ | cold)
        return time.perf_counter() - start, output


if __name__ == "__main__":
    for name in ("resnet8", "ds_cnn", "mobilenet_v1", "mobilenet_v2"):
        with tempfile.TemporaryDirectory() as folder:
            lowpcl.save_tflite(getattr(architectures, name)(), path := f"{folder}/{name}.tflite")
            plain, expected = first_result("lowpcl.reference", path)
            device, result = first_result("lowpcl", path)
        assert result == expected
        print(
            f"{name}: {device:.1f} s, or {device / plain:.1f} times the reference's {plain:.2f} s"
        )
