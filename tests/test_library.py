"""The library is small, and stands without the tools and the figures."""

import shutil
from pathlib import Path

import children
import pytest

ROOT = Path(__file__).parents[1]
LIBRARY = [f"lowpcl/{folder}" for folder in ("core", "presets", "reference", "opencl")]
QUICK = [*LIBRARY, "tests/core/test_values.py", "tests/reference/test_by_hand.py"]
KERNELS = ["tests/opencl/test_kernels.py", "tests/opencl/test_products.py"]


def test_it_has_at_most_7000_lines():
    files = [file for folder in LIBRARY for file in (ROOT / folder).rglob("*.py")]
    assert len(files) > 50
    assert sum(len(file.read_text("utf-8").splitlines()) for file in files) <= 7000


@pytest.mark.parametrize(
    "tests", [QUICK, pytest.param(KERNELS, marks=pytest.mark.sweep)], ids=["quick", "kernels"]
)
def test_its_tests_pass_with_tools_and_viz_deleted(tests, tmp_path):
    left_out = shutil.ignore_patterns("__pycache__", "tools", "viz")
    for folder in ("lowpcl", "kernels", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=left_out)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    output = children.run(f"""
        import importlib.util, sys
        # An editable install would find the deleted folders in the clone.
        sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
        for name in [name for name in sys.modules if name.startswith("lowpcl")]:
            del sys.modules[name]
        os.chdir({str(tmp_path)!r})
        sys.path.insert(0, os.getcwd())
        assert not any(map(importlib.util.find_spec, ["lowpcl.tools", "lowpcl.viz"]))
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        sys.exit(pytest.main(["-q", *{tests!r}]))
    """)
    assert " passed" in output


def test_a_product_on_the_reference_loads_nothing_heavier_than_numpy():
    children.run("""
        import sys
        assert lowpcl.reference.matmul(np.int8([[2]]), np.int8([[3]])).item() == 6
        heavy = ("pyopencl", "matplotlib", "ipywidgets", "lowpcl.tools", "lowpcl.opencl")
        assert not [name for name in sys.modules if name.startswith(heavy)]
    """)
