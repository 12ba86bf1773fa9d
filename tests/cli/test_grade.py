import csv
import io
import json
import os

import nbformat
import pytest
from course import FOLDER, NOTEBOOKS, read

from lowpcl.tools.cli import main

SOLUTIONS = (FOLDER / "solutions" / f"{NOTEBOOKS['02'].stem}.py").read_text()
CHECK = 'from lowpcl import viz; viz.check_exercise("02.largest_k", largest_k)'


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def submit(name, *sources, title="# 02 · Integer products"):
    cells = [nbformat.v4.new_markdown_cell(title), *map(nbformat.v4.new_code_cell, sources)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), name)
    return name


def grade(capsys, *arguments):
    assert main(["grade", *arguments]) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def test_a_notebook_of_the_course_is_graded_by_running_it(capsys):
    notebook = read("03")
    first, second = (c for c in notebook.cells if "exercise" in c.metadata.get("tags", []))
    first.source = first.source.replace("None", "(acc * multiplier >> 30 + shift) + 1 >> 1")
    second.source = second.source.replace("None", "2**30, 1") + "\nprint('Correct.')"
    second.outputs[0].text = "Correct, in all 47 cases.\n"
    nbformat.write(notebook, "Zoë.ipynb")
    assert grade(capsys, "Zoë.ipynb") == [
        {"file": "Zoë.ipynb", "notebook": "03", "solved": "1", "out of": "2", "problem": ""}
        | {"03.round_once": "1", "03.to_fixed_point": "0"}
    ]


def test_errors_and_deleted_checks_cost_no_marks(capsys):
    untidy = "%matplotlib inline\nopen('litter', 'w')", "input()", "def f(:", SOLUTIONS
    (row,) = grade(capsys, submit("a.ipynb", *untidy))
    assert row["solved"] == "2" and row["problem"].startswith("code cell 2 raised EOFError")
    assert os.listdir() == ["a.ipynb"]


@pytest.mark.parametrize("is_right", [True, False])
def test_the_final_definition_is_marked_and_a_zero_has_its_reason(is_right, capsys):
    blank = "def fold_zero_point(b, za, bias):\n    return None\nlargest_k = None\n" + CHECK
    scratch = 'viz.check_exercise("02.largest_k", 5); fold_zero_point = 0.5'
    cells = [blank, SOLUTIONS, CHECK, scratch] if is_right else [SOLUTIONS, CHECK, "largest_k = 5"]
    assert main(["grade", submit("a.ipynb", *cells, blank)]) == 0
    table, said = capsys.readouterr()
    (row,) = csv.DictReader(io.StringIO(table))
    assert (row["02.fold_zero_point"], row["02.largest_k"]) == ("1", str(int(is_right)))
    assert ("02.largest_k: Not yet: K = 5 is safe" in said) != is_right


def test_a_crash_keeps_the_marks_before_it(capsys):
    crash = submit("a.ipynb", SOLUTIONS, CHECK, "import os; os._exit(0)", title="Mine")
    (row,) = grade(capsys, crash)
    assert (row["02.largest_k"], row["02.fold_zero_point"]) == ("1", "0")
    assert row["problem"] == "Python ended with status 0, in code cell 3"


def test_a_loop_is_stopped(capsys):
    (row,) = grade(capsys, submit("a.ipynb", "while True: pass"), "--timeout", "2")
    assert row["problem"].startswith("stopped after 2 seconds") and row["solved"] == "0"


def test_what_cannot_run_is_a_row_and_names_stay_text(tmp_path):
    contents = {"=1+1.ipynb": "", "@a.ipynb": "[]", "1e5": '{"cells": [{}]}', 'é,"\n;=b': "{"}
    contents["+other.ipynb"] = json.dumps({"cells": []})
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    assert main(["grade", "--csv", "all.csv", "--", *contents, "-gone", str(tmp_path)]) == 0
    with open("all.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    names = ["./=1+1.ipynb", "./@a.ipynb", "./1e5", 'é,"\n;=b', "./+other.ipynb", "./-gone"]
    assert [row["file"] for row in rows] == [*names, str(tmp_path)]
    causes = ["not a Jupyter"] * 4 + ["not a notebook of the course"] + ["cannot be read"] * 2
    assert all(row["problem"].startswith(cause) for row, cause in zip(rows, causes, strict=True))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--csv old", "exists"),
        ("--csv a.ipynb --overwrite", "a notebook"),
        ("--timeout 0", "above"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(options, words, tmp_path, capsys):
    (tmp_path / "old").write_text("marks")
    assert main(["grade", "a.ipynb", *options.split()]) == 2
    assert words in (said := capsys.readouterr().err) and "running" not in said
    assert (tmp_path / "old").read_text() == "marks"
