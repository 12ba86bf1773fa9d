import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_fault_still_has_its_place():
    for file, sound, _, tests in runpy.run_path(str(ROOT / "scripts/plant_faults.py"))["FAULTS"]:
        path = ROOT / file if file.startswith("kernels/") else ROOT / "lowpcl" / file
        assert path.read_text(encoding="utf-8").count(sound) == 1, file
        assert (ROOT / tests[0]).exists()
