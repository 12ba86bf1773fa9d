"""An editable install hides what pyproject.toml forgets, so this builds a wheel."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PLACES = {"lowpcl": "lowpcl", "kernels": "lowpcl/kernels", "notebooks": "lowpcl/notebooks"}


def test_a_wheel_holds_every_file_of_the_package(tmp_path):
    pytest.importorskip("setuptools", "77")
    litter = shutil.ignore_patterns("__pycache__", ".*", "nbval.cfg")
    for folder in PLACES:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=litter)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path)
    expected = {
        f"{place}/{path.relative_to(tmp_path / folder).as_posix()}"
        for folder, place in PLACES.items()
        for path in (tmp_path / folder).rglob("*.*")
    }

    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    [wheel] = (tmp_path / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        assert expected - set(archive.namelist()) == set()
