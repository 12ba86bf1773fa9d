"""TOSA's reference model as a live oracle. docs/runtimes.md says how to install it."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest


def has_tosa():
    return bool(shutil.which("tosa_reference_model"))


def _call(folder, name, *arguments):
    program = shutil.which(name) or pytest.skip(f"{name}, of tosa-tools, is not on the PATH")
    done = subprocess.run(
        [program, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[:2000]
    return done.stdout


def run_tosa(mlir, *inputs):
    """The first result of a graph in MLIR's text form."""
    names = [f"TosaInput_{number}" for number in range(len(inputs))]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.mlir").write_text(mlir, encoding="utf-8")
        for name, x in zip(names, inputs, strict=True):
            np.save(Path(folder, name), x)
        _call(folder, "tosa-translate", "--serialize", "graph.mlir", "-o", "graph.tosa")
        _call(
            folder,
            "tosa_reference_model",
            *("--tosa_file=graph.tosa", "--flatbuffer_dir=.", "--output_dir=."),
            f"--ifm_name={','.join(names)}",
            f"--ifm_file={','.join(f'{name}.npy' for name in names)}",
            *("--ofm_name=TosaOutput_0", "--ofm_file=y.npy"),
        )
        return np.load(Path(folder, "y.npy"))


def live_tosa(data, inputs, rounding="SINGLE_ROUND"):
    """The first output of a .tflite file, as Arm's converter lowers it.

    The converter asks for DOUBLE_ROUND, an extension of TOSA. `rounding` takes its place.
    """
    converter = pytest.importorskip("tosa_converter_for_tflite")
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "model.tflite"), Path(folder, "model.mlirbc")
        source.write_bytes(data)
        form = converter.TosaConverterOutputFormat.Bytecode  # MLIR's text changes with its version
        converter.tflite_flatbuffer_to_tosa_mlir(str(source), str(target), form)
        mlir = _call(folder, "tosa-opt", target)
    return run_tosa(mlir.replace("DOUBLE_ROUND", rounding), *inputs)
