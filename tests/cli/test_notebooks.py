import pytest
from course import FOLDER, NOTEBOOKS

from lowpcl.tools.cli import main


def contents(folder, pattern):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


def test_copies_the_course_without_solutions(tmp_path):
    folder = tmp_path / "my course" / "größe"
    assert main(["notebooks", str(folder)]) == 0
    assert contents(folder, "*") == contents(FOLDER, "*.ipynb")


def test_solutions_come_on_request(tmp_path):
    assert main(["notebooks", str(tmp_path), "--solutions"]) == 0
    copied = contents(tmp_path / "solutions", "*")
    assert copied == contents(FOLDER / "solutions", "*.py") and len(copied) == len(NOTEBOOKS)


def test_keeps_edits_and_restores_what_is_missing(tmp_path, capsys):
    main(["notebooks", str(tmp_path), "--solutions"])
    edited, missing = (tmp_path / NOTEBOOKS[number].name for number in ("01", "02"))
    solution = tmp_path / "solutions" / "00_tour.py"
    edited.write_text("my answers")
    solution.write_text("")
    missing.unlink()
    capsys.readouterr()

    assert main(["notebooks", str(tmp_path), "--solutions"]) == 0
    assert (edited.read_text(), solution.read_text()) == ("my answers", "")
    assert missing.read_bytes() == NOTEBOOKS["02"].read_bytes()
    report = capsys.readouterr().out
    assert f"kept your {edited}" in report and report.count("wrote") == 1


@pytest.mark.parametrize("below", ["", "inside"])
def test_a_file_is_not_a_folder(tmp_path, capsys, below):
    file = tmp_path / "notes"
    file.write_text("mine")
    assert main(["notebooks", str(file / below)]) == 2
    assert str(file) in capsys.readouterr().err and file.read_text() == "mine"
