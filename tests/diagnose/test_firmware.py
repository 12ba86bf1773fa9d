"""From faults in the C kernels of real firmware, through QEMU's output, to verify's verdict."""

import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import random_values

import lowpcl
from lowpcl import Model, QArray, QParams, verify

pytestmark = pytest.mark.sweep
ROOT = Path(__file__).parents[2]
BOARD = runpy.run_path(str(ROOT / "scripts/board/firmware.py"))
DIGITS = lowpcl.digits_model()
X = np.random.RandomState(0).randint(-128, 128, (1, 8, 8, 1)).astype(np.int8)


@pytest.fixture(scope="module")
def firmware():
    if not (sources := os.environ.get("LOWPCL_FIRMWARE_SOURCES")):
        pytest.skip(
            "LOWPCL_FIRMWARE_SOURCES does not name the sources of TFLite Micro and CMSIS-NN"
        )
    if not all(map(shutil.which, BOARD["PROGRAMS"])):
        pytest.skip(f"it needs {' and '.join(BOARD['PROGRAMS'])}")
    return BOARD["Firmware"](sources)


@pytest.fixture(scope="module")
def sound(firmware):
    return firmware.link()


@pytest.fixture
def log(tmp_path):
    def of(program, mode="full", model=DIGITS, x=X):
        lowpcl.save_tflite(model, tmp_path / "model.tflite", overwrite=True)
        data = (tmp_path / "model.tflite").read_bytes()
        (tmp_path / "board.log").write_text(BOARD["run"](program, data, x, mode))
        return tmp_path / "board.log"

    return of


def test_a_sound_board_passes_with_no_larger_arena_and_no_heap(firmware, sound, log):
    plain = log(sound, "plain").read_text()
    assert "lowpcl" not in plain
    for mode in ("full", "digests"):
        report = verify(DIGITS, X, path := log(sound, mode, x=np.stack([X, ~X])))
        assert report.ok and "cmsis-nn" in report.presets and "2 calls" in report.verdict
        assert [row.checked for row in report.layers] == [768, 192, 256, 256, 10, 10]
        assert re.match(r".* \d+ bytes of arena", plain)[0] in path.read_text()
    needed = subprocess.check_output(["arm-none-eabi-nm", "-u", firmware.build / "firmware.o"])
    assert b"puts" in needed and not re.search(rb"malloc|calloc|_Zn[wa]", needed)


@pytest.mark.parametrize(
    ("fault", "layer"), [("raw_zero_padding", 0), ("missing_bias", 1), ("truncation", 4)]
)
def test_a_planted_fault_is_found_in_full_and_by_digests(firmware, log, fault, layer):
    program, tensor = firmware.link(fault), DIGITS.layers[layer].output
    report = verify(DIGITS, X, log(program))
    assert (report.first, report.cause) == (layer, fault)
    assert [row.layer for row in report.layers if row.verdict != "ok"] == [layer]
    report = verify(DIGITS, X, log(program, "digests"))
    assert (report.first, report.cause) == (layer, None)
    assert f"print tensor {tensor} in full" in report.verdict
    assert verify(DIGITS, X, log(program, f"digests {tensor}")).cause == fault


def test_three_faults_at_once(firmware, log):
    report = verify(DIGITS, X, log(firmware.link(*BOARD["FAULTS"])))
    causes = {row.layer: row.cause for row in report.layers if row.verdict == "bad"}
    assert causes == {0: "raw_zero_padding", 1: "missing_bias", 4: "truncation"}


def test_a_real_defect_of_cmsis_nn_is_named(sound, log, rng):
    w = QArray(random_values(rng, (4, 3, 3, 2), "int8"), [0.01] * 4, axis=0)
    model = Model.start((1, 4, 4, 2), QParams(0.1))
    model = model.then("transpose_conv2d", w, np.int32([0] * 4), to=QParams(0.5), activation="relu")
    x = random_values(rng, (1, 4, 4, 2), "int8")
    report = verify(model, x, log(sound, model=model, x=x))
    assert (report.first, report.cause) == (0, "runtime_defect") and "cmsis-nn" in report.verdict


def test_the_notebooks_logs_are_this_firmwares(firmware, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/board")
    logs = runpy.run_path(str(ROOT / "scripts/board/make_logs.py"))["logs"](firmware)
    assert logs == {path.name: path.read_text() for path in ROOT.glob("notebooks/*.log")}
