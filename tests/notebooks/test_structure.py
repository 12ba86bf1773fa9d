"""What every committed notebook must hold."""

import re

import nbformat
import pytest
from course import FOLDER, NOTEBOOKS, code_cells, read

each_notebook = pytest.mark.parametrize("number", NOTEBOOKS)


def has_figure(cell):
    return any("image/png" in output.get("data", {}) for output in cell.outputs)


def test_the_course_is_mapped():
    tour_map, guide = read("00").cells[-1].source, FOLDER.parent / "docs" / "teaching.md"
    for number, path in NOTEBOOKS.items():
        assert number == "00" or path.name in tour_map
        assert path.name in guide.read_text(encoding="utf-8")


@each_notebook
def test_has_parameters_assertions_and_exercises(number):
    nbformat.validate(read(number))
    cells = code_cells(number)
    assert code_cells(number, "parameters") == cells[:1]
    assert sum("assert " in cell.source for cell in cells) >= 2
    assert len(code_cells(number, "exercise")) >= 2


@each_notebook
def test_is_stored_with_the_outputs_of_one_clean_run(number):
    # Strict nbval compares nothing in a cell that has no execution count.
    cells = code_cells(number)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any(map(has_figure, cells))
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
    for cell in code_cells(number, "exercise"):
        assert cell.outputs[0].text.startswith("Not solved yet")


@each_notebook
def test_no_cell_is_exempt_from_nbval(number):
    for cell in code_cells(number):
        assert set(cell.metadata.get("tags", [])) <= {"parameters", "exercise"}
        assert "NBVAL" not in cell.source


@pytest.mark.parametrize("number", [number for number in NOTEBOOKS if number < "11"])
def test_each_widget_follows_a_static_figure_of_the_same_function(number):
    cells = code_cells(number)
    drawn = [name for cell in cells for name in re.findall(r"viz.explore\(\s*(\w+)", cell.source)]
    assert drawn
    for name in drawn:
        assert any(cell.source.endswith(f"\n{name}()") and has_figure(cell) for cell in cells)


@each_notebook
def test_links_lead_to_notebooks(number):
    text = "\n".join(cell.source for cell in read(number).cells if cell.cell_type == "markdown")
    assert set(re.findall(r"\]\((.*?)\)", text)) <= {path.name for path in NOTEBOOKS.values()}
