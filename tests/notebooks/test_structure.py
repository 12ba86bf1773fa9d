"""What every committed notebook must hold."""

import ast
import itertools
import re

import nbformat
import pytest
from course import FOLDER, NOTEBOOKS, code_cells, read
from IPython.core.inputtransformer2 import TransformerManager

from lowpcl.tools.course.exercises import exercises_of

each_notebook = pytest.mark.parametrize("number", NOTEBOOKS)
WIDGET = r"(?m)^viz\.(explore\(|inspect\(.*\)$)"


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
        assert any("Not solved yet" in output.get("text", "") for output in cell.outputs)


@each_notebook
def test_no_cell_is_exempt_from_nbval(number):
    for cell in code_cells(number):
        assert set(cell.metadata.get("tags", [])) <= {"parameters", "exercise"}
        assert "NBVAL" not in cell.source


@each_notebook
def test_a_widget_is_stored_as_its_picture_and_no_picture_repeats(number):
    cells = code_cells(number)
    assert all(has_figure(cell) for cell in cells if re.search(WIDGET, cell.source))
    data = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert not any("widget" in kind for bundle in data for kind in bundle)
    assert not any(re.search(r"\[\d\d:\d\d", bundle.get("text/plain", "")) for bundle in data)
    pictures = [bundle["image/png"] for bundle in data if "image/png" in bundle]
    assert all(one != following for one, following in itertools.pairwise(pictures))


@each_notebook
def test_each_assertion_has_a_message(number):
    for cell in code_cells(number):
        nodes = ast.walk(ast.parse(TransformerManager().transform_cell(cell.source)))
        assert all(node.msg for node in nodes if isinstance(node, ast.Assert)), cell.source


@each_notebook
def test_the_cells_hold_the_exercises_and_none_of_their_hints(number):
    sources = "\n".join(cell.source for cell in code_cells(number, "exercise"))
    assert re.findall(rf'"({number}\.\w+)"', sources) == list(exercises_of(number))
    assert "hint" not in sources


@each_notebook
def test_the_answer_to_a_prediction_is_folded_away(number):
    for cell in read(number).cells:
        assert len(re.findall(r"\bPredict\b", cell.source)) == cell.source.count("<details>")
        assert not re.search(r"</details>\n+[^#\n]", cell.source)  # it would pass for the answer


@pytest.mark.parametrize(
    "term", ["QParams", "QArray", "tensor", "VNNI", "TFLite", "depthwise", "ReLU", "XNNPACK"]
)
def test_a_term_is_explained_where_it_first_appears(term):
    cells = (cell.source for number in NOTEBOOKS for cell in read(number).cells)
    assert re.search(rf"\*\*`?{term}`?\*\*", next(text for text in cells if term in text))


@each_notebook
def test_links_lead_to_notebooks(number):
    text = "\n".join(cell.source for cell in read(number).cells if cell.cell_type == "markdown")
    assert set(re.findall(r"\]\((.*?)\)", text)) <= {path.name for path in NOTEBOOKS.values()}
