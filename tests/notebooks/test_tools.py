"""The notebooks under nbval and papermill."""

import re
import subprocess
import sys

import children
import nbformat
import papermill
import pytest
import tflite
from course import FOLDER, NOTEBOOKS, read, run
from support import data_path

import lowpcl


def test_strict_nbval_forgives_a_timing_and_fails_a_changed_number(tmp_path):
    notebook = read("03")
    printing = [cell for cell in notebook.cells if cell.get("outputs")]
    del notebook.cells[notebook.cells.index(printing[1]) + 1 :]
    stored = printing[1].outputs[0]
    assert "rounds to 740" in stored.text
    stored.text = stored.text.replace("rounds to 740", "rounds to 741")
    for code, text in (("3.5 ms", "12.25 ms\n"), ("3.5 ms, 7 bytes", "3.5 ms, 8 bytes\n")):
        outputs = [nbformat.v4.new_output("stream", text=text)]
        cell = nbformat.v4.new_code_cell(f"print({code!r})", outputs=outputs, execution_count=9)
        notebook.cells.append(cell)
    nbformat.write(notebook, tmp_path / "changed.ipynb")

    options = ["--nbval", "--nbval-current-env", "--nbval-sanitize-with", FOLDER / "nbval.cfg"]
    command = [sys.executable, "-m", "pytest", "-rf", *options, "changed.ipynb"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1 and "2 failed, 4 passed" in result.stdout, result.stdout
    assert re.findall(r"^FAILED .*::Cell (\d)", result.stdout, re.MULTILINE) == ["3", "5"]


def test_notebook_10_follows_a_readers_model_input_and_log(tmp_path):
    model, x = (data_path(f"models/kws_ref_model.{e}").resolve() for e in ("tflite", "input.npy"))
    logits = "-16 -22 -55 -61 47 119 -49 -53 1 -48 -83 32"  # from XNNPACK itself
    (tmp_path / "mine.log").write_text(f"layer 11\n{logits}\n")
    paths = {"model_path": str(model), "input_path": str(x), "log_path": "mine.log"}
    done = papermill.execute_notebook(
        NOTEBOOKS["10"], tmp_path / "done.ipynb", paths, cwd=tmp_path, progress_bar=False
    )
    outputs = [output for cell in done.cells for output in cell.get("outputs", [])]
    text = "\n".join(output.get("text") or output.data.get("text/plain", "") for output in outputs)
    assert "first diverge at layer" in text and "of 12 outputs" in text
    assert re.search(r"from mine.log.\n.*right, with the bytes of .*xnnpack", text)
    assert not any(output.get("name") == "stderr" for output in outputs)


def test_notebook_10_says_what_it_left_out_of_a_readers_model(tmp_path, capsys):
    lowpcl.save_tflite(lowpcl.digits_model(), path := tmp_path / "mine.tflite")
    softmax, while_loop = (bytes([code, 0, 0, 0]) for code in (25, 119))
    content = bytearray(path.read_bytes())
    file = tflite.Model.GetRootAs(content)
    table = file.OperatorCodes(file.Subgraphs(0).Operators(5).OpcodeIndex())._tab
    at = table.Pos + table.Offset(10)  # of the field builtin_code
    assert content[at : at + 4] == softmax
    path.write_bytes(content[:at] + while_loop + content[at + 4 :])

    run("10", {"model_path": path})
    printed = capsys.readouterr().out
    assert "Left out, with all that depends on it: WHILE" in printed and "of 10 outputs" in printed


def test_make_lab_starts_jupyter_with_lowpcl_on_its_path_and_as_root_too(tmp_path):
    programs = tmp_path / "my clone" / ".venv" / "bin"
    programs.mkdir(parents=True)
    for name in ("jupyter", "lowpcl"):
        (programs / name).write_text('#!/bin/sh\necho "$@"; command -v lowpcl')
        (programs / name).chmod(0o755)
    command = ["make", "-sf", FOLDER.parent / "Makefile", "-o", ".venv/notebooks.installed", "lab"]
    said = subprocess.check_output(command, cwd=programs.parents[1], text=True)
    assert f"--allow-root notebooks/00_tour.ipynb\n{programs / 'lowpcl'}\n" in said


@pytest.mark.sweep
@pytest.mark.parametrize(
    "number", ["00", "01", "02", "03", "04", "05", "10", "13", "15", "16", "17"]
)
def test_the_arithmetic_runs_without_a_driver_and_says_what_it_skipped(number):
    printed = children.run(f"""
        import course, pyopencl
        pyopencl.get_platforms = list
        course.run({number!r}, {{}})
    """)
    uses_kernels = any("has_device" in cell.source for cell in read(number).cells)
    assert ("No OpenCL device, so the part that needs one is skipped" in printed) == uses_kernels
