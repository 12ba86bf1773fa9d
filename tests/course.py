"""The course's notebooks, for the tests that read and run them."""

from pathlib import Path

import nbformat

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = {path.name[:2]: path for path in sorted(FOLDER.glob("[0-9]*.ipynb"))}


def read(number):
    return nbformat.read(NOTEBOOKS[number], as_version=4)


def code_cells(number, tag=None):
    cells = [cell for cell in read(number).cells if cell.cell_type == "code"]
    return [cell for cell in cells if tag is None or tag in cell.metadata.get("tags", [])]
