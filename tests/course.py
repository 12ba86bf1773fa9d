"""The course's notebooks, for the tests that read and run them.

All that belongs to NN_title.ipynb is found by that name: notebooks/exercises/NN_title.py,
notebooks/solutions/NN_title.py and tests/notebooks/answers/NN_title.py.
"""

import functools
import runpy
from pathlib import Path

import nbformat
from IPython.core.interactiveshell import InteractiveShell

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = {path.name[:2]: path for path in sorted(FOLDER.glob("[0-9]*.ipynb"))}


def read(number):
    return nbformat.read(NOTEBOOKS[number], as_version=4)


def code_cells(number, tag=None):
    cells = [cell for cell in read(number).cells if cell.cell_type == "code"]
    return [cell for cell in cells if tag is None or tag in cell.metadata.get("tags", [])]


@functools.cache
def solutions(number):
    return runpy.run_path(str(FOLDER / "solutions" / f"{NOTEBOOKS[number].stem}.py"))


@functools.cache
def answers(number):
    """RIGHT and WRONG list answers by exercise.

    QUICK has parameters that shorten a run, SWEEP lists settings that the sweep must try too, and
    UNSWEPT names parameters that it must leave alone.
    """
    path = Path(__file__).parent / "notebooks" / "answers" / f"{NOTEBOOKS[number].stem}.py"
    defaults = {"QUICK": {}, "SWEEP": [], "UNSWEPT": []}
    return defaults | (runpy.run_path(str(path)) if path.exists() else {})


def run(number, parameters, cells=None):
    """Run a notebook, or its first cells, in this process and with other parameters."""
    shell = InteractiveShell.instance()  # for the cell magics
    try:
        first, *others = code_cells(number)[:cells]
        exec(first.source, shell.user_ns)
        assert parameters.keys() <= shell.user_ns.keys()
        shell.user_ns.update(parameters)
        for cell in others:
            exec(shell.transform_cell(cell.source), shell.user_ns)
    finally:
        InteractiveShell.clear_instance()
