"""`make book`, on a tree of a few pages."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
BROKEN = ["gone.md", "#nowhere", "../README.md#astray", "../kernels/lost.cl", "99_absent.ipynb"]


@pytest.mark.sweep
def test_new_pages_are_taken_in_and_each_broken_link_fails(tmp_path):
    shutil.copytree(ROOT / "book", tmp_path / "book")
    for folder in ("docs", "notebooks"):
        (tmp_path / folder).mkdir()
    (tmp_path / "README.md").write_text("# Front\n\n[A part](docs/new.md#a-part)")
    (tmp_path / "CHANGELOG.md").write_text("# Changes")
    links = " ".join(f"[link]({target})" for target in BROKEN[:-1])
    (tmp_path / "docs/new.md").write_text(f"# A new page\n\n## A part\n\n{links} ![](blank.png)")
    output = nbformat.v4.new_output("stream", text="a stored output")
    cells = [
        nbformat.v4.new_markdown_cell(f"# 42 A new lesson\n\n[link]({BROKEN[-1]})"),
        nbformat.v4.new_code_cell("1 / 0", outputs=[output]),
    ]
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})
    nbformat.write(notebook, tmp_path / "notebooks/42_new.ipynb")

    command = [sys.executable, "-m", "sphinx", "-q", "-W", "-c", "book", ".", "build"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    complaints = built.stderr.splitlines()
    assert built.returncode and len(complaints) == len(BROKEN) + 1, built.stderr
    for word in ("gone", "nowhere", "astray", "lost.cl", "99_absent", "blank.png"):
        assert word in built.stderr
    front = (tmp_path / "build/README.html").read_text()
    assert "A new page" in front and "42 A new lesson" in front
    assert "a stored output" in (tmp_path / "build/notebooks/42_new.html").read_text()
    reference = (tmp_path / "build/book/reference/lowpcl.html").read_text()
    assert "mean(x, axis" in re.sub("<.*?>", "", reference)
